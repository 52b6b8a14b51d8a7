"""A stream held in arrays, and a stream as a learner may see it."""

from typing import Any

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Block, Stream
from ocl_jax.memory.hashes import hash_rows


class ArrayStream:
    """The samples `inputs`, one a row, with the class codes `labels`."""

    def __init__(self, inputs: np.ndarray, labels: np.ndarray) -> None:
        self.inputs, self.labels = inputs, labels.astype(np.int32)
        self._hashes = hash_rows(inputs.reshape(len(inputs), int(np.prod(inputs.shape[1:]))))

    def read(self, positions: np.ndarray) -> Block:
        """Return the samples at `positions`."""
        rows = np.asarray(positions)
        return Block(self.inputs[rows], self.labels[rows], self._hashes[rows], rows)

    def read_unlabelled(self, positions: np.ndarray) -> Block:
        """Return the samples at `positions`, without their labels."""
        return self.read(positions).unlabelled()


class RevealedStream:
    """The stream `whole`, giving only the labels that have been revealed.

    It catches a learner that peeks by mistake, and is no defence against one that means to.
    """

    def __init__(self, whole: Stream) -> None:
        self.revealed, self._whole = 0, whole
        self.labels: Any = _RevealedLabels(self, whole.labels)

    def reveal(self, count: int) -> None:
        """Let the first `count` labels be read."""
        self.revealed = count

    def read(self, positions: np.ndarray) -> Block:
        """Return the samples at `positions`, which must have been revealed."""
        self.check(positions)
        return self._whole.read(positions)

    def read_unlabelled(self, positions: np.ndarray) -> Block:
        """Return the samples at any `positions`, without their labels."""
        return self._whole.read(positions).unlabelled()

    def check(self, index: Any) -> None:
        """Refuse a NumPy `index` into the stream that reaches a position not yet revealed."""
        length = len(self.labels)
        if isinstance(index, slice):
            span = range(length)[index]
            positions = np.array([*span[:1], *span[-1:]])
        elif (positions := np.asarray(index)).dtype == bool:
            positions = np.flatnonzero(positions)
        last = np.where(positions < 0, positions + length, positions).max(initial=-1)
        if self.revealed <= last < length:
            raise InputError(
                f"The learner read the label at position {last} of task.stream, but only "
                f"{self.revealed} have been revealed. Read only what has been observed."
            )


class _RevealedLabels(np.lib.mixins.NDArrayOperatorsMixin):
    """Acts as the array of labels, as far as they have been revealed."""

    def __init__(self, stream: RevealedStream, labels: np.ndarray) -> None:
        self._stream, self._labels = stream, labels
        self.shape, self.size, self.dtype, self.ndim = labels.shape, labels.size, labels.dtype, 1

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: Any) -> Any:
        self._stream.check(index)
        return self._labels[index].copy()  # a view would lead back to all of them

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **more: Any) -> Any:
        return getattr(ufunc, method)(*(self[:] if x is self else x for x in inputs), **more)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)  # such as `max` and `tolist`, which read them all
