"""A dataset's rows as the blocks that a learner takes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from data_pipelines.stream import Dataset, Features, Images
from ocl_jax.features.decoding import Decoder
from ocl_jax.features.embedder import Embedder
from ocl_jax.features.extraction import CachedFeatures
from ocl_jax.learners.base import Block
from ocl_jax.memory.hashes import hash_rows

Load = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # rows to inputs and hashes


def feature_loader(features: Features, embedder: Embedder) -> Load:
    """Load the embeddings of `features`."""

    def load(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raw = features.read(rows)
        hashes = features.hashes[rows] if isinstance(features, CachedFeatures) else hash_rows(raw)
        return embedder(raw), hashes

    return load


def picture_loader(images: Images, hashes: np.ndarray, prepare: Callable[[Any], Any]) -> Load:
    """Load what `prepare` makes of the `images`, which have these `hashes`."""
    decoder = Decoder(images, prepare)
    return lambda rows: (decoder.read(rows), hashes[rows])


@dataclasses.dataclass
class RowStream:
    """Some of a dataset's rows, as a stream."""

    dataset: Dataset
    rows: np.ndarray  # of the dataset, in stream order
    load: Load = dataclasses.field(init=False)  # set once the inputs are ready
    labels: np.ndarray = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.labels = self.dataset.labels[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, positions: np.ndarray) -> Block:
        """Return the samples at `positions` of the stream."""
        positions = np.asarray(positions)
        inputs, hashes = self.load(self.rows[positions])
        return Block(inputs, self.labels[positions], hashes, positions)

    def names(self, positions: np.ndarray) -> list[str]:
        """Return the paths of the images at `positions`; rows of features have none."""
        inputs = self.dataset.inputs
        return inputs.names(self.rows[positions]) if isinstance(inputs, Images) else []
