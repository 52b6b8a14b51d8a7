"""The scikit-learn and River classifiers, by those libraries' own checks."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import ocl_jax.sklearn
from ocl_jax import ACM, Hybrid, InputError

NAMES = ["ACMClassifier", "HybridClassifier"]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_scikit_learn_accepts_the_estimator(name):
    check_estimator(getattr(ocl_jax.sklearn, name)(), on_skip=None)


@pytest.mark.parametrize("name", NAMES)
def test_partial_fit_takes_new_classes_at_any_time(name):
    rng, kind = np.random.default_rng(0), getattr(ocl_jax.sklearn, name)
    labels = np.repeat([5, -1, 2], 20)  # sorted, as many tables are
    rows, queries = labels[:, None] * [1, -1] + rng.normal(0, 0.3, size=(2, 60, 2))
    model = kind().partial_fit(rows[:40], labels[:40]).partial_fit(rows[40:], labels[40:])
    assert list(model.classes_) == [-1, 2, 5] and model.score(queries, labels) > 0.9
    assert model.fit(rows, labels).score(queries, labels) > 0.9 and len(model.memory_) == 60


@pytest.mark.needs("river")
def test_river_scores_the_same_as_the_memorys_own_loop():
    from river import datasets, evaluate, metrics

    from ocl_jax.river import ACMClassifier, HybridClassifier

    stream = list(datasets.Bananas().take(150))
    rows, labels = [list(x.values()) for x, _ in stream], [int(y) for _, y in stream]
    hits = ACM(dim=2, k=3, metric="euclidean").predict_then_learn(rows, labels) == labels
    model = ACMClassifier(k=3).clone()
    score = evaluate.progressive_val_score(stream, model, metrics.Accuracy())
    assert score.get() == pytest.approx(hits[1:].mean())
    assert model.predict_one({}) in (True, False)
    with pytest.raises(InputError, match="no feature 'new'"):
        model.learn_one({"new": 1}, True)
    model, hybrid = HybridClassifier(), Hybrid(dim=2, metric="euclidean")
    evaluate.progressive_val_score(stream, model, metrics.ROCAUC())
    hybrid.learn(rows, labels)
    expected = dict(zip(hybrid.classes, hybrid.predict_proba([1, 2], horizon=0)[0], strict=True))
    assert model.predict_proba_one({"2": 2, "1": 1}) == pytest.approx(expected, abs=1e-4)
