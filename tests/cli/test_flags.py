"""The commands keep their flags, and a mistake in one gets a message that names it."""

import re
from pathlib import Path

import pytest

from ocl_jax.cli.main import main

DATA = """data_dir image_root split split_seed order order_seed class_order blur return_share
    path_column label_column time_column split_column group_column ignore_columns date_order
    time_zone decimal encoding"""
FEATURES = "backbone resolution cache_dir max_broken limit"
RUN = f"data workdir config memory k shift seed protocol steps remember {FEATURES} {DATA}"
HOSTS = "hosts coordinator host_id"
FLAGS = {
    "run": f"method dry_run {RUN} {HOSTS}",
    "compare": f"methods seeds orders sweep dry_run {RUN}",
    "tune": f"methods seeds orders sweep {RUN}",
    "report": "out",
    "export": "workdir",
    "predict": f"min_confidence workdir data cache_dir {DATA}",
    "learn": f"workdir data cache_dir max_broken {DATA}",
    "forget": "workdir ids paths label compact",
    "inspect": f"data {DATA}",
    "extract": f"out data config {FEATURES} {DATA} {HOSTS}",
    "build": f"manual_dir max_broken {DATA}",
}
# Each command line, and what its message must name.
MISTAKES = {
    "run --steps=two": "steps",
    "run --config.steps 1.5": "whole number",
    "run --max_broken=some": "max_broken",
    "run --config.scale=perhaps": "true or false",
    "run --config.scale": "true or false",
    "run --steps=0": "1 or more",
    "run --k=-1": "auto",
    "run --protocol=batch": "online, incremental",
    "run --config.slda.perod=1": "slda.perod",
    "run --config.probe=1": "points",
    "run --config=absent.py": "absent.py",
    "run --config=empty.py": "get_config",
    "run --config=typed.py:x": "steps",
    "run --data=synthetic": "--workdir",
    "run --workdir=w": "--data",
    "run --hosts=2": "--coordinator",
    "run --workdir=w --data=synthetic:50:2 --method=er --config.replay.momentum=2": "momentum",
    "compare --workdir=w --sweep=steps": "--sweep",
    "compare --workdir=w --sweep=seed=1,2": "--seeds",
    "compare --workdir=w --seeds=a": "--seeds",
    "tune --workdir=w": "--sweep",
    "report .": "holds no run",
    "build cloc --manual_dir=.": "--data_dir",
}


@pytest.mark.parametrize("command", FLAGS)
def test_the_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(FLAGS[command].split()) <= set(re.findall(r"\n  --(\w+)", capsys.readouterr().out))


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_exits_with_2_and_one_line(line, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty.py").touch()
    Path("typed.py").write_text("def get_config(text): return {'steps': text}")
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("ocl-jax: ") and MISTAKES[line] in message


@pytest.mark.parametrize("line", ["run --dta=digits", "run --meth=acm", "walk", "extract"])
def test_an_unknown_or_missing_flag_exits_with_2(line):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
