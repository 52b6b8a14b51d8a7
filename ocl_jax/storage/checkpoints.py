"""Numbered checkpoints of plain state. Each is whole, or a delta from the one before it."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from absl import logging

from data_pipelines.base import atomic
from ocl_jax.distributed import hosts
from ocl_jax.storage import checkpoint_files, deltas, files, layout, plain, upgrade
from ocl_jax.storage.files import DamagedError

_NAME = re.compile(rf"ocl-(\d+)(\.delta)?({re.escape(atomic.PARTIAL)}.*)?")
_MOST_DELTAS = 256  # in a row, since opening reads them all
_LEAST_ROOM = 1 << 20


class Checkpoint(NamedTuple):
    """A state as it was read or written. The next delta is taken from it, or applied to it."""

    number: int
    state: plain.State
    stamp: tuple[int, int]  # of its file, for a withdrawn checkpoint's number is used again
    deltas: int  # since the last whole one
    room: int  # the bytes that further deltas may take; 0 if the next checkpoint must be whole


class Checkpoints:
    """The checkpoints under `directory`/checkpoints. The caller holds the lock when it writes."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        self._folder = self._directory / layout.CHECKPOINTS
        self.passed_over: list[int] = []  # by the last `load`, for they could not be used

    def paths(self) -> dict[int, Path]:
        """Return the checkpoints that are there by their numbers, oldest first."""
        matches = ((_NAME.fullmatch(path.name), path) for path in self._folder.glob("ocl-*"))
        return dict(sorted((int(m[1]), path) for m, path in matches if m and not m[3]))

    def newest(self) -> int:
        """Return the newest checkpoint's number, or 0 if there is none."""
        return max(self.paths(), default=0)

    # Reading.

    def load(
        self,
        check: Callable[[plain.State], None] = lambda state: None,
        known: Checkpoint | None = None,
    ) -> Checkpoint | None:
        """Return the newest checkpoint that can be used, or None if nothing was ever saved.

        Args:
            check: Raises `DamagedError` for a state whose other files are not whole.
            known: An earlier result. If only deltas have followed it, only those are read.
        """
        paths = self.paths()
        usable, first_damage = dict(paths), None
        while usable:
            try:
                found = self._read_newest_of(usable, known)
                check(found.state)
            except (ValueError, OSError) as error:
                if self.paths() != paths:  # a writer has replaced it under this reader
                    return self.load(check, known)
                if not isinstance(error, DamagedError):
                    raise
                first_damage = first_damage or error
                usable = _before_damage(usable, Path(error.path))
                continue
            if first_damage:
                _warn(first_damage, "Using an earlier checkpoint")
            self.passed_over = [number for number in paths if number > found.number]
            return found
        if first_damage:
            raise first_damage
        return None

    def read_unverified(self) -> plain.State:
        """Return the state of the newest checkpoint that is no delta, without verifying it."""
        path = self.paths()[self._last_whole(self.paths())]
        return upgrade.checkpoint(*checkpoint_files.read_unverified(path), self._read_config)

    def _read_newest_of(self, paths: dict[int, Path], known: Checkpoint | None) -> Checkpoint:
        start, newest = self._last_whole(paths), max(paths)
        damage: list[DamagedError] = []
        version = upgrade.FORMAT_VERSION
        if not (known and known.room and known.number >= start and _is_there(known, paths)):
            state, version = checkpoint_files.read_whole(paths[start], damage)
            known = _whole(start, state, paths[start])
        later = [self._delta_path(number) for number in range(known.number + 1, newest + 1)]
        if missing := [path for path in later if not path.exists()]:
            raise DamagedError(missing[0], "it is missing")
        changes = [checkpoint_files.read_delta(path, damage) for path in later]
        state = upgrade.checkpoint(deltas.applied(known.state, changes), version, self._read_config)

        for error in damage:
            _warn(error, "Using its spare copy")
        can_go_on = version == upgrade.FORMAT_VERSION and not damage
        room = known.room - sum(path.stat().st_size for path in later) if can_go_on else 0
        return Checkpoint(newest, state, _stamp(paths[newest]), known.deltas + len(later), room)

    def _last_whole(self, paths: dict[int, Path]) -> int:
        if whole := [number for number, path in paths.items() if not path.suffix]:
            return whole[-1]
        raise DamagedError(self._whole_path(min(paths) - 1), "it is missing")

    def _read_config(self) -> dict[str, Any]:
        return files.read_json(self._directory / layout.SETUP)["config"]

    # Writing.

    def save(self, state: plain.State) -> None:
        """Write a run's next checkpoint. Every host calls this, and the first one writes.

        The one before stays to fall back on, since a run can repeat what lies between.
        """
        arrays = _flattened(state)
        if hosts.is_writer():
            older = [number for number, path in self.paths().items() if _is_sound_and_whole(path)]
            number = self._write_whole(arrays, with_spare=False)
            self.remove_before(max(older, default=number))
        hosts.wait_for_all()

    def commit(self, state: plain.State, last: Checkpoint | None) -> Checkpoint:
        """Write the next checkpoint with a spare copy, and remove nothing.

        It is a delta from the `last` one, if that is given, until the deltas outweigh a whole.
        """
        paths = self.paths()
        if last and last.number == max(paths, default=0) and last.deltas < _MOST_DELTAS:
            data = checkpoint_files.encode_delta(deltas.between(last.state, state) or {"keys": {}})
            if len(data) < last.room and _is_there(last, paths):
                path = self._delta_path(last.number + 1)
                atomic.write_bytes(path, data)
                room = last.room - len(data)
                return Checkpoint(last.number + 1, state, _stamp(path), last.deltas + 1, room)
        number = self._write_whole(_flattened(state), with_spare=True)
        return _whole(number, state, self._whole_path(number))

    def remove_before(self, number: int) -> None:
        """Remove the checkpoints below `number`, and whatever a killed writer has left."""
        self._remove(each for each in self.paths() if each < number)
        atomic.sync(self._folder)

    def withdraw_newest(self) -> None:
        """Go back to the checkpoint before, as when the newest could not be uploaded."""
        self._remove([self.newest()])

    def revoke_passed_over(self) -> None:
        """Mark as damaged the checkpoints that `load` passed over.

        Call it before writing on from an older one. New rows in the log could otherwise pass for
        the rows that those checkpoints lacked.
        """
        for number, path in self.paths().items() if hosts.is_writer() else ():
            if number in self.passed_over:
                checkpoint_files.revoke(path)
        self.passed_over = []

    def _write_whole(self, arrays: checkpoint_files.Arrays, with_spare: bool) -> int:
        number = self.newest() + 1
        self._remove([])
        checkpoint_files.write_whole(self._whole_path(number), arrays, with_spare)
        atomic.sync(self._directory)
        return number

    def _remove(self, numbers: Iterable[int]) -> None:
        paths = self.paths()
        for number in sorted(numbers, reverse=True):
            # Renamed first, so that a kill cannot leave half a checkpoint under a real name.
            paths[number].rename(f"{paths[number]}{atomic.PARTIAL}")
        for path in self._folder.glob("ocl-*"):
            if (match := _NAME.fullmatch(path.name)) and match[3]:
                atomic.remove(path)

    def _whole_path(self, number: int) -> Path:
        return self._folder / f"ocl-{number:06}"

    def _delta_path(self, number: int) -> Path:
        return self._whole_path(number).with_suffix(".delta")


