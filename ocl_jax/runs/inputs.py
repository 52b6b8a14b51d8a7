"""From a dataset to streams: backbone, feature cache and embedder, and what they cost."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics.inspection import describe_outliers
from data_pipelines.stream import Dataset, Features, Images, Origin, Split
from ocl_jax.distributed import hosts, interrupts
from ocl_jax.features import streams
from ocl_jax.features.embedder import Embedder
from ocl_jax.features.embedder_fitting import fit_embedder
from ocl_jax.features.extraction import CachedFeatures, Extractor
from ocl_jax.features.image_index import ImageIndex
from ocl_jax.learners.base import Learner
from ocl_jax.models.backbone import Backbone, load_backbone
from ocl_jax.models.pretrained import local_weights
from ocl_jax.storage import files
from ocl_jax.workdir.journal import RunProgress
from ocl_jax.workdir.setup import Resolved, backbone_of
from ocl_jax.workdir.workdir import Workdir

_OUTLIERS_NAMED = 5


@dataclasses.dataclass
class Inputs:
    """What a learner is fed, and what made it."""

    streams: dict[Split, streams.RowStream]
    embedder: Embedder | None  # None for a learner that takes images
    origin: Origin | None  # of the features; None if there are none, or it is not known
    backbone_seconds: float
    embedder_seconds: float
    skipped: int
    hashes: np.ndarray | None  # of each row's image

    def about_test(self) -> dict[str, np.ndarray]:
        """Return what tells the test samples apart: their rows, and any paths with their hashes."""
        test = self.streams["test"]
        if self.hashes is None:
            return {"rows": test.rows}
        paths = np.array([*map(os.fsencode, test.names(np.arange(len(test))))], bytes)
        return {"rows": test.rows, "paths": paths, "hashes": self.hashes[test.rows]}

    def sample_shape(self) -> tuple[int, ...]:
        """Return the shape of one input. No features are read: they may have been forgotten."""
        if self.embedder:
            return (self.embedder.width,)
        return self.streams["train"].read(np.arange(1)).inputs.shape[1:]


def choose_backbone(
    config: ConfigDict, dataset: Dataset, learner: Learner, precision: str, with_configs: bool
) -> Backbone | None:
    """Return what the images of `dataset` go through for `learner`; None if it holds features."""
    takes_images = learner.inputs == "images"
    backbone = None
    if not isinstance(dataset.inputs, Images):
        if takes_images:
            raise InputError(f"This learner takes images, but {config.data} holds features.")
    elif takes_images:  # it needs no features, but the same pass finds the broken images
        backbone = load_backbone("pixels", resolution=1)
    else:
        backbone = backbone_of(config, precision, with_configs)
    if config.precision != "auto" and not (backbone and backbone.parameters):
        logging.warning("precision is for a frozen network, and this run uses none.")
    return backbone


def origin_of(name: str, backbone: Backbone) -> Origin:
    """Describe the `backbone` of this `name`. Of a path, only the end is told."""
    shown = path.name if (path := local_weights(name)) else name
    return Origin(shown, backbone.preprocessing.settings(), backbone.parameters, backbone.flops)


def picture_preparation(
    config: Mapping[str, Any], resolved: Resolved, learner: Learner
) -> Callable[[Any], np.ndarray]:
    """Return what turns a picture into the input of a `learner` of images."""
    if learner.preprocessing:
        return learner.preprocessing
    return backbone_of(config, "float32", bool(resolved.backbone_configs)).preprocessing


def trained_backbone(name: str, learner: Learner) -> str | None:
    """Identify the backbone that a `learner` of images starts from: by content, if it is a path."""
    if learner.inputs != "images":
        return None
    return (
        load_backbone(name, crop="centre", precision="float32").fingerprint
        if local_weights(name)
        else name
    )


def prepare(
    config: ConfigDict,
    resolved: Resolved,
    dataset: Dataset,
    learner: Learner,
    backbone: Backbone | None,
    workdir: Workdir,
    progress: RunProgress | None,
) -> Inputs:
    """Embed what the run needs, and fit the embedder of a new run.

    Args:
        config: the run's.
        resolved: what its `auto` settings came to.
        dataset: its rows.
        learner: decides between features and images.
        backbone: from `choose_backbone`.
        workdir: holds the index of the images, and the embedder.
        progress: of the run that is resumed; None for a new one.
    """
    resuming = progress is not None
    source = dataset.inputs
    rows = dataset.splits
    seconds, skipped = 0.0, 0
    if isinstance(source, Images):
        assert backbone
        extractor = Extractor(source, backbone, config.cache_dir)
        index = ImageIndex(dataset, extractor, config.max_broken)
        if progress:
            index.load(workdir.images)
            if not progress.taught:  # else the stream is over, and forgotten photos may be gone
                interrupts.watched(lambda: index.refuse_changed_images(workdir.path))
        index.cover(_wanted(config, resolved, dataset, learner), workdir.skipped)
        index.save(workdir.images)
        rows = {split: index.good_rows(split) for split in rows}
        features: Features = index.features()
        if learner.inputs == "features":
            features.origin, seconds = origin_of(config.backbone, backbone), extractor.seconds
        skipped = len(index.skipped())
    else:
        features = source
        if not resuming and not config.tuning:  # which must not read the test rows
            _warn_of_outliers(dataset)
    if not len(rows["train"]):
        raise InputError(f"Every train image is missing or broken. See {workdir.skipped}.")

    began = time.perf_counter()
    embedder = None
    if learner.inputs == "images":
        assert isinstance(source, Images) and isinstance(features, CachedFeatures)
        prepare_picture = picture_preparation(config, resolved, learner)
        load = streams.picture_loader(source, features.hashes, prepare_picture)
    else:
        fit = functools.partial(
            _fit, config, resolved.embedder, features, rows["pretrain"], dataset.labels
        )
        embedder = _shared_embedder(workdir, None if resuming else fit)
        load = streams.feature_loader(features, embedder)
    by_split = {split: streams.RowStream(dataset, rows[split], load) for split in rows}
    fitting = time.perf_counter() - began if embedder and not resuming else 0.0
    hashes = features.hashes if isinstance(features, CachedFeatures) else None
    return Inputs(by_split, embedder, features.origin, seconds, fitting, skipped, hashes)


def _warn_of_outliers(dataset: Dataset) -> None:
    lines = describe_outliers(dataset)
    for line in lines[:_OUTLIERS_NAMED]:
        logging.warning("%s. Correct or remove the row.", line)
    if len(lines) > _OUTLIERS_NAMED:
        logging.warning("%d rows are so in all. `ocl-jax inspect` names more.", len(lines))


def _wanted(
    config: ConfigDict, resolved: Resolved, dataset: Dataset, learner: Learner
) -> dict[Split, int]:
    """Return how many rows of each split need their features."""
    wanted = {split: len(rows) for split, rows in dataset.splits.items()}
    if config.limit and config.protocol == "online":
        wanted["train"] = config.limit + resolved.shift
    fits = resolved.embedder != "none" and learner.inputs == "features"
    if config.remember != "all":
        wanted |= {"pretrain": wanted["pretrain"] if fits else 0, "validation": 0}
    return wanted


def _shared_embedder(workdir: Workdir, fit: Callable[[], Embedder] | None) -> Embedder:
    """Return the embedder. The first host fits and stores it, or reads it, and hands it round."""
    arrays: dict[str, np.ndarray] = {}
    fitted = interrupts.watched(lambda: fit() if hosts.is_writer() else None) if fit else None
    if fitted:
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
