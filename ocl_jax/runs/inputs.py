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
from data_pipelines.diagnostics import leaks
from data_pipelines.diagnostics.inspection import describe_outliers
from data_pipelines.readers import folders
from data_pipelines.stream import Dataset, Features, Images, Origin, Split
from ocl_jax.config import data_options
from ocl_jax.distributed import hosts, interrupts
from ocl_jax.features.embedder import Embedder
from ocl_jax.features.embedder_fitting import fit_embedder
from ocl_jax.features.extraction import CachedFeatures, Extractor
from ocl_jax.features.image_index import ImageIndex
from ocl_jax.features.streams import Load, RowStream, feature_loader, picture_loader
from ocl_jax.learners.base import Learner
from ocl_jax.models.backbone import Backbone, NetworkBackbone, load_backbone
from ocl_jax.models.pretrained import local_weights
from ocl_jax.models.weight_files import UseConfigs
from ocl_jax.runs import plan
from ocl_jax.storage import files
from ocl_jax.workdir.journal import RunProgress
from ocl_jax.workdir.setup import Resolved, backbone_of
from ocl_jax.workdir.workdir import Workdir

_OUTLIERS_NAMED = 5


@dataclasses.dataclass
class Inputs:
    """What a learner is fed, and what made it. Adapting changes the features and the embedder."""

    streams: dict[Split, RowStream]
    features: Features
    embedder: Embedder | None = None  # None for a learner that takes images
    backbone_seconds: float = 0.0
    embedder_seconds: float = 0.0
    skipped: int = 0
    photo_bytes: int = 0  # that are kept of each photo, to embed it again

    @property
    def origin(self) -> Origin | None:
        """That of the features; None if the learner takes images, or it is not known."""
        return self.features.origin

    @property
    def hashes(self) -> np.ndarray | None:
        """The hash of each row's image."""
        return self.features.hashes if isinstance(self.features, CachedFeatures) else None

    def use_backbone(self, backbone: Backbone, cache_dir: str) -> None:
        """Take the features from another `backbone` of the same size. It embeds nothing yet."""
        old = self.features
        assert isinstance(old, CachedFeatures)
        extractor = Extractor(old.extractor.images, backbone, cache_dir)
        self.features = CachedFeatures(extractor, old.hashes)
        self.features.origin = old.origin

    def fit_embedder(self, config: ConfigDict, kind: str, workdir: Workdir) -> float:
        """Fit, store and use an embedder of this `kind`, and return the seconds that it took."""
        began, pretrain = time.perf_counter(), self.streams["pretrain"]
        fit = functools.partial(_fit, config, kind, self.features, pretrain.rows, pretrain.labels)
        if fitted := interrupts.watched(lambda: fit() if hosts.is_writer() else None):
            files.write_arrays(workdir.embedder, fitted.to_arrays())
        self.use_stored_embedder(workdir)
        return time.perf_counter() - began

    def use_stored_embedder(self, workdir: Workdir) -> None:
        """Feed the learner through the embedder in `workdir`, which the first host hands round."""
        arrays = files.read_arrays(workdir.embedder) if hosts.is_writer() else {}
        self.embedder = Embedder.from_arrays(hosts.from_writer(arrays))
        self.load_with(feature_loader(self.features, self.embedder))

    def load_with(self, load: Load) -> None:
        """Make each stream `load` its rows so."""
        for stream in self.streams.values():
            stream.load = load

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
    config: ConfigDict, dataset: Dataset, learner: Learner, precision: str, with_configs: UseConfigs
) -> Backbone | None:
    """Return what the images of `dataset` go through for `learner`; None if it holds features."""
    takes_images = learner.inputs == "images"
    backbone = None
    if not isinstance(dataset.inputs, Images):
        if takes_images:
            raise InputError(f"This learner takes images, but {config.data} holds features.")
    elif takes_images:
        backbone = load_backbone("pixels", resolution=1)  # whose fingerprint such runs store
    else:
        backbone = backbone_of(config, precision, with_configs)
    if config.precision != "auto" and not (backbone and backbone.parameters):
        logging.warning("precision is for a frozen network, and this run uses none.")
    if config.adapt != "none" and takes_images:
        logging.warning("adapt is for a frozen network, and %s trains its own.", config.method)
    return backbone


