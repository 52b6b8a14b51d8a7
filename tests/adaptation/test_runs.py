"""Runs with `--adapt`, on synthetic pictures and a tiny ViT with random weights."""

import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ocl_jax
from ocl_jax import ACM, Classifier, InputError
from ocl_jax.evaluation.netscore import netscore
from ocl_jax.features.adaptation.training import Training
from ocl_jax.models.adapters import Adapter
from ocl_jax.models.backbone import NetworkBackbone, load_backbone
from tests.adaptation.conftest import TINTS, count_calls, killed
from tests.helpers import flip

# 16 pretrain photos, so that the photos have doubled after 16, 48 and 112 samples.
FLAGS = (
    "--backbone=vit --resolution=12 --memory=scan --k=1 --shift=2 --config.embedder.kind=none "
    "--config.adaptation.start=8 --config.adaptation.steps=3 --config.adaptation.learning_rate=0.05"
)
DOUBLING = f"run --data=photos.csv {FLAGS} --adapt=doubling"
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("vit", "photos")]


@pytest.fixture
def photos(manifest):
    return manifest()


def places(summary):
    return [(each["position"], each["photos"]) for each in summary["adaptations"]]


def predictions(cli, workdir, *columns):
    rows = cli(f"export --workdir={workdir}").rows
    return [[row[column] for column in columns or ["prediction"]] for row in rows]


def test_each_stage_predicts_as_a_plain_loop_behind_its_adapter(cli, summary, monkeypatch):
    adapters, run = [], Training.run
    monkeypatch.setattr(Training, "run", lambda *a: adapters.append(run(*a)) or adapters[-1])
    cli(f"{DOUBLING} --workdir=run")
    assert places(summary("run")) == [(0, 16), (16, 32), (48, 64), (112, 128)]
    assert (
        Adapter.from_bytes(Path("run/adapter.safetensors").read_bytes()).digest
        == adapters[-1].digest
    )

    rows = cli("export --workdir=run").rows
    frozen, labels = load_backbone("vit", resolution=12), [row["label"] for row in rows]
    pixels = np.array([np.asarray(Image.open(row["path"])) for row in rows])
    expected = []
    for adapter, (start, stop) in zip(
        adapters, [(0, 16), (16, 48), (48, 112), (112, 128)], strict=True
    ):
        features = frozen.with_adapter(adapter)(pixels)
        plain = ACM(frozen.width, k=1, scale=False, memory="scan", metric="cosine")
        expected += plain.predict_then_learn(features, labels)[start:stop].tolist()
    assert [row["prediction"] or None for row in rows] == expected


@pytest.mark.parametrize(
    ("flags", "known", "unchanged"),
    [("", 48, 49), ("--delay=10", 48, 59), ("--method=slda", 49, 50), ("--method=hybrid", 47, 48)],
)
def test_no_label_changes_a_prediction_before_it_has_arrived(
    cli, manifest, flags, known, unchanged
):
    following = dict(zip(TINTS, np.roll(list(TINTS), 1), strict=True))
    manifest("other.csv", lambda row, label: following[label] if row >= 16 + known else label)
    cli(f"{DOUBLING} {flags} --workdir=true")
    cli(f"{DOUBLING} {flags} --workdir=other --data=other.csv")
    true, other = (predictions(cli, name) for name in ("true", "other"))
    assert true[:unchanged] == other[:unchanged] and true != other


def test_an_adapter_is_trained_on_the_labels_as_they_were_given(cli, monkeypatch):
    seen = count_calls(monkeypatch, Training, "run", lambda training, *_: training.labels)
    cli(f"{DOUBLING} --label_share=0.5 --label_noise=0.3 --workdir=run")
    given = np.fromfile("run/records/given_labels.bin", "<i4")
    assert seen[-1][8:].tolist() == given[given >= 0][:56].tolist() and len(seen[0]) == 8


