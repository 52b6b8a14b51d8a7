"""The methods that choose what to store or train on, against plain NumPy."""

import types

import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Task
from ocl_jax.learners.replay import cbrs, er_ring, gss, infors
from ocl_jax.learners.replay.buffer import RESERVOIR, empty_buffer, records_of
from ocl_jax.learners.training import Batch, devices
from tests.replay.learners import started
from tests.replay.oracle import PLAIN, flat, gradient, same, step_gradient, unit, weights


def offered(policy, capacity, labels, seed=0, settings=None, **values):
    """Return the buffer after samples of 4 classes were offered, 7 at a time."""
    reports = policy.scoring.reports if policy.scoring else {}
    buffer = policy.init(empty_buffer(capacity, reports, 4, 3), Task(range(4), (), None), settings)
    samples = records_of({"position": range(len(labels)), "label": labels, **values}, buffer)
    rng = np.random.default_rng(seed)
    for start in range(0, len(labels), 7):
        buffer = buffer.replace(offered=start)
        buffer = policy.offer(buffer, samples[start : start + 7], settings, rng)
    return buffer


def test_a_ring_holds_exactly_the_last_samples_of_each_class():
    labels = np.random.default_rng(0).choice(3, 100, p=[0.8, 0.17, 0.03])
    last = [position for c in range(4) for position in np.flatnonzero(labels == c)[-5:]]
    assert sorted(offered(er_ring.POLICY, 23, labels).slots["position"]) == sorted(last)


def test_a_ring_smaller_than_the_classes_is_refused():
    with pytest.raises(InputError, match=r"each of the 7 classes.*replay\.capacity is 6"):
        started("er_ring", capacity=6)


def test_cbrs_keeps_a_rare_class_whole_and_a_uniform_sample_of_the_others():
    labels = np.repeat([0, 1, 2], [40, 2, 20])
    buffers = [offered(cbrs.POLICY, 12, labels, seed) for seed in range(400)]
    assert all(np.bincount(buffer.slots["label"]).tolist() == [5, 2, 5] for buffer in buffers)
    kept = np.bincount(np.concatenate([buffer.slots["position"] for buffer in buffers])) / 400
    np.testing.assert_allclose(kept, np.array([5 / 40, 1, 5 / 20])[labels], atol=0.08)
    drawn = buffers[0].slots["label"][cbrs.draw(buffers[0], 6000, True, np.random.default_rng(0))]
    np.testing.assert_allclose(np.bincount(drawn) / 6000, 1 / 3, atol=0.03)


def test_any_policy_joins_any_loss_and_is_charged_for_its_passes():
    named, _ = started("cbrs", observe=160, capacity=21)
    joined, _ = started("er", observe=160, capacity=21, buffer="cbrs")
    assert same(flat(weights(named)), flat(weights(joined)))
    learner, _ = started("ace", observe=64, capacity=21, buffer="gss", stream="fast")
    assert learner.complexity == (2 + 1 + 10) / 2
    # Batches 0 and 6 are trained on and scored; the second has 8 to replay and to compare with.
    assert learner.cost().updates == (8 + 8) + (16 + 8 + 8)
    assert learner.cost().memory_bytes == 16 * (16 * 4 + 4) + 4 * learner.cost().parameters


def test_gss_scores_a_sample_by_its_most_similar_comparison():
    learner, stream = started("gss", observe=96, **PLAIN)
    w, incoming, compared = weights(learner), stream.block(100, 108), stream.block(40, 60)
    groups = unit(np.array([gradient(w, compared[start : start + 8]) for start in (0, 8, 16)]))
    expected = [1 + max(groups @ unit(gradient(w, incoming[i : i + 1]))) for i in range(8)]
    state, batch, _, settings = learner.step_arguments(incoming)
    padded = Batch.of(compared.inputs, compared.labels, 80)
    measure = devices.compiled(gss.measure, learner.network)
    assert same(measure(state, batch, padded, settings)["gss_score"], expected)


