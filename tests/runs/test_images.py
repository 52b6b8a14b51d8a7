"""Runs on images: the feature cache, broken files, and living with the memory afterwards."""

import shutil

import numpy as np
import pytest
from PIL import Image

from ocl_jax import ACM, Classifier
from ocl_jax.features.extraction import Extractor
from tests.helpers import snapshot_of

YELLOW = (220, 220, 30)


@pytest.fixture
def embedded(monkeypatch):
    """The number of images in each call of the backbone."""
    counts, original = [], Extractor._features

    def counting(self, pixels):
        counts.append(len(pixels))
        return original(self, pixels)

    monkeypatch.setattr(Extractor, "_features", counting)
    return counts


def add_rows(tmp_path, *rows):
    with (tmp_path / "photos.csv").open("a") as file:
        file.writelines(f"{row},train,1800000000\n" for row in rows)


def test_no_image_is_embedded_twice(cli, photos, paint, embedded, tmp_path):
    cli(f"run {photos} --workdir=a --limit=10 --shift=2")
    assert sum(embedded) == 10 + 2 + 12
    cli(f"run {photos} --workdir=a --shift=2")
    shutil.copy("20.png", "copy.png")
    add_rows(tmp_path, "copy.png,red", f"{paint('new.png', YELLOW)},yellow")
    cli(f"extract {photos} --out=f.npz")
    assert sum(embedded) == 91
    cli(f"extract {photos} --out=g.npz --resolution=5")
    assert sum(embedded) == 2 * 91


def test_extracted_features_give_the_same_predictions(cli, photos):
    cli(f"extract {photos} --out=f.npz")
    for name, data in (("images", photos), ("features", "--data=f.npz")):
        cli(f"run {data} --workdir={name} --config.embedder.kind=mlp --config.embedder.width=8")
    images, features = (cli(f"export --workdir={name}").rows for name in ("images", "features"))
    assert [row["prediction"] for row in images] == [row["prediction"] for row in features]
    assert images[4] | {"prediction": "", "near_future_prediction": ""} == {
        "position": "4",
        "label": "'=blue",
        "prediction": "",
        "near_future_prediction": "",
        "id": "4",
        "path": "16.png",
        "timestamp": "2023-11-14T22:13:36+00:00",
    }


@pytest.mark.parametrize("damage", ["keys", "features", "deleted"])
def test_a_damaged_cache_is_embedded_again(cli, photos, tmp_path, damage):
    cli(f"run {photos} --workdir=whole --cache_dir=other")
    cli(f"run {photos} --workdir=w --limit=30")
    for path in (tmp_path / "cache").rglob("*.shard"):
        data = bytearray(path.read_bytes())
        data[3 if damage == "keys" else -2] ^= 0xFF
        path.unlink() if damage == "deleted" else path.write_bytes(data)
    assert ("is damaged" in cli(f"run {photos} --workdir=w").err) == (damage != "deleted")
    assert cli("export --workdir=w").out == cli("export --workdir=whole").out


