"""Novelty on synthetic classes, of which the memory has seen some."""

import itertools

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ocl_jax import ACM, Hybrid
from ocl_jax.learners.knn import near_copies
from ocl_jax.memory.hashes import hash_rows
from tests.helpers import snapshot_of

RNG = np.random.default_rng(0)
LABELS = RNG.integers(12, size=3000)
FEATURES = (RNG.normal(size=(12, 32))[LABELS] + 0.6 * RNG.normal(size=(3000, 32))).astype("f4")
KNOWN, UNKNOWN = np.flatnonzero(LABELS < 10), np.flatnonzero(LABELS >= 10)


def novelty_of(memory, rows):
    return memory.novelty(FEATURES[rows])


@pytest.mark.parametrize(("kind", "size"), [(ACM, 400), (Hybrid, 250), (Hybrid, 400)])
def test_a_threshold_turns_away_its_share_of_known_things(kind, size):
    memory = kind(32)
    memory.learn(FEATURES[KNOWN[:size]], LABELS[KNOWN[:size]])
    known, unknown = novelty_of(memory, KNOWN[size:]), novelty_of(memory, UNKNOWN)
    assert 0.02 < (known > 0.95).mean() < 0.09 and 0.4 < (known > 0.5).mean() < 0.6
    truth = np.repeat([0, 1], [len(known), len(unknown)])
    assert roc_auc_score(truth, np.append(known, unknown)) > 0.98 and unknown.max() < 1
    assert not novelty_of(memory, KNOWN[:size]).any()


@pytest.mark.parametrize("kind", [ACM, Hybrid])
def test_it_follows_the_memory_from_empty_to_empty(kind):
    memory = kind(32)
    assert novelty_of(memory, [0, 1]).tolist() == [1, 1] and novelty_of(memory, []).shape == (0,)
    memory.learn(FEATURES[[0, 0]], LABELS[[0, 0]])
    assert memory.is_new(FEATURES[:2]).tolist() == [False, True]
    memory.learn(FEATURES[1:199], LABELS[1:199])
    others = 200 + np.flatnonzero(LABELS[200:400] == 3)
    assert np.median(novelty_of(memory, others)) < 0.8
    memory.forget(1 + np.flatnonzero(LABELS[:199] == 3))
    assert np.median(novelty_of(memory, others)) > 0.95
    memory.forget(range(200))
    assert (novelty_of(memory, others) == 1).all()


def like_a_network(labels, rng, spread=0.6):
    """Wide rows. Two of one class have a cosine of about 0.7, and two of different classes of 0."""
    centres = np.random.default_rng(1).normal(size=(40, 256))
    return (centres[labels] + spread * rng.normal(size=(len(labels), 256))).astype("f4")


def explained(memory, rows):
    snapshot = snapshot_of(memory)
    found = snapshot.loop.explain(snapshot.state, rows, hash_rows(rows), 0)
    return snapshot.vocabulary.decode(found.codes), found.confidences


@pytest.mark.parametrize(("kind", "scale"), [(ACM, False), (Hybrid, False), (Hybrid, True)])
@pytest.mark.parametrize(("classes", "shots", "frames"), [(1, 1, 1), (2, 2, 1), (3, 2, 150)])
def test_new_things_are_told_from_the_first_samples_and_bursts(kind, scale, classes, shots, frames):
    rng, labels = np.random.default_rng(0), np.arange(classes).repeat(shots)
    # A burst drifts, so that its last frame is no near copy of its first.
    drift = 0.05 * rng.normal(size=(len(labels), frames, 256)).cumsum(axis=1)
    memory = kind(256, scale=scale)
    memory.learn(
        np.concatenate(like_a_network(labels, rng)[:, None] + drift), labels.repeat(frames)
    )
    known = like_a_network(rng.integers(classes, size=100), rng)
    unknown = like_a_network(rng.integers(classes, 40, size=100), rng)
    assert memory.is_new(known).mean() < 0.12 and memory.is_new(unknown).mean() > 0.95
    assert explained(memory, unknown)[1].mean() < 0.2 < 0.7 < explained(memory, known)[1].mean()


