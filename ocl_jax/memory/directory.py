"""The directory that a memory lives in: its checkpoints, and the right to write there."""

from pathlib import Path

from absl import logging

from data_pipelines.errors import InputError
from ocl_jax.memory.log import Extent, log_files
from ocl_jax.storage import mirror
from ocl_jax.storage.checkpoints import Checkpoints
from ocl_jax.storage.columns import check_length
from ocl_jax.storage.files import MovedError
from ocl_jax.storage.lock import WriterLock
from ocl_jax.storage.plain import State

LEARNER_FOLDER = "memory"


class MemoryDirectory:
    """The lock is held from the first unsaved change to the next save.

    So a saved memory can be opened again while its first object lives on, and whichever of the
    two writes second is refused.
    """

    def __init__(self, path: Path, read_only: bool = False) -> None:
        self.path, self.read_only = mirror.opened(path), read_only
        if self.path.is_file():
            raise InputError(f"{path} is a file. A memory needs a directory.")
        self.checkpoints = Checkpoints(self.path)
        self._lock, self._is_writing = WriterLock(self.path), False

    @property
    def folder(self) -> Path:
        return self.path / LEARNER_FOLDER

    def read(self) -> State | None:
        return read_checkpoint(self.checkpoints, self.folder)

    def fetch(self) -> None:
        """If this is an object store's, take in what other machines have committed."""
        mirror.restore(self.path)

    def check_lock(self) -> None:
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
        self.checkpoints.revoke_passed_over()
        self._is_writing = True

    def publish(self) -> None:
        """If this is an object store's, commit the newest checkpoint there, or else withdraw it."""
        try:
            mirror.publish(self.path)
        except InputError:
            if len(self.checkpoints.numbers()) > 1:
                self.checkpoints.withdraw_newest()
            raise

    def end_writing(self) -> None:
        self._is_writing = False
        self._lock.release()

    def move(self, path: Path) -> None:
        """Follow a renaming."""
        self.checkpoints, self._lock.directory, self.path = Checkpoints(path), path, path


def log_extent(state: State) -> Extent | None:
    """Return what a checkpoint says of its log, or None if its learner keeps no memory."""
    learner = state["learner"]
    return Extent.of(learner["memory"]["log"]) if {"method", "memory"} <= set(learner) else None


def read_checkpoint(checkpoints: Checkpoints, folder: Path) -> State | None:
    """Return the newest state whose rows the log in `folder` holds, and say what that loses."""
    extents: list[Extent] = []

    def check(state: State) -> None:
        if extent := log_extent(state):
            extents.append(extent)
            for name, row in log_files(state["learner"]["arguments"]["dim"]).items():
                check_length(folder / name, row, extent.length)

    state = checkpoints.load(check)
    if extents and (lost := extents[0].length - extents[-1].length) > 0:
        back = extents[0].forgotten[len(extents[-1].forgotten) :]
        logging.warning(
            "The last %d samples, from id %d, are lost. Of the others, %d that were forgotten "
            "since are back. `ocl-jax check --salvage` can recover more.",
            lost,
            extents[-1].length,
            (back < extents[-1].length).sum(),
        )
    return state
