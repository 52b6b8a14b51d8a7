"""The memory: an index over the complete blocks of a log, and a tail that is searched exactly."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ocl_jax.memory import guard, kinds, neighbours, snapshots
from ocl_jax.memory.guard import Guard
from ocl_jax.memory.hashes import HashTable
from ocl_jax.memory.index import ApproximateIndex
from ocl_jax.memory.log import RECORD, Extent, SampleLog
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.memory.settings import MemorySettings, block_around
from ocl_jax.storage.columns import Column
from ocl_jax.storage.plain import State

_SCAN_CHUNK = 8192


class Mark(NamedTuple):
    """A moment that a memory can go back to. All else in it is derived from this and the log."""

    extent: Extent
    guard: Guard


class Memory:
    """Append up to the end of `block`, and search as of any moment; then `check` and `seal` it.

    After an exception within a change, `rewind` makes it whole again.
    """

    def __init__(
        self,
        log: SampleLog,
        kind: str,
        settings: MemorySettings,
        seed: int,
        metric: str,
        state: State | None = None,
        expected: int = 0,
    ) -> None:
        """`state` is the one that `log` was opened with. `expected` samples may come in all."""
        self.log, self.kind, self.settings = log, kind, settings
        self._seed, self._metric, self.expected = seed, metric, expected
        self.snapshot: State | None = state and state["snapshot"]
        self._index_is_whole = False
        self._derive()
        first_width = settings.search_width or getattr(self.index, "first_width", 0)
        self.guard = Guard(**state["guard"]) if state else Guard(first_width)

    def __len__(self) -> int:
        return len(self.log) - len(self.log.forgotten)

    @property
    def mark(self) -> Mark:
        return Mark(self.log.extent, self.guard)

    @property
    def width(self) -> int:
        return round(self.guard.width)

    @property
    def room(self) -> int:
        return self.block.stop - len(self.log)

    def append(self, vectors: np.ndarray, labels: np.ndarray, hashes: np.ndarray) -> None:
        rounded, start = vectors.astype(np.float16, copy=False), len(self.log)
        self.log.append(rounded, labels, hashes, self._hashes.count(hashes) + _repeats(hashes))
        self._hashes.add(hashes, np.arange(start, len(self.log)))
        if self.index.is_causal:
            self.index.extend(len(self.log))
        else:
            self._tail.append(rounded)

    def check(self) -> None:
        """Let the guard try an approximate index on the full block."""
        index, log = self.index, self.log
        if not isinstance(index, ApproximateIndex) or not index.size:
            return
        ids = guard.sample_block(self.block, guard.checked_share(self.block.start), self._seed)
        ids = ids[log.alive[ids]]
        queries, labels = log.vectors[ids].astype(np.float32), log.labels[ids]
        usual = self._search(queries, 1, ids, self.width).ids[:, 0]
        wide = self._search(queries, 1, ids, self.width * guard.WIDER).ids[:, 0]
        missed = (log.labels_of(wide) == labels) & (log.labels_of(usual) != labels)
        fixed = self.settings.search_width
        limits = (fixed, fixed) if fixed else (index.least_width, index.most_width)
        self.guard = self.guard.after(missed, usual == wide, self.settings.agreement, *limits)

    def seal(self) -> None:
        """Move the complete blocks into the index, and open the one that holds the log's end."""
        self.block = block_around(len(self.log), self.settings.block)
        self._index_is_whole = False
        self.index.extend(len(self.log) if self.index.is_causal else self.block.start)
        self._index_is_whole = True
        if self.index.size or self.index.is_causal:
            self._tail.rewind(0)
        if not self.index.is_causal:
            self._tail.append(self.log.vectors[self.index.size + len(self._tail) :])

    def search(
        self, queries: np.ndarray, k: int, visible: np.ndarray, breadth: int = 1
    ) -> Neighbours:
        """Return the k nearest living samples; query i sees the ids below `visible[i]`.

        An approximate index searches `breadth` times wider than its guard asks.
        """
        return self._search(queries, k, visible, self.settings.search_width or breadth * self.width)

    def newest_copy(self, hashes: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """Return the newest living id below `visible` that has each hash, or -1."""
        return self._hashes.newest(hashes, visible)

    def forget(self, ids: np.ndarray) -> None:
        self.log.forget(ids)
        self._drop_forgotten()

    def erase_forgotten(self) -> None:
        self._index_is_whole, self.snapshot = False, None
        self.log.erase(self.log.forgotten)
        self._derive()

    def rewind(self, mark: Mark) -> None:
        self.log.rewind(mark.extent)
        self.guard = mark.guard
        self._derive()

    def catch_up(self, state: State) -> None:
        """Move on to a later state that another writer saved, with no more rows erased."""
        start, forgotten = len(self.log), len(self.log.forgotten)
        self.log.catch_up(Extent.of(state["log"]))
        self.guard, self.snapshot = Guard(**state["guard"]), state["snapshot"]
        if self.snapshot and self.snapshot["size"] > self.index.size:
            self._new_index()  # reading it is quicker than repeating a retraining
        self.seal()
        self._add_hashes(start)
        if len(self.log.forgotten) > forgotten:
            self._drop_forgotten()

    def write_snapshot(self, folder: Path) -> State | None:
        """Write the index to the folder if it has grown enough; return the snapshot that counts."""
        if folder != self.log.folder:
            return snapshots.refresh(self.index, folder, None)
        self.snapshot = snapshots.refresh(self.index, folder, self.snapshot)
        return self.snapshot

    def stored_bytes(self) -> int:
        return len(self.log) * (2 * self.log.dim + RECORD.itemsize) + self.index.stored_bytes()

    def search_flops(self) -> float:
        if self.index.is_causal:
            return self.index.search_flops(0)
        indexed = self.index.search_flops(self.width) if self.index.size else 0
        return indexed + 2.0 * self.log.dim * (len(self._tail) - len(self.block) / 2)

    def diagnostics(self) -> State:
        checks = self.guard.checks
        return {
            "memory": self.kind,
            "stored": len(self),
            "search_width": self.width or None,
            "checks": checks,
            "agreement": 1 - self.guard.misses / checks if checks else None,
            "same_neighbour": self.guard.same_neighbour / checks if checks else None,
            **self.index.diagnostics(),
        }

    def _derive(self) -> None:
        """Make the index, the tail and the hashes agree with the log."""
        # An approximate index is slow to build, so one that no change has touched is kept.
        is_kept = self._index_is_whole and isinstance(self.index, ApproximateIndex)
        if is_kept and self.index.size <= len(self.log):
            self.index.drop_forgotten()
            self._tail.rewind(0)
        else:
            self._new_index()
        self.seal()
        self._hashes = HashTable()
        self._add_hashes(0)

    def _new_index(self) -> None:
        self._index_is_whole, folder = False, self.log.folder
        self._tail = Column((np.float64, (self.log.dim,)))
        self.index = kinds.index_class(self.kind)(self.log, self.settings, self._seed, self._metric)
        self.index.reserve(self.expected)
        self.snapshot = snapshots.restore(self.index, folder, self.snapshot) if folder else None

    def _add_hashes(self, start: int) -> None:
        ids = self.log.living(start)
        self._hashes.add(self.log.hashes[ids], ids)

    def _drop_forgotten(self) -> None:
        self._hashes.keep(self.log.alive)
        self.index.drop_forgotten()

    def _search(self, queries: np.ndarray, k: int, visible: np.ndarray, width: int) -> Neighbours:
        if self._is_mostly_forgotten():
            return neighbours.unpack(self._scan_log(queries, k, range(len(self.log)), visible))
        if self.index.is_causal and len(queries) and len(self.log):
            return neighbours.unpack(neighbours.best(k, self.index.search(queries, k, 0, visible)))
        indexed = self.index.size
        ids, alive = np.arange(indexed, len(self.log)), self.log.alive[indexed:]
        keys = neighbours.scan(queries, self._tail.rows, ids, alive, visible, k, self._metric)
        if indexed and len(queries):
            # The index takes one limit for all; what some see beyond it is scanned.
            before = max(min(indexed, int(visible.min())), 0)
            found = self._search_index(queries, k, width, before)
            if between := range(before, min(indexed, int(visible.max()))):
                keys = neighbours.best(k, keys, self._scan_log(queries, k, between, visible))
            keys = neighbours.best(k, keys, found)
        return neighbours.unpack(keys)

    def _is_mostly_forgotten(self) -> bool:
        """Then scanning the few that live is quicker than an index, which passes over them all."""
        living = self.block.start - len(self.log.forgotten)  # the same for a whole block
        is_few = living < min(self.block.start // 16, _SCAN_CHUNK)
        return is_few and self.kind != "scan" and not self.index.on_accelerator

    def _search_index(self, queries: np.ndarray, k: int, width: int, before: int) -> np.ndarray:
        visible = np.full(len(queries), before)
        keys = self.index.search(queries, k, width, visible)
        found = (keys != neighbours.ABSENT).sum(axis=1)
        if found.min() >= k:
            return keys
        # An approximate search can come back short, as when most samples are forgotten.
        keys = neighbours.best(k, keys)
        short = np.flatnonzero(found < min(k, before - (self.log.forgotten < before).sum()))
        if len(short) and 0 < width < before // 64:
            wider = self._search_index(queries[short], k, width * guard.WIDER, before)
            keys[short] = neighbours.best(k, wider)
        elif len(short):
            keys[short] = self._scan_log(queries[short], k, range(before), visible[short])
        return keys

    def _scan_log(self, queries: np.ndarray, k: int, ids: range, visible: np.ndarray) -> np.ndarray:
        keys = np.full((len(queries), k), neighbours.ABSENT)
        living = self.log.living(ids.start, ids.stop)
        for start in range(0, len(living), _SCAN_CHUNK):
            rows = living[start : start + _SCAN_CHUNK]
            vectors = self.log.vectors[rows].astype(np.float64)
            found = neighbours.scan(queries, vectors, rows, True, visible, k, self._metric)
            keys = neighbours.best(k, keys, found)
        return keys


def _repeats(hashes: np.ndarray) -> np.ndarray:
    """Count, for each hash, its equals earlier in the array."""
    order = np.argsort(hashes, kind="stable")
    counts = np.empty(len(hashes), np.int64)
    counts[order] = np.arange(len(hashes)) - hashes[order].searchsorted(hashes[order])
    return counts
