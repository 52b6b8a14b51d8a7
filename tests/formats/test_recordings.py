"""Every method predicts and costs what the release did, and resumes its runs. See recording.py."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from ocl_jax.evaluation.metrics import RECORD
from tests.formats.recording import ARCHIVES, outcome

CASES = [
    (path.stem, name)
    for path in sorted(ARCHIVES.glob("*.txt"))
    for name in path.read_text().split()
]
IMPROVED = ("hybrid", "hybrid_base")  # their members differ from the release's


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for path in ARCHIVES.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder / path.name.removesuffix(".tar.xz"), filter="data")
    return folder


def hits_lost(found, expected, workdir, kept):
    """The first `kept` predictions must be the release's. Test rows and stream count together."""
    assert {key: len(found[key]) for key in found} == {key: len(expected[key]) for key in found}
    assert all(found[key][:kept] == expected[key][:kept] for key in ("stream", "ahead"))
    truth = np.load(f"{workdir}/records/test.npz")["records"]["label"]
    if found["stream"]:
        truth = np.append(truth, np.fromfile(f"{workdir}/records/stream.bin", RECORD)["label"])
    ours, theirs = ((truth == each["test"] + each["stream"]).sum() for each in (found, expected))
    return int(theirs - ours)


@pytest.mark.parametrize(("family", "name"), CASES)
def test_new_and_resumed_runs_end_as_recorded(unpacked, monkeypatch, family, name):
    monkeypatch.chdir(unpacked / family)
    case = json.loads(Path("recorded.json").read_text())[name]
    expected, stopped = case["outcome"], [f"stopped/{name}/{stop}" for stop in case["stops"]]
    assert all(Path(workdir, "checkpoints").is_dir() for workdir in stopped)
    lost = [0]
    for workdir in (f"new/{name}", *stopped):
        found = outcome(case["config"] | {"metric": "cosine"}, workdir)
        if name in IMPROVED:
            kept = 0 if workdir.startswith("new/") else 160
            lost.append(hits_lost(found["predictions"], expected["predictions"], workdir, kept))
        else:
            assert found["predictions"] == expected["predictions"], workdir
            assert found["costs"] == expected["costs"], workdir
        diagnostics = {key: found["diagnostics"].get(key) for key in expected["diagnostics"]}
        assert diagnostics == pytest.approx(expected["diagnostics"], rel=1e-2, abs=1e-4), workdir
    assert max(lost) == 0
