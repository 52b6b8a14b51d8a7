import io
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from data_pipelines.base.errors import InputError
from data_pipelines.builders import build, datasets, shards
from data_pipelines.io.images import ImageFiles
from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.readers import prepared, record_files
from tests.data import sample
from tests.data.sample import contents


@pytest.fixture(autouse=True)
def small_shards(monkeypatch, tmp_path):
    monkeypatch.setattr(shards, "SHARD_ROWS", 5)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def manifest(photos, tmp_path):
    return sample.manifest(tmp_path / "plain", photos)


@pytest.fixture
def options(tmp_path):
    return DataOptions(data_dir=str(tmp_path / "tfds"))


@pytest.mark.slow
@pytest.mark.parametrize("layout", sample.LAYOUTS)
def test_a_built_layout_streams_like_a_manifest(layout, photos, tmp_path, options):
    name, with_split = sample.LAYOUTS[layout]
    layout(tmp_path / "layout", photos)
    folder = build(name, str(tmp_path / "layout"), options.data_dir)
    assert len(list(folder.glob("*-train.array_record*"))) >= 12
    manifest = sample.manifest(tmp_path / "plain", photos, with_split)
    assert contents(load(f"tfds:{name}", options)) == contents(load(manifest))
    assert "tensorflow" not in sys.modules


@pytest.mark.parametrize("name", ["manifest", "my_photos"])
def test_tfds_opens_the_result(name, manifest, photos, options):
    build(name, str(manifest), options.data_dir)
    raw = {"image": tfds.decode.SkipDecoding()}
    source = tfds.data_source(name, data_dir=options.data_dir, split="train", decoders=raw)
    names = source.dataset_info.features["label"].names
    assert [
        (record["position"], record["image"], names[record["label"]], record["timestamp"])
        for record in source
    ] == [
        (position, photos[row.id], str(row.label), row.time)
        for position, row in enumerate(sample.BY_SPLIT["train"])
    ]
    dataset = load(f"tfds:{name}", options)
    assert dataset.timestamps[dataset.splits["test"]].tolist() == [
        row.time for row in sample.BY_SPLIT["test"]
    ]


