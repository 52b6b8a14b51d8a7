"""What the config cannot say of a user's own method: its source, and an object's settings."""

import dataclasses
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import logging

from ocl_jax.learners.base import Learner
from ocl_jax.learners.frozen.runner import FunctionalLearner
from ocl_jax.learners.knn.acm import ACM
from ocl_jax.learners.knn.base import MemoryLearner
from ocl_jax.learners.knn.hybrid.learner import Hybrid
from ocl_jax.learners.replay.learner import ReplayLearner
from ocl_jax.workdir.setup import Resolved

_HASHED = "sha256:"
_SCALARS = (bool, int, float, str, type(None))
_DEEPEST = 3  # levels of an object's settings that are recorded
# Stored in place of the module that defines each, which may move.
_PUBLIC_NAMES: dict[type, str] = {
    ACM: "ocl_jax:ACM",
    Hybrid: "ocl_jax:Hybrid",
    FunctionalLearner: "ocl_jax.functional:FunctionalLearner",
    ReplayLearner: "ocl_jax.replay:ReplayLearner",
}


def method_name(learner: Learner) -> str:
    """Return the config's `method` for a learner that was passed as an object."""
    kind = type(learner)
    return _PUBLIC_NAMES.get(kind, f"{kind.__module__}:{kind.__qualname__}")


def source_of(method: str, learner: Learner | None) -> str | None:
    """Return a hash of the user's files that define `method`.

    That is None for a built-in method, and "unverified" for code with no file, as in a notebook.

    Args:
        method: A name that the registry has found.
        learner: The object that stands for it, if one was given.
    """
    if ":" not in method:
        return None
    modules = {part.__module__ for part in _definitions(method, learner) if _is_users(part)}
    paths = [getattr(sys.modules.get(name), "__file__", None) or "" for name in sorted(modules)]
    if not paths:
        return None
    if not all(Path(path).is_file() for path in paths):
        return "unverified"
    content = b"".join(Path(path).read_bytes() for path in paths)
    return _HASHED + hashlib.sha256(content).hexdigest()[:16]


def arguments_of(learner: Learner) -> dict[str, Any]:
    """Return the numbers, flags and text among the attributes of a learner that has not started.

    Those within dicts, lists and dataclasses get dotted names. Arrays and functions are left out.
    """
    attributes = vars(learner)
    if isinstance(learner, MemoryLearner):
        public = {name: value for name, value in attributes.items() if not name.startswith("_")}
        attributes = public | learner.arguments()
    return dict(_scalars(attributes, "", _DEEPEST))


def differences(stored: Resolved, given: Resolved, learner_class: type) -> list[str]:
    """Name the changes to a user's method that forbid resuming, and warn of those that may."""
    found = []
    if given.source:
        if all(str(each.source).startswith(_HASHED) for each in (stored, given)):
            found += ["its source file has changed"] if stored.source != given.source else []
        else:
            logging.warning(
                "The source of this method cannot be compared with that which began the run. "
                "What was done stands. If you have changed it, use a new --workdir."
            )

    old, new = stored.arguments, given.arguments
    if new.get("scale") == "auto":  # which goes on as the run began
        new = {**new, "scale": old.get("scale")}
    changed = [name for name in old if name in new and old[name] != new[name]]
    # Any other attribute may be the state of an object that is given a second time.
    parameters = inspect.signature(learner_class).parameters if changed else {}
    certain = [name for name in changed if name.lstrip("_") in parameters]
    if changed and not certain:
        logging.warning(
            "This learner differs from the one that began the run, in: %s. What was done stands. "
            "If you changed its arguments, use a new workdir.",
            ", ".join(changed),
        )
    return found + [f"its {name} was {old[name]!r} and is {new[name]!r}" for name in certain]


def _definitions(method: str, learner: Learner | None) -> list[Any]:
    """Return the classes and functions that make up a method."""
    if isinstance(learner, ReplayLearner):
        parts = [*vars(learner.method).values(), *vars(learner.policy).values()]
        return [part for part in parts if inspect.isfunction(part)]
    if isinstance(learner, FunctionalLearner):
        return [learner.factory]
    module, _, attribute = method.partition(":")
    made = getattr(sys.modules.get(module), attribute, None) if learner is None else type(learner)
    return list(getattr(made, "__mro__", [made]))


def _is_users(definition: Any) -> bool:
    package = getattr(definition, "__module__", "builtins").partition(".")[0]
    return package not in ("ocl_jax", *sys.stdlib_module_names)


def _scalars(parts: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in parts.items():
        if type(value) in _SCALARS:
            is_json = value not in (float("inf"), float("-inf")) and value == value
            yield f"{prefix}{name}", value if is_json else str(value)
        elif depth > 1:
            yield from _scalars(_parts_of(value), f"{prefix}{name}.", depth - 1)


def _parts_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value[:16]))  # a longer one is data, not a setting
    if dataclasses.is_dataclass(value) or isinstance(value, types.SimpleNamespace):
        return getattr(value, "__dict__", {})
    return {}
