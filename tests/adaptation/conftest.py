import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.models.test_pretrained import write_case
from tests.runs.conftest import cli, in_a_scratch_folder, summary  # noqa: F401

TINTS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}


def tinted(label, rng):
    """A synthetic picture of any brightness, with the tint of its label."""
    pixels = rng.uniform(30, 190) + 30 * np.array(TINTS[label]) + rng.normal(0, 12, (12, 12, 3))
    return pixels.clip(0, 255).astype(np.uint8)


@pytest.fixture
def vit(tmp_path):
    """The folder of a tiny ViT with seeded random weights, for images of 12 px."""
    (folder := tmp_path / "vit").mkdir()
    write_case("transformers_vit", folder)
    return folder


@pytest.fixture
def manifest(tmp_path):
    """Write 16 pretrain, 128 train and 32 test pictures, and return what lists them in a file."""
    rng = np.random.default_rng(0)
    labels = rng.choice(list(TINTS), 176).tolist()
    splits = ["pretrain"] * 16 + ["train"] * 128 + ["test"] * 32
    for row, label in enumerate(labels):
        Image.fromarray(tinted(label, rng)).save(tmp_path / f"{row}.png")

    def write(name="photos.csv", relabel=lambda row, label: label):
        rows = enumerate(zip(labels, splits, strict=True))
        lines = [f"{row}.png,{relabel(row, label)},{split}" for row, (label, split) in rows]
        (tmp_path / name).write_text("\n".join(["path,label,split", *lines]))
        return name

    return write


def count_calls(monkeypatch, owner, name, size=lambda *arguments: 1):
    original, sizes = getattr(owner, name), []

    def counted(*arguments):
        sizes.append(size(*arguments))
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return sizes


KILLED = """
import os, pkgutil, signal, sys
from ocl_jax.cli.main import main
from ocl_jax.report import page
page.write_report = lambda *arguments: None
for stop in sys.argv[1].split():
    place, name, call, number = stop.split(",")
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    owner, calls = pkgutil.resolve_name(place), iter(range(1, 10**6))
    original = getattr(owner, name)
    def counted(*arguments, **keywords):
        if next(calls) == int(call):
            os.kill(os.getpid(), int(number))
        return original(*arguments, **keywords)
    setattr(owner, name, counted)
    os._exit(main(sys.argv[2:]))
"""


def killed(line, *stops):
    """Launch a command once for each stop: a place, a function, which call, and a signal."""
    listed = " ".join(",".join(map(str, stop)) for stop in stops)
    command = [sys.executable, "-c", KILLED, listed, *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert "Traceback" not in done.stderr, done.stderr
    return list(map(int, done.stdout.split()))
