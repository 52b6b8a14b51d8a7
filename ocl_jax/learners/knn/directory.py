"""The directory that a memory lives in: its checkpoints, and the right to write there."""

import contextlib
import uuid
from pathlib import Path

from absl import logging

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from ocl_jax.learners.knn import lost
from ocl_jax.memory.indexes import snapshots as index_files
from ocl_jax.memory.log import LogPosition, log_files
from ocl_jax.storage import layout, mirror
from ocl_jax.storage.checkpoints import Checkpoint, Checkpoints
from ocl_jax.storage.columns import check_length, rows_in
from ocl_jax.storage.files import DamagedError, MovedError
from ocl_jax.storage.lock import WriterLock
from ocl_jax.storage.plain import State


class MemoryDirectory:
    """The checkpoints and the lock of the memory in the local folder `path`.

    The lock is held from the first unsaved change to the next save. So a saved memory can be opened
    again while its first object lives on, and whichever of the two writes second is refused.
    """

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.path = path
        self.read_only = read_only
        self.checkpoints = Checkpoints(path)
        self._lock = WriterLock(path)
        self._is_writing = False
        self._last: Checkpoint | None = None  # that was read or written
        self._erasures = rows_in(path / layout.ERASURES, "u1")

    @classmethod
    def open(cls, place: Path, read_only: bool = False) -> "MemoryDirectory":
        """Return the directory at a path or a URL. A URL's newest commit is downloaded first."""
        path = mirror.fetched(place)
        if path.is_file():
            raise InputError(f"{place} is a file. A memory needs a directory.")
        return cls(path, read_only)

    @property
    def folder(self) -> Path:
        """Where the log and the index's snapshot are."""
        return self.path / layout.MEMORY

    @property
    def shown(self) -> str:
        """The path or URL by which users know it."""
        return urls.shown(self.path)

    def read(self) -> State | None:
        """Return the newest checkpoint that can be used, or None if there is none."""
        self._last = read_checkpoint(self.checkpoints, self.folder, self._last)
        return self._last.state if self._last else None

    def read_ahead(self) -> None:
        """Do the slow part of the next `read`. It is for that to report any damage."""
        with contextlib.suppress(DamagedError, FileNotFoundError):
            self._last = Checkpoints(self.path).load(known=self._last)

    def fetch(self) -> None:
        """If the directory is in an object store, take in what other machines have committed."""
        mirror.restore(self.path)

    def refuse_if_in_use(self) -> None:
        """Refuse now what another writer's lock would refuse at the first change."""
        if self.checkpoints.newest():
            self._lock.acquire()
            self._lock.release()

    def begin_writing(self, known: int) -> None:
        """Take the lock, if `known` is still the number of the newest checkpoint."""
        if self.read_only:
            raise InputError(f"{self.path} was opened read-only. Open it again to change it.")
        if known and not self.path.exists():
            raise MovedError(self.path)
        if not self._is_writing:
            self.fetch()
        self._lock.acquire()
        if self._is_writing:
            return
        if self.checkpoints.newest() != known:
            self._lock.release()
            raise InputError(
                f"Another writer has changed {self.path} since it was opened. Call refresh, or "
                "open it again."
            )
        if self.checkpoints.passed_over and self._last:
            _set_aside_what_followed(self.path, self._last)
        self.checkpoints.revoke_passed_over()
        self._is_writing = True

    def commit(self, state: State, whole: bool) -> int:
        """Write `state` as the next checkpoint, and return its number. The lock must be held.

        Once it is safe, here and in any object store, the checkpoints that it does not need are
        removed. With `whole` it needs none.
        """
        new = self.checkpoints.commit(state, None if whole else self._last)
        index_files.remove_others(self.folder, state["learner"]["memory"]["snapshot"])
        first_needed = new.number - new.deltas
        paths = self.checkpoints.paths()
        try:
            mirror.publish(self.path, {paths[number] for number in paths if number < first_needed})
        except InputError:
            if len(paths) > 1:
                self.checkpoints.withdraw_newest()
            raise
        self._last = new
        self.checkpoints.remove_before(first_needed)
        return new.number

    def announce_erasure(self) -> None:
        """Tell the readers on this machine, and the mirror, that rows are about to be zeroed."""
        with (self.path / layout.ERASURES).open("ab") as file:
            file.write(b".")
        self.note_erasures()
        mirror.expect_rewriting(self.path, [self.folder / name for name in log_files(0)])

    def has_unnoted_erasures(self) -> bool:
        """Tell what `note_erasures` would, and note nothing."""
        return rows_in(self.path / layout.ERASURES, "u1") > self._erasures

    def note_erasures(self) -> bool:
        """Tell whether another writer has announced an erasure since the last call."""
        before = self._erasures
        self._erasures = rows_in(self.path / layout.ERASURES, "u1")
        return self._erasures > before

    def delete_replaced(self) -> None:
        """If the directory is in an object store, make sure that it keeps no earlier content."""
        mirror.publish(self.path, must_delete=True)

    def end_writing(self) -> None:
        """Give up the lock, if it is held."""
        self._is_writing = False
        self._lock.release()

    def move(self, path: Path) -> None:
        """Follow a renaming."""
        self.path = path
        self.checkpoints = Checkpoints(path)
        self._lock.directory = path


def log_position(state: State) -> LogPosition | None:
    """Return what a checkpoint says of its log, or None if its learner keeps no memory."""
    learner = state["learner"]
    has_memory = {"method", "memory"} <= set(learner)
    return LogPosition.of(learner["memory"]["log"]) if has_memory else None


def read_checkpoint(
    checkpoints: Checkpoints, folder: Path, known: Checkpoint | None = None
) -> Checkpoint | None:
    """Return the newest checkpoint whose rows the log in `folder` holds. Say what that loses."""

    def check(state: State) -> None:
        if position := log_position(state):
            for name, row in log_files(state["learner"]["arguments"]["dim"]).items():
                check_length(folder / name, row, position.length)

    found = checkpoints.load(check, known)
    if found and checkpoints.passed_over and (position := log_position(found.state)):
        files = log_files(found.state["learner"]["arguments"]["dim"])
        rows = max(rows_in(folder / name, row) for name, row in files.items())
        logging.warning(
            "What was changed since is lost: %d samples, from id %d, and any corrections and "
            "forgetting. `ocl-jax check` shows the damage.",
            rows - position.length,
            position.length,
        )
    return found


def _set_aside_what_followed(directory: Path, used: Checkpoint) -> None:
    if position := log_position(used.state):
        dim = used.state["learner"]["arguments"]["dim"]
        lost.set_aside(directory, dim, position.length, uuid.uuid4().hex[:8])
