"""Euclidean distance, a capacity, and changing labels, against plain loops."""

import inspect

import numpy as np
import pytest

from ocl_jax import ACM, Hybrid, check_learner
from ocl_jax.config import complete
from ocl_jax.runs.run import run_method
from tests.helpers import snapshot_of

RNG = np.random.default_rng(0)
LABELS = np.minimum(RNG.geometric(0.4, 2000) - 1, 4)
FEATURES = (RNG.normal(size=(5, 8))[LABELS] + RNG.normal(size=(2000, 8))).astype(np.float32)


def living(memory):
    return snapshot_of(memory).log.living(0)


@pytest.mark.parametrize("memory", ["exact", "hnsw", "ivf", "scan"])
def test_euclidean_neighbours_equal_brute_force(memory):
    acm = ACM(8, 1, False, memory, metric="euclidean", index={"ivf_exact_until": 512})
    acm.learn(FEATURES[:1900], LABELS[:1900])
    stored = FEATURES[:1900].astype(np.float16).astype(float)
    squares = np.square(FEATURES[1900:, None] - stored).sum(axis=2)
    ids, similarities = acm.neighbours(FEATURES[1900:], 3)
    assert (ids == np.argsort(squares, axis=1)[:, :3]).mean() > 0.98
    np.testing.assert_allclose(similarities, 1 - np.take_along_axis(squares, ids, 1) / 2, atol=1e-4)
    with pytest.raises(ValueError, match="Turn scale on"):
        acm.learn(np.full(8, 1e5), 0)


@pytest.mark.parametrize("kind", [ACM, Hybrid])
def test_distance_tells_two_rings_apart_in_any_units(kind):
    angles, rings = RNG.uniform(0, 7, 600), RNG.integers(2, size=600)
    points = np.column_stack([np.cos(angles), np.sin(angles)]) * (1 + rings[:, None])
    points = points * [1e6, 1] + 0.05 * RNG.normal(size=(600, 2))
    assert (kind(2, metric="euclidean").predict_then_learn(points, rings) == rings)[
        100:
    ].mean() > 0.98


def test_a_small_capacity_is_a_sliding_window():
    unit = FEATURES / np.linalg.norm(FEATURES, axis=1, keepdims=True)
    windows = [np.arange(max(t - 20, 0), t) for t in range(1, 300)]
    expected = [LABELS[ids[(unit[ids] @ unit[ids[-1] + 1]).argmax()]] for ids in windows]
    acm = ACM(8, 1, False, metric="cosine", capacity=20)
    assert acm.predict_then_learn(FEATURES[:300], LABELS[:300])[1:].tolist() == expected


@pytest.mark.parametrize("eviction", ["oldest", "reservoir", "balanced"])
def test_a_capacity_holds_what_its_eviction_says(eviction):
    acm, sizes = ACM(8, 1, capacity=200, eviction=eviction), []
    for rows in np.split(np.arange(2000), 400):
        acm.learn(FEATURES[rows], LABELS[rows])
        sizes.append(len(acm))
    ids = living(acm)
    assert max(sizes) == 200 and min(sizes[40:]) == 193
    assert acm.cost().memory_bytes == 200 * 8 * 4
    assert (ids.min() == 1807) == (eviction == "oldest")
    assert (abs(ids.mean() - 1000) < 120) == (eviction != "oldest")
    assert (np.ptp(np.bincount(LABELS[ids])) <= 1) == (eviction == "balanced")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "memory"), [(ACM, "auto"), (ACM, "hnsw"), (Hybrid, "auto")])
def test_a_capacity_obeys_the_rules(kind, memory):
    check_learner(lambda: kind(memory=memory, capacity=70, eviction="balanced"), samples=140)


@pytest.mark.parametrize("kind", [ACM, Hybrid])
def test_renaming_and_merging_reach_readers_and_copies(kind, tmp_path):
    names = np.array(list("abcde"))[LABELS[:200]]
    with kind(8, directory=tmp_path / "w") as memory:
        memory.learn(FEATURES[:200], names)
    memory.save(tmp_path / "copy")
    reader = kind.load(tmp_path / "w", read_only=True)
    with memory:
        memory.store.rename("a", "z")
        memory.store.rename("b", "c")
    memory.save(tmp_path / "copy")
    reader.refresh()
    expected = [{"a": "z", "b": "c"}.get(name, name) for name in names]
    for each in (memory, reader, kind.load(tmp_path / "copy")):
        assert each.predict(FEATURES[:200]).tolist() == expected
        assert set(each.predict(FEATURES[200:600], None)) <= set("zcde")


@pytest.mark.parametrize("kind", [ACM, Hybrid])
def test_the_default_metric_is_that_of_the_command_line(kind, tmp_path):
    assert (kind(16).metric, kind(17).metric) == ("euclidean", "cosine")
    table = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 2
    config = {"data": table, "shift": 0, "embedder.kind": "none"}
    run_method(complete(config | {"workdir": tmp_path / "name", "method": kind.__name__.lower()}))
    run_method(complete(config | {"workdir": tmp_path / "object"}), kind())
    by_name, by_object = (tmp_path / name / "records/stream.bin" for name in ("name", "object"))
    assert by_name.read_bytes() == by_object.read_bytes()
    assert kind.load(tmp_path / "object").metric == "euclidean"


def test_the_methods_of_a_memory_are_ordinary_ones():
    assert list(inspect.signature(ACM.learn).parameters) == ["self", "features", "labels"]
    assert ACM.learn is Hybrid.learn and ACM.learn.__qualname__ == "MemoryLearner.learn"
