import numpy as np
import pytest
from PIL import ExifTags, Image

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics.inspection import describe
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import DataOptions
from tests.data.sample import picture, put

ALL = DataOptions(split="none")


def taken(time):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    return picture(0, exif=exif)


def streamed(dataset):
    return dataset.inputs.names(dataset.splits["train"])


def test_capture_times_give_the_order_and_clutter_is_ignored(tmp_path):
    for name, day in (("007/a.JPG", 3), ("Åsa/b.jpeg", 1), ("007/trip/c.jpg", 2)):
        put(tmp_path / name, taken(f"2024:01:0{day} 10:00:00"))
    for name in (".DS_Store", "007/._a.JPG", "007/Thumbs.db", "__MACOSX/007/a.jpg"):
        put(tmp_path / name, b"clutter")
    (tmp_path / "007/loop").symlink_to(tmp_path)
    dataset = load(tmp_path, ALL)
    assert streamed(dataset) == ["Åsa/b.jpeg", "007/trip/c.jpg", "007/a.JPG"]
    assert dataset.classes == ["007", "Åsa"]
    assert dataset.notes[0] == "Order: by EXIF capture time."

    put(tmp_path / "007/empty.jpg", b"")
    assert load(tmp_path).timestamps is not None
    put(tmp_path / "007/undated.jpg", picture(0))
    assert "007/undated.jpg has no EXIF capture time" in load(tmp_path).notes[0]


@pytest.mark.parametrize("data", [picture(0), taken("2000:01:01 00:00:00")], ids=["none", "equal"])
def test_useless_times_never_give_class_by_class(data, tmp_path):
    for number in range(40):
        put(tmp_path / f"{number % 2}/{number}.jpg", data)
    dataset = load(tmp_path, ALL)
    assert np.count_nonzero(np.diff(dataset.labels[dataset.splits["train"]])) > 10
    assert streamed(dataset) == streamed(load(tmp_path, ALL))
    assert streamed(dataset) != streamed(load(tmp_path, DataOptions(split="none", split_seed=1)))


def test_split_folders_are_not_classes(tmp_path):
    for name in ("Train/cat/1.png", "Train/dog/2.png", "val/cat/3.png"):
        put(tmp_path / name, b"")
    dataset = load(tmp_path)
    assert dataset.classes == ["cat", "dog"]
    assert dataset.inputs.names(dataset.splits["test"]) == ["val/cat/3.png"]


def test_a_manifest_in_the_folder_outranks_its_subfolders(tmp_path):
    put(tmp_path / "monday/1.jpg", b""), put(tmp_path / "friday/2.jpg", b"")
    put(tmp_path / "prices.csv", "item,price\nx,1\n")
    assert load(tmp_path).classes == ["friday", "monday"]
    put(tmp_path / "list.csv", "file,class\nmonday/1.jpg,cat\n")
    assert load(tmp_path).classes == ["cat"]
    assert load(tmp_path, DataOptions(path_column="none")).classes == ["friday", "monday"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["notes.txt"], "holds no images"),
        (["1.jpg"], "no class folder"),
        (["train/1.jpg", "test/2.jpg"], "no class folder"),
        (["images/a/1.jpg", "images/b/2.jpg"], "--data=.*images"),
    ],
)
def test_folders_without_classes_are_refused(names, message, tmp_path):
    for name in names:
        put(tmp_path / name, b"")
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_any_folder_serves_without_labels(tmp_path):
    for name in ("10.jpg", "9.PNG", "deep/er/1.webp", "notes.txt"):
        put(tmp_path / name, b"")
    images, rows = load_unlabelled(tmp_path)
    assert images.names(rows) == ["9.PNG", "10.jpg", "deep/er/1.webp"]


def test_inspection_reports_counts_and_problems_by_row(tmp_path, monkeypatch):
    put(tmp_path / "a.jpg", picture(0)), put(tmp_path / "empty.jpg", b"")
    rows = ["a.jpg,cat,2024-01-01", "", "empty.jpg,cat,2024-01-02", "gone\x1b.jpg,cat,2024-01-03"]
    text = "\n".join(["path,label,date", *rows, "a.jpg,Cat,2024-01-11"])
    dataset = load(put(tmp_path / "list.csv", text), ALL, strict=False)
    report = describe(dataset)
    for expected in (
        "4: pretrain 0, train 4, test 0",
        "imbalance 3.0 to 1",
        "2024-01-01 00:00:00 to 2024-01-11 00:00:00 UTC (10.0 days)",
        "66.7% of the stream's labels repeat",
        "'Cat' and 'cat' differ only in case",
        "row 4: empty.jpg: the file is empty",
        "row 5: gone\\x1b.jpg: the file is missing",
        "row 6: a.jpg is also in row 2, with another label",
    ):
        assert expected in report
    monkeypatch.setattr("data_pipelines.diagnostics.inspection.MAX_IMAGES_CHECKED", 2)
    assert "a sample of 2 images" in describe(dataset)