def test_a_run_killed_within_adaptations_ends_as_an_unbroken_one(cli, summary):
    line = f"{DOUBLING} --method=hybrid --config.embedder.kind=pca --config.embedder.width=4"
    cli(f"{line} --workdir=whole --cache_dir=other")
    line += " --workdir=broken --config.checkpoint.every_seconds=0"
    training, kill = "ocl_jax.features.adaptation.training:Training", int(signal.SIGKILL)
    stops = [
        (training, "_rates", 2, kill),  # before the first checkpoint
        (training, "_rates", 5, int(signal.SIGTERM)),  # within the second adapter's training
        ("ocl_jax.runs.inputs:Inputs", "fit_embedder", 2, kill),  # the files are of two stages
        ("ocl_jax.learners.knn.base:MemoryLearner", "observe", 2, kill),  # learning the past again
    ]
    assert killed(line, *stops) == [-9, 143, -9, -9]
    with pytest.raises(InputError, match="once it has finished"):
        Classifier.load("broken", read_only=True)
    cli(line)
    assert cli("export --workdir=broken").out == cli("export --workdir=whole").out
    for key in ("retention", "cost", "adaptations", "netscore"):
        assert summary("broken")[key] == summary("whole")[key]
    assert "is whole" in cli("check --workdir=broken").out


@pytest.mark.parametrize("method", ["acm", "ranpac", "er --config.network.kind=mlp"])
def test_limits_at_and_between_adaptations_change_nothing(cli, summary, method):
    line = f"{DOUBLING} --config.replay.batch_size=10 --config.ranpac.width=32 --method={method}"
    cli(f"{line} --workdir=whole")
    for limit in (48, 70, 0):
        cli(f"{line} --workdir=parts --limit={limit} --cache_dir=cache{limit}")
    assert predictions(cli, "parts") == predictions(cli, "whole")
    assert summary("parts")["cost"] == summary("whole")["cost"]


def test_the_costs_count_every_pass_through_the_backbone(cli, summary, monkeypatch):
    embedded = count_calls(monkeypatch, NetworkBackbone, "_extract", lambda _, images: len(images))
    trainings = count_calls(monkeypatch, Training, "run", lambda training, *_: training)
    cli(f"{DOUBLING} --shift=0 --config.probe.points=0 --workdir=run")
    streamed, heads = 16 + 48 + 112 + 128, 16 + 32 + 64 + 128
    assert sum(embedded) == streamed + heads + 32

    found, backbone = summary("run"), load_backbone("vit", resolution=12)
    cost, parts = found["cost"], found["cost_by_part"]
    least = sum(each.flops() for each in trainings) + streamed * backbone.flops
    assert least <= cost["flops"] - parts["learner"]["flops"] < 1.01 * least
    assert (cost["base_updates"], cost["updates"]) == (96, 3 * 96 + streamed)
    adapter = Adapter.from_bytes(Path("run/adapter.safetensors").read_bytes())
    assert parts["adaptation"]["memory_bytes"] == 4 * adapter.parameters + 144 * 12 * 12 * 3
    counts = {key: cost[key] for key in ("parameters", "updates", "memory_bytes")}
    assert found["netscore"] == netscore(100 * found["retention_top5"], **counts)


def test_the_methods_of_a_comparison_share_each_adaptation(cli, summary, monkeypatch):
    trained = count_calls(monkeypatch, Training, "_train")
    line = f"compare --data=photos.csv {FLAGS} --methods=acm,ncm,blind --workdir=all"
    cli(f"{line} --sweep=adapt=first,doubling")
    assert len(trained) == 4
    assert places(summary("all/ncm-adapt=first")) == [(0, 16)]
    acm, ncm = (Path(f"all/{name}-adapt=doubling/adapter.safetensors") for name in ("acm", "ncm"))
    assert acm.read_bytes() == ncm.read_bytes()
    assert not summary("all/blind-adapt=doubling")["adaptations"]


@pytest.mark.parametrize(
    ("flags", "starts"),
    [
        ("--protocol=incremental --adapt=first", [0]),
        ("--protocol=incremental --adapt=first --method=icarl --config.network.kind=mlp", [0]),
        ("--protocol=incremental --adapt=doubling --order=iid --steps=4", [0, 1, 3]),
        ("--order=tasks --adapt=first", [1]),
    ],
)
def test_steps_are_adapted_on_once_they_cannot_be_scored_online(cli, summary, flags, starts):
    cli(f"run --data=photos.csv {FLAGS} --config.icarl.epochs=1 --steps=2 {flags} --workdir=run")
    found = summary("run")
    assert [each[0] for each in places(found)] == [[0, *found["task_ends"]][at] for at in starts]
    assert places(found)[0][1] == found["task_ends"][0]


