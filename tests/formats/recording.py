"""Records what a release predicts and costs, and leaves work directories stopped half-way.

Each family of methods has a script, record_FAMILY.py, that passes its cases to `record`. Run it
with a release on the path, and test_recordings.py holds every later version to the result:

    PYTHONPATH=RELEASE python tests/formats/record_incremental.py

record_release_2.py was run with 8ebd5b6, and the others with 51343df, each from that commit's own
copy of this file. The data is synthetic. To see that rounding flips no prediction, run the test
once more with XLA_FLAGS=--xla_cpu_max_isa=SSE4_2 and OPENBLAS_CORETYPE=Nehalem.
"""

import contextlib
import dataclasses
import json
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import ocl_jax
from ocl_jax.evaluation.metrics import RECORD

ARCHIVES = Path(__file__).resolve().parent / "recordings"
# 7 classes of 16 features: 40 pretrain, 320 train and 120 test rows.
FEATURES = {"data": "features.npz", "embedder.kind": "none"}
# 4 classes of 8 x 8 pictures: 96 train and 32 test rows.
PHOTOS = {"data": "photos.csv", "resolution": 8, "cache_dir": "cache"}


def half_way(position, state):
    return position >= 160


@dataclasses.dataclass
class Case:
    """A config, and the moments at which to copy its work directory.

    Each stop is asked at every safe point, with the stream's position and the learner's state,
    until it answers true.
    """

    config: dict
    stops: Mapping[str, Callable[[int, dict], bool]] = dataclasses.field(
        default_factory=lambda: {"half": half_way}
    )


def outcome(config, workdir):
    """Run or resume, and return the predictions and the figures that every version must match."""
    with mock.patch("ocl_jax.report.page.write_report"):
        summary = ocl_jax.run(config | {"workdir": workdir})
    records = Path(workdir, "records")
    has_stream = summary["protocol"] == "online"
    stream = np.fromfile(records / "stream.bin", RECORD) if has_stream else np.empty(0, RECORD)
    return {
        "predictions": {
            "stream": stream["prediction"].tolist(),
            "ahead": stream["ahead"].tolist(),
            "test": np.load(records / "test.npz")["records"]["prediction"].tolist(),
            "steps": [step["top1_by_step"] for step in summary["steps"] or []],
        },
        "costs": [summary["cost"], *(step["cost"] for step in summary["steps"] or [])],
        "diagnostics": {k: v for k, v in summary["learner"].items() if isinstance(v, int | float)},
    }


def record(family, cases):
    """Write recordings/FAMILY.tar.xz, and the list of its cases beside it."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for data in {case.config["data"] for case in cases.values()}:
            {"features.npz": _write_features, "photos.csv": _write_photos}[data]()
        recorded = {name: _record_case(name, case) for name, case in cases.items()}
        Path("recorded.json").write_text(json.dumps(recorded))
        with tarfile.open(ARCHIVES / f"{family}.tar.xz", "w:xz") as archive:
            archive.add(".", filter=_without_owner)
    (ARCHIVES / f"{family}.txt").write_text("".join(f"{name}\n" for name in cases))


def _record_case(name, case):
    waiting = dict(case.stops)

    def safe_point(self):
        journal, learner = self._save.func.__self__, self._save.args[0]
        for stop, is_due in list(waiting.items()):
            if is_due(journal.progress.position, learner.state()):
                self._save()
                copy = shutil.copytree("whole", Path("stopped", name, stop))
                for older in sorted(copy.glob("checkpoints/*"))[:-1]:
                    shutil.rmtree(older)
                del waiting[stop]

    with mock.patch("ocl_jax.workdir.journal.SafePoints.__call__", safe_point):
        result = outcome(case.config, "whole")
    shutil.rmtree("whole")
    assert not waiting, f"{name} never reached {list(waiting)}"
    return {"config": case.config, "stops": list(case.stops), "outcome": result}


def _write_features():
    rng = np.random.default_rng(0)
    labels = np.repeat(rng.integers(7, size=240), 2)
    features = rng.normal(size=(7, 16))[labels] + 1.5 * rng.normal(size=(480, 16))
    split = ["pretrain"] * 40 + ["train"] * 320 + ["test"] * 120
    np.savez("features.npz", features=features.astype(np.float32), labels=labels, split=split)


def _write_photos():
    rng = np.random.default_rng(0)
    colours, lines = rng.uniform(80, 176, (4, 3)), ["path,label,split"]
    Path("photos").mkdir()
    for row, label in enumerate(rng.integers(4, size=128)):
        pixels = np.clip(rng.normal(colours[label], 40, (8, 8, 3)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(f"photos/{row}.png")
        lines.append(f"photos/{row}.png,{label},{'train' if row < 96 else 'test'}")
    Path("photos.csv").write_text("\n".join(lines))


def _without_owner(member):
    member.uname = member.gname = ""
    return member
