"""SIGTERM and Ctrl-C as a request to stop at the next safe point, on every host."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.distributed import hosts

Result = TypeVar("Result")

_POLL_SECONDS = 0.5
_signal_number = 0  # of the request, if there is one. Signals are the whole process's
_is_deferring = _is_abandonable = False


class Interrupted(KeyboardInterrupt):
    """Raised on every host once the work so far is saved."""

    def __init__(self, signal_number: int, left_running: bool = False) -> None:
        super().__init__()
        self.signal_number = signal_number
        self.left_running = left_running  # a thread, whose work could not have been saved


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Within this the first signal is only noted, and raised at the end. A second acts as usual."""
    is_outermost = not _is_deferring and threading.current_thread() is threading.main_thread()
    with _noting_signals() if is_outermost else contextlib.nullcontext():
        yield
        stop_if_requested()


def deferred_on_several_hosts() -> contextlib.AbstractContextManager[None]:
    """A lone host may end at once where it has nothing to save. Of several, none may."""
    return deferred() if hosts.have_joined() else contextlib.nullcontext()


def is_requested() -> bool:
    """Tell whether this host knows of a request to stop."""
    return bool(_signal_number)


def agree(*wishes: bool) -> list[bool]:
    """Return whether some host is asked to stop, and then whether some has each of the `wishes`.

    Every host must call this at the same point, as it must the functions below.
    """
    global _signal_number
    number, *shared = hosts.gather(np.array([_signal_number, *wishes])).max(axis=0).tolist()
    if number:
        _signal_number = number
    return [bool(number), *map(bool, shared)]


def stop_if_requested() -> None:
    """Raise `Interrupted` if any host has had a signal."""
    if agree()[0]:
        raise Interrupted(_signal_number)


class SafePoints:
    """Call it wherever work could be saved. It saves when that is due, and stops on a signal."""

    def __init__(self, save: Callable[[], None], every_seconds: float) -> None:
        self._save = save
        self._period = every_seconds
        self._last = time.monotonic()

    def __call__(self) -> None:
        must_stop, is_due = agree(time.monotonic() - self._last >= self._period)
        if must_stop or is_due:
            self._save()
            self._last = time.monotonic()
        if must_stop:
            stop_if_requested()


@contextlib.contextmanager
def abandonable() -> Iterator[None]:
    """Mark work that every host does in step, and that leaves nothing to save."""
    global _is_abandonable
    _is_abandonable = True
    try:
        yield
    finally:
        _is_abandonable = False


def stop_if_abandonable() -> None:
    """For a long loop: `stop_if_requested`, but only within `abandonable`."""
    if _is_abandonable:
        stop_if_requested()


def watched(work: Callable[[], Result], stops_itself: bool = False) -> Result:
    """Do `work` that involves no other host, while the hosts keep sharing requests to stop.

    On a request it is left running, unless it `stops_itself` by looking at `is_requested`.
    """
    if hosts.count() == 1:
        return work()
    outcome: futures.Future[Result] = futures.Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    is_busy = True
    while is_busy:
        is_done = bool(futures.wait([outcome], _POLL_SECONDS).done)
        must_stop, is_busy, has_failed = agree(not is_done, is_done and bool(outcome.exception()))
        if must_stop and not stops_itself:
            raise Interrupted(_signal_number, left_running=not is_done)
    result = outcome.result()
    if has_failed:
        raise InputError("Another host has failed. Its own output says why.")
    return result


@contextlib.contextmanager
def _noting_signals() -> Iterator[None]:
    global _is_deferring, _signal_number
    usual: dict[int, Any] = {}

    def put_back() -> None:
        while usual:
            signal.signal(*usual.popitem())

    def note(number: int, frame: object) -> None:
        global _signal_number
        _signal_number = number
        put_back()

    try:
        _is_deferring = True
        for number in (signal.SIGINT, signal.SIGTERM):
            usual[number] = signal.signal(number, note) or signal.SIG_DFL
        yield
    finally:
        put_back()
        _is_deferring, _signal_number = False, 0