def test_broken_images_are_skipped_counted_and_listed(cli, photos, summary, tmp_path):
    (tmp_path / "20.png").unlink()
    (tmp_path / "30.png").write_bytes(b"")
    (tmp_path / "40.png").write_bytes((tmp_path / "40.png").read_bytes()[:100])
    assert "max_broken" in cli(f"run {photos} --workdir=w --max_broken=0.01", status=2).err
    assert "Skipped 3" in cli(f"run {photos} --workdir=w").err
    listed = (tmp_path / "w/skipped.csv").read_text().splitlines()[1:]
    assert [line.split(",")[0] for line in listed] == ["20.png", "30.png", "40.png"]
    assert (summary("w")["samples"], summary("w")["skipped_images"]) == (63, 3)
    for row in cli("export --workdir=w").rows:
        assert row["label"] == ["red", "green", "'=blue"][int(row["path"][:-4]) // 2 % 3]


def test_a_replaced_image_is_refused_but_a_touched_one_is_not(cli, photos, paint, tmp_path):
    cli(f"run {photos} --workdir=w --limit=30")
    (tmp_path / "20.png").write_bytes((tmp_path / "20.png").read_bytes())
    cli(f"run {photos} --workdir=w --limit=40")
    assert "backbone was" in cli(f"run {photos} --workdir=w --backbone=grey_pixels", status=2).err
    paint("20.png", YELLOW)
    assert "20.png has changed" in cli(f"run {photos} --workdir=w", status=2).err


@pytest.mark.parametrize("method", ["acm", "hybrid"])
def test_a_classifier_learns_a_class_from_one_picture(cli, photos, paint, method):
    cli(f"run {photos} --workdir=w --method={method}")
    classifier = Classifier.load("w")
    classifier.save("copy")
    assert list(classifier.learn(paint("a.png", YELLOW), "yellow")) == [66]
    classifier.save()
    classifier.save("copy")
    picture = Image.open(paint("b.png", YELLOW))
    for directory in ("w", "copy"):
        again = Classifier.load(directory)
        assert list(again.predict(["b.png", picture, np.asarray(picture)])) == ["yellow"] * 3
        assert again.explain("b.png")[0].neighbours[0].path == "a.png"
    with pytest.raises(ValueError, match=r"absent\.png"):
        classifier.learn(["b.png", "absent.png"], ["yellow", "yellow"])
    with pytest.raises(ValueError, match="uint8"):
        classifier.predict(np.zeros((8, 8, 3)))
    assert len(classifier) == 67


def test_predict_explains_and_abstains(cli, photos, paint, tmp_path):
    cli(f"run {photos} --workdir=w")
    assert cli("predict --workdir=w 14.png").out.startswith("14.png: green (confidence 1.00)\n")
    paint("between.png", np.mean([(200, 40, 40), (40, 200, 40), (40, 40, 200)], axis=0))
    (tmp_path / "list.csv").write_text("path\n12.png\nbetween.png\nabsent.png\n")
    rows = cli("predict --workdir=w --data=list.csv --min_confidence=1").rows
    assert [row["label"] for row in rows] == ["red", "", ""]
    assert rows[0]["nearest_label"] == "red" and rows[2]["confidence"] == ""
    assert "absent.png" in cli("predict --workdir=w absent.png", status=2).err


def test_predict_refuses_features_of_another_width(cli, table):
    cli(f"run {table.flags} --workdir=w")
    np.savez("narrow.npz", features=np.ones((2, 5)))
    result = cli("predict --workdir=w --data=narrow.npz", status=2)
    assert "width 12" in result.err and not result.out


def test_remember_all_adds_the_other_splits_after_scoring(cli, photos, paint, summary, tmp_path):
    with (tmp_path / "photos.csv").open("a") as file:
        file.write(f"{paint('y.png', YELLOW)},yellow,test,1800000000\n")
    cli(f"run {photos} --workdir=w")
    assert "absent from the memory" in cli("predict --workdir=w y.png").err
    for _ in range(2):
        cli(f"run {photos} --workdir=w --remember=all")
    result = cli("predict --workdir=w y.png")
    assert "yellow" in result.out and not result.err and len(ACM.load("w")) == 91
    assert summary("w")["retention"] == 12 / 13


def test_learn_can_be_rerun_on_a_growing_archive(cli, photos, paint, tmp_path):
    cli(f"run {photos} --workdir=w --limit=60")
    learn = "learn --workdir=w --data=photos.csv"
    assert "Learned 18 new samples and corrected 0; skipped 60" in cli(learn).out
    assert "cannot go on" in cli(f"run {photos} --workdir=w", status=2).err
    add_rows(tmp_path, f"{paint('y.png', YELLOW)},yellow", "14.png,yellow")
    assert "Learned 1 new samples and corrected 1" in cli(learn).out
    assert "Learned 0 new samples and corrected 0" in cli(learn).out
    classifier = Classifier.load("w")
    assert len(classifier) == 79 and list(classifier.predict(["14.png", "y.png"])) == ["yellow"] * 2


def test_forget_by_id_path_and_label(cli, photos, tmp_path):
    cli(f"run {photos} --workdir=w")
    secret = snapshot_of(ACM.load("w")).log.vectors[2].tobytes()
    assert "Forgot 2 samples" in cli("forget --workdir=w --ids=0,1").out
    assert "Forgot 2 samples" in cli("forget --workdir=w --paths 18.png", tmp_path / "19.png").out
    for wrong in ("--ids=66", "--ids=x", "--paths=nothing.png", "--label=Green", ""):
        cli(f"forget --workdir=w {wrong}", status=2)
    result = cli("forget --workdir=w --label=green")
    assert "Forgot 22 samples. The memory holds 40." in result.out and "What stays" in result.out
    assert "green" not in Classifier.load("w").predict([f"{row}.png" for row in range(90)])
    assert not any(
        secret in path.read_bytes() for path in tmp_path.glob("w/**/*.*") if path.is_file()
    )


@pytest.mark.slow
def test_acm_reaches_the_expected_accuracy_on_real_photos(cli, real_data, summary):
    data = f"--data={real_data}/flowers/stream.csv --backbone=resnet18 --resolution=96"
    cli(f"run {data} --workdir=w --limit=500")
    assert summary("w")["online_accuracy"] > summary("w")["blind_accuracy"] + 0.15
