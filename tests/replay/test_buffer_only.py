"""GDumb and CLIB, which train on the buffer alone, against the same rules in NumPy."""

import math

import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from ocl_jax.evaluation.conformance import check_learner
from ocl_jax.learners.replay import clib, gdumb
from ocl_jax.learners.replay.buffer import empty_buffer, records_of
from tests.replay.learners import make, started
from tests.replay.oracle import PLAIN, RATE, flat, gradient, same, softmax, stepped, weights


@pytest.mark.parametrize(
    ("method", "settings"),
    [("gdumb", {"period": 20, "epochs": 3}), ("clib", {"steps": 3})],
)
def test_conformance_while_training_often(method, settings):
    check_learner(lambda: make(method, capacity=21, **settings), samples=93)


def test_gdumb_admits_what_its_class_is_owed_and_evicts_from_a_largest_class():
    rng = np.random.default_rng(0)
    labels = np.concatenate([np.zeros(30, int), rng.choice(4, 300, p=[0.6, 0.2, 0.1, 0.1])])
    buffer = empty_buffer(14, {}, 4, 1).replace(extras={"seen": np.zeros(4, bool)})
    for position, label in enumerate(labels):
        before = dict(buffer.slots.tolist())
        counts = np.bincount(np.array(list(before.values()), int), minlength=4)
        sample = records_of({"position": [position], "label": [label]}, buffer)
        buffer = gdumb.offer(buffer, sample, None, rng)
        after = set(buffer.slots["position"])
        is_owed = counts[label] < 14 / len(set(labels[: position + 1]))
        assert (position in after) == (len(before) < 14 or is_owed)
        assert all(counts[before[gone]] == counts.max() for gone in before.keys() - after)
    assert sorted(np.bincount(buffer.slots["label"])) == [3, 3, 4, 4]


def test_gdumb_trains_from_its_first_weights_on_the_buffer_alone():
    learner, stream = started("gdumb", capacity=8, epochs=9, period=48, **PLAIN)
    stream.inputs *= 8  # so that clipping matters
    w, norms = weights(learner), []
    learner.observe(stream.block(0, 160))
    stored = stream.read(learner.buffer.slots["position"])
    for epoch, through in enumerate([None, 0, 0, 1 / 2, 0, 1 / 4, 2 / 4, 3 / 4, 0]):
        factor = 0.01 + 0.99 * (1 + math.cos(math.pi * through)) / 2 if epoch else 0.1
        g = gradient(w, stored)
        norms.append(np.linalg.norm(g))
        w = stepped(w, factor * g * min(1, 10 / norms[-1]))
    assert min(norms) < 10 < max(norms)
    assert same(flat(weights(learner)), flat(w))
    assert learner.cost().updates == 4 * 9 * 8  # at 48, 96, 144 and the end


def test_gdumb_fits_the_budget_unless_it_is_given_epochs():
    fitted, _ = started("gdumb", observe=160, capacity=16, period=40)
    assert fitted.cost().updates == 2 * 160  # as ER's
    assert fitted.diagnostics()["skipped_samples"] == 0
    costly, _ = started("gdumb", observe=160, capacity=16, period=40, epochs=20)
    assert costly.complexity == 20 * 16 / (2 * 40)


def test_gdumb_has_trained_when_a_step_is_tested():
    learner, stream = started("gdumb", boundaries=(54, 107, 160), capacity=8, epochs=1, **PLAIN)
    for trainings, (start, stop) in enumerate([(0, 54), (54, 107), (107, 160)], 1):
        learner.observe(stream.block(start, stop))
        assert learner.cost().updates == 8 * trainings


@pytest.mark.parametrize("method", ["gdumb", "clib"])
def test_divergence_is_reported(method):
    with pytest.raises(InputError, match=rf"diverged.*{method}\.learning_rate"):
        started(method, observe=160, capacity=16, learning_rate=1e30)


