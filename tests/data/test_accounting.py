"""Every file and column is used or named, and what is no sample or no class is not taken as one."""

import json
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics.inspection import describe
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import DataOptions
from tests.data.sample import CLASSES, blobs, labelled, photos_in, picture, put, read
from tests.data.test_ambiguous import table


def notes(dataset):
    return "\n".join(dataset.notes)


def values(dataset):
    return dataset.inputs.read(np.arange(len(dataset.labels)))


@pytest.mark.parametrize("tested", [2, 9])
def test_a_table_of_the_test_pictures_only(tested, tmp_path):
    photos_in(tmp_path, "train/{label}/{n}.jpg")
    listed = photos_in(tmp_path, "test/{label}{n}.jpg", tested)
    table(tmp_path / "test.csv", ["filename", "label"], listed.items())
    with pytest.raises(InputError, match=r"12 pictures unused.*train/cat/0.jpg.*--format=table"):
        load(tmp_path)
    assert labelled(read(tmp_path, format="table")) == labelled(read(tmp_path / "test.csv"))


def test_features_beside_the_photos_are_a_choice(tmp_path):
    expected = photos_in(tmp_path, "{label}/{n}.jpg")
    np.savez(tmp_path / "f.npz", features=[[1.0]], labels=[0], weights=[2])
    with pytest.raises(InputError, match=r"--format=folders.*--format=arrays"):
        load(tmp_path)
    assert "Arrays left out, as their names give them no part: 'weights'" in notes(
        read(tmp_path, format="arrays")
    )
    assert labelled(read(tmp_path, format="folders")) == expected
    with pytest.raises(InputError, match="holds nothing of --format=tfds"):
        read(tmp_path, format="tfds")


def test_files_that_a_manifest_does_not_list_are_counted(tmp_path):
    *listed, _ = photos_in(tmp_path, "data/train/{label}{n}.jpg").items()
    (tmp_path / "link").symlink_to(tmp_path / "data")
    rows = [(tmp_path / path.replace("data", "link"), label) for path, label in listed]
    table(tmp_path / "data/labels.csv", ["path", "label"], rows)
    put(tmp_path / "data/notes.md", "")
    found = notes(read(tmp_path / "data"))
    assert "without a label in this reading: 1, such as train/owl3.jpg" in found
    assert "does not use them: 1, such as notes.md" in found


def test_most_pictures_outside_the_class_folders(tmp_path):
    photos_in(tmp_path, "{label}/{n}.jpg", 1), photos_in(tmp_path, "{label}{n}.jpg")
    with pytest.raises(InputError, match=r"12 pictures unused.*--class_level=1"):
        read(tmp_path)
    assert len(read(tmp_path, class_level=1).labels) == 3


def test_every_column_has_a_part_or_a_reason(tmp_path):
    header = ["id", "a", "b", "c", "date", "time", "datetime", "note", "void", "label"]
    rows = [[n, 2, 3, 4, f"2024-01-0{n}", "10:00", "2024-01-01", "x", "", n] for n in (1, 2)]
    dataset = read(table(tmp_path / "a.csv", header, rows), ignore_columns="b", time_column="date")
    assert [note.partition("as they ")[2] for note in dataset.notes if "left out" in note] == [
        "number the rows: 'id'.",
        "were not asked for: 'b'.",
        "are named as a time is, but do not serve as one: 'datetime'.",
        "have no part in this reading: 'note'.",
        "are empty: 'void'.",
    ]


def test_a_minute_of_the_day_named_time(tmp_path):
    rows = [[day, minute, day % 2] for day in (3, 4) for minute in (15, 700, 1400)]
    path = table(tmp_path / "a.csv", ["Day", "Time", "label"], rows)
    with pytest.raises(InputError, match=r"--time_column=none.*--time_column=Time"):
        load(path)
    assert values(read(path, time_column="none")).tolist() == [row[:2] for row in rows]
    assert read(path, time_column="Time").splits["train"].tolist() == [0, 3, 1, 4, 2, 5]
    assert read(path, time_column="none", rules=2).inputs.columns == ("Day",)
    dated = table(path, ["x", "Time", "label"], [[n, 2e9 - n, n % 2] for n in range(4)])
    assert read(dated, time_column="none").inputs.columns == ("x",) and not load(dated).warnings


