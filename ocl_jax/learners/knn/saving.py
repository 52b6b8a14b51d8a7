"""Writing a snapshot to a directory, and reading it back."""

from collections.abc import Callable
from pathlib import Path

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import State
from ocl_jax.learners.knn import enclosing_run
from ocl_jax.learners.knn.block_loop import BlockLoop
from ocl_jax.learners.knn.directory import MemoryDirectory, log_position
from ocl_jax.learners.knn.options import split_arguments
from ocl_jax.learners.knn.ranker import Ranker
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.memory.indexes import snapshots as index_files
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage.sample_paths import SamplePaths

WriteFiles = Callable[[Path], None]  # writes, in a directory, files that go with the memory


def commit(snapshot: Snapshot, directory: MemoryDirectory, keep_older: bool) -> int:
    """Write a checkpoint in the snapshot's own directory, and return its number.

    The caller holds the directory's lock. The log's rows are on disk already, so this only forces
    them there and records how many count.
    """
    metadata = enclosing_run.marked_if_taught(snapshot.metadata, snapshot.log)
    _write_checkpoint(directory, metadata, snapshot.durable_state(), snapshot.paths, keep_older)
    return directory.checkpoints.newest()


def copy(snapshot: Snapshot, target: MemoryDirectory, write_files: WriteFiles) -> None:
    """Copy the memory to `target`, or bring an earlier copy there up to date."""
    number = target.checkpoints.newest()
    earlier = target.read()
    try:
        target.begin_writing(number)
        log = _log_of_earlier_copy(snapshot, target, earlier)
        write_files(target.path)
        paths = SamplePaths(target.path, earlier["names"] if earlier else None)
        must_erase = len(snapshot.log.erased) > len(log.erased)
        if paths.generation != snapshot.paths.generation:
            paths = SamplePaths(target.path, generation=snapshot.paths.generation)
            must_erase = True
        snapshot.log.copy_to(log)
        snapshot.paths.copy_to(paths)
        learner = snapshot.to_plain(target.folder)
        if must_erase:
            # As in `Store.save`: commit the forgetting, and only then zero the rows.
            unerased_log = learner["memory"]["log"] | {"erased": len(log.erased)}
            unerased = learner | {"memory": learner["memory"] | {"log": unerased_log}}
            _write_checkpoint(target, {}, unerased, paths, keep_older=False)
            log.erase(snapshot.log.erased)
        metadata = enclosing_run.without_run(snapshot.metadata)
        _write_checkpoint(target, metadata, learner, paths, keep_older=not must_erase)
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
    if not _only_adds(checkpoint, snapshot) or not snapshot.log.is_in(directory.folder):
        return read(snapshot.loop.ranker, checkpoint, directory)
    snapshot.memory.catch_up(checkpoint["learner"]["memory"])
    paths = snapshot.paths.extended(checkpoint["names"])
    return Snapshot.from_checkpoint(checkpoint, snapshot.loop, paths)


def _only_adds(checkpoint: State, snapshot: Snapshot) -> bool:
    """Tell whether a checkpoint is of the same memory, later, with no compaction in between."""
    later = log_position(checkpoint)
    return (
        later is not None
        and later.continues(snapshot.log.position)
        and later.erased == snapshot.log.position.erased
        and split_arguments(checkpoint["learner"]["arguments"])[0] == snapshot.loop.options
        and checkpoint["names"]["generation"] == snapshot.paths.generation
    )


def _write_checkpoint(
    directory: MemoryDirectory,
    metadata: State,
    learner: State,
    paths: SamplePaths,
    keep_older: bool,
) -> None:
    checkpoint = {**metadata, "learner": learner, "names": paths.commit()}
    directory.checkpoints.save(checkpoint, keep_older)
    index_file = learner["memory"]["snapshot"]
    index_files.remove_others(directory.folder, index_file)
    if not keep_older:
        paths.remove_other_generations(directory.path)
    directory.publish()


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
