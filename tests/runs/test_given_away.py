"""Runs and classifiers on data that gives its answers away, or hides its signal. All is drawn."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import ocl_jax
from ocl_jax import Classifier
from ocl_jax.runs.results import Results
from ocl_jax.storage.files import read_arrays
from tests.data.sample import blobs, put

PIXELS = "--backbone=pixels --resolution=8 --cache_dir=cache"


def shapes(count):
    """Yield a label, a number and a white shape on black. No two are alike."""
    for n in range(count):
        box = [4 + n % 4, 4 + n // 4, 24 + n % 4, 24 + n // 4]
        for label in ("ellipse", "rectangle", "line"):
            image = Image.new("L", (32, 32))
            style = {"fill": 255} if label != "ellipse" else {"outline": 255}
            getattr(ImageDraw.Draw(image), label)(box, width=4, **style)
            yield label, n, image


def about_test(workdir):
    return read_arrays(Results(workdir).workdir.test)


def save(image, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name, **options)


def test_copies_of_training_pictures_are_not_scored(cli):
    for label, n, image in shapes(8):
        for home in ["train"] * (n < 7) + ["test"] * (n > 4):
            save(image, f"d/{home}/{label}/{home}{n}.png")
    assert "the copy in test is not scored" in cli("inspect --data=d").out
    said = cli(f"run --data=d --workdir=w {PIXELS}").err
    assert "copies of training ones: 6, such as test/" in said
    assert {path[-9:] for path in about_test("w")["paths"]} == {b"test7.png"}
    cli(f"run --data=d --workdir=kept {PIXELS} --keep=copies")
    for limit in (3, 0):
        cli(f"run --data=d --workdir=resumed {PIXELS} --limit={limit}")
    assert [len(Results(run).test["prediction"]) for run in ("w", "resumed", "kept")] == [3, 3, 9]


def test_a_copy_that_was_saved_anew_is_not_scored_by_any_method(cli):
    for label, n, image in shapes(8):
        if n < 7:
            save(image, f"d/train/{label}/{n}.png")
        if n > 4:
            save(image.convert("RGB"), f"d/test/{label}/{n}.bmp")
    er = "--config.network.kind=small_resnet --config.network.blocks=1 --config.network.widths=4"
    for method, flags in (("acm", ""), ("er", er)):
        cli(f"run --data=d --workdir={method} --method={method} {PIXELS} {flags}")
        assert {path[-5:] for path in about_test(method)["paths"]} == {b"7.bmp"}
    shutil.rmtree("cache")
    assert "training ones: 6" in cli(f"run --data=d --workdir=acm {PIXELS} --remember=all").err
    said = cli(f"learn --data=d --workdir=w {PIXELS}").out
    assert "0 broken" in said and said.endswith(" of 3.\n")


def test_a_folders_copies_are_streamed_once(cli, summary):
    for label, n, image in shapes(6):
        save(image, f"d/{label}/{n}.png"), save(image, f"d/{label}/{n} (1).png")
    run = f"run --data=d --split=none {PIXELS}"
    assert "copies of earlier ones: 18" in cli(f"{run} --workdir=w").err
    for limit in (12, 0):
        cli(f"{run} --workdir=resumed --limit={limit}")
        assert summary("resumed")["samples"] == (limit or 18)
    assert cli("export --workdir=resumed").out == cli("export --workdir=w").out
    cli(f"{run} --workdir=kept --keep=copies")
    assert summary("kept")["samples"] == 36


def test_copied_rows_are_not_scored_unless_they_repeat_by_themselves():
    labels, features = blobs(80)
    features[70:], labels[70:] = features[:10], labels[:10]
    split = np.repeat(["train", "test"], [60, 20])
    for name, rows, scored in (("measured", features, 10), ("discrete", features // 4, 20)):
        data = {"features": rows, "labels": labels, "split": split}
        ocl_jax.run({"data": data, "workdir": name, "dataset": {"keep": "answers"}})
        assert about_test(name)["rows"].tolist() == list(range(60, 60 + scored))


def test_one_photo_in_two_class_folders(cli):
    for label, n, image in shapes(8):
        save(image, f"d/{label}/{n}.png")
    put(Path("d/line/extra0.png"), Path("d/ellipse/0.png").read_bytes())
    learned = cli(f"learn --data=d --workdir=w {PIXELS}")
    assert "line/extra0.png is 'line'" in learned.err and "1 photos with two" in learned.out
    assert Classifier.load("w").classes() == {"ellipse": 7, "line": 8, "rectangle": 8}
    put(Path("d/line/extra1.png"), Path("d/ellipse/1.png").read_bytes())
    for command in ("learn", "run --split=none"):
        line = f"{command} --data=d --workdir={command[:3]} {PIXELS}"
        assert "Photos with two labels: 2." in cli(line, status=2).err
        cli(f"{line} --keep=conflicts")
    cli("learn --data=d --workdir=new --backbone=pixels --keep=conflicts")
    cli("learn --data=d --workdir=new")  # it has kept the flag


def on_transparency(image, label, name):
    icon = Image.new("RGBA", image.size, "white")
    icon.putalpha(image)
    save(icon, name, format="PNG")


def as_second_page(image, label, name):
    save(Image.new("L", image.size, 9), name, save_all=True, append_images=[image])


def as_brightness(image, label, name):
    noise = np.random.default_rng(list(name.encode())).integers(60, size=(32, 32))
    save(Image.fromarray((7000 + 40 * len(label) + noise).astype(np.uint16)), name)


@pytest.mark.parametrize("write", [on_transparency, as_second_page, as_brightness])
def test_the_signal_reaches_the_backbone(write, cli, summary):
    for label, n, image in shapes(12):
        write(image, label, f"d/{label}/{n}.tif")
    run = f"run --data=d --split=none --config.metric=euclidean {PIXELS}"
    cli(f"{run} --workdir=old --rules=2 --levels=each")
    cli(f"{run} --workdir=new")  # with the same cache
    assert summary("old")["online_accuracy"] < 0.6 and summary("new")["online_accuracy"] > 0.8

    cli(f"learn --data=d --workdir=w --keep_pictures --config.metric=euclidean {PIXELS}")
    for label, _, image in list(shapes(13))[-3:]:
        write(image, label, f"{label}.tif")
    Path("d").rename("gone")
    cli("migrate --workdir=w --to=moved --resolution=4")
    for place in ("w", "moved", "new"):
        found = Classifier.load(place).predict(["ellipse.tif", Image.open("line.tif")])
        assert found.tolist() == ["ellipse", "line"]


def test_a_classifier_keeps_the_levels_that_it_began_with(cli):
    for label, n, image in shapes(2):
        as_brightness(image, label, f"d/{label}/{n}.tif")
    with pytest.raises(ocl_jax.InputError, match="--levels"):
        Classifier.create("none", "pixels", 4).learn("d/line/0.tif", "line")
    Classifier.create("w", "pixels", 4, levels="7000,7500")
    cli("learn --data=d --workdir=w")
    assert "7000,7500" in cli("learn --data=d --workdir=w --levels=each", status=2).err
    Classifier.create("low", "pixels", 4, levels="100,500")
    assert "lie outside 100 to 500" in cli("learn --data=d --workdir=low", status=2).err


def test_a_class_is_one_however_it_is_spelled(cli):
    labels, features = blobs(60)
    for part, spell in enumerate((str, "{}.0".format)):
        rows = [f"{x[0]},{x[1]},{x[2]},{spell(y)}" for x, y in zip(features, labels, strict=True)]
        put(Path(f"{part}.csv"), "\n".join(["a,b,c,label", *rows[part::2]]))
        cli(f"learn --data={part}.csv --workdir=w")
    with Classifier.load("w") as classifier:
        classifier.learn(
            np.eye(3), [unicodedata.normalize(n, "Möwe") for n in ("NFD", "NFC", "NFD")]
        )
        assert classifier.classes() == {str(n): sum(labels == n) for n in range(3)} | {"Möwe": 3}
    put(Path("2.csv"), "a,b,c,label\n9,9,9,MÖWE")
    assert "--keep=spellings" in cli("learn --data=2.csv --workdir=w", status=2).err


def test_stored_classes_never_merge(cli):
    put(Path("a.csv"), "x,y,label\n1,0,1\n0,1,2\n")
    cli("learn --data=a.csv --workdir=w")
    with ocl_jax.Hybrid.load("w") as memory:  # which takes labels as they are
        memory.learn([[5, 5]], ["1.0"])
    put(Path("a.csv"), "x,y,label\n2,0,1\n6,6,1.0\n")
    cli("learn --data=a.csv --workdir=w")
    assert Classifier.load("w").classes() == {"1": 2, "1.0": 2, "2": 1}


def test_a_gap_is_filled_as_it_was_in_training(cli):
    pandas = pytest.importorskip("pandas")
    put(Path("a.csv"), "x,y,label\n0,10,low\n10,10,middle\n20,10.5,high\n")
    cli("learn --data=a.csv --workdir=w --method=acm --config.k=1")
    put(Path("b.csv"), "x,y\n?,10\n")
    assert "middle" in cli("predict --workdir=w --data=b.csv").out
    frame = pandas.DataFrame({"y": [10], "x": [np.nan]})
    assert Classifier.load("w").predict(frame).tolist() == ["middle"]
