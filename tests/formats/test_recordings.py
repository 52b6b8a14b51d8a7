"""Every method does what the release did, and resumes its runs. See recording.py."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from ocl_jax import load_learner
from ocl_jax.evaluation.metrics import RECORD
from ocl_jax.learners.registry import FROZEN, METHODS
from tests.formats.recording import ARCHIVES, outcome

pytestmark = pytest.mark.needs("faiss")

CASES = [
    (path.stem, name)
    for path in sorted(ARCHIVES.glob("*.txt"))
    for name in path.read_text().split()
]
# Hybrid's members have changed since the first release, so it must only be no less accurate.
IMPROVED = [("memories", "hybrid"), ("incremental", "hybrid_base")]
# What a new run must ask for, by the changelog. A stopped one must resume without being told.
FORMER_DEFAULTS = {
    **{"scale": True, "replay.stream": "fast", "cope.inertia": 0.99, "hal.trial_momentum": True},
    **{"ocs.replay_weight": 0.5, "der_pruned.open_share": 0.0, "slda.pooled": False},
}
ESTIMATED_ANEW = ("hybrid", "hybrid_base", "arf")  # their FLOPs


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


def work(costs, method):
    """Of each of the `costs`, the counts that today's rule takes as the releases' did."""
    keys = [] if method in ESTIMATED_ANEW else ["flops"]
    if method not in FROZEN and not method.endswith("base"):
        keys.append("parameters")
    return [[cost[key] for key in keys] for cost in costs]


def test_every_built_in_method_has_a_recording(unpacked):
    cases = [json.loads(path.read_text()) for path in unpacked.glob("*/recorded.json")]
    assert {case["config"]["method"] for each in cases for case in each.values()} == set(METHODS)


@pytest.mark.parametrize(("family", "name"), CASES)
def test_new_and_resumed_runs_end_as_recorded(unpacked, monkeypatch, family, name):
    monkeypatch.chdir(unpacked / family)
    case = json.loads(Path("recorded.json").read_text())[name]
    expected, stopped = case["outcome"], [f"stopped/{name}/{stop}" for stop in case["stops"]]
    assert all(Path(workdir, "checkpoints").is_dir() for workdir in stopped)
    config = case["config"] if family == "release_2" else case["config"] | {"metric": "cosine"}
    lost = [0]
    for workdir in (f"new/{name}", *stopped):
        is_new = workdir.startswith("new/")
        found = outcome(FORMER_DEFAULTS | config if is_new else config, workdir)
        if (family, name) in IMPROVED:
            kept = 0 if is_new else 160
            lost.append(hits_lost(found["predictions"], expected["predictions"], workdir, kept))
        else:
            assert found["predictions"] == expected["predictions"], workdir
            method = config["method"]
            assert work(found["costs"], method) == work(expected["costs"], method), workdir
        diagnostics = {key: found["diagnostics"].get(key) for key in expected["diagnostics"]}
        assert diagnostics == pytest.approx(expected["diagnostics"], rel=1e-2, abs=1e-4), workdir
    if config["data"] == "features.npz":
        test = np.load("features.npz")["features"][-120:]
        data = None if config["method"] in ("arf", "emt") else "no such file"
        assert (
            load_learner(workdir, data=data).predict(test).tolist() == found["predictions"]["test"]
        )
    assert max(lost) == 0
