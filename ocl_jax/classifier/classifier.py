"""`Classifier`: a backbone, an embedder and a memory, and everything that can be done with them.

Its store, pictures and encoder are private. The commands and the server call its methods.
"""

from __future__ import annotations  # or `help` would spell out ArrayLike in full

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from absl import logging
from ml_collections import ConfigDict
from numpy.typing import ArrayLike
from tqdm import tqdm

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError, whole_number
from data_pipelines.io import urls
from data_pipelines.stream import Dataset
from ocl_jax.classifier import (
    adapting,
    auditing,
    creation,
    datasets,
    lookup,
    migration,
    pictures,
    predictions,
    readings,
    selection,
    teaching,
)
from ocl_jax.classifier.batches import Encoded, Prepared
from ocl_jax.classifier.encoder import SPARE, Encoder
from ocl_jax.classifier.importing import Import
from ocl_jax.classifier.picture_finder import PictureFinder
from ocl_jax.classifier.picture_store import PictureStore
from ocl_jax.classifier.pictures import Pictures
from ocl_jax.classifier.predictions import Prediction, Sample
from ocl_jax.classifier.readings import Readings
from ocl_jax.config import data_options, general_config
from ocl_jax.distributed import interrupts
from ocl_jax.features import feature_cache
from ocl_jax.learners.knn.base import Directory, as_path
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.vocabulary import Label, Vocabulary
from ocl_jax.storage import layout, mirror
from ocl_jax.storage.plain import State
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
        self._store.finish_erasure(self._drop_cached_features)
        if not read_only:
            self._pictures.sweep()

    # Opening.

    @classmethod
    def create(
        cls,
        directory: Directory,
        backbone: str = creation.BACKBONE,
        resolution: int = 0,
        method: str = "hybrid",
        keep_pictures: bool = False,
        crop: str = "whole",
        levels: str = "auto",
    ) -> Self:
        """Save an empty classifier, and open it.

        Args:
            directory: One that holds no run or classifier yet.
            backbone: A short name, a hub name, or a file or folder of weights.
            resolution: The side of the backbone's input in pixels; 0 is the weights' own.
            method: "hybrid" or "acm".
            keep_pictures: Store each taught picture, so that it can be shown and migrated.
            crop: "whole" squeezes all of a picture into the square; "centre" keeps its middle;
                "auto" does as the weights were trained.
            levels: The values of deep greyscale that become black and white, such as "0,4095".
        """
        chosen = {"backbone": backbone, "resolution": resolution, "method": method}
        chosen |= {"preprocessing.crop": crop, "dataset.levels": levels}
        encoder = creation.create(Workdir.open(directory), chosen, keep_pictures)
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
        directory: Directory,
        chosen: dict[str, Any],
        keep_pictures: bool = False,
        dataset: Dataset | None = None,
    ) -> Self:
        """Open the classifier in `directory`, making it if there is none.

        Args:
            directory: A path or a URL.
            chosen: By config key, the settings that the user named. An existing one must have them.
            keep_pictures: Whether a new one keeps its pictures.
            dataset: If it holds features, a new one takes such rows instead of pictures.
        """
        workdir = Workdir.open(directory)
        if not workdir.checkpoints.newest():
            lookup.check_new_labels(Vocabulary(), dataset.classes if dataset else [])
            creation.create(workdir, chosen, keep_pictures, dataset)
            logging.info("Started a new classifier in %s.", workdir.path)
        classifier = cls(workdir.path)
        classifier.refuse_other_settings(chosen)
        return classifier

    def refuse_other_settings(self, chosen: dict[str, Any]) -> None:
        """Raise `InputError` unless the classifier was made with these `chosen` config values."""
        creation.refuse_other_settings(self._encoder.setup, self._store.arguments(), chosen)

    def opened_again(self) -> Classifier:
        """Return a second object for the same directory. It shares only the backbone."""
        assert self._store.directory
        other = Classifier(self._store.directory.path, self.read_only)
        other._encoder = self._encoder
        return other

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

    @property
    def trial(self) -> adapting.Trial | None:
        """If `adapt` made it: the accuracy on held-out photos, `before` and `after`."""
        stored = self._encoder.setup.resolved.trial
        return adapting.Trial(**stored) if stored else None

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

    def samples(
        self, label: Label | None = None, newest: int = 0, before: int | None = None
    ) -> list[Sample]:
        """Return the `id`, `label` and `path` of the samples, oldest first.

        Args:
            label: Only those of this class.
            newest: Only so many of the newest; 0 is all.
            before: Only those with a smaller id.
        """
        with self._store.reading() as snapshot:
            ids = predictions.living_ids(snapshot, label)
            ids = ids if before is None else ids[ids < before]
            return predictions.samples_of(snapshot, ids[-newest:] if newest else ids)

    def labels_of(self, samples: ArrayLike | Encoded) -> list[Label | None]:
        """Return the labels of `samples`: ids, or encoded pictures. None is not in the memory."""
        with self._store.reading() as snapshot:
            if isinstance(samples, Encoded):
                ids = snapshot.memory.find_copies(samples.hashes)
            else:
                ids = self._store.checked_ids(samples)
            found = predictions.samples_or_none(snapshot, ids)
        return [each.label if each else None for each in found]

    def thumbnail(self, sample: int, side: int) -> bytes | None:
        """Return a JPEG of at most `side` pixels of a sample, or None if it has no picture."""
        picture = self._finder.picture_of(sample)
        return picture and pictures.thumbnail(picture, side, self._encoder.setup.rendering)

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
        encoded, unrelated = self._encoder(images), self._encoder.unrelated
        with self._store.reading() as snapshot:
            return predictions.explain(
                snapshot, encoded.embeddings, encoded.hashes, shown, unrelated
            )

    def prepare(self, files: Sequence[tuple[str, bytes]]) -> Prepared:
        """Decode and resize image `files`, each a name for messages and its bytes.

        `explain` and `encode` take the result, so a server can decode in other threads.
        """
        return self._encoder.prepare(files)

    def encode(self, images: Pictures | Prepared) -> Encoded:
        """Run the backbone on `images`. `teach` takes the result, and then has little to do."""
        return self._encoder(images)._replace(adapted_on=self._encoder.adapted_on)

    def predict_dataset(self, config: ConfigDict) -> Iterator[datasets.Answer]:
        """Yield an answer for each row of the data of `config`, through the feature cache."""
        return datasets.predict(self._store, self._encoder, config)

    def worth_labelling(self, config: ConfigDict, count: int) -> list[datasets.Answer]:
        """Return the `count` rows of the data of `config` whose labels would teach the most."""
        untaught = [
            answer
            for answer in self.predict_dataset(config)
            if answer.prediction and not answer.prediction.taught
        ]
        if not untaught:
            raise InputError(f"Every row of {config.data} is taught already, or broken.")
        embeddings = np.array([answer.embedding for answer in untaught])
        predicted = [answer.prediction for answer in untaught if answer.prediction]
        places = selection.worth_labelling(self._store, embeddings, predicted, count)
        return [untaught[place] for place in places]

    def audit(self, min_doubt: float | None = None) -> list[auditing.Suspect]:
        """Return the samples whose labels are probably wrong, the most doubtful first.

        Args:
            min_doubt: The least doubt to list, from 0 to 1; by default 0.9.
        """
        least = auditing.MIN_DOUBT if min_doubt is None else min_doubt
        return auditing.review(self._store, least).suspects

    def review(self, go_on: Callable[[], None] = lambda: None) -> auditing.Review:
        """Return what `audit` does, and each class's strength. `go_on` may raise to end it."""
        return auditing.review(self._store, auditing.MIN_DOUBT, go_on)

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
        labels = self._checked_labels(labels)
        with self.transaction(), self._store.reading() as before:
            record, first_new = Readings.of(before), len(before.log)
            taught = teaching.teach(self._store, self._pictures, encoded, labels)
            if len(new := np.unique(taught.ids[taught.ids >= first_new])):
                with self._store.reading() as after:
                    record = record.after(readings.BY_HAND, new, after.labels_of(new))
                self._store.set_metadata(**record.to_metadata())
            return taught

    def learn_dataset(
        self, dataset: Dataset, config: ConfigDict, overwrite: bool = False
    ) -> collections.Counter[str]:
        """Apply what has changed in the `dataset` of `config`, save, and score its test rows.

        Repeating the call resumes it. With `overwrite`, the dataset wins over earlier decisions.

        Returns:
            The counts of `Import` and of `Lessons.score`, and those of "broken" and "unclear" rows.
        """
        with self._store.transaction() as snapshot:  # which keeps other writers out meanwhile
            self._store.check_writable()
            classes = lookup.like_known_labels(snapshot.vocabulary, dataset.classes)
            lookup.check_new_labels(snapshot.vocabulary, classes)
            if not datasets.options_to_learn(config, self._encoder.setup).keeps("spellings"):
                lookup.refuse_lookalikes(snapshot.vocabulary, classes, config.data)
            absent = Readings.of(snapshot).absent(snapshot)
            unwanted = absent[:0] if overwrite else absent
            lessons = datasets.Lessons(self._encoder, dataset, classes, config, unwanted)
            self.note_cache(config.cache_dir)
        source = readings.digest(lessons.source["data"])
        job = Import(self._store, self._pictures, source, lessons.hashes, lessons.labels, overwrite)
        with self._long_job("learn", len(lessons.hashes), config) as did:
            for places in lessons.batches():
                job.apply(places, lessons.encode, lessons.picture_at)
                did(len(places))
            job.finish()
        job.counts.update(broken=lessons.broken, known=lessons.repeated, unclear=lessons.unclear)
        return job.counts + lessons.score(self._store)

    def relabel(self, ids: ArrayLike, label: Label) -> None:
        """Give the samples with these `ids` another `label`, old or new. They keep their ids."""
        self._store.relabel(ids, self._checked_labels(label))

    def confirm(self, ids: ArrayLike, is_right: bool = True) -> None:
        """Keep these samples out of `audit` while they keep their labels; or take that back."""
        auditing.confirm(self._store, self._store.checked_ids(ids), is_right)

    def rename(self, old: Label, new: Label) -> None:
        """Call the class `old` by the name `new`. If there is such a class, the two are merged."""
        old, meant = self._checked_labels(old), self._checked_labels(new)
        self._store.rename(old, new if meant == old else meant)  # it may only be spelled anew

    def forget(self, ids: ArrayLike) -> None:
        """Remove the samples with these `ids`, and their copies, from every later prediction.

        The next `save` erases them from the directory and from the feature cache. An adapter that
        was trained on them keeps a trace, until `adapt` makes a new classifier.
        """
        with self._store.transaction() as snapshot:
            given = self._store.checked_ids(ids)
            self._warn_of_trace(snapshot.log.hashes[given])
            self._store.forget(teaching.with_copies(snapshot.log, given))

    def drop_cached_features(self) -> None:
        """Remove evicted samples from the feature cache too, as saving does with forgotten ones."""
        with self._store.reading() as snapshot:
            self._drop_cached_features(snapshot.log.hashes_that_died_with(snapshot.log.forgotten))

    def note_cache(self, cache_dir: str) -> None:
        """Remember a feature cache that may hold its photos, so that forgetting reaches it."""
        if cache_dir and self.takes_images:
            teaching.note(self._store, "caches", [urls.lasting(cache_dir)])

    def keep_pictures(self) -> None:
        """Store each picture that is taught from now on."""
        if not self.takes_images:
            raise InputError("A classifier of features has no pictures to keep.")
        self._pictures.begin()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the changes in the block one: after an exception, none has happened."""
        try:
            with self._store.transaction():
                yield
        except BaseException:
            self._pictures.sweep()
            raise

    def migrate(
        self,
        to: str,
        config: ConfigDict,
        chosen: dict[str, Any],
        keep_pictures: bool = False,
        overwrite: bool = False,
        skip_missing: bool = False,
    ) -> tuple[Classifier, migration.Migrated]:
        """Teach every sample to a classifier with other settings; on a repeat, what has changed.

        Args:
            to: The new classifier's directory.
            config: Its `data`, if any, is another place to look for the pictures.
            chosen: The settings in which the new one differs.
            keep_pictures: Keep them in the new one, also if this one does not.
            overwrite: Let this one win over what was decided in the new one.
            skip_missing: Leave out the samples whose pictures are gone, instead of refusing.
        """
        job, target = self._migration(config, skip_missing), Workdir.open(to)
        if not job.is_begun_in(target):
            own = self._encoder
            descent = creation.Descent(job.origin, own, "backbone" not in chosen, own.adapter)
            creation.create(target, migration.carried_over(own.setup, chosen), descent=descent)
        new = Classifier(target.path)
        new.refuse_other_settings(chosen)
        if keep_pictures or self.keeps_pictures:
            new.keep_pictures()
        return new, new._take_in(job, config, overwrite)

    def adapt(self, to: Directory, data: str = "", skip_missing: bool = False) -> Classifier:
        """Return a new classifier whose backbone is adapted to the photos of this one.

        It stays frozen unless held-out photos gain; see `trial`. This one is not changed, and may
        be used meanwhile. Repeating the call resumes it, or carries over what has changed since.

        Args:
            to: The new classifier's directory.
            data: Where the photos are now, if they have moved.
            skip_missing: Leave out the samples whose pictures are gone, instead of refusing.
        """
        config = general_config()
        config.data = os.fspath(data)
        new, (_, left_out) = self.adapt_as(to, config, skip_missing)
        logging.info("%s", new.trial)
        if left_out:
            logging.warning("%d samples are left out, as their pictures are gone.", len(left_out))
        return new

    def adapt_as(
        self, to: Directory, config: ConfigDict, skip_missing: bool
    ) -> tuple[Classifier, migration.Migrated]:
        """Do `adapt` as the command does, with the arguments and the result of `migrate`."""
        job, target = self._migration(config, skip_missing), Workdir.open(to)
        if job.is_begun_in(target):
            logging.warning(
                "%s is there already, so only changes are carried over. To train anew, adapt into "
                "a new directory.",
                to,
            )
        else:
            adapting.create(job, self._encoder, target, config.checkpoint.every_seconds)
        new = Classifier(target.path)
        if not new.trial:
            raise InputError(f"{to} was made by `migrate`. Give --to a new directory.")
        atomic.remove(target.path / layout.ADAPTING)
        if self.keeps_pictures:
            new.keep_pictures()
        # The first pass is long. The second takes in what this one was told during the first.
        counts = new._take_in(job.again(), config).counts
        latest = new._take_in(job.again(), config)
        with new._store.reading() as snapshot:
            new._warn_of_trace(Readings.of(snapshot).absent(snapshot))
        return new, latest._replace(counts=latest.counts + counts)

    def _migration(self, config: ConfigDict, skip_missing: bool) -> migration.Migration:
        if not self.takes_images:
            raise InputError(
                "This classifier holds features, and no pictures that a backbone could embed again."
            )
        if config.data:
            self._finder.look_in(config.data, data_options(config))
        return migration.Migration(self._store, self._finder, skip_missing)

    def _take_in(
        self, job: migration.Migration, config: ConfigDict, overwrite: bool = False
    ) -> migration.Migrated:
        with self._long_job("migrate", len(job), config) as did:
            return job.apply(self._store, self._pictures, self.encode, overwrite, did)

    # Saving.

    def save(
        self, directory: Directory | None = None, compact: bool = False, weights: bool = False
    ) -> None:
        """Save what is new, and then erase what is forgotten.

        Args:
            directory: An empty directory or an earlier copy, to copy to. None saves in place.
            compact: Also win back the space that forgotten samples took.
            weights: Store the backbone's weights too, so that opening needs no network.
        """
        self._save(as_path(directory), compact, weights, on_commit=lambda: None)

    def apply_and_save(
        self, changes: Sequence[Callable[[Classifier], Any]], on_commit: Callable[[], None]
    ) -> list[Any]:
        """Make several users' `changes` on top of the last save, and save them all at once.

        Args:
            changes: Each is called with this classifier.
            on_commit: Is called if a forgetting is saved, before its slow erasure.

        Returns:
            What each change returned. One that raised `InputError` is undone, and gives the error.

        Raises:
            InputError: Another writer is at work.
            NotSavedError: Saving failed, and the classifier is as it was last saved.
        """
        with self._store.lock:
            self.refresh()
            self._store.check_writable()
            try:
                with self._store.transaction():
                    results = [self._attempt(change) for change in changes]
                self._save_and_release(on_commit)
            except Exception as error:
                self.revert()
                raise NotSavedError from error
        return results

    def revert(self) -> None:
        """Drop the unsaved changes, as after a save that failed."""
        self._store.revert()
        self._pictures.sweep()

    def refresh(self) -> None:
        """Take in what another writer has saved since this object was opened or refreshed."""
        own, setup = self._store.directory, self._encoder.setup
        if setup.config["adapt"] != "none" and own and own.checkpoints.newest() != self.checkpoint:
            creation.refuse_while_adapting(Workdir(own.path), setup)
        self._store.refresh()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Save any unsaved changes, also after an exception, and let other writers in."""
        self._save_and_release()

    def _save_and_release(self, on_commit: Callable[[], None] = lambda: None) -> None:
        with self._store.lock:
            if self._store.directory and not self._store.is_saved:
                self._save(None, compact=False, weights=False, on_commit=on_commit)
            self._store.release()

    def _save(
        self, path: Path | None, compact: bool, weights: bool, on_commit: Callable[[], None]
    ) -> None:
        def erase_elsewhere(hashes: np.ndarray) -> None:
            on_commit()
            self._drop_cached_features(hashes)

        own = self._store.directory
        had_report = own is not None and (own.path / layout.REPORT).exists()
        write_files = functools.partial(self._write_files, weights=weights)
        self._store.save(path, compact, write_files, erase_elsewhere)
        if own and had_report and not (own.path / layout.REPORT).exists():  # it showed a photo
            from ocl_jax.report import page

            page.write_report([own.path], own.path)
            mirror.lock_and_publish(own.path)

    def _write_files(self, path: Path, weights: bool) -> State:
        """Write in `path` what goes with the memory, and return what its metadata gains."""
        target = Workdir(path)
        is_own = self._store.directory is not None and self._store.directory.path == path
        with self._store.reading() as snapshot:
            metadata = Readings.of(snapshot).of_living(snapshot).to_metadata()
            metadata |= auditing.confirmed_of_living(snapshot)
            if not (is_own and target.config.exists() and target.embedder.exists()):
                self._encoder.write(target)
            if not (is_own and SPARE in snapshot.metadata):
                metadata |= self._encoder.spare_copy(target)
            if weights:
                self._encoder.write_weights(target)
            return metadata | self._pictures.save(path, snapshot)

    def _drop_cached_features(self, hashes: np.ndarray) -> None:
        """Remove photos from every feature cache that this classifier is known to have used."""
        if not (self.takes_images and len(hashes)):
            return
        with self._store.reading() as snapshot:
            noted = snapshot.metadata.get("caches", [])
        for cache_dir in {"", self._encoder.cache_dir(""), *noted}:
            feature_cache.drop_features(cache_dir, hashes)

    def _warn_of_trace(self, forgotten: np.ndarray) -> None:
        if seen := int(np.isin(self._encoder.adapted_on, forgotten).sum()):
            logging.warning(
                "The adapter was trained on %d of the forgotten photos, and keeps a trace of them. "
                "To remove it, adapt this classifier into a new directory, and delete this one.",
                seen,
            )

    def _checked_labels(self, labels: Any) -> Any:
        """Return one label or many, each spelled as the known class is that it means."""
        with self._store.reading() as snapshot:
            lookup.check_new_labels(snapshot.vocabulary, labels)
            return lookup.respelled(snapshot.vocabulary, labels)

    def _attempt(self, change: Callable[[Classifier], Any]) -> Any:
        try:
            with self.transaction():
                return change(self)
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
            safe_point = interrupts.SafePoints(self.save, config.checkpoint.every_seconds)

            def did(count: int) -> None:
                bar.update(count)
                safe_point()

            try:
                yield did
            except BaseException:
                self._pictures.sweep()
                raise
