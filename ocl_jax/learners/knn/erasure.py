"""Erasing forgotten samples from a directory. Nothing is deleted until their forgetting is saved.

1. A whole checkpoint that holds nothing of them is committed, marked `UNFINISHED`. The older
   checkpoints are removed.
2. Their rows are zeroed in place, and their other traces are deleted. This may be repeated.
3. The next checkpoint drops the mark. Whoever opens the memory and finds the mark goes back to 1.

Step 3 also writes a snapshot of the index in which their codes are zeros. The index is rebuilt
instead if a centroid is such a sample, and each time a 64th of it has been erased.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
from absl import logging

from data_pipelines.base.errors import InputError, NotErasedError
from ocl_jax.learners.knn import enclosing_run, lost
from ocl_jax.learners.knn.directory import MemoryDirectory
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage import layout, picture_files
from ocl_jax.storage.plain import State
from ocl_jax.storage.sample_paths import SamplePaths

UNFINISHED = "erasure_is_unfinished"  # in a snapshot's metadata
_REQUESTED = "forgotten_on_request"  # there too; only a capacity makes it differ from the log's


def requested(snapshot: Snapshot) -> np.ndarray:
    """Return the ids that someone asked to forget, in that order. The others were evicted."""
    if not snapshot.loop.options.capacity:
        return snapshot.log.forgotten
    return snapshot.metadata.get(_REQUESTED, snapshot.log.forgotten[:0])


def with_request(snapshot: Snapshot, ids: np.ndarray) -> State:
    """Return the snapshot's metadata with a request to erase the samples `ids`."""
    metadata = snapshot.metadata | {UNFINISHED: True}
    if snapshot.loop.options.capacity:
        earlier = requested(snapshot)
        metadata[_REQUESTED] = np.append(earlier, np.setdiff1d(ids, earlier))
    return metadata


def is_due(snapshot: Snapshot) -> bool:
    """Tell whether the next save must erase anything."""
    return bool(snapshot.metadata.get(UNFINISHED) or len(snapshot.log.unerased))


def erase_files(
    directory: MemoryDirectory, log: SampleLog, paths: SamplePaths, ids: np.ndarray
) -> None:
    """Do step 2, but for the log's own rows.

    Every forgotten sample loses its path and its picture. The `requested` ones, `ids`, also leave
    a run's records, which an eviction has no reason to spoil.
    """
    directory.announce_erasure()
    paths.remove_other_generations(directory.path)
    picture_files.keep_only(directory.path / layout.PICTURES, log.hashes[log.alive])
    enclosing_run.erase_traces(directory.path, log, ids)
    lost.erase(directory.path, log.hashes_that_died_with(ids))


@contextlib.contextmanager
def explaining_failure(directory: MemoryDirectory, must_succeed: bool = True) -> Iterator[None]:
    """Turn a failure after step 1 into a `NotErasedError`.

    A save of other changes has done its own work by then, so without `must_succeed` it only warns.
    """
    try:
        yield
    except (OSError, InputError) as error:
        message = (
            f"Samples of {directory.shown} are forgotten, but not yet erased everywhere. Opening "
            f"it again finishes that, once this is put right: {error}"
        )
        if must_succeed:
            raise NotErasedError(message) from error
        logging.warning("%s", message)
