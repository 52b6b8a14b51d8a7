"""Inputs that others have seen misread. Each is read rightly, or refused with its cause."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics.inspection import describe
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import DataOptions
from tests.data.sample import CLASSES, blobs, labelled, photos_in, picture, put, read


def table(path, header, rows):
    csv.writer(text := io.StringIO()).writerows([header, *rows])
    return put(path, text.getvalue())


def sizes(dataset):
    return [len(rows) for rows in dataset.splits.values()]


@pytest.mark.parametrize("split", ["auto", "none"])
def test_val_in_one_images_folder(split, tmp_path):
    photos_in(tmp_path, "train/{label}/images/{n}.JPEG")
    photos_in(tmp_path, "val/images/{label}{n}.JPEG")
    with pytest.raises(InputError, match=r"val/ shares no class with train/.*--data=.*train"):
        read(tmp_path, split=split)
    assert load(tmp_path / "train").classes == CLASSES


@pytest.mark.parametrize("names", [("seg_train", "seg_test"), ("TrainSet", "Val 2017")])
def test_split_folders_with_other_names(names, tmp_path):
    photos_in(tmp_path, names[0] + "/{label}/{n}.jpg", 9)
    photos_in(tmp_path, names[1] + "/{label}/{n}.jpg", 3)
    dataset = load(tmp_path)
    assert (dataset.classes, sizes(dataset), dataset.tasks) == (CLASSES, [0, 27, 9], None)


@pytest.mark.parametrize(
    ("tops", "between", "level", "tasks"),
    [
        (["s1", "s2", "s3"], "", 2, 3),
        (["apprentissage", "essai"], "", 2, 2),
        (["amazon", "webcam"], "images/", 3, 2),
        (["art/train", "art/test", "real/train", "real/test"], "", 3, 2),
        (["train/art", "train/real", "test/art", "test/real"], "", 3, 2),
        (["seg_train/seg_train", "seg_test/seg_test"], "", 3, 0),
    ],
)
def test_sessions_above_classes(tops, between, level, tasks, tmp_path):
    for top in tops:
        photos_in(tmp_path, f"{top}/{between}{{label}}/{{n}}.png", 2)
    with pytest.raises(InputError, match=f"--class_level={level}") as refusal:
        load(tmp_path)
    assert str(refusal.value) in describe(load(tmp_path, strict=False))
    dataset = load(tmp_path, DataOptions(class_level=level))
    assert dataset.classes == CLASSES
    assert (0 if dataset.tasks is None else dataset.tasks.max() + 1) == tasks
    assert ("Split: as the data gives it." in dataset.notes) == ("train" in tops[0])


@pytest.mark.parametrize(
    "pattern",
    ["{label}/images/{n}.jpg", "{label}/202{n}/a.jpg", "{label}/{label} trip {n}/a.jpg"],
)
def test_ordinary_subfolders_of_classes_raise_no_doubt(pattern, tmp_path):
    expected = photos_in(tmp_path, pattern)
    table(tmp_path / "notes.csv", ["photo", "kind"], expected.items())
    assert labelled(read(tmp_path)) == expected


@pytest.mark.parametrize("pattern", ["media/{label}{n}.jpg", "part_{n}/{label}{n}.jpg"])
def test_one_media_folder_beside_a_table(pattern, tmp_path):
    expected = photos_in(tmp_path, pattern)
    table(tmp_path / "observations.csv", ["filePath", "scientificName"], expected.items())
    with pytest.raises(InputError, match=r"observations\.csv.*--label_column"):
        read(tmp_path)
    assert labelled(read(tmp_path, label_column="scientificName")) == expected


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["train_images/{label}{n}.jpg", "test_images/{label}{n}.jpg"], "look like splits"),
        (["task1/{label}/{n}.jpg", "task2/wild {label}/{n}.jpg"], "--class_level=2"),
        (["batch{n}/{label}.jpg"], r"labels may be in a\.json"),
    ],
)
def test_folders_that_only_divide_the_files(patterns, message, tmp_path):
    for pattern in patterns:
        photos_in(tmp_path, pattern)
    put(tmp_path / "a.json", '{"batch0/cat.jpg": "cat"}')
    with pytest.raises(InputError, match=message):
        load(tmp_path)
    assert not load(tmp_path, DataOptions(class_level=1)).warnings


def test_a_list_of_ids_is_not_a_list_of_labels(tmp_path):
    with pytest.raises(InputError, match="look like measurements or ids"):
        load(put(tmp_path / "images.txt", "".join(f"{n} {n}.jpg\n" for n in range(40))))


def test_one_class_can_be_taught_but_not_scored(tmp_path):
    put(tmp_path / "owl/1.jpg", b"")
    assert read(tmp_path).classes == ["owl"]
    with pytest.raises(InputError, match="only class"):
        load(tmp_path)


@pytest.mark.parametrize("other", ["FOX", "fox.", "\uff46ox"])
def test_lookalike_classes_are_refused(other, tmp_path):
    path = put(tmp_path / "a.csv", f"label,x\nfox,1\n{other},2\na,3\nA,4\n")
    with pytest.raises(InputError, match=r"'fox'.* differ only in.*--keep=spellings"):
        load(path)
    assert len(read(path, keep="spellings").classes) == 4
    assert load(put(path, "label,x\na,3\nA,4\n-12,5\n12,6\n")).classes == ["-12", "12", "A", "a"]


def test_spacing_beside_a_number_is_a_lookalike_too(tmp_path):
    with pytest.raises(InputError, match="differ only in"):
        load(put(tmp_path / "a.csv", "label,x\ngrade 1,1\ngrade  1,2\n"))


def test_a_test_split_of_other_classes(tmp_path):
    with pytest.raises(InputError, match="shares no class"):
        load(put(tmp_path / "a.csv", "path,label,split\na,cat,train\nb,0,test\n"))


@pytest.mark.parametrize(
    ("written", "root"),
    [
        ("{label}{n}", "train/all"),
        ("{label}{n}", ""),
        ("{label}{n}.jpg", ""),
        ("/home/someone/train/all/{label}{n}.jpg", "train"),
        ("C:\\Users\\someone\\all\\{label}{n}.jpg", "train/all"),
    ],
)
def test_ids_without_suffix_and_paths_from_elsewhere(written, root, tmp_path):
    files = photos_in(tmp_path, "train/all/{label}{n}.jpg")
    rows = [(written.format(label=label, n=n), label) for n in range(4) for label in CLASSES]
    path = table(tmp_path / "labels.csv", ["id", "breed"], rows)
    root = root and str(tmp_path / root)
    dataset = load(path, DataOptions(path_column="id", label_column="breed", image_root=root))
    assert [*map(dataset.inputs.read, range(12))] == [(tmp_path / f).read_bytes() for f in files]
    assert "none found" in describe(dataset)


def test_a_path_is_never_matched_to_another_image(tmp_path):
    put(tmp_path / "a/1.jpg", b"a"), put(tmp_path / "b/1.jpg", b"b")
    with pytest.raises(InputError, match=r"row 2: '1' could be a/1\.jpg or b/1\.jpg"):
        read(put(tmp_path / "x.csv", "path,label\n1,cat\n"))
    assert "is missing" in describe(read(put(tmp_path / "x.csv", "path,label\nc/1.jpg,cat\n")))
    path = put(tmp_path / "x.csv", "path,label\n/old/a/1.jpg,cat\n/old/b/1.jpg,dog\n")
    with pytest.raises(InputError, match="both end like"):
        read(path, image_root=str(tmp_path / "a"))
    assert read(path).inputs.read(1) == b"b"


@pytest.mark.parametrize(
    ("name", "form", "on_disk"),
    [("image_id", "ISIC_{}", False), ("key", "{}", True), ("name", "{}.jpg", False)],
)
def test_a_manifest_is_not_run_on_its_metadata(name, form, on_disk, tmp_path):
    rows = [[form.format(100 + n), n % 2, 40 + n % 3, 1.5, "arm"] for n in range(8)]
    for row in rows if on_disk else ():
        put(tmp_path / f"photos/{row[0]}.jpg", b"")
    path = table(tmp_path / "a.csv", [name, "label", "age", "size", "site"], rows)
    with pytest.raises(InputError, match=f"'age'.*--path_column={name}"):
        load(path)
    assert read(path, feature_columns="age,size").inputs.width == 2


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.tolist(),
        lambda x: str(x),
        lambda x: repr(x.astype(np.float32)),
        lambda x: list(x),
        lambda x: ";".join(map(str, x)),
    ],
)
def test_embedding_in_one_text_cell(write, tmp_path):
    labels, features = blobs(20)
    rows = [[y, n, write(x)] for n, (y, x) in enumerate(zip(labels, features, strict=True))]
    path = table(tmp_path / "a.csv", ["label", "n_tokens", "e"], rows)
    with pytest.raises(InputError, match=r"'n_tokens', but the column 'e'.*--feature_columns=e"):
        load(path)
    for flag in ({"feature_columns": "e"}, {"ignore_columns": "n_tokens"}):
        assert np.array_equal(read(path, **flag).inputs.read(np.arange(20)), np.float32(features))


@pytest.mark.parametrize(
    "target", [lambda x: round(x, 3), lambda x: round(x, 1), lambda x: int(x * 40)]
)
def test_regression_target(target, tmp_path):
    rows = [[*x, target(x.sum())] for x in blobs(200)[1]]
    path = table(tmp_path / "a.csv", ["a", "b", "c", "target"], rows)
    with pytest.raises(InputError, match=r"look like measurements.*--label_kind=classes"):
        load(path)
    assert len(load(path, DataOptions(label_kind="classes")).classes) > 30


@pytest.mark.parametrize("label", [lambda n: n % 10 / 2, lambda n: n % 100])
def test_numbers_that_are_classes(label, tmp_path):
    path = table(tmp_path / "a.csv", ["x", "label"], [[n % 7, label(n)] for n in range(300)])
    assert not load(path).warnings


def test_columns_reordered_at_predict(tmp_path):
    taught = load(put(tmp_path / "a.csv", 'area,"a,b",solidity,label\n1,2,3,x\n'))
    names = taught.inputs.columns
    asked = put(tmp_path / "b.csv", 'Solidity,extra,area,file,"a,b",label\n3,9,1,c.jpg,2,y\n')
    for features in (load_unlabelled(asked, columns=names)[0], load(asked, columns=names).inputs):
        assert features.read(np.array([0])).tolist() == [[1, 2, 3]]
    with pytest.raises(InputError, match="lacks the features 'a,b'"):
        load_unlabelled(put(asked, "area,solidity,other\n1,2,3\n"), columns=names)


def test_every_row_is_used_or_counted(tmp_path):
    text = (
        "Survey\npath,label,group\n1.jpg,a,g\n#3.jpg,b\n# done, at last\npath,label,group\n#4,b\n"
    )
    dataset = read(put(tmp_path / "a.csv", text))
    assert labelled(dataset) == {"1.jpg": "a", "#3.jpg": "b", "#4": "b"}
    assert dataset.notes[:3] == (
        "Lines left out above the header: 1, from row 1.",
        "Lines left out as comments: 1, from row 5.",
        "Lines left out as repeated headers: 1, from row 6.",
    )


@pytest.mark.parametrize(
    ("source", "flag"),
    [
        ("a.csv", {"image_root": "."}),
        ("a.csv", {"class_level": 2}),
        ("a.csv", {"data_dir": "."}),
        ("a.npz", {"ignore_columns": "x"}),
        ("a.npz", {"label_column": "kind"}),
        ("photos", {"label_column": "kind"}),
        ("photos", {"image_root": "."}),
        ("photos", {"encoding": "cp1250"}),
    ],
)
def test_a_flag_that_cannot_apply(source, flag, tmp_path):
    put(tmp_path / "a.csv", "label,x\na,1\n")
    np.savez(tmp_path / "a.npz", features=[[1]], labels=[0])
    photos_in(tmp_path, "photos/{label}/{n}.jpg", 1)
    with pytest.raises(InputError, match=f"--{min(flag)}"):
        read(tmp_path / source, **flag)


def test_burst_within_one_second(tmp_path):
    for day, label in enumerate(CLASSES, 1):
        for n in range(12):
            exif = Image.Exif()
            exif.get_ifd(0x8769)[0x9003] = f"2024:05:0{day} 06:00:0{n // 6}"
            put(tmp_path / label / f"IMG_{n}.JPG", picture(0, exif=exif))
    expected = [f"{label}/IMG_{n}.JPG" for label in CLASSES for n in range(12)]
    assert list(labelled(read(tmp_path))) == expected
    assert list(labelled(read(tmp_path, ties="shuffled"))) != expected
