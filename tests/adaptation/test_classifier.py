"""`adapt`, on synthetic pictures and a tiny ViT with random weights."""

import copy
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from ocl_jax import Classifier, InputError
from ocl_jax.classifier import adapting
from ocl_jax.classifier.migration import Migration
from ocl_jax.features.adaptation.training import Training
from ocl_jax.memory.hashes import hash_bytes
from ocl_jax.models.adapters import Adapter
from tests.adaptation.conftest import count_calls, killed, tinted
from tests.helpers import flip, stored_in
from tests.models.test_pretrained import edit_weights

pytestmark = pytest.mark.slow

HAS_GAINED = adapting.Trial.has_gained
ADAPT = "adapt --workdir=source --to=new"


@pytest.fixture
def source(cli, vit, manifest, monkeypatch):
    """An ACM that was taught 144 pictures. Random weights gain by luck, so any adapter is kept."""
    monkeypatch.setattr(adapting.Trial, "has_gained", True)
    settings = "--backbone=vit --resolution=12 --method=acm --config.k=1"
    cli(f"learn --workdir=source --data={manifest()} {settings}")
    return Classifier.load("source")


def contents(classifier):
    return {sample.path: sample.label for sample in classifier.samples()}


def adapter_in(folder):
    return Adapter.from_bytes(Path(folder, "adapter.safetensors").read_bytes())


def hash_of(path):
    return hash_bytes(Path(path).read_bytes())


def test_adapting_gains_on_new_digits_and_a_later_class_needs_one_photo():
    digits = load_digits()
    pictures, labels = (15 * digits.images).astype(np.uint8)[..., None].repeat(3, 3), digits.target
    known, nines = np.flatnonzero(labels < 9), pictures[labels == 9]
    taught, unseen = known[:300], known[-300:]
    with Classifier.create("source", "dinov2_small", 28, keep_pictures=True) as source:
        source.learn(pictures[taught], labels[taught])
    with source.adapt("new") as new:
        frozen, adapted = (
            each.predict(pictures[unseen]) == labels[unseen] for each in (source, new)
        )
        assert new.trial.has_gained and adapted.mean() > frozen.mean() + 0.03
        assert (new.predict(pictures[taught]) == labels[taught]).all()
        new.learn(nines[0], 9)
        assert new.predict(nines[0] + 1).tolist() == [9]


def test_the_command_prints_its_trial_and_leaves_the_source_as_it_was(cli, source):
    before = stored_in("source")
    printed = cli(ADAPT).out
    new = Classifier.load("new")
    assert stored_in("source") == before and not Path("new/records/adapting").exists()
    assert f"{new.trial.before:.1%} with the frozen backbone, and {new.trial.after:.1%}" in printed
    assert new.trial.trained_on == 144 - 29 and 20 < new.trial.held_out <= 29
    assert len(adapter_in("new").photos) == new.trial.trained_on
    assert new.score.scored == 29  # the others would flatter the running accuracy
    taught = contents(source)
    assert contents(new) == taught and new.predict(list(taught)).tolist() == list(taught.values())


@pytest.mark.parametrize(
    ("tested", "gained", "is_kept"),
    [(30, -1, False), (30, 1, False), (30, 2, True), (200, 0, False), (200, 1, True)],
)
def test_among_few_photos_one_more_is_no_gain(tested, gained, is_kept):
    assert adapting.Trial(800, tested, 20 / tested, (20 + gained) / tested).has_gained == is_kept


def test_without_a_gain_the_new_classifier_is_frozen(cli, source, monkeypatch):
    monkeypatch.setattr(adapting.Trial, "has_gained", HAS_GAINED)
    still = {"learning_rate": 0.0, "momentum": 0.9, "weight_decay": 0.0}
    monkeypatch.setattr(Training, "_rates", lambda *_: still)
    assert "stays frozen" in cli(ADAPT).out
    new = Classifier.load("new")
    assert not new.trial.has_gained and not Path("new/adapter.safetensors").exists()
    assert new.trial.before == new.trial.after and contents(new) == contents(source)
    np.testing.assert_array_equal(*(each.encode("0.png").embeddings for each in (new, source)))


