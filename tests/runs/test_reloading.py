"""A finished run's learner predicts again what `export` says that it did."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import ocl_jax
from ocl_jax import InputError, functional, load_learner
from tests.helpers import stored_in

SMALL = "--config.network.widths=8 --config.replay.batch_size=16 --config.icarl.epochs=1"
RESNET = "--config.network.kind=small_resnet --config.network.blocks=1 --resolution=8"
STEPS = "--protocol=incremental --steps=3"


def exported(cli):
    return cli("export --workdir=w --rows=test").rows


@pytest.mark.parametrize(
    "flags",
    [
        "--method=hybrid",
        "--method=slda --config.embedder.kind=pca",
        "--method=gdumb",
        "--method=mir --limit=100",
        "--method=er --delay=5 --label_share=0.5",
        f"--method=icarl {STEPS}",
        f"--method=acm_base {STEPS}",
    ],
)
def test_on_features(cli, table, flags):
    cli(f"run --data=table.npz {SMALL} --workdir=w {flags}")
    rows, before = exported(cli), stored_in("w")
    features = table.arrays["features"][[int(row["row"]) for row in rows]]
    labels, scores = load_learner("w").best(features)
    assert labels == [int(row["prediction"]) for row in rows]
    np.testing.assert_allclose(scores, [float(row["score"]) for row in rows], 1e-4, 1e-5)
    assert stored_in("w") == before


@pytest.mark.parametrize(
    "flags", ["--method=ncm", pytest.param(f"--method=er {RESNET}", marks=pytest.mark.slow)]
)
def test_on_photos_and_from_the_command_line(cli, photos, flags):
    cli(f"run {photos} {SMALL} --workdir=w {flags}")
    expected = {row["path"]: row["prediction"].removeprefix("'") for row in exported(cli)}
    assert list(expected) == [f"{row}.png" for row in range(78, 90)]
    assert load_learner("w").predict(list(expected)).tolist() == list(expected.values())
    assert cli("predict --workdir=w 80.png").out.startswith(f"80.png: {expected['80.png']} (score")
    Path("0.png").write_bytes(b"broken")
    found = cli("predict --workdir=w --data=photos.csv")
    labels = {row["path"]: row["label"].removeprefix("'") for row in found.rows}
    assert expected.items() <= labels.items() and not labels["0.png"] and "0.png" in found.err
    assert "acm or hybrid" in cli("predict --workdir=w 80.png --max_novelty=0.5", status=2).err


def test_an_incremental_run_exports_each_steps_predictions(cli, table, summary):
    cli(f"run --data=table.npz --workdir=w --method=ncm {STEPS}")
    rows = cli("export --workdir=w").rows
    for done, accuracies in enumerate(summary("w")["accuracy_matrix"], 1):
        for step, accuracy in enumerate(accuracies, 1):
            own = [row for row in rows if row["step"] == str(step)]
            hits = np.mean([row[f"after_step_{done}"] == row["label"] for row in own])
            assert hits == (accuracy or 0)
    assert "--rows=test" in cli("export --workdir=w --rows=stream", status=2).err


def test_forgetting_a_test_photo_erases_its_path(cli, photos):
    cli(f"run {photos} --workdir=w --remember=all")
    with ocl_jax.Classifier.load("w") as classifier:
        classifier.forget([each.id for each in classifier.samples() if each.path == "80.png"])
    assert b"80.png" not in stored_in("w") and [row["path"] for row in exported(cli)][2] == ""


@pytest.mark.parametrize("method", ["arf"])
def test_a_learner_that_learns_again_asks_for_its_arrays(cli, table, method):
    data = {name: rows[450:] for name, rows in table.arrays.items()}
    ocl_jax.run({"data": data, "workdir": "w", "method": method})
    for wrong in (None, table.arrays):
        with pytest.raises(InputError, match="give load_learner the data"):
            load_learner("w", data=wrong)
    found = load_learner("w", data=data).predict(data["features"][50:])
    assert found.tolist() == [int(row["prediction"]) for row in exported(cli)]


def test_an_object_is_trained_by_a_finished_run_and_by_loading(cli, table):
    config, test = {"data": table.arrays, "workdir": "w"}, table.arrays["features"][500:]
    first, second, third = (functional.as_learner(functional.slda) for _ in range(3))
    for learner in (first, second):
        ocl_jax.run(config, learner)
    assert second.cost() == first.cost() and second.cost().flops
    found = load_learner("w", third).predict(test)
    assert found.tolist() == [int(row["prediction"]) for row in exported(cli)]


@pytest.mark.parametrize("key", ["method", "base"])
def test_no_code_is_imported_on_a_work_directorys_word(cli, table, key):
    Path("unwanted.py").write_text("from ocl_jax.functional import ncm")
    cli(f"run --data=table.npz {SMALL} --workdir=w --method=base {STEPS}")
    setup = json.loads(Path("w/config.json").read_text())
    (setup["config"] if key == "method" else setup["config"]["base"])["method"] = "unwanted:ncm"
    Path("w/config.json").write_text(json.dumps(setup))
    assert "unwanted:ncm" in cli("predict --workdir=w --data=table.npz", status=2).err
    assert "unwanted" not in sys.modules


def test_a_users_method_is_loaded_by_its_name(cli, table):
    Path("own_means.py").write_text("from ocl_jax.functional import ncm")
    cli("run --data=table.npz --workdir=w --method=own_means:ncm")
    rows = cli("predict --workdir=w --data=table.npz --method=own_means:ncm").rows
    assert [row["label"] for row in rows[500:]] == [row["prediction"] for row in exported(cli)]
