"""Small synthetic files in the layouts that researchers have on disk."""

import io
import json
import pickle
import shutil
import sys
import tarfile

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from safetensors.numpy import save_file

from data_pipelines.base.errors import InputError
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import DataOptions
from tests.data import sample
from tests.data.sample import CLASSES, blobs, contents, labelled, photos_in, picture, put, read

LABELS, FEATURES = blobs(30)
PHOTOS = [(CLASSES[n % 3], picture(n)) for n in range(12)]
BY_SPLIT = {"pretrain": [], "train": PHOTOS[:9], "test": PHOTOS[9:]}


def assert_blobs(dataset, names=range(3)):
    rows = dataset.splits["train"]
    assert np.array_equal(dataset.inputs.read(rows), np.float32(FEATURES))
    assert [dataset.classes[n] for n in dataset.labels[rows]] == [names[y] for y in LABELS]


def test_arff_stream(tmp_path):
    head = ["% as MOA writes it", "@relation blobs", *(f"@attribute {n} numeric" for n in "abc")]
    head += ["@attribute kind {c0,c1,Åsa}", "", "@data", ""]
    names = ["c0", "c1", "Åsa"]
    body = [f"{x[0]},{x[1]},{x[2]},{names[y]}," for x, y in zip(FEATURES, LABELS, strict=True)]
    assert_blobs(load(put(tmp_path / "a.arff", "\r\n".join(head + body))), names)
    for row, message in (("1,2,3,?", "row 1.*empty"), ("{0 1}", "sparse"), ("1,2", "as ARFF")):
        with pytest.raises(InputError, match=message):
            load(put(tmp_path / "a.arff", "\n".join([*head, row])))


def test_libsvm_stream(tmp_path):
    from sklearn.datasets import dump_svmlight_file

    for zero_based in (True, False):
        dump_svmlight_file(FEATURES, LABELS - 1, str(tmp_path / "a"), zero_based=zero_based)
        assert_blobs(dataset := load(tmp_path / "a"), ["-1", "0", "1"])
    features, rows = load_unlabelled(put(tmp_path / "b", "0 2:5\n"), columns=dataset.inputs.columns)
    assert features.read(rows).tolist() == [[0, 5, 0]]
    with pytest.raises(InputError, match="past the limit"):
        load(put(tmp_path / "b", "0 999999999:5\n"))


def test_safetensors(tmp_path):
    save_file({"embeddings": FEATURES, "fine": LABELS}, tmp_path / "train.safetensors")
    assert_blobs(read(tmp_path / "train.safetensors", label_column="fine"))
    halves = np.array([[1.5, 2, 3]], ml_dtypes.bfloat16)
    save_file({"embeddings": halves, "fine": LABELS[:1]}, tmp_path / "test.safetensors")
    dataset = load(tmp_path, DataOptions(label_column="fine"))
    assert dataset.inputs.read(dataset.splits["test"]).tolist() == [[1.5, 2, 3]]


def test_parquet_feature_shards(tmp_path):
    whole = pa.table({"embedding": FEATURES.tolist(), "label": LABELS})
    (tmp_path / "shards").mkdir()
    for number in range(15):
        part = whole.slice(2 * number, 2).select([number % 2, 1 - number % 2])
        parquet.write_table(part, tmp_path / f"shards/part-{number}.parquet")
    assert_blobs(load(tmp_path / "shards"))
    parquet.write_to_dataset(whole, tmp_path / "hive", partition_cols=["label"])
    assert np.bincount(load(tmp_path / "hive").labels).tolist() == np.bincount(LABELS).tolist()
    parquet.write_table(whole, tmp_path / "shards/copy.parquet")
    with pytest.raises(InputError, match="may not be shards of one dataset"):
        load(tmp_path / "shards")


@pytest.mark.parametrize("form", ["{} {}\n", "{}\t{}\r\n", "{1} {0}\n"])
def test_path_space_label_list(form, tmp_path):
    files = photos_in(tmp_path, "images/my {label} {n}.jpg")
    lines = [form.format(path, CLASSES.index(label)) for path, label in files.items()]
    expected = {path: CLASSES.index(label) for path, label in files.items()}
    assert labelled(read(put(tmp_path / "all.txt", "".join(lines)))) == expected
    put(tmp_path / "train.txt", "".join(lines[:9])), put(tmp_path / "val.txt", "".join(lines[9:]))
    assert labelled(load(tmp_path), "test") == dict(list(expected.items())[9:])
    with pytest.raises(InputError, match="row 13"):
        load(put(tmp_path / "all.txt", "".join(lines) + "a.jpg 1 2\n"))