@pytest.mark.parametrize("labels", [[], ["red"] * 3, ["red", "green", "blue"]])
def test_too_few_photos_are_carried_over_untrained(vit, labels, monkeypatch):
    monkeypatch.setattr(Training, "run", pytest.fail)
    rng = np.random.default_rng(0)
    with Classifier.create("source", str(vit), 12, keep_pictures=True) as source:
        source.learn([tinted(label, rng) for label in labels], labels)
    new = source.adapt("new")
    assert "stays frozen" in str(new.trial) and new.classes() == source.classes()


def test_near_copies_are_held_out_together_and_no_class_whole():
    rng = np.random.default_rng(0)
    burst_of = np.append(np.repeat(np.arange(60), 4), [59] * 160)  # the last is too long
    features = rng.normal(size=(60, 128))[burst_of] + 0.05 * rng.normal(size=(400, 128))
    codes = np.where(burst_of < 20, burst_of, 20 + burst_of % 4)  # twenty classes are one burst
    trained, tested = adapting._split(features, codes, seed=0)
    assert len(trained) == 320 and len(tested) == len(set(burst_of[tested])) == 20
    assert not set(burst_of[tested]) & set(burst_of[trained]) and set(codes[trained]) == set(codes)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(adapting, "_read"), (Training, "_train"), (Migration, "_pictures_at")],
)
def test_what_the_source_is_told_meanwhile_is_carried_over(cli, source, monkeypatch, owner, name):
    gone, original, calls = [3, 100, 140], getattr(owner, name), iter(range(10**6))
    with source:
        source.keep_pictures()

    def meanwhile(*arguments):
        if not next(calls):
            with source:
                source.forget(gone)
                source.relabel([5], "other")
                source.learn("170.png", "late")
        return original(*arguments)

    monkeypatch.setattr(owner, name, meanwhile)
    done, new = cli(ADAPT), Classifier.load("new")
    assert contents(new) == contents(source) and len(new) == 142
    assert {"other", "late"} < set(new.classes()) and "140.png" not in contents(new)
    has_trace = np.isin([hash_of(f"{row}.png") for row in gone], adapter_in("new").photos).any()
    assert ("keeps a trace" in done.err) == has_trace == (name != "_read")


def test_a_killed_adaptation_goes_on_from_its_step_though_the_source_grows(
    cli, source, monkeypatch
):
    cli("adapt --workdir=source --to=whole")
    line = f"{ADAPT} --config.checkpoint.every_seconds=0"
    training = "ocl_jax.features.adaptation.training:Training"
    assert killed(line, (training, "_rates", 21, int(signal.SIGKILL))) == [-9]
    with source:
        source.learn("170.png", "late")
    steps = count_calls(monkeypatch, Training, "_rates", lambda _, done: done)
    cli(line)
    assert steps[0] == 20 and adapter_in("new").digest == adapter_in("whole").digest
    assert contents(Classifier.load("new")) == contents(source)

    steps.clear()
    again = cli(line)
    assert "0 new samples" in again.out and "To train anew" in again.err and not steps


def test_adapting_again_starts_from_the_original_weights_and_drops_the_trace(cli, source):
    seen = set(source.adapt("first")._encoder.adapter.photos.tolist())
    path = next(each.path for each in source.samples() if hash_of(each.path) in seen)
    forgot = cli(f"forget --workdir=first --paths={path}")
    assert "keeps a trace" in forgot.err
    assert "adapter" not in cli(f"forget --workdir=source --paths={path}").err

    assert "trace" not in cli("adapt --workdir=first --to=again").err
    cli(ADAPT)
    assert adapter_in("again").digest == adapter_in("new").digest != adapter_in("first").digest


