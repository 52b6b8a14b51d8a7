"""What the commands make of the readers' warnings and of columns' names."""

import json
import os
import subprocess
import sys

import pytest

from ocl_jax.cli.main import main
from tests.data.sample import blobs, put


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("ocl_jax.report.page.write_report", lambda *arguments: None)

    def call(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status
        return capsys.readouterr()

    rows = (f"{a},{b},{c},c{label}\n" for label, (a, b, c) in zip(*blobs(60), strict=True))
    put(tmp_path / "taught.csv", "area,perimeter,solidity,label\n" + "".join(rows))
    call("run --data=taught.csv --workdir=run --memory=exact")
    return call


def test_columns_are_matched_by_name_and_every_command_has_the_same_warnings(command, tmp_path):
    def predicted():
        lines = command("predict --workdir=run --data=asked.csv").out.splitlines()
        return [line.split(",")[1] for line in lines[1:]]

    put(tmp_path / "asked.csv", "perimeter,solidity,area\n0,0,6\n6,0,0\n0,6,0\n")
    assert predicted() == ["c0", "c1", "c2"]
    put(tmp_path / "more.csv", "solidity,label,area,perimeter\n0,new,6,0\n")
    command("learn --workdir=run --data=more.csv")
    assert predicted() == ["new", "c1", "c2"]

    for line in ("inspect", "run --workdir=other", "learn --workdir=run", "predict --workdir=run"):
        assert (
            "--image_root cannot apply" in command(f"{line} --data=more.csv --image_root=.", 2).err
        )

    setup = json.loads((tmp_path / "run/config.json").read_text())
    del setup["resolved"]["feature_names"]  # as the first release left it
    put(tmp_path / "run/config.json", json.dumps(setup))
    assert predicted() == ["c2", "new", "c1"]


def test_inspect_prints_an_accent_whatever_the_locale(tmp_path):
    path = put(tmp_path / "a.csv", "label,x\nMöwe,1\n")
    line = [sys.executable, "-m", "ocl_jax.cli.main", "inspect", f"--data={path}"]
    output = subprocess.check_output(line, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Möwe".encode() in output
