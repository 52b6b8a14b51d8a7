"""Hybrid's parts against plain computations, and its promises on synthetic streams."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.kernel_ridge import KernelRidge

from ocl_jax import ACM, Hybrid, check_learner
from ocl_jax.learners.knn.hybrid import blend, kernel, members, recency
from ocl_jax.learners.knn.hybrid.discriminant import DiscriminantEvidence, LeftOut
from ocl_jax.learners.knn.hybrid.statistics import ClassSums, Metric
from ocl_jax.learners.scaler import normalise
from ocl_jax.memory.log import SampleLog
from tests.helpers import snapshot_of


def stream(count, burst=1, noise=1.5, classes=6, dim=12, seed=0):
    """Classes that share one long, uninformative axis, which misleads plain neighbours."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(rng.integers(classes, size=count), burst)[:count]
    features = rng.normal(size=(classes, dim))[labels] + noise * rng.normal(size=(count, dim))
    return features + 5 * rng.normal(size=(count, 1)) * rng.normal(size=dim), labels


def log_of(features, labels):
    log, zeros = SampleLog(features.shape[1], None), np.zeros(len(labels), np.uint64)
    log.append((features / 16).astype(np.float16), labels, zeros, zeros)
    return log


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["exact", "hnsw", "ivf"])
def test_obeys_the_rules(memory):
    check_learner(lambda: Hybrid(memory=memory, index={"ivf_exact_until": 64}), samples=170)


def test_the_kernel_weights_equal_scikit_learn_as_of_any_sample_and_without_any():
    points, targets = np.split(np.random.default_rng(0).normal(size=(620, 5)), [4], axis=1)
    bands = ()
    for part in np.split(points[:600], [1, 250, 260]):
        bands = kernel.extended(bands, part)

    def expected(rows, query):
        oracle = KernelRidge(0.01, kernel="rbf", gamma=0.5).fit(points[rows], targets[rows])
        return oracle.predict(points[[query]])[0]

    values = kernel.exponential(kernel.log_kernel(points[600:603], bands))
    fits = kernel.weights(values, bands, seen := np.array([3, 257, 600])) @ targets[:600]
    np.testing.assert_allclose(fits, [expected(slice(n), 600 + i) for i, n in enumerate(seen)])
    fits = kernel.own_weights(np.array([0, 300]), bands) @ targets[:600]
    np.testing.assert_allclose(fits, [expected(np.delete(np.r_[:600], i), i) for i in (0, 300)])


def test_a_left_out_sample_meets_the_discriminant_of_the_others():
    features, labels = stream(60, classes=3)
    log, sums = log_of(features, labels), ClassSums.empty(12)
    sums, vectors = sums.up_to(log, 60), log.vectors.astype(float)
    metric = Metric.fit(vectors.T @ vectors, sums)
    (means, sizes), own = sums.means_of(np.arange(3)), labels[:1]
    left_out = LeftOut(own[:, None] == np.arange(3), sizes[own, None], means[own] - vectors[:1])
    query = vectors[:1] + 0.1
    distances = DiscriminantEvidence(query, None, means, np.arange(3)[None], left_out).distances(
        metric
    )[0]

    def scatter(rows):
        groups = [vectors[rows][labels[rows] == label] for label in range(3)]
        return sum(np.cov(group.T, ddof=0) * len(group) for group in groups)

    gaps = [vectors[1:][labels[1:] == label].mean(axis=0) - query[0] for label in range(3)]
    for found, precisions, share in zip(
        distances.T, metric.precisions.T, metric.shares, strict=True
    ):
        covariance = metric.axes / precisions @ metric.axes.T
        covariance = covariance + share * (scatter(slice(1, None)) - scatter(slice(None)))
        np.testing.assert_allclose(found, [g @ np.linalg.solve(covariance, g) for g in gaps], 1e-4)


def test_class_means_as_of_each_sample_equal_a_loop():
    features, labels = stream(60)
    log, sums = log_of(features, labels), ClassSums.empty(12)
    log.forget(np.array([3, 41]))
    sums = sums.up_to(log, 30)
    visible, wanted = np.arange(30, 60), np.tile([5, 0, 2], (30, 1))
    table, counts, rows = sums.means_as_of(log, wanted, visible)
    for stop, classes, places in zip(visible, wanted, rows, strict=True):
        for label, place in zip(classes, places, strict=True):
            chosen = log.vectors[:stop][(labels[:stop] == label) & log.alive[:stop]]
            assert counts[place] == len(chosen)
            np.testing.assert_allclose(table[place], chosen.astype(float).mean(axis=0), 1e-6)