@pytest.mark.parametrize(
    ("name", "restate"),
    [
        ("label_id", lambda y, n: y),
        ("code", lambda y, n: 7 - 2 * y),
        ("is_target_owl", lambda y, n: int(y == 2)),
        ("is_owl", lambda y, n: int(y == 2)),
        ("gappy", lambda y, n: y if n else ""),
        ("label_once_wrong", lambda y, n: y if n else 2 - y + (y == 1)),
        ("subclass", lambda y, n: 2 * y + n % 2),
    ],
)
def test_a_column_that_restates_the_label(name, restate, tmp_path):
    labels, features = blobs(90)
    rows = [[*features[n], CLASSES[y], restate(y, n)] for n, y in enumerate(labels)]
    path = table(tmp_path / "a.csv", ["a", "b", "c", "label", name], rows)
    assert load(path).inputs.columns == ("a", "b", "c")
    assert f"give the label away (--keep=answers takes them): {name!r}" in notes(load(path))
    assert read(path, keep="answers").inputs.width == read(path, rules=2).inputs.width == 4


def test_the_answer_is_found_among_rare_classes_and_in_arrays(tmp_path):
    labels = (np.arange(20_000) % 1000 == 7).astype(int)
    features = np.column_stack([np.random.default_rng(0).normal(size=len(labels)), labels])
    with pytest.raises(InputError, match=r"the column 1 of the features gives the label away"):
        load((features, labels))
    rows = np.column_stack([features, labels])
    assert load(table(tmp_path / "a.csv", ["x", "z", "label"], rows)).inputs.columns == ("x",)


def test_real_tables_have_no_answers_copies_or_lists():
    from sklearn import datasets

    for name in ("iris", "wine", "breast_cancer", "digits"):
        features, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        assert not load((features, labels)).warnings
        assert not load((features[labels < 2], labels[labels < 2])).warnings


@pytest.mark.parametrize(
    ("extra", "kind"),
    [
        ("_unlabeled/{label}{n}.jpg", "unlabelled"),
        ("Unlabelled (1)/{label}{n}.jpg", "unlabelled"),
        ("{label}/mask_{n}.png", "masks"),
        ("{label}/{n}_mask.png", "masks"),
        ("{label}/{n}_mask_1.png", "masks"),
        ("{label}/masks/{n}.png", "masks"),
        ("ground_truth/{label}/{n}.png", "masks"),
        ("Leaves/{label}/{n}.jpg", "copies"),
        ("{label}/{label}/{n}.jpg", "copies"),
    ],
)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_pictures_that_are_no_samples(extra, kind, is_zipped, tmp_path):
    source = tmp_path / "data"
    expected = photos_in(source, "{label}/{n}.jpg")
    photos_in(source, extra)
    if is_zipped:
        source = shutil.make_archive(tmp_path / "packed", "zip", source)
    dataset = read(source)
    assert labelled(dataset) == expected and f"--keep={kind} takes them): 12," in notes(dataset)
    for options in ({"keep": kind}, {"rules": 2}):
        assert len(load(source, DataOptions(**options), strict=False).labels) == 24


def test_masks_in_a_folder_beside_the_images(tmp_path):
    expected = photos_in(tmp_path, "{label}/images/{n}.png")
    photos_in(tmp_path, "{label}/masks/{n}.png")
    assert labelled(read(tmp_path)) == expected


def test_classes_that_only_sound_like_masks_or_copies(tmp_path):
    names = ["mask/1.jpg", "no_mask/1.jpg", "mask/face_mask.jpg", "mask/more/1.jpg", "label/1.jpg"]
    names += ["mask/mask_1.jpg", "Mustang/1.jpg", "Mustang GT/1.jpg", "ground_truth/1.jpg"]
    for seed, name in enumerate(names):
        put(tmp_path / "train" / name, picture(seed))
    assert sorted(labelled(read(tmp_path / "train"))) == sorted(names)
    assert len(read(tmp_path).labels) == len(names)


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["train/images/{label}{n}.jpg", "valid/images/{label}{n}.jpg"], "what an export calls"),
        (["{label}/{n}.jpg", "{label}_mask/{n}.png"], "seems to hold the masks of cat/"),
        (["{label}/{n}.jpg", "test/{label}{n}.jpg"], "test/ is named as a split is"),
        (["{label}/{n}.jpg", "more/{label}/x{n}.jpg"], "more/ holds folders named as the other"),
    ],
)
def test_folders_that_are_no_classes_are_not_taught_either(patterns, message, tmp_path):
    for pattern in patterns:
        photos_in(tmp_path, pattern)
    with pytest.raises(InputError, match=f"{message}.*--class_level"):
        read(tmp_path, split="marked")