@pytest.mark.parametrize("method", ["hybrid", "slda"])
def test_a_finished_run_predicts_behind_its_last_adapter(cli, method):
    cli(f"{DOUBLING} --method={method} --workdir=run")
    rows = cli("export --workdir=run --rows=test").rows
    found = ocl_jax.load_learner("run").predict([row["path"] for row in rows])
    assert found.tolist() == [row["prediction"] for row in rows]
    flip("run/adapter.safetensors")
    assert "adapter.safetensors" in cli("check --workdir=run", status=2).out


class Lists(ocl_jax.Learner):
    """Its `start` does not empty it."""

    def __init__(self):
        self.labels = []

    def start(self, task):
        pass

    def observe(self, block):
        self.labels += block.labels.tolist()

    def score(self, block, horizon):
        return ocl_jax.Ranking.of(np.ones((len(block), 4)), np.ones(4, bool))

    def state(self):
        return {"labels": self.labels}

    def restore(self, state):
        self.labels = list(state["labels"])

    def cost(self):
        return ocl_jax.Cost()


def test_a_learner_of_ones_own_begins_each_stage_as_it_was_made():
    config = {"data": "photos.csv", "workdir": "run", "backbone": "vit", "resolution": 12}
    config |= {"adapt": "doubling", "adaptation": {"start": 8, "steps": 1}}
    found = ocl_jax.run(config, learner := Lists())
    assert len(found["adaptations"]) == 4 and len(learner.labels) == 128


def test_a_run_that_never_could_adapt_says_so(cli):
    line = f"{DOUBLING} --protocol=incremental --steps=4 --adapt=first --workdir=run"
    assert "stayed frozen" in cli(line).err


def test_photos_of_the_pretrain_split_that_are_taught_later_are_not_scored(cli):
    cli(f"{DOUBLING} --adapt=first --workdir=run")
    assert "Learned 16 new" in cli("learn --workdir=run --data=photos.csv").out
    assert Classifier.load("run").accuracy is None


def test_a_reader_does_not_follow_a_run_behind_another_adapter(cli):
    cli(f"{DOUBLING} --workdir=run --limit=40")
    reader = Classifier.load("run", read_only=True)
    cli(f"{DOUBLING} --workdir=run")
    with pytest.raises(InputError, match="replaces its memory"):
        reader.refresh()


def test_forgetting_a_photo_of_a_run_drops_the_shared_adapters_that_saw_it(cli):
    cli(f"{DOUBLING} --workdir=run --cache_dir=cache")
    assert "keeps a trace" in cli("forget --workdir=run --ids=20").err
    assert len(list(Path("cache/adapters").iterdir())) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data=synthetic:300:4", "holds features"),
        ("--backbone=pixels", "no weights to adapt"),
        ("--adapt=first --split=none", "needs a pretrain split or a first task"),
        (
            "--protocol=incremental --steps=2 --method=wa --config.network.kind=mlp",
            "Use --adapt=first",
        ),
        ("--adapt=often", "none, first, doubling"),
        ("--config.adaptation.rank=0", "adaptation.rank is 0"),
    ],
)
def test_what_cannot_adapt_is_refused_before_anything_is_written(cli, flags, message):
    assert message in cli(f"{DOUBLING} {flags} --workdir=run", status=2).err
    assert not Path("run").exists()


def test_a_run_does_not_resume_with_another_adaptation(cli):
    cli(f"{DOUBLING} --workdir=run --limit=20")
    assert "adapt was 'doubling'" in cli(f"{DOUBLING} --adapt=none --workdir=run", status=2).err
    assert (
        "adaptation.rank"
        in cli(f"{DOUBLING} --config.adaptation.rank=2 --workdir=run", status=2).err
    )
    Path("run/adapter.safetensors").write_bytes(b"")
    assert "adapter.safetensors is damaged" in cli(f"{DOUBLING} --workdir=run", status=2).err


def test_replay_trains_a_vit_and_class_incremental_methods_refuse_it(cli, summary):
    line = "run --data=photos.csv --backbone=vit --resolution=12 --config.replay.batch_size=4"
    for name, rate in (("still", 0), ("trained", 0.02)):
        cli(f"{line} --method=er --config.er.learning_rate={rate} --workdir={name}")
    assert summary("trained")["learner"]["loss"] < summary("still")["learner"]["loss"]
    refused = cli(f"{line} --method=der --protocol=incremental --steps=2 --workdir=der", status=2)
    assert "only ResNets" in refused.err
