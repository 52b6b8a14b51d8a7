"""Weights that another library cached without their configs, and a hub on loopback."""

import functools
import http.server
import json
import threading
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest

import ocl_jax
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.models.pretrained import load_pretrained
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

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            content = files.get(self.path.removeprefix(f"/{NAME}/resolve/{COMMIT}/"))
            self.body = json.dumps(content).encode()
            self.send_response(200 if content else 404)
            headers = {"ETag": '"1"', "X-Repo-Commit": COMMIT, "Content-Length": len(self.body)}
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    def go(online):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", not online)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda _: tmp_path)
    monkeypatch.setattr("ocl_jax.report.page.write_report", lambda *arguments: "")
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        download = functools.partial(huggingface_hub.hf_hub_download, endpoint=address)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        go(online=True)
        yield SimpleNamespace(snapshot=snapshot, files=files, asked=asked, go=go)
        server.shutdown()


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
    hub.go(online=False)
    assert load_pretrained(NAME).preprocessing == Preprocessing()
    assert "configs cannot be downloaded" in caplog.text
    hub.go(online=True)
    assert load_pretrained(NAME).preprocessing == STATED


def store_as_the_first_release_did(workdir):
    path = Path(workdir, "config.json")
    setup = json.loads(path.read_text())
    del setup["resolved"]["backbone_configs"]
    path.write_text(json.dumps(setup))


def test_a_classifier_keeps_the_preprocessing_that_it_began_with(hub):
    for name in ("old", "offline", "online"):
        hub.go(online=name == "online")
        ocl_jax.Classifier.create(name, backbone=NAME, resolution=16, method="acm")
    store_as_the_first_release_did("old")
    ocl_jax.Classifier.load("old").save("copy", weights=True)
    guessed = Preprocessing(16, 18)
    expected = {"old": guessed, "copy": guessed, "offline": guessed, "online": STATED}
    for name, preprocessing in expected.items():
        assert ocl_jax.Classifier.load(name).encoder.backbone.preprocessing == preprocessing


@pytest.mark.parametrize("method", ["ncm", "finetune"])
def test_a_run_keeps_the_preprocessing_that_it_began_with(method, hub, monkeypatch):
    config = {"data": (PICTURES, np.arange(12) % 2), "dataset": {"split": "none"}, "workdir": "w"}
    config |= {"backbone": NAME, "resolution": 16, "method": method, "replay": {"batch_size": 4}}
    hub.go(online=False)
    ocl_jax.run(config | {"limit": 4})
    store_as_the_first_release_did("w")
    hub.go(online=True)
    assert load_pretrained(NAME).preprocessing == STATED

    filters, prepare = set(), Preprocessing.__call__

    def watched(self, image):
        if self.resolution > 1:  # and so not the pass that looks for broken images
            filters.add(self.filter)
        return prepare(self, image)

    monkeypatch.setattr(Preprocessing, "__call__", watched)
    assert ocl_jax.run(config)["samples"] == 12
    assert filters == {Preprocessing().filter}
    assert json.loads(Path("w/config.json").read_text())["config"]["backbone"] == NAME
