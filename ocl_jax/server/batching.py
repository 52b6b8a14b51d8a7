"""A thread that does concurrent requests' work together."""

import asyncio
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

Job = TypeVar("Job")


class Batcher(Generic[Job]):
    """Hands whatever jobs are waiting to `work`, which returns a result or an exception for each.

    Args:
        work: If it raises, every job of the batch gets that exception.
        patience: Seconds to wait for as many jobs as there lately were. Clients that have just
            been answered are about to ask again; a lone client never waits.
    """

    def __init__(self, work: Callable[[list[Job]], Sequence[Any]], patience: float = 0.0) -> None:
        self._work, self._patience = work, patience
        self.unanswered = 0  # jobs
        self._waiting = queue.SimpleQueue[tuple[Job, Future[Any]] | None]()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    async def __call__(self, job: Job) -> Any:
        """Return the result of `job`."""
        future = Future[Any]()
        future.set_running_or_notify_cancel()  # once handed in, it is done whatever its client does
        self._waiting.put((job, future))
        self.unanswered += 1
        try:
            return await asyncio.wrap_future(future)
        finally:
            self.unanswered -= 1

    def close(self) -> None:
        """Finish the jobs that were handed in, and stop."""
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        expected = 1
        while True:
            taken = self._take(expected)
            if batch := [each for each in taken if each]:
                try:
                    results = self._work([job for job, _ in batch])
                except Exception as error:
                    results = [error] * len(batch)
                expected = len(batch) + self._waiting.qsize()
                for (_, future), result in zip(batch, results, strict=True):
                    is_error = isinstance(result, Exception)
                    (future.set_exception if is_error else future.set_result)(result)
            if None in taken:
                return

    def _take(self, expected: int) -> list[tuple[Job, Future[Any]] | None]:
        taken = [self._waiting.get()]
        deadline = time.monotonic() + self._patience
        with contextlib.suppress(queue.Empty):
            while True:
                seconds = deadline - time.monotonic() if len(taken) < expected else 0
                taken.append(self._waiting.get(timeout=max(seconds, 0)))
        return taken
