"""The indexes against brute force, on the inputs that are known to trip them."""

import itertools

import numpy as np
import pytest
from sklearn.cluster import KMeans

from ocl_jax import ACM
from ocl_jax.learners.scaler import normalise
from ocl_jax.memory import search_width
from ocl_jax.memory.hashes import HashTable
from ocl_jax.memory.indexes import snapshots
from ocl_jax.memory.widening import widened
from tests.helpers import snapshot_of

ivf_training = pytest.importorskip("ocl_jax.memory.indexes.ivf_training")  # it needs FAISS

MEMORIES = ["exact", "hnsw", "ivf"]


def filled(memory, features, **index):
    index = {"ivf_exact_until": 512, **index}
    acm = ACM(features.shape[1], 1, False, memory, index=index, metric="cosine")
    acm.learn(features, np.arange(len(features)) % 7)
    return acm


def memory_of(acm):
    return snapshot_of(acm).memory


def gaussian(count, dim=16, seed=0):
    return np.random.default_rng(seed).normal(size=(count, dim)).astype(np.float32)


def recall(acm, features, queries, k, among=slice(None)):
    unit = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-30)
    ids = np.arange(len(features))[among]
    truth = ids[np.argsort(-queries @ unit[ids].T, axis=1)[:, :k]]
    found = acm.neighbours(queries, k).ids
    assert found.shape == truth.shape and np.isin(found, ids).all()
    return (found[:, :, None] == truth[:, None, :]).any(axis=1).mean()


@pytest.mark.parametrize("memory", MEMORIES)
def test_search_width_follows_k_and_norms_do_not_matter(memory):
    features = gaussian(5000) * np.geomspace(0.01, 100, 5000, dtype=np.float32)[:, None]
    features[17] = 0
    acm = filled(memory, features)
    assert recall(acm, features, gaussian(30, seed=1), 100) > (0.995 if memory == "exact" else 0.9)
    assert acm.neighbours(np.zeros(16)).similarities.tolist() == [[0] * 16]


@pytest.mark.parametrize("memory", ["hnsw", "ivf"])
def test_many_copies_do_not_hide_other_samples(memory):
    features = np.concatenate([np.tile(gaussian(1, seed=5), (5000, 1)), gaussian(3000)])
    acm = filled(memory, features)
    queries = features[5000:5300] + 0.2 * gaussian(300, seed=2)
    assert recall(acm, features, queries, 1) > 0.98
    assert (acm.neighbours(features[0], 16).similarities > 0.999).all()


def test_exact_ties_go_to_the_newer_sample_across_spans():
    features = gaussian(9000)
    copies = [3, 500, 4095, 4096, 8000, 8990]
    features[copies] = features[3]
    assert filled("exact", features).neighbours(features[3], 5).ids.tolist() == [copies[:0:-1]]


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("survivors", [slice(0, None, 2), slice(5, None, 400)])
def test_forgotten_samples_never_return(memory, survivors):
    features = gaussian(2000)
    acm = filled(memory, features)
    acm.forget(np.delete(np.arange(2000), survivors))
    assert len(acm) == len(features[survivors])
    assert recall(acm, features, features[:100], 5, survivors) > 0.95
    assert acm.learn(features[1], 3)[0] == 2000


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_search_of_a_mostly_forgotten_memory_visits_the_living_alone(memory, monkeypatch):
    features, survivors = gaussian(2000), slice(5, None, 40)
    acm = filled(memory, features)
    acm.forget(np.delete(np.arange(2000), survivors))
    monkeypatch.delattr(type(memory_of(acm).index), "search")
    assert recall(acm, features, gaussian(50, seed=1), 5, survivors) > 0.99


def test_k_means_in_steps_equals_scikit_learns():
    points = gaussian(9000, 4)
    steps = ivf_training.k_means(points, points[:20], spherical=False)
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    peer = KMeans(20, init=points[:20], n_init=1, max_iter=6, tol=0).fit(points)
    np.testing.assert_allclose(end.value.value, peer.cluster_centers_, atol=0.01)


def test_a_retraining_is_spread_over_blocks_and_equals_one_made_at_once(monkeypatch, tmp_path):
    monkeypatch.setattr(ivf_training, "_LARGEST_AT_ONCE", 512)
    monkeypatch.setattr(ivf_training, "_STEP_ROWS", 64)
    monkeypatch.setattr(ivf_training, "_STEP_POINTS", 128)
    features, queries, steps_at = gaussian(4200), gaussian(200, seed=1), []
    work = ivf_training.Training._work

    def counted(training):
        for _ in work(training):
            steps_at.extend([len(training._log)] * (training.position == 4096))
            yield

    monkeypatch.setattr(ivf_training.Training, "_work", counted)
    streamed = filled("ivf", features, block=32, search_width=2)
    positions, steps = np.unique(steps_at, return_counts=True)
    assert positions.tolist() == list(range(3104, 4097, 32)) and steps.max() < 2 * steps.mean()

    streamed.save(tmp_path / "after")
    filled("ivf", features[:3900], block=32, search_width=2).save(tmp_path / "within")
    steps_at.clear()
    with ACM.load(tmp_path / "within") as resumed:
        assert not steps_at  # opening does none of the work
        resumed.learn(features[3900:], np.arange(3900, 4200) % 7)
    for other in (ACM.load(tmp_path / "after"), resumed):
        assert (other.neighbours(queries, 3).ids == streamed.neighbours(queries, 3).ids).all()
    assert 0.5 < recall(streamed, features, queries, 3) < 1  # so the index's lists do matter


