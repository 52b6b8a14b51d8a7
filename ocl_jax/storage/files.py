"""JSON and .npz files that carry the format version, and are read in today's form."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from ocl_jax.storage import upgrade
from ocl_jax.storage.upgrade import FORMAT_VERSION


class DamagedError(InputError):
    """A stored file that is missing, truncated or corrupted."""

    def __init__(self, path: Path | str, cause: str) -> None:
        super().__init__(
            f"{path} is damaged: {cause}. Restore it from a backup, or start in a new directory."
        )
        self.path = path
        self.cause = cause


class MovedError(InputError):
    """A file or directory that is no longer the one that was opened."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} was moved, replaced or deleted while in use, so nothing was written. Put it "
            "back, or call save with the directory's new name or with an empty directory."
        )


def checksum(path: Path) -> int:
    """Return the CRC-32 of a file."""
    total = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 22):
            total = zlib.crc32(piece, total)
    return total


def verify(path: Path, expected: int) -> None:
    """Raise `DamagedError` unless the file is there and has the `expected` checksum."""
    if not path.is_file():
        raise DamagedError(path, "it is missing")
    if checksum(path) != expected:
        raise DamagedError(path, "its checksum does not match")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Replace the file at `path` by `content` and the format version."""
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False)
    atomic.write_bytes(path, f"{text}\n".encode())


def read_json(path: Path) -> dict[str, Any]:
    """Return what `write_json` was given, in today's form."""
    content, version = read_versioned_json(path)
    try:
        return upgrade.json_file(path.name, content, version)
    except (KeyError, TypeError) as error:
        raise DamagedError(path, "its keys are not those of its format version") from error


def read_versioned_json(path: Path) -> tuple[dict[str, Any], int]:
    """Return a JSON file's content as it is stored, and its format version."""
    try:
        return parse_json(path.read_bytes(), path)
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None


def parse_json(data: bytes, source: Path | str) -> tuple[dict[str, Any], int]:
    """Return the content and the format version of the JSON `data`, which came from `source`."""
    try:
        content = json.loads(data)
        version = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedError(source, "it is not JSON with a format_version") from None
    _refuse_newer(source, version)
    return content, version


def write_arrays(path: Path, arrays: Mapping[str, Any], shared: bool = False) -> None:
    """Replace the .npz file at `path` by `arrays`. `shared` is as in `atomic.replacing`."""
    with atomic.replacing(path, shared) as partial, partial.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return what `write_arrays` was given. These files are alike in every format version."""
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version"))
    except FileNotFoundError:
        raise DamagedError(path, "it is missing") from None
    except Exception as error:  # zipfile and NumPy have many ways to say so
        raise DamagedError(path, "it is cut short or corrupted") from error
    _refuse_newer(path, version)
    return arrays


def _refuse_newer(path: Path | str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this ocl-jax reads up to version "
            f"{FORMAT_VERSION}. Upgrade ocl-jax."
        )
