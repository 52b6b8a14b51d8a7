"""An inverted file of 4-bit codes, whose candidates are ranked again from the log."""

import math
from typing import Any

import faiss
import numpy as np

from ocl_jax.memory import neighbours
from ocl_jax.memory.indexes.faiss_index import FaissIndex, threads_for
from ocl_jax.memory.indexes.ivf_training import Training, add_rows, code_shape
from ocl_jax.memory.padding import power_of_four
from ocl_jax.memory.settings import block_around
from ocl_jax.memory.widening import widened

_FEWEST_CANDIDATES = 16
_RESCORED_AT_ONCE = 1024  # rows, which stay in the cache


class IvfIndex(FaissIndex):
    first_width, least_width, most_width = 32, 12, 512

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._training: Training | None = None
        self._last_stop = 0

    def extend(self, stop: int) -> None:
        trained_at, due_at = self._trainings_around(stop)
        if trained_at > self.size:
            self._index = None  # frees its memory first
            self._index, self.size = self._training_for(trained_at).finish(), trained_at
        while 0 < self.size < stop:
            block = block_around(self.size, self.settings.block)
            add_rows(self._index, self.log, block, self.metric)
            self.size = block.stop
        training, block = self._training_for(due_at), range(self._last_stop, stop)
        # Only a stream that goes on block by block works ahead. One that is opened may only read.
        if block == block_around(self._last_stop, self.settings.block):
            training.keep_pace(block)
        self._last_stop = stop

    def search(self, queries: np.ndarray, k: int, width: int, visible: np.ndarray) -> np.ndarray:
        candidates = max(2 * k, _FEWEST_CANDIDATES, width // 4)
        probes = min(self._lists, max(width, math.ceil(8 * candidates * self._lists / self.size)))
        selector = self._selector(int(visible[0]))
        parameters = faiss.SearchParametersIVF(nprobe=probes, sel=selector)
        step = max(1, _RESCORED_AT_ONCE // candidates)
        with threads_for(len(queries)):
            ids = self._index.search(queries, candidates, params=parameters)[1]
            pieces = [slice(start, start + step) for start in range(0, len(ids), step)]
            return np.concatenate([self._rescore(queries[rows], ids[rows]) for rows in pieces])

    def erase(self, ids: np.ndarray) -> bool:
        self._training = None  # which may have drawn them
        return super().erase(ids)

    def _blank(self, ids: np.ndarray) -> bool:
        inverted = faiss.downcast_index(self._index.index)
        vectors = widened(self.log.take_vectors(ids))
        rotated = self._index.chain.at(0).apply(vectors)
        centroids = inverted.quantizer.reconstruct_n(0, inverted.nlist)
        # A cluster of one has that sample for its centroid. A zeroed row can no longer tell.
        faiss.normalize_L2(rotated)
        faiss.normalize_L2(centroids)
        if faiss.knn(rotated, centroids, 1)[0].min() < 1e-4 or not vectors.any(axis=1).all():
            return False
        # FAISS's `remove_ids` would leave the codes in its blocks' padding.
        lists, packer = inverted.invlists, inverted.get_CodePacker()
        zeros = np.zeros(packer.code_size, np.uint8)
        for number in filter(lists.list_size, range(inverted.nlist)):
            members = faiss.rev_swig_ptr(lists.get_ids(number), lists.list_size(number))
            for place in np.flatnonzero(np.isin(members, ids)).tolist():
                block, lane = divmod(place, packer.nvec)
                codes = faiss.rev_swig_ptr(lists.get_codes(number), (block + 1) * packer.block_size)
                packer.pack_1(zeros, lane, codes[None, -packer.block_size :])
        return True

    def search_flops(self, width: int) -> float:
        rotated, codes = code_shape(self.log.dim)
        scanned = self.size * min(1, width / self._lists)
        return 2.0 * (rotated + _FEWEST_CANDIDATES) * self.log.dim + codes * (self._lists + scanned)

    @property
    def _lists(self) -> int:
        return faiss.extract_index_ivf(self._index).nlist

    def _trainings_around(self, size: int) -> tuple[int, int]:
        """A new index takes over where exact search ends, and then at each power of four."""
        last, following = 0, self.settings.ivf_exact_until
        while following <= size:
            last, following = following, power_of_four(following + 1)
        return last, following

    def _training_for(self, position: int) -> Training:
        if not self._training or self._training.position != position:
            self._training = Training(self.log, position, self._seed_at(position), self.metric)
        return self._training

    def _rescore(self, queries: np.ndarray, ids: np.ndarray) -> np.ndarray:
        vectors = widened(self.log.take_vectors(ids.ravel())).reshape(*ids.shape, -1)
        return neighbours.pack(neighbours.similarities(queries, vectors, self.metric), ids)
