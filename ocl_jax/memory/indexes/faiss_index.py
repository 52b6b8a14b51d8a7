"""What the FAISS indexes share: snapshots, the filter on forgotten rows, and thread manners."""

import abc
import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from ocl_jax.memory import neighbours
from ocl_jax.memory.indexes.index import ApproximateIndex

_FEW_QUERIES = 4
_ROWS_PER_BLANK = 64


@contextlib.contextmanager
def threads_for(queries: int) -> Iterator[None]:
    """Waking a thread pool costs more than a few queries do."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1 if queries < _FEW_QUERIES else before)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


def faiss_metric(metric: str) -> int:
    return faiss.METRIC_INNER_PRODUCT if metric == "cosine" else faiss.METRIC_L2


def keys_of(values: np.ndarray, ids: np.ndarray, metric: str) -> np.ndarray:
    """Return keys (see `neighbours`) for FAISS's inner products or squared distances."""
    return neighbours.pack(values if metric == "cosine" else 1 - values / 2, ids)


class FaissIndex(ApproximateIndex):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._index: Any = None

    def write(self, path: Path) -> None:
        # Through a Python file, so that a full disk is an OSError.
        with path.open("wb") as file:
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))

    def read(self, path: Path, size: int) -> None:
        with path.open("rb") as file:
            self._index = faiss.read_index(faiss.PyCallbackIOReader(file.read))
        self.size = size

    def erase(self, ids: np.ndarray) -> bool:
        ids = ids[ids < self.size]
        # Blank entries are dead weight, so a rebuild clears them whenever enough have gathered.
        period = max(self.size // _ROWS_PER_BLANK, 1)
        has_gathered = len(self.log.forgotten) // period > len(self.log.erased) // period
        return not len(ids) or (not has_gathered and self._blank(ids))

    @abc.abstractmethod
    def _blank(self, ids: np.ndarray) -> bool:
        """Zero the codes of `ids` in place, and tell whether nothing else holds their vectors."""

    def drop_forgotten(self) -> None:
        self.__dict__.pop("_dead", None)

    @functools.cached_property
    def _dead(self) -> tuple[np.ndarray, Any]:
        """A bitmap, and the selector that reads it; ids past its end count as alive."""
        bitmap = np.packbits(~self.log.alive, bitorder="little")
        return bitmap, faiss.IDSelectorNot(faiss.IDSelectorBitmap(bitmap))

    def _selector(self, before: int) -> Any:
        """Return FAISS's filter for the living ids below `before`, or None if that is all."""
        early = faiss.IDSelectorRange(0, before) if before < self.size else None
        living = self._dead[1] if len(self.log.forgotten) else None
        return faiss.IDSelectorAnd(early, living) if early and living else early or living

    def _seed_at(self, position: int) -> int:
        return int(np.random.default_rng([self.seed, position]).integers(2**31))