def test_a_builder_works_through_tfds_alone(photos, tmp_path, options):
    sample.hdf5(tmp_path / "manual/CGLM", photos)
    builder = datasets.Cglm(data_dir=options.data_dir)
    config = tfds.download.DownloadConfig(manual_dir=tmp_path / "manual", try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
    record = builder.as_data_source(split="train")[3]
    assert record["label"] == sample.BY_SPLIT["train"][3].label
    assert record["image"].shape[-1] == 3


def test_an_interrupted_build_continues(manifest, options, monkeypatch):
    read, seen, stop_at = ImageFiles.read, [], [60]

    def read_until_stopped(self, row):
        seen.append(row)
        if row in stop_at:
            raise KeyboardInterrupt
        return read(self, row)

    monkeypatch.setattr(ImageFiles, "read", read_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        build("manifest", str(manifest), options.data_dir)
    with pytest.raises(InputError, match="not prepared"):
        load("tfds:manifest", options)
    seen.clear(), stop_at.clear()
    folder = build("manifest", str(manifest), options.data_dir)
    assert min(row for row in seen if sample.STREAM[row].split != "test") > 54
    assert contents(load("tfds:manifest", options)) == contents(load(manifest))
    assert [path.name for path in folder.parent.iterdir()] == ["1.0.0"]


def test_broken_images_are_skipped_listed_and_limited(manifest, photos, options):
    expected = contents(load(manifest))
    broken = sample.BY_SPLIT["train"][4:11]  # one whole shard, and a row on either side
    for row in broken:
        (manifest.parent / row.path).write_bytes(b"")
    with pytest.raises(InputError, match="missing or broken, more than 5%"):
        build("manifest", str(manifest), options.data_dir)
    (manifest.parent / broken[0].path).write_bytes(photos[broken[0].id])
    folder = build("manifest", str(manifest), options.data_dir, max_broken=0.1)
    del expected["train"][5:11]
    assert contents(load("tfds:manifest", options)) == expected
    listed = (folder / "skipped.csv").read_text().splitlines()[1:]
    assert [line.split(",")[1] for line in listed] == list(map(str, range(5, 11)))


def test_a_changed_source_is_not_taken_for_built(manifest, options):
    folder = build("manifest", str(manifest), options.data_dir)
    assert build("manifest", str(manifest), options.data_dir) == folder
    photo = manifest.parent / sample.STREAM[50].path
    photo.write_bytes(was := photo.read_bytes())  # as after a copy
    assert build("manifest", str(manifest), options.data_dir) == folder
    photo.write_bytes(sample.picture(1000))
    with pytest.raises(InputError, match=f"another image than {sample.STREAM[50].path}"):
        build("manifest", str(manifest), options.data_dir)
    photo.write_bytes(was)
    manifest.write_text(manifest.read_text().replace(",712,", ",711,"))
    with pytest.raises(InputError, match="built from other rows"):
        build("manifest", str(manifest), options.data_dir)


class Foreign(tfds.core.ShardBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("2.0.0")

    def _info(self):
        label = tfds.features.ClassLabel(names=["zebra", "ant"])
        features = tfds.features.FeaturesDict({"photo": tfds.features.Image(), "kind": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _shard_iterators_per_split(self, dl_manager):
        def shard(labels):
            return lambda: (
                (n, {"photo": sample.picture(n), "kind": label}) for n, label in enumerate(labels)
            )

        return {
            "train": [shard([0, 1]), shard([1])],
            "validation": [shard([0])],
            "test": [shard([-1, -1])],
        }


def test_anyones_dataset_is_read_and_its_labels_are_scanned_once(options, monkeypatch):
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder = Foreign(data_dir=options.data_dir, file_format="array_record")
    builder.download_and_prepare(download_config=config)
    one, two = sample.picture(0), sample.picture(1)
    assert contents(load("tfds:foreign", options)) == {
        "pretrain": [],
        "train": [("zebra", one), ("ant", two), ("ant", one)],
        "test": [("zebra", one)],
    }
    monkeypatch.delattr(prepared._Records, "feature")
    assert np.array_equal(load("tfds:foreign:2.0.0", options).labels, [1, 0, 0, 1])


@pytest.mark.parametrize("file_format", ["tfrecord", "parquet"])
def test_the_other_file_formats_are_read_without_tensorflow(file_format, options, tmp_path):
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    written_as = file_format.replace("tfrecord", "array_record")
    builder = Foreign(data_dir=options.data_dir, file_format=written_as)
    builder.download_and_prepare(download_config=config)
    if file_format == "tfrecord":  # TFDS needs TensorFlow to write these
        writers = pytest.importorskip("tensorboardX.record_writer")
        for path in builder.data_path.glob("*.array_record*"):
            writer = writers.RecordWriter(str(path).replace("array_record", "tfrecord"))
            for record in record_files.require_array_record()(str(path)).read_all():
                writer.write(record)
            writer.close()
            path.unlink()
        info = builder.data_path / prepared.INFO_FILE
        info.write_text(info.read_text().replace("array_record", "tfrecord"))
    one, two = sample.picture(0), sample.picture(1)
    train = contents(load("tfds:foreign", options))["train"]
    assert train == [("zebra", one), ("ant", two), ("ant", one)]
    assert "tensorflow" not in sys.modules


def test_other_programs_get_three_true_channels(tmp_path, options):
    for mode, format in {"RGBA": "PNG", "CMYK": "JPEG", "P": "PNG", "L": "JPEG"}.items():
        Image.new("RGB", (8, 8), "red").convert(mode).save(data := io.BytesIO(), format)
        sample.put(tmp_path / "modes" / mode / "a.png", data.getvalue())
    build("modes", str(tmp_path / "modes"), options.data_dir, DataOptions(split="none"))
    source = load(tmp_path / "modes", DataOptions(split="none"))
    records = tfds.data_source("modes", data_dir=options.data_dir, split="train")
    for record, row in zip(records, source.splits["train"], strict=True):
        assert np.array_equal(record["image"], source.inputs.open(row))


def test_a_missing_array_record_is_named(options, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    with pytest.raises(InputError, match="pip install array-record"):
        build("mine", "digits", options.data_dir)


@pytest.mark.parametrize(
    ("name", "source", "data_dir", "message"),
    [
        ("../up", "digits", "", "cannot name a dataset"),
        ("mine", "synthetic:10:2", "", "holds features"),
        ("mine", "digits", "scheme://bucket", "takes a path on this machine"),
    ],
)
def test_refusals(name, source, data_dir, message, options):
    with pytest.raises(InputError, match=message):
        build(name, source, data_dir or options.data_dir)
