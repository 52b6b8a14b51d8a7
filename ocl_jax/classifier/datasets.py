"""Predicting and teaching a dataset at a time, through the feature cache."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.load import load, load_unlabelled
from data_pipelines.stream import Dataset, Features, Images
from ocl_jax.classifier import predictions
from ocl_jax.classifier.batches import Encoded
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.classifier.predictions import Prediction
from ocl_jax.classifier.teaching import last_of_each
from ocl_jax.config import data_options
from ocl_jax.evaluation import loop
from ocl_jax.features import extraction, streams
from ocl_jax.features.image_index import ImageIndex
from ocl_jax.learners.knn.options import checked_features
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.vocabulary import Label
from ocl_jax.storage import layout
from ocl_jax.workdir.workdir import Workdir

_BLOCK = 1024
_NEIGHBOURS = 3


class Answer(NamedTuple):
    """What a classifier makes of one row. Only `name` is set for a broken image."""

    name: str | int  # its path, or else its number
    prediction: Prediction | None = None
    embedding: np.ndarray | None = None
    is_taught: bool = False


def load_every_row(config: ConfigDict, strict: bool = True) -> Dataset:
    """Return the labelled data of `config`, all in the train split. `strict` is that of `load`.

    A table gives the columns that the classifier in the work directory knows, if there is one.
    """
    if not config.data:
        raise InputError("No data was given. Add --data, such as a folder of class folders.")
    setup = Workdir.open(config.workdir).stored_setup()
    columns = setup.resolved.feature_names if setup else ()
    options = data_options(config, split="none")
    return load(config.data, options, columns=columns, strict=strict)


def true_labels(config: ConfigDict) -> dict[str | int, str]:
    """Return the labels of the data of `config` as text, by `Answer.name`, if it has any."""
    try:
        dataset = load_every_row(config, strict=False)
    except InputError as error:
        logging.debug("Not scored: %s", error)
        return {}
    names = _names(dataset.inputs, np.arange(len(dataset.labels)))
    labels = (str(dataset.classes[code]) for code in dataset.labels.tolist())
    return dict(zip(names, labels, strict=True))


def predict(store: Store, encoder: Encoder, config: ConfigDict) -> Iterator[Answer]:
    """Yield an answer for each row of the data of `config`."""
    columns = encoder.setup.resolved.feature_names
    inputs, rows = load_unlabelled(config.data, data_options(config), columns=columns)
    extractor = _extractor(encoder, inputs, config.cache_dir)
    is_good = np.ones(len(rows), bool)
    features = inputs
    if extractor:
        hashes_by_row = np.zeros(rows.max() + 1, np.uint64)
        hashes_by_row[rows] = extractor.embed(rows)["hash"]
        is_good = hashes_by_row[rows] != 0
        features = extraction.CachedFeatures(extractor, hashes_by_row)
    assert isinstance(features, Features)
    read = streams.feature_loader(features, encoder.embedder)

    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        good = is_good[start : start + _BLOCK]
        embeddings, hashes = read(block[good])
        embeddings = checked_features(embeddings, store.options.dim)
        with store.reading() as snapshot:
            is_taught = snapshot.memory.find_copies(hashes) >= 0
            predicted = predictions.explain(snapshot, embeddings, hashes, _NEIGHBOURS)
        answers = zip(predicted, embeddings, is_taught.tolist(), strict=True)
        for name, row, has_answer in zip(_names(inputs, block), block.tolist(), good, strict=True):
            if extractor and not has_answer:
                logging.warning("Skipped: %s", extraction.why_broken(extractor.images, row))
            yield Answer(name, *next(answers)) if has_answer else Answer(name)


class Lessons:
    """A dataset's rows in batches to teach: each an `Encoded`, and its labels.

    Making one embeds every image. An input that comes several times is given once, at its last row.

    Args:
        encoder: The classifier's.
        dataset: From `load_every_row`.
        classes: The label of each of the dataset's classes.
        config: Names the feature cache, and the share of images that may be broken.
        source: Where the dataset's paths start from.

    Attributes:
        broken: The number of rows that are left out for a missing or broken image.
        repeated: The number that are left out because their input comes again.
    """

    def __init__(
        self,
        encoder: Encoder,
        dataset: Dataset,
        classes: Sequence[Label],
        config: ConfigDict,
        source: dict[str, Any],
    ) -> None:
        for note in dataset.notes:
            if not note.startswith("Split:"):
                logging.info("%s", note)
        self._classes = np.array(classes, object)
        self._source = source
        self._width = encoder.embedder.width
        self._stream = _good_rows(encoder, dataset, config)
        blocks = loop.read_blocks(self._stream, np.arange(len(self._stream)), _BLOCK)
        self._positions = last_of_each(np.concatenate([block.hashes for block in blocks]))
        self.broken = len(dataset.labels) - len(self._stream)
        self.repeated = len(self._stream) - len(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[tuple[Encoded, np.ndarray]]:
        for start in range(0, len(self), _BLOCK):
            positions = self._positions[start : start + _BLOCK]
            yield self._encoded(positions), self._classes[self._stream.labels[positions]]

    def _encoded(self, positions: np.ndarray) -> Encoded:
        block = self._stream.read(positions)
        embeddings = checked_features(block.inputs, self._width)
        paths = self._stream.names(positions)
        encoded = Encoded(embeddings, block.hashes, paths, source=self._source)
        images = self._stream.dataset.inputs
        if not isinstance(images, Images):
            return encoded
        rows = self._stream.rows[positions]
        return encoded._replace(read_file=lambda place: images.read(int(rows[place])))


def _names(inputs: Images | Features, rows: np.ndarray) -> Sequence[str | int]:
    return inputs.names(rows) if isinstance(inputs, Images) else rows.tolist()


def _extractor(
    encoder: Encoder, inputs: Images | Features, cache_dir: str
) -> extraction.Extractor | None:
    """Return what embeds `inputs` if they are images. Refuse inputs of the wrong kind."""
    if isinstance(inputs, Images) != encoder.takes_images:
        kind = encoder.setup.resolved.data_kind
        raise InputError(f"The memory was made from {kind}. Give it {kind}.")
    if isinstance(inputs, Features):
        return None
    return extraction.Extractor(inputs, encoder.backbone, encoder.cache_dir(cache_dir))


def _good_rows(encoder: Encoder, dataset: Dataset, config: ConfigDict) -> streams.RowStream:
    """Return the rows of `dataset` whose images are whole, and list the others in a file."""
    features = dataset.inputs
    rows = dataset.splits["train"]
    if extractor := _extractor(encoder, features, config.cache_dir):
        index = ImageIndex(dataset, extractor, config.max_broken)
        listing = Workdir.open(config.workdir).path / layout.SKIPPED_IN_LEARN
        index.cover({"pretrain": 0, "train": len(rows), "test": 0}, listing)
        features, rows = index.features(), index.good_rows("train")
    if not len(rows):
        raise InputError(f"Every image of {config.data} is missing or broken.")
    assert isinstance(features, Features)
    return streams.RowStream(dataset, rows, streams.feature_loader(features, encoder.embedder))
