"""A classifier that keeps learning: backbone, embedder and memory together."""

import os
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.errors import InputError
from ocl_jax.learners.frozen.acm import Vote
from ocl_jax.learners.frozen.hybrid.ranker import BlendRanker
from ocl_jax.learners.frozen.validation import checked_features, whole_number
from ocl_jax.learners.knn import interface
from ocl_jax.learners.knn.interface import Directory
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.version import Version
from ocl_jax.learners.knn.vocabulary import Label
from ocl_jax.runs.memories import creating, explaining, teaching
from ocl_jax.runs.memories.album import Album
from ocl_jax.runs.memories.encoder import Encoder
from ocl_jax.runs.memories.explaining import Neighbour, Prediction, Sample
from ocl_jax.runs.memories.pictures import Pictures
from ocl_jax.runs.records.workdir import Workdir

__all__ = ["RANKERS", "Classifier", "Neighbour", "Prediction"]

RANKERS = {"ACM": Vote, "Hybrid": BlendRanker}


class Classifier:
    """Predicts and learns pictures: paths, open files, bytes, PIL images or uint8 arrays.

    Each method takes one or many. If the data was features, it takes rows of such features instead.
    Threads may share one. A change that raises an exception has not happened.

    Args:
        workdir: The directory of a classifier, or of a run of `acm` or `hybrid`.
        read_only: Refuse every change.

    Examples:
        >>> import tempfile
        >>> dark, light = np.full((2, 8, 8, 3), [[[[20]]], [[[230]]]], np.uint8)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     with Classifier.create(folder, backbone="pixels", resolution=2) as classifier:
        ...         ids = classifier.learn([dark, light], "night")
        ...         classifier.relabel(ids[1], "day")
        ...     Classifier.load(folder).classes()
        {'day': 1, 'night': 1}
    """

    def __init__(self, workdir: Directory, read_only: bool = False) -> None:
        place = Workdir(os.fspath(workdir))
        if not (place.config.exists() or place.checkpoints.newest()):
            raise InputError(
                f"{place.path} holds no run or classifier. Check the path, or start one there with "
                "`ocl-jax learn`."
            )
        method = place.read_setup().config["method"]
        if method.rpartition(":")[2].lower() not in creating.METHODS:
            raise InputError(
                f"The run in {workdir} used {method}, which keeps no memory "
                "to predict from or teach. Run --method=acm or --method=hybrid."
            )
        self.store = Store.open(place.path, RANKERS, read_only)
        self.encoder, self.album = Encoder.read(place), Album(self.store)

    @classmethod
    def create(
        cls,
        directory: Directory,
        backbone: str = "resnet50",
        resolution: int = 0,
        method: str = "hybrid",
        keep_pictures: bool = False,
    ) -> Self:
        """Save an empty classifier, and open it.

        Args:
            directory: One that holds no run or classifier yet.
            backbone: A short name, a hub name, or a file or folder of weights.
            resolution: The side of the backbone's input in pixels; 0 is the weights' own.
            method: "hybrid" or "acm".
            keep_pictures: Store each taught picture, so that it can be shown and migrated.
        """
        config = creating.new_config(
            workdir=directory, backbone=backbone, resolution=resolution, method=method
        )
        encoder = creating.create(config, keep_pictures)
        classifier = cls(directory)
        classifier.encoder.backbone = encoder.backbone
        return classifier

    @classmethod
    def load(cls, workdir: Directory, read_only: bool = False) -> Self:
        """Open the last checkpoint in `workdir`. `read_only` works while another writes."""
        return cls(workdir, read_only)

    def predict(self, images: Pictures) -> np.ndarray:
        """Return one label for each of the `images`; None while the memory is empty."""
        encoded = self.encoder(images)
        rows = checked_features(encoded.embeddings, self.store.options.dim)

        def labels(version: Version) -> np.ndarray:
            if not version.vocabulary.names:
                return np.full(len(rows), None)
            return version.predict(rows, encoded.hashes, None)

        return self.store.read(labels)

    def explain(self, images: Pictures, neighbours: int = 3) -> list[Prediction]:
        """Return a `Prediction` for each of the `images`, with that many `neighbours`."""
        k, encoded = whole_number("neighbours", neighbours, 1), self.encoder(images)
        return explaining.explained(self.store, encoded.embeddings, encoded.hashes, k)

    def learn(self, images: Pictures, labels: ArrayLike) -> np.ndarray:
        """Learn the `images`, and return their ids. A known one keeps its id and takes the label.

        Args:
            images: Each new one is scored first, for `accuracy`.
            labels: Of old classes or new: one for all, or one each.
        """
        encoded = self.encoder(images)
        has_relative_paths = any(name and not os.path.isabs(name) for name in encoded.names)
        source = {"folder": os.getcwd()} if has_relative_paths else None
        return teaching.teach(self.store, self.album, encoded, labels, source).ids

    @property
    def accuracy(self) -> float | None:
        """The share of new pictures that were predicted rightly just before `learn` took them."""
        return self.store.read(teaching.Score.of).accuracy

    def classes(self) -> dict[Label, int]:
        """Return the number of samples for each label that has any, in the labels' order."""

        def sizes(version: Version) -> dict[Label, int]:
            counts = explaining.class_sizes(version).tolist()
            pairs = zip(version.vocabulary.names, counts, strict=True)
            return {label: count for label, count in sorted(pairs) if count}

        return self.store.read(sizes)

    def samples(self, label: Label | None = None) -> list[Sample]:
        """Return the `id`, `label` and `path` of every sample, or of those with this `label`."""
        return self.store.read(
            lambda version: explaining.described(version, explaining.living_ids(version, label))
        )

    def relabel(self, ids: ArrayLike, label: Label) -> None:
        """Give the samples with these `ids` another `label`, old or new. They keep their ids."""
        given = np.asarray(ids).ravel()
        if given.size and given.dtype.kind not in "iu":
            raise InputError(f"Ids must be whole numbers, not {given.dtype}.")
        self.store.relabel(given.astype(np.int64), label)

    def rename(self, old: Label, new: Label) -> None:
        """Call the class `old` by the name `new`. If there is such a class, the two are merged."""
        self.store.rename(old, new)

    def save(
        self, directory: Directory | None = None, compact: bool = False, weights: bool = False
    ) -> None:
        """Save what is new, and erase the kept pictures of forgotten samples.

        Args:
            directory: An empty directory or an earlier copy, to copy to. None saves in place.
            compact: Also erase the vectors, hashes and paths of forgotten samples.
            weights: Store the backbone's weights too, so that opening needs no network.
        """

        def write_beside(path: Path) -> None:
            target, own = Workdir(path), self.store.directory
            is_own = own and own.path == path
            if not (is_own and target.config.exists() and target.embedder.exists()):
                self.encoder.write(target)
            if weights:
                self.encoder.write_weights(target)
            self.album.save(path)

        self.store.save(interface.as_path(directory), compact, write_beside)

    def __exit__(self, *exception: object) -> None:
        """Save any unsaved changes, also after an exception, and let other writers in."""
        with self.store.lock:
            if self.store.directory and not self.store.read(lambda version: version.is_saved):
                self.save()
            self.store.close()

    forget, refresh = interface.forget, interface.refresh
    __len__, __enter__ = interface.length, interface.enter
