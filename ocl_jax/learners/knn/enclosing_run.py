"""What a memory owes to the run in whose work directory it lives.

`ACM.load` also opens the work directory of a run. That checkpoint then holds the run's progress,
and the run's records mention the samples. This is the only module here that knows of either.
"""

from pathlib import Path

import numpy as np
from absl import logging

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import NONE, State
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


def erase_traces(directory: Path, log: SampleLog, ids: np.ndarray) -> None:
    """Erase the thumbnails, paths and stamps that a run's records hold of the forgotten `ids`."""
    if (directory / layout.MISTAKES).exists():
        _erase_from_mistakes(directory, ids)
    if (directory / layout.IMAGE_INDEX).exists():
        by_split = files.read_arrays(directory / layout.IMAGE_INDEX)
        hashes = log.hashes_that_died_with(ids)
        for identities in by_split.values():
            identities[np.isin(identities["hash"], hashes)] = (0, layout.ERASED_HASH)
        files.write_arrays(directory / layout.IMAGE_INDEX, by_split)
        _erase_from_test(directory / layout.TEST, hashes)


def _erase_from_test(path: Path, hashes: np.ndarray) -> None:
    test = files.read_arrays(path) if path.exists() else {}
    if (is_gone := np.isin(test.get("hashes", ()), hashes)).any():
        test["paths"][is_gone], test["hashes"][is_gone] = b"", 0
        files.write_arrays(path, test)


def _erase_from_mistakes(directory: Path, ids: np.ndarray) -> None:
    positions = _stream_positions(directory, ids)
    kept, thumbnails = [], []
    for mistake in files.read_json(directory / layout.MISTAKES)["mistakes"]:
        shown = [
            each for each in (mistake, *mistake["neighbours"]) if each["position"] in positions
        ]
        thumbnails += [each["thumbnail"].encode() for each in shown]
        if not shown:
            kept.append(mistake)
    if not thumbnails:
        return
    # The run's own page shows them, and so may that of the comparison around it.
    for page in filter(Path.is_file, (directory / layout.REPORT, directory.parent / layout.REPORT)):
        if any(thumbnail and thumbnail in page.read_bytes() for thumbnail in thumbnails):
            page.unlink()
            logging.info("%s showed a forgotten photo. `ocl-jax report` writes it anew.", page)
    files.write_json(directory / layout.MISTAKES, {"mistakes": kept})


def _stream_positions(directory: Path, ids: np.ndarray) -> np.ndarray:
    """Return where the samples `ids` came. A sample whose label was hidden never got an id."""
    path = directory / layout.GIVEN_LABELS
    if not (path.exists() and path.stat().st_size):
        return ids
    learned = np.flatnonzero(np.fromfile(path, "<i4") != NONE)
    return learned[ids[ids < len(learned)]]
