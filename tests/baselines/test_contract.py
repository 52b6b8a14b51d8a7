import dataclasses
import sys

import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from ocl_jax import check_learner
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.features.embedder import Embedder, Head
from ocl_jax.learners import registry
from ocl_jax.learners.base import Task
from ocl_jax.learners.frozen.head import FrozenHead

EXTRAS = {"arf": "river", "emt": "vowpalwabbit"}


def build(name, scale=True, **settings):
    config = {"scale": scale, "blind_windows": {"now": 2, "ahead": 7}}
    config |= dict.fromkeys(registry.find(name).sections, settings)
    return registry.build(name, config)


def clusters(samples=150, dim=16):
    rng = np.random.default_rng(0)
    labels = rng.integers(7, size=samples)
    features = rng.normal(size=(7, dim))[labels] + rng.normal(size=(samples, dim))
    return ArrayStream(features.astype(np.float32), labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in ("blind", "ncm", "slda", "logistic", "svm")]
    + [("slda", {"period": 1}), ("arf", {"trees": 2}), ("emt", {"leaf": 20})]
    + [(name, {"width": 64}) for name in ("ranpac", "randumb")],
)
def test_the_rules_for_learners_hold(name, settings):
    check_learner(lambda: build(name, **settings))


def embedder():
    rng = np.random.default_rng(0)
    scale, shift = rng.normal(size=(2, 16))
    head = Head(np.array([0, 2, 3, 6]), scale, shift, rng.normal(size=(16, 4)), np.zeros(4))
    return Embedder(16, head=head)


def test_head_obeys_the_rules():
    class WithEmbedder(FrozenHead):
        def start(self, task):
            super().start(dataclasses.replace(task, embedder=embedder()))

    check_learner(WithEmbedder)


def test_head_predicts_what_the_embedder_was_trained_to():
    data, learner, head = clusters(), build("head"), embedder().head
    learner.start(Task(range(7), (16,), data, embedder=embedder()))
    learner.observe(block := data.read(np.arange(150)))
    expected = head.classes[head.logits(data.inputs).argmax(axis=1)]
    np.testing.assert_array_equal(learner.score(block, None).classes[:, 0], expected)


def test_head_says_what_it_needs():
    with pytest.raises(InputError, match=r"embedder\.kind"):
        build("head").start(Task(range(7), (16,), clusters()))


@pytest.mark.needs("river")
def test_arf_is_rivers_own_loop():
    from river.forest import ARFClassifier

    data, learner, peer = clusters(), build("arf", False, trees=3), ARFClassifier(3, seed=4)
    learner.start(Task(range(7), (16,), data, seed=4))
    block = data.read(np.arange(150))
    expected = []
    for vector, label in zip(data.inputs.tolist(), data.labels.tolist(), strict=True):
        expected.append(peer.predict_one(dict(enumerate(vector))))
        peer.learn_one(dict(enumerate(vector)), label)
    assert learner.step(block, block[:0], 0)[0].classes[1:, 0].tolist() == expected[1:]


@pytest.mark.needs("vowpalwabbit")
def test_emt_is_vowpal_wabbits_own_loop_whatever_else_it_is_asked():
    from vowpalwabbit import Workspace

    data, learner = clusters(), build("emt", False, leaf=20)
    peer, expected = Workspace("--emt --emt_leaf 20 --quiet --random_seed 4"), []
    for vector, label in zip(data.inputs.tolist(), data.labels.tolist(), strict=True):
        text = "| " + " ".join(f"{i}:{value:.9g}" for i, value in enumerate(vector))
        expected.append(peer.predict(text) - 1)
        peer.learn(f"{label + 1} {text}")
    learner.start(Task(range(7), (16,), data, shift=5, seed=4))
    block, found = data.read(np.arange(150)), []
    for start in range(0, 150, 50):
        now, _ = learner.step(block[start : start + 50], block[start + 5 : start + 55], 5)
        found += now.classes[:, 0].tolist()
        recalled = learner.score(block[: start + 50], None).classes[:, 0]
        assert (recalled == data.labels[: start + 50]).mean() > 0.95
    assert found == expected


@pytest.mark.needs("vowpalwabbit")
def test_emt_resumes_a_run_that_only_observed():
    data, whole, resumed = clusters(), build("emt", leaf=20), build("emt", leaf=20)
    block, task = data.read(np.arange(150)), Task(range(7), (16,), data)
    whole.start(task)
    whole.observe(block[:75])
    resumed.start(task)
    resumed.restore(whole.state())
    ours, theirs = (each.step(block[75:], block[:0], 0)[0].classes for each in (resumed, whole))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", EXTRAS)
def test_a_missing_extra_gives_the_install_command(name, monkeypatch):
    monkeypatch.setitem(sys.modules, EXTRAS[name], None)
    with pytest.raises(InputError, match=r"pip install (river|vowpalwabbit)"):
        build(name)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("slda", "period", 0),
        ("slda", "period", 10**6),
        ("slda", "shrinkage", 0.0),
        ("svm", "alpha", float("nan")),
        ("blind", "window", -1),
        ("arf", "trees", 0),
        ("emt", "leaf", 1),
        ("ranpac", "ridge", 0),
        ("randumb", "width", 10**6),
    ],
)
def test_a_bad_setting_is_named(name, key, value):
    with pytest.raises(InputError, match=key):
        build(name, **{key: value})
