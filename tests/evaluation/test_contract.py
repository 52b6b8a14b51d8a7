"""What a learner hands over comes back unharmed: state, rankings and settings."""

import dataclasses
import json
import sys
from typing import Annotated, Literal, NamedTuple

import jax
import numpy as np
import optax
import pytest

from data_pipelines.base.errors import InputError
from ocl_jax import Ranking
from ocl_jax.evaluation import metrics
from ocl_jax.learners import registry
from ocl_jax.learners.settings import Count, Counts, Rule, Settings, Share
from ocl_jax.storage import plain


def stored(state):
    return plain.unflatten(plain.flatten(state))


@pytest.mark.parametrize(
    "optimiser",
    [
        optax.adamw(optax.cosine_decay_schedule(0.1, 10)),
        optax.MultiSteps(optax.inject_hyperparams(optax.sgd)(0.1, momentum=0.9), 2),
    ],
)
def test_optax_state_comes_back_as_the_same_tree(optimiser):
    before = optimiser.init({"layer": (np.ones(3, np.float32), np.zeros(0, np.float32))})
    after = stored({"optimiser": before})["optimiser"]
    assert jax.tree.structure(after) == jax.tree.structure(before)
    jax.tree.map(np.testing.assert_array_equal, after, before)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_key_draws_the_same_numbers(impl):
    key = jax.random.key(3, impl=impl)
    assert jax.random.bits(stored({"key": key})["key"]) == jax.random.bits(key)


def test_dict_keys_keep_their_types():
    state = {"by": {1: "a", "1": "b", np.int32(2): "c", (3, 4): [5], None: 0}, "$array": "0"}
    assert stored(state) == state


def test_a_class_that_is_not_imported_gets_a_stand_in_and_stays_unimported():
    class Local(NamedTuple):
        count: int

    Local.__module__ = "this"
    again = stored({"local": Local(3)})
    assert again["local"]._replace(count=4).count == 4 and "this" not in sys.modules
    tree = json.loads(plain.flatten(again)["tree"].tobytes())
    assert (tree["local"]["module"], tree["local"]["name"]) == ("this", Local.__qualname__)


def test_joined_rankings_keep_probabilities_with_their_rows():
    classes = np.array([[0, 1]] * 2)
    votes = Ranking(classes, np.array([[7.0, 3.0]] * 2))
    probabilities = Ranking(classes, np.array([[0.5, 0.25]] * 2), np.full(2, 0.125))
    records = metrics.records_of(np.array([0, 2, 0, 2]), Ranking.join([votes, probabilities]))
    np.testing.assert_allclose(records["loss"], -np.log([np.nan, np.nan, 0.5, 0.125]), rtol=1e-3)
    np.testing.assert_array_equal(records["confidence"], [np.nan, np.nan, 0.5, 0.5])
    assert Ranking.join([votes, votes]).unlisted is None


@dataclasses.dataclass(frozen=True)
class Schedule(Settings):
    section = "schedule"
    period: Annotated[Count, Rule(lambda period: period <= 9, "9 or less")] = 1
    decay: Share = 0.1
    milestones: Counts = (30, 60)
    kind: Literal["adam", "sgd"] = "adam"
    flip: bool = True


@dataclasses.dataclass(frozen=True)
class Steep(Schedule):
    section = "steep"
    decay: float = 5.0


@pytest.mark.parametrize(
    ("key", "value", "wanted"),
    [
        ("period", 0, "above 0"),
        ("period", 10, "9 or less"),
        ("period", 1.5, "a whole number"),
        ("decay", 2, "at most 1"),
        ("decay", float("nan"), "a number, 0 or more"),
        ("decay", "0.1", "a number, 0 or more"),
        ("milestones", "3,x", "positive whole numbers with commas, such as 30,60"),
        ("kind", "lion", "one of: adam, sgd"),
        ("flip", "no", "true or false"),
    ],
)
def test_settings_check_their_own_values(key, value, wanted):
    with pytest.raises(InputError) as error:
        Schedule.from_dict({key: value})
    assert str(error.value) == f"schedule.{key} is {value!r}, but must be {wanted}."


def test_a_rule_belongs_to_its_class_and_not_to_the_keys_name():
    assert Steep.from_dict(Steep.defaults()) == Steep(decay=5, milestones=[30, 60])
    assert Steep.defaults()["milestones"] == "30,60"
    with pytest.raises(InputError, match=r"steep\.period is 0"):
        Steep(period=0)


def test_settings_that_are_not_a_dataclass_are_refused():
    class Undecorated(Schedule):
        decay: float = 0.5

    with pytest.raises(TypeError, match="Undecorated needs @dataclasses"):
        Undecorated.defaults()


def test_no_two_classes_claim_one_section():
    classes = {each for name in registry.METHODS for each in registry.find(name).settings}
    assert len({each.section for each in classes}) == len(classes)
