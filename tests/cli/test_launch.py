"""Launching as absl programs are launched."""

import importlib.metadata
import json

import pytest
from absl import flags
from ml_collections import config_flags

import ocl_jax
from ocl_jax.cli import arguments
from ocl_jax.cli.main import build_parser, main, parse

COMMANDS = list(build_parser()._subparsers._group_actions[0].choices)
RUN = ["run", "--data=synthetic:60:3", "--method=blind", "--workdir=w"]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ocl_jax.report.page.write_report", lambda *arguments: "")


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_every_command_takes_the_absl_flags(command, capsys, tmp_path):
    (tmp_path / "flags").write_text("--verbosity=1\n--version\n")
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--flagfile=flags"])
    assert capsys.readouterr().out == f"ocl-jax {importlib.metadata.version('ocl-jax')}\n"
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--helpfull"])
    text = capsys.readouterr().out
    assert "--verbosity" in text and "--flagfile" in text


def test_flag_files_nest_and_the_last_flag_wins(tmp_path):
    (tmp_path / "inner").write_text("--config.slda.period=8\r\n--steps=2\r\n--seed=1\r\n")
    (tmp_path / "outer").write_text("# a comment\n--data=my photos\n--flagfile=inner\n--seed=2\n")
    config = arguments.config_from(parse(["run", "--flagfile", "outer", "--steps=3"]))
    assert (config.data, config.slda.period, config.seed, config.steps) == ("my photos", 8, 2, 3)


@pytest.mark.parametrize("flag", ["--flagfile=absent", "--flagfile=binary", "--verbosity=loud"])
def test_a_bad_absl_flag_gets_one_message(flag, tmp_path, capsys):
    (tmp_path / "binary").write_bytes(b"\xff\xfe-\x00")
    assert main(["inspect", flag]) == 2
    message = capsys.readouterr().err
    assert message.count("\n") == 1 and flag[2:].partition("=")[0] in message


def test_verbosity_sets_what_is_logged(capsys):
    def logged(*more):
        main([*RUN, *more])
        return capsys.readouterr().err

    assert "Order:" not in logged("--verbosity=-1")
    assert "Order:" in logged()
    assert "Traceback" in logged("--steps=0", "--verbosity=1")
    assert "Traceback" not in logged("--steps=0")


def test_options_are_read_as_literals():
    given = {"a": "false", "b": "1e-3", "c": "(1, 2)", "d": "two words", "e.f": "-3", "g": ""}
    line = [f"--config.options.{key}={text}" for key, text in given.items()]
    options = arguments.config_from(parse(["run", *line])).options.to_dict()
    assert options == {
        "a": False,
        "b": 1e-3,
        "c": (1, 2),
        "d": "two words",
        "e": {"f": -3},
        "g": "",
    }


def test_a_users_own_absl_program_can_drive_the_config(tmp_path):
    line = ["main.py", "--config.data=synthetic:60:3", "--config.workdir=w", "--config.shift=2"]
    line += ["--config.method=blind", "--config.blind.window=4"]
    values = flags.FlagValues()
    config_flags.DEFINE_config_dict(
        "config", ocl_jax.default_config(), flag_values=values, sys_argv=line
    )
    values(line)
    assert ocl_jax.run(values.config)["shift"] == 2
    assert json.loads((tmp_path / "w/config.json").read_text())["config"]["blind"]["window"] == 4
