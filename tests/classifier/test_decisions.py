"""Repeating `learn` or `migrate` undoes nothing, no flag is ignored, and scores are honest."""

import contextlib
import json
import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from data_pipelines.base.errors import BrokenImageError
from data_pipelines.io import archives
from ocl_jax import ACM, Classifier, InputError
from ocl_jax.config import leaves

SMALL = "--backbone=pixels --resolution=4"
LEARN = f"learn --data=shop --workdir=w {SMALL}"
COLOURS = {"kiwi": (90, 160, 30), "lime": (40, 220, 40), "plum": (90, 20, 120), "fig": (60, 40, 40)}


@pytest.fixture
def shop(paint):
    for name, colour in COLOURS.items():
        Path("shop", name).mkdir(parents=True)
        for number in range(4):
            paint(f"shop/{name}/{number}.png", colour)


def labels(directory="w"):
    return {each.path: each.label for each in Classifier.load(directory).samples()}


def decide(cli, directory):
    """Rename a class, merge two, fix a label and forget two photos: 11 samples in all."""
    cli(f"relabel --workdir={directory} --label=kiwi --to=kiwi_fruit")
    cli(f"relabel --workdir={directory} --label=fig --to=plum")
    cli(f"relabel --workdir={directory} --paths=lime/0.png --to=lemon")
    cli(f"forget --workdir={directory} --paths lime/1.png lime/2.png --compact")
    return labels(directory)


def test_learn_applies_only_what_changed_in_its_source(cli, shop, paint):
    cli(LEARN)
    original, decided = labels(), decide(cli, "w")
    assert "Left 11 earlier decisions standing" in cli(LEARN).out and labels() == decided
    shutil.copytree("shop", "moved")
    assert "Left 11" in cli("learn --data=moved --workdir=w").out and labels() == decided

    paint("shop/kiwi/new.png", COLOURS["kiwi"])
    paint("shop/fig/new.png", COLOURS["fig"])
    shutil.move("shop/plum/0.png", "shop/lime/was_plum.png")
    assert "Learned 2 new samples and corrected 1" in cli(LEARN).out
    decided |= {"kiwi/new.png": "kiwi_fruit", "fig/new.png": "plum", "plum/0.png": "lime"}
    cli("learn --data=moved --workdir=w")
    assert labels() == decided

    assert "standing" not in cli(f"{LEARN} --overwrite").out
    assert labels() == original | {
        "kiwi/new.png": "kiwi",
        "fig/new.png": "fig",
        "plum/0.png": "lime",
    }


def test_a_table_of_corrections_applies_and_its_folder_does_not_undo_it(cli, shop):
    cli(LEARN)
    Path("fixes.csv").write_text("path,label\nshop/lime/0.png,lemon\n")
    assert "corrected 1" in cli("learn --data=fixes.csv --workdir=w").out
    assert "Left 1 earlier" in cli(LEARN).out and labels()["lime/0.png"] == "lemon"


def test_a_name_that_was_given_by_mistake_is_free_for_a_new_class(cli, shop, paint):
    cli(LEARN)
    cli("relabel --workdir=w --label=kiwi --to=pear")
    cli("relabel --workdir=w --label=pear --to=kiwi")
    Path("shop/pear").mkdir()
    paint("shop/pear/0.png", (200, 200, 60))
    cli(LEARN)
    assert labels()["pear/0.png"] == "pear"


def test_migrate_follows_its_source_and_leaves_its_targets_decisions(cli, shop):
    migrate = "migrate --workdir=w --to=new --resolution=2"
    cli(LEARN)
    cli(migrate)
    decided = decide(cli, "new")
    assert "Left 11 earlier" in cli(migrate).out and labels("new") == decided
    cli("forget --workdir=w --paths=plum/0.png")
    cli("relabel --workdir=w --paths=plum/1.png --to=damson")
    assert "1 corrected and 1 forgotten" in cli(migrate).out
    del decided["plum/0.png"]
    assert labels("new") == decided | {"plum/1.png": "damson"}
    cli(f"{migrate} --overwrite")
    assert labels("new") == labels()


