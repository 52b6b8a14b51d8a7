"""What the memory asks of an index."""

import abc
from pathlib import Path

import numpy as np

from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.settings import MemorySettings


class Index(abc.ABC):
    """Searches the first `size` rows of a log.

    Its content is a function of the log, the seed and the position alone, so it can be rebuilt.
    """

    devices = 1
    on_accelerator = False  # it searches on JAX's, where a ranker may then compute too
    first_width = 0  # the search width to start from; 0 for an exact index, which has none
    is_causal = False  # it searches the open block too, and gives each query a limit of its own

    def __init__(
        self, log: SampleLog, settings: MemorySettings, seed: int, metric: str = "cosine"
    ) -> None:
        self.log, self.settings, self.seed, self.metric = log, settings, seed, metric
        self.size = 0

    @abc.abstractmethod
    def extend(self, stop: int) -> None:
        """Take in the rows up to `stop`, a block's end. An index may choose to start late."""

    @abc.abstractmethod
    def search(self, queries: np.ndarray, k: int, width: int, visible: np.ndarray) -> np.ndarray:
        """Return keys (see `neighbours`) of the k nearest living ids below `visible`, unordered.

        Unless the index is causal, all queries have the same limit.
        """

    @abc.abstractmethod
    def drop_forgotten(self) -> None:
        """Stop returning the rows that the log has forgotten."""

    def erase(self, ids: np.ndarray) -> bool:
        """Erase the forgotten `ids` from what `write` would store. False asks for a rebuild."""
        return True

    def reserve(self, samples: int) -> None:  # noqa: B027
        """Expect this many samples in all, or refuse them now if they would not fit."""

    def diagnostics(self) -> dict[str, str]:
        return {}

    @abc.abstractmethod
    def search_flops(self, width: int) -> float:
        """Estimate the arithmetic of one query."""


class ApproximateIndex(Index):
    """An index with a search width, and one that is slow enough to build to merit snapshots."""

    least_width: int
    most_width: int

    @abc.abstractmethod
    def write(self, path: Path) -> None: ...

    @abc.abstractmethod
    def read(self, path: Path, size: int) -> None: ...
