"""Image files to pixels, in a worker process for each core that this process may use.

Threads read the files, and workers decode and resize them. The pool is joblib's loky, whose
workers do not import `__main__`, so notebooks and scripts need no guard. Workers import this
module, so it must not import JAX.
"""

import contextlib
import functools
import math
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from joblib.externals import loky
from PIL import Image

from data_pipelines.base.errors import BrokenImageError
from data_pipelines.base.prefetch import prefetched
from data_pipelines.base.rules import Rendering
from data_pipelines.io.images import EncodedImages, decode
from data_pipelines.stream import Images
from ocl_jax.models.preprocessing import Preprocessing

PIECE = 32  # images that a thread takes at a time
_FIRST_IN_THREADS = 512  # a smaller job is over before workers would have started
_TASK_BYTES = 2 << 20  # files go to a worker as soon as they come to this
_IDLE_SECONDS = 300  # after which a worker ends; the next task starts another
_pool_lock = threading.Lock()

Decoded = np.ndarray | BrokenImageError


class Decoder:
    """Turns rows of `images` into what `prepare` makes of their pictures. Threads may share one.

    A `prepare` of the user's own stays in this process: it may hold a model, a lock or state.
    """

    def __init__(self, images: Images, prepare: Callable[[Image.Image], np.ndarray]) -> None:
        self._images, self._prepare = images, prepare
        self._short_side = getattr(prepare, "resize", None)
        self._cores, self._decoded = loky.cpu_count(), 0
        self._has_workers = (
            isinstance(images, EncodedImages)
            and type(prepare) is Preprocessing
            and self._cores > 2  # on two, threads keep both busy at less cost
            and multiprocessing.parent_process() is None  # a pool's worker may start no pool
        )
        self.threads = 2 * self._cores  # while one waits for a file or a worker, another works

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return the stacked pixels of `rows`, or raise `BrokenImageError`."""

        def read_piece(piece: list[int]) -> list[Decoded]:
            return list(self.decode((row, self._images.read(row)) for row in piece))

        size = min(PIECE, math.ceil(len(rows) / self._cores))
        pieces = [rows[start : start + size].tolist() for start in range(0, len(rows), size)]
        pixels = []
        for pictures in prefetched(read_piece, pieces, self.threads, ahead=len(pieces)):
            for picture in pictures:
                if isinstance(picture, BrokenImageError):
                    raise picture
                pixels.append(picture)
        return np.stack(pixels)

    def decode(self, files: Iterable[tuple[int, bytes]]) -> Iterator[Decoded]:
        """Yield the pixels of each of `files`, a row and its bytes, or why it has none."""
        for task in _tasks(files):
            self._decoded += len(task)
            done = {}
            if self._has_workers and self._decoded > _FIRST_IN_THREADS:
                done = self._in_a_worker([data for _, data in task])
            # What a worker could not do is done here, where the image's name is known.
            for place, (row, data) in enumerate(task):
                yield done[place] if place in done else self._here(row, data)

    def _here(self, row: int, data: bytes) -> Decoded:
        try:
            return self._prepare(self._images.decode(row, data, self._short_side))
        except BrokenImageError as error:
            return error

    def _in_a_worker(self, files: list[bytes]) -> dict[int, np.ndarray]:
        how = self._prepare, self._images.rendering
        try:
            with _pool_lock:
                pool = _pool(self._cores)
            places, path = pool.submit(_decode_to_file, files, *how).result()
        except loky.BrokenProcessPool:  # a worker was killed, as by Ctrl-C while it started
            self._has_workers = False
            _pool.cache_clear()
            return {}
        try:
            return dict(zip(places, np.load(path), strict=True))
        finally:
            os.unlink(path)


def _tasks(files: Iterable[tuple[int, bytes]]) -> Iterator[list[tuple[int, bytes]]]:
    task, size = [], 0
    for row, data in files:
        task.append((row, data))
        if (size := size + len(data)) >= _TASK_BYTES:
            yield task
            task, size = [], 0
    if task:
        yield task


@functools.cache
def _pool(workers: int) -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(
        workers,
        timeout=_IDLE_SECONDS,
        initializer=_start_worker,
        initargs=(os.getpid(),),
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


def _start_worker(parent: int) -> None:
    """The parent decides when to stop, and a worker never outlives it."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _decode_to_file(
    files: list[bytes], prepare: Preprocessing, rendering: Rendering
) -> tuple[list[int], str]:
    """Return the places of the files that decode, and the temporary file of their pixels.

    The pool's one pipe would limit the rate, and containers allow little shared memory.
    """
    pixels = {}
    for place, data in enumerate(files):
        with contextlib.suppress(BrokenImageError):
            pixels[place] = prepare(decode(data, prepare.resize, rendering=rendering))
    with tempfile.NamedTemporaryFile(prefix="ocl-jax-", suffix=".npy", delete=False) as file:
        np.save(file, list(pixels.values()))
    return list(pixels), file.name
