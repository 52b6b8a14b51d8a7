"""Numbered Orbax checkpoints of plain state: checksummed, synced, with one to fall back on."""

import errno
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from absl import logging

from data_pipelines.base import atomic
from ocl_jax.distributed import hosts
from ocl_jax.storage import files, layout, plain, upgrade

_ORBAX_LOCK = threading.Lock()  # a load beside a save mixes up Orbax's process-wide signals
_MANIFEST = "checksums.json"
_STATE = "state"
_NAME = re.compile(rf"ocl-(\d+)({re.escape(atomic.PARTIAL)}.*)?")


class Checkpoints:
    """The checkpoints under `directory`/checkpoints. The caller holds the lock when it saves."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        self._folder = self._directory / layout.CHECKPOINTS
        self._passed_over: list[int] = []  # by the last `load`

    def newest(self) -> int:
        """Return the newest checkpoint's number, or 0 if there is none."""
        return max(self.numbers(), default=0)

    def load(self, check: Callable[[plain.State], None] = lambda state: None) -> plain.State | None:
        """Return the newest whole state, or None if nothing was ever saved.

        `check` raises `DamagedError` for a state whose other files are not whole.
        """
        numbers, damage = self.numbers(), []
        for number in reversed(numbers):
            try:
                self.verify(number)
                state = self.read(number)
                check(state)
            except (ValueError, OSError) as error:
                if self.numbers() != numbers:  # a writer has replaced it under this reader
                    return self.load(check)
                if not isinstance(error, files.DamagedError):
                    raise
                damage.append(error)
                continue
            for found in damage:
                logging.warning(
                    "%s is damaged: %s. Using the checkpoint before it.", found.path, found.cause
                )
            self._passed_over = numbers[len(numbers) - len(damage) :]
            return state
        if damage:
            raise damage[0]
        return None

    def verify(self, number: int) -> None:
        """Raise `DamagedError` unless every file of a checkpoint has its checksum."""
        path = self._path(number)
        sums = files.read_json(path / _MANIFEST).get("files")
        if not isinstance(sums, dict):
            raise files.DamagedError(path / _MANIFEST, "it lists no files")
        for name, expected in sums.items():
            files.verify(path / name, expected)

    def read(self, number: int) -> plain.State:
        """Return a checkpoint's state in today's form, without verifying it."""
        path = self._path(number)
        state = plain.unflatten(_uninterrupted(_orbax().restore, path / _STATE))
        version = state.pop("format_version", None) or _version_in_manifest(path)
        return upgrade.checkpoint(state, version, self._read_config)

    def _read_config(self) -> dict[str, Any]:
        return files.read_json(self._directory / layout.SETUP)["config"]

    def revoke_passed_over(self) -> None:
        """Mark as damaged the checkpoints that `load` passed over.

        Call it before writing on from an older one. New rows in the log could otherwise pass for
        the rows that those checkpoints lacked.
        """
        for number in self._passed_over if hosts.is_writer() else ():
            (self._path(number) / _MANIFEST).unlink(missing_ok=True)

    def save(self, state: plain.State, keep_older: bool = True) -> None:
        """Write the next checkpoint. Every host calls this, and the first one writes."""
        # Host arrays carry no sharding, so they load on any number of hosts and devices.
        arrays = plain.flatten({"format_version": upgrade.FORMAT_VERSION, **state})
        if hosts.is_writer():
            self._write(arrays, keep_older)
        hosts.wait_for_all()

    def withdraw_newest(self) -> None:
        """Go back to the checkpoint before, as when the newest could not be uploaded."""
        self._remove([self.newest()])

    def _write(self, arrays: dict[str, Any], keep_older: bool) -> None:
        older = self.numbers()
        path = self._path(self.newest() + 1)
        _uninterrupted(self._remove_partials)
        try:
            with atomic.replacing(path) as partial:
                _uninterrupted(_write_arrays, partial / _STATE, arrays)
                _write_manifest(partial)
            self._prune(older, keep_older)
        except (ValueError, OSError) as error:
            self._remove_partials()
            raise _as_os_error(error, path) from error

    def _prune(self, older: list[int], keep_older: bool) -> None:
        atomic.sync(self._directory)
        whole = [number for number in older if self._is_whole(number)] if keep_older else []
        kept = whole[-1:]  # the one to fall back on, should the new one be damaged
        self._remove(set(older) - set(kept))

    def _remove(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            # Renamed first, so that a kill cannot leave half a checkpoint under a real name.
            self._path(number).rename(f"{self._path(number)}{atomic.PARTIAL}")
        self._remove_partials()

    def _path(self, number: int) -> Path:
        return self._folder / f"ocl-{number:06}"

    def numbers(self) -> list[int]:
        """Return the numbers of the checkpoints that are there, oldest first."""
        matches = (_NAME.fullmatch(path.name) for path in self._folder.glob("ocl-*"))
        return sorted(int(match[1]) for match in matches if match and not match[2])

    def _remove_partials(self) -> None:
        for path in self._folder.glob("ocl-*"):
            if (match := _NAME.fullmatch(path.name)) and match[2]:
                shutil.rmtree(path, ignore_errors=True)

    def _is_whole(self, number: int) -> bool:
        try:
            self.verify(number)
        except files.DamagedError:
            return False
        return True


def _orbax() -> Any:
    """Return a handler for this host alone. Orbax's `save` would wait for the other hosts."""
    import orbax.checkpoint as ocp

    alone = ocp.options.MultiprocessingOptions(
        primary_host=hosts.index(), active_processes={hosts.index()}
    )
    return ocp.PyTreeCheckpointHandler(use_zarr3=True, multiprocessing_options=alone)


def _write_arrays(folder: Path, arrays: dict[str, Any]) -> None:
    handler = _orbax()
    folder.mkdir(parents=True)
    handler.save(folder, arrays)
    handler.finalize(folder)


def _uninterrupted(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in another thread, and let Ctrl-C wait until it returns.

    An interrupt inside Orbax would leave its threads writing.
    """

    def alone() -> Any:
        with _ORBAX_LOCK:
            return function(*arguments)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(alone).result()


def _write_manifest(path: Path) -> None:
    written = sorted(entry for entry in path.rglob("*") if entry.is_file())
    sums = {entry.relative_to(path).as_posix(): files.checksum(entry) for entry in written}
    files.write_json(path / _MANIFEST, {"files": sums})


def _version_in_manifest(path: Path) -> int:
    """Return 1 if the manifest is lost. The upgrade from there leaves later data as it is."""
    try:
        return files.read_versioned_json(path / _MANIFEST)[1]
    except files.DamagedError:
        return 1


def _as_os_error(error: Exception, path: Path) -> Exception:
    """Recover the OSError that TensorStore reports as a ValueError with its text inside."""
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if os.strerror(code) in str(error):
            return OSError(code, os.strerror(code), str(path))
    if isinstance(error, ValueError) and "Failed to rename" in str(error):
        return OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP), str(path), None, str(path))
    return error
