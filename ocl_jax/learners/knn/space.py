"""The vectors among which novelty is measured.

The online scaler places a memory's first samples badly, and pulls a far query in. So while the
inputs are still at hand as they came, novelty is measured among those.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ocl_jax.learners.knn.input_transform import InputTransform
from ocl_jax.learners.knn.options import Options
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory


class Space(NamedTuple):
    """Samples, and the rule that makes vectors like theirs from features."""

    memory: Memory
    vectors: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def unscaled(cls, log: SampleLog, inputs: np.ndarray, options: Options) -> "Space":
        """Return a copy of the living samples, with ids of its own, made from their `inputs`.

        A network's features are not centred, since that hides how far a query is from them all.
        Nor, for the same reason, are a table's rows normalised.
        """
        fitted = InputTransform.fit(inputs, options)
        transform, metric = dataclasses.replace(fitted, normalises=False), "euclidean"
        if fitted.suits_plain_cosine:
            transform, metric = InputTransform(np.zeros(1), 1.0, normalises=True), "cosine"
        ids, copy = log.living(0), SampleLog(log.dim)
        points = transform(inputs).astype(np.float16)
        copy.append(points, log.labels[ids], log.hashes[ids], np.zeros_like(ids))
        return cls(Memory(copy, "scan", options.index, options.seed, metric), transform)
