"""The taught pictures that a classifier keeps: one file each, named by the sample's hash.

A picture is written before its sample is committed, and erased after its forgetting is. One whose
sample never is committed is a stray, which `sweep` deletes.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.base import atomic
from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.base.rules import Rendering
from data_pipelines.io import images as image_files
from ocl_jax.classifier import pictures
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.store import Store
from ocl_jax.memory.hashes import hash_bytes
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage import picture_files
from ocl_jax.storage.layout import PICTURES
from ocl_jax.storage.plain import State

PICTURED = "pictured"  # in a snapshot's metadata: the ids whose pictures were stored
_SEAL_BYTES = 8


class PictureStore:
    """The pictures of the samples in `store`. They are kept if its directory has their folder."""

    def __init__(self, store: Store) -> None:
        self._store = store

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

    def add(self, ids: np.ndarray, picture_at: Callable[[int], Any], repair: bool) -> None:
        """Keep the pictures of the samples `ids`.

        Args:
            ids: Of which only the living count.
            picture_at: Gives the picture at a place among them, or None.
            repair: Also read those that are kept already, and replace the damaged ones.
        """
        folder = self.folder
        if folder is None:
            return
        with self._store.transaction() as snapshot:
            stored = []
            for place in np.flatnonzero(snapshot.log.alive[ids]).tolist():
                content_hash = int(snapshot.log.hashes[ids[place]])
                path = folder / picture_files.name_of(content_hash)
                if not path.exists() or (repair and not read(folder, content_hash)):
                    if (picture := picture_at(place)) is None:
                        continue
                    self._store.check_writable()
                    data = pictures.without_metadata(picture)
                    atomic.write_bytes(path, data + _seal(data, content_hash))
                stored.append(ids[place])
            earlier = self.pictured(snapshot)
            if len(new := np.setdiff1d(np.array(stored, np.int64), earlier)):
                self._store.set_metadata(**{PICTURED: np.append(earlier, new)})

    def pictured(self, snapshot: Snapshot) -> np.ndarray:
        """Return the ids whose pictures were stored. Until that is on record, the folder tells."""
        if PICTURED in snapshot.metadata:
            return snapshot.metadata[PICTURED]
        return present(self.folder, snapshot.log)

    def read(self, content_hash: int) -> bytes | None:
        """Return the file of the sample that has this hash, if it is kept and sound."""
        return read(self.folder, content_hash) if self.folder else None

    def save(self, directory: Path, snapshot: Snapshot) -> State:
        """Put the pictures in `directory`, the store's own or a copy, and return their record."""
        target = directory / PICTURES
        if self._store.directory and self._store.directory.path == directory:
            return {PICTURED: self.pictured(snapshot)}
        if self.folder:
            copy(self.folder, target, snapshot.log)
        return {PICTURED: present(target, snapshot.log)}

    def sweep(self) -> None:
        """Delete the strays, unless another writer is at work, whose pictures they may be."""
        folder, directory = self.folder, self._store.directory
        # After falling back on an older checkpoint, the next writer sets them aside instead.
        if not (folder and directory) or directory.checkpoints.passed_over:
            return
        with contextlib.suppress(InputError, OSError), self._store.transaction() as snapshot:
            unerased = np.delete(snapshot.log.hashes, snapshot.log.erased)
            if picture_files.strays(folder, unerased):
                self._store.check_writable()
                picture_files.keep_only(folder, unerased)


def read(folder: Path, content_hash: int) -> bytes | None:
    """Return the picture in `folder` that has this hash; None if it is missing or damaged.

    A sound file ends in its seal, or else has that hash itself, in its bytes or its pixels.
    """
    try:
        data = (folder / picture_files.name_of(content_hash)).read_bytes()
        is_sound = (
            data[-_SEAL_BYTES:] == _seal(data[:-_SEAL_BYTES], content_hash)
            or hash_bytes(data) == content_hash
            or pictures.opened(image_files.decode(data), None, Rendering())[1] == content_hash
        )
    except (FileNotFoundError, BrokenImageError):
        return None
    return data if is_sound else None


def present(folder: Path | None, log: SampleLog) -> np.ndarray:
    """Return the living ids that have a file in `folder`."""
    names = {path.name for path in folder.glob("*")} if folder else set()
    ids = log.living(0) if names else np.empty(0, np.int64)
    has_file = [picture_files.name_of(each) in names for each in log.hashes[ids].tolist()]
    return ids[np.array(has_file, bool)]


def copy(source: Path, target: Path, log: SampleLog) -> None:
    """Give the folder `target` the living samples' sound pictures that it lacks."""
    target.mkdir(parents=True, exist_ok=True)
    for content_hash in log.hashes[np.setdiff1d(log.living(0), present(target, log))].tolist():
        if data := read(source, content_hash):
            atomic.write_bytes(target / picture_files.name_of(content_hash), data)


def _seal(data: bytes, content_hash: int) -> bytes:
    """Tie a file to its sample, whose hash is of the original. Viewers ignore the last bytes."""
    return (hash_bytes(data) ^ content_hash).to_bytes(_SEAL_BYTES, "little")
