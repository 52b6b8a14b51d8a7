"""A run of a stream's rows that becomes one file of records."""

import functools
import hashlib
import io
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipelines.base.errors import BrokenImageError
from data_pipelines.io.images import decode, open_image
from data_pipelines.stream import Dataset, Images, Split
from data_pipelines.trees import printable

SHARD_ROWS = 8192
_READ_AHEAD = 64  # the images that are in memory at once


class Shard:
    """Calling it yields TFDS's (key, example) pairs, and fills `skipped`."""

    def __init__(self, source: Dataset, split: Split, start: int) -> None:
        assert isinstance(source.inputs, Images)
        self.split = split
        self.skipped: dict[int, str] = {}  # position in the split: what is wrong
        self._source, self._images, self._start = source, source.inputs, start
        self._rows = source.splits[split][start : start + SHARD_ROWS]

    def __len__(self) -> int:
        return len(self._rows)

    def _columns(self) -> dict[str, list[Any]]:
        source = self._source
        names = self._images.names(self._rows)
        columns: dict[str, list[Any]] = {
            "position": list(range(self._start, self._start + len(self))),
            "path": list(map(printable, names)),
            "label": [source.classes[label] for label in source.labels[self._rows].tolist()],
        }
        if source.timestamps is not None:
            columns["timestamp"] = source.timestamps[self._rows].tolist()
        return columns

    def index(self) -> pa.Table:
        """Return everything but the images, for the rows that were written."""
        columns = self._columns()
        written = [position not in self.skipped for position in columns.pop("position")]
        return pa.table(columns).filter(pa.array(written))

    @functools.cached_property
    def digest(self) -> str:
        """Identifies the rows, wherever their files are."""
        numbers = self._source.labels[self._rows].tolist()
        return hashlib.sha256(
            json.dumps([self.split, self._columns(), numbers]).encode()
        ).hexdigest()

    @functools.cached_property
    def stamp(self) -> str:
        """Identifies the rows and their images, so a mended image has its shard written again."""
        stamp = hashlib.sha256(self.digest.encode())
        for row in self._rows.tolist():
            try:
                stamp.update(os.fsencode(self._images.stamp(row)) + b"\n")
            except BrokenImageError:
                stamp.update(b"\n")
        return stamp.hexdigest()

    def __call__(
        self, progress: Callable[[int], object] = int
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        columns = self._columns()
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(self), _READ_AHEAD):
                batch = slice(start, start + _READ_AHEAD)
                images = pool.map(self._read, self._rows[batch].tolist(), columns["path"][batch])
                for offset, image in enumerate(images, start):
                    example = {name: values[offset] for name, values in columns.items()}
                    if isinstance(image, BrokenImageError):
                        self.skipped[example["position"]] = str(image)
                    else:
                        yield example["position"], self._typed(example, offset, image)
                    progress(1)

    def _typed(self, example: dict[str, Any], offset: int, image: bytes) -> dict[str, Any]:
        if isinstance(example["label"], str):  # TFDS would take the name "7" for class number 7
            example["label"] = int(self._source.labels[self._rows[offset]])
        if "timestamp" in example:
            example["timestamp"] = np.array(example["timestamp"], np.float64)
        return {**example, "image": io.BytesIO(image)}

    def _read(self, row: int, name: str) -> bytes | BrokenImageError:
        try:
            data = self._images.read(row)
            decode(data, 1, name, self._images.rendering)
        except BrokenImageError as error:
            return error
        image = open_image(io.BytesIO(data))
        if image.mode in ("RGB", "L") and image.format != "HEIF":
            return data
        # TFDS would give other programs four channels, or a palette's indexes.
        self._images.decode(row, data).save(converted := io.BytesIO(), "PNG", compress_level=1)
        return converted.getvalue()


def plan_shards(source: Dataset) -> dict[str, list[Shard]]:
    """Cut each split of `source` into shards."""
    return {
        split: [Shard(source, split, start) for start in range(0, len(rows), SHARD_ROWS)]
        for split, rows in source.splits.items()
    }
