"""A user's method gets what a built-in does. The manual's example runs in test_docs.py."""

import dataclasses

import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from ocl_jax import replay
from ocl_jax.learners.replay import er
from tests.replay.learners import make, started
from tests.replay.oracle import flat, weights


def own(**changes):
    method = replay.ReplayMethod(update=er.update, settings={"learning_rate": 0.05})
    return dataclasses.replace(method, **changes)


def nothing():
    return None


OWN = f"{__name__}:own"


def test_it_learns_and_costs_what_the_built_in_does():
    ours, theirs = (
        started(name, observe=160, buffer="fifo", capacity=9)[0] for name in (OWN, "er")
    )
    np.testing.assert_array_equal(flat(weights(ours)), flat(weights(theirs)))
    assert ours.cost() == theirs.cost()
    images = {"data_kind": "images", "backbone": "resnet18", "network": {"crop": "resized"}}
    assert make(OWN, **images).architecture == make("er", **images).architecture


def test_its_passes_set_the_budget_and_its_buffer_sees_the_streams_positions():
    options = {"passes": lambda new, old: replay.Passes(new + old, 6 * new)}
    learner, stream = started(OWN, observe=40, buffer="fifo", stream="fast", options=options)
    assert learner.diagnostics()["skipped_samples"] == 16
    positions = np.r_[0:8, 16:24, 32:40]
    assert learner.buffer.slots.tolist() == list(
        zip(positions, stream.labels[positions], strict=True)
    )


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (f"{__name__}:nothing", {}, "returned a NoneType"),
        (OWN, {"options": {"reports": {"x": "scalar"}}}, "replay.buffer=all cannot hold"),
        (OWN, {"options": {"reports": {"x": "scalar"}}, "buffer": "fifo"}, "info lacks"),
        (OWN, {"options": {"reports": {"x": "matrix"}}}, "scalar, classes, features"),
        (OWN, {"options": {"settings": {"learning_rate": -1}}}, "learning_rate is -1"),
    ],
)
def test_mistakes_are_named(name, settings, message):
    with pytest.raises(InputError, match=message):
        started(name, observe=8, **settings)
