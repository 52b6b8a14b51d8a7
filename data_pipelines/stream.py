"""What every reader produces: labelled rows that can be read in any order."""

import abc
import dataclasses
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from data_pipelines.base.rules import Rendering

if TYPE_CHECKING:  # learners of features work without Pillow
    from PIL import Image

Split = Literal["pretrain", "train", "test", "validation"]
SPLITS: tuple[Split, ...] = ("pretrain", "train", "test")  # which every dataset has
ALL_SPLITS: tuple[Split, ...] = (*SPLITS, "validation")


@dataclasses.dataclass(frozen=True)
class Origin:
    """The backbone that made some features, and what it costs for one image."""

    backbone: str
    preprocessing: dict[str, Any]
    parameters: int
    flops: int


class Features(abc.ABC):
    """Rows of numbers."""

    width: int
    columns: tuple[str, ...] = ()  # their names, if they come from a table that has some
    means: tuple[float, ...] = ()  # of those columns, which fill their empty cells
    origin: Origin | None = None  # if their file records it

    @abc.abstractmethod
    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return float32 (len(rows), width). A value that is not finite is an `InputError`."""

    def where(self, row: int) -> str:
        """Name `row` for a message."""
        return f"row {row} (counted from 0)"


class Images(abc.ABC):
    """Encoded images. Safe to read from several threads."""

    rendering = Rendering()

    @abc.abstractmethod
    def read(self, row: int) -> bytes:
        """Return the file's bytes, or raise `BrokenImageError`."""

    @abc.abstractmethod
    def names(self, rows: np.ndarray) -> list[str]:
        """Return the paths as the data gives them; they do not change when the data moves."""

    @abc.abstractmethod
    def stamp(self, row: int) -> str:
        """Return a cheap stand-in for the bytes, such as absolute path, size and mtime.

        Equal stamps promise equal bytes, across datasets. Raises `BrokenImageError`.
        """

    @abc.abstractmethod
    def decode(self, row: int, data: bytes, short_side: int | None = None) -> "Image.Image":
        """Return what `open` would, given the `data` that `read` has returned for the row."""

    def open(self, row: int, short_side: int | None = None) -> "Image.Image":
        """Return the upright RGB picture; a large JPEG may come reduced, down to `short_side`."""
        return self.decode(row, self.read(row), short_side)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Rows in the order of their source, and the order in which each split visits them."""

    inputs: Features | Images
    labels: np.ndarray  # int32 (rows,), indexes into `classes`
    classes: list[str] | list[int]  # sorted
    timestamps: np.ndarray | None  # float64 (rows,), Unix seconds
    splits: dict[Split, np.ndarray]  # row numbers in stream order; "validation" only if it has any
    layout: str  # what was recognised, such as "image manifest"
    notes: tuple[str, ...] = ()  # decisions that the user should hear of: order, split
    row_numbers: np.ndarray | None = None  # of a table's rows, as a spreadsheet shows them
    tasks: np.ndarray | None = None  # int32 (rows,), numbered in the order in which they come
    warnings: tuple[str, ...] = ()  # why this reading may be wrong, each with its remedy
    groups: np.ndarray | None = None  # integers (rows,); a group must stay within one split
