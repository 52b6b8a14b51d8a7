"""The paper's memory: a FAISS HNSW graph over half-precision vectors."""

import faiss
import numpy as np

from ocl_jax.memory.indexes.faiss_index import FaissIndex, faiss_metric, keys_of, threads_for
from ocl_jax.memory.settings import block_around


class HnswIndex(FaissIndex):
    first_width, least_width, most_width = 52, 52, 1024

    def extend(self, stop: int) -> None:
        if self._index is None:
            graph = faiss.IndexHNSWSQ(
                self.log.dim,
                faiss.ScalarQuantizer.QT_fp16,
                self.settings.hnsw_links,
                faiss_metric(self.metric),
            )
            graph.hnsw.efConstruction = self.settings.hnsw_construction_width
            self._index = faiss.IndexIDMap(graph)
        # The graph depends on how rows are batched, so a rebuild adds the same blocks.
        while self.size < stop:
            block = block_around(self.size, self.settings.block)
            ids = self.log.worth_indexing(np.arange(block.start, block.stop))
            # A snapshot leaves out the generator of levels.
            hnsw = faiss.downcast_index(self._index.index).hnsw
            hnsw.rng = faiss.RandomGenerator(self._seed_at(block.start))
            if len(ids):
                self._index.add_with_ids(self.log.vectors[ids].astype(np.float32), ids)
            self.size = block.stop

    def search(self, queries: np.ndarray, k: int, width: int, visible: np.ndarray) -> np.ndarray:
        selector = self._selector(int(visible[0]))
        # The width is set for one neighbour, and the k-th needs as much room behind it.
        parameters = faiss.SearchParametersHNSW(efSearch=width + k - 1, sel=selector)
        with threads_for(len(queries)):
            values, ids = self._index.search(queries, k, params=parameters)
        return keys_of(values, ids, self.metric)

    def _blank(self, ids: np.ndarray) -> bool:
        storage = faiss.downcast_index(faiss.downcast_index(self._index.index).storage)
        codes = faiss.rev_swig_ptr(storage.codes.data(), storage.codes.size())
        is_blanked = np.isin(faiss.vector_to_array(self._index.id_map), ids)
        codes.reshape(-1, storage.code_size)[is_blanked] = 0
        return True

    def search_flops(self, width: int) -> float:
        return 2.0 * self.log.dim * min(self.size, width * self.settings.hnsw_links)