def test_a_full_gss_buffer_rejects_aligned_samples_and_evicts_by_score():
    def positions(score, seed):
        buffer = offered(gss.POLICY, 2, [0, 0, 0], seed, gss_score=[1.5, 0.5, score])
        return buffer.slots["position"]

    assert all(positions(1.01, seed).tolist() == [0, 1] for seed in range(50))
    evicted = np.mean([positions(0.5, seed) == 2 for seed in range(1500)], axis=0)
    np.testing.assert_allclose(evicted, [0.75 * 1.5 / 2, 0.25 * 0.5 / 1], atol=0.04)


def log_likelihood(known, sample):
    """Bayesian linear regression, solved afresh."""
    h, *rows = (np.append(s["infors_features"], 1) / 2 for s in (sample, *known))
    rows, targets = np.reshape(rows, (-1, 4)), np.eye(4)[[s["label"] for s in known]]
    inverse = np.linalg.inv(rows.T @ rows + 0.1 * np.eye(4))
    residual = np.eye(4)[sample["label"]] - h @ inverse @ rows.T @ targets
    variance = 0.3**2 * (1 + h @ inverse @ h)
    return np.sum(-(residual**2) / (2 * variance) - np.log(2 * np.pi * variance) / 2)


@pytest.mark.parametrize("threshold", [0.0, 0.5, -1e9])
def test_infors_is_a_reservoir_of_the_samples_that_score_high(threshold):
    rng = np.random.default_rng(1)
    labels = rng.choice(4, 80, p=[0.7, 0.1, 0.1, 0.1])
    features = (rng.normal(size=(4, 3))[labels] + 0.3 * rng.normal(size=(80, 3))).astype("f")
    settings = types.SimpleNamespace(infors_learnability=1.0, infors_threshold=threshold)
    buffer = offered(infors.POLICY, 10, labels, 0, settings, infors_features=features)

    kept, scores, passed, rng = [], [], 0, np.random.default_rng(0)
    for position, (label, row) in enumerate(zip(labels, features, strict=True)):
        sample = {"position": position, "label": label, "infors_features": row}
        scores.append(log_likelihood([*kept, sample], sample) - log_likelihood(kept, sample))
        if len(kept) < 10:
            kept, passed = [*kept, sample], passed + 1
        elif scores[-1] >= np.mean(scores) + threshold * np.std(scores):
            passed += 1
            if (slot := rng.integers(passed)) < 10:
                kept[slot] = sample
    assert buffer.slots["position"].tolist() == [sample["position"] for sample in kept]
    rows = np.column_stack([buffer.slots["infors_features"], np.ones(10)]) / 2
    direct = np.linalg.inv(rows.T @ rows + 0.1 * np.eye(4))
    np.testing.assert_allclose(buffer.extras["inverse"], direct, atol=1e-9)
    plain = offered(RESERVOIR, 10, labels).slots["position"]
    assert np.array_equal(buffer.slots["position"], plain) == (threshold < 0)


@pytest.mark.parametrize("affinity", [0.0, 1000.0])
def test_ocs_trains_on_and_stores_the_best_half(affinity):
    learner, stream = started("ocs", observe=56, affinity=affinity, **PLAIN)
    assert len(learner.buffer) == 28
    w, incoming, replayed = weights(learner), stream.block(104, 111), stream.block(0, 8)
    each = np.array([gradient(w, incoming[i : i + 1]) for i in range(7)])
    scores = [
        unit(g) @ unit(each.mean(0))
        - np.mean([unit(g) @ unit(other) for other in each])
        + affinity * unit(g) @ unit(gradient(w, replayed))
        for g in each
    ]
    best = incoming[np.argsort(scores)[-4:]]
    expected = gradient(w, best) + 5 * gradient(w, replayed)
    assert same(step_gradient(learner, incoming, replayed), expected)
