"""The files of the feature cache. A shard is n keys, their CRC-32, and n float32 rows.

Its name gives n. Shards never change once written, so any number of runs and hosts may share them.
In an object store only the keys are read at first, and a shard is copied here when a row is wanted.
"""

import contextlib
import uuid
import zlib
from pathlib import Path

import numpy as np
from absl import logging

from data_pipelines.base import atomic
from data_pipelines.base.prefetch import prefetched
from data_pipelines.io import objects, urls

KEY = np.dtype([("hash", "<u8"), ("stamp", "<u8"), ("checksum", "<u4")])


def keys_in(folder: Path, width: int = 0) -> dict[Path, np.ndarray]:
    """Return the keys of each sound shard in `folder`. Without a `width`, any will do."""
    paths, sizes = sorted(folder.glob("*-*.shard")), {}
    if url := urls.url_of(folder):
        sizes = {folder / name: entry.size for name, entry in objects.listing(url).items()}
        for dropped in set(paths) - set(sizes):
            dropped.unlink(missing_ok=True)
        paths = sorted(path for path in sizes if path.match("*-*.shard"))
    found = prefetched(lambda path: _keys(path, width, sizes.get(path)), paths, objects.THREADS)
    return {path: keys for path, keys in zip(paths, found, strict=True) if keys is not None}


def folders_in(root: Path, prefix: str) -> list[Path]:
    """Return the folders in the cache at `root` whose names have this `prefix`."""
    if url := urls.url_of(root):
        return [root / name for name in objects.listing(url) if name.startswith(prefix)]
    return list(root.glob(f"{prefix}*"))


def rows(path: Path) -> np.ndarray:
    """Map the rows of the shard at `path`, or raise FileNotFoundError."""
    if (url := urls.url_of(path)) and not path.exists():
        _store_here(path, objects.read(url))
    count = _count(path)
    return np.memmap(path, "<f4", "r", count * KEY.itemsize + 4).reshape(count, -1)


def write(folder: Path, keys: np.ndarray, features: np.ndarray) -> Path:
    """Write a new shard of these `keys` and `features` in `folder`, and return its path."""
    path = folder / f"{uuid.uuid4().hex}-{len(keys)}.shard"
    checksum = zlib.crc32(keys.tobytes()).to_bytes(4, "little")
    data = b"".join([keys.tobytes(), checksum, np.ascontiguousarray(features, "<f4").data])
    if url := urls.url_of(path):
        objects.write(url, data)
    _store_here(path, data)
    return path


def remove(path: Path) -> None:
    """Delete the shard at `path`, if it is still there."""
    if url := urls.url_of(path.parent):
        objects.delete(url, [path.name])
    path.unlink(missing_ok=True)


def remove_half_written(folder: Path, hashes: np.ndarray) -> None:
    """Delete what a killed writer has left of a shard that has any of these `hashes`."""
    for path in folder.glob(f"*.shard.*{atomic.PARTIAL}"):
        with contextlib.suppress(FileNotFoundError):  # a living writer has renamed it
            keys = np.fromfile(path, KEY, _count(Path(path.name.partition(".")[0])))
            if np.isin(keys["hash"], hashes).any():
                path.unlink()


def discard(path: Path) -> None:
    """Delete a shard that has proved damaged or missing."""
    if path.exists():
        logging.warning("%s is damaged. Its images will be embedded again.", urls.shown(path))
    remove(path)


def _keys(path: Path, width: int, remote_size: int | None) -> np.ndarray | None:
    if not (count := _count(path)):
        return None
    length = count * KEY.itemsize + 4
    try:
        if remote_size is not None and not path.exists():
            head, size = objects.read(urls.shown(path), length), remote_size
        else:
            head, size = np.fromfile(path, np.uint8, length).tobytes(), path.stat().st_size
    except FileNotFoundError:  # another process has dropped it
        return None
    found, rest = divmod(size - length, 4 * count)
    is_whole = found > 0 and not rest and width in (0, found)
    if is_whole and zlib.crc32(head[:-4]) == int.from_bytes(head[-4:], "little"):
        return np.frombuffer(head[:-4], KEY)
    discard(path)
    return None


def _count(path: Path) -> int:
    number = path.stem.rpartition("-")[2]
    return int(number) if number.isdecimal() else 0


def _store_here(path: Path, data: bytes) -> None:
    # Tasks on one machine may fetch a shard at the same time.
    atomic.write_bytes(path, data, shared=True)
