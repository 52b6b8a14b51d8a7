"""Predicting and teaching a dataset at a time, through the feature cache."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from absl import logging
from ml_collections import ConfigDict
from tqdm import tqdm

from data_pipelines.errors import InputError
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import DataOptions
from data_pipelines.stream import Dataset, Features, Images
from ocl_jax.evaluation import loop
from ocl_jax.memory import traces
from ocl_jax.runs.classifier import Classifier
from ocl_jax.runs.features import extraction, feature_cache, streams
from ocl_jax.runs.features.image_census import ImageCensus
from ocl_jax.runs.memories import curation, originals, picking, teaching
from ocl_jax.runs.memories.encoder import Encoded
from ocl_jax.runs.memories.explaining import Prediction, explained
from ocl_jax.runs.records.journal import SafePoints
from ocl_jax.runs.records.workdir import Workdir
from ocl_jax.storage import interrupts

_BLOCK = 1024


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
    setup = Workdir(config.workdir).begun_setup()
    columns = setup.resolved.get("feature_names", ()) if setup else ()
    options = dataclasses.replace(DataOptions(**config.dataset), split="none")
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


def predict_all(classifier: Classifier, config: ConfigDict) -> Iterator[Answer]:
    """Yield what `classifier` makes of each row of the data of `config`."""
    options, columns = DataOptions(**config.dataset), classifier.encoder.columns
    inputs, rows = load_unlabelled(config.data, options, columns=columns)
    extractor = _extractor(classifier, inputs, config.cache_dir)
    good = np.ones(len(rows), bool)
    if extractor:
        hashes = np.zeros(rows.max() + 1, np.uint64)
        hashes[rows] = extractor.embed(rows)["hash"]
        good = hashes[rows] != 0
    features = extraction.CachedFeatures(extractor, hashes) if extractor else inputs
    assert isinstance(features, Features)
    read = streams.feature_loader(features, classifier.encoder.embedder)
    memory = curation.latest(classifier).learner.memory
    for start in range(0, len(rows), _BLOCK):
        piece, usable = rows[start : start + _BLOCK], good[start : start + _BLOCK]
        embeddings, contents = read(piece[usable])
        is_taught = memory.newest_copy(contents, np.full(len(contents), len(memory.log))) >= 0
        predictions = explained(classifier.store, embeddings, contents, k=3)
        found = zip(predictions, embeddings, is_taught.tolist(), strict=True)
        for name, row, is_good in zip(_names(inputs, piece), piece.tolist(), usable, strict=True):
            if extractor and not is_good:
                logging.warning("Skipped: %s", extraction.why_broken(extractor.images, row))
            yield Answer(name, *next(found)) if is_good else Answer(name)


def worth_labelling(classifier: Classifier, config: ConfigDict, count: int) -> list[Answer]:
    """Return the `count` rows of the data of `config` that `classifier` would gain most from."""
    pool = [each for each in predict_all(classifier, config) if each.prediction]
    if not (pool := [each for each in pool if not each.is_taught]):
        raise InputError(f"Every row of {config.data} is taught already, or broken.")
    embeddings = np.array([each.embedding for each in pool])
    predictions = [each.prediction for each in pool if each.prediction]
    return [
        pool[i] for i in picking.worth_labelling(classifier.store, embeddings, predictions, count)
    ]


def teach_all(
    classifier: Classifier, dataset: Dataset, config: ConfigDict
) -> collections.Counter[str]:
    """Teach `classifier` the `dataset` of `config`; count the new, corrected, known and broken.

    What is known is skipped, so repeating the call resumes it, or takes in an archive's growth.
    """
    classifier.store.check_writable()
    for note in dataset.notes:
        if not note.startswith("Split:"):
            logging.info("%s", note)
    labels = np.array(curation.like_known_labels(classifier, dataset.classes), object)
    stream = _every_good_row(classifier, dataset, config)
    blocks = loop.read_blocks(stream, np.arange(len(stream)), _BLOCK)
    last = curation.last_of_each(np.concatenate([block.hashes for block in blocks]))
    counts = collections.Counter(
        broken=len(dataset.labels) - len(stream), known=len(stream) - len(last)
    )
    source = originals.source_of(config)
    with (
        interrupts.deferred(),
        classifier,
        tqdm(desc="learn", total=len(last), unit=" samples") as bar,
    ):
        safe_point = SafePoints(classifier.save, config.checkpoint.every_seconds)
        for start in range(0, len(last), _BLOCK):
            positions = last[start : start + _BLOCK]
            encoded, truth = _encoded(stream, positions), labels[stream.labels[positions]]
            taught = teaching.teach(classifier.store, classifier.album, encoded, truth, source)
            counts.update(taught.outcomes)
            bar.update(len(positions))
            safe_point()
    return counts


def drop_cached_features(classifier: Classifier, cache_dir: str) -> int:
    """Remove what `classifier` forgot from the cache in `cache_dir`; return how many rows went."""
    hashes = traces.forgotten_hashes(curation.latest(classifier).log)
    return feature_cache.drop_features(_cache_dir(classifier, cache_dir), hashes)


def _names(inputs: Images | Features, rows: np.ndarray) -> Sequence[str | int]:
    return inputs.names(rows) if isinstance(inputs, Images) else rows.tolist()


def _encoded(stream: streams.RowStream, positions: np.ndarray) -> Encoded:
    block, images, rows = stream.read(positions), stream.dataset.inputs, stream.rows[positions]
    encoded = Encoded(block.inputs, block.hashes, stream.names(positions))
    if isinstance(images, Images):
        return encoded._replace(read_file=lambda place: images.read(int(rows[place])))
    return encoded


def _cache_dir(classifier: Classifier, given: str) -> str:
    return given or classifier.encoder.setup.config["cache_dir"]


def _extractor(
    classifier: Classifier, inputs: Images | Features, cache_dir: str
) -> extraction.Extractor | None:
    encoder = classifier.encoder
    if isinstance(inputs, Images) != encoder.takes_images:
        kind = encoder.setup.resolved["data_kind"]
        raise InputError(f"The memory was made from {kind}. Give it {kind}.")
    if isinstance(inputs, Features):
        return None
    return extraction.Extractor(inputs, encoder.backbone, _cache_dir(classifier, cache_dir))


def _every_good_row(
    classifier: Classifier, dataset: Dataset, config: ConfigDict
) -> streams.RowStream:
    features, rows = dataset.inputs, dataset.splits["train"]
    if extractor := _extractor(classifier, features, config.cache_dir):
        census = ImageCensus(dataset, extractor, config.max_broken)
        listing = Workdir(config.workdir).path / "skipped_in_learn.csv"
        census.cover({"pretrain": 0, "train": len(rows), "test": 0}, listing)
        features, rows = census.features(), census.good_rows("train")
    if not len(rows):
        raise InputError(f"Every image of {config.data} is missing or broken.")
    assert isinstance(features, Features)
    return streams.RowStream(
        dataset, rows, streams.feature_loader(features, classifier.encoder.embedder)
    )
