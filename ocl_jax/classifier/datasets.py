"""Predicting and teaching a dataset at a time, through the feature cache."""

import collections
import dataclasses
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import DataOptions
from data_pipelines.stream import Dataset, Features, Images, Split
from ocl_jax.classifier import predictions
from ocl_jax.classifier.batches import Encoded
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.classifier.picture_finder import source_of
from ocl_jax.classifier.predictions import Prediction
from ocl_jax.classifier.readings import Readings
from ocl_jax.classifier.teaching import last_of_each
from ocl_jax.config import data_options
from ocl_jax.features import extraction, streams
from ocl_jax.features.image_index import ImageIndex
from ocl_jax.learners.knn.options import checked_features
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.vocabulary import Label
from ocl_jax.storage import layout
from ocl_jax.workdir.setup import Setup
from ocl_jax.workdir.workdir import Workdir

_BLOCK = 1024
_NEIGHBOURS = 3


class Answer(NamedTuple):
    """What a classifier makes of one row. Only `name` is set for a broken image."""

    name: str | int  # its path, or else its number
    prediction: Prediction | None = None
    embedding: np.ndarray | None = None


def load_to_learn(config: ConfigDict) -> Dataset:
    """Return the labelled data of `config`. Its test split is scored, and the rest learned."""
    split = config.dataset.split
    if config.remember == "all" and split not in ("auto", "none"):
        raise InputError(f"--remember=all takes every row, which --split={split} does not.")
    if split == "auto":
        split = "none" if config.remember == "all" else "marked"
    return _load(config, split, strict=True)


def _load(config: ConfigDict, split: str, strict: bool) -> Dataset:
    """A table gives the columns that the work directory's classifier knows, if there is one."""
    if not config.data:
        raise InputError("No data was given. Add --data, such as a folder of class folders.")
    setup = Workdir.open(config.workdir).stored_setup()
    table = setup.resolved.table if setup else {}
    options = options_to_learn(config, setup, split)
    return load(config.data, options, as_spelled=True, strict=strict, **table)


def options_to_learn(config: ConfigDict, setup: Setup | None, split: str = "none") -> DataOptions:
    """Read the data of `config` by the rules that the classifier of `setup` began with."""
    options = data_options(config, split=split)
    if not setup:
        return options
    own = setup.config["dataset"]
    levels = setup.resolved.levels if options.levels == "auto" else options.levels
    keep = f"{options.keep},{own['keep']}"
    return dataclasses.replace(options, rules=own["rules"], keep=keep, levels=levels)


def true_labels(config: ConfigDict) -> dict[str | int, str]:
    """Return the labels of the data of `config` as text, by `Answer.name`, if it has any."""
    try:
        dataset = _load(config, "none", strict=False)
    except InputError as error:
        logging.debug("Not scored: %s", error)
        return {}
    names = _names(dataset.inputs, np.arange(len(dataset.labels)))
    labels = (str(dataset.classes[code]) for code in dataset.labels.tolist())
    return dict(zip(names, labels, strict=True))


