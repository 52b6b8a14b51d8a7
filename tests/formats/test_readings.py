"""What a release began goes on under its own rules of reading. See record_readings.py."""

import json
import tarfile
from pathlib import Path

import pytest

from ocl_jax.cli.main import main
from tests.formats.record_readings import ARCHIVE, RUNS, neighbours, predictions


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("recorded.json").read_text())


@pytest.mark.needs("faiss")
@pytest.mark.parametrize("name", RUNS)
def test_a_run_ends_as_it_would_have(name, recorded):
    assert predictions(RUNS[name], f"runs/{name}") == recorded[name]


@pytest.mark.needs("faiss")
def test_a_classifier_sees_its_pictures_as_it_did(recorded):
    assert neighbours("classifier") == recorded["classifier"]
    assert main(["learn", "--workdir=classifier", "--data=photos/train"]) == 0
    assert neighbours("classifier") == recorded["classifier"]


def test_a_new_run_takes_no_stale_features_from_an_old_cache(recorded):
    config = RUNS["photos"] | {"dataset": {"keep": "spellings"}}
    assert predictions(config, "shared") == predictions(config | {"cache_dir": "fresh"}, "own")
