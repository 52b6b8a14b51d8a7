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
from ocl_jax.learners.knn import enclosing_run, erasure, saving
from ocl_jax.learners.knn.block_loop import BlockLoop
from ocl_jax.learners.knn.directory import MemoryDirectory, log_position
from ocl_jax.learners.knn.options import split_arguments
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.memory import log as logs
from ocl_jax.memory.log import LogPosition
from ocl_jax.storage import checkpoint_files, files, layout, picture_files
from ocl_jax.storage.columns import rows_in
from ocl_jax.storage.plain import State
from ocl_jax.storage.sample_paths import SamplePaths
from ocl_jax.workdir.journal import Journal
from ocl_jax.workdir.workdir import Workdir

_CHUNK = 65_536


class CheckResult(NamedTuple):
    """What `check` has found."""

    problems: list[str]
    state: State | None  # the newest checkpoint that can be read
    encoder: Encoder | None  # from its files or its spare copy, if either is sound
    living: int  # samples of its memory
    lost: np.ndarray  # the ids of those that are damaged or missing


def check(workdir: Workdir) -> CheckResult:
    """Read every stored byte that has a checksum. Nothing is changed."""
    if not (paths := workdir.checkpoints.paths()):
        raise InputError(f"{workdir.path} holds no run or saved memory.")
    damage = [error for path in paths.values() for error in checkpoint_files.damage_in(path)]

    def passes(function: Callable[..., object], *arguments: object) -> bool:
        """Call `function`, and note the damage if it finds any."""
        try:
            function(*arguments)
        except files.DamagedError as error:
            damage.append(error)
            return False
        return True

    state = _newest_readable(workdir, damage)
    for path in filter(Path.exists, (workdir.images, workdir.test)):
        passes(files.read_arrays, path)
    for path in filter(Path.exists, (workdir.summary, workdir.mistakes)):
        passes(files.read_json, path)
    if state and passes(SamplePaths, workdir.path, state["names"]) and "progress" in state:
        passes(Journal, workdir, state, [])
    position = log_position(state) if state else None
    if state and position:
        encoder = _sound_encoder(workdir, state, damage)
        if encoder and (weights := encoder.own_weights()):
            passes(encoder.verify_weights, weights)
        if snapshot := state["learner"]["memory"]["snapshot"]:
            passes(files.verify, workdir.memory / snapshot["name"], snapshot["checksum"])
        lost = _check_samples(workdir, state, position, damage)
        living = position.length - len(position.forgotten)
    else:
        encoder, living, lost = None, 0, np.empty(0, np.int64)
        if workdir.config.exists() or (state and "progress" in state):
            # Between two stages, a run's config.json may lag behind its adapter.
            is_adapting = bool(state and state.get("progress", {}).get("is_adapting"))
            if passes(workdir.read_setup) and not is_adapting:
                passes(workdir.read_adapter, workdir.read_setup().resolved.adapter)
        if workdir.embedder.exists():
            passes(files.read_arrays, workdir.embedder)
    problems = list(dict.fromkeys(f"{error.path}: {error.cause}" for error in damage))
    if state and state.get(erasure.UNFINISHED):
        problems.append(f"{workdir.path}: an erasure was cut short. `ocl-jax list` finishes it")
    return CheckResult(problems, state, encoder, living, lost)


def _newest_readable(workdir: Workdir, damage: list[files.DamagedError]) -> State | None:
    try:
        found = workdir.checkpoints.load()
        if workdir.checkpoints.passed_over and not damage:
            damage.append(files.DamagedError(workdir.path / layout.CHECKPOINTS, "one is missing"))
        return found.state if found else None
    except files.DamagedError as error:
        damage.append(error)
    with contextlib.suppress(Exception):  # which damage may cause in any way
        return workdir.checkpoints.read_unverified()
    return None


def _sound_encoder(
    workdir: Workdir, state: State, damage: list[files.DamagedError]
) -> Encoder | None:
    """Return the encoder, if the memory has one. Its files must agree with its spare copy."""
    spare = Encoder.from_spare_copy(workdir, state)
    if not (spare or workdir.config.exists() or "progress" in state):
        return None
    try:
        stored = Encoder.read(workdir)
    except files.DamagedError as error:
        damage.append(error)
        return spare
    except InputError:  # a newer format version, though the checkpoint's is not
        damage.append(files.DamagedError(workdir.config, "its format version is not known"))
        return spare
    # Each launch of a run writes its config anew.
    if spare and "progress" not in state and stored.setup != spare.setup:
        damage.append(files.DamagedError(workdir.config, "it differs from the checkpoint's copy"))
    return spare or stored


