"""The embedder: one affine map from a backbone's features to what a learner takes."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from data_pipelines.base.errors import InputError

_CHUNK = 4096  # rows in float64 at a time
_FARTHEST = 1e3  # of a standardised feature, so that an outlier fits a memory's half precision


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """The rest of the trained MLP: batch norm as a scale and a shift, ReLU, and the classifier."""

    classes: np.ndarray  # the class code of each column of the logits
    scale: np.ndarray
    shift: np.ndarray
    kernel: np.ndarray
    bias: np.ndarray

    @property
    def parameters(self) -> int:
        return self.scale.size + self.shift.size + self.kernel.size + self.bias.size

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        """Return float32 (n, len(classes)) for the embedder's output, before any online scaler."""
        return _affine(np.maximum(embeddings * self.scale + self.shift, 0), self.kernel, self.bias)


@dataclasses.dataclass(frozen=True, eq=False)
class Embedder:
    """features @ kernel + bias. A flat kernel is a diagonal, and with none nothing is changed."""

    width: int
    kernel: np.ndarray | None = None
    bias: np.ndarray | None = None
    head: Head | None = None
    updates: int = 0  # inputs backpropagated in fitting
    flops: int = 0  # of fitting

    @property
    def parameters(self) -> int:
        """Of the affine map, without the head's."""
        return 0 if self.kernel is None else self.kernel.size + self.width

    @property
    def mixes_features(self) -> bool:
        """Whether a column of the result is made from several features."""
        return self.kernel is not None and self.kernel.ndim == 2

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Map (n, features) to float32 (n, width)."""
        features = np.asarray(features, np.float32)
        expected = self.width if self.kernel is None else len(self.kernel)
        if features.shape[1:] != (expected,):
            raise InputError(
                f"The embedder takes rows of width {expected}, not the shape {features.shape}. "
                "Use the backbone that it was fitted with."
            )
        if self.kernel is None or self.bias is None:
            return features
        if self.mixes_features:
            return _affine(features, self.kernel, self.bias)
        return (features * self.kernel + self.bias).clip(-_FARTHEST, _FARTHEST).astype(np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the content of embedder.npz."""
        fields = {name: value for name, value in vars(self).items() if name != "head"}
        if self.head is not None:
            fields |= {f"head_{name}": value for name, value in vars(self.head).items()}
        # A float holds a count of operations of any size.
        fields["flops"] = float(self.flops)
        return {name: np.asarray(value) for name, value in fields.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Embedder":
        """Return the embedder whose `to_arrays` gave `arrays`."""
        head = {name[5:]: np.asarray(arrays[name]) for name in arrays if name.startswith("head_")}
        return cls(
            width=int(arrays["width"]),
            kernel=arrays.get("kernel"),
            bias=arrays.get("bias"),
            head=Head(**head) if head else None,
            updates=int(arrays["updates"]),
            flops=int(arrays["flops"]),
        )


def _affine(rows: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return rows @ kernel + bias in float32.

    It is summed in float64, so the result does not depend on how BLAS orders the sums of a batch.
    """
    result = np.empty((len(rows), len(bias)), np.float32)
    for start in range(0, len(rows), _CHUNK):
        result[start : start + _CHUNK] = rows[start : start + _CHUNK] @ kernel + bias
    return result
