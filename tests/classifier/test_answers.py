"""What a new classifier makes of real photos, and what it says of its own labels."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from ocl_jax import Classifier

RED, GREEN = (200, 40, 40), (40, 200, 40)
FRUIT = ("Banana", "Kiwi", "Avocado", "Granny-Smith")


@pytest.fixture
def photos_of(real_data):
    def some(pattern, count):
        paths = sorted(real_data.glob(f"*/images/{pattern}/*.jpg"))
        return [Image.open(path) for path in paths[:: len(paths) // count][:count]]

    return some


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hybrid", "acm"])
def test_flowers_are_new_to_a_few_bursts_of_fruit(photos_of, method):
    classifier, flowers = Classifier.create("w", method=method), photos_of("tulips", 10)
    with classifier:
        for count, name in enumerate(FRUIT[:2], start=1):
            first = photos_of(name, 9)[0]
            classifier.learn([first.crop((shift, 0, *first.size)) for shift in range(4)], name)
            known = [photo for each in FRUIT[:count] for photo in photos_of(each, 9)[1:]]
            assert np.mean([each.is_new for each in classifier.explain(known)]) <= 0.12
            assert all(
                each.is_new and each.confidence < 0.5 for each in classifier.explain(flowers)
            )


@pytest.mark.slow
def test_a_subject_at_the_edge_of_a_wide_photo_is_seen(photos_of):
    def at_the_edge(photo):
        return ImageOps.pad(photo, (720, 144), color="grey", centering=(0, 0))

    with Classifier.create("w") as classifier:
        for name in FRUIT:
            classifier.learn(map(at_the_edge, photos_of(name, 6)[:3]), name)
        asked = [at_the_edge(photo) for name in FRUIT for photo in photos_of(name, 6)[3:]]
        assert (classifier.predict(asked) == np.repeat(FRUIT, 3)).mean() > 0.8


def test_the_command_puts_new_things_first(cli, photos, paint):
    cli(f"learn {photos} --workdir=w")
    Image.fromarray(np.uint8(np.indices((4, 4, 3)).sum(axis=0) % 2 * 255)).save("odd.png")
    assert cli("predict --workdir=w odd.png").out.startswith("odd.png: something new; the closest")
    Path("new.csv").write_text(f"path\nodd.png\n{paint('plain.png', RED)}\n")
    rows = cli("predict --workdir=w --data=new.csv").rows
    assert [row["is_new"] for row in rows] == ["true", "false"]


def test_a_confirmed_label_is_no_suspect_until_it_changes(paint, cli):
    with Classifier.create("w", "pixels", 4) as classifier:
        for label, colour in {"red": RED, "green": GREEN, "blue": (40, 40, 200)}.items():
            classifier.learn([paint(f"{label}{i}.png", colour) for i in range(8)], label)
        (odd,) = classifier.learn(paint("odd.png", RED), "green")
        classifier.confirm([odd])
    cli("migrate --workdir=w --to=new --resolution=3")
    with Classifier.load("w") as classifier:
        assert classifier.audit() == Classifier.load("new").audit() == []
        classifier.relabel([odd], "blue")
        assert [each.id for each in classifier.audit()] == [odd]


def test_a_wrong_burst_does_not_vouch_for_itself():
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=(2, 8, 8, 3)) * 155
    pictures = classes.repeat(20, axis=0) + rng.integers(2, size=(40, 8, 8, 3)) * 100
    burst = pictures[0] - rng.integers(2, size=(30, 8, 8, 3)) * (pictures[0] > 0)
    with Classifier.create("w", "pixels", 8) as classifier:
        classifier.learn(np.uint8(pictures[1:]), ["a"] * 19 + ["b"] * 20)
        wrong = classifier.learn(np.uint8(burst), "b")
        assert sorted(each.id for each in classifier.audit()) == wrong.tolist()
