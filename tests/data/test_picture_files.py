"""Arrays of uint8 pictures in .npz files, and the script that builds the grocery stream."""

import csv

import numpy as np
import pytest
from PIL import Image

from data_pipelines.base.errors import InputError
from data_pipelines.load import load
from experiments import grocery

PIXELS = np.random.default_rng(0).integers(256, size=(12, 5, 6, 3), dtype=np.uint8)
LABELS = np.arange(12) % 3


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("channels", [slice(None), slice(1), 0])
def test_pictures_are_read_as_they_were_saved(tmp_path, save, channels):
    pixels = PIXELS[..., channels]
    save(tmp_path / "one.npz", images=pixels, labels=LABELS)
    by_split = {"train_images": pixels[:9], "test_images": pixels[9:]}
    save(tmp_path / "two.npz", **by_split, train_labels=LABELS[:9], test_labels=LABELS[9:, None])
    for name in ("one.npz", "two.npz"):
        dataset = load(tmp_path / name)
        opened = np.array([dataset.inputs.open(row) for row in range(12)])
        assert (opened == pixels.reshape(12, 5, 6, -1)).all() and (dataset.labels == LABELS).all()
    assert dataset.splits["test"].tolist() == [9, 10, 11]


@pytest.mark.parametrize("pixels", [PIXELS / 255, PIXELS.transpose(0, 3, 1, 2)])
def test_other_pictures_are_refused_with_the_form_to_give(tmp_path, pixels):
    np.savez(tmp_path / "a.npz", images=pixels, labels=LABELS)
    with pytest.raises(InputError, match=r"a\.npz.*uint8 pictures, all \(rows, height, width"):
        load(tmp_path / "a.npz")


@pytest.mark.slow
def test_the_grocery_script_gives_the_streams_manifest(tmp_path, real_data):
    """The clone is a mock: the stream's photos, under the names that the dataset's lists give."""
    for photo in (real_data / "grocery/images").glob("*/*.jpg"):
        label, (part, number) = photo.parent.name, photo.name.split("_")
        (folder := tmp_path / "clone/dataset" / part / "Fruit" / label).mkdir(0o755, True, True)
        (folder / f"{label}_{number}").symlink_to(photo)
    grocery.main(["", str(tmp_path / "clone"), str(tmp_path / "out")])
    ours, theirs = (
        list(csv.reader((folder / "stream.csv").read_text().splitlines()))
        for folder in (tmp_path / "out", real_data / "grocery")
    )
    assert ours == theirs and min(Image.open(tmp_path / "out" / ours[1][0]).size) == 144


def test_the_grocery_script_refuses_another_folder(tmp_path):
    with pytest.raises(SystemExit, match="holds 0 photos"):
        grocery.main(["", str(tmp_path), str(tmp_path / "out")])
