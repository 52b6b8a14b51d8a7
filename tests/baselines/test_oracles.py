"""Each baseline against a plain loop or the library that defines it, on synthetic streams."""

import collections
import copy

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier

from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import NONE, Task
from ocl_jax.learners.frozen.blind import Blind
from ocl_jax.memory.settings import block_around

CLASSES, DIM, SHIFT = 7, 16, 5  # the shapes of check_learner, so that compilations are shared
NAMES = ["ncm", "slda", "logistic", "svm"]


def build(name, **settings):
    return registry.build(name, {"scale": False, name: settings})


def stream(samples, noise=1.5):
    rng = np.random.default_rng(1)
    labels = rng.integers(np.minimum(2 + np.arange(samples) // 30, CLASSES))
    features = rng.normal(size=(CLASSES, DIM))[labels] + noise * rng.normal(size=(samples, DIM))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    return features.astype(np.float32), labels


def play(learner, features, labels, classes=CLASSES):
    data = ArrayStream(features, labels)
    learner.start(Task(range(classes), features.shape[1:], data, SHIFT))
    block = data.read(np.arange(len(labels)))
    return learner.step(block, block[SHIFT:].unlabelled(), SHIFT)


def assert_ranks_like(rankings, features, labels, scorers):
    """`scorers` yields, before each sample, a function from a vector to the classes' scores."""
    for step, scorer in enumerate(scorers):
        seen = np.unique(labels[:step])
        for ranking, row in zip(rankings, (step, step + SHIFT), strict=True):
            if row < len(labels):
                scores = scorer(features[row].astype(float))[seen] if step else seen
                best = seen[np.argsort(-scores, kind="stable")][:5].tolist()
                assert ranking.classes[step].tolist() == best + [NONE] * (5 - len(best)), step
    assert step == len(labels) - 1


def plain_ncm(features, labels):
    sums = np.zeros((CLASSES, DIM))
    for x, y in zip(features, labels, strict=True):
        yield lambda query: sums @ query / np.linalg.norm(sums, axis=1).clip(1e-30)
        sums[y] += x


def plain_slda(features, labels, period, pooled):
    means, counts, covariance = np.zeros((CLASSES, DIM)), np.zeros(CLASSES), np.zeros((DIM, DIM))

    def scores(query):
        weights = means @ precision
        return weights @ query - (weights * means).sum(axis=1) / 2

    for n, (x, y) in enumerate(zip(features, labels, strict=True)):
        if block_around(n, period, 1).start == n:
            precision = np.linalg.pinv((1 - 1e-4) * covariance + 1e-4 * np.eye(DIM))
        yield scores
        d = x - means[y]
        covariance = (n * covariance + n / (n + 1) * np.outer(d, d)) / (n + 1)
        counts[y] += 1
        means[y] += d / counts[y]
        if pooled:  # as a batch fit has it
            residuals = features[: n + 1] - means[labels[: n + 1]]
            covariance = residuals.T @ residuals / (n + 1)


def test_ncm_matches_a_float64_loop():
    features, labels = stream(600)
    rankings = play(build("ncm"), features, labels)
    assert_ranks_like(rankings, features, labels, plain_ncm(features, labels))


@pytest.mark.parametrize("period", [1, 256])
@pytest.mark.parametrize("offset", [0, 30])
@pytest.mark.parametrize("pooled", [True, False])
def test_slda_matches_a_float64_loop(period, offset, pooled):
    features, labels = stream(300)
    features += offset
    rankings = play(build("slda", period=period, pooled=pooled), features, labels)
    assert_ranks_like(rankings, features, labels, plain_slda(features, labels, period, pooled))


def test_slda_survives_huge_features():
    features, labels = stream(100, noise=0.1)
    now, _ = play(build("slda"), features * 1e12, labels)
    assert (now.classes[1:, 0] != NONE).all()
    assert (now.classes[50:, 0] == labels[50:]).mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("name", "loss"), [("logistic", "log_loss"), ("svm", "hinge")])
def test_linear_learners_match_scikit_learn_step_for_step(name, loss):
    features, labels = stream(270)
    peer, learner, data = SGDClassifier(loss), build(name), ArrayStream(features, labels)
    rankings = play(learner, features, labels)
    learner.start(Task(range(CLASSES), (DIM,), data))
    axes = ArrayStream(np.eye(DIM + 1, DIM, dtype=np.float32), np.zeros(DIM + 1))

    def scorers():
        for step, (x, y) in enumerate(zip(features, labels, strict=True)):
            yield lambda query: peer.decision_function([query])[0]
            peer.partial_fit([x.astype(float)], [y], classes=np.arange(CLASSES))
            learner.observe(data.read([step]))
            # The score of an axis is a weight plus the bias; that of zero is the bias.
            ours = learner.score(axes.read(np.arange(DIM + 1)), None)
            theirs = np.take_along_axis(peer.decision_function(axes.inputs), ours.classes, axis=1)
            listed = ours.classes != NONE
            np.testing.assert_allclose(ours.scores[listed], theirs[listed], atol=2e-3)

    assert_ranks_like(rankings, features, labels, scorers())


@pytest.mark.parametrize("name", NAMES)
def test_a_block_still_counts_in_full_after_39_million_samples(name):
    """What float32 would lose: the sums are 2^25 times what one sample adds."""
    features, labels = stream(256)
    data, learner = ArrayStream(features, labels), build(name)
    learner.start(Task(range(CLASSES), (DIM,), data))
    state = copy.deepcopy(learner.state()) | {"folded": 39_000_064}
    state["statistics"]["samples"] = np.array(state["folded"])
    sums = state["statistics"]["sums"]
    if name in ("ncm", "slda"):
        sums[:], state["statistics"]["counts"][:] = 2**25, 2**25
        added = np.eye(CLASSES)[labels].T @ features
    else:
        sums[:], features[:] = 2**25, features * 1e-4  # so that the margins stay near 1
        weights, biases = sums / (1e-4 * (999 + state["folded"])), np.zeros(CLASSES)
        for step, (x, y) in enumerate(zip(features, labels, strict=True), state["folded"]):
            rate, signs = 1 / (1e-4 * (1000 + step)), 2 * np.eye(CLASSES)[y] - 1
            margins = signs * (weights @ x + biases)
            slopes = -signs * (1 / (1 + np.exp(margins)) if name == "logistic" else margins <= 1)
            weights = (1 - rate * 1e-4) * weights - rate * np.outer(slopes, x)
            biases -= rate * slopes
        added = weights / rate - sums
    learner.restore(state)
    learner.observe(data.read(np.arange(256)))
    after = learner.state()["statistics"]["sums"]
    assert after.dtype == np.float64
    np.testing.assert_allclose(after - sums, added, atol=2e-6)


@pytest.mark.parametrize("name", NAMES)
def test_cuts_and_resumes_change_no_bit(name):
    features, labels = stream(400)
    data, learner, whole = ArrayStream(features, labels), build(name), build(name)
    now, _ = play(whole, features, labels)
    learner.start(task := Task(range(CLASSES), (DIM,), data))
    for rows in np.split(np.arange(400), [1, 127, 128, 300]):
        state, learner = learner.state(), build(name)
        learner.start(task)
        learner.restore(state)
        part, _ = learner.step(data.read(rows), data.read(rows[:0]), 0)
        np.testing.assert_array_equal(part.scores, now.scores[rows])
    np.testing.assert_equal(learner.state(), whole.state())


def test_blind_votes_over_its_windows():
    features, labels = stream(120)
    rankings = play(Blind(blind_windows={"now": 3, "ahead": 10}), features, labels)
    for ranking, window in zip(rankings, (3, 10), strict=True):
        for step in range(1, len(ranking)):
            recent = collections.Counter(labels[:step][::-1][:window].tolist())
            assert ranking.classes[step, 0] == recent.most_common(1)[0][0]
