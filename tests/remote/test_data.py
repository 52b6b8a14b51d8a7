"""Manifests, feature shards and the feature cache in an object store, against those on a disk."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from data_pipelines.base.errors import InputError
from data_pipelines.load import load
from data_pipelines.readers import feature_files
from ocl_jax.features.extraction import Extractor
from ocl_jax.features.feature_cache import FeatureCache, drop_features

PIXELS = "--backbone=pixels --resolution=2 --split=none"


@pytest.fixture
def manifest(bucket, server):
    """Twelve synthetic pictures and their manifest, in data/ on the disk and in the bucket."""
    Path("data/images").mkdir(parents=True)
    pictures = np.random.default_rng(0).integers(256, size=(12, 4, 4, 3), dtype=np.uint8)
    for row, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(f"data/images/é {row}.png")
    lines = [f"./images/é {row}.png,{'ab'[row % 2]}" for row in range(12)]
    Path("data/list.csv").write_text("\n".join(["path,label", *lines]), encoding="utf-8")
    server.put("data", f"{bucket.url}/data", recursive=True)
    return f"{bucket.url}/data/list.csv"


def features_of(source):
    dataset = load(source)
    return dataset.inputs.read(dataset.splits["train"]).tolist()


def test_a_manifest_and_its_shards_give_the_features_of_local_ones(
    bucket, cli, manifest, monkeypatch
):
    monkeypatch.setattr(feature_files, "SHARD_BYTES", 5 * 48)
    cli(f"extract --data=data/list.csv {PIXELS} --out=local.npz --cache_dir=own")
    for out in ("shards", "one.npz"):
        cli(f"extract --data={manifest} {PIXELS} --out={bucket.url}/{out}")
        bucket.wipe()
        assert features_of(f"{bucket.url}/{out}") == features_of("local.npz")
    assert len(bucket.contents("shards")) == 3 and len(features_of(f"{bucket.url}/shards")) == 12
    bucket.machine("second")
    cli(f"extract --data={manifest} {PIXELS} --out={bucket.url}/shards --limit=4")
    bucket.machine("first")
    assert features_of(f"{bucket.url}/shards") == features_of("local.npz")[:4]
    assert "not a feature file" in cli(f"extract --data=digits --out={bucket.url}/data", 2).err


def test_half_an_upload_is_not_taken_for_a_dataset(bucket, cli, manifest, server, monkeypatch):
    monkeypatch.setattr(server, "put_file", None)
    cli(f"extract --data={manifest} {PIXELS} --out={bucket.url}/shards", status=2)
    for name, cause in (("shards", "not finished"), ("data", "Name a manifest"), ("x", "no such")):
        with pytest.raises(InputError, match=cause):
            load(f"{bucket.url}/{name}")


def test_an_absent_image_is_skipped_but_a_failing_store_is_an_error(
    bucket, cli, manifest, server, monkeypatch
):
    text = Path("data/list.csv").read_text("utf-8").replace("./", f"{bucket.url}/data/", 11)
    Path("data/urls.csv").write_text(text, "utf-8")
    server.rm(f"{bucket.url}/data/images/é 3.png")
    extract = f"extract --data=data/urls.csv {PIXELS} --out=f.npz --max_broken=1"
    assert "Wrote 11 rows" in cli(extract).out
    assert "the object is missing" in Path("f.skipped.csv").read_text("utf-8")
    monkeypatch.setattr(server, "info", None)
    assert "store failed" in cli(extract, status=2).err


def test_machines_share_a_cache_and_fetch_only_the_shards_that_they_read(bucket):
    url, rows = f"{bucket.url}/cache", np.arange(12, dtype=np.float32).reshape(4, 3)
    hashes = np.arange(1, 5, dtype=np.uint64)
    first = FeatureCache(url, "backbone", 3)
    first.add(hashes[:2], hashes[:2], rows[:2]), first.add(hashes[2:], hashes[2:], rows[2:])
    bucket.machine("second")
    second = FeatureCache(url, "backbone", 3)
    assert second.has(hashes).all() and second.read(hashes[:1]).tolist() == rows[:1].tolist()
    assert len(list(second.folder.iterdir())) == 1
    drop_features(url, hashes[3:])
    assert not any(rows[3].tobytes() in data for data in bucket.contents().values())
    bucket.machine("first")
    assert FeatureCache(url, "backbone", 3).has(hashes).tolist() == [True, True, True, False]


def test_no_image_is_embedded_again_on_a_new_machine(bucket, cli, manifest, monkeypatch):
    extract = f"extract --data={manifest} {PIXELS} --cache_dir={bucket.url}/cache"
    cli(f"{extract} --out=first.npz")
    bucket.wipe()
    monkeypatch.delattr(Extractor, "_features")
    cli(f"{extract} --out=second.npz")
    assert features_of("second.npz") == features_of("first.npz")


def test_an_empty_image_is_skipped_and_an_empty_folder_is_filled(bucket, cli, manifest, server):
    server.pipe_file(f"{bucket.url}/data/images/é 3.png", b"")
    name, _, key = bucket.url.removeprefix("s3://").partition("/")
    server.call_s3("put_object", Bucket=name, Key=f"{key}/out/".lstrip("/"))  # as the console does
    done = cli(f"extract --data={manifest} {PIXELS} --max_broken=0.1 --out={bucket.url}/out")
    assert "Skipped 1" in done.err and len(features_of(f"{bucket.url}/out")) == 11