def _flattened(state: plain.State) -> checkpoint_files.Arrays:
    # Host arrays carry no sharding, so they load on any number of hosts and devices.
    return plain.flatten({"format_version": upgrade.FORMAT_VERSION, **state})


def _whole(number: int, state: plain.State, path: Path) -> Checkpoint:
    size = sum(entry.stat().st_size for entry in path.rglob("*"))
    return Checkpoint(number, state, _stamp(path), 0, max(size, _LEAST_ROOM))


def _before_damage(paths: dict[int, Path], damaged: Path) -> dict[int, Path]:
    """Return the checkpoints before the one that holds the file `damaged`, or else the newest."""
    holders = (number for number, path in paths.items() if damaged.is_relative_to(path))
    stop = next(holders, max(paths))
    return {number: path for number, path in paths.items() if number < stop}


def _is_there(checkpoint: Checkpoint, paths: dict[int, Path]) -> bool:
    return checkpoint.number in paths and _stamp(paths[checkpoint.number]) == checkpoint.stamp


def _is_sound_and_whole(path: Path) -> bool:
    return path.is_dir() and not checkpoint_files.damage_in(path)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def _warn(error: DamagedError, remedy: str) -> None:
    logging.warning("%s is damaged: %s. %s.", error.path, error.cause, remedy)