def test_the_adapter_goes_with_copies_and_is_checked(cli, source):
    new = source.adapt("new")
    new.save("copy", weights=True)
    cli("migrate --workdir=new --to=hybrid --method=hybrid")
    assert "does not fit" in cli("migrate --workdir=new --to=larger --resolution=16").err
    assert not Path("larger/adapter.safetensors").exists()
    cli("migrate --workdir=new --to=named --backbone=vit --resolution=12")
    cli("migrate --workdir=new --to=half --precision=half")
    assert Path("named/adapter.safetensors").exists() and Path("half/adapter.safetensors").exists()

    flip("new/adapter.safetensors")
    with pytest.raises(InputError, match=r"adapter\.safetensors is damaged"):
        Classifier.load("new")
    assert "adapter.safetensors" in cli("check --workdir=new", status=2).out
    cli("check --workdir=new --salvage=salvaged")
    expected = new.encode("170.png").embeddings
    assert np.abs(expected - source.encode("170.png").embeddings).max() > 0.01
    for other in (copy.deepcopy(new), *map(Classifier.load, ("hybrid", "salvaged"))):
        np.testing.assert_array_equal(other.encode("170.png").embeddings, expected)
    shutil.rmtree("vit")
    np.testing.assert_array_equal(Classifier.load("copy").encode("170.png").embeddings, expected)
    assert "is whole" in cli("check --workdir=copy").out


@pytest.mark.parametrize("command", ["adapt", "migrate --method=hybrid"])
def test_the_new_classifier_has_the_weights_that_the_old_one_holds(cli, source, vit, command):
    source.adapt("adapted").save("copy", weights=True)
    edit_weights(vit, lambda tensors: {name: 2 * each for name, each in tensors.items()})
    cli(f"{command} --workdir=copy --to=new")
    old, new = (Classifier.load(name).encode("170.png").embeddings for name in ("copy", "new"))
    np.testing.assert_array_equal(new, old)
    assert "is whole" in cli("check --workdir=new").out


def test_cached_features_of_the_frozen_backbone_are_not_taken_for_adapted_ones(cli, source):
    new = source.adapt("new")
    cli("learn --workdir=new --data=photos.csv --remember=all")
    new.refresh()
    (nearest,) = new.explain("170.png", neighbours=1)[0].neighbours
    assert (nearest.path, nearest.similarity) == ("170.png", pytest.approx(1, abs=2e-3))
    pixels = np.asarray(Image.open("170.png"))  # the same pixels, under another hash
    assert new.explain(pixels)[0].neighbours[0].path == "170.png"


def test_missing_photos_are_treated_as_migrate_does(cli, source):
    Path("moved").mkdir()
    Path("7.png").rename("moved/seven.png")
    assert "--skip_missing" in cli(ADAPT, status=2).err and not Path("new").exists()
    assert "7.png" in cli(f"{ADAPT} --skip_missing").out and len(Classifier.load("new")) == 143
    assert len(source.adapt("new", data="moved")) == 144


def test_what_cannot_be_adapted_is_refused_before_any_training(cli, source, monkeypatch):
    monkeypatch.setattr(Training, "run", pytest.fail)
    cli("learn --workdir=rows --data=synthetic:50:4")
    cli("learn --workdir=pixels --data=photos.csv --backbone=pixels --resolution=4")
    cli("migrate --workdir=source --to=migrated")
    Path("used").mkdir()
    Path("used/adapter.safetensors").write_text("someone's own")
    for workdir, to, message in [
        ("rows", "new", "holds features"),
        ("pixels", "new", "no weights to adapt"),
        ("source", "source", "holds another classifier"),
        ("source", "migrated", "made by `migrate`"),
        ("source", "used", "would write over it"),
    ]:
        assert message in cli(f"adapt --workdir={workdir} --to={to}", status=2).err
    assert not Path("new").exists()
