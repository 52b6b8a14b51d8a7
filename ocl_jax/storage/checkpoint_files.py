"""The two forms of a checkpoint on disk: an Orbax folder of a whole state, and a file of a delta.

Each has checksums, and may hold a spare copy, so that one damaged byte loses nothing.

A delta's two halves are the same: a CRC-32, the arrays as .npy, and last the `tree`.
"""

import errno
import io
import os
import shutil
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from ocl_jax.distributed import hosts
from ocl_jax.storage import files, plain
from ocl_jax.storage.files import DamagedError

Arrays = dict[str, np.ndarray]  # from `plain.flatten`

_ORBAX_LOCK = threading.Lock()  # a load beside a save mixes up Orbax's process-wide signals
_MANIFEST = "checksums.json"
_STATE = "state"
_SPARE = "spare"


def write_whole(path: Path, arrays: Arrays, with_spare: bool) -> None:
    """Write the folder `path`, all or nothing."""
    try:
        with atomic.replacing(path) as partial:
            _uninterrupted(_write_arrays, partial / _STATE, arrays)
            written = sorted(entry for entry in partial.rglob("*") if entry.is_file())
            sums = {each.relative_to(partial).as_posix(): files.checksum(each) for each in written}
            files.write_json(partial / _MANIFEST, {"files": sums})
            for name in (*sums, _MANIFEST) if with_spare else ():
                (partial / _SPARE / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(partial / name, partial / _SPARE / name)
    except (ValueError, OSError) as error:
        raise _as_os_error(error, path) from error


def read_whole(path: Path, damage: list[DamagedError]) -> tuple[plain.State, int]:
    """Return the state in the folder `path` and its version. Note any `damage` that spared it."""
    try:
        _verify_folder(path)
    except InputError as error:  # damage may also pass for a newer version
        if not (path / _SPARE).exists():
            raise
        _verify_folder(path / _SPARE)
        damage.append(_as_damage(error, path))
        path = path / _SPARE
    return read_unverified(path)


def read_unverified(path: Path) -> tuple[plain.State, int]:
    """Do `read_whole` without the checksums. Damage may lie in a file that reading skips."""
    state = plain.unflatten(_uninterrupted(_orbax().restore, path / _STATE))
    return state, state.pop("format_version", None) or _version_in_manifest(path)


def encode_delta(delta: plain.State) -> bytes:
    """Return the file of a `delta`: twice over, a CRC-32 and then its arrays as .npy."""
    buffer = io.BytesIO()
    for array in plain.flatten(delta).values():
        np.save(buffer, array)
    return 2 * (zlib.crc32(buffer.getvalue()).to_bytes(4, "little") + buffer.getvalue())


def read_delta(path: Path, damage: list[DamagedError]) -> plain.State:
    """Return the delta in the file `path`. Note any `damage` that spared it."""
    data = path.read_bytes()
    halves = data[: len(data) // 2], data[len(data) // 2 :]
    sound = [half[4:] for half in halves if _has_its_checksum(half)]
    error = DamagedError(path, "its checksum does not match")
    if not sound:
        raise error
    if len(sound) == 1:
        damage.append(error)
    buffer, arrays = io.BytesIO(sound[0]), []
    while buffer.tell() < len(sound[0]):
        arrays.append(np.load(buffer))
    tree = arrays.pop()
    return plain.unflatten({str(name): array for name, array in enumerate(arrays)} | {"tree": tree})


def damage_in(path: Path) -> list[DamagedError]:
    """Return what is wrong with a checkpoint of either form, in its spare copy too."""
    damage: list[DamagedError] = []
    for copy in filter(Path.exists, (path, path / _SPARE)):
        try:
            if copy.is_dir():
                _verify_folder(copy)
            else:
                read_delta(copy, damage)
        except InputError as error:
            damage.append(_as_damage(error, copy))
    return damage


def revoke(path: Path) -> None:
    """Make a checkpoint of either form read as damaged. It keeps its number from being reused."""
    if path.is_dir():
        (path / _SPARE / _MANIFEST).unlink(missing_ok=True)
        (path / _MANIFEST).unlink(missing_ok=True)
    elif path.exists():
        path.write_bytes(b"")


def _as_damage(error: InputError, folder: Path) -> DamagedError:
    if isinstance(error, DamagedError):
        return error
    return DamagedError(folder / _MANIFEST, "its format version is not known")


def _has_its_checksum(half: bytes) -> bool:
    return len(half) > 4 and zlib.crc32(half[4:]) == int.from_bytes(half[:4], "little")


def _verify_folder(path: Path) -> None:
    sums = files.read_json(path / _MANIFEST).get("files")
    if not isinstance(sums, dict):
        raise DamagedError(path / _MANIFEST, "it lists no files")
    for name, expected in sums.items():
        files.verify(path / name, expected)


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


def _version_in_manifest(path: Path) -> int:
    """Return 1 if the manifest is lost. The upgrade from there leaves later data as it is."""
    try:
        return files.read_versioned_json(path / _MANIFEST)[1]
    except DamagedError:
        return 1


def _as_os_error(error: Exception, path: Path) -> Exception:
    """Recover the OSError that TensorStore reports as a ValueError with its text inside."""
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if os.strerror(code) in str(error):
            return OSError(code, os.strerror(code), str(path))
    if isinstance(error, ValueError) and "Failed to rename" in str(error):
        return OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP), str(path), None, str(path))
    return error
