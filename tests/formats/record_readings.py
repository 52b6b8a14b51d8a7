"""Records, with release 8ebd5b6, runs and a classifier on synthetic data that is now read anew.

PYTHONPATH=RELEASE python tests/formats/record_readings.py
"""

import contextlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import ocl_jax
from ocl_jax.evaluation.metrics import RECORD

ARCHIVE = Path(__file__).resolve().with_name("readings.tar.xz")
PIXELS = {"backbone": "pixels", "resolution": 4, "cache_dir": "cache"}
RUNS = {
    "photos": {"data": "photos", **PIXELS},
    "by_time": {"data": "table.csv"},
    "by_row": {"data": "table.csv", "dataset": {"time_column": "none"}},
}


def predictions(config, workdir):
    """Run or resume, and return the predictions on the stream and on the test split."""
    with mock.patch("ocl_jax.report.page.write_report"):
        ocl_jax.run(config | {"workdir": workdir})
    stream = np.fromfile(f"{workdir}/records/stream.bin", RECORD)
    test = np.load(f"{workdir}/records/test.npz")["records"]
    return [stream["prediction"].tolist(), test["prediction"].tolist()]


def neighbours(workdir):
    """Return the nearest samples of each photo, by the classifier in `workdir`."""
    photos = sorted(map(str, Path("photos/test").rglob("*.*")))
    found = ocl_jax.Classifier.load(workdir, read_only=True).explain(photos)
    return [[each.id for each in prediction.neighbours] for prediction in found]


def _write_photos(rng):
    def grey():
        return Image.fromarray(rng.integers(256, size=(4, 4), dtype=np.uint8))

    for split in ("train", "test"):
        for label in ("Cat", "cat", "unlabeled"):
            (folder := Path("photos", split, label)).mkdir(parents=True)
            for n in range(2):
                icon = Image.fromarray(rng.integers(230, 256, (4, 4, 3), np.uint8))
                icon.putalpha(grey())
                icon.save(folder / f"{n}.png")
                grey().save(folder / f"{n}_mask.png")
                grey().save(folder / f"pages{n}.tif", save_all=True, append_images=[grey()])
                deep = rng.integers(7000, 9000) + np.asarray(grey(), np.uint16)
                Image.fromarray(deep.astype(np.uint16)).save(folder / f"deep{n}.png")
    shutil.copy("photos/train/cat/0.png", "photos/test/cat/copy.png")


def _write_table(rng):
    rows = []
    for code in rng.integers(3, size=60).tolist():
        x, y = rng.normal(size=2).round(4)
        rows.append(f"{x},{y},{rng.integers(1440)},{code},{('1', '1.0', '2')[code]}")
    lines = [f"{row},train" for row in rows] + [f"{row},test" for row in rows[:10]]
    Path("table.csv").write_text("\n".join(["x,y,Time,label_id,label,split", *lines]))


def _without_owner(member):
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _write_photos(np.random.default_rng(0))
        _write_table(np.random.default_rng(0))
        recorded = {}
        for name, config in RUNS.items():
            predictions(config | {"limit": 8}, f"runs/{name}")
            shutil.copytree(f"runs/{name}", "whole")
            recorded[name] = predictions(config | {"cache_dir": "whole/cache"}, "whole")
            shutil.rmtree("whole")
        with ocl_jax.Classifier.create("classifier", "pixels", 4, method="acm") as classifier:
            photos = sorted(Path("photos/train").rglob("*.*"))
            classifier.learn(photos, [path.parent.name for path in photos])
        recorded["classifier"] = neighbours("classifier")
        Path("recorded.json").write_text(json.dumps(recorded))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(".", filter=_without_owner)
