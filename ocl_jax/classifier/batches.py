"""What `Classifier.prepare` and `Classifier.encode` return: a batch on its way to the memory."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

UPLOADED = "upload:"  # begins a path that is only a name, and is never opened
_LONGEST_NAME = 255


class Prepared(NamedTuple):
    """Pictures that are decoded and resized for the backbone."""

    pixels: np.ndarray
    hashes: np.ndarray
    originals: list[Any]  # as they were given

    @classmethod
    def join(cls, parts: Sequence["Prepared"]) -> "Prepared":
        """Return the pictures of all `parts`, in order."""
        return cls(
            np.concatenate([part.pixels for part in parts]),
            np.concatenate([part.hashes for part in parts]),
            [picture for part in parts for picture in part.originals],
        )


class Encoded(NamedTuple):
    """Samples as a memory takes them."""

    embeddings: np.ndarray
    hashes: np.ndarray
    paths: list[str]  # may be empty
    picture_at: Callable[[int], Any] | None = None  # gives the picture at a place, to keep it
    source: dict[str, Any] | None = None  # where the paths start from; see `picture_finder`
    adapted_on: np.ndarray = np.empty(0, np.uint64)  # hashes whose labels the backbone has seen

    def uploaded_as(self, names: Sequence[str]) -> "Encoded":
        """Return the samples with paths that show the `names` that they were uploaded under."""
        return self._replace(paths=[UPLOADED + name[-_LONGEST_NAME:] for name in names])