def test_fewer_steps_than_blocks_are_spread_over_them_all():
    training = ivf_training.Training(
        memory_of(filled("exact", gaussian(1))).log, 2**18, 0, "cosine"
    )
    training._steps, stops = itertools.count(), []
    for start in range(0, 2**18 - 512, 512):
        before = training._steps_left
        training.keep_pace(range(start, start + 512))
        stops += [start] * (before - training._steps_left)
    in_each_part = np.histogram(stops, 4, (3 * 2**16, 2**18))[0]
    assert min(stops) >= 3 * 2**16 and in_each_part.min() >= 0.8 * in_each_part.max()


def test_a_snapshot_keeps_its_lists_until_the_next_retraining(monkeypatch, tmp_path):
    """Release 0.2.0 made more of them."""
    features, queries = gaussian(4200), gaussian(200, seed=1)
    with monkeypatch.context() as earlier:
        earlier.setattr(snapshots, "_LEAST_GROWTH", 1)
        earlier.setattr(ivf_training, "count_lists", lambda _: 7)
        stored = filled("ivf", features[:2100], search_width=2)
        stored.save(tmp_path)
    opened = ACM.load(tmp_path)
    assert (opened.neighbours(queries, 3).ids == stored.neighbours(queries, 3).ids).all()
    opened.learn(features[2100:], np.arange(2100, 4200) % 7)
    opened.save()
    new = filled("ivf", features, search_width=2)
    assert (opened.neighbours(queries, 3).ids == new.neighbours(queries, 3).ids).all()


def test_widening_is_exact_for_every_finite_half():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    assert widened(halves).tobytes() == halves.astype(np.float32).tobytes()


def test_a_check_finds_the_misses_that_a_wide_search_of_every_sample_would(monkeypatch):
    monkeypatch.setattr(search_width, "checked_share", lambda position: 1)
    labels = np.arange(2048) % 500
    features = gaussian(500, 64)[labels] + 0.85 * gaussian(2048, 64, seed=1)
    acm = ACM(64, 1, False, "ivf", index={"ivf_exact_until": 1024, "search_width": 1})
    acm.learn(features[:2047], labels[:2047])
    memory = memory_of(acm)
    memory.append(normalise(features[2047:]), labels[2047:], np.ones(1, np.uint64))
    ids, before = np.array(memory.block), memory.controller.misses
    queries = memory.log.vectors[ids].astype(np.float32)
    usual, wide = (labels[memory._search(queries, 1, ids, width).ids[:, 0]] for width in (1, 8))
    memory.tune_search_width()
    misses = ((wide == labels[ids]) & (usual != labels[ids])).sum()
    assert memory.controller.misses - before == misses > 0


def test_forgetting_a_correction_brings_back_the_label_before_it():
    features = gaussian(200)
    acm = filled("ivf", features)
    (correction,) = acm.learn(features[2], 99)
    acm.learn(gaussian(100, seed=1), [0] * 100)
    assert acm.predict(features[2])[0] == 99
    acm.forget([correction, correction])
    assert acm.predict(features[2])[0] == 2 and len(acm) == 300
    with pytest.raises(ValueError, match="no sample 301"):
        acm.forget([0, 301])
    assert len(acm) == 300


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["hnsw", "ivf"])
def test_the_controller_widens_a_search_that_loses_accuracy(memory):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(12_000) % 4000)
    features = gaussian(4000, 64)[labels] + 0.85 * gaussian(12_000, 64, seed=1)

    def late_accuracy(**index):
        weak = {"ivf_exact_until": 2048, "hnsw_links": 4, "hnsw_construction_width": 16}
        acm = ACM(64, 1, False, memory, index=weak | index)
        acm.learn(features[:11_000], labels[:11_000])
        return acm, (acm.predict(features[11_000:]) == labels[11_000:]).mean()

    (fixed, narrow), (guarded, wide) = late_accuracy(search_width=4), late_accuracy()
    assert fixed.diagnostics()["search_width"] == 4 and fixed.diagnostics()["agreement"] < 0.95
    assert guarded.diagnostics()["search_width"] > memory_of(guarded).index.first_width
    assert wide > narrow + 0.2


def test_the_find_copies_is_among_the_visible_samples():
    features = gaussian(300)
    features[[5, 40, 290]] = features[0]
    memory = memory_of(filled("ivf", features))
    hashes, visible = memory.log.hashes[[0] * 5], np.array([0, 5, 6, 200, 300])
    assert memory.find_copies(hashes, visible).tolist() == [-1, 0, 5, 40, 290]


def test_hash_table_equals_a_loop():
    rng, table = np.random.default_rng(0), HashTable()
    hashes = rng.integers(2**64, size=100, dtype=np.uint64)[rng.integers(100, size=1000)]
    for ids in np.split(np.arange(1000), [400, 900, 910, 911, 990]):
        table.add(hashes[ids], ids)
        visible = rng.integers(ids[-1] + 2, size=1000)
        pairs = zip(hashes, visible, strict=True)
        expected = [max(np.flatnonzero(hashes[:stop] == key), default=-1) for key, stop in pairs]
        assert table.newest(hashes, visible).tolist() == expected
