"""Leaves half-done runs that a config alone cannot describe. See recording.py.

Run with release 8ebd5b6, from tests/formats, as `python record_objects.py`.
"""

import contextlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from objects import CASES
from recording import ARCHIVES, _without_owner, _write_features

import ocl_jax

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _write_features()
        Path("two_files").mkdir()
        whole = np.load("features.npz")
        for name, rows in (("train", slice(200)), ("test", slice(200, 320))):
            np.savez(
                f"two_files/{name}", features=whole["features"][rows], labels=whole["labels"][rows]
            )
        accuracies = {}
        for name, (config, make) in CASES.items():
            ocl_jax.run(config | {"workdir": name, "limit": 160}, make())
            shutil.copytree(name, "whole")
            summary = ocl_jax.run(config | {"workdir": "whole"}, make())
            accuracies[name] = [summary["samples"], summary["online_accuracy"]]
            shutil.rmtree("whole")
            for report in Path(name).glob("report*"):
                shutil.rmtree(report) if report.is_dir() else report.unlink()
        Path("accuracies.json").write_text(json.dumps(accuracies))
        with tarfile.open(ARCHIVES.parent / "objects.tar.xz", "w:xz") as archive:
            archive.add(".", filter=_without_owner)
