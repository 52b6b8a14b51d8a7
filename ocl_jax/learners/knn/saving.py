"""Committing a version to its own directory, and copying it to another."""

from collections.abc import Callable
from pathlib import Path

from data_pipelines.errors import InputError
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.version import Version
from ocl_jax.memory import snapshots
from ocl_jax.memory.directory import MemoryDirectory
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage.names import Names
from ocl_jax.storage.plain import State


def commit(version: Version, directory: MemoryDirectory, keep_older: bool) -> int:
    """Write a checkpoint, and return its number. The caller holds the directory's lock."""
    beside = dict(version.beside)
    if progress := beside.get("progress"):
        is_stream = len(version.learner.memory) == len(version.log) == progress["position"]
        beside["progress"] = progress | {"taught": not is_stream}
    _save(directory, beside, version.own_state(), version.names, keep_older)
    return directory.checkpoints.newest()


def copy(version: Version, target: MemoryDirectory, write_beside: Callable[[Path], None]) -> None:
    """Make a copy, or bring an earlier one up to date. Any other memory there is refused."""
    number, there = target.checkpoints.newest(), target.read()
    try:
        target.begin_writing(number)
        stored = there["learner"]["memory"]["log"] if there and _is_like(version, there) else None
        log = SampleLog(version.log.dim, target.folder, stored)
        if there and not (stored and version.log.continues(log)):
            raise InputError(
                f"{target.path} holds another memory, which saving would destroy. "
                "Choose an empty directory, or delete that one."
            )
        write_beside(target.path)
        names = Names(target.path, there and there.get("names"))
        must_erase = len(version.log.erased) > len(log.erased)
        if names.generation != version.names.generation:
            names, must_erase = Names(target.path, generation=version.names.generation), True
        version.log.copy_to(log)
        version.names.copy_to(names)
        state = version.state(target.folder)
        if must_erase:
            # As in place: commit the forgetting, and only then zero the rows.
            unerased = state["memory"]["log"] | {"erased": len(log.erased)}
            _save(target, {}, state | {"memory": state["memory"] | {"log": unerased}}, names, False)
            log.erase(version.log.erased)
        _save(target, version.notes, state, names, keep_older=not must_erase)
    finally:
        target.end_writing()


def _save(
    directory: MemoryDirectory, beside: State, state: State, names: Names, keep_older: bool
) -> None:
    directory.checkpoints.save({**beside, "learner": state, "names": names.commit()}, keep_older)
    snapshots.remove_others(directory.folder, state["memory"]["snapshot"])
    if not keep_older:
        names.remove_other_generations(directory.path)
    directory.publish()


def _is_like(version: Version, there: State) -> bool:
    """Tell whether a checkpoint could be an earlier copy of this memory."""
    if "progress" in there:
        return False
    options, rest = Options.split_off(there["learner"]["arguments"])
    is_same = (options, rest) == (version.learner.options, version.learner.ranker.arguments())
    return is_same and version.vocabulary.continues(there["learner"]["classes"])