def test_a_renaming_outlives_the_samples_that_were_renamed(cli, shop, paint):
    cli(LEARN)
    cli("relabel --workdir=w --label=fig --to=plum")
    cli("forget --workdir=w --label=plum")
    cli("migrate --workdir=w --to=new --resolution=2")
    for path in Path("shop/fig").iterdir():
        path.unlink()
    paint("shop/fig/new.png", COLOURS["fig"])
    for directory in ("w", "new"):
        cli(f"learn --data=shop --workdir={directory}")
        assert labels(directory)["fig/new.png"] == "plum"


def test_a_name_that_the_source_has_given_up_is_free_for_a_new_class(cli, shop, paint):
    cli(LEARN)
    cli("forget --workdir=w --paths=fig/0.png")
    cli("relabel --workdir=w --label=fig --to=date")
    shutil.move("shop/fig", "shop/date")
    cli(LEARN)
    Path("shop/fig").mkdir()
    paint("shop/fig/real.png", COLOURS["fig"])
    cli(LEARN)
    assert labels()["fig/real.png"] == "fig"


def test_a_migrated_classifier_keeps_the_decisions_of_the_old_one(cli, shop, paint):
    cli(LEARN)
    decided = decide(cli, "w")
    cli("migrate --workdir=w --to=new --resolution=2")
    paint("shop/kiwi/new.png", COLOURS["kiwi"])
    cli("learn --data=shop --workdir=new")
    assert labels("new") == decided | {"kiwi/new.png": "kiwi_fruit"}


OTHER_SETTINGS = {
    "capacity": 5,
    "resolution": 2,
    "k": 3,
    "metric": "euclidean",
    "eviction": "balanced",
    "memory": "scan",
    "scale": True,
    "exact_match": False,
    "seed": 1,
    "index.block": 64,
    "preprocessing.crop": "centre",
}


@pytest.mark.parametrize("key", OTHER_SETTINGS)
def test_a_setting_is_applied_or_refused(cli, shop, key):
    value, learn = OTHER_SETTINGS[key], f"{LEARN} --method=acm"
    flag = f"--config.{key}={value}"
    cli(learn)
    assert key in cli(f"{learn} {flag}", status=2).err
    assert "no effect" in cli(f"list --workdir=w {flag}", status=2).err
    for _ in range(2):
        cli(f"migrate --workdir=w --to=new {flag}")
        cli(f"{learn} --workdir=fresh {flag}")
    for directory in ("new", "fresh"):
        stored = dict(leaves(json.loads(Path(directory, "config.json").read_text())["config"]))
        assert (
            stored[key]
            == dict(leaves(ACM.load(directory).store.arguments())).get(key, value)
            == value
        )


def test_flags_that_cannot_apply_are_refused(cli, shop, table):
    cli(f"{LEARN} --capacity=10")
    for line in (
        f"{LEARN} --config.embedder.kind=pca",
        f"{LEARN} --config.limit=3",
        "migrate --workdir=w --to=new --split=none",
        "predict --workdir=w shop/kiwi/0.png --config.k=3",
        "learn --data=table.npz --workdir=t --resolution=8",
        "learn --data=table.npz --workdir=t --keep_pictures",
    ):
        cli(line, status=2)
    cli("migrate --workdir=w --to=new --method=acm")
    assert ACM.load("new").capacity == 10


def test_wide_features_are_refused_with_a_flag_that_works(cli):
    np.savez("wide.npz", features=np.eye(4, 10_000), labels=[0, 0, 1, 1])
    assert "--method=acm" in cli("learn --data=wide.npz --workdir=w", status=2).err
    cli("learn --data=wide.npz --workdir=w --method=acm")


