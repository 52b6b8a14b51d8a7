"""`Classifier`: a backbone, an embedder and a memory, and everything that can be done with them.

Its store, pictures and encoder are private. The commands and the server call its methods.
"""

from __future__ import annotations  # or `help` would spell out ArrayLike in full

import collections
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from absl import logging
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from tqdm import tqdm

from data_pipelines.base.errors import InputError, whole_number
from data_pipelines.stream import Dataset, Features
from ocl_jax.classifier import (
    creation,
    datasets,
    lookup,
    migration,
    pictures,
    predictions,
    selection,
    teaching,
)
from ocl_jax.classifier.audit import MIN_DOUBT, Suspect, find_suspects
from ocl_jax.classifier.batches import Encoded, Prepared
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.classifier.picture_finder import PictureFinder, source_of
from ocl_jax.classifier.picture_store import PictureStore
from ocl_jax.classifier.pictures import Pictures
from ocl_jax.classifier.predictions import Prediction, Sample
from ocl_jax.config import data_options
from ocl_jax.distributed import interrupts
from ocl_jax.features import feature_cache
from ocl_jax.learners.knn.base import Directory, as_path
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.vocabulary import Label
from ocl_jax.workdir.journal import SafePoints
from ocl_jax.workdir.workdir import Workdir