@pytest.mark.parametrize(
    ("more", "flag"),
    [
        (["cat dog", "owl cat"], "label_kind=classes"),
        (["cat|owl"], "label_kind=classes"),
        (["['cat', 'bee']"], "label_kind=classes"),
        (["a|b", "b|c"], "label_kind=classes"),
        (["no label"], "keep=unlabelled"),
        (["pet|a", "pet|b"], ""),
        (["Unlabeled"], "keep=unlabelled"),
        (["?"], "keep=unlabelled"),
        (["red owl", "wild cat", "cat owl", "dog, Canis"], ""),
    ],
)
def test_labels_that_are_no_classes(more, flag, tmp_path):
    path = table(tmp_path / "a.csv", ["image", "labels"], enumerate(CLASSES + more))
    if flag:
        with pytest.raises(InputError, match=f"--{flag}"):
            load(path)
    assert read(path, **dict([flag.split("=")] if flag else [])).classes == sorted(CLASSES + more)


def test_whole_labels_written_as_floats(tmp_path):
    path = put(tmp_path / "a.csv", "label,x\n1,0\n1.0,1\n2.0,2\n1.10,3\n1.1,4\n1,5\n1.1,6\n")
    dataset = read(path, label_kind="classes", keep="spellings")
    assert [dataset.classes[n] for n in dataset.labels[:5]] == ["1", "1", "2.0", "1.10", "1.1"]


def test_coco_and_other_json(tmp_path):
    expected = photos_in(tmp_path, "{label}{n}.jpg")
    coco = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate([*expected, "bare.jpg"])],
        "annotations": [{"image_id": n % 12, "category_id": n % 3 + 1} for n in range(14)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES, 1)],
    }
    records = [{"file": name, "class": label} for name, label in expected.items()]
    fifty_one = {"classes": CLASSES, "labels": {k: CLASSES.index(v) for k, v in expected.items()}}
    for content in (records, expected, fifty_one, coco):
        dataset = read(put(tmp_path / "a.json", json.dumps(content, indent=2).encode("utf-16")))
        assert labelled(dataset) == expected
    assert "have no annotation: 1" in notes(dataset)
    coco["annotations"].append({"image_id": 0, "category_id": 2})
    for text, message in ((json.dumps(coco), "cat0.jpg has 'cat', 'dog'"), ("[1]", "not COCO's")):
        with pytest.raises(InputError, match=message):
            read(put(tmp_path / "a.json", text))


@pytest.mark.parametrize(
    ("names", "delimiter", "headers"),
    [
        (("stream.data", "stream.labels"), " ", ("", "")),
        (("X_train.txt", "y_train.txt"), "  ", ("", "")),
        (("X.csv", "y.csv"), ",", ("0,1,2", "0")),
        (("a_features.tsv", "a_labels.tsv"), "\t", ("a\tb\tc", "kind")),
        (("features.csv", "targets.csv"), ";", ("", "label")),
    ],
)
def test_features_and_labels_in_two_files(names, delimiter, headers, tmp_path):
    labels, features = blobs(30)
    np.savetxt(tmp_path / names[0], features, "%.3f", delimiter, header=headers[0], comments="")
    np.savetxt(tmp_path / names[1], labels, "%d", header=headers[1], comments="")
    dataset = load(tmp_path / names[0])
    assert np.array_equal(values(dataset), np.float32(features))
    assert dataset.labels.tolist() == labels.tolist()
    np.savetxt(tmp_path / names[1], [*labels, 1, 1], "%d")
    with pytest.raises(InputError, match="32 labels do not match the 30 rows"):
        load(tmp_path / names[0])