def test_learn_scores_the_test_and_validation_rows_that_it_was_never_taught(cli, photos, paint):
    with Path("photos.csv").open("a") as file:
        file.write(f"{paint('v.png', (200, 40, 40))},green,val,1800000000\n")
        file.write(f"{shutil.copy('0.png', 'copy.png')},red,test,1800000001\n")
    out = cli(f"learn {photos} --workdir=w").out
    assert "13 test and validation rows were not learned" in out and "92.3%, 12 of 13" in out
    assert len(labels()) == 78
    assert "92.3%, 12 of 13" in cli("predict --workdir=w --data=photos.csv").err
    assert "Accuracy" not in cli(f"learn {photos} --workdir=w --remember=all").out
    assert (
        len(labels()) == 91 and "Accuracy" not in cli("predict --workdir=w --data=photos.csv").err
    )


def test_a_listing_teaches_the_same_labels(cli, paint):
    names = ["-20C", "=x", "'@y", "'plain", "-5"]
    with Classifier.create("w", "pixels", 4) as classifier:
        classifier.learn([paint(f"{name}.png", (9, 9, 9)) for name in names], names)
    Path("listed.csv").write_text(cli("list --workdir=w --samples").out)
    cli(f"learn --data=listed.csv --workdir=again {SMALL} --label_kind=classes")
    assert labels("again") == labels()


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_table_is_printed_as_utf8_in_any_locale(cli, paint, encoding):
    with Classifier.create("w", "pixels", 4) as classifier:
        classifier.learn(paint("a.png", (9, 9, 9)), "Crème 猫")
    with open("listed.csv", "w", encoding=encoding) as file, contextlib.redirect_stdout(file):
        cli("list --workdir=w")
    assert Path("listed.csv").read_text("utf-8") == "label,samples\nCrème 猫,1\n"


@pytest.mark.parametrize("label", ["x" * 201, "a\x1b[2Jb", "a\x9bb"])
def test_a_new_label_that_cannot_be_shown_is_refused(cli, shop, label):
    Path("odd.csv").write_text(f"path,label\nshop/kiwi/0.png,{label}\n")
    cli("learn --data=odd.csv --workdir=w", status=2)
    assert not Path("w").exists()
    cli(LEARN)
    for line in (
        "learn --data=odd.csv",
        f"relabel --ids=0 --to={label}",
        f"relabel --label=kiwi --to={label}",
    ):
        assert "\x1b" not in cli(f"{line} --workdir=w", status=2).err
    with pytest.raises(InputError, match="The label"):
        Classifier.load("w").learn("shop/kiwi/0.png", label)


def test_a_zip_member_past_the_limit_is_not_inflated(monkeypatch):
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big.png", bytes(100_000))
    monkeypatch.setattr(archives, "MAX_IMAGE_BYTES", 50_000)
    ((name, member),) = archives.list_members(Path("a.zip"))
    monkeypatch.delattr(zlib, "decompressobj")
    with pytest.raises(BrokenImageError, match="past the limit"):
        member.read(name)


def test_a_folder_that_repeats_a_rejected_label_does_not_bring_it_back(cli, shop):
    with Classifier.create("w", "pixels", 4) as classifier:
        classifier.relabel(classifier.learn(["shop/kiwi/0.png"], "kiwi"), "lime")
        classifier.learn("shop/fig/0.png", "plum")
    assert "corrected 1" in cli(LEARN).out
    assert (labels()["shop/kiwi/0.png"], labels()["shop/fig/0.png"]) == ("lime", "fig")


def test_new_photos_follow_classes_that_have_swapped_names(cli, shop, paint):
    cli(LEARN)
    for old, new in (("kiwi", "spare"), ("lime", "kiwi"), ("spare", "lime")):
        cli(f"relabel --workdir=w --label={old} --to={new}")
    for name in ("kiwi", "lime"):
        paint(f"shop/{name}/new.png", COLOURS[name])
    cli(LEARN)
    assert (labels()["kiwi/new.png"], labels()["lime/new.png"]) == ("lime", "kiwi")


def test_an_eviction_never_reaches_a_migration(cli, shop, paint):
    cli(f"{LEARN} --capacity=16")
    cli("migrate --workdir=w --to=new --capacity=0")
    paint("shop/kiwi/new.png", COLOURS["kiwi"])
    cli(LEARN)
    cli("forget --workdir=w --drop_cached")
    cli("migrate --workdir=w --to=new")
    assert (len(labels()), len(labels("new"))) == (16, 17)
