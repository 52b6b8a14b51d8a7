"""The memory: an index over the complete blocks of a log, and a tail that is searched exactly."""

from pathlib import Path

import numpy as np

from ocl_jax.memory import neighbours, search_width
from ocl_jax.memory.hashes import HashTable, earlier_equals
from ocl_jax.memory.indexes import kinds, snapshots
from ocl_jax.memory.indexes.index import ApproximateIndex, Index
from ocl_jax.memory.log import LogPosition, SampleLog
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.memory.search_width import SearchWidthController
from ocl_jax.memory.settings import MemorySettings, block_around
from ocl_jax.memory.widening import widened
from ocl_jax.storage.columns import Column
from ocl_jax.storage.plain import State

_SCAN_CHUNK = 8192


class Memory:
    """Finds the nearest samples of a log, as of any moment in its history.

    Samples arrive in blocks. Complete blocks are in the index, and the rest, the tail, is scanned.
    Whoever fills a block calls `tune_search_width` and then `seal`. Everything here but the search
    width is derived from the log, so after an exception `rewind` makes it whole again.

    Args:
        log: The samples.
        kind: The index, as in `settings.KINDS`.
        settings: Those of the index.
        seed: Fixes the index's random choices.
        metric: "cosine" or "euclidean".
        state: The stored memory that `log` was opened with; None for a new one.
        expected: How many samples may come in all, if that is known.
    """

    index: Index
    _tail: Column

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
        self.log = log
        self.kind = kind
        self.settings = settings
        self.expected = expected
        self._seed = seed
        self._metric = metric
        self.index_snapshot: State | None = state["snapshot"] if state else None
        self._index_is_whole = False
        self._derive()
        if state:
            self.controller = SearchWidthController(**state["search_width"])
        else:
            self.controller = SearchWidthController(settings.search_width or self.index.first_width)

    def __len__(self) -> int:
        return len(self.log) - len(self.log.forgotten)

    @property
    def width(self) -> int:
        """The width at which an approximate index searches now."""
        return round(self.controller.width)

    @property
    def block_is_full(self) -> bool:
        return len(self.log) == self.block.stop

    def append(self, vectors: np.ndarray, labels: np.ndarray, hashes: np.ndarray) -> None:
        """Store samples in half precision. They must not reach past the end of the block."""
        start = len(self.log)
        rounded = vectors.astype(np.float16, copy=False)
        earlier_copies = self._hashes.count(hashes) + earlier_equals(hashes)
        self.log.append(rounded, labels, hashes, earlier_copies)
        self._hashes.add(hashes, np.arange(start, len(self.log)))
        if self.index.is_causal:
            self.index.extend(len(self.log))
        else:
            self._tail.append(widened(rounded))

    def tune_search_width(self) -> None:
        """Check an approximate index on some samples of the full block, and adjust its width."""
        index, log = self.index, self.log
        if not isinstance(index, ApproximateIndex) or not index.size:
            return
        share = search_width.checked_share(self.block.start)
        ids = search_width.sample_block(self.block, share, self._seed)
        ids = ids[log.alive[ids]]
        if not len(ids):
            return
        queries, labels = log.vectors[ids].astype(np.float32), log.labels[ids]
        usual = self._search(queries, 1, ids, self.width).ids[:, 0]
        # The wide search is costly, and only a wrong label can be a miss. The last sample is
        # searched in any case, and stands for all in the count of equal neighbours.
        is_wrong = log.labels_of(usual) != labels
        asked = np.append(np.flatnonzero(is_wrong[:-1]), len(ids) - 1)
        wide, wider = usual.copy(), self.width * search_width.WIDER
        wide[asked] = self._search(queries[asked], 1, ids[asked], wider).ids[:, 0]
        missed = is_wrong & (log.labels_of(wide) == labels)
        same = bool(usual[-1] == wide[-1])
        fixed = self.settings.search_width
        limits = (fixed, fixed) if fixed else (index.least_width, index.most_width)
        target = self.settings.agreement
        self.controller = self.controller.after(missed, same, target, *limits)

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

        An approximate index searches `breadth` times wider than usual.
        """
        return self._search(queries, k, visible, self.settings.search_width or breadth * self.width)

    def search_others(
        self, ids: np.ndarray, queries: np.ndarray, k: int, visible: np.ndarray, breadth: int = 1
    ) -> Neighbours:
        """Search for the stored samples `ids`, leaving out each one and its copies.

        Those that are left out stay as gaps among the k columns, with the id -1.
        """
        found = self.search(queries, k, visible, breadth)
        return found.without(self.log.hashes[found.ids] == self.log.hashes[ids, None])

    def distances_among(self, ids: np.ndarray) -> np.ndarray:
        """Return 1 - similarity for each pair of the stored samples `ids`."""
        vectors = self.log.take_vectors(ids).astype(np.float32)
        return 1 - neighbours.similarities(vectors, vectors, self._metric)

    def find_copies(self, hashes: np.ndarray, visible: np.ndarray | None = None) -> np.ndarray:
        """Return the newest living id that has each hash, or -1 if the input is not known.

        With `visible`, hash i is looked for among the ids below `visible[i]`.
        """
        return self._hashes.newest(hashes, len(self.log) if visible is None else visible)

    def forget(self, ids: np.ndarray) -> None:
        """Leave the living samples `ids` out of every later search."""
        self.log.forget(ids)
        self._drop_forgotten()

    def erase_forgotten(self, rebuild: bool) -> None:
        """Erase the forgotten rows in the log and the index. `rebuild` indexes the rest anew."""
        self._index_is_whole = False
        self.index_snapshot = None
        is_erased = not (rebuild or self._index_holds_erased) and self.index.erase(
            self.log.unerased
        )
        self.log.erase()
        self._index_is_whole = is_erased
        if not is_erased:
            self._derive()

    def rewind(self, position: LogPosition, controller: SearchWidthController) -> None:
        """Go back to an earlier moment, from any point within a change."""
        self.log.rewind(position)
        self.controller = controller
        self._derive()

    def catch_up(self, state: State) -> None:
        """Move on to a later state that another writer saved."""
        start, forgotten = len(self.log), len(self.log.forgotten)
        if state["log"]["erased"] > len(self.log.erased):
            self._index_holds_erased = isinstance(self.index, ApproximateIndex)
        self.log.catch_up(LogPosition.of(state["log"]))
        self.controller = SearchWidthController(**state["search_width"])
        self.index_snapshot = state["snapshot"]
        if self.index_snapshot and self.index_snapshot["size"] > self.index.size:
            self._new_index()  # reading it is quicker than repeating a retraining
        self.seal()
        self._add_hashes(start)
        if len(self.log.forgotten) > forgotten:
            self._drop_forgotten()

    def write_index_snapshot(self, folder: Path) -> State | None:
        """Write the index to the folder if it has grown enough; return the snapshot that counts."""
        if self._index_holds_erased:
            self._index_is_whole = False
            self._derive()
        if folder != self.log.folder:
            return snapshots.refresh(self.index, folder, None)
        self.index_snapshot = snapshots.refresh(self.index, folder, self.index_snapshot)
        return self.index_snapshot

    def remove_older_index_snapshots(self) -> None:
        """Delete the snapshots on disk that the newest checkpoint does not name."""
        if self.log.folder:
            snapshots.remove_others(self.log.folder, self.index_snapshot)

    def search_flops(self) -> float:
        """Estimate the arithmetic of one query in the current block."""
        if self.index.is_causal:
            return self.index.search_flops(0)
        indexed = self.index.search_flops(self.width) if self.index.size else 0
        return indexed + 2.0 * self.log.dim * (len(self._tail) - len(self.block) / 2)

    def diagnostics(self) -> State:
        checks = self.controller.checks
        return {
            "memory": self.kind,
            "stored": len(self),
            "search_width": self.width or None,
            "checks": checks,
            "agreement": 1 - self.controller.misses / checks if checks else None,
            "same_neighbour": self.controller.same_neighbour / checks if checks else None,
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
        self._index_is_whole = False
        self._index_holds_erased = False  # by another writer. It may be searched, but not stored
        folder = self.log.folder
        self._tail = Column((np.float64, (self.log.dim,)))
        self.index = kinds.index_class(self.kind)(self.log, self.settings, self._seed, self._metric)
        self.index.reserve(self.expected)
        self.index_snapshot = (
            snapshots.restore(self.index, folder, self.index_snapshot) if folder else None
        )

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
        """Tell whether so few samples live that scanning them is quicker than the index."""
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
            wider = self._search_index(queries[short], k, width * search_width.WIDER, before)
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
