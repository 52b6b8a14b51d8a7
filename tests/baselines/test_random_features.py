"""RanPAC and RanDumb against batch fits in NumPy and scikit-learn, on synthetic streams."""

import numpy as np
import pytest
from sklearn.covariance import oas
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import Task

CLASSES, DIM, WIDTH = 7, 16, 64  # those of test_contract, so that compilations are shared


def stream(samples):
    rng = np.random.default_rng(0)
    labels = np.concatenate([np.arange(CLASSES), rng.integers(CLASSES, size=samples - CLASSES)])
    features = rng.normal(size=(CLASSES, DIM))[labels] + rng.normal(size=(samples, DIM))
    return ArrayStream(features.astype(np.float32), labels)


def started(name, data, seed=0, **settings):
    learner = registry.build(name, {"scale": False, name: {"width": WIDTH} | settings})
    learner.start(Task(range(CLASSES), (DIM,), data, 5, seed))
    return learner


def batch_ranpac(drawn, features, labels, queries):
    h, asked = (np.maximum(x.astype(float) @ drawn["projection"], 0) for x in (features, queries))
    peer = Ridge(alpha=0.1 * (h**2).sum(axis=1).mean(), fit_intercept=False)
    return peer.fit(h, np.eye(CLASSES)[labels]).predict(asked)


def batch_randumb(drawn, features, labels, queries):
    h, asked = (
        np.sqrt(2 / WIDTH) * np.cos(2**0.5 * normalize(x) @ drawn["projection"] + drawn["phases"])
        for x in (features.astype(float), queries.astype(float))
    )
    means = np.array([h[labels == label].mean(axis=0) for label in range(CLASSES)])
    covariance = (1 - 1e-6) * oas(h - means[labels])[0] + 1e-6 * np.eye(WIDTH)
    weights = np.linalg.solve(covariance, means.T)
    return asked @ weights - np.diag(means @ weights) / 2


def assert_scores(ranking, expected):
    assert ranking.classes[:, 0].tolist() == expected.argmax(axis=1).tolist()
    listed = np.take_along_axis(expected, ranking.classes, axis=1)
    np.testing.assert_allclose(ranking.scores, listed, atol=1e-3)


@pytest.mark.parametrize(("name", "fit"), [("ranpac", batch_ranpac), ("randumb", batch_randumb)])
def test_predictions_are_those_of_a_batch_fit_at_the_last_solve(name, fit):
    data = stream(300)
    learner, block = started(name, data), data.read(np.arange(300))
    now, later = learner.step(block, block[5:].unlabelled(), 5)
    drawn = learner.state()["statistics"]
    for start, stop in [(64, 72), (256, 288), (288, 295)]:
        learned = data.inputs[:start], data.labels[:start]
        assert_scores(now[start:stop], fit(drawn, *learned, data.inputs[start:stop]))
        assert_scores(later[start:stop], fit(drawn, *learned, data.inputs[start + 5 : stop + 5]))
    # 16 blocks of one sample, 8 each of 2, 4, 8 and 16, and one of 32.
    assert learner.diagnostics() == {"solves": 49, "label_lag": 256}
    assert learner.cost().updates == 0

    # Test data gets a fit of every sample, whatever their order.
    expected, by_class = fit(drawn, data.inputs, data.labels, data.inputs), started(name, data)
    by_class.observe(block[np.argsort(data.labels)])
    assert_scores(learner.score(block, None), expected)
    assert_scores(by_class.score(block, None), expected)


def test_randumbs_features_approach_the_gaussian_kernel():
    data = stream(CLASSES)
    learner = started("randumb", data, width=1500, gamma=0.5, period=1)
    learner.observe(data.read(np.arange(CLASSES)))
    h = learner.state()["statistics"]["sums"]  # each class has one sample
    np.testing.assert_allclose(h @ h.T, rbf_kernel(normalize(data.inputs), gamma=0.5), atol=0.08)


def test_the_seed_draws_the_projection():
    first, second = (started("ranpac", stream(CLASSES), seed).state() for seed in (0, 1))
    assert not np.allclose(first["statistics"]["projection"], second["statistics"]["projection"])