def _cheapest() -> Backbone:
    """Return the backbone for a pass that has only to find broken images and copies."""
    return load_backbone("pixels", resolution=2)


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
    return backbone_of(config, "float32", resolved.backbone_configs or False).preprocessing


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
    """Embed what the run needs, and fit the embedder of a new run. If it adapts, each stage does.

    Args:
        config: the run's.
        resolved: what its `auto` settings came to.
        dataset: its rows.
        learner: decides between features and images.
        backbone: from `choose_backbone`.
        workdir: holds the index of the images, and the embedder.
        progress: of the run that is resumed; None for a new one.
    """
    resuming, adapts = progress is not None, plan.adapts(config, learner)
    source = dataset.inputs
    rows, options = dict(dataset.splits), data_options(config)
    seconds, skipped = 0.0, 0
    if isinstance(source, Images):
        assert backbone
        is_frozen = learner.inputs == "features" and not adapts
        extractor = Extractor(source, backbone if is_frozen else _cheapest(), config.cache_dir)
        index = ImageIndex(dataset, extractor, config.max_broken)
        if progress:
            index.load(workdir.images)
            if not progress.taught:  # else the stream is over, and forgotten photos may be gone
                interrupts.watched(lambda: index.refuse_changed_images(workdir.path))
        # A table or a published order says what the stream is, repeats and all. Folders do not.
        once = dataset.layout == folders.LAYOUT and not options.keeps("copies")
        index.cover(_wanted(config, resolved, dataset, learner), workdir.skipped, once)
        if not options.keeps("copies"):
            index.leave_out_test_copies(_taught_splits(config, resolved))
        index.save(workdir.images)
        rows = {split: index.good_rows(split) for split in rows}
        if not (resuming or options.keeps("conflicts")):
            index.with_two_labels()  # a few stay, as the stream's own noise
        features: Features = index.features()
        if learner.inputs == "features":
            features.origin, seconds = origin_of(config.backbone, backbone), extractor.seconds
        skipped = len(index.skipped())
    else:
        features = source
        if not resuming and not config.tuning:  # which must not read the test rows
            _warn_of_outliers(dataset)
        if not options.keeps("copies"):
            rows["test"], notes = leaks.without_copied_rows(dataset)
            for note in notes:
                logging.warning("%s", note)
    if not len(rows["train"]):
        raise InputError(f"Every train image is missing or broken. See {workdir.skipped}.")

    by_split = {split: RowStream(dataset, rows[split]) for split in rows}
    fed = Inputs(by_split, features, backbone_seconds=seconds, skipped=skipped)
    if learner.inputs == "images":
        assert isinstance(source, Images) and fed.hashes is not None
        prepare_picture = picture_preparation(config, resolved, learner)
        fed.load_with(picture_loader(source, fed.hashes, prepare_picture))
    elif adapts:
        assert isinstance(backbone, NetworkBackbone)
        if config.adapt == "doubling":
            fed.photo_bytes = 3 * backbone.preprocessing.resolution**2
        if progress and not progress.is_adapting:
            adapted = backbone.with_adapter(workdir.read_adapter(resolved.adapter))
            fed.use_backbone(adapted, config.cache_dir)
            fed.use_stored_embedder(workdir)
    elif resuming:
        fed.use_stored_embedder(workdir)
    else:
        fed.embedder_seconds = fed.fit_embedder(config, resolved.embedder, workdir)
    return fed


def _warn_of_outliers(dataset: Dataset) -> None:
    lines = describe_outliers(dataset)
    for line in lines[:_OUTLIERS_NAMED]:
        logging.warning("%s. Correct or remove the row.", line)
    if len(lines) > _OUTLIERS_NAMED:
        logging.warning("%d rows are so in all. `ocl-jax inspect` names more.", len(lines))


def _taught_splits(config: ConfigDict, resolved: Resolved) -> tuple[Split, ...]:
    """Return what some method would learn from, so that all are tested on the same rows."""
    fits = resolved.embedder != "none" or config.adapt != "none"
    return ("pretrain", "train") if fits else ("train",)


def _wanted(
    config: ConfigDict, resolved: Resolved, dataset: Dataset, learner: Learner
) -> dict[Split, int]:
    """Return how many rows of each split need their features."""
    wanted = {split: len(rows) for split, rows in dataset.splits.items()}
    if config.limit and config.protocol == "online":
        wanted["train"] = config.limit + resolved.shift
    if data_options(config).keeps("copies"):
        fits = resolved.embedder != "none" and learner.inputs == "features"
        fits |= plan.adapts(config, learner)
    else:  # test copies are looked for in the pretrain split too
        fits = "pretrain" in _taught_splits(config, resolved)
    if config.remember != "all":
        wanted |= {"pretrain": wanted["pretrain"] if fits else 0, "validation": 0}
    return wanted


def _fit(
    config: ConfigDict, kind: str, features: Features, rows: np.ndarray, labels: np.ndarray
) -> Embedder:
    if kind == "none":
        return Embedder(features.width)
    arguments = {**config.embedder, "kind": kind, "seed": config.seed}
    return fit_embedder(lambda places: features.read(rows[places]), labels, **arguments)
