import os
import pickle
import zipfile

import h5py
import numpy as np
import pytest

from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.io import archives
from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.published import torch_lists
from tests.data import sample
from tests.data.sample import contents, put


@pytest.mark.parametrize("layout", sample.LAYOUTS)
def test_a_layout_streams_like_a_manifest_of_the_same_photos(layout, photos, tmp_path):
    layout(tmp_path / "layout", photos)
    manifest = sample.manifest(tmp_path / "plain", photos, with_split=sample.LAYOUTS[layout][1])
    dataset = load(tmp_path / "layout")
    assert contents(dataset) == contents(load(manifest))
    assert len({dataset.inputs.stamp(row) for row in range(sample.ROWS)}) == sample.ROWS
    assert dataset.inputs.open(0).mode == "RGB"
    assert not any(str(tmp_path) in note for note in dataset.notes)


def test_times_merge_the_splits_when_all_is_streamed(photos, tmp_path):
    sample.tab_separated(tmp_path, photos)
    dataset = load(tmp_path, DataOptions(split="none"))
    assert dataset.inputs.names(dataset.splits["train"]) == [row.path for row in sample.STREAM]


def test_one_order_file_keeps_its_order_whatever_its_times(tmp_path):
    path = put(tmp_path / "any.txt", '1\ta/"x.jpg\t9.0\r\n0\tb.jpg\t3.0\r\n')
    dataset = load(path, DataOptions(split="none"))
    assert dataset.inputs.names(dataset.splits["train"]) == ['a/"x.jpg', "b.jpg"]
    with pytest.raises(InputError, match="Row #2"):
        load(put(path, "1\ta.jpg\t9.0\n0\tb.jpg\n"))


def test_a_rebuilt_cglm_says_so_and_needs_times(photos, tmp_path):
    sample.landmarks(tmp_path, photos)
    notes = " ".join(load(tmp_path).notes)
    assert "not the distributed order" in notes
    assert "1 have no time and 24 are in classes under 25" in notes
    (tmp_path / "timestamps.csv").unlink()
    with pytest.raises(InputError, match=r"Add timestamps\.csv"):
        load(tmp_path)


def test_clear_without_metadata_goes_by_bucket_and_not_by_class(tmp_path):
    put(tmp_path / "train/class_names.txt", "a\nb\n")
    for bucket in (0, 2, 10):
        for name in (f"{label}/{number}.jpg" for label in "ab" for number in range(10)):
            put(tmp_path / f"train/labeled_images/{bucket}/{name}", b"")
    dataset = load(tmp_path)
    stream = dataset.splits["train"]
    assert [name.split("/")[2] for name in dataset.inputs.names(stream)] == ["2"] * 20 + ["10"] * 20
    assert np.count_nonzero(np.diff(dataset.labels[stream])) > 10


def test_order_files_that_disagree_or_are_cut_short_are_refused(photos, tmp_path):
    sample.hdf5_zipped(tmp_path, photos)
    labels = tmp_path / "order_files/test_labels.hdf5"
    with h5py.File(labels, "w") as file:
        file["store_list"] = [1, 2]
    with pytest.raises(InputError, match="2 labels for 10 paths"):
        load(tmp_path)
    labels.unlink()
    put(labels, b"\x89HDF")
    with pytest.raises(InputError, match="not a whole HDF5 file"):
        load(tmp_path)


def test_bad_archive_members_are_broken_images_and_nothing_is_unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(put(tmp_path / "data/a.zip", b""), "w") as archive:
        archive.writestr("../out.jpg", b"escapes")
        archive.writestr("flipped.jpg", b"original")
        archive.writestr("large.jpg", bytes(5000), zipfile.ZIP_DEFLATED)
    packed = tmp_path / "data/a.zip"
    put(packed, packed.read_bytes().replace(b"original", b"0riginal"))
    monkeypatch.setattr(archives, "MAX_IMAGE_BYTES", 1000)
    names = ["a/../out.jpg", "a/flipped.jpg", "a/large.jpg", "a/absent.jpg"]
    images = archives.ArchivedImages(names, tmp_path / "data")
    assert images.read(0) == b"escapes"
    for row, cause in enumerate(("checksum", "limit", "missing"), 1):
        with pytest.raises(BrokenImageError, match=cause):
            images.read(row)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "data"]


def _saved(path, value):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(value, protocol=2))
    return path


@pytest.mark.parametrize("read", [torch_lists.read_numbers, torch_lists.read_strings])
def test_a_torch_save_file_runs_no_code(read, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match="mkdir, which is never loaded"):
        read(_saved(tmp_path / "a.torchSave", [MakesAFolder()]))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "last", [[], ["Åsa\n"], ["", "X\0e(." * 99], ["twice"] * 2, ["X"], ["q" * 88]]
)
@pytest.mark.parametrize("count", [0, 1000, 2500])
def test_scanned_strings_equal_unpickled_ones(count, last, tmp_path, monkeypatch):
    monkeypatch.setattr(torch_lists, "_CHUNK", 1000)
    strings = [f"{number}.jpg" for number in range(count)] + last
    if count and not last:  # CLOC's form must not need the unpickler
        monkeypatch.delattr(torch_lists, "_load_list")
    assert torch_lists.read_strings(_saved(tmp_path / "a", strings)).to_pylist() == strings


def test_a_torch_save_file_that_is_cut_short_is_refused(tmp_path):
    whole = (sample.TORCH_SAVE / "legacy/train_store_loc.torchSave").read_bytes()
    with pytest.raises(InputError, match="Download it again"):
        torch_lists.read_strings(put(tmp_path / "a.torchSave", whole[:900]))


def test_acm_feature_files(tmp_path):
    features = np.random.default_rng(0).random((30, 4), np.float32)
    labels = np.arange(30, dtype=np.uint16) % 4 * 2
    for split, rows in zip(sample.SPLITS, np.split(np.arange(30), [5, 27]), strict=True):
        np.save(tmp_path / f"xcit_dino_cglm_{split}_features.npy", features[rows])
        np.save(tmp_path / f"xcit_dino_cglm_{split}_labels.npy", labels[rows])
    dataset = load(tmp_path)
    assert dataset.splits["train"].tolist() == list(range(5, 27))
    assert np.array_equal(dataset.inputs.read(np.arange(30)), features)
    assert np.array_equal(np.array(dataset.classes)[dataset.labels], labels)

    np.save(tmp_path / "full_features.npy", features[:7])
    np.save(tmp_path / "labels.npy", labels[:7])
    with pytest.raises(InputError, match="2 sets of features"):
        load(tmp_path)
    assert len(load(tmp_path / "full_features.npy").splits["train"]) == 7
    assert len(load(tmp_path / "xcit_dino_cglm_train_features.npy").labels) == 30


def test_acm_chunks_go_in_numeric_order_without_their_padding(tmp_path):
    features = np.append(np.arange(1.0, 35), [0, 0]).reshape(12, 3, 1)
    for chunk, values in enumerate(features):
        np.save(tmp_path / f"features_{chunk}.npy", values)
        np.save(tmp_path / f"labels_{chunk}.npy", values[:, 0].astype(np.uint16))
    dataset = load(tmp_path)
    assert dataset.inputs.read(dataset.splits["train"])[:, 0].tolist() == dataset.classes
    assert dataset.classes == list(range(1, 35))
    (tmp_path / "features_4.npy").unlink()
    with pytest.raises(InputError, match=r"features_4\.npy is missing"):
        load(tmp_path)
