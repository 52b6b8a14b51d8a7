"""Past inputs as they came, before the scaler. The log does not keep them."""

import dataclasses

import numpy as np

SAMPLED = 1024
_GOLDEN = (5**0.5 - 1) / 2


@dataclasses.dataclass(frozen=True)
class RawInputs:
    """Ascending `ids`, and their `inputs`. Indexing selects rows."""

    ids: np.ndarray
    inputs: np.ndarray

    @classmethod
    def empty(cls, dim: int) -> "RawInputs":
        """Return no inputs of width `dim`."""
        return cls(np.empty(0, np.int64), np.empty((0, dim), np.float32))

    def __getitem__(self, rows: slice | np.ndarray) -> "RawInputs":
        return RawInputs(self.ids[rows], self.inputs[rows])

    def inputs_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the inputs of `ids`, which must be among these."""
        return self.inputs[self.ids.searchsorted(ids)]

    def joined(self, ids: np.ndarray, inputs: np.ndarray) -> "RawInputs":
        """Return these and the later `inputs`, which have those `ids`."""
        if not len(ids):
            return self
        return RawInputs(np.concatenate([self.ids, ids]), np.concatenate([self.inputs, inputs]))


def is_sampled(ids: np.ndarray, length: np.ndarray | int) -> np.ndarray:
    """Choose about 1,024 `ids` of a stream of this `length`; a longer one's are among them.

    Multiples of the golden ratio spread evenly, and fall in with no cycle of labels.
    """
    return ids * _GOLDEN % 1 < SAMPLED / np.maximum(length, 1)