def predict(store: Store, encoder: Encoder, config: ConfigDict) -> Iterator[Answer]:
    """Yield an answer for each row of the data of `config`."""
    table = encoder.setup.resolved.table
    inputs, rows = load_unlabelled(config.data, data_options(config), **table)
    with store.reading() as snapshot:
        unwanted = Readings.of(snapshot).absent(snapshot)
    extractor = _extractor(encoder, inputs, config.cache_dir, set(unwanted.tolist()))
    is_good = np.ones(len(rows), bool)
    features = inputs
    if extractor:
        hashes_by_row = np.zeros(rows.max() + 1, np.uint64)
        hashes_by_row[rows] = extractor.embed(rows)["hash"]
        is_good = hashes_by_row[rows] != 0
        features = extraction.CachedFeatures(extractor, hashes_by_row)
    assert isinstance(features, Features)
    read_cached = streams.feature_loader(features, encoder.embedder)

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Embed forgotten photos afresh, since their features must not return to the cache."""
        if not extractor:
            return read_cached(rows)
        hashes = hashes_by_row[rows]
        is_afresh = np.isin(hashes, unwanted) & ~extractor.cache.has(hashes)
        embeddings = np.empty((len(rows), encoder.embedder.width), np.float32)
        embeddings[~is_afresh] = read_cached(rows[~is_afresh])[0]
        embeddings[is_afresh] = encoder(map(extractor.images.read, rows[is_afresh])).embeddings
        return embeddings, hashes

    unrelated = encoder.unrelated  # which runs the backbone, so not under the store's lock
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        good = is_good[start : start + _BLOCK]
        embeddings, hashes = read(block[good])
        embeddings = checked_features(embeddings, store.options.dim)
        with store.reading() as snapshot:
            predicted = predictions.explain(snapshot, embeddings, hashes, _NEIGHBOURS, unrelated)
        answers = zip(predicted, embeddings, strict=True)
        for name, row, has_answer in zip(_names(inputs, block), block.tolist(), good, strict=True):
            if extractor and not has_answer:
                logging.warning("Skipped: %s", extraction.why_broken(extractor.images, row))
            yield Answer(name, *next(answers)) if has_answer else Answer(name)


class Lessons:
    """A dataset's rows to teach, and those to score. Making one embeds every image.

    Args:
        encoder: The classifier's.
        dataset: From `load_to_learn`.
        classes: The label of each of the dataset's classes.
        config: Names the data, the feature cache, and the share of images that may be broken.
        unwanted: The hashes of forgotten photos, whose features must not return to the cache.

    Attributes:
        hashes: Of the samples to teach. An input that comes several times is there once.
        labels: Theirs, each as at its last row.
        broken: The number of rows that are left out for a missing or broken image.
        repeated: The number that are left out because their input comes again.
        unclear: The number of photos that are left out because they have two labels.
    """

    def __init__(
        self,
        encoder: Encoder,
        dataset: Dataset,
        classes: Sequence[Label],
        config: ConfigDict,
        unwanted: np.ndarray,
    ) -> None:
        for note in dataset.notes:
            if not note.startswith("Split:"):
                logging.info("%s", note)
        self.source = source_of(config)
        self._dataset, self._classes, self._unwanted = dataset, np.array(classes, object), unwanted
        self._width, self._adapted_on = encoder.embedder.width, encoder.adapted_on
        screened = _screen(encoder, dataset, config, set(unwanted.tolist()))
        self._features, rows, self.broken, unclear = screened
        self._load = streams.feature_loader(self._features, encoder.embedder)
        self._test_rows = rows["test"]

        to_teach = np.concatenate([rows["pretrain"], rows["train"]])
        if not len(to_teach):
            raise InputError(f"Every image of {config.data} is missing or broken.")
        hashes = self._hashes_of(to_teach)
        distinct = last_of_each(hashes)
        self.repeated, self.unclear = len(to_teach) - len(distinct), len(unclear)
        distinct = distinct[~np.isin(hashes[distinct], unclear)]
        self._rows, self.hashes = to_teach[distinct], hashes[distinct]
        self.labels = self._classes[dataset.labels[self._rows]]

    def batches(self) -> list[np.ndarray]:
        """Return the places among `hashes`, as many at a time as are taught together."""
        return _blocks(np.arange(len(self.hashes)))

    def encode(self, places: np.ndarray) -> Encoded:
        """Return the samples at these `places`."""
        rows, inputs = self._rows[places], self._dataset.inputs
        embeddings, hashes = self._load(rows)
        embeddings = checked_features(embeddings, self._width)
        encoded = Encoded(embeddings, hashes, [], source=self.source, adapted_on=self._adapted_on)
        if isinstance(inputs, Features):
            return encoded
        paths = inputs.names(rows)
        return encoded._replace(paths=paths, picture_at=lambda row: self.picture_at(places[row]))

    def picture_at(self, place: int) -> bytes | None:
        """Return the file of the sample at a `place`; None for a row of features."""
        inputs = self._dataset.inputs
        return inputs.read(int(self._rows[place])) if isinstance(inputs, Images) else None

    def score(self, store: Store) -> collections.Counter[str]:
        """Count the test rows: "held_out" of the memory, "scored" if never taught, and "right"."""
        counts = collections.Counter[str]()
        for rows in _blocks(self._test_rows):
            hashes = self._hashes_of(rows)
            with store.reading() as snapshot:
                is_taught = snapshot.memory.find_copies(hashes) >= 0
            counts.update(held_out=int((~is_taught).sum()))
            rows = rows[~is_taught & ~np.isin(hashes, self._unwanted)]
            embeddings, hashes = self._load(rows)
            with store.reading() as snapshot:
                found = snapshot.predict(checked_features(embeddings, self._width), hashes, None)
                names = Readings.of(snapshot).present_names(snapshot)
            truth = [names.get(label, label) for label in self._classes[self._dataset.labels[rows]]]
            counts.update(scored=len(rows), right=int((found == np.array(truth, object)).sum()))
        return counts

    def _hashes_of(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self._features, extraction.CachedFeatures):
            return self._features.hashes[rows]
        return np.concatenate([self._load(block)[1] for block in _blocks(rows)])


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]


def _names(inputs: Images | Features, rows: np.ndarray) -> Sequence[str | int]:
    return inputs.names(rows) if isinstance(inputs, Images) else rows.tolist()


def _extractor(
    encoder: Encoder, inputs: Images | Features, cache_dir: str, unwanted: Container[int] = ()
) -> extraction.Extractor | None:
    """Return what embeds `inputs` if they are images. Refuse inputs of the wrong kind."""
    if isinstance(inputs, Images) != encoder.takes_images:
        kind = encoder.setup.resolved.data_kind
        raise InputError(f"The memory was made from {kind}. Give it {kind}.")
    if isinstance(inputs, Features):
        return None
    inputs.rendering = encoder.setup.rendering
    return extraction.Extractor(inputs, encoder.backbone, encoder.cache_dir(cache_dir), unwanted)


class _Screened(NamedTuple):
    features: Features
    rows: dict[Split, np.ndarray]  # whose images are whole, and in test no copies
    broken: int = 0
    unclear: np.ndarray = np.empty(0, np.uint64)  # the hashes of photos with two labels


def _screen(
    encoder: Encoder, dataset: Dataset, config: ConfigDict, unwanted: Container[int]
) -> _Screened:
    """Embed the images of `dataset`, and list the broken ones."""
    extractor = _extractor(encoder, dataset.inputs, config.cache_dir, unwanted)
    if not extractor:
        assert isinstance(dataset.inputs, Features)
        return _Screened(dataset.inputs, dataset.splits)
    index = ImageIndex(dataset, extractor, config.max_broken)
    listing = Workdir.open(config.workdir).path / layout.SKIPPED_IN_LEARN
    index.cover({split: len(rows) for split, rows in dataset.splits.items()}, listing)
    options = options_to_learn(config, encoder.setup)
    if not options.keeps("copies"):
        index.leave_out_test_copies(("pretrain", "train"))
    rows = {split: index.good_rows(split) for split in dataset.splits}
    found = _Screened(index.features(), rows, len(index.skipped()))
    return found if options.keeps("conflicts") else found._replace(unclear=index.with_two_labels())
