"""The methods with a loss of their own, against plain NumPy."""

import jax
import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from ocl_jax.learners.replay import aml, hal
from ocl_jax.learners.training import Batch, devices
from tests.replay.learners import OFTEN, make, started
from tests.replay.oracle import (
    PLAIN,
    RATE,
    backward,
    flat,
    gradient,
    hidden,
    logits,
    same,
    softmax,
    step_gradient,
    stepped,
    unit,
    weights,
)


def test_der_plus_plus_stores_the_first_logits_and_pulls_towards_them():
    learner, stream = started("der_plus_plus", observe=88, alpha=0.3, **PLAIN)
    then = logits(weights(learner), stream.inputs[88:96])
    learner.observe(stream.block(88, 104))
    assert same(learner.buffer.slots["logits"][88:96], then)

    w, incoming, replayed = weights(learner), stream.block(110, 118), stream.block(0, 16)
    stored, x = learner.buffer.slots["logits"][:16], replayed.inputs[:8]
    pull = backward(w, x, 2 * (logits(w, x) - stored[:8]) / (8 * 7))
    expected = gradient(w, incoming) + 0.3 * pull + 0.5 * gradient(w, replayed[8:])
    assert same(step_gradient(learner, incoming, replayed, {"logits": stored}), expected)


def started_hal(observe, **settings):
    return started("hal", observe=observe, **PLAIN | OFTEN["hal"] | settings)


def test_hal_penalises_what_a_trial_step_does_to_its_anchors():
    learner, stream = started_hal(24, weight=50.0)
    w, incoming, replayed = weights(learner), stream.block(110, 118), stream.block(0, 8)
    anchors, plain = (
        np.array(learner.train_state.extras["anchors"][:2]),
        gradient(w, incoming, replayed),
    )
    drift = logits(w, anchors) - logits(stepped(w, plain), anchors)
    pull = 50 * backward(w, anchors, 2 * drift / drift.size)
    assert not same(pull, 0)
    assert same(step_gradient(learner, incoming, replayed), plain + pull)


def test_hals_penalty_does_not_feed_on_momentum():
    """Or each step would push the next one farther, until training diverged."""
    learner, stream = started_hal(24, weight=50.0, momentum=0.9)
    w, incoming, replayed = weights(learner), stream.block(110, 118), stream.block(0, 8)
    anchors = np.array(learner.train_state.extras["anchors"][:2])
    drift = logits(w, anchors) - logits(stepped(w, gradient(w, incoming, replayed)), anchors)
    _, ours = learner.train_step(*learner.step_arguments(incoming, replayed))
    both = np.concatenate([incoming.inputs, replayed.inputs])
    right = softmax(w, both)[np.arange(16), np.concatenate([incoming.labels, replayed.labels])]
    assert ours["loss"] + np.log(right).mean() == pytest.approx(50 * np.mean(drift**2), rel=0.01)


def test_hal_with_no_weight_is_er_ring():
    ours, _ = started_hal(160, weight=0.0)
    assert same(flat(weights(ours)), flat(weights(started("er_ring", observe=160, **PLAIN)[0])))


def test_an_anchor_ascends_towards_what_the_buffer_would_make_it_forget():
    learner, stream = started_hal(16)
    w, past, state = weights(learner), stream.block(0, 8), learner.train_state
    later, mean = stepped(w, gradient(w, past)), np.array(state.extras["mean_features"])
    start = anchor = np.random.default_rng(0).random((1, 16), np.float32)

    def to_input(w, from_hidden):
        return from_hidden * (hidden(w, anchor) > 0) @ w["body"]["block_0"]["kernel"].T

    def of_loss(w):
        return to_input(w, (softmax(w, anchor) - np.eye(7)[1]) @ w["head"]["kernel"].T)

    for _ in range(3):
        closer = to_input(w, 2 * (hidden(w, anchor) - mean))
        anchor = anchor + RATE * (of_loss(later) - of_loss(w) - 0.1 * closer)
    batches = Batch.of(past.inputs, past.labels, 8), Batch.of(start, np.array([1]), 4)
    state = devices.compiled(hal.add_anchors, learner.network)(state, *batches, learner.settings)
    assert same(state.extras["anchors"][0], anchor[0]) and not same(anchor, start)


