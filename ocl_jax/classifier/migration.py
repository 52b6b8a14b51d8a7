"""The parts of `Classifier.migrate`, which teaches a classifier's samples afresh to a new one."""

import collections
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.classifier import auditing, creation, readings, teaching
from ocl_jax.classifier.batches import Encoded
from ocl_jax.classifier.importing import Import
from ocl_jax.classifier.picture_finder import PictureFinder
from ocl_jax.classifier.picture_store import PictureStore
from ocl_jax.classifier.predictions import Sample, samples_of
from ocl_jax.classifier.readings import Readings
from ocl_jax.config import leaves
from ocl_jax.learners.knn import erasure
from ocl_jax.learners.knn.base import CONFIG_KEYS
from ocl_jax.learners.knn.store import Store
from ocl_jax.workdir.setup import Setup
from ocl_jax.workdir.workdir import Workdir

_BLOCK = 64  # files in RAM at a time


class Migrated(NamedTuple):
    """What a migration did."""

    counts: collections.Counter[str]  # as in `Import`, and "forgotten"
    left_out: list[Sample]  # of the source, since their pictures are gone


class Migration:
    """The samples that the memory `old` holds now, whose pictures the `finder` finds.

    Args:
        old: The memory that is migrated.
        finder: Its own.
        skip_missing: Leave out a sample whose picture is gone. Otherwise that is refused.
    """

    def __init__(self, old: Store, finder: PictureFinder, skip_missing: bool) -> None:
        self._old, self._finder, self._skip_missing = old, finder, skip_missing
        self._has_picture: dict[int, bool] = {}
        with old.reading() as snapshot:
            living = snapshot.log.living(0)
            self._ids = living[teaching.last_of_each(snapshot.log.hashes[living])]
            self._hashes = snapshot.log.hashes[self._ids]
            self._samples = samples_of(snapshot, self._ids)
            self._is_confirmed = auditing.is_confirmed(snapshot, self._ids)
            self._length = len(snapshot.log)

    def __len__(self) -> int:
        return len(self._ids)

    def target(self, setup: Setup, place: str, chosen: dict[str, Any]) -> Path:
        """Return the folder of the classifier at `place`, first creating it if it is new.

        Args:
            setup: The settings of the old one, which the new one takes over.
            place: A new directory, or that of an earlier migration of this memory.
            chosen: The settings in which the new one differs.
        """
        assert self._old.directory
        origin = str(self._old.directory.path)
        target = Workdir.open(place)
        if not target.checkpoints.newest():
            self._lacking_pictures(np.ones(len(self), bool))
            creation.create(target, _carried_over(setup, chosen) | chosen, migrated_from=origin)
        if target.read_setup().resolved.migrated_from != origin:
            raise InputError(f"{target.path} holds another classifier. Give --to a new directory.")
        return target.path

    def apply(
        self,
        new: Store,
        pictures: PictureStore,
        encode: Callable[[list[Any]], Encoded],
        overwrite: bool,
        did: Callable[[int], None],
    ) -> Migrated:
        """Bring the memory `new`, with its `pictures`, up to date.

        Args:
            new: That of the target.
            pictures: Its pictures.
            encode: Its encoder.
            overwrite: As in `Import`.
            did: Is called with the number of samples, each time that some are done.
        """
        with new.reading() as snapshot:
            record = Readings.of(snapshot)
        samples_read = self._length if record.samples_migrated is None else record.samples_migrated
        labels = np.array([sample.label for sample in self._samples], object)
        is_fresh = self._ids >= samples_read
        job = Import(new, pictures, readings.MIGRATION, self._hashes, labels, overwrite, is_fresh)
        is_gone = self._lacking_pictures(job.is_wanted)

        teaching.note(new, "sources", self._finder.sources())
        before = len(new)
        self._carry_decisions(new, samples_read, 0 if overwrite else record.forgettings_migrated)
        job.counts["forgotten"] = before - len(new)

        def encoded(places: np.ndarray) -> Encoded:
            paths = [self._samples[place].path for place in places]
            # A kept picture lacks its metadata, so its bytes no longer give the sample's hash.
            found = encode(list(self._pictures_at(places)))
            return found._replace(hashes=self._hashes[places], paths=paths)

        for start in range(0, len(self), _BLOCK):
            block = np.arange(start, min(start + _BLOCK, len(self)))
            with new.transaction():
                job.apply(block[~is_gone[block]], encoded, self._picture_at)
                _note_progress(new, int(self._ids[block[-1]]) + 1)
            did(len(block))
        job.finish()
        self._carry_confirmations(new, labels)
        return Migrated(job.counts, [self._samples[place] for place in np.flatnonzero(is_gone)])

    def _carry_decisions(self, new: Store, samples_read: int, forgettings_read: int) -> None:
        """Forget what the old one has forgotten since, and pass on what `learn` must not undo."""
        with self._old.reading() as old, new.transaction() as target:
            requested, theirs = erasure.requested(old), Readings.of(old)
            lately = old.log.hashes_that_died_with(requested[forgettings_read:])
            new.forget(np.flatnonzero(np.isin(target.log.hashes, lately) & target.log.alive))
            marks = np.union1d(old.log.hashes[requested], theirs.marks)
            record = Readings.of(target)._replace(
                marks=np.setdiff1d(marks, np.append(self._hashes, np.uint64(0))),
                renamed=[list(pair) for pair in theirs.present_names(old).items()],
                names_inherited=theirs.names_read(),
                samples_migrated=samples_read,
                forgettings_migrated=len(requested),
            )
            new.set_metadata(**record.to_metadata())
            teaching.note(new, "caches", old.metadata.get("caches", []))

    def _carry_confirmations(self, new: Store, labels: np.ndarray) -> None:
        with new.transaction() as target:
            ids = target.memory.find_copies(self._hashes[self._is_confirmed])
            ids, labels = ids[ids >= 0], labels[self._is_confirmed][ids >= 0]
            if len(ids := ids[target.labels_of(ids) == labels]):
                auditing.confirm(new, ids, is_right=True)

    def _lacking_pictures(self, is_wanted: np.ndarray) -> np.ndarray:
        """Tell which of the wanted samples have no picture, if those may be left out."""
        is_gone = np.zeros(len(self), bool)
        for place in np.flatnonzero(is_wanted).tolist():
            if place not in self._has_picture:
                self._has_picture[place] = self._picture_at(place) is not None
            is_gone[place] = not self._has_picture[place]
        if is_gone.any() and not self._skip_missing:
            first = self._samples[is_gone.argmax()]
            raise InputError(
                f"The pictures of {is_gone.sum():,} samples are gone or changed, such as id "
                f"{first.id} ({first.label!r}, {first.path!r}), so nothing was migrated. If they "
                "have moved, add --data=FOLDER. To go on without them, add --skip_missing."
            )
        return is_gone

    def _picture_at(self, place: int) -> bytes | None:
        return self._finder.picture_of(int(self._ids[place]))

    def _pictures_at(self, places: np.ndarray) -> Iterator[bytes]:
        for place in places.tolist():
            if (picture := self._picture_at(place)) is None:
                raise InputError(
                    f"Sample {self._ids[place]} has gone meanwhile. Repeat the command."
                )
            yield picture


def _note_progress(new: Store, samples_read: int) -> None:
    with new.reading() as snapshot:
        record = Readings.of(snapshot)
    if samples_read > (record.samples_migrated or 0):
        new.set_metadata(**record._replace(samples_migrated=samples_read).to_metadata())


def _carried_over(setup: Setup, chosen: dict[str, Any]) -> dict[str, Any]:
    """Return the old settings, but for those that belong to a method or backbone that changes."""
    method = creation.method_of(setup)
    keys = {"cache_dir", *CONFIG_KEYS}
    if chosen.get("method", method) != method:
        keys.remove("k")
    if "backbone" not in chosen:
        keys.update(creation.BACKBONE_KEYS)
    if "backbone" in chosen or setup.data:  # a run's scaler is for its stream
        keys.remove("scale")
    return {"method": method} | dict(leaves({key: setup.config[key] for key in keys}))
