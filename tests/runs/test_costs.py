"""Every method's cost is counted by one rule."""

import math

import numpy as np
import pytest

import ocl_jax
from ocl_jax import Cost, Hybrid, check_learner
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners.base import Task
from tests.evaluation.test_rules import Means

SMALL = "--config.network.widths=8 --config.replay.batch_size=10 --config.base.epochs=1"


@pytest.mark.parametrize(
    ("method", "parameters", "other_numbers"),
    [
        ("acm", 400 * 12, 0),
        ("ncm", 8 * 12, 8),
        ("slda", 8 * 12 + 12 * 12, 8 + 12),
        ("er", 13 * 8 + 9 * 8, 400 * 12),
    ],
)
def test_a_stored_number_is_four_bytes(cli, table, summary, method, parameters, other_numbers):
    cli(f"run {table.flags} {SMALL} --workdir=w --method={method}")
    cost = summary("w")["cost"]
    assert cost["parameters"] == parameters
    assert cost["memory_bytes"] == 4 * (parameters + other_numbers)


@pytest.mark.parametrize(
    ("flags", "updates", "base_updates"),
    [
        ("--method=hybrid", 400, 0),
        ("--method=blind", 400, 0),
        ("--method=acm --label_share=0.5", 200, 0),
        ("--method=ncm --protocol=incremental --order=time", 400, 100),
        ("--method=acm_base --protocol=incremental --order=time", 400, 100),
    ],
)
def test_a_sample_learned_is_an_update(cli, table, summary, flags, updates, base_updates):
    cli(f"run {table.flags} {SMALL} --workdir=w {flags}")
    found = summary("w")
    cost = found["cost"]
    assert (cost["updates"], cost["base_updates"]) == (updates, base_updates)
    product = cost["parameters"] * updates * cost["memory_bytes"]
    expected = 20 * math.log((100 * found["retention_top5"]) ** 2 / product ** (1 / 8))
    assert found["netscore"] == pytest.approx(expected) and not found["netscore_clamped"]


@pytest.mark.parametrize("capacity", [0, 100, 200])
def test_hybrids_peak_and_total_never_fall_as_the_ridge_hands_over(capacity):
    rng = np.random.default_rng(0)
    stream = ArrayStream(rng.normal(size=(400, 16)).astype(np.float32), rng.integers(3, size=400))
    hybrid, costs = Hybrid(memory="scan", capacity=capacity), []
    hybrid.start(Task(range(3), (16,), stream))
    for position in range(400):
        hybrid.observe(stream.read(np.array([position])))
        costs.append([hybrid.cost().memory_bytes, hybrid.cost().flops])
    assert (np.diff(costs, axis=0) >= 0).all()


@pytest.mark.parametrize("name", ["memory_bytes", "flops"])
def test_check_learner_finds_a_count_that_falls(name):
    class Shrinking(Means):
        def cost(self):
            classes = int(self.sums.any(axis=1).sum())
            return Cost(**{"memory_bytes": 1, name: 10 if classes < 3 else 5})

    with pytest.raises(AssertionError, match=f"Metered: {name} fell"):
        check_learner(Shrinking)


@pytest.mark.slow
def test_a_feature_file_carries_its_backbones_name_and_cost(cli, photos, table, summary):
    flags = "--data=photos.csv --backbone=resnet18 --resolution=32"
    flags += " --config.preprocessing.normalise=false"
    cli(f"run {flags} --workdir=photos --method=ncm")
    for out in ("features.npz", "shards"):
        cli(f"extract {flags} --out={out}")
        cli(f"run --data={out} --workdir=of_{out} --method=ncm")
        for key in ("backbone", "preprocessing", "cost", "netscore"):
            assert summary(f"of_{out}")[key] == summary("photos")[key]
    assert summary("photos")["preprocessing"]["normalise"] is False
    assert summary("photos")["cost_by_part"]["backbone"]["parameters"] == 11_176_512
    assert ocl_jax.load_results("of_shards")[0]["config.backbone"] == "resnet18"
    cli(f"run {table.flags} --workdir=unknown --method=ncm")
    (record,) = ocl_jax.load_results("unknown")
    assert (record["backbone"], record["config.backbone"]) == (None, "")
