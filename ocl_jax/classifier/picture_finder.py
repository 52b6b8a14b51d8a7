"""Finding a sample's picture again: among the kept ones, or where it was taught from.

A memory notes its sources: {"folder"} for paths that start there, or {"data", "dataset"} for what
`--data` named and how it was read. A file counts only if it still has the sample's hash.
"""

import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.io import images as image_files
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import KEPT, DataOptions
from data_pipelines.stream import Images
from ocl_jax.classifier.batches import UPLOADED
from ocl_jax.classifier.picture_store import PictureStore
from ocl_jax.config import order_of
from ocl_jax.features.extraction import hash_of
from ocl_jax.learners.knn.store import Store
from ocl_jax.memory.hashes import hash_bytes
from ocl_jax.workdir.setup import Setup

Reader = Callable[[str], bytes | None]  # from a sample's path to a file that may be its own


def source_of(config: ConfigDict | dict[str, Any]) -> dict[str, Any]:
    """Return the source for the data of `config`, in a form that holds in any current folder."""

    def absolute(text: str) -> str:
        path = os.path.expanduser(text)
        return os.path.abspath(path) if os.path.exists(path) else text

    dataset = {**config["dataset"], "order": order_of(config)}
    dataset |= {key: absolute(dataset[key]) for key in ("data_dir", "image_root")}
    return {"data": absolute(config["data"]), "dataset": dataset}


class PictureFinder:
    """Finds the pictures of the samples in `store`, among the `kept` ones or at their sources."""

    def __init__(self, store: Store, setup: Setup, kept: PictureStore) -> None:
        self._store = store
        self._setup = setup
        self._kept = kept
        self._readers: dict[str, Reader] = {}  # by source
        self._elsewhere: tuple[Images | None, dict[int, int]] = (None, {})  # with rows by hash

    def __reduce__(self) -> tuple[Any, ...]:
        return PictureFinder, (self._store, self._setup, self._kept)  # it reads the sources again

    def look_in(self, data: str, options: DataOptions) -> None:
        """Also look among the images of `data`, read with `options`, whatever their names."""
        images, rows = load_unlabelled(data, options)
        if not isinstance(images, Images):
            raise InputError(f"{data} holds features. Name the folder or manifest of the photos.")
        self._elsewhere = images, {hash_of(images, row): row for row in rows.tolist()}

    def sources(self) -> list[dict[str, Any]]:
        """Return every place that the classifier was taught from."""
        with self._store.reading() as snapshot:
            noted = snapshot.metadata.get("sources", [])
        is_of_a_run = bool(self._setup.data)
        return [*noted, source_of(self._setup.config)] if is_of_a_run else noted

    def picture_of(self, sample: int) -> bytes | None:
        """Return the picture of a living `sample`; None if there is no such sample or picture."""
        with self._store.reading() as snapshot:
            log = snapshot.log
            if not (0 <= sample < len(log) and log.alive[sample]):
                return None
            content = int(log.hashes[sample])
            path = snapshot.paths[sample]
        if kept := self._kept.read(content):
            return kept
        files = self._candidates(content, path)
        return next((data for data in files if data and hash_bytes(data) == content), None)

    def _candidates(self, content: int, path: str) -> Iterator[bytes | None]:
        images, rows = self._elsewhere
        if images and content in rows:
            yield _read(images, rows[content])
        if path and not path.startswith(UPLOADED):
            yield _read(image_files.ImageFiles([path]), 0)
            for source in self.sources():
                key = json.dumps(source)
                if key not in self._readers:
                    self._readers[key] = _reader(source)
                yield self._readers[key](path)


def _reader(source: dict[str, Any]) -> Reader:
    if "folder" in source:
        return lambda path: _read(image_files.ImageFiles([path], source["folder"]), 0)
    try:
        options = DataOptions(**source["dataset"] | {"split": "none", "keep": ",".join(KEPT)})
        dataset = load(source["data"], options, strict=False)
    except InputError:
        return lambda path: None
    if not isinstance(images := dataset.inputs, Images):
        return lambda path: None
    rows = {name: row for row, name in enumerate(images.names(np.arange(len(dataset.labels))))}
    return lambda path: _read(images, rows[path]) if path in rows else None


def _read(images: Images, row: int) -> bytes | None:
    try:
        return images.read(row)
    except BrokenImageError:
        return None
