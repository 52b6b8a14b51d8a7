"""The directory that a memory lives in: its checkpoints, and the right to write there."""

from pathlib import Path

from absl import logging

from data_pipelines.base.errors import InputError
from ocl_jax.memory.log import LogPosition, log_files
from ocl_jax.storage import layout, mirror
from ocl_jax.storage.checkpoints import Checkpoints
from ocl_jax.storage.columns import check_length
from ocl_jax.storage.files import MovedError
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

    def read(self) -> State | None:
        """Return the newest whole checkpoint, or None if there is none."""
        return read_checkpoint(self.checkpoints, self.folder)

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
        self.checkpoints.revoke_passed_over()
        self._is_writing = True

    def publish(self) -> None:
        """Upload the newest checkpoint if the directory is remote. Withdraw it if that fails."""
        try:
            mirror.publish(self.path)
        except InputError:
            if len(self.checkpoints.numbers()) > 1:
                self.checkpoints.withdraw_newest()
            raise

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


def read_checkpoint(checkpoints: Checkpoints, folder: Path) -> State | None:
    """Return the newest state whose rows the log in `folder` holds, and say what that loses."""
    positions: list[LogPosition] = []

    def check(state: State) -> None:
        if position := log_position(state):
            positions.append(position)
            for name, row in log_files(state["learner"]["arguments"]["dim"]).items():
                check_length(folder / name, row, position.length)

    state = checkpoints.load(check)
    if positions and (lost := positions[0].length - positions[-1].length) > 0:
        back = positions[0].forgotten[len(positions[-1].forgotten) :]
        logging.warning(
            "The last %d samples, from id %d, are lost. Of the others, %d that were forgotten "
            "since are back. `ocl-jax check --salvage` can recover more.",
            lost,
            positions[-1].length,
            (back < positions[-1].length).sum(),
        )
    return state
