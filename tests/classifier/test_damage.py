"""Damage to one file is found, and costs no more than what that file alone held."""

import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from ocl_jax import Classifier
from tests.helpers import flip, stored_in

LEARN = "learn --workdir=w --keep_pictures"


def listed(directory):
    return {(each.id, each.label, each.path) for each in Classifier.load(directory).samples()}


def pictures_in(directory):
    return sorted(Path(directory).glob("records/pictures/*"))


@pytest.mark.slow
@pytest.mark.parametrize("forgets_last", [False, True])
def test_one_flipped_byte_in_any_file_leaves_the_rest(cli, photos, forgets_last):
    cli(f"{LEARN} {photos}")
    changes = ["forget --workdir=w --ids=3 --compact", "relabel --workdir=w --ids=5 --to=odd"]
    for change in changes[::-1] if forgets_last else changes:
        cli(change)
    whole, rng = listed("w"), np.random.default_rng(forgets_last)
    paths = [path for path in Path("w").rglob("*") if path.is_file() and path.stat().st_size]
    for path in sorted(set(paths) - set(pictures_in("w")[1:])):
        offset, bits = rng.integers(path.stat().st_size), 1 << rng.integers(8)
        flip(path, offset, bits)
        cli("check --workdir=w --salvage=rescued")
        flip(path, offset, bits)
        most_lost = 2 if path.suffix == ".bin" else 0
        assert len(whole - listed("rescued")) <= most_lost, path
        assert len(pictures_in("rescued")) >= len(whole) - 1
        assert Classifier.load("rescued").predict(["5.png", "80.png"]).tolist() == ["odd", "green"]
        cli("check --workdir=rescued")
        shutil.rmtree("rescued")


@pytest.mark.parametrize("damage", [flip, Path.unlink, lambda path: path.write_bytes(b"")])
def test_check_finds_a_damaged_picture(cli, photos, damage):
    cli(f"{LEARN} {photos}")
    damage(pictures_in("w")[7])
    assert "1 samples' pictures are damaged or missing" in cli("check --workdir=w", status=2).out


@pytest.mark.parametrize(("old", "new"), [('"resolution": 4', '"resolution": 5'), ("{", "[")])
def test_a_damaged_config_is_found_and_salvaged(cli, photos, old, new):
    cli(f"{LEARN} {photos}")
    Path("w/config.json").write_text(Path("w/config.json").read_text().replace(old, new, 1))
    assert "config.json" in cli("check --workdir=w", status=2).out
    cli("check --workdir=w --salvage=rescued")
    assert Classifier.load("rescued").predict("80.png").tolist() == ["green"]


@pytest.mark.slow
def test_copied_weights_are_checked_and_salvaged_and_local_ones_may_move(cli, paint):
    with Classifier.create("w", "resnet18", 32, "acm") as classifier:
        classifier.learn(paint("a.png", (200, 0, 0)), "red")
        classifier.save(weights=True)
    cli("check --workdir=w --salvage=rescued")
    (weights,) = Path("rescued").glob("records/backbone-*")
    flip(next(Path("w").glob("records/backbone-*/model.safetensors")))
    assert "backbone-" in cli("check --workdir=w", status=2).out

    shutil.copytree(weights, "project/models/mine")
    with Classifier.create("project/runs/w", "project/models/mine", 32) as classifier:
        classifier.learn("a.png", "red")
    shutil.move("project", "elsewhere")
    assert Classifier.load("elsewhere/runs/w").predict("a.png").tolist() == ["red"]


def test_what_a_lost_checkpoint_held_is_named_and_set_aside(cli, photos, paint):
    cli(f"{LEARN} {photos}")
    with Classifier.load("w") as classifier:
        classifier.learn([paint(f"new{i}.png", (250, 250, 0)) for i in range(2)], "yellow")
    max(Path("w/checkpoints").iterdir()).write_bytes(b"both of its copies")
    result = cli("forget --workdir=w --ids=0")
    assert "lost: 2 samples, from id 78" in result.err and "set aside" in result.err
    (aside,) = Path("w/records/lost").iterdir()
    assert (
        len(np.load(aside / "samples.npz")["vectors"]) == len(list(aside.glob("pictures/*"))) == 2
    )
    cli("check --workdir=w")

    with Classifier.load("w") as classifier:
        classifier.forget(classifier.learn("new0.png", "yellow"))
    assert (
        len(np.load(aside / "samples.npz")["vectors"]) == len(list(aside.glob("pictures/*"))) == 1
    )


def test_a_forgetting_that_cannot_be_saved_erases_nothing(cli, photos):
    cli(f"{LEARN} {photos}")
    before, cached = (listed("w"), pictures_in("w")), stored_in("cache")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, usual[1]))
    try:
        refusal = cli("forget --workdir=w --label=green", status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "File too large" in refusal.err and stored_in("cache") == cached
    assert (listed("w"), pictures_in("w")) == before
    cli("check --workdir=w")


def test_a_lesson_that_changes_nothing_or_is_refused_keeps_no_lock_and_no_picture(paint):
    with Classifier.create("w", "pixels", 4, keep_pictures=True) as first:
        first.learn(paint("a.png", (200, 0, 0)), "red")
    first.learn("a.png", "red")
    with pytest.raises(ValueError, match="no sample 7"), first.transaction():
        first.learn(paint("b.png", (0, 200, 0)), "green")
        first.forget(7)
    assert len(pictures_in("w")) == 1
    with Classifier.load("w") as second:
        second.relabel(0, "rose")


def test_teaching_again_repairs_a_picture_and_a_damaged_mark_is_found(cli, photos):
    cli(f"{LEARN} {photos}")
    flip(pictures_in("w")[7])
    cli(f"{LEARN} {photos} --overwrite")
    cli("forget --workdir=w --ids=0")
    cli("check --workdir=w")
    flip("w/memory/records.bin", 1)
    assert "1 forgotten samples' marks" in cli("check --workdir=w", status=2).out
