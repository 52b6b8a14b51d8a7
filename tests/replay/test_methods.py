"""Each method's step, against the same mathematics in NumPy with gradients worked by hand."""

import numpy as np
import pytest

from ocl_jax.evaluation.conformance import check_learner
from ocl_jax.learners.registry import REPLAY
from tests.replay.learners import OFTEN, make, started
from tests.replay.oracle import (
    PLAIN,
    backward,
    flat,
    gradient,
    same,
    softmax,
    step_gradient,
    stepped,
    weights,
)


@pytest.mark.slow
@pytest.mark.parametrize("method", REPLAY)
def test_conformance(method):
    check_learner(lambda: make(method, capacity=21, **OFTEN.get(method, {})), samples=93)


@pytest.mark.parametrize(
    ("method", "buffer"), [("er", "fifo"), ("er", "reservoir"), ("der_plus_plus", "infors")]
)
def test_conformance_with_another_buffer_on_the_slow_stream(method, buffer):
    check_learner(make(method, buffer=buffer, capacity=20, stream="slow"), samples=93)


def test_finetune_is_sgd_with_momentum_and_weight_decay():
    learner, stream = started("finetune", samples=21, weight_decay=0.1, buffer="infors")
    w, velocity = weights(learner), 0
    for start, stop in (0, 8), (8, 16), (16, 21):
        velocity = 0.9 * velocity + gradient(w, stream.block(start, stop)) + 0.1 * flat(w)
        w = stepped(w, velocity)
    learner.observe(stream.block(0, 21))
    assert same(flat(weights(learner)), flat(w))
    assert stream.reads == []


def test_er_averages_over_a_short_batch_and_its_replay():
    learner, stream = started("er", **PLAIN)
    w, incoming, replayed = weights(learner), stream.block(100, 103), stream.block(0, 8)
    assert same(step_gradient(learner, incoming, replayed), gradient(w, incoming, replayed))


def test_ace_masks_the_old_classes_that_the_batch_lacks():
    learner, stream = started("ace", observe=48, **PLAIN)
    w, incoming, replayed = weights(learner), stream.block(60, 66), stream.block(0, 8)
    masked = gradient(w, incoming, allowed=np.arange(7) >= 2)
    assert not same(masked, gradient(w, incoming))
    assert same(step_gradient(learner, incoming, replayed), masked + gradient(w, replayed))


def test_mir_replays_what_the_incoming_gradient_harms_most():
    learner, stream = started("mir", observe=96, **PLAIN)
    w, incoming, candidates = weights(learner), stream.block(120, 128), stream.block(35, 70)
    virtual = stepped(w, gradient(w, incoming))
    rows = np.arange(len(candidates)), candidates.labels
    harm = np.log(softmax(w, candidates.inputs)[rows] / softmax(virtual, candidates.inputs)[rows])
    worst = candidates[np.argsort(-harm)[:8]]
    assert same(step_gradient(learner, incoming, candidates), gradient(w, incoming, worst))
    assert all(len(set(read)) == len(read) <= 40 for read in stream.reads)


def test_lwf_distils_the_classes_that_its_teacher_saw():
    learner, stream = started("lwf", observe=40, warm_up_share=0.25, **PLAIN)
    teacher = weights(learner)
    learner.observe(stream.block(40, 80))
    w, incoming, replayed = weights(learner), stream.block(80, 88), stream.block(0, 8)
    x, old = np.concatenate([incoming.inputs, replayed.inputs]), np.arange(7) < 2
    pull = backward(w, x, (softmax(w, x, old, 2) - softmax(teacher, x, old, 2)) / 2 / 16)
    assert not same(pull, 0)
    assert same(step_gradient(learner, incoming, replayed), gradient(w, incoming, replayed) + pull)


def test_lwf_is_er_until_the_warm_up_ends():
    lwf, _ = started("lwf", observe=80, warm_up_share=0.5, **PLAIN)
    er, _ = started("er", observe=80, rival="er", **PLAIN)
    assert same(flat(weights(lwf)), flat(weights(er)))


def test_rwalk_follows_its_recurrences_and_pulls_towards_the_anchor():
    learner, stream = started("rwalk", warm_up_share=0.1, period=4, score_period=2, **PLAIN)
    waypoint = anchor = flat(weights(learner))
    gain = score = importance = 0 * anchor
    fisher = past = None
    for done in range(1, 10):
        incoming, replayed = stream.block(16 * done, 16 * done + 8), stream.block(0, 8)
        w = weights(learner)
        g, pull = gradient(w, incoming, replayed), 2 * 2.0 * importance * (flat(w) - anchor)
        assert same(pull, 0) == (done in (1, 2, 3, 7))
        np.testing.assert_allclose(step_gradient(learner, incoming, replayed), g + pull, atol=2e-4)
        learner.counts["steps"] += 1
        now = flat(weights(learner))
        fisher = g**2 if fisher is None else 0.9 * g**2 + 0.1 * fisher
        gain = gain - g * (now - flat(w))
        if done % 2 == 0:
            score = score + gain / (0.5 * fisher * (now - waypoint) ** 2 + 1.19e-7)
            gain, waypoint = 0, now
        if done in (2, 6):
            past = score if past is None else (past + score) / 2
            importance = fisher / fisher.max() + np.maximum(past, 0) / past.max()
            anchor, score = now, 0


def test_replay_remembers_what_fine_tuning_forgets():
    def accuracy(method):
        learner, stream = started(method, samples=960, observe=960)
        first = stream.block(0, 320)
        return np.mean(learner.score(first.unlabelled(), None).classes[:, 0] == first.labels)

    assert accuracy("er") > 0.9 > accuracy("finetune") + 0.2
