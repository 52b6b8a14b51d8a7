"""FAISS's flat index on the GPUs, for users of `faiss-gpu`."""

import functools
from typing import Any

import faiss
import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.memory import neighbours
from ocl_jax.memory.indexes.faiss_index import faiss_metric, keys_of
from ocl_jax.memory.indexes.index import Index
from ocl_jax.storage.columns import Column

_MOST_NEIGHBOURS = 2048  # FAISS's limit on a GPU
_SHARD_ROWS = 2**20  # a flat index copies itself as it grows, so none grows past this


def _new_shard(flat: Any, number: int) -> Any:
    options = faiss.GpuClonerOptions()
    options.useFloat16 = True
    gpu = number % faiss.get_num_gpus()
    return faiss.index_cpu_to_gpu(_resources(gpu), gpu, flat, options)


@functools.cache
def _resources(gpu: int) -> Any:
    """Scratch memory, which the shards on one GPU share."""
    return faiss.StandardGpuResources()


class GpuIndex(Index):
    """A GPU index takes no filter, so it holds living rows only and is refilled on forgetting."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.devices = faiss.get_num_gpus()
        if not self.devices:
            raise InputError(
                "memory='faiss_gpu' needs an NVIDIA GPU and the faiss-gpu package, and FAISS "
                "finds no GPU. Run `make install-gpu` on a machine with one, or use memory='auto'."
            )
        self._shards: list[tuple[Any, Column]] = []

    def extend(self, stop: int) -> None:
        while self.size < stop:
            if not self.size % _SHARD_ROWS:
                flat = faiss.IndexFlat(self.log.dim, faiss_metric(self.metric))
                self._shards.append((_new_shard(flat, len(self._shards)), Column(np.int64)))
            end = min(stop, len(self._shards) * _SHARD_ROWS)
            ids = self.size + np.flatnonzero(self.log.alive[self.size : end])
            shard, held = self._shards[-1]
            shard.add(self.log.vectors[ids].astype(np.float32))
            held.append(ids)
            self.size = end

    def search(self, queries: np.ndarray, k: int, width: int, visible: np.ndarray) -> np.ndarray:
        before = visible[0]
        keys = np.full((len(queries), k), neighbours.ABSENT)
        for shard, held in self._shards:
            if len(held):
                too_new = len(held) - int(held.rows.searchsorted(before))
                similarities, rows = shard.search(queries, min(k + too_new, _MOST_NEIGHBOURS))
                ids = np.where((rows < 0) | (held.rows[rows] >= before), -1, held.rows[rows])
                keys = neighbours.best(k, keys, keys_of(similarities, ids, self.metric))
        return keys

    def drop_forgotten(self) -> None:
        self._shards, size, self.size = [], self.size, 0
        self.extend(size)

    def search_flops(self, width: int) -> float:
        return 2.0 * self.size * self.log.dim