def test_recent_labels_equal_a_loop():
    features, labels = stream(80, burst=3)
    counts = recency.label_counts(log_of(features, labels), np.tile([1, 4], (80, 1)), np.arange(80))
    expected = [[(labels[max(t - 32, 0) : t] == c).sum() for c in (1, 4)] for t in range(80)]
    assert counts[..., members.WINDOWS.index(32)].tolist() == expected


def test_the_blend_reaches_the_optimum_that_scipy_finds():
    rng, prior = np.random.default_rng(0), blend.Prior(np.ones(3), 2)
    scores = rng.normal(size=(500, 4, 3)).astype(np.float32)
    truth = (scores @ [2, 0, -1] + rng.gumbel(size=(500, 4))).argmax(axis=1)
    fitted = blend.Blend.untrained(prior, 4)
    for rows in np.split(np.arange(500), 5):
        fitted = fitted.learn(scores[rows], np.ones((100, 4), bool), truth[rows], prior)

    def loss(weights):
        logits = scores @ weights
        fit = (logsumexp(logits, axis=1) - logits[np.arange(500), truth]).sum()
        return fit + ((weights - 1) ** 2).sum()

    np.testing.assert_allclose(fitted.weights, minimize(loss, np.ones(3)).x, atol=0.01)


def test_beats_acm_with_calibrated_probabilities():
    features, labels = stream(3500)
    hybrid, acm = Hybrid(12), ACM(12)
    for learner in (hybrid, acm):
        learner.learn(features[:1500], labels[:1500])
    chances = hybrid.predict_proba(features[1500:], horizon=None)
    predictions = np.array(hybrid.classes)[chances.argmax(axis=1)]
    accuracy = (predictions == labels[1500:]).mean()
    assert (predictions == hybrid.predict(features[1500:], horizon=None)).all()
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert accuracy > (acm.predict(features[1500:]) == labels[1500:]).mean() + 0.03
    assert abs(chances.max(axis=1).mean() - accuracy) < 0.04


def test_recent_labels_count_for_the_next_sample_alone():
    features, labels = stream(2000, burst=10, noise=4)
    hybrid = Hybrid(12, shift=32)
    online = (hybrid.predict_then_learn(features[:1500], labels[:1500]) == labels[:1500]).mean()
    repeats = {
        horizon: (hybrid.predict(features[1500:], horizon) == labels[1499]).mean()
        for horizon in (0, 32, None)
    }
    assert online > 0.88 and repeats[0] > 0.8 and max(repeats[32], repeats[None]) < 0.35
    rows = features[1500:1540]
    assert (hybrid.predict_proba(rows) == hybrid.predict_proba(rows, None)).all()
    assert [hybrid.predict(row)[0] for row in rows] == hybrid.predict(rows).tolist()


def wide_classes(shots, classes=20):
    """Return `shots` rows a class to teach, class by class, and 200 more to test."""
    rng = np.random.default_rng(shots)
    labels = np.append(np.repeat(np.arange(classes), shots), rng.integers(classes, size=200))
    features = rng.normal(size=(classes, 128))[labels] + 2 * rng.normal(size=(len(labels), 128))
    features = np.maximum(features + rng.normal(size=128), 0).astype(np.float32)
    return features[:-200], labels[:-200], features[-200:], labels[-200:]


@pytest.mark.parametrize("shots", [1, 2, 5])
def test_a_few_samples_a_class_do_as_well_as_kernel_ridge(shots):
    features, labels, queries, truth = wide_classes(shots)
    hybrid = Hybrid(128)
    hybrid.learn(features, labels)
    taught, asked = (normalise(rows - features.mean(axis=0)) for rows in (features, queries))
    oracle = KernelRidge(0.01, kernel="rbf", gamma=0.5).fit(taught, np.eye(20)[labels])
    expected = (oracle.predict(asked).argmax(axis=1) == truth).mean()
    assert (hybrid.predict(queries) == truth).mean() >= expected - 0.03


@pytest.mark.parametrize("shots", [5, 60])
def test_a_class_of_one_sample_takes_its_near_copy_and_little_else(shots):
    features, labels, queries, _ = wide_classes(shots)
    hybrid, new = Hybrid(128), wide_classes(1)[0][0]
    hybrid.learn([*features, new], [*labels, 20])
    assert (hybrid.predict(queries) == 20).mean() < 0.02
    hybrid.learn(queries[0], 21)
    assert hybrid.predict([new + 0.02, queries[0] + 0.02]).tolist() == [20, 21]


