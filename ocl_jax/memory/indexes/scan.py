"""Exact search of the living samples alone, for a memory that forgets most of what it learns."""

from typing import Any

import numpy as np

from ocl_jax.memory import neighbours
from ocl_jax.memory.indexes.index import Index
from ocl_jax.storage.columns import Column


class ScanIndex(Index):
    is_causal = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._ids, self._vectors = Column(np.int64), Column((np.float64, (self.log.dim,)))

    def extend(self, stop: int) -> None:
        ids = self.log.living(self.size, stop)
        self._ids.append(ids)
        self._vectors.append(self.log.vectors[ids])
        self.size = stop

    def drop_forgotten(self) -> None:
        alive = self.log.alive[self._ids.rows]
        for column in (self._ids, self._vectors):
            kept = column.rows[alive]
            column.rewind(0)
            column.append(kept)

    def search(self, queries: np.ndarray, k: int, width: int, visible: np.ndarray) -> np.ndarray:
        ids = self._ids.rows
        return neighbours.scan(queries, self._vectors.rows, ids, True, visible, k, self.metric)

    def search_flops(self, width: int) -> float:
        return 2.0 * len(self._ids) * self.log.dim
