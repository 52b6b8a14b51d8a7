"""The embedder that a run gets from a small pretrain split, on synthetic features."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from ocl_jax import ACM, Hybrid
from ocl_jax.features import embedder_fitting

UNUSED = {"width": 8, "epochs": 1, "min_steps": 1, "batch_size": 2, "learning_rate": 1, "seed": 0}
RNG = np.random.default_rng(0)
LABELS = RNG.integers(4, size=300)
FEATURES = (4 * np.eye(128)[LABELS] + RNG.normal(3, 1, (300, 128))).astype(np.float32)


def fit(features, labels):
    return embedder_fitting.fit_embedder(features.__getitem__, labels, kind="stretch", **UNUSED)


def test_inner_products_are_those_of_the_features_beside_a_ridge_regression():
    centred = FEATURES - FEATURES.mean(axis=0, dtype=float)
    ridge = Ridge(np.square(centred).sum(axis=1).mean(), fit_intercept=False)
    fits = ridge.fit(centred, np.eye(4)[LABELS]).predict(centred)
    both = np.hstack([part / np.linalg.norm(part) for part in (centred, fits)])
    found = fit(FEATURES, LABELS)(FEATURES)
    np.testing.assert_allclose(found @ found.T, both @ both.T * centred.size, atol=1e-2)


def test_wide_features_are_narrowed_to_columns_of_like_spread(monkeypatch):
    monkeypatch.setattr(embedder_fitting, "_WIDEST_STRETCH", 32)
    features = FEATURES * np.geomspace(1, 1e-4, 128)
    found = fit(features, LABELS)(features)
    assert found.shape == (300, 32) and found.std(axis=0).max() < 4 * found.std(axis=0).min()


@pytest.mark.parametrize("rows", [np.ones((6, 3)), np.tile(np.eye(3), (2, 1))])
def test_classes_that_nothing_tells_apart_stretch_nothing(rows):
    kernel = fit(rows, np.repeat([0, 1], 3)).kernel
    np.testing.assert_allclose(kernel / kernel[0, 0], np.eye(3), atol=1e-3)


def test_the_first_samples_gain_from_it():
    def hits(kind, rows):
        return (
            kind(128, memory="scan").predict_then_learn(rows, LABELS[-32:]) == LABELS[-32:]
        ).sum()

    stretched = fit(FEATURES[:-32], LABELS[:-32])(FEATURES[-32:])
    assert hits(Hybrid, stretched) >= hits(ACM, stretched) > hits(Hybrid, FEATURES[-32:])