def test_a_large_class_takes_little_from_small_ones():
    rng, accuracies = np.random.default_rng(0), []
    for _ in range(20):
        labels = np.repeat([0, 1, 2, 0, 1], [3, 3, 40, 20, 20])
        # Classes that vary along a few shared axes, as photos do with their light and background.
        variation = rng.normal(size=(86, 8)) @ rng.normal(size=(8, 128)) / 4
        rows = rng.normal(size=(3, 128))[labels] + variation + 1.8 * rng.normal(size=(86, 128))
        hybrid = Hybrid(128, scale=False)
        for taught in (slice(6), slice(6, 46)):
            hybrid.learn(rows[taught], labels[taught])
            accuracies.append((hybrid.predict(rows[46:]) == labels[46:]).mean())
    before, after = np.reshape(accuracies, (-1, 2)).mean(axis=0)
    assert after > before - 0.05 > 0.85


def test_columns_in_any_units_and_an_outlier_leave_the_ridge_sound():
    features, labels = stream(400, noise=0.7)
    features = features * np.geomspace(1e-4, 1e4, 12)
    features[5] = 1e9
    hybrid = Hybrid(12)
    hybrid.learn(features[:120], labels[:120])
    assert (hybrid.predict(features[120:]) == labels[120:]).mean() > 0.9


def test_relabelling_a_large_memory_equals_counting_afresh():
    features, labels = stream(300)
    hybrid = Hybrid(12, shift=9, memory="scan")
    hybrid.learn(features, labels)
    hybrid.store.relabel(np.array([2, 100, 285, 299]), 9)
    version = snapshot_of(hybrid)
    model = version.state.ranker.model
    ours, afresh = model.to_plain(), model.recount(version.log).to_plain()
    assert ours["sums"]["counts"][6] == 3 and ours["lagged"]["counts"][6] == 2
    np.testing.assert_equal([ours["sums"], ours["lagged"]], [afresh["sums"], afresh["lagged"]])


@pytest.mark.parametrize("taught", [100, 400])
def test_keeps_labels_forgets_classes_and_resumes(tmp_path, taught):
    features, labels = stream(taught + 100, noise=4)
    hybrid = Hybrid(12, shift=20)
    hybrid.learn(features[:taught], labels[:taught].astype(str))
    assert (hybrid.predict(features[:taught]) == labels[:taught].astype(str)).all()
    hybrid.forget(np.flatnonzero(labels[:taught] == 2))
    column = hybrid.classes.index("2")
    assert not hybrid.predict_proba(features)[:, column].any()
    tuning = hybrid.state()["ranker"]
    assert 2 not in labels[tuning["inputs"]["ids"]]
    for key in ("sums", "lagged") if taught > 128 else ():
        assert not tuning["model"][key]["sums"][column : column + 1].any()
    hybrid.save(tmp_path)
    with pytest.raises(ValueError, match="another method"):
        ACM.load(tmp_path)
    reopened = Hybrid.load(tmp_path)
    for learner in (hybrid, reopened):
        learner.learn(features[taught:], labels[taught:].astype(str))
    assert (
        reopened.predict_proba(features + 1, 20) == hybrid.predict_proba(features + 1, 20)
    ).all()
    reopened.save()


def test_is_sound_when_empty_and_on_constant_input():
    hybrid = Hybrid(3, exact_match=False)
    assert hybrid.predict_proba(np.ones(3)).shape == (1, 0) and hybrid.predict(np.ones(3))[0] == -1
    assert list(hybrid.predict_then_learn(np.ones((100, 3)), [7] * 100)) == [-1] + [7] * 99
    hybrid.forget(range(100))
    assert hybrid.predict(np.ones(3))[0] == -1
    assert list(hybrid.predict_then_learn(np.eye(3)[[0] * 40], [8] * 40)) == [-1] + [8] * 39


def test_a_member_that_keeps_beating_the_blend_overrules_it():
    """The first member is always right, but has no weight, and the second is always wrong."""
    prior = blend.Prior(np.array([0.0, 5.0, -9.0]), pull=1e6)
    scores = np.tile(np.float32([[0, -1, 0], [-1, 0, 0], [0, 0, 1]]), (40, 1, 1))
    valid, truth = np.ones((40, 3), bool), np.zeros(40, int)
    trained = blend.Blend.untrained(prior, options=3).learn(scores, valid, truth, prior)
    assert blend.blended(scores, valid, trained.weights, trained.leader)[0].argmax() == 1
    trained = trained.learn(scores, valid, truth, prior)
    assert trained.leader == 0
    assert blend.blended(scores, valid, trained.weights, trained.leader)[0].argmax() == 0
