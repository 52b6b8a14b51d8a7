import numpy as np
import pytest
from sklearn.decomposition import PCA

from data_pipelines.base.errors import InputError
from ocl_jax.features import embedder_fitting
from ocl_jax.features.embedder import Embedder
from ocl_jax.features.embedder_fitting import fit_embedder

CODES = np.array([3, 40, 41, 900], np.int32)
SETTINGS = {"width": 8, "epochs": 2, "min_steps": 60, "batch_size": 64, "learning_rate": 0.2}


def synthetic(n, seed=0):
    """Four weak dimensions tell the class; the other 28 are louder noise."""
    rng = np.random.default_rng(seed)
    classes = np.arange(n) % 4
    signal = 2 * np.eye(4)[classes] + rng.normal(0, 0.1, (n, 4))
    return np.hstack([signal, rng.normal(5, 2, (n, 28))]).astype(np.float32), CODES[classes]


def fit(features, labels, kind="mlp", seed=0, **settings):
    return fit_embedder(features.__getitem__, labels, kind=kind, seed=seed, **SETTINGS | settings)


def nearest_neighbour_accuracy(rows, labels):
    distances = np.square(rows[:, None] - rows[None]).sum(-1)
    np.fill_diagonal(distances, np.inf)
    return (labels[distances.argmin(1)] == labels).mean()


@pytest.fixture(scope="module")
def fitted():
    return fit(*synthetic(400))


def test_the_mlp_separates_classes_that_raw_features_do_not(fitted):
    features, labels = synthetic(200, seed=1)
    assert nearest_neighbour_accuracy(features, labels) < 0.6
    assert nearest_neighbour_accuracy(fitted(features), labels) > 0.95
    predictions = fitted.head.classes[fitted.head.logits(fitted(features)).argmax(1)]
    assert (predictions == labels).mean() > 0.95


def test_cost_counts_the_floor_of_steps(fitted):
    assert (fitted.width, fitted.parameters, fitted.updates) == (8, 33 * 8, 60 * 64)


def test_streaming_gives_the_same_bits_and_reads_a_batch_at_a_time(fitted, monkeypatch):
    monkeypatch.setattr(embedder_fitting, "_RESIDENT_BYTES", 0)
    features, labels = synthetic(400)
    reads = []

    def read(indexes):
        reads.append(indexes)
        return features[indexes]

    streamed = fit_embedder(read, labels, kind="mlp", seed=0, **SETTINGS)
    np.testing.assert_array_equal(streamed(features), fitted(features))
    assert [len(indexes) for indexes in reads[1:]] == [64] * 60
    assert set(np.bincount(np.concatenate(reads[1:]))) == {9, 10}


def test_the_seed_matters(fitted):
    assert not np.allclose(fit(*synthetic(400), seed=1).kernel, fitted.kernel)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_scale_of_the_features_does_not_matter(fitted, scale):
    features, labels = synthetic(400)
    scaled = fit(features * scale, labels)
    np.testing.assert_allclose(scaled(features * scale), fitted(features), atol=1e-4)


@pytest.mark.parametrize("kind", ["mlp", "pca"])
def test_one_sample_gives_a_projection_that_keeps_rows_apart(kind):
    embeddings = fit(*synthetic(1), kind)(synthetic(50)[0])
    assert np.linalg.matrix_rank(embeddings, rtol=1e-3) == 8


def test_pca_is_scikit_learns_half_whitened():
    features = (np.random.default_rng(0).normal(3, np.arange(1, 13), (9000, 12))).astype(np.float32)
    found = fit(features, np.zeros(9000, np.int32), "pca")(features)
    expected = PCA(8).fit_transform(features.astype(np.float64))
    variances = expected.var(axis=0)
    expected /= np.sqrt(np.sqrt(variances + variances.mean() / 10))
    np.testing.assert_allclose(found / found.std(), expected / expected.std(), atol=0.002)
    assert fit(features, np.zeros(9000, np.int32), "pca", width=99).width == 12


def test_a_row_does_not_depend_on_its_batch(fitted):
    features, _ = synthetic(100)
    np.testing.assert_array_equal(
        np.vstack([fitted(row[None]) for row in features]), fitted(features)
    )


@pytest.mark.parametrize("kind", ["mlp", "pca", "none"])
def test_arrays_round_trip(kind, fitted, tmp_path):
    features, labels = synthetic(400)
    original = fitted if kind == "mlp" else fit(features, labels, kind)
    np.savez(tmp_path / "embedder.npz", **original.to_arrays())
    loaded = Embedder.from_arrays(np.load(tmp_path / "embedder.npz"))
    np.testing.assert_array_equal(loaded(features), original(features))
    np.testing.assert_equal(loaded.to_arrays(), original.to_arrays())


def test_none_changes_nothing_and_needs_no_samples():
    features, labels = synthetic(5)
    np.testing.assert_array_equal(fit(features[:0], labels[:0], "none")(features), features)


@pytest.mark.parametrize(
    ("n", "settings", "message"),
    [
        (8, {"kind": "lda"}, "mlp, pca, none"),
        (0, {}, "pretrain split"),
        (8, {"width": 0}, "width"),
        (8, {"batch_size": 1}, "batch size"),
        (8, {"learning_rate": 1e30}, "diverged"),
    ],
)
def test_mistakes_are_explained(n, settings, message):
    with pytest.raises(InputError, match=message):
        fit(*synthetic(n), **settings)


def test_a_wrong_width_is_refused(fitted):
    with pytest.raises(InputError, match="width 32"):
        fitted(np.zeros((2, 31)))


@pytest.mark.parametrize("kind", ["mlp", "pca"])
def test_an_outlier_does_not_decide_the_fit(kind):
    features, labels = synthetic(400)
    if kind == "pca":
        features[:, :4] *= 20
    features[17] = 1e5
    fresh, fresh_labels = synthetic(200, seed=1)
    fresh[:, :4] *= 20 if kind == "pca" else 1
    embedder = fit(features, labels, kind, width=8 if kind == "mlp" else 3)
    assert nearest_neighbour_accuracy(embedder(fresh), fresh_labels) > 0.95
    assert np.linalg.norm(embedder(fresh).std(axis=0)) > 0.1
    if kind == "pca":
        assert np.abs(embedder.kernel[4:]).max() < 0.1 * np.abs(embedder.kernel[:4]).max()


@pytest.mark.parametrize("rows", [6, 100])
def test_pca_of_wide_features_forms_no_covariance(rows):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(rows, 4)) * [9, 7, 5, 3]) @ rng.normal(size=(4, 8192)) + 3
    features = (features + rng.normal(size=features.shape)).astype(np.float32)
    found = fit(features, np.zeros(rows, np.int32), "pca")(features)
    expected = PCA(4, svd_solver="full").fit_transform(features)
    assert found.shape == (rows, 8)
    for ours, theirs in zip(found.T, expected.T, strict=False):
        assert abs(np.corrcoef(ours, theirs)[0, 1]) > 0.9999
