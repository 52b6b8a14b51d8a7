"""Writing a snapshot to a directory, and reading it back."""

from collections.abc import Callable
from pathlib import Path

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import State
from ocl_jax.learners.knn import enclosing_run, erasure
from ocl_jax.learners.knn.block_loop import BlockLoop
from ocl_jax.learners.knn.directory import MemoryDirectory, log_position
from ocl_jax.learners.knn.options import split_arguments
from ocl_jax.learners.knn.ranker import Ranker
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage.sample_paths import SamplePaths

# Writes, in a directory, files that go with the memory, and returns what its metadata gains.
WriteFiles = Callable[[Path], State]


def commit(snapshot: Snapshot, directory: MemoryDirectory) -> int:
    """Write a checkpoint in the snapshot's own directory, and return its number.

    The caller holds the directory's lock. The log's rows are on disk already, so this only forces
    them there and records how many count.
    """
    snapshot.log.sync()
    is_erasing = erasure.is_due(snapshot)
    metadata = enclosing_run.marked_if_taught(snapshot.metadata, snapshot.log)
    learner = snapshot.to_plain(directory.folder, with_index=not is_erasing)
    checkpoint = {**metadata, "learner": learner, "names": snapshot.paths.commit()}
    return directory.commit(checkpoint, whole=is_erasing)


def copy(snapshot: Snapshot, target: MemoryDirectory, write_files: WriteFiles) -> None:
    """Copy the living samples to `target`, or bring an earlier copy there up to date."""
    number = target.checkpoints.newest()
    earlier = target.read()
    try:
        target.begin_writing(number)
        log = _log_of_earlier_copy(snapshot, target, earlier)
        metadata = enclosing_run.without_run(snapshot.metadata) | write_files(target.path)
        paths = SamplePaths(target.path, earlier["names"] if earlier else None)
        must_erase = len(snapshot.log.forgotten) > len(log.erased)
        if must_erase:
            paths = SamplePaths(target.path, generation=paths.generation + 1)
        snapshot.paths.copy_to(paths, without=snapshot.log.forgotten)
        first_new = len(log)
        snapshot.log.copy_to(log)
        log.rewind(snapshot.log.position._replace(erased=len(log.erased)))
        log.verify(first_new)
        clean = snapshot._replace(state=snapshot.loop.without_traces(snapshot.state))
        learner = clean.to_plain(target.folder, with_index=not len(snapshot.log.unerased))

        def commit_copy(is_erasing: bool) -> None:
            memory = learner["memory"] | {"log": log.state(with_rows=False)}
            stored = {"learner": learner | {"memory": memory}, "names": paths.commit()}
            target.commit(metadata | stored | {erasure.UNFINISHED: is_erasing}, whole=is_erasing)

        if must_erase:
            commit_copy(is_erasing=True)
            with erasure.explaining_failure(target):
                erasure.erase_files(target, log, paths, erasure.requested(snapshot))
                log.erase()
                target.delete_replaced()
        commit_copy(is_erasing=False)
    finally:
        target.end_writing()


def read(ranker: Ranker, checkpoint: State, directory: MemoryDirectory) -> Snapshot:
    """Return the snapshot in a `checkpoint` of `directory`, reading the whole log."""
    loop = BlockLoop.open(ranker, checkpoint["learner"], directory.folder)
    return Snapshot.from_checkpoint(
        checkpoint, loop, SamplePaths(directory.path, checkpoint["names"])
    )


def catch_up(snapshot: Snapshot, checkpoint: State, directory: MemoryDirectory) -> Snapshot:
    """Return the snapshot in a later `checkpoint`, reading only what is new if that is possible."""
    if not _continues(checkpoint, snapshot) or not snapshot.log.is_in(directory.folder):
        return read(snapshot.loop.ranker, checkpoint, directory)
    snapshot.memory.catch_up(checkpoint["learner"]["memory"])
    if checkpoint["names"]["generation"] == snapshot.paths.generation:
        paths = snapshot.paths.extended(checkpoint["names"])
    else:
        paths = SamplePaths(directory.path, checkpoint["names"])
    return Snapshot.from_checkpoint(checkpoint, snapshot.loop, paths, snapshot.state)


def _continues(checkpoint: State, snapshot: Snapshot) -> bool:
    """Tell whether a checkpoint is of the same memory, at a later time."""
    later = log_position(checkpoint)
    return (
        later is not None
        and later.continues(snapshot.log.position)
        and split_arguments(checkpoint["learner"]["arguments"])[0] == snapshot.loop.options
    )


def _log_of_earlier_copy(
    snapshot: Snapshot, target: MemoryDirectory, checkpoint: State | None
) -> SampleLog:
    """Return the log in `target`, which must be empty or an earlier copy of the snapshot's."""
    if checkpoint is None:
        return SampleLog(snapshot.log.dim, target.folder)
    stored = checkpoint["learner"]
    if (
        not enclosing_run.is_of_a_run(checkpoint)
        and stored["arguments"] == snapshot.loop.arguments()
        and snapshot.vocabulary.continues(stored["classes"])
    ):
        log = SampleLog(snapshot.log.dim, target.folder, stored["memory"]["log"])
        if snapshot.log.continues(log):
            return log
    raise InputError(
        f"{target.path} holds another memory, which saving would destroy. "
        "Choose an empty directory, or delete that one."
    )
