"""The folder of kept pictures, in which each file is named by its sample's hash."""

import os
import re
from pathlib import Path

import numpy as np

from data_pipelines.base import atomic

_NAME = re.compile(rf"[0-9a-f]{{16}}({re.escape(atomic.PARTIAL)})?")


def name_of(content_hash: int) -> str:
    """Return the file name of the picture that has this hash."""
    return f"{content_hash:016x}"


def strays(folder: Path, hashes: np.ndarray) -> list[Path]:
    """Return the pictures in `folder`, whole or half written, that have none of these `hashes`."""
    if not folder.is_dir():
        return []
    ours = set(filter(_NAME.fullmatch, os.listdir(folder)))
    return [folder / name for name in ours.difference(map(name_of, hashes.tolist()))]


def keep_only(folder: Path, hashes: np.ndarray) -> None:
    """Delete the `strays`."""
    if found := strays(folder, hashes):
        for path in found:
            path.unlink()
        atomic.sync(folder)
