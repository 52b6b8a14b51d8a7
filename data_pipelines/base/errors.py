"""The one exception for a user's mistake, and the checks of settings that raise it."""

import numbers
from collections.abc import Collection


class InputError(ValueError):
    """Bad input. The message names the file, the row, the cause and the remedy."""


class BrokenImageError(InputError):
    """An image that is missing or cannot be decoded."""


class NotErasedError(InputError):
    """Samples that are forgotten for good, but of which something is still stored."""


def require(condition: bool, name: str, value: object, wanted: str) -> None:
    """Refuse the `value` of the setting `name`, unless the `condition` holds.

    >>> require(False, "steps", 0, "1 or more")
    Traceback (most recent call last):
    data_pipelines.base.errors.InputError: steps is 0, but must be 1 or more.
    """
    if not condition:
        raise InputError(f"{name} is {value!r}, but must be {wanted}.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse the `value` of the setting `name`, unless it is one of the `choices`."""
    listed = ", ".join(str(choice) for choice in choices if choice != "")
    require(value in choices, name, value, f"one of: {listed}")


def whole_number(name: str, value: object, least: int) -> int:
    """Return the `value` of the setting `name` as an int, which must be `least` or more."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}, but must be a whole number from {least} up.")
    return int(value)