class NotSavedError(Exception):
    """Changes could not be saved, and were undone. Its `__cause__` says why."""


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
        place = Workdir.open(os.fspath(workdir))
        creation.refuse_unless_classifier(place)
        self._store = Store.open(place.path, creation.RANKERS, read_only)
        self._encoder = Encoder.read(place)
        self._pictures = PictureStore(self._store)
        self._finder = PictureFinder(self._store, self._encoder.setup, self._pictures)

    # Opening.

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
        config = creation.new_config(
            workdir=directory, backbone=backbone, resolution=resolution, method=method
        )
        encoder = creation.create(config, keep_pictures)
        classifier = cls(directory)
        classifier._encoder.backbone = encoder.backbone  # so that it is not loaded twice
        return classifier

    @classmethod
    def load(cls, workdir: Directory, read_only: bool = False) -> Self:
        """Open the last checkpoint in `workdir`. `read_only` works while another writes."""
        return cls(workdir, read_only)

    @classmethod
    def open_or_create(
        cls,
        config: ConfigDict,
        chosen: dict[str, Any],
        keep_pictures: bool = False,
        dataset: Dataset | None = None,
    ) -> Self:
        """Open the classifier in the work directory of `config`, making it if there is none.

        Args:
            config: Describes a new one.
            chosen: The settings that the user named, which an existing one must have.
            keep_pictures: Whether a new one keeps its pictures.
            dataset: If it holds features, a new one takes such rows instead of pictures.
        """
        workdir = Workdir.open(config.workdir)
        if not workdir.checkpoints.newest():
            config.method = chosen.get("method", creation.DEFAULT_METHOD)
            features = dataset.inputs if dataset and isinstance(dataset.inputs, Features) else None
            creation.create(config, keep_pictures, features)
            logging.info("Started a new classifier in %s.", workdir.path)
        classifier = cls(workdir.path)
        classifier.refuse_other_settings(chosen)
        return classifier

    def refuse_other_settings(self, chosen: dict[str, Any]) -> None:
        """Raise `InputError` unless the classifier was made with these `chosen` config values."""
        creation.refuse_other_settings(self._encoder.setup, chosen)

    # What it holds.

    def __len__(self) -> int:
        """Count the samples that were learned and not forgotten."""
        return len(self._store)

    @property
    def takes_images(self) -> bool:
        """Whether its inputs are pictures, and not rows of features."""
        return self._encoder.takes_images

    @property
    def keeps_pictures(self) -> bool:
        """Whether it stores each picture that it is taught."""
        return self._pictures.folder is not None

    @property
    def read_only(self) -> bool:
        """Whether changes cannot be saved in place."""
        return not self._store.directory or self._store.directory.read_only

    @property
    def checkpoint(self) -> int:
        """The number of the last save that it includes."""
        with self._store.reading() as snapshot:
            return snapshot.checkpoint

    @property
    def score(self) -> teaching.Score:
        """How often a new picture was predicted rightly, just before `learn` took it."""
        with self._store.reading() as snapshot:
            return teaching.Score.of(snapshot)

    @property
    def accuracy(self) -> float | None:
        """The share of new pictures that were predicted rightly just before `learn` took them."""
        return self.score.accuracy

    def classes(self) -> dict[Label, int]:
        """Return the number of samples for each label that has any, in the labels' order."""
        with self._store.reading() as snapshot:
            sizes = zip(snapshot.vocabulary.names, snapshot.class_sizes().tolist(), strict=True)
        return {label: size for label, size in sorted(sizes) if size}

    def absent_classes(self) -> list[Label]:
        """Return the classes of a run's data of which no sample has reached the memory."""
        is_of_a_run = bool(self._encoder.setup.data)
        with self._store.reading() as snapshot:
            return lookup.classes_never_learned(snapshot) if is_of_a_run else []

    def samples(self, label: Label | None = None, newest: int = 0) -> list[Sample]:
        """Return the `id`, `label` and `path` of the samples, oldest first.

        Args:
            label: Only those of this class.
            newest: Only so many of the newest; 0 is all.
        """
        with self._store.reading() as snapshot:
            ids = predictions.living_ids(snapshot, label)
            return predictions.samples_of(snapshot, ids[-newest:] if newest else ids)

    def thumbnail(self, sample: int, side: int) -> bytes | None:
        """Return a JPEG of at most `side` pixels of a sample, or None if it has no picture."""
        picture = self._finder.picture_of(sample)
        return None if picture is None else pictures.thumbnail(picture, side)

    def parse_label(self, text: str, must_exist: bool = False) -> Label:
        """Return the label that a user means by `text`: a known one, or else a tidied new one."""
        with self._store.reading() as snapshot:
            return lookup.parse_label(snapshot.vocabulary, text, must_exist)

    def ids_of_paths(self, paths: Sequence[str]) -> list[int]:
        """Return the living samples that have these `paths`, or the content of those files."""
        with self._store.reading() as snapshot:
            return lookup.ids_of_paths(snapshot, paths).tolist()

    # Predicting.

    def predict(self, images: Pictures) -> np.ndarray:
        """Return one label for each of the `images`; None while the memory is empty."""
        encoded = self._encoder(images)
        with self._store.reading() as snapshot:
            if not snapshot.vocabulary.names:
                return np.full(len(encoded.hashes), None)
            return snapshot.predict(encoded.embeddings, encoded.hashes, horizon=None)

    def explain(self, images: Pictures | Prepared, neighbours: int = 3) -> list[Prediction]:
        """Return a `Prediction` for each of the `images`, with that many `neighbours`."""
        shown = whole_number("neighbours", neighbours, 1)
        encoded = self._encoder(images)
        with self._store.reading() as snapshot:
            return predictions.explain(snapshot, encoded.embeddings, encoded.hashes, shown)

    def prepare(self, files: Sequence[tuple[str, bytes]]) -> Prepared:
        """Decode and resize image `files`, each a name for messages and its bytes.

        `explain` and `encode` take the result, so a server can decode in other threads.
        """
        return self._encoder.prepare(files)

    def encode(self, images: Pictures | Prepared) -> Encoded:
        """Run the backbone on `images`. `teach` takes the result, and then has little to do."""
        return self._encoder(images)

    def predict_dataset(self, config: ConfigDict) -> Iterator[datasets.Answer]:
        """Yield an answer for each row of the data of `config`, through the feature cache."""
        return datasets.predict(self._store, self._encoder, config)

    def worth_labelling(self, config: ConfigDict, count: int) -> list[datasets.Answer]:
        """Return the `count` rows of the data of `config` whose labels would teach the most."""
        untaught = [
            answer
            for answer in self.predict_dataset(config)
            if answer.prediction and not answer.is_taught
        ]
        if not untaught:
            raise InputError(f"Every row of {config.data} is taught already, or broken.")
        embeddings = np.array([answer.embedding for answer in untaught])
        predicted = [answer.prediction for answer in untaught if answer.prediction]
        places = selection.worth_labelling(self._store, embeddings, predicted, count)
        return [untaught[place] for place in places]

    def audit(self, min_doubt: float | None = None, newest: int = 0) -> list[Suspect]:
        """Return the samples whose labels are probably wrong, the most doubtful first.

        Args:
            min_doubt: The least doubt to list, from 0 to 1; by default 0.9.
            newest: Judge only so many of the newest samples; 0 is all.
        """
        return find_suspects(self._store, MIN_DOUBT if min_doubt is None else min_doubt, newest)

    # Changing.

    def learn(self, images: Pictures, labels: ArrayLike) -> np.ndarray:
        """Learn the `images`, and return their ids. A known one keeps its id and takes the label.

        Args:
            images: Each new one is scored first, for `accuracy`.
            labels: Of old classes or new: one for all, or one each.
        """
        return self.teach(self.encode(images), labels).ids

    def teach(self, encoded: Encoded, labels: ArrayLike) -> teaching.Taught:
        """Learn what `encode` returned, and tell of each sample whether it was new."""
        return teaching.teach(self._store, self._pictures, encoded, labels)

    def learn_dataset(self, dataset: Dataset, config: ConfigDict) -> collections.Counter[str]:
        """Learn the `dataset` of `config` and save; count the new, corrected, known and broken.

        What is known is skipped, so repeating the call resumes it.
        """
        self._store.check_writable()
        with self._store.reading() as snapshot:
            classes = lookup.like_known_labels(snapshot.vocabulary, dataset.classes)
        lessons = datasets.Lessons(self._encoder, dataset, classes, config, source_of(config))
        counts = collections.Counter(broken=lessons.broken, known=lessons.repeated)
        with self._long_job("learn", len(lessons), config) as did:
            for encoded, truth in lessons:
                counts.update(self.teach(encoded, truth).outcomes)
                did(len(truth))
        return counts

    def relabel(self, ids: ArrayLike, label: Label) -> None:
        """Give the samples with these `ids` another `label`, old or new. They keep their ids."""
        self._store.relabel(ids, label)

    def rename(self, old: Label, new: Label) -> None:
        """Call the class `old` by the name `new`. If there is such a class, the two are merged."""
        self._store.rename(old, new)

    def forget(self, ids: ArrayLike) -> None:
        """Remove the samples with these `ids` from every later prediction.

        `save(compact=True)` erases them from disk.
        """
        self._store.forget(ids)

    def drop_cached_features(self, cache_dir: str = "") -> int:
        """Remove forgotten samples from the feature cache, and return how many rows went."""
        with self._store.reading() as snapshot:
            hashes = snapshot.log.forgotten_hashes()
        return feature_cache.drop_features(self._encoder.cache_dir(cache_dir), hashes)

    def keep_pictures(self) -> None:
        """Store each picture that is taught from now on."""
        self._pictures.begin()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the changes in the block one: after an exception, none has happened."""
        with self._store.transaction():
            yield

    def migrate(
        self, to: str, config: ConfigDict, chosen: dict[str, Any], keep_pictures: bool = False
    ) -> tuple[Classifier, list[Sample]]:
        """Teach every sample to a classifier with other settings. Repeating the call resumes it.

        Args:
            to: The new classifier's directory.
            config: Its `data`, if any, is another place to look for the pictures.
            chosen: The settings in which the new one differs.
            keep_pictures: Keep them in the new one, also if this one does not.

        Returns:
            The new classifier, and the samples that are left out because their pictures are gone.
        """
        if not self.takes_images:
            raise InputError(f"{config.workdir} holds features, which no backbone can embed again.")
        if config.data:
            self._finder.look_in(config.data, data_options(config))
        new = Classifier(migration.target_for(self._store, self._encoder.setup, to, chosen))
        new.refuse_other_settings(chosen)
        if keep_pictures or self.keeps_pictures:
            new.keep_pictures()
        ids = migration.distinct_samples(self._store)
        gone = []
        with new._long_job("migrate", len(ids), config) as did:
            teaching.note_sources(new._store, self._finder.sources())
            for block in migration.blocks(ids):
                unknown = migration.carry_labels(self._store, block, new._store)
                gone += new._learn_again(unknown, self._finder)
                did(len(block))
        return new, gone

    def _learn_again(self, samples: list[Sample], finder: PictureFinder) -> list[Sample]:
        """Learn another classifier's `samples`, and return those whose pictures are gone."""
        found = {}
        for sample in samples:
            if (picture := finder.picture_of(sample.id)) is not None:
                found[sample] = picture
        if found:
            encoded = self.encode(found.values())._replace(paths=[each.path for each in found])
            self.teach(encoded, [each.label for each in found])
        return [sample for sample in samples if sample not in found]

    # Saving.

    def save(
        self, directory: Directory | None = None, compact: bool = False, weights: bool = False
    ) -> None:
        """Save what is new, and erase the kept pictures of forgotten samples.

        Args:
            directory: An empty directory or an earlier copy, to copy to. None saves in place.
            compact: Also erase the vectors, hashes and paths of forgotten samples.
            weights: Store the backbone's weights too, so that opening needs no network.
        """

        def write_files(path: Path) -> None:
            target = Workdir(path)
            is_own = self._store.directory is not None and self._store.directory.path == path
            if not (is_own and target.config.exists() and target.embedder.exists()):
                self._encoder.write(target)
            if weights:
                self._encoder.write_weights(target)
            self._pictures.save(path)

        self._store.save(as_path(directory), compact, write_files)

    def apply_and_save(self, changes: Sequence[Callable[[], Any]]) -> list[Any]:
        """Make several users' `changes` on top of the last save, and save them all at once.

        No other thread sees a change before it is saved.

        Returns:
            What each change returned. One that raised `InputError` is undone, and gives the error.

        Raises:
            InputError: Another writer is at work.
            NotSavedError: Nothing has changed, because saving failed.
        """
        with self._store.lock:
            self.refresh()
            self._store.check_writable()
            try:
                results = [self._attempt(change) for change in changes]
                self._save_and_release()
            except Exception as error:
                self._store.revert()
                raise NotSavedError from error
        return results

    def refresh(self) -> None:
        """Take in what another writer has saved since this object was opened or refreshed."""
        self._store.refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Save any unsaved changes, also after an exception, and let other writers in."""
        self._save_and_release()

    def _save_and_release(self) -> None:
        with self._store.lock:
            if self._store.directory and not self._store.is_saved:
                self.save()
            self._store.save_and_release()

    def _attempt(self, change: Callable[[], Any]) -> Any:
        try:
            with self._store.transaction():
                return change()
        except InputError as error:
            return error

    @contextlib.contextmanager
    def _long_job(
        self, name: str, samples: int, config: ConfigDict
    ) -> Iterator[Callable[[int], None]]:
        """Show progress, and save now and then, on a signal, and at the end.

        Yields a function to call with the number of samples, each time that some are done.
        """
        with interrupts.deferred(), self, tqdm(desc=name, total=samples, unit=" samples") as bar:
            safe_point = SafePoints(self.save, config.checkpoint.every_seconds)

            def did(count: int) -> None:
                bar.update(count)
                safe_point()

            yield did
