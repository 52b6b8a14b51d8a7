"""From the config to a replay learner, for the built-in methods and a user's alike."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from data_pipelines.base.errors import InputError
from ocl_jax.learners.method import Entry
from ocl_jax.learners.replay.learner import ReplayLearner
from ocl_jax.learners.replay.method import ReplayMethod
from ocl_jax.learners.replay.settings import MethodSettings, ReplaySettings, StepSettings
from ocl_jax.learners.training.architecture import Architecture
from ocl_jax.learners.training.settings import ARCHITECTURE_KEYS, NetworkSettings

_SECTIONS = (NetworkSettings, ReplaySettings)


def entry(
    title: str, section: type[MethodSettings], factory: Callable[[StepSettings], ReplayMethod]
) -> Entry:
    """Return the registry entry of a built-in method, whose factory takes all its settings."""

    def make(network: Any, shared: ReplaySettings, own: Any, **keys: Any) -> ReplayLearner:
        method = factory(StepSettings(**vars(shared), **vars(own)))
        method = dataclasses.replace(method, settings={**vars(own), **method.settings})
        return ReplayLearner(method, shared, Architecture.choose(network, **keys), own.section)

    return Entry(title, make, (*_SECTIONS, section), ARCHITECTURE_KEYS)


def user_entry(name: str, factory: Callable[..., ReplayMethod]) -> Entry:
    """Return the entry of `--method=module:factory`, whose factory takes the config's options."""

    def make(network: Any, shared: ReplaySettings, options: Any, **keys: Any) -> ReplayLearner:
        if not isinstance(method := factory(**options), ReplayMethod):
            raise InputError(
                f"{name} returned a {type(method).__name__}. Return an ocl_jax.replay."
                "ReplayMethod, or take `dim` and `classes` and return a functional.Method."
            )
        return ReplayLearner(method, shared, Architecture.choose(network, **keys))

    return Entry(name, make, _SECTIONS, (*ARCHITECTURE_KEYS, "options"))


def learner(method: ReplayMethod, replay: Mapping | None = None, **keys: Any) -> ReplayLearner:
    """Return a `Learner` that runs the method, for `check_learner` or `ocl_jax.run`.

    Args:
        method: The method.
        replay: Keys of the config's `replay` section.
        **keys: The config's `network` and `preprocessing` sections, `backbone` and `resolution`,
            and `data_kind="images"` to train on images.
    """
    shared = ReplaySettings.from_dict(replay or {})
    network = NetworkSettings.from_dict(keys.pop("network", {}))
    return ReplayLearner(method, shared, Architecture.choose(network, **keys))
