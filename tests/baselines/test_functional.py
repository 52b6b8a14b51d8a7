"""The public pure functions under JAX's transformations, and users' own methods in a run."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ocl_jax
from data_pipelines.base.errors import InputError
from ocl_jax import functional
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners.base import Cost, Task

CLASSES, DIM = 4, 6
KEY = jax.random.key(0)
# Each method's fixed arguments, and the setting to map over.
METHODS = {
    "ncm": ({}, None),
    "slda": ({}, "shrinkage"),
    "logistic": ({}, "alpha"),
    "svm": ({}, "alpha"),
    "ranpac": ({"width": 24}, "ridge"),
    "randumb": ({"width": 24}, "shrinkage"),
}


def stream(samples):
    """The last class never comes."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES - 1, size=samples)
    features = rng.normal(size=(CLASSES, DIM))[labels] + rng.normal(size=(samples, DIM))
    return (features / 4).astype(np.float32), labels.astype(np.int32)


def make(name, value=0.5):
    fixed, setting = METHODS[name]
    return getattr(functional, name)(DIM, CLASSES, **fixed, **({setting: value} if setting else {}))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")  # as when JAX truncates float64
@pytest.mark.parametrize("name", METHODS)
def test_scanned_by_sample_and_mapped_over_settings_equals_one_batch(name):
    features, labels = stream(300)

    def learn(value):
        init, update, predict = make(name, value)
        rows = features[:, None], labels[:, None]
        state, _ = jax.lax.scan(lambda state, row: (update(state, *row), None), init(KEY), rows)
        return state, predict(state, features)

    states, scores = jax.jit(jax.vmap(learn))(jnp.array([0.125, 0.5]))
    assert not jax.config.jax_enable_x64 and states.sums.dtype == np.float64
    assert np.allclose(scores[0], scores[1], atol=1e-3) == (name == "ncm")

    # With padding among the rows, which must change nothing.
    method, places = make(name), [0, 100, 100, 270]
    padded = np.insert(features, places, 7, axis=0), np.insert(labels, places, [-1, -1, 4, 99])
    expected = method.predict(method.update(method.init(KEY), *padded), features)
    np.testing.assert_allclose(scores[1], expected, atol=1e-3)
    assert np.isneginf(expected[:, -1]).all() and np.isfinite(expected[:, :-1]).all()


def test_sums_keep_float64_through_a_users_jit():
    method = functional.ncm(1, 1)
    state, update = method.init(KEY), jax.jit(method.update)
    for value in (2.0**30, 1.0):
        state = update(state, np.array([[value]]), np.array([0]))
    assert np.asarray(state.sums).item() == 2**30 + 1


def test_step_scores_as_predict_does_between_updates():
    (features, labels), method = stream(40), make("ncm")
    _, now, later = method.step(state := method.init(KEY), features, labels, features[::-1])
    for row in range(40):
        expected = method.predict(state, features[[row, -1 - row]])
        np.testing.assert_allclose([now[row], later[row]], expected, atol=1e-6)
        state = method.update(state, features[row, None], labels[row, None])


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="shrinkage"):
        functional.slda(DIM, CLASSES, shrinkage=2)
    with pytest.raises(InputError, match=r"16,384 features, not 50,176.*embedder\.kind=pca"):
        functional.slda(50_176, CLASSES)
    init, update, _ = make("ncm")
    with pytest.raises(InputError, match=r"must be \(n, 6\)"):
        update(init(KEY), np.ones(DIM), 0)


class Noisy(NamedTuple):
    key: jax.Array
    by_class: dict


def noisy_sums(dim, classes, noise=0.1):
    def init(key):
        return Noisy(key, {"sums": jnp.zeros((classes, dim)), "seen": jnp.zeros(classes, bool)})

    def update(state, features, labels):
        key, draw = jax.random.split(state.key)
        features += noise * jax.random.normal(draw, features.shape)
        sums, seen = state.by_class["sums"], state.by_class["seen"]
        return Noisy(
            key, {"sums": sums.at[labels].add(features), "seen": seen.at[labels].set(True)}
        )

    def predict(state, features):
        return jnp.where(state.by_class["seen"], features @ state.by_class["sums"].T, -jnp.inf)

    return functional.Method(init, update, predict)


def test_a_users_method_with_a_random_key_obeys_the_rules():
    ocl_jax.check_learner(functional.as_learner(noisy_sums))


def test_a_users_method_is_played_sample_by_sample_and_metered():
    features, labels = stream(300)
    learner, data = functional.as_learner(noisy_sums, noise=0), ArrayStream(features, labels)
    learner.start(Task(range(CLASSES), (DIM,), data))
    block = data.read(np.arange(300))
    now, _ = learner.step(block, block[:0], 0)
    sums = np.cumsum(np.eye(CLASSES)[labels][:, :-1, None] * features[:, None], axis=0)
    expected = np.einsum("ncd,nd->nc", sums[19:-1], features[20:]).argmax(axis=1)
    assert now.classes[0, 0] == -1 and now.classes[20:, 0].tolist() == expected.tolist()
    size = CLASSES * DIM
    assert learner.cost() == Cost(size, 0, 4 * (size + CLASSES + 1), 300 * 2.0 * size)


@pytest.mark.slow
def test_a_factory_runs_by_name_with_its_options_and_the_scaler(tmp_path, monkeypatch):
    monkeypatch.setattr("ocl_jax.report.page.write_report", lambda *arguments: "")
    config = {"data": "synthetic:300:6", "embedder": {"kind": "none"}, "shift": 0}
    own = {"method": "ocl_jax.functional:svm", "options": {"alpha": 0.01}}
    built_in = {"method": "svm", "linear": {"alpha": 0.01}}
    ours = ocl_jax.run(config | own | {"workdir": tmp_path / "own"})
    theirs = ocl_jax.run(config | built_in | {"workdir": tmp_path / "built_in"})
    assert (ours["online_accuracy"], ours["cost"]) == (theirs["online_accuracy"], theirs["cost"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (tuple, "must return an ocl_jax.functional.Method"),
        (
            lambda m: dataclasses.replace(m, update=lambda state, x, y: state.by_class),
            "update must",
        ),
        (lambda m: dataclasses.replace(m, predict=lambda state, x: x.argmax(1)), "predict must"),
    ],
)
def test_a_method_of_the_wrong_shape_is_refused_at_the_start(spoil, message):
    learner = functional.as_learner(lambda dim, classes: spoil(noisy_sums(dim, classes)))
    with pytest.raises(InputError, match=message):
        learner.start(Task(range(CLASSES), (DIM,), ArrayStream(*stream(4))))