MANIFESTS = {
    "_classes.csv": (
        f"filename, {', '.join(CLASSES)}\n",
        lambda file, label: f"{file}, {', '.join(str(int(label == c)) for c in CLASSES)}\n",
    ),
    "metadata.csv": ("file_name,label\n", "{},{}\n".format),
    "metadata.jsonl": ("", lambda f, label: json.dumps({"file_name": f, "label": label}) + "\n"),
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_in_each_split(name, tmp_path):
    header, line = MANIFESTS[name]
    for split in ("train", "test"):
        for n, (_, data) in enumerate(BY_SPLIT[split]):
            put(tmp_path / split / f"{n}.jpg", data)
        lines = [line(f"{n}.jpg", label) for n, (label, _) in enumerate(BY_SPLIT[split])]
        put(tmp_path / split / name, header + "".join(lines))
    assert contents(load(tmp_path)) == BY_SPLIT
    assert contents(read(tmp_path / "train" / name))["train"] == BY_SPLIT["train"]


def test_one_hot_manifest_with_two_classes_in_a_row(tmp_path):
    with pytest.raises(InputError, match="row 3: the labels are one-hot, and this row has 2"):
        load(put(tmp_path / "a.csv", "filename,date,fig\na,1,0\nb,1,1\n"))


def test_images_inside_parquet(tmp_path):
    images = [{"bytes": data, "path": None} for _, data in PHOTOS]
    table = pa.table({"image": images, "label": [n % 3 for n in range(12)]})
    parquet.write_table(table, tmp_path / "train.parquet", row_group_size=5)
    expected = [(str(n % 3), data) for n, (_, data) in enumerate(PHOTOS)]
    assert contents(read(tmp_path / "train.parquet"))["train"] == expected
    assert load_unlabelled(tmp_path / "train.parquet")[0].read(11) == PHOTOS[11][1]


def test_hugging_face(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    kinds = {"img": datasets.Image(), "kind": datasets.ClassLabel(names=CLASSES[::-1])}
    parts = {"train": PHOTOS[:9], "validation": PHOTOS[9:], "test": [(-1, PHOTOS[0][1])]}
    splits = datasets.DatasetDict()
    for name, rows in parts.items():
        cells = {"img": [data for _, data in rows], "kind": [label for label, _ in rows]}
        splits[name] = datasets.Dataset.from_dict(cells, datasets.Features(kinds))
        splits[name].to_parquet(tmp_path / f"repo/data/{name}-00000-of-00001.parquet")
    splits.save_to_disk(tmp_path / "saved")
    named = load(f"hf:{tmp_path / 'repo'}", DataOptions(data_dir=str(tmp_path / "cache")))
    for dataset in (load(tmp_path / "repo"), load(tmp_path / "saved"), named):
        assert contents(dataset) == BY_SPLIT
        assert "withheld" in dataset.notes[0]
        assert len({dataset.inputs.stamp(row) for row in range(12)}) == 12
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match="pip install datasets"):
        load("hf:owner/name")


def test_hugging_face_images_that_stay_in_a_zip(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for n, (_, data) in enumerate(PHOTOS):
        put(tmp_path / f"loose/{n}.jpg", data)
    rows = (f"{n}.jpg,{label}" for n, (label, _) in enumerate(PHOTOS))
    put(tmp_path / "loose/metadata.csv", "\n".join(["file_name,label", *rows]))
    shutil.make_archive(tmp_path / "repo/train", "zip", tmp_path / "loose")
    dataset = read(f"hf:{tmp_path / 'repo'}", data_dir=str(tmp_path / "cache"))
    assert sorted(contents(dataset)["train"]) == sorted(PHOTOS)


def test_img2dataset_shards_are_read_and_not_their_metadata(tmp_path):
    files = {}
    for key, (label, data) in enumerate(PHOTOS):
        files |= {f"{key}.jpg": data, f"{key}.json": b'{"label": "%s"}' % label.encode()}
    pack(tmp_path / "00000.tar", files)
    about = {"label": [label for label, _ in PHOTOS], "width": [16] * 12, "height": [12] * 12}
    parquet.write_table(pa.table(about), tmp_path / "00000.parquet")
    assert contents(read(tmp_path))["train"] == PHOTOS


def pack(path, files, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


@pytest.mark.parametrize(("ending", "form"), [("cls", "{}"), ("json", '{{"label": "{}"}}')])
def test_webdataset(ending, form, tmp_path):
    for name, rows in {"train-0": PHOTOS[:5], "train-1": PHOTOS[5:9], "test-0": PHOTOS[9:]}.items():
        files = {}
        for key, (label, data) in enumerate(rows):
            files |= {f"{key}.jpg": data, f"{key}.{ending}": form.format(label).encode()}
        pack(tmp_path / f"{name}.tar", files)
    assert contents(load(tmp_path)) == BY_SPLIT
    assert contents(read(tmp_path / "test-0.tar"))["train"] == BY_SPLIT["test"]


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_packed_class_folders_stream_like_loose_ones(kind, tmp_path):
    photos_in(tmp_path, "all/set/train/{label}/{n}.jpg", 11)
    photos_in(tmp_path, "all/set/test/{label}/{n}.jpg")
    put(tmp_path / "all/__MACOSX/set/._a.jpg", b"clutter")
    archive = shutil.make_archive(tmp_path / "packed", kind, tmp_path / "all")
    assert contents(load(archive)) == contents(load(tmp_path / "all/set"))


def test_zipped_clear(photos, tmp_path):
    sample.clear(tmp_path / "loose", photos)
    shutil.make_archive(tmp_path / "zips/clear10-train", "zip", tmp_path / "loose", "train")
    shutil.make_archive(tmp_path / "zips/clear10-test", "zip", tmp_path / "loose/test")
    whole = shutil.make_archive(tmp_path / "whole", "zip", tmp_path, "loose")
    assert contents(load(tmp_path / "zips")) == contents(load(tmp_path / "loose"))
    assert contents(load(whole)) == contents(load(tmp_path / "loose"))


def cifar_files(name, version, planes, labels):
    batches = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    parts = zip(batches, np.split(np.arange(12), 6), strict=True)
    if name == "cifar100":
        parts = [("train", np.arange(10)), ("test", np.arange(10, 12))]
    kind, meta = ("label", "batches.meta") if name == "cifar10" else ("fine_label", "meta")
    if version == "binary":
        records = np.column_stack([*[0 * labels] * (name == "cifar100"), labels, planes])
        listing = "batches.meta.txt" if name == "cifar10" else "fine_label_names.txt"
        files = {f"{batch}.bin": records[rows].tobytes() for batch, rows in parts}
        return files | {listing: "\n".join(CLASSES).encode()}
    files = {b: {b"data": planes[r], f"{kind}s".encode(): labels[r].tolist()} for b, r in parts}
    files[meta] = {f"{kind}_names".encode(): [name.encode() for name in CLASSES]}
    return {file: pickle.dumps(value, version) for file, value in files.items()}


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
@pytest.mark.parametrize("version", [2, 5, "binary"])
def test_cifar(name, version, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(12, dtype=np.uint8) % 3
    files = cifar_files(name, version, pixels.transpose(0, 3, 1, 2).reshape(12, -1), labels)
    home = f"cifar-{name[5:]}-python"
    for file, data in files.items():
        put(tmp_path / "loose" / home / file, data)
    pack(tmp_path / f"{home}.tar.gz", {f"{home}/{k}": v for k, v in files.items()}, "w:gz")
    named = [load(name, DataOptions(data_dir=str(tmp_path / place))) for place in ("", "loose")]
    for dataset in (*named, load(tmp_path / "loose" / home), load(tmp_path / f"{home}.tar.gz")):
        assert [len(rows) for rows in dataset.splits.values()] == [2, 8, 2]
        assert (dataset.classes, dataset.labels.tolist()) == (CLASSES, labels.tolist())
        assert np.array_equal(dataset.inputs.open(11), pixels[11])


def test_cifar_runs_no_code_and_says_where_to_get_it(tmp_path):
    with pytest.raises(InputError, match=r"Download .*cifar-100-python\.tar\.gz"):
        load("cifar100", DataOptions(data_dir=str(tmp_path)))
    put(tmp_path / "train", pickle.dumps(print)), put(tmp_path / "test", b"")
    with pytest.raises(InputError, match="print, which is never loaded"):
        load(tmp_path)
