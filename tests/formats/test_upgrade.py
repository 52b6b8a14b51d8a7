"""Runs of release 0.2.0 that name moved code, or that read their data by a rule that is gone."""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import ocl_jax
from ocl_jax.config import complete
from ocl_jax.memory.indexes import kinds
from ocl_jax.runs.run import run_method
from ocl_jax.storage import upgrade
from ocl_jax.workdir.setup import Setup
from tests.formats.objects import CASES

pytestmark = pytest.mark.needs("faiss")


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("objects.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def launch(name, **changes):
    config, make = CASES[name]
    return run_method(complete(config | {"workdir": name} | changes), make())


@pytest.mark.parametrize("name", CASES)
def test_a_half_done_run_ends_as_it_did_in_the_release(name):
    launch(name, limit=200)  # which stores it in today's format
    summary = launch(name)
    expected = json.loads(Path("accuracies.json").read_text())[name]
    assert [summary["samples"], summary["online_accuracy"]] == expected


def test_an_older_digest_of_a_users_code_only_warns(caplog):
    assert launch("wrapper")["samples"] == 320
    assert "cannot be compared" in caplog.text


def test_a_new_run_holds_out_a_folders_test_shard():
    summary = launch("shards", workdir="new")
    assert (summary["samples"], summary["data"]["test_samples"]) == (200, 120)


@pytest.mark.parametrize("name", ["acm", "hybrid", "functional", "replay"])
def test_what_is_stored_names_no_inner_module(name):
    launch(name, workdir="new")
    assert not re.search(r"ocl_jax\.learners", Path("new/config.json").read_text())
    assert ocl_jax.load_results(name)[0]["method"] == ocl_jax.load_results("new")[0]["method"]


@pytest.mark.parametrize("kind", [ocl_jax.ACM, ocl_jax.Hybrid])
def test_an_object_resumes_where_auto_means_another_memory(kind, monkeypatch):
    config = {"data": "synthetic:200:5", "workdir": "new"}
    run_method(complete(config | {"limit": 100}), kind())
    monkeypatch.setattr(kinds, "resolve", lambda kind, _: "exact" if kind == "auto" else kind)
    assert run_method(complete(config), kind())["learner"]["memory"] == "ivf"
    assert not [key for key in ocl_jax.load_results("new")[0] if "._" in key]
    with pytest.raises(ocl_jax.InputError, match="its memory was 'auto' and is 'scan'"):
        run_method(complete(config), kind(memory="scan"))


def test_a_config_of_version_1_that_version_2_copied_gets_the_later_keys():
    with tarfile.open(Path(__file__).with_name("v1.tar.xz")) as archive:
        archive.extractall("v1", filter="data")
    path = Path("v1/acm/config.json")
    expected = Setup.read(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    assert Setup.read(path) == expected
    assert expected.config["metric"] == "cosine"


@pytest.mark.parametrize(
    ("length", "eviction", "requested"),
    [(30, "balanced", [0, 1, 7]), (34, "oldest", [7]), (34, "balanced", [])],
)
def test_forgetting_is_told_from_eviction_where_the_log_shows_it(length, eviction, requested):
    log = {"length": length, "forgotten": np.array([0, 1, 7])}
    learner = dict.fromkeys(("method", "classes", "scaler", "flops"))
    learner |= {"arguments": {"capacity": 32, "eviction": eviction}, "tuning": {}}
    state = {"learner": learner | {"memory": {"log": log, "guard": {}}}}
    assert list(upgrade.checkpoint(state, 2, dict).get("forgotten_on_request", [])) == requested