def test_leaving_out_equals_a_plain_loop():
    rng, labels = np.random.default_rng(0), np.array([0, 0, 1, 1, 2]).repeat(4)
    burst_of = np.arange(5).repeat(4)
    rows = like_a_network(labels[::4], rng)[burst_of] + 0.1 * rng.normal(size=(20, 256))
    acm = ACM(256, scale=False)
    acm.learn(rows, labels)
    memory = snapshot_of(acm).memory
    found = near_copies.Bursts.of(memory, 20).leave_out(memory, np.arange(20), 3)
    assert found.ids.tolist() == list(range(16)) and (found.weights == 1 / 4).all()
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    for sample, nearest in zip(found.ids, found.nearest.ids, strict=True):
        others = [i for i in np.argsort(-units @ units[sample]) if burst_of[i] != burst_of[sample]]
        assert nearest.tolist() == others[:3]


@pytest.mark.parametrize("memory", ["exact", "hnsw", "ivf"])
def test_every_index_tells_new_things(memory):
    rng, labels = np.random.default_rng(0), np.arange(700) % 7
    acm = ACM(256, k=1, scale=False, memory=memory, index={"ivf_exact_until": 256})
    acm.learn(like_a_network(labels, rng), labels)
    is_new = acm.is_new(like_a_network(np.arange(14).repeat(20), rng))
    assert is_new[:140].mean() < 0.12 and is_new[140:].all()


def test_long_bursts_are_left_out_whole():
    rng, labels = np.random.default_rng(0), np.array([0, 0, 1])
    drift = 0.06 * rng.normal(size=(3, 300, 256)).cumsum(axis=1)
    acm = ACM(256, scale=False)
    acm.learn(np.concatenate(like_a_network(labels, rng)[:, None] + drift), labels.repeat(300))
    memory = snapshot_of(acm).memory
    found = near_copies.Bursts.of(memory, 900).leave_out(memory, np.array([0, 450, 899]), 5)
    assert found.ids.tolist() == [0, 450] and (found.nearest.ids // 300 == [[1], [0]]).all()


def test_a_query_far_from_an_unscaled_table_has_a_probability():
    hybrid = Hybrid(2, scale=False)
    hybrid.learn([[0, 0], [1, 1]], [0, 1])
    assert hybrid.predict_proba([1e6, 1e6]).sum() == pytest.approx(1)


def test_a_narrow_table_tells_a_far_row_from_a_few():
    rng = np.random.default_rng(0)
    labels, units = np.arange(90) % 3, np.array([1e-3, 1, 1e3, 1])
    rows = (5 * np.eye(4)[labels] + rng.normal(size=(90, 4))) * units
    for kind, taught in itertools.product((ACM, Hybrid), (3, 15, 45)):
        memory = kind(4)
        memory.learn(rows[:taught], labels[:taught])
        assert memory.is_new(rows[45:]).mean() < 0.12
        assert memory.is_new(rows[45:] + 30 * units).all()


@pytest.mark.parametrize("kind", [ACM, Hybrid])
def test_confidence_is_the_chance_of_being_right(kind):
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=3000)
    rows = rng.normal(size=(5, 20))[labels] + 2.5 * rng.normal(size=(3000, 20))
    memory = kind(20)
    memory.learn(rows[:1000], labels[:1000])
    predicted, confidences = explained(memory, rows[1000:].astype("f4"))
    # The more unusual half rightly allows for a new class, of which this test has none.
    is_ordinary = memory.novelty(rows[1000:]) < 0.5
    chances, hits = confidences[is_ordinary], (predicted == labels[1000:])[is_ordinary]
    gaps = np.bincount((5 * chances).astype(int), hits - chances)
    assert np.abs(gaps).sum() / len(hits) < 0.08 and chances.std() > 0.1