def _check_samples(
    workdir: Workdir, state: State, position: LogPosition, damage: list[files.DamagedError]
) -> np.ndarray:
    """Check each living sample and its picture, and return the ids of the lost samples."""
    folder = workdir.path / layout.PICTURES
    pictured = state.get(picture_store.PICTURED, [])
    lost, lost_marks, lost_pictures = [], [], []
    for ids, _, records, is_sound in _rows(workdir, state):
        is_living = ~np.isin(ids, position.forgotten)
        lost += ids[is_living & ~is_sound].tolist()
        is_erased = np.isin(ids, position.forgotten[: position.erased])
        lost_marks += ids[
            is_erased & (logs.mark_checksums(records) != records["checksum"])
        ].tolist()
        is_pictured = np.isin(ids, pictured)
        for row in np.flatnonzero(is_living & is_sound & (is_pictured | folder.exists())):
            content_hash = int(records["hash"][row])
            is_expected = (
                is_pictured[row] or (folder / picture_files.name_of(content_hash)).exists()
            )
            if is_expected and not picture_store.read(folder, content_hash):
                lost_pictures.append(ids[row])
    findings = (
        (workdir.memory, "samples", lost),
        (workdir.memory, "forgotten samples' marks", lost_marks),
        (folder, "samples' pictures", lost_pictures),
    )
    for path, what, found in findings:
        if found:
            shown = ", ".join(map(str, found[:10])) + (", ..." if len(found) > 10 else "")
            cause = f"{len(found):,} {what} are damaged or missing: {shown}"
            damage.append(files.DamagedError(path, cause))
    return np.array(lost, np.int64)


def salvage(workdir: Workdir, result: CheckResult, path: Path) -> None:
    """Copy all that is sound to a new memory. Ids stay, and lost samples count as erased."""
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
    metadata = _salvage_encoder(workdir, result.encoder, Workdir(target.path))

    options, ranker_arguments = split_arguments(state["learner"]["arguments"])
    gone = np.concatenate([position.forgotten, result.lost])
    log = logs.SampleLog(options.dim, target.folder)
    for ids, vectors, records, _ in _rows(workdir, state):
        records["hash"][np.isin(ids, result.lost)] = 0  # with no mark, `learn` takes it again
        log.append_rows(*logs.erased_rows(vectors, records, np.isin(ids, gone)))
    log.rewind(position._replace(forgotten=gone, erased=len(gone)))

    paths = SamplePaths(target.path)
    found = SamplePaths.unverified(workdir.path, state["names"])
    paths.put(0, [path if log.alive[sample] else "" for sample, path in enumerate(found)])
    if (workdir.path / layout.PICTURES).is_dir():
        picture_store.copy(workdir.path / layout.PICTURES, target.path / layout.PICTURES, log)
    metadata[picture_store.PICTURED] = picture_store.present(target.path / layout.PICTURES, log)

    ranker = RANKERS[state["learner"]["method"]](**ranker_arguments)
    loop = BlockLoop(ranker, options, log, state["learner"]["memory"] | {"snapshot": None})
    snapshot = Snapshot.from_checkpoint(state, loop, paths)
    learned = snapshot.state._replace(
        scaler=snapshot.state.scaler.anonymous(), ranker=ranker.recount(snapshot.state.ranker, log)
    )
    metadata = enclosing_run.without_run(snapshot.metadata) | metadata | {erasure.UNFINISHED: False}
    saving.commit(snapshot._replace(state=learned, metadata=metadata), target)
    target.end_writing()


def _salvage_encoder(workdir: Workdir, encoder: Encoder | None, target: Workdir) -> State:
    """Write the `encoder` and any sound copy of its weights, and return its spare copy."""
    if encoder is None:
        if workdir.config.exists():
            logging.warning("The copy takes only embeddings, since its encoder is damaged.")
        return {}
    encoder.write(target)
    if weights := encoder.own_weights():
        try:
            encoder.verify_weights(weights)
            encoder.pass_on_weights(encoder.weights_in(target.path))
        except files.DamagedError:
            logging.warning("The copy loads its backbone by name, since %s is damaged.", weights)
    return encoder.spare_copy(target)


def _rows(workdir: Workdir, state: State) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the log's ids, vectors and records by chunks, and which are sound. Missing are 0."""
    length = state["learner"]["memory"]["log"]["length"]
    kinds = logs.log_files(state["learner"]["arguments"]["dim"])
    for start in range(0, length, _CHUNK):
        vectors, records = (np.zeros(min(_CHUNK, length - start), row) for row in kinds.values())
        for rows, (name, row) in zip((vectors, records), kinds.items(), strict=True):
            path = workdir.memory / name
            if (count := min(rows_in(path, row) - start, len(rows))) > 0:
                rows[:count] = np.fromfile(path, row, count, offset=start * np.dtype(row).itemsize)
        is_sound = logs.checksums(vectors, records) == records["checksum"]
        yield start + np.arange(len(records)), vectors, records, is_sound
