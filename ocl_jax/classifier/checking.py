"""Verifying all that a directory stores, and salvaging the sound samples of a damaged memory."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import logging

from data_pipelines.base.errors import InputError
from ocl_jax.classifier import picture_store
from ocl_jax.classifier.creation import RANKERS
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.learners.knn import enclosing_run, saving
from ocl_jax.learners.knn.block_loop import BlockLoop
from ocl_jax.learners.knn.directory import MemoryDirectory, log_position
from ocl_jax.learners.knn.options import split_arguments
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.memory import log as logs
from ocl_jax.storage import files
from ocl_jax.storage.columns import rows_in
from ocl_jax.storage.layout import PICTURES
from ocl_jax.storage.plain import State
from ocl_jax.storage.sample_paths import SamplePaths
from ocl_jax.workdir.journal import Journal
from ocl_jax.workdir.workdir import Workdir

_CHUNK = 65_536


class CheckResult(NamedTuple):
    """What `check` has found."""

    problems: list[str]
    state: State | None  # the newest checkpoint that can be read
    living: int  # samples of its memory
    lost: np.ndarray  # the ids of those that are damaged or missing


def check(workdir: Workdir) -> CheckResult:
    """Read every stored byte that has a checksum. Nothing is changed."""
    problems: list[str] = []

    def passes(function: Callable[..., object], *arguments: object) -> bool:
        """Call `function`, and note the damage if it finds any."""
        try:
            function(*arguments)
        except files.DamagedError as error:
            problems.append(f"{error.path}: {error.cause}")
            return False
        return True

    checkpoints = workdir.checkpoints
    if not (numbers := checkpoints.numbers()):
        raise InputError(f"{workdir.path} holds no run or saved memory.")
    whole = [number for number in numbers if passes(checkpoints.verify, number)]
    state = checkpoints.read(whole[-1]) if whole else None
    if not state:
        with contextlib.suppress(Exception):  # the damage may lie in a file that reading skips
            state = checkpoints.read(numbers[-1])
    if workdir.config.exists() or (state and "progress" in state):
        passes(workdir.read_setup)
    for path in (workdir.embedder, workdir.images, workdir.test):
        if path.exists():
            passes(files.read_arrays, path)
    for path in (workdir.summary, workdir.mistakes):
        if path.exists():
            passes(files.read_json, path)
    if state and passes(SamplePaths, workdir.path, state["names"]) and "progress" in state:
        passes(Journal, workdir, state, [])
    if not (state and (position := log_position(state))):
        return CheckResult(problems, state, 0, np.empty(0, np.int64))
    if workdir.config.exists() and not workdir.embedder.exists():
        problems.append(f"{workdir.embedder}: it is missing")
    if snapshot := state["learner"]["memory"]["snapshot"]:
        passes(files.verify, workdir.memory / snapshot["name"], snapshot["checksum"])
    is_sound = np.concatenate([[], *(sound for *_, sound in _rows(workdir, state))]).astype(bool)
    if len(lost := np.setdiff1d(np.flatnonzero(~is_sound), position.forgotten)):
        shown = ", ".join(map(str, lost[:10])) + (", ..." if len(lost) > 10 else "")
        problems.append(f"{workdir.memory}: {len(lost):,} samples are damaged or missing: {shown}")
    return CheckResult(problems, state, position.length - len(position.forgotten), lost)


def salvage(workdir: Workdir, result: CheckResult, path: Path) -> None:
    """Copy every sound, living sample to a new memory. Ids stay, and lost ones count as erased."""
    state = result.state
    position = log_position(state) if state else None
    target = MemoryDirectory.open(path)
    if not (state and position):
        raise InputError(
            f"{workdir.path} has no readable checkpoint of a memory, and the names of the classes "
            "and the scaler are kept there. Restore checkpoints/ from a backup."
        )
    if target.path.exists() and any(target.path.iterdir()):
        raise InputError(f"{path} is not empty. Give --salvage a new directory.")
    target.begin_writing(0)
    try:
        if workdir.config.exists():
            Encoder.read(workdir).write(Workdir(target.path))
    except files.DamagedError as error:
        logging.warning("The copy takes only embeddings, since %s is damaged.", error.path)

    options, ranker_arguments = split_arguments(state["learner"]["arguments"])
    gone = np.concatenate([position.forgotten, result.lost])
    log = logs.SampleLog(options.dim, target.folder)
    for vectors, records, _ in _rows(workdir, state):
        is_gone = np.isin(len(log) + np.arange(len(records)), gone)
        vectors[is_gone] = 0
        records[is_gone] = 0
        log.append_rows(vectors, records)
    log.rewind(position._replace(forgotten=gone, erased=len(gone)))

    names = SamplePaths(target.path)
    try:
        SamplePaths(workdir.path, state["names"]).copy_to(names, without=gone)
    except files.DamagedError as error:
        logging.warning("The samples' paths are left out, since %s is damaged.", error.path)
    if (workdir.path / PICTURES).is_dir():
        picture_store.synchronise(workdir.path / PICTURES, target.path / PICTURES, log)

    ranker = RANKERS[state["learner"]["method"]](**ranker_arguments)
    loop = BlockLoop(ranker, options, log, state["learner"]["memory"] | {"snapshot": None})
    snapshot = Snapshot.from_checkpoint(state, loop, names)
    learned = snapshot.state._replace(
        scaler=snapshot.state.scaler.anonymous(), ranker=ranker.recount(snapshot.state.ranker, log)
    )
    snapshot = snapshot._replace(
        state=learned, metadata=enclosing_run.without_run(snapshot.metadata)
    )
    saving.commit(snapshot, target, keep_older=False)
    target.end_writing()


def _rows(workdir: Workdir, state: State) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the log's vectors and records by chunks, and which are sound. Missing ones are 0."""
    length = state["learner"]["memory"]["log"]["length"]
    kinds = logs.log_files(state["learner"]["arguments"]["dim"])
    for start in range(0, length, _CHUNK):
        vectors, records = (np.zeros(min(_CHUNK, length - start), row) for row in kinds.values())
        for rows, (name, row) in zip((vectors, records), kinds.items(), strict=True):
            path = workdir.memory / name
            if (count := min(rows_in(path, row) - start, len(rows))) > 0:
                rows[:count] = np.fromfile(path, row, count, offset=start * np.dtype(row).itemsize)
        yield vectors, records, logs.checksums(vectors, records) == records["checksum"]