def test_hal_takes_the_streams_boundaries_and_meters_its_ascent():
    learner, _ = started_hal(160, boundaries=(54, 107, 160))
    assert learner.train_state.extras["anchors_made"] == 4
    steps, ascents = (160 + 152) + 20 * 4, 2 * (8 + 2 * 3 * 2)
    assert learner.cost().updates == steps + ascents
    assert started_hal(160)[0].train_state.extras["anchors_made"] > 4


def test_cope_has_the_papers_loss_and_moves_prototypes_by_momentum_alone():
    learner, stream = started("cope", observe=104, inertia=0.5, width=5, weight_decay=0.1)
    w, incoming, replayed = weights(learner), stream.block(104, 110), stream.block(0, 8)
    x = np.concatenate([incoming.inputs, replayed.inputs])
    y, p = np.concatenate([incoming.labels, replayed.labels]), w["prototypes"]
    f = unit(hidden(w, x) @ w["projection"]["kernel"] + w["projection"]["bias"]).astype(float)

    def q(c, f, v):
        rivals = sum(np.exp(f @ p[k] / 0.1) for k in set(stream.labels[:110]) - {c})
        return np.exp(f @ v / 0.1) / (np.exp(f @ v / 0.1) + rivals)

    total = 0
    for i, c in enumerate(y):
        allies = [p[c], *(f[j] for j in np.flatnonzero(y == c) if j != i)]
        total -= np.log(np.mean([q(c, f[i], v) for v in allies]))
        total -= sum(np.log(1 - (q(c, g, p[c]) + q(c, g, f[i])) / 2) for g in f[y != c])
    nearest = learner.score(replayed, None).classes[:, 0]
    np.testing.assert_array_equal(nearest, (f[6:] @ p[:4].T).argmax(1))
    state, info = learner.train_step(*learner.step_arguments(incoming, replayed))
    assert info["loss"] == pytest.approx(total / len(y), rel=1e-4)
    moved = [unit(p[c] + unit(f[y == c].mean(0))) if c in y else p[c] for c in range(7)]
    assert same(state.params["prototypes"], moved) and "head" not in state.params


def test_aml_draws_partners_from_the_batchs_classes_only():
    learner, stream = started("aml", observe=112, **PLAIN)
    incoming, rng = stream.block(112, 120), np.random.default_rng(0)
    positives, negatives = aml.partners(learner.buffer, incoming, rng).reshape(8, 2).T
    np.testing.assert_array_equal(stream.labels[positives], incoming.labels)
    np.testing.assert_array_equal(stream.labels[negatives], 9 - incoming.labels)  # 4 and 5
    assert (positives != incoming.positions).all() and (positives < 112).any()
    assert not len(aml.partners(learner.buffer, incoming[incoming.labels == 4], rng))
    assert learner.complexity == 2


def test_aml_contrasts_incoming_samples_and_leaves_the_head_to_replay():
    learner, stream = started("aml", observe=112, **PLAIN)
    w, incoming, old = weights(learner), stream.block(112, 120), np.arange(8)
    pool = aml.partners(learner.buffer, incoming, np.random.default_rng(0))
    f, y = unit(hidden(w, stream.inputs)), stream.labels

    def log_softmax(z):
        return z - np.log(np.exp(z).sum())

    contrast = [-log_softmax(f[pool] @ f[i] / 0.2)[y[pool] == y[i]].mean() for i in range(112, 120)]
    replay = [-log_softmax(10 * unit(w["head"]["kernel"].T) @ f[i])[y[i]] for i in old]
    before = jax.device_get(learner.train_state)
    state, info = learner.train_step(
        *learner.step_arguments(incoming, stream.read(np.r_[old, pool]))
    )
    assert info["loss"] == pytest.approx(0.2 / 0.07 * np.mean(contrast) + np.mean(replay), rel=1e-4)
    learner.train_state = devices.replicated(before)
    alone, _ = learner.train_step(*learner.step_arguments(incoming, stream.read(old)))
    assert same(flat(state.params["head"]), flat(alone.params["head"]))
    assert not same(flat(state.params["body"]), flat(alone.params["body"]))


def test_aml_refuses_batches_of_one():
    with pytest.raises(InputError, match=r"Raise replay\.batch_size"):
        make("aml", batch_size=1)
