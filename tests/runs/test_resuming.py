"""A launch never passes off an old result as that of something else."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import ocl_jax
from data_pipelines.base.errors import InputError
from ocl_jax.config import complete, leaves
from ocl_jax.runs.run import run_method
from ocl_jax.workdir import fingerprint, user_code
from tests.helpers import store_as_version_1
from tests.models.test_backbone import weights_of
from tests.runs.test_run import LastLabel

MANUAL = (Path(__file__).parents[2] / "docs/commands.md").read_text()
SMALL = {"data": "table.npz", "embedder": {"kind": "none"}, "network": {"widths": "8"}}
FAMILIES = {
    "acm": {"limit": 64, "memory": "exact"},
    "ncm": {"limit": 64},
    "finetune": {"limit": 64},
    "wa": {"limit": 1, "protocol": "incremental", "wa": {"epochs": 1}},
}


def launch(learner=None, **settings):
    return run_method(complete({"workdir": "w", **settings}), learner)


def another(value):
    return not value if isinstance(value, bool) else value + ("x" if isinstance(value, str) else 1)


def with_key(config, key, value):
    first, _, rest = key.partition(".")
    return {**config, first: with_key(config[first], rest, value) if rest else value}


@pytest.mark.slow
@pytest.mark.parametrize("method", FAMILIES)
def test_every_key_is_refused_or_harmless(table, method):
    launch(method=method, **SMALL, **FAMILIES[method])
    stored = json.loads(Path("w/config.json").read_text())["config"]
    listed, unlisted = (*fingerprint.HARMLESS_KEYS, *fingerprint.CONTENT_KEYS), {}
    for key, value in leaves(stored):
        changed = "slda" if key == "method" else another(value)
        if refusals := fingerprint.config_differences(stored, with_key(stored, key, changed)):
            assert refusals[0].startswith(f"{key} was")
        elif not {key, key.partition(".")[0]} & set(listed):
            unlisted[key] = changed
    assert all(f"`{key}`" in MANUAL for key in listed)

    # The rest may only be other methods' keys: a new run with all of them changed is the same.
    harmless = {"cache_dir": "c", "max_broken": 0.5, "deterministic": False, "precision": "half"}
    changes = unlisted | harmless | {"checkpoint.every_seconds": 0.0, "workdir": "changed"}
    for key, value in changes.items():
        stored = with_key(stored, key, value)
    config = ocl_jax.default_config()
    with config.unlocked():
        config.update(stored)
    run_method(config)
    for name in ("stream.bin", "test.npz"):
        old, new = (Path(folder, "records", name) for folder in ("w", "changed"))
        if name == "test.npz":
            assert np.load(old)["records"].tobytes() == np.load(new)["records"].tobytes()
        elif old.exists():
            assert old.read_bytes() == new.read_bytes()


class OnImages(LastLabel):
    inputs = "images"


def test_the_backbone_of_a_learner_of_images_may_not_change(photos, tmp_path):
    def again(backbone, workdir="w"):
        return launch(
            OnImages(), data="photos.csv", backbone=backbone, resolution=8, workdir=workdir
        )

    again("pixels")
    before = Path("w/config.json").read_text()
    with pytest.raises(InputError, match="backbone was 'pixels' and is 'grey_pixels'"):
        again("grey_pixels")
    assert Path("w/config.json").read_text() == before

    # A run that stored no more than the name.
    store_as_version_1("w")
    again("pixels")
    with pytest.raises(InputError, match="backbone was"):
        again("grey_pixels")

    weights = Path(weights_of("transformers_resnet", tmp_path))
    again(str(weights), "own")
    moved = weights.rename(weights.with_name("moved.safetensors"))
    again(str(moved), "own")
    content = bytearray(moved.read_bytes())
    content[-4] ^= 1
    moved.write_bytes(content)
    with pytest.raises(InputError, match="the weights changed"):
        again(str(moved), "own")


@pytest.mark.slow
def test_auto_precision_stays_what_it_first_came_to(cli, photos, tmp_path):
    weights = weights_of("transformers_resnet", tmp_path)
    run = f"run --data=photos.csv --backbone={weights} --resolution=8 --workdir=w"
    run += " --config.embedder.kind=none --memory=exact"
    cli(f"{run} --precision=half --limit=20")  # as `auto` is on an accelerator
    cli(f"{run} --limit=40")
    assert (
        "precision was 'half' and is 'float32'" in cli(f"{run} --precision=float32", status=2).err
    )
    assert len(list(tmp_path.glob("cache/ocl-jax/features-*"))) == 1
    assert list(ocl_jax.Classifier.load("w").predict(["12.png", "14.png"])) == ["red", "green"]


def test_an_edited_learner_is_refused_and_a_finished_run_is_told_of(cli, table, monkeypatch):
    source = "from tests.runs.test_run import LastLabel\nclass Mine(LastLabel):\n    rate = 1\n"
    Path("edited.py").write_text(source)
    monkeypatch.setattr(sys, "path", list(sys.path))
    run = f"run {table.flags} --workdir=w --method=edited:Mine"
    assert "already finished" not in cli(run).err
    said = cli(run).err
    assert "already finished" in said and "source" not in said
    Path("edited.py").write_text(source.replace("1", "2"))
    assert "its source file has changed" in cli(run, status=2).err
    del sys.modules["edited"]


def test_a_class_without_a_file_resumes_with_a_warning(table, caplog):
    names = {"__name__": "notebook", "LastLabel": LastLabel}
    exec("class Mine(LastLabel): pass", names)
    launch(names["Mine"](), **SMALL, limit=64)
    assert "cannot be compared" not in caplog.text
    assert launch(names["Mine"](), **SMALL)["samples"] > 64
    assert "cannot be compared" in caplog.text


def keep_weights(network, state, incoming, replayed, settings):
    return state, {"loss": 0.0}


def test_a_replay_learner_that_is_made_again_resumes_without_a_warning(table, caplog):
    def make(rate):
        method = ocl_jax.replay.ReplayMethod(update=keep_weights, settings={"learning_rate": rate})
        return ocl_jax.replay.learner(method, network={"widths": "8"})

    launch(make(0.1), **SMALL, limit=64)
    launch(make(0.1), **SMALL, limit=128)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    launch(make(0.2), **SMALL, limit=192)
    assert "settings.learning_rate" in caplog.text


def test_a_key_that_the_learner_behind_a_base_network_never_reads_may_change():
    stored = complete({"method": "base", "base.method": "slda"}).to_dict()
    assert not fingerprint.config_differences(stored, with_key(stored, "er.learning_rate", 1.0))
    assert fingerprint.config_differences(stored, with_key(stored, "slda.period", 1))


class WithArguments(LastLabel):
    def __init__(self, rate=0.1, optimiser=None):
        self.rate, self.optimiser, self.last = rate, optimiser, -1


def test_an_objects_arguments_are_part_of_its_run(table):
    learner = WithArguments()
    first = launch(learner, **SMALL)
    assert launch(learner, **SMALL) == first  # its own state is no argument
    with pytest.raises(InputError, match=r"rate was 0\.1 and is 0\.2"):
        launch(WithArguments(0.2), **SMALL)
    a, b = (user_code.arguments_of(WithArguments(1, {"layers": (1, x)})) for x in (0.1, 0.2))
    assert (a["optimiser.layers.1"], b["optimiser.layers.1"]) == (0.1, 0.2)

    launch(ocl_jax.ACM(k=1), **SMALL, workdir="acm", limit=64)
    with pytest.raises(InputError, match="k was 1 and is 3"):
        launch(ocl_jax.ACM(k=3), **SMALL, workdir="acm")


def test_a_run_from_before_an_automatic_setting_keeps_its_own(table):
    """Release 0.1.0 stored a centre crop and no metric, and was cosine on any table."""
    settings = {"data": "table.npz", "embedder.kind": "none"}
    launch(**settings, **{"preprocessing.crop": "centre"}, metric="cosine", limit=64)
    store_as_version_1("w")
    launch(**settings)
    launch(**settings, workdir="new")
    metrics = [ocl_jax.ACM.load(name, read_only=True).metric for name in ("w", "new")]
    assert metrics == ["cosine", "euclidean"]
