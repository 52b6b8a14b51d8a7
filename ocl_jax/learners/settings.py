"""A method's settings: a frozen dataclass whose annotations say which values are allowed."""

import dataclasses
import math
import numbers
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from data_pipelines.base.errors import InputError, require, require_choice


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on one setting, written as `Annotated[int, Rule(...)]`.

    Args:
        holds: Whether a value is allowed.
        wanted: Completes the error message "... but must be".
    """

    holds: Callable[[Any], bool]
    wanted: str


ABOVE_ZERO = Rule(lambda value: value > 0, "above 0")
Count = Annotated[int, ABOVE_ZERO]
Positive = Annotated[float, ABOVE_ZERO]
Share = Annotated[float, Rule(lambda value: value <= 1, "at most 1")]
Counts = tuple[int, ...]  # text with commas in the config, such as "30,60"


@dataclasses.dataclass(frozen=True)
class Settings:
    """One section of the config. A subclass names it, and its fields are the keys and defaults.

    A field is a `bool`, a `str`, a `Literal` of choices, `Counts`, or an `int` or `float`, which
    must be finite and not negative. `Annotated` adds rules.

    >>> @dataclasses.dataclass(frozen=True)
    ... class Fading(Settings):
    ...     section = "fading"
    ...     rate: Share = 0.1
    ...     milestones: Counts = ()
    >>> Fading.from_dict({"milestones": "30,60"})
    Fading(rate=0.1, milestones=(30, 60))
    >>> Fading(rate=2)
    Traceback (most recent call last):
    data_pipelines.base.errors.InputError: fading.rate is 2, but must be at most 1.
    """

    section: ClassVar[str]

    def __post_init__(self) -> None:
        own = vars(type(self))
        if own.get("__annotations__") and "__dataclass_fields__" not in own:  # its fields are lost
            raise TypeError(f"{type(self).__name__} needs @dataclasses.dataclass(frozen=True).")
        annotations = typing.get_type_hints(type(self), include_extras=True)
        for field in dataclasses.fields(self):
            key, value = f"{self.section}.{field.name}", getattr(self, field.name)
            object.__setattr__(self, field.name, _checked(key, value, annotations[field.name]))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Return checked settings from `values`, with defaults for the keys that it lacks."""
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := sorted(set(values) - set(known)):
            raise InputError(f"Unknown setting {unknown[0]!r}. Choose from: {', '.join(known)}.")
        return cls(**values)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Return the section as the default config holds it."""
        return {
            key: ",".join(map(str, value)) if isinstance(value, tuple) else value
            for key, value in dataclasses.asdict(cls()).items()
        }


def _checked(key: str, value: Any, annotation: Any) -> Any:
    """Return `value` as the annotated type, or raise InputError."""

    def need(condition: bool, wanted: str) -> None:
        require(condition, key, value, wanted)

    is_annotated = typing.get_origin(annotation) is Annotated
    kind, *rules = typing.get_args(annotation) if is_annotated else [annotation]
    result = value
    if typing.get_origin(kind) is Literal:
        require_choice(key, value, typing.get_args(kind))
    elif kind == Counts:
        words = [word.strip() for word in str(value).strip("()[]").split(",") if word.strip()]
        are_counts = all(word.isdecimal() and int(word) > 0 for word in words)
        need(are_counts, "positive whole numbers with commas, such as 30,60")
        result = tuple(map(int, words))
    elif kind in (int, float):
        is_number = isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
        need(is_number, "a number, 0 or more")
        need(kind is float or value == int(value), "a whole number")
        result = kind(value)
    elif kind is bool:
        need(value in (True, False), "true or false")
    else:
        need(isinstance(value, kind), "text" if kind is str else f"a {kind.__name__}")
    for rule in rules:
        need(rule.holds(result), rule.wanted)
    return result