def test_clib_evicts_the_least_important_sample_of_the_largest_class():
    rng = np.random.default_rng(0)
    buffer = started("clib", capacity=11)[0].buffer
    for position, label in enumerate(rng.choice(3, 80, p=[0.6, 0.3, 0.1])):
        buffer.slots["importance"] = rng.normal(size=len(buffer))
        expected = {s["position"]: [s["label"], s["importance"]] for s in buffer.slots}
        sample = records_of({"position": [position], "label": [label], "importance": [0]}, buffer)
        buffer = clib.offer(buffer, sample)
        peers = [h for c, h in expected.values() if c == label] or [h for _, h in expected.values()]
        (stored,) = buffer.slots[buffer.slots["position"] == position]
        assert stored["importance"] == pytest.approx(np.mean(peers or [0]), abs=1e-6)
        gone = expected.keys() - set(buffer.slots["position"])
        assert len(gone) == (position >= 11)
        counts = np.bincount([label, *(c for c, _ in expected.values())])
        for its_class, importance in map(expected.get, gone):
            assert counts[its_class] == counts.max()
            assert importance == min(h for c, h in expected.values() if c == its_class)


def test_clib_takes_adam_steps_on_draws_and_credits_them_with_the_drop_in_loss():
    learner, stream = started("clib", period=1, **PLAIN)
    w, square = weights(learner), 0
    importance, last = np.zeros(0), np.zeros(0)
    for step in range(1, 6):
        stream.reads.clear()
        learner.observe(stream.block(8 * step - 8, 8 * step))
        drawn, stored = stream.reads[0], stream.block(0, 8 * step)
        for label in stored.labels[-8:]:
            peers = importance[stored.labels[: len(importance)] == label]
            start = peers.mean() if len(peers) else importance.sum() / max(len(importance), 1)
            importance = np.append(importance, start)
        mean = gradient(w, stored[drawn])  # Adam with no momentum
        square = 0.999 * square + 0.001 * mean**2
        w = stepped(w, mean / (np.sqrt(square / (1 - 0.999**step)) + 1e-8))
        now = -np.log(softmax(w, stored.inputs)[np.arange(len(stored)), stored.labels])
        drop = (last - now[: len(last)]).mean() if len(last) else 0
        importance[drawn] += 0.1 * (drop - importance[drawn].mean())
        last = now
    np.testing.assert_allclose(flat(weights(learner)), flat(w), atol=1e-3)
    np.testing.assert_allclose(learner.buffer.slots["importance"], importance, atol=1e-4)
    assert np.ptp(importance) > 0.01
    assert (learner.counts["updates"], learner.counts["forwards"]) == (
        5 * 8,
        8 * (1 + 2 + 3 + 4 + 5),
    )


@pytest.mark.parametrize(("t", "factor"), [(1.8, 0.95), (1.7, 1), (-1.7, 1), (-1.8, 1 / 0.95)])
def test_clibs_rate_moves_both_ways_on_a_significant_difference(t, factor):
    """With 18 degrees of freedom, the one-sided 5% point of Student's t is 1.734."""
    high = np.arange(10.0)
    low = high + t * np.sqrt(2 * high.var(ddof=1) / 10)
    moved, drops = clib.adapted(1.0, np.stack([high, low], 1).ravel())
    assert moved == pytest.approx(factor)
    assert len(drops) == (20 if factor == 1 else 0)


def test_clib_alternates_its_rate_by_trials_and_is_charged_for_measuring():
    learner, stream = started("clib", capacity=24, steps=10, period=1, stream="slow")
    rates = []
    for start in range(0, 40, 8):
        learner.observe(stream.block(start, start + 8))
        rates.append(learner.diagnostics()["learning_rate"] / RATE)
    assert rates == pytest.approx([1, 1, 0.95, 1, 0.95])  # the first trial has nothing to compare
    assert learner.complexity == 10 * (3 * 8 + 24) / (6 * 8)
    assert started("clib")[0].complexity == 1
