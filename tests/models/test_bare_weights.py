"""Weights that another library cached without their configs, and a stand-in for the hub."""

import json
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import numpy as np
import pytest

import ocl_jax
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.models.pretrained import load_pretrained
from tests.helpers import store_as_version_1
from tests.models.make_references import FOLDER, write_weights

NAME, COMMIT = "some/model", "1" * 40
HALF = (0.5, 0.5, 0.5)
STATED = Preprocessing(16, 20, "bilinear", "centre", HALF, HALF)
TIMM = {"input_size": [3, 16, 16], "crop_pct": 0.8, "interpolation": "bilinear"}
TIMM |= {"mean": HALF, "std": HALF}
PICTURES = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A cache with the weights alone, and a hub that serves `files` at their commit."""
    cache = tmp_path / "hub/models--some--model"
    snapshot = cache / "snapshots" / COMMIT
    for folder in (snapshot, cache / "refs"):
        folder.mkdir(parents=True)
    (cache / "refs/main").write_text(COMMIT)
    write_weights(snapshot, json.loads((FOLDER / "timm_resnet.json").read_text())["shapes"])
    files, asked = {"config.json": {"pretrained_cfg": TIMM}}, []

    online = [True]

    def download(repository, revision, allow_patterns):
        if not online[0]:
            raise OSError("offline")
        assert (repository, revision) == (NAME, COMMIT)
        asked.append(repository)
        for name in files.keys() & set(allow_patterns):
            (snapshot / name).write_text(json.dumps(files[name]))
        return snapshot

    def go(online_now):
        online[0] = online_now

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr("ocl_jax.report.page.write_report", lambda *arguments: "")
    return SimpleNamespace(snapshot=snapshot, files=files, asked=asked, go=go)


def test_timms_config_is_fetched_once(hub):
    assert load_pretrained(NAME).preprocessing == STATED
    hub.asked.clear()
    assert load_pretrained(NAME).preprocessing == STATED
    assert not hub.asked


def test_transformers_processor_is_fetched(hub):
    (hub.snapshot / "config.json").write_text("{}")
    processor = {"size": 20, "crop_size": 16, "do_center_crop": True}
    hub.files["preprocessor_config.json"] = processor | {"image_mean": HALF, "image_std": HALF}
    del hub.files["config.json"]
    assert load_pretrained(NAME).preprocessing == STATED


def test_offline_it_warns_and_tries_again_later(hub, caplog):
    hub.go(False)
    assert load_pretrained(NAME).preprocessing == Preprocessing()
    assert "configs cannot be downloaded" in caplog.text
    hub.go(True)
    assert load_pretrained(NAME).preprocessing == STATED


def test_a_classifier_keeps_the_preprocessing_that_it_began_with(hub):
    for name in ("old", "offline", "online"):
        hub.go(name == "online")
        ocl_jax.Classifier.create(name, backbone=NAME, resolution=16, method="acm", crop="auto")
    store_as_version_1("old")
    ocl_jax.Classifier.load("old").save("copy", weights=True)
    guessed = Preprocessing(16, 18)
    expected = {"old": guessed, "copy": guessed, "offline": guessed, "online": STATED}
    for name, preprocessing in expected.items():
        assert ocl_jax.Classifier.load(name)._encoder.backbone.preprocessing == preprocessing


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ncm", "finetune"])
@pytest.mark.parametrize("is_of_version_1", [False, True])
def test_a_run_keeps_the_preprocessing_that_it_began_with(
    method, is_of_version_1, hub, monkeypatch
):
    config = {"data": (PICTURES, np.arange(12) % 2), "dataset": {"split": "none"}, "workdir": "w"}
    config |= {"backbone": NAME, "resolution": 16, "method": method, "replay": {"batch_size": 4}}
    config["cache_dir"] = "cache"  # in a shared one, the other cases would leave their features
    hub.go(False)
    ocl_jax.run(config | {"limit": 4})
    hub.go(True)
    if is_of_version_1:
        store_as_version_1("w")
    if is_of_version_1 and method == "finetune":  # which stored nothing to tell by, but the cache
        ocl_jax.run(config | {"limit": 8})
    assert load_pretrained(NAME).preprocessing == STATED

    filters, prepare = set(), Preprocessing.__call__

    def watched(self, image):
        if self.resolution > 2:  # and so not the pass that looks for broken images
            filters.add(self.filter)
        return prepare(self, image)

    monkeypatch.setattr(Preprocessing, "__call__", watched)
    assert ocl_jax.run(config)["samples"] == 12
    assert filters == {Preprocessing().filter}
    assert json.loads(Path("w/config.json").read_text())["config"]["backbone"] == NAME
