"""Files that are whole or absent, and that carry the format version."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.errors import InputError
from ocl_jax.storage import hosts

FORMAT_VERSION = 2
PARTIAL = ".ocl-partial"


class DamagedError(InputError):
    """A stored file that is missing, truncated or corrupted."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(
            f"{path} is damaged: {cause}. Restore it from a backup, or start in a new directory."
        )
        self.path, self.cause = path, cause


class MovedError(InputError):
    """A file or directory that is no longer the one that was opened."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} was moved, replaced or deleted while in use, so nothing was written. Put it "
            "back, or call save with the directory's new name or with an empty directory."
        )


def sync(path: Path) -> None:
    """Force a file, or a directory's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path, tag: str = "") -> Iterator[Path]:
    """Yield a temporary path whose content then replaces `path` in one step.

    Writers that no lock keeps apart each need a `tag` of their own.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + tag + PARTIAL)
    try:
        yield partial
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 22):
            total = zlib.crc32(piece, total)
    return total


def verify(path: Path, expected: int) -> None:
    if not path.is_file():
        raise DamagedError(path, "it is missing")
    if checksum(path) != expected:
        raise DamagedError(path, "its checksum does not match")


def write_json(path: Path, content: dict[str, Any]) -> None:
    if not hosts.is_writer():
        return
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False)
    with replacing(path) as partial:
        partial.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Return what `write_json` was given."""
    try:
        return parse_json(path.read_bytes(), path)
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None


def parse_json(data: bytes, source: Path | str) -> dict[str, Any]:
    """`read_json`, for the `data` that is stored at `source`."""
    try:
        content = json.loads(data)
        version = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedError(source, "it is not JSON with a format_version") from None
    _check_version(source, version)
    return content


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    if not hosts.is_writer():
        return
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return what `write_arrays` was given. The archive's own checksums guard it."""
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version"))
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None
    except Exception as error:  # zipfile and NumPy have many ways to say so
        raise DamagedError(path, "it is cut short or corrupted") from error
    _check_version(path, version)
    return arrays


def _check_version(path: Path | str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this ocl-jax reads up to version "
            f"{FORMAT_VERSION}. Upgrade ocl-jax."
        )
