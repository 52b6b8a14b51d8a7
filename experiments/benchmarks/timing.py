"""The benchmarks' one timer."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def timed(function: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    """Call `function`, and return the seconds that it took and its result."""
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def seconds_of(function: Callable[..., Any], *arguments: Any) -> float:
    """Call `function`, and return the seconds that it took."""
    return timed(function, *arguments)[0]
