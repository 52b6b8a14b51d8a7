"""Loading items in threads, ahead of their use."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def prefetched(
    load: Callable[[Item], Loaded], items: Iterable[Item], threads: int = 1, ahead: int = 0
) -> Generator[Loaded, None, None]:
    """Yield `load(item)` for each item in order, loading later ones while the caller works.

    Args:
        load: runs in a thread.
        items: taken in the caller's thread, as they are needed.
        threads: how many items may load at once.
        ahead: how many may be loading or waiting beyond the one yielded; `threads` if less.

    >>> list(prefetched(abs, [-1, -2, 3], threads=2))
    [1, 2, 3]
    """
    pool = ThreadPoolExecutor(threads)
    try:
        submitted = (pool.submit(load, item) for item in items)
        waiting = collections.deque(itertools.islice(submitted, max(ahead, threads)))
        while waiting:
            waiting.extend(itertools.islice(submitted, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
