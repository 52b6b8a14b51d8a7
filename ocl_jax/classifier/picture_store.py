"""The taught pictures that a classifier keeps: one file each, named by the sample's hash.

A picture is written before its sample is committed, and erased before its forgetting is.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from ocl_jax.learners.knn.store import Store
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage.layout import PICTURES, picture_name

_OURS = re.compile(rf"[0-9a-f]{{16}}({re.escape(atomic.PARTIAL)})?")


class PictureStore:
    """The pictures of the samples in `store`. They are kept if its directory has their folder."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._erased: np.ndarray | None = None  # the forgotten ids, as of the last save

    @property
    def folder(self) -> Path | None:
        """Where the pictures are; None if none are kept."""
        directory = self._store.directory
        if directory and (directory.path / PICTURES).is_dir():
            return directory.path / PICTURES
        return None

    def begin(self) -> None:
        """Keep the pictures that are taught from now on."""
        directory = self._store.directory
        if not directory or directory.read_only:
            raise InputError("Only a classifier that can be changed can begin to keep pictures.")
        (directory.path / PICTURES).mkdir(parents=True, exist_ok=True)

    def add(self, hashes: np.ndarray, read_file: Callable[[int], bytes]) -> None:
        """Keep the pictures with these `hashes`. `read_file` gives the one at a place."""
        folder = self.folder
        if folder is None:
            return
        for place, content_hash in enumerate(hashes.tolist()):
            path = folder / picture_name(content_hash)
            if not path.exists():
                atomic.write_bytes(path, read_file(place))

    def read(self, content_hash: int) -> bytes | None:
        """Return the file of the sample that has this hash, if it is kept."""
        folder = self.folder
        return _read(folder / picture_name(content_hash)) if folder else None

    def save(self, directory: Path) -> None:
        """Make `directory`, the store's own or a copy, hold the living samples' pictures only."""
        target = directory / PICTURES
        with self._store.reading() as snapshot:
            log = snapshot.log
            if self.folder != target:
                synchronise(self.folder, target, log)
            elif self._erased is None or not np.array_equal(self._erased, log.forgotten):
                synchronise(None, target, log)
                self._erased = log.forgotten.copy()


def synchronise(source: Path | None, target: Path, log: SampleLog) -> None:
    """Leave in `target` only pictures that live in `log`, and add those that `source` has."""
    if not (source or target.is_dir()):
        return
    target.mkdir(parents=True, exist_ok=True)
    living = set(map(picture_name, log.hashes[log.alive].tolist()))
    present = set(filter(_OURS.fullmatch, os.listdir(target)))
    for name in present - living:
        (target / name).unlink()
    atomic.sync(target)
    for name in living - present:
        if source and (data := _read(source / name)):
            atomic.write_bytes(target / name, data)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
