"""From a dataset to streams: backbone, feature cache and embedder, and what they cost."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.errors import InputError
from data_pipelines.inspection import describe_wild_rows
from data_pipelines.stream import SPLITS, Dataset, Features, Images, Split
from ocl_jax.learners.base import Learner
from ocl_jax.models.backbone import Backbone, load_backbone
from ocl_jax.models.embedder import Embedder, fit_embedder
from ocl_jax.models.pretrained import local_weights
from ocl_jax.runs.features import streams
from ocl_jax.runs.features.extraction import CachedFeatures, Extractor
from ocl_jax.runs.features.image_census import ImageCensus
from ocl_jax.runs.records.journal import Progress
from ocl_jax.runs.records.workdir import Workdir
from ocl_jax.storage import files, hosts, interrupts

_WILD_ROWS_NAMED = 5


@dataclasses.dataclass
class Inputs:
    """What a learner is fed, and what made it."""

    streams: dict[Split, streams.RowStream]
    embedder: Embedder | None  # None for a learner that takes images
    backbone: Backbone | None  # the same, and None for feature data
    backbone_seconds: float
    embedder_seconds: float
    skipped: int

    def sample_shape(self) -> tuple[int, ...]:
        """Return the shape of one input. No features are read: they may have been forgotten."""
        if self.embedder:
            return (self.embedder.width,)
        return self.streams["train"].read(np.arange(1)).inputs.shape[1:]


def backbone_of(config: ConfigDict | Mapping[str, Any], precision: str = "float32") -> Backbone:
    """Load the backbone that `config` names, in `precision`: that of a run's `Setup`, or auto."""
    arguments = {"resolution": config["resolution"], **config["preprocessing"]}
    return load_backbone(config["backbone"], precision=precision, **arguments)


def choose_backbone(
    config: ConfigDict, dataset: Dataset, learner: Learner, precision: str
) -> Backbone | None:
    """Return what the images of `dataset` go through for `learner`; None if it holds features."""
    takes_images, backbone = learner.inputs == "images", None
    if not isinstance(dataset.inputs, Images):
        if takes_images:
            raise InputError(f"This learner takes images, but {config.data} holds features.")
    elif takes_images:  # it needs no features, but the same pass finds the broken images
        backbone = load_backbone("pixels", resolution=1)
    else:
        backbone = backbone_of(config, precision)
    if config.precision != "auto" and not (backbone and backbone.parameters):
        logging.warning("precision is for a frozen network, and this run uses none.")
    return backbone


def trained_backbone(name: str, learner: Learner) -> str | None:
    """Identify the backbone that a `learner` of images starts from: by content, if it is a path."""
    if learner.inputs != "images":
        return None
    return load_backbone(name).fingerprint if local_weights(name) else name


def prepare(
    config: ConfigDict,
    resolved: dict[str, Any],
    dataset: Dataset,
    learner: Learner,
    backbone: Backbone | None,
    workdir: Workdir,
    progress: Progress | None,
) -> Inputs:
    """Embed what the run needs, and fit the embedder of a new run.

    Args:
        config: the run's.
        resolved: what its `auto` settings came to.
        dataset: its rows.
        learner: decides between features and images.
        backbone: from `choose_backbone`.
        workdir: holds the census of the images, and the embedder.
        progress: of the run that is resumed; None for a new one.
    """
    resuming = progress is not None
    source, rows, seconds, skipped = dataset.inputs, dataset.splits, 0.0, 0
    if isinstance(source, Images):
        assert backbone
        extractor = Extractor(source, backbone, config.cache_dir)
        census = ImageCensus(dataset, extractor, config.max_broken)
        if progress:
            census.load(workdir.images)
            if not progress.taught:  # else the stream is over, and forgotten photos may be gone
                interrupts.watched(lambda: census.refuse_changed_images(workdir.path))
        census.cover(_wanted(config, resolved, dataset, learner), workdir.skipped)
        census.save(workdir.images)
        rows = {split: census.good_rows(split) for split in SPLITS}
        features: Features = census.features()
        seconds, skipped = extractor.seconds, len(census.skipped())
    else:
        features = source
        if not resuming:
            _warn_of_wild_rows(dataset)
    if not len(rows["train"]):
        raise InputError(f"Every train image is missing or broken. See {workdir.skipped}.")

    began, embedder = time.perf_counter(), None
    if learner.inputs == "images":
        assert isinstance(source, Images) and isinstance(features, CachedFeatures)
        prepare_picture = learner.preprocessing or backbone_of(config).preprocessing
        load, backbone = streams.picture_loader(source, features.hashes, prepare_picture), None
    else:
        fit = functools.partial(
            _fit, config, resolved["embedder"], features, rows["pretrain"], dataset.labels
        )
        embedder = _shared_embedder(workdir, None if resuming else fit)
        load = streams.feature_loader(features, embedder)
    by_split = {split: streams.RowStream(dataset, rows[split], load) for split in SPLITS}
    fitting = time.perf_counter() - began if embedder and not resuming else 0.0
    return Inputs(by_split, embedder, backbone, seconds if backbone else 0.0, fitting, skipped)


def _warn_of_wild_rows(dataset: Dataset) -> None:
    lines = describe_wild_rows(dataset)
    for line in lines[:_WILD_ROWS_NAMED]:
        logging.warning("%s. Correct or remove the row.", line)
    if len(lines) > _WILD_ROWS_NAMED:
        logging.warning("%d rows are so in all. `ocl-jax inspect` names more.", len(lines))


def _wanted(
    config: ConfigDict, resolved: dict[str, Any], dataset: Dataset, learner: Learner
) -> dict[Split, int]:
    wanted = {split: len(rows) for split, rows in dataset.splits.items()}
    if config.limit and config.protocol == "online":
        wanted["train"] = config.limit + resolved["shift"]
    fits = resolved["embedder"] != "none" and learner.inputs == "features"
    if not fits and config.remember != "all":
        wanted["pretrain"] = 0
    return wanted


def _shared_embedder(workdir: Workdir, fit: Callable[[], Embedder] | None) -> Embedder:
    """The first host fits and stores it, unless it is stored, and hands it to the others."""
    arrays: dict[str, np.ndarray] = {}
    if fit and (fitted := interrupts.watched(lambda: fit() if hosts.is_writer() else None)):
        files.write_arrays(workdir.embedder, fitted.to_arrays())
    if hosts.is_writer():
        arrays = files.read_arrays(workdir.embedder)
    return Embedder.from_arrays(hosts.from_writer(arrays))


def _fit(
    config: ConfigDict, kind: str, features: Features, rows: np.ndarray, labels: np.ndarray
) -> Embedder:
    if kind == "none":
        return Embedder(features.width)
    arguments = {**config.embedder, "kind": kind, "seed": config.seed}
    return fit_embedder(lambda places: features.read(rows[places]), labels[rows], **arguments)
