"""Backbone features on disk, found by the content of their image."""

import contextlib
import hashlib
import zlib
from pathlib import Path

import numpy as np

from data_pipelines.base.cache import cache_folder
from data_pipelines.base.errors import InputError
from data_pipelines.base.rules import Rendering
from data_pipelines.io import urls
from ocl_jax.features import shards
from ocl_jax.memory.hashes import HashTable
from ocl_jax.storage import files
from ocl_jax.storage.columns import Column

_PREFIX = "features-v1-"  # the format version in which shards last changed
_ADAPTERS = "adapters"
FIRST_RENDERING = Rendering("each", rules=2)  # that of the folders named by a fingerprint alone


def key_of(fingerprint: str, rendering: Rendering) -> str:
    """Identify the features that a backbone of this `fingerprint` gives under a `rendering`."""
    if rendering == FIRST_RENDERING:
        return fingerprint
    what = f"{fingerprint} {rendering.levels} {rendering.rules}"
    return hashlib.sha256(what.encode()).hexdigest()


class FeatureCache:
    """The features that have one `key_of`, in the folder or at the URL `directory`."""

    def __init__(self, directory: str, key: str, width: int) -> None:
        self.folder = _root(directory) / f"{_PREFIX}{key[:20]}"
        self._width = width
        self.refresh()

    def refresh(self) -> None:
        """Take in the shards that are there now."""
        self._keys, self._shards, self._starts = Column(shards.KEY), list[Path](), [0]
        self._by_hash, self._by_stamp = HashTable(), HashTable()
        for path, keys in shards.keys_in(self.folder, self._width).items():
            self._register(path, keys)
        self._index(0)

    def __len__(self) -> int:
        return len(self._keys)

    def hashes_for(self, stamps: np.ndarray) -> np.ndarray:
        """Return the content hash of each known stamp, or 0; this spares reading the file."""
        entries = self._by_stamp.newest(stamps)
        hashes = np.zeros(len(stamps), np.uint64)
        hashes[entries >= 0] = self._keys.rows["hash"][entries[entries >= 0]]
        return hashes

    def has(self, hashes: np.ndarray) -> np.ndarray:
        """Return whether the features of each of `hashes` are here."""
        return self._by_hash.newest(hashes) >= 0

    def checksums(self, hashes: np.ndarray) -> np.ndarray:
        """Return the CRC-32 of the features of each of `hashes`, or -1 if they are not here."""
        entries = self._by_hash.newest(hashes)
        found = np.full(len(hashes), -1, np.int64)
        found[entries >= 0] = self._keys.rows["checksum"][entries[entries >= 0]]
        return found

    def read(self, hashes: np.ndarray) -> np.ndarray | None:
        """Return the features, or None if some are not here or have proved damaged."""
        entries = self._by_hash.newest(hashes)
        if (entries < 0).any():
            return None
        features = np.empty((len(hashes), self._width), np.float32)
        numbers = np.searchsorted(self._starts, entries, side="right") - 1
        for number in np.unique(numbers):
            wanted, path = numbers == number, self._shards[number]
            try:
                features[wanted] = shards.rows(path)[entries[wanted] - self._starts[number]]
                whole = _checksums(features[wanted]) == self._keys.rows["checksum"][entries[wanted]]
            except InputError:  # a store that fails has lost nothing
                raise
            except (FileNotFoundError, ValueError):
                whole = np.zeros(1, bool)
            if not whole.all():
                shards.discard(path)
                self.refresh()
                return None
        return features

    def add(self, hashes: np.ndarray, stamps: np.ndarray, features: np.ndarray) -> None:
        """Store the `features` of the images that have these `hashes` and `stamps`."""
        keys = np.empty(len(hashes), shards.KEY)
        keys["hash"], keys["stamp"], keys["checksum"] = hashes, stamps, _checksums(features)
        first = len(self._keys)
        self._register(shards.write(self.folder, keys, features), keys)
        self._index(first)

    def _register(self, path: Path, keys: np.ndarray) -> None:
        self._shards.append(path)
        self._keys.append(keys)
        self._starts.append(len(self._keys))

    def _index(self, first: int) -> None:
        entries, keys = np.arange(first, len(self._keys)), self._keys.rows[first:]
        self._by_hash.add(keys["hash"], entries)
        self._by_stamp.add(keys["stamp"], entries)


def adapters_folder(directory: str) -> Path:
    """Return where runs share adapters. For the URL `directory` that is on this machine alone."""
    return _root(directory) / _ADAPTERS


def drop_features(directory: str, hashes: np.ndarray) -> None:
    """Remove some images' features under every backbone, and the adapters that have seen them.

    Args:
        directory: the config's `cache_dir`.
        hashes: of the images' content, as a memory stores them.
    """
    for folder in shards.folders_in(_root(directory), _PREFIX):
        for path, keys in shards.keys_in(folder).items():
            if (gone := np.isin(keys["hash"], hashes)).any():
                if not gone.all():
                    shards.write(folder, keys[~gone], shards.rows(path)[~gone])
                shards.remove(path)
        shards.remove_half_written(folder, hashes)
    for path in adapters_folder(directory).glob("*"):
        with contextlib.suppress(files.DamagedError):  # it is still being written, or is gone
            if np.isin(files.read_arrays(path)["photos"], hashes).any():
                path.unlink(missing_ok=True)


def _root(directory: str) -> Path:
    return urls.local_path(directory) if directory else cache_folder()


def _checksums(features: np.ndarray) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, np.ascontiguousarray(features)), np.uint32, len(features))
