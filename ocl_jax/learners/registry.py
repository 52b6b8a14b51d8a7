"""From a method's name and the config to a learner.

The tables here map each name to the place of its `Entry`, so listing the methods imports none
of them. A name with a colon is a user's own: a `Learner` class, or a factory of a functional or a
replay method.
"""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Learner, StepwiseLearner
from ocl_jax.learners.method import Entry

FROZEN = {
    "acm": "knn.acm:ENTRY",
    "hybrid": "knn.hybrid.learner:ENTRY",
    "blind": "frozen.blind:ENTRY",
    "head": "frozen.head:ENTRY",
    "ncm": "frozen.ncm:ENTRY",
    "slda": "frozen.slda:ENTRY",
    "logistic": "frozen.linear:LOGISTIC",
    "svm": "frozen.linear:SVM",
    "ranpac": "frozen.ranpac:ENTRY",
    "randumb": "frozen.randumb:ENTRY",
    "arf": "frozen.arf:ENTRY",
    "emt": "frozen.emt:ENTRY",
}
REPLAY = {
    name: f"replay.{name}:ENTRY"
    for name in (
        *("finetune", "er", "mir", "ace", "lwf", "rwalk"),
        *("gss", "er_ring", "cbrs", "infors", "ocs"),
        *("hal", "cope", "aml", "der_plus_plus"),
        *("gdumb", "clib", "polrs", "adrep"),
    )
}
INCREMENTAL = {
    name: f"incremental.{name}:ENTRY"
    for name in (
        *("offline", "icarl", "end_to_end", "bic", "wa"),
        *("der", "der_pruned", "simple_der", "remind"),
    )
} | {
    "base": "incremental.frozen_base:ENTRY",
    "acm_base": "incremental.frozen_base:ACM_ENTRY",
    "hybrid_base": "incremental.frozen_base:HYBRID_ENTRY",
    "slda_base": "incremental.frozen_base:SLDA_ENTRY",
}
METHODS = FROZEN | REPLAY | INCREMENTAL

_METHOD_KEYS = (  # top-level config keys that only methods read
    *("k", "memory", "exact_match", "index", "scale", "options"),
    *("metric", "capacity", "eviction"),
)
_SHAPE = ("dim", "classes")  # the arguments that mark a factory of a functional method


def find(name: str) -> Entry:
    """Import the method called `name`, and return its entry."""
    if ":" in name:
        return _user_entry(name)
    if name not in METHODS:
        raise InputError(
            f"Unknown method {name!r}. Choose from {', '.join(METHODS)}, or give module:Class."
        )
    return _built_in(METHODS[name])


def title(name: str) -> str:
    """Return the title of the method `name` in reports. A user's code is not imported for it."""
    return find(name).title if name in METHODS else name


def defaults() -> dict[str, dict[str, Any]]:
    """Return every method's config sections with their defaults. This imports every method."""
    settings = [each for name in METHODS for each in find(name).settings]
    settings.append(_built_in("incremental.nominal:NominalSettings"))
    return {each.section: each.defaults() for each in dict.fromkeys(settings)}


def method_keys() -> set[str]:
    """Return the top-level config keys and sections that only methods read."""
    return {*_METHOD_KEYS, *defaults()}


def unused_keys(name: str) -> set[str]:
    """Return those of `method_keys` that the method `name` does not read."""
    entry = find(name)
    if "config" in entry.keys:
        return set()
    return method_keys() - _own_keys(entry)


def keys_without_effect(config: Mapping[str, Any]) -> set[str]:
    """Return those of `method_keys` that cannot change a run of `config`.

    Unlike `unused_keys`, this also looks at the method that runs inside another.
    """
    entry = find(config["method"])
    read = _own_keys(entry)
    if entry.inner:
        read |= _own_keys(find(entry.inner(config)))
    return method_keys() - read


def _own_keys(entry: Entry) -> set[str]:
    return {*entry.keys, *entry.sections, *(["scale"] if entry.scaled else [])}


def options_taken(name: str, options: Iterable[str]) -> set[str]:
    """Return those of `options` that the class or factory of the method `name` accepts."""
    if "config" in find(name).keys:  # it may pass them on
        return set(options)
    if name in METHODS:
        return set()
    try:
        parameters = inspect.signature(_load(name)).parameters
    except InputError:  # building it will say why
        return set(options)
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return set(options)
    return set(options) & set(parameters)


def build(name: str, config: Mapping[str, Any]) -> Learner:
    """Make a learner.

    Args:
        name: A built-in method's name, or "module:attribute".
        config: The config as a plain dict. A method's own section may be partial or absent.
    """
    entry = find(name)
    if name not in METHODS:
        _check_options(name, config["options"])
    settings = (each.from_dict(config.get(each.section, {})) for each in entry.settings)
    learner = entry.make(*settings, **{key: config[key] for key in entry.keys if key in config})
    return behind_scaler(learner, config["scale"]) if entry.scaled else learner


def behind_scaler(learner: Learner, scale: bool | str) -> Learner:
    """Return `learner`, given scaled features of unit length unless `scale` is false."""
    from ocl_jax.learners.scaler import Scaled

    if not scale:
        return learner
    if learner.inputs != "features" or isinstance(learner, StepwiseLearner):
        raise InputError(
            f"{type(learner).__name__} sets wants_scaler, which is for streaming learners on "
            "features. Remove it."
        )
    return Scaled(learner, scale)


def _user_entry(name: str) -> Entry:
    try:
        found = _load(name)
    except InputError:
        # The class of an object passed to `run` may be local, so only building it is an error.
        return Entry(name, lambda options: _load(name)(**options), keys=("options",), scaled=True)
    if isinstance(found, type):
        scaled = issubclass(found, Learner) and found.wants_scaler
        return Entry(name, lambda options: found(**options), keys=("options",), scaled=scaled)
    module = "frozen.runner" if _is_functional(found) else "replay.entries"
    return _built_in(f"{module}:user_entry")(name, found)


def _built_in(place: str) -> Any:
    return pkgutil.resolve_name(f"ocl_jax.learners.{place}")


def _load(name: str) -> Callable[..., Any]:
    if os.getcwd() not in sys.path:  # a console script leaves it out
        sys.path.append(os.getcwd())
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot load the method {name!r}: {error}.") from None
    if not (issubclass(found, Learner) if isinstance(found, type) else callable(found)):
        raise InputError(
            f"The method {name!r} must be a subclass of ocl_jax.Learner, or a function that "
            "returns a functional or a replay method."
        )
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"The method {name!r} must define {', '.join(missing)}.")
    return found


def _is_functional(found: Callable[..., Any]) -> bool:
    return not isinstance(found, type) and set(_SHAPE) <= set(inspect.signature(found).parameters)


def _check_options(name: str, options: Mapping[str, Any]) -> None:
    found = _load(name)
    shape = dict.fromkeys(_SHAPE if _is_functional(found) else ())
    try:
        inspect.signature(found).bind(**shape, **options)
    except TypeError as error:
        raise InputError(
            f"The config's options do not fit the method {name!r}: {error}. "
            "Set its arguments with --config.options.NAME=VALUE."
        ) from None
