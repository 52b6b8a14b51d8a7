"""Occasional copies of an index on disk, which spare a resumed run most of the rebuilding."""

import re
from pathlib import Path

from absl import logging

from data_pipelines.base import atomic
from ocl_jax.distributed import hosts
from ocl_jax.memory.indexes.index import ApproximateIndex, Index
from ocl_jax.storage import files
from ocl_jax.storage.plain import State

_LEAST_GROWTH = 16_384
_NAME = re.compile(rf"index-\d+-\d+\.faiss({re.escape(atomic.PARTIAL)})?")


def refresh(index: Index, folder: Path, current: State | None) -> State | None:
    """Write a snapshot if the index has grown by a sixteenth; return the one that now counts."""
    growth = index.size - (current["size"] if current else 0)
    if not isinstance(index, ApproximateIndex) or growth < max(_LEAST_GROWTH, index.size // 16):
        return current
    if not hosts.is_writer():
        return current
    path = folder / f"index-{index.size}-{len(index.log.erased)}.faiss"
    with atomic.replacing(path) as partial:
        index.write(partial)
    return {"name": path.name, "size": index.size, "checksum": files.checksum(path)}


def restore(index: Index, folder: Path, snapshot: State | None) -> State | None:
    """Fill the index from the snapshot and return that, or None if it must be rebuilt."""
    if not snapshot or not isinstance(index, ApproximateIndex) or snapshot["size"] > len(index.log):
        return None
    path = folder / snapshot["name"]
    try:
        files.verify(path, snapshot["checksum"])
        index.read(path, snapshot["size"])
    except (files.DamagedError, FileNotFoundError) as error:
        cause = getattr(error, "cause", "it is missing")
        logging.warning("%s is damaged: %s. Rebuilding the index from the log.", path, cause)
        return None
    return snapshot


def remove_others(folder: Path, kept: State | None) -> None:
    for path in folder.glob("index-*") if hosts.is_writer() else ():
        if _NAME.fullmatch(path.name) and not (kept and path.name == kept["name"]):
            path.unlink()
