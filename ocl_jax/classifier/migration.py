"""The parts of `Classifier.migrate`, which teaches a classifier's samples afresh to a new one."""

import collections
import functools
from collections.abc import Callable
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

    Attributes:
        origin: The old memory's directory.
        length: The number of ids that it has given out.
        hashes: Of its samples, each once. A place is an index into this.
        codes: Their classes.
    """

    def __init__(self, old: Store, finder: PictureFinder, skip_missing: bool) -> None:
        self._old, self._finder, self._skip_missing = old, finder, skip_missing
        assert old.directory
        self.origin = str(old.directory.path)
        self._has_picture: dict[int, bool] = {}
        with old.reading() as snapshot:
            living = snapshot.log.living(0)
            self._ids = living[teaching.last_of_each(snapshot.log.hashes[living])]
            self.hashes = snapshot.log.hashes[self._ids]
            self.codes = snapshot.log.labels[self._ids]
            self._samples = samples_of(snapshot, self._ids)
            self._is_confirmed = auditing.is_confirmed(snapshot, self._ids)
            self.length = len(snapshot.log)

    def __len__(self) -> int:
        return len(self._ids)

    def again(self) -> "Migration":
        """Return the migration of what the old memory holds by now."""
        self._old.refresh()
        return Migration(self._old, self._finder, self._skip_missing)

    def is_begun_in(self, target: Workdir) -> bool:
        """Tell whether `target` holds an earlier migration of this memory. Else it must be new."""
        if not target.checkpoints.newest():
            creation.refuse_if_used(target)
            self._lacking_pictures(np.ones(len(self), bool))
            return False
        if target.read_setup().resolved.migrated_from != self.origin:
            raise InputError(f"{target.path} holds another classifier. Give --to a new directory.")
        return True

    def places_with_pictures(self, below: int) -> np.ndarray:
        """Return the places of the samples that have a picture, and an id `below` this."""
        is_wanted = self._ids < below
        return np.flatnonzero(is_wanted & ~self._lacking_pictures(is_wanted))

    def picture_at(self, place: int) -> bytes | None:
        """Return the picture of the sample at a `place`, if it can be found."""
        return self._finder.picture_of(int(self._ids[place]))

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
        samples_read = self.length if record.samples_migrated is None else record.samples_migrated
        labels = np.array([sample.label for sample in self._samples], object)
        is_fresh = self._ids >= samples_read
        job = Import(new, pictures, readings.MIGRATION, self.hashes, labels, overwrite, is_fresh)
        is_gone = self._lacking_pictures(job.is_wanted)

        teaching.note(new, "sources", self._finder.sources())
        before = len(new)
        self._carry_decisions(new, samples_read, 0 if overwrite else record.forgettings_migrated)
        job.counts["forgotten"] = before - len(new)

        def encoded(files: dict[int, bytes], places: np.ndarray) -> Encoded:
            paths = [self._samples[place].path for place in places]
            # A kept picture lacks its metadata, so its bytes no longer give the sample's hash.
            found = encode([files[place] for place in places])
            return found._replace(hashes=self.hashes[places], paths=paths)

        for start in range(0, len(self), _BLOCK):
            block = np.arange(start, min(start + _BLOCK, len(self)))
            files = self._pictures_at(block[job.is_wanted[block] & ~is_gone[block]])
            places = block[~job.is_wanted[block] | np.isin(block, list(files))]
            with new.transaction():
                job.apply(places, functools.partial(encoded, files), self.picture_at)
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
                marks=np.setdiff1d(marks, np.append(self.hashes, np.uint64(0))),
                renamed=[list(pair) for pair in theirs.present_names(old).items()],
                names_inherited=theirs.names_read(),
                samples_migrated=samples_read,
                forgettings_migrated=len(requested),
            )
            new.set_metadata(**record.to_metadata())
            teaching.note(new, "caches", old.metadata.get("caches", []))

    def _carry_confirmations(self, new: Store, labels: np.ndarray) -> None:
        with new.transaction() as target:
            ids = target.memory.find_copies(self.hashes[self._is_confirmed])
            ids, labels = ids[ids >= 0], labels[self._is_confirmed][ids >= 0]
            if len(ids := ids[target.labels_of(ids) == labels]):
                auditing.confirm(new, ids, is_right=True)

    def _lacking_pictures(self, is_wanted: np.ndarray) -> np.ndarray:
        """Tell which of the wanted samples have no picture, if those may be left out."""
        is_gone = np.zeros(len(self), bool)
        for place in np.flatnonzero(is_wanted).tolist():
            if place not in self._has_picture:
                self._has_picture[place] = bool(self.picture_at(place)) or self._is_forgotten(place)
            is_gone[place] = not self._has_picture[place]
        if is_gone.any() and not self._skip_missing:
            first = self._samples[is_gone.argmax()]
            raise InputError(
                f"The pictures of {is_gone.sum():,} samples are gone or changed, such as id "
                f"{first.id} ({first.label!r}, {first.path!r}), so nothing was migrated. If they "
                "have moved, add --data=FOLDER. To go on without them, add --skip_missing."
            )
        return is_gone

    def _is_forgotten(self, place: int) -> bool:
        """Tell whether the old memory, which may still be serving, has just forgotten a sample."""
        self._old.refresh()
        with self._old.reading() as snapshot:
            return not snapshot.log.alive[self._ids[place]]

    def _pictures_at(self, places: np.ndarray) -> dict[int, bytes]:
        """Return the pictures by their `places`, but for those that were forgotten meanwhile."""
        found = {}
        for place in places.tolist():
            if picture := self.picture_at(place):
                found[place] = picture
            elif not self._is_forgotten(place):
                raise InputError(
                    f"Sample {self._ids[place]} has gone meanwhile. Repeat the command."
                )
        return found


def _note_progress(new: Store, samples_read: int) -> None:
    with new.reading() as snapshot:
        record = Readings.of(snapshot)
    if samples_read > (record.samples_migrated or 0):
        new.set_metadata(**record._replace(samples_migrated=samples_read).to_metadata())


def carried_over(setup: Setup, chosen: dict[str, Any]) -> dict[str, Any]:
    """Return the `chosen` settings, and the old ones but for those of a part that changes."""
    method = creation.method_of(setup)
    keys = {"cache_dir", *CONFIG_KEYS}
    if chosen.get("method", method) != method:
        keys.remove("k")
    if "backbone" not in chosen:
        keys.update(creation.BACKBONE_KEYS)
    if "backbone" in chosen or setup.data:  # a run's scaler is for its stream
        keys.remove("scale")
    resolved = {"method": method, "dataset.levels": setup.resolved.levels}
    resolved["dataset.keep"] = setup.config["dataset"]["keep"]
    return resolved | dict(leaves({key: setup.config[key] for key in keys})) | chosen
