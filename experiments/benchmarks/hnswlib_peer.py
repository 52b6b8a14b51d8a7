"""The peer of the memory benchmarks: hnswlib, one sample at a time or in blocks."""

import dataclasses
import time

import hnswlib
import numpy as np

from ocl_jax.memory.indexes.kinds import default_block
from ocl_jax.memory.settings import block_around
from ocl_jax.memory.threads import single_threaded_blas


@dataclasses.dataclass(frozen=True)
class Settings:
    links: int
    construction_width: int
    search_width: int


BLOCK = default_block("ivf")
PAPER = Settings(links=100, construction_width=500, search_width=500)


def empty(vectors: np.ndarray, settings: Settings) -> hnswlib.Index:
    """Return a graph with room for the `vectors`. It numbers them as they are added."""
    index = hnswlib.Index("cosine", vectors.shape[1])
    index.init_index(len(vectors), settings.links, settings.construction_width)
    index.set_ef(settings.search_width)
    return index


class InBlocks:
    """Our own scheme: the graph holds the complete blocks, and the open one is searched exactly."""

    def __init__(self, vectors: np.ndarray, settings: Settings) -> None:
        self.vectors, self.index = vectors, empty(vectors, settings)

    def steps(self, rows: slice) -> np.ndarray:
        """Return the nearest earlier vector of each of these `rows`, which come next."""
        start, found = rows.start, []
        while start < rows.stop:
            block = block_around(start, BLOCK)
            self.add_up_to(block.start)
            found.append(self.nearest(slice(start, min(block.stop, rows.stop))))
            start = block.stop
        return np.concatenate(found)

    def add_up_to(self, stop: int) -> None:
        if stop > self.index.element_count:
            self.index.add_items(self.vectors[self.index.element_count : stop])

    def nearest(self, rows: slice) -> np.ndarray:
        indexed, queries = self.index.element_count, self.vectors[rows]
        with single_threaded_blas():  # whose threads would spin on the graph's cores
            scores = queries @ self.vectors[indexed : rows.stop].T
        scores[np.arange(indexed, rows.stop) >= np.arange(rows.start, rows.stop)[:, None]] = -2
        in_block = indexed + scores.argmax(axis=1)
        if not indexed:
            return in_block
        ids, distances = (part[:, 0] for part in self.index.knn_query(queries))
        return np.where(1 - distances > scores.max(axis=1), ids.astype(np.int64), in_block)


def loop(index: hnswlib.Index, vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Query, then insert, each vector. Return the neighbours and the seconds of every step."""
    neighbours = np.empty((len(vectors), k), np.int64)
    seconds = np.empty(len(vectors))
    for step, vector in enumerate(vectors):
        start = time.perf_counter()
        neighbours[step] = index.knn_query(vector, k, num_threads=1)[0][0]
        index.add_items(vector, index.element_count, num_threads=1)
        seconds[step] = time.perf_counter() - start
    return neighbours, seconds
