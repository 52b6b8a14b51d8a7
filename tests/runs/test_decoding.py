"""Worker processes give the pixels of a plain loop, wherever they are started from."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from data_pipelines.base.errors import BrokenImageError
from data_pipelines.io.images import ImageFiles
from ocl_jax.features import decoding
from ocl_jax.features.extraction import Extractor
from ocl_jax.features.feature_cache import FeatureCache, drop_features, key_of
from ocl_jax.memory.hashes import hash_bytes
from ocl_jax.models.backbone import load_backbone
from ocl_jax.models.preprocessing import Preprocessing

PREPARE = Preprocessing(8, 9)


@pytest.fixture
def files(photos, monkeypatch):
    """90 pictures, and workers from the first one on."""
    monkeypatch.setattr(decoding, "_FIRST_IN_THREADS", 0)
    monkeypatch.setattr(decoding.loky, "cpu_count", lambda: 3)
    return ImageFiles([f"{row}.png" for row in range(90)])


def plain(rows, prepare=PREPARE):
    return np.stack([prepare(Image.open(f"{row}.png")) for row in rows])


def test_workers_do_the_decoding(files, monkeypatch):
    rows = np.random.default_rng(0).integers(90, size=100)
    monkeypatch.setattr(decoding, "_TASK_BYTES", 3000)
    monkeypatch.delattr(decoding.Decoder, "_here")
    assert np.array_equal(decoding.Decoder(files, PREPARE).read(rows), plain(rows))


def test_a_broken_file_is_named(files, tmp_path):
    (tmp_path / "7.png").write_text("not a picture")
    for rows in (np.arange(90), np.array([7])):
        with pytest.raises(BrokenImageError, match=r"7\.png: the file is not an image"):
            decoding.Decoder(files, PREPARE).read(rows)


def test_a_users_preprocessing_need_not_be_picklable(files):
    lock = threading.Lock()

    def prepare(picture):
        with lock:
            return np.asarray(picture)[::-1]

    found = decoding.Decoder(files, prepare).read(np.arange(90))
    assert np.array_equal(found, plain(range(90), prepare))


def test_a_killed_worker_loses_nothing(files):
    os.kill(decoding._pool(3).submit(os.getpid).result(), signal.SIGKILL)
    for _ in range(2):
        assert np.array_equal(
            decoding.Decoder(files, PREPARE).read(np.arange(90)), plain(range(90))
        )


def test_each_file_is_read_once_and_cached_features_can_be_dropped(files, tmp_path, monkeypatch):
    (tmp_path / "5.png").write_bytes(b"broken")
    (tmp_path / "80.png").write_bytes((tmp_path / "3.png").read_bytes())
    reads, read = [], files.read
    monkeypatch.setattr(files, "read", lambda row: reads.append(row) or read(row))
    backbone, good = load_backbone("pixels", resolution=4), np.delete(np.arange(90), 5)
    hashes = Extractor(files, backbone, "c").embed(np.arange(90))["hash"]
    assert sorted(reads) == list(range(90)) and hashes[5] == 0
    assert hashes[good].tolist() == [hash_bytes(read(row)) for row in good]
    expected = backbone(plain(good, backbone.preprocessing))

    def cache():
        return FeatureCache("c", key_of(backbone.fingerprint, files.rendering), backbone.width)

    assert np.array_equal(cache().read(hashes[good]), expected)
    drop_features("c", hashes[:2])
    assert not cache().has(hashes[:2]).any()
    assert np.array_equal(cache().read(hashes[good[2:]]), expected[2:])
    assert not any(expected[0].tobytes() in path.read_bytes() for path in tmp_path.glob("c/*/*"))


def test_a_script_needs_no_guard_and_its_workers_end_with_it(photos, tmp_path):
    (tmp_path / "script.py").write_text("""
import os, signal, sys
import numpy as np
from data_pipelines.io.images import ImageFiles
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.features import decoding
print("began", "jax" in sys.modules, flush=True)
decoding.loky.cpu_count = lambda: 3
pixels = decoding.Decoder(ImageFiles(["0.png"] * 900), Preprocessing(8, 9)).read(np.arange(900))
print(pixels.shape, decoding._pool.cache_info().currsize, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
""")
    # The workers hold this output open, so it ends only when they have.
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=200
    )
    assert done.stdout == "began False\n(900, 8, 8, 3) 1\n", done.stderr