def test_label_files_by_id_and_as_arrays(tmp_path):
    path = put(tmp_path / "X.csv", "patient,a\n7,0.5\n8,1.5\n")
    for text in (
        "Patient,kind\n8,cat\n7,dog\n",
        "cat,dog\n0,1\n1,0\n",
        '"dog"\n"cat"\n',
        "age,class\n40,dog\n30,cat\n",
    ):
        put(tmp_path / "y.csv", text)
        dataset = load(path)
        assert (dataset.classes, dataset.labels.tolist()) == (["cat", "dog"], [1, 0])
        assert ("patient" in dataset.inputs.columns) == ("Patient" not in text)
    for text, message in (("patient,k\n7,a\n9,b", "by 'patient'"), ("k,age\na,1\nb,2", "Choose")):
        put(tmp_path / "y.csv", text)
        with pytest.raises(InputError, match=message):
            load(path)
    put(tmp_path / "y.csv", "id\n7\n8\n")
    with pytest.raises(InputError, match="only the column 'id'"):
        load(path)
    np.savetxt(tmp_path / "y.csv", np.eye(2))
    with pytest.raises(InputError, match="several values a line"):
        load(path)
    np.savetxt(tmp_path / "y.csv", [1, 0])
    assert load(path).classes == ["0", "1"]
    np.save(tmp_path / "X.npy", [[0.5], [1.5]]), np.save(tmp_path / "y.npy", [4, 3])
    assert load(tmp_path / "X.npy").classes == [3, 4]


@pytest.mark.parametrize(
    ("written", "on_disk"),
    [
        ("/data/upload/1/5f82c2d{n}-{label}{n}.jpg", "{label}{n}.jpg"),
        ("{label}{n}.jpg", "upload/5f82c2d{n}-{label}{n}.jpg"),
        ("/data/local-files/?d=my%20photos/{label}%20{n}.jpg", "my photos/{label} {n}.jpg"),
        ("Möwe/{label}{n}.jpg", unicodedata.normalize("NFD", "Möwe/{label}{n}.jpg")),
    ],
)
def test_paths_that_a_tool_has_changed(written, on_disk, tmp_path):
    files = photos_in(tmp_path, on_disk, 2)
    rows = [(written.format(label=label, n=n), label) for n in range(2) for label in CLASSES]
    rows += photos_in(tmp_path, "plain/x{label}{n}.jpg").items() if "ö" in written else []
    dataset = read(table(tmp_path / "a.csv", ["image", "label"], rows))
    assert [*map(dataset.inputs.read, range(6))] == [(tmp_path / f).read_bytes() for f in files]


def test_one_upload_is_never_taken_for_another(tmp_path):
    put(tmp_path / "aaaaaaaa-1.jpg", picture(0))
    assert "is missing" in describe(read(put(tmp_path / "a.csv", "path,label\nbbbbbbbb-1.jpg,a")))


@pytest.mark.parametrize("gap", ["", "NaN", "?", "NA", "#N/A"])
def test_a_missing_cell_takes_the_mean_of_the_rows_to_teach(gap, tmp_path):
    text = f"label,a,b,split\nx,1,5,train\ny,{gap},6,train\nx,3,7,train\ny,90,{gap},test\n"
    dataset = load(put(tmp_path / "a.csv", text))
    assert values(dataset).tolist() == [[1, 5], [2, 6], [3, 7], [90, 6]]
    assert "filled with their column's mean: 2." in notes(dataset)
    asked = put(tmp_path / "b.csv", f"b,a\n1,{gap}\n")
    features, rows = load_unlabelled(asked, columns=("a", "b"), means=dataset.inputs.means)
    assert features.read(rows).tolist() == [[2, 1]]


def test_deep_greys_share_one_window(tmp_path):
    def write(step):
        for n, label in enumerate(CLASSES):
            (tmp_path / label).mkdir(exist_ok=True)
            pixels = 7000 + step * n + np.arange(52, dtype=np.uint16).reshape(4, 13)
            Image.fromarray(pixels).save(tmp_path / label / "1.png")

    write(102)
    dataset = read(tmp_path)
    assert [np.asarray(dataset.inputs.open(row)).min() for row in range(3)] == [0, 102, 204]
    assert np.asarray(read(tmp_path, levels="each").inputs.open(2)).min() == 0
    write(20_000)
    with pytest.raises(InputError, match=r"--levels=7000,47051.*--levels=each"):
        read(tmp_path)
