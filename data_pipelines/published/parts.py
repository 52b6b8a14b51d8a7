"""What the layouts share: each split is a part, already in stream order."""

import bisect
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.base.errors import InputError
from data_pipelines.io.archives import ArchivedImages
from data_pipelines.options import DataOptions
from data_pipelines.rows import Rows, encode_labels, split_by_lengths
from data_pipelines.stream import SPLITS, Split

_PROBES = 20


@dataclasses.dataclass(frozen=True)
class Part:
    """The rows of one split."""

    source: Path  # the file of the labels
    paths: Sequence[str]
    labels: np.ndarray
    timestamps: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, values in (("paths", self.paths), ("times", self.timestamps)):
            if values is not None and len(values) != len(self.labels):
                raise InputError(
                    f"{self.source}: has {len(self.labels):,} labels for {len(values):,} {name}. "
                    "Take all the files of a split from one download."
                )


class _JoinedPaths(Sequence[str]):
    """The parts' paths end to end, without the stray spaces and leading slashes they come with."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._paths = [part.paths for part in parts]
        self._starts = [0, *itertools.accumulate(map(len, self._paths))]

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, row: int) -> tuple[int, int]:
        part = bisect.bisect_right(self._starts, row) - 1
        return part, row - self._starts[part]

    def __getitem__(self, row: Any) -> Any:
        part, offset = self.locate(row)
        return self._paths[part][offset].strip().lstrip("/")


def join_parts(
    by_split: Mapping[Split, Part],
    roots: Sequence[Path],
    layout: str,
    options: DataOptions,
    notes: Sequence[str] = (),
) -> Rows:
    """Join the splits. `roots` are the folders that may hold the images, the usual one first."""
    parts = [by_split[name] for name in SPLITS if name in by_split]
    paths = _JoinedPaths(parts)

    def where(row: int) -> str:
        part, offset = paths.locate(row)
        return f"{parts[part].source}, row {offset + 1}"

    labels = encode_labels(_end_to_end([part.labels for part in parts]), where)
    times = [part.timestamps for part in parts if part.timestamps is not None]
    timestamps = _end_to_end(times, np.float64) if len(times) == len(parts) else None
    lengths = [len(by_split[name].labels) if name in by_split else 0 for name in SPLITS]
    if len(parts) > 1 or "train" not in by_split:
        split = split_by_lengths(lengths)
        notes = [*notes, *(f"There are no {n} files." for n in SPLITS if n not in by_split)]
    else:
        split = None
    # The files fix the order within a split. Only times can merge the splits.
    merged = options.split != "auto" and timestamps is not None and len(parts) > 1
    order = None if merged else np.arange(len(paths), dtype=np.int32)
    images = ArchivedImages(paths, find_root(paths, roots, options))
    return Rows(
        images,
        labels,
        layout,
        timestamps,
        split,
        None,
        order,
        "as distributed",
        tuple(notes),
        flags=("image_root",),
    )


def _end_to_end(arrays: list[np.ndarray], dtype: type | None = None) -> np.ndarray:
    return np.asarray(arrays[0], dtype) if len(arrays) == 1 else np.concatenate(arrays, dtype=dtype)


def find_root(paths: Sequence[str], roots: Sequence[Path], options: DataOptions) -> Path:
    """Return the one of `roots` that holds the images at `paths`, unless `options` name it."""
    if options.image_root:
        return Path(options.image_root).expanduser()
    rows = range(0, len(paths), 1 + len(paths) // _PROBES)
    tops = {paths[row].partition("/")[0] for row in rows}
    for root in roots:
        if any((root / top).exists() or (root / f"{top}.zip").exists() for top in tops):
            return root
    return next((root for root in roots if any(root.glob("images_*.tar"))), roots[0])
