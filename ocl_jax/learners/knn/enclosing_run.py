"""What a memory owes to the run in whose work directory it lives.

`ACM.load` also opens the work directory of a run. That checkpoint then holds the run's progress,
and the run's records mention the samples. This is the only module here that knows of either.
"""

from pathlib import Path

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import State
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage import files, layout


def is_of_a_run(checkpoint: State) -> bool:
    """Tell whether a run wrote this checkpoint, or this metadata."""
    return "progress" in checkpoint


def without_run(metadata: State) -> State:
    """Return what a copy of the memory takes of its `metadata`. A copy is no run."""
    return {key: value for key, value in metadata.items() if key not in ("progress", "files")}


def refuse_if_unfinished(metadata: State, directory: Path) -> None:
    """Refuse to change the memory of a run that has yet to finish."""
    if is_of_a_run(metadata) and not metadata["progress"]["summary"]:
        raise InputError(
            f"The run in {directory} is not finished, so its memory cannot be changed. "
            "Let it finish, or repeat its command."
        )


def marked_if_taught(metadata: State, log: SampleLog) -> State:
    """Return `metadata`, noting whether the memory still holds exactly the run's stream."""
    if not is_of_a_run(metadata):
        return metadata
    progress = metadata["progress"]
    is_the_stream = len(log) == progress["position"] and not len(log.forgotten)
    return metadata | {"progress": progress | {"taught": not is_the_stream}}


def erase_traces(directory: Path, log: SampleLog) -> None:
    """Erase the pictures, thumbnails, paths and hashes that records hold of forgotten samples."""
    hashes = log.forgotten_hashes()
    for content_hash in hashes.tolist():
        (directory / layout.PICTURES / layout.picture_name(content_hash)).unlink(missing_ok=True)
    if (directory / layout.MISTAKES).exists():
        _erase_from_mistakes(directory, log)
    if (directory / layout.IMAGE_INDEX).exists():
        by_split = files.read_arrays(directory / layout.IMAGE_INDEX)
        for identities in by_split.values():
            identities[np.isin(identities["hash"], hashes)] = (0, layout.ERASED_HASH)
        files.write_arrays(directory / layout.IMAGE_INDEX, by_split)


def _erase_from_mistakes(directory: Path, log: SampleLog) -> None:
    def shows_only_living(mistake: State) -> bool:
        shown = [mistake, *mistake["neighbours"]]
        return bool(log.alive[[sample["position"] for sample in shown]].all())

    mistakes = files.read_json(directory / layout.MISTAKES)["mistakes"]
    kept = list(filter(shows_only_living, mistakes))
    if len(kept) < len(mistakes):
        (directory / layout.REPORT).unlink(missing_ok=True)  # it holds the same thumbnails
        files.write_json(directory / layout.MISTAKES, {"mistakes": kept})
