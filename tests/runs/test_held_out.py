"""Validation and test rows are never learned, and tuning never reads the test rows."""

import json
from pathlib import Path

import numpy as np
import pytest

import ocl_jax
from data_pipelines.load import load
from tests.helpers import store_as_version_1

RNG = np.random.default_rng(0)
LABELS = RNG.integers(5, size=400)
FEATURES = np.float32(RNG.normal(size=(5, 20))[LABELS] + 2 * RNG.normal(size=(400, 20)))
SPLIT = np.repeat(["train", "val", "test"], [200, 100, 100])
TUNE = "tune --methods=acm --sweep=k=1,16"


@pytest.fixture(autouse=True)
def marked(in_a_scratch_folder, monkeypatch):
    monkeypatch.setattr("ocl_jax.cli.comparing._show", lambda *arguments: None)
    np.savez("marked.npz", features=FEATURES, labels=LABELS, split=SPLIT)
    Path("shards").mkdir()
    arrays = {}
    for name in ("train", "val", "test"):
        np.savez(f"shards/{name}.npz", x=FEATURES[name == SPLIT], y=LABELS[name == SPLIT])
        arrays |= {f"X_{name}": FEATURES[name == SPLIT], f"y_{name}": LABELS[name == SPLIT]}
    np.savez("keras.npz", **arrays)


def scored_rows(cli, workdir):
    return [int(row["row"]) for row in cli(f"export --workdir={workdir} --rows=test").rows]


@pytest.mark.parametrize("data", ["marked.npz", "shards", "keras.npz"])
@pytest.mark.parametrize("flags", ["", "--order=tasks", "--protocol=incremental"])
def test_only_the_train_rows_are_learned(cli, summary, data, flags):
    cli(f"run --data={data} --workdir=w --method=ncm {flags}")
    found = summary("w")
    assert (found["samples"], found["data"]["test_samples"]) == (200, 100)
    assert found["embedder"] == "none"


def test_a_shard_of_no_split_beside_a_test_shard_is_refused(cli):
    Path("shards/train.npz").rename("shards/photos.npz")
    assert "photos.npz: its name gives no split" in cli("inspect --data=shards", status=2).err


def test_remembering_all_takes_the_validation_rows_too(cli):
    cli("run --data=marked.npz --workdir=w --remember=all")
    assert len(ocl_jax.ACM.load("w")) == 400


def test_extract_keeps_them_apart(cli, photos):
    manifest = Path("photos.csv")
    manifest.write_text(manifest.read_text().replace("pretrain", "val"))
    cli(f"extract {photos} --out=features.npz")
    assert load("features.npz").splits["validation"].tolist() == list(range(12))


def test_a_run_that_began_by_learning_them_goes_on(cli, summary):
    command = "run --data=marked.npz --workdir=w --method=ncm --order=tasks"
    cli(command, "--limit=64", "--validation_rows=pretrain", "--config.scale=true")
    setup = json.loads(Path("w/config.json").read_text())
    del setup["config"]["dataset"]["validation_rows"]
    Path("w/config.json").write_text(json.dumps(setup))
    store_as_version_1("w")
    cli(command, "--config.metric=cosine")
    assert summary("w")["samples"] == 300 and summary("w")["scale"]


def test_tuning_scores_the_datas_own_validation_rows_and_reads_no_test_row(cli, summary):
    unreadable = np.where((SPLIT == "test")[:, None], np.nan, FEATURES)
    np.savez("marked.npz", features=unreadable, labels=LABELS, split=SPLIT)
    best = cli(f"{TUNE} --data=marked.npz --workdir=w").out
    assert scored_rows(cli, "w/acm-k=1") == list(range(200, 300))
    accuracies = {}
    for k in (1, 16):
        acm = ocl_jax.ACM(20, k, scale=False)
        acm.learn(FEATURES[:200], LABELS[:200])
        accuracies[k] = (acm.predict(FEATURES[200:300]) == LABELS[200:300]).mean()
        assert summary(f"w/acm-k={k}")["retention"] == accuracies[k]
    assert f"--config.k={max(accuracies, key=accuracies.get)}\n" in best


def test_a_share_comes_from_the_stream_in_whole_groups_whatever_the_order(cli, summary):
    groups, split = np.arange(400) // 4, np.where(SPLIT == "val", "train", SPLIT)
    np.savez("bursts.npz", features=FEATURES, labels=LABELS, split=split, group=groups)
    cli(f"{TUNE} --data=bursts.npz --workdir=a")
    cli(f"{TUNE} --data=bursts.npz --workdir=b --order=tasks --validation=0.2")
    rows = scored_rows(cli, "a/acm-k=1")
    assert rows == sorted(scored_rows(cli, "b/acm-k=1")) and max(rows) < 300
    assert (len(rows), len(set(groups[rows])), summary("a/acm-k=1")["samples"]) == (60, 15, 240)
    assert "a share" in cli(f"{TUNE} --data=bursts.npz --workdir=c --validation=20", status=2).err


def test_validation_rows_that_serve_as_the_test_split_are_not_tuned_on(cli):
    Path("shards/test.npz").unlink()
    cli(f"{TUNE} --data=shards --workdir=w")
    assert max(scored_rows(cli, "w/acm-k=1")) < 200
