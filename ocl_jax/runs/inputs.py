"""From a dataset to streams: backbone, feature cache and embedder, and what they cost."""

import dataclasses
import functools
import time
from collections.abc import Callable

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics.inspection import describe_outliers
from data_pipelines.stream import SPLITS, Dataset, Features, Images, Split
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
    backbone: Backbone | None  # the same, and None for feature data
    backbone_seconds: float
    embedder_seconds: float
    skipped: int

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
        rows = {split: index.good_rows(split) for split in SPLITS}
        features: Features = index.features()
        seconds, skipped = extractor.seconds, len(index.skipped())
    else:
        features = source
        if not resuming:
            _warn_of_outliers(dataset)
    if not len(rows["train"]):
        raise InputError(f"Every train image is missing or broken. See {workdir.skipped}.")

    began = time.perf_counter()
    embedder = None
    if learner.inputs == "images":
        assert isinstance(source, Images) and isinstance(features, CachedFeatures)
        prepare_picture = learner.preprocessing
        if prepare_picture is None:
            with_configs = bool(resolved.backbone_configs)
            prepare_picture = backbone_of(config, "float32", with_configs).preprocessing
        load = streams.picture_loader(source, features.hashes, prepare_picture)
        backbone = None
    else:
        fit = functools.partial(
            _fit, config, resolved.embedder, features, rows["pretrain"], dataset.labels
        )
        embedder = _shared_embedder(workdir, None if resuming else fit)
        load = streams.feature_loader(features, embedder)
    by_split = {split: streams.RowStream(dataset, rows[split], load) for split in SPLITS}
    fitting = time.perf_counter() - began if embedder and not resuming else 0.0
    return Inputs(by_split, embedder, backbone, seconds if backbone else 0.0, fitting, skipped)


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
    if not fits and config.remember != "all":
        wanted["pretrain"] = 0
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
