"""The store: a memory's directory, lock, labels and names, and its all-or-nothing changes.

All that a memory knows is one `Version`. A change prepares the next aside, and publishes it by one
assignment under the lock. If it stops before that, the next call takes the log, the names and the
index back to the published version.
"""

import contextlib
import copy
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.errors import InputError
from ocl_jax.learners.base import Block, Ranking
from ocl_jax.learners.knn import saving
from ocl_jax.learners.knn.learner import Samples
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.ranker import Ranker
from ocl_jax.learners.knn.version import Version
from ocl_jax.learners.knn.vocabulary import Label, Vocabulary
from ocl_jax.memory.directory import MemoryDirectory
from ocl_jax.memory.threads import single_threaded_blas
from ocl_jax.storage.files import DamagedError, MovedError
from ocl_jax.storage.plain import State

Result = TypeVar("Result")


class Store:
    """Any thread may call any method."""

    def __init__(self, version: Version, directory: MemoryDirectory | None = None) -> None:
        self.directory = directory
        self.lock = threading.RLock()  # hold it to make several calls one
        self._version = version
        self._is_changing = False
        if directory:
            weakref.finalize(self, _warn_if_unsaved, vars(self))

    @classmethod
    def create(
        cls, method: str, ranker: Ranker, options: Options, path: Path | None = None
    ) -> "Store":
        """Return an empty store, in RAM or for a directory that holds no memory yet."""
        directory = MemoryDirectory(path) if path else None
        if directory and directory.checkpoints.newest():
            raise InputError(
                f"{path} already holds a memory. Open it with load, or choose another."
            )
        return cls(Version.empty(method, ranker, options, directory), directory)

    @classmethod
    def open(
        cls, path: Path, rankers: Mapping[str, Callable[..., Ranker]], read_only: bool = False
    ) -> "Store":
        """Open the last checkpoint, which must be of one of the methods in `rankers`."""
        directory = MemoryDirectory(path, read_only)

        def opened(state: State) -> Version:
            if (method := state["learner"].get("method")) not in rankers:
                raise InputError(f"{path} holds another method than {' or '.join(rankers)}.")
            ranker = rankers[method](**Options.split_off(state["learner"]["arguments"])[1])
            return Version.opened(ranker, state, directory)

        return cls(_latest(directory, opened), directory)

    def read(self, function: Callable[[Version], Result]) -> Result:
        """Apply a function that changes nothing to the latest version."""
        with self.lock, single_threaded_blas():
            return function(self._current())

    @property
    def options(self) -> Options:
        return self._version.learner.options

    @property
    def ranker(self) -> Ranker:
        return self._version.learner.ranker

    def __len__(self) -> int:
        extent = self._version.learned.mark.extent
        return extent.length - len(extent.forgotten)

    def learn(
        self,
        inputs: np.ndarray,
        labels: ArrayLike,
        hashes: np.ndarray | None = None,
        names: Sequence[str] = (),
        predict: bool = False,
        horizon: int | None = 0,
    ) -> np.ndarray:
        """Learn checked features with users' labels. Return their ids, or else the predictions."""
        with self.lock:
            vocabulary, codes = self._current().vocabulary.encode(labels, len(inputs))
            version = self._begin()
            first_id = len(version.log)
            version.names.put(first_id, names)
            samples = Samples(inputs, codes, hashes, horizon)
            ranking, _ = self._advance(samples, None, 0, int(predict), vocabulary)
        if predict:
            return vocabulary.decode(ranking.classes[:, 0])
        return first_id + np.arange(len(inputs))

    def step(
        self, block: Block, ahead: Block | None, shift: int, top: int
    ) -> tuple[Ranking, Ranking]:
        """`Learner.step`; `top` 0 only learns."""
        with self.lock:
            samples = Samples(block.inputs, block.labels, block.hashes)
            return self._advance(samples, ahead, shift, top, self._begin().vocabulary)

    def forget(self, ids: np.ndarray) -> None:
        with self.lock:
            living = self._living(ids)
            version = self._begin()
            if len(living):
                learned = version.learner.forget(version.learned, living)
                self._publish(version._replace(learned=learned, is_saved=False))
            self._is_changing = False

    def relabel(self, ids: np.ndarray, labels: ArrayLike) -> None:
        """Give samples other labels, old or new: one for all, or one each. They keep their ids."""
        with self.lock:
            living, version = self._living(ids), self._current()
            if (forgotten := np.setdiff1d(ids, living)).size:
                raise InputError(f"Sample {forgotten[0]} was forgotten, so it has no label.")
            each: Any = labels if np.ndim(labels) else [labels] * len(ids)
            vocabulary, codes = version.vocabulary.encode(each, len(ids))
            codes = codes[np.unique(ids, return_index=True)[1]]
            if (changed := version.log.labels[living] != codes).any():
                learner = self._begin().learner
                learned = learner.relabel(version.learned, living[changed], codes[changed])
                self._publish(
                    version._replace(learned=learned, vocabulary=vocabulary, is_saved=False)
                )
                self._is_changing = False

    def rename(self, old: Label, new: Label) -> None:
        """Rename a class. If another has the new name, its samples join that one."""
        with self.lock:
            version = self._current()
            if (code := version.vocabulary.codes.get(old)) is None:
                raise InputError(f"The memory has no class {old!r}. Check its spelling and case.")
            grown, _ = version.vocabulary.encode([new], 1)
            if grown is version.vocabulary:
                self.relabel(np.flatnonzero((version.log.labels == code) & version.log.alive), new)
                return
            vocabulary = self._begin().vocabulary.renamed(code, grown.names[-1])
            self._publish(version._replace(vocabulary=vocabulary, is_saved=False))
            self._is_changing = False

    def annotate(self, **notes: Any) -> None:
        """Keep plain data in `Version.beside`. It is saved, and copied, with the memory."""
        with self.lock:
            version = self._begin()
            self._publish(version._replace(beside=version.beside | notes, is_saved=False))
            self._is_changing = False

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Version]:
        """Make several changes one: after an exception, none has happened. Do not save within."""
        with self.lock:
            before = self._current()
            try:
                yield before
            except BaseException:
                if self._version is not before:
                    self._is_changing = True
                    self._version = before
                raise

    def save(
        self,
        path: Path | None = None,
        compact: bool = False,
        write_beside: Callable[[Path], None] = lambda directory: None,
    ) -> None:
        """Commit to the store's own directory, or copy to another.

        `write_beside` is given the directory, before the commit, for files that go with the memory.
        """
        with self.lock:
            own, target = self.directory, MemoryDirectory(path) if path else None
            if own and target and self._current().was_moved(own.path, target.path):
                self._version.move(target.path)
                own.move(target.path)
            if target and not (own and own.path == target.path):
                if compact and own:
                    raise InputError("Compact a memory in its own directory, then copy it.")
                if compact:
                    self._erase_forgotten()
                saving.copy(self._current(), target, write_beside)
                return
            if not own:
                raise InputError("This memory has no directory of its own. Name one to save to.")
            self.check_writable()
            write_beside(own.path)
            if compact:
                # No checkpoint may count on a row when it is zeroed.
                saving.commit(self._current(), own, keep_older=False)
                self._erase_forgotten()
            number = saving.commit(self._current(), own, keep_older=not compact)
            self._version = self._version._replace(checkpoint=number, is_saved=True)
            own.end_writing()

    def refresh(self) -> None:
        """Move to the directory's last checkpoint. With unsaved changes this is the latest."""
        if self.directory:
            self.directory.fetch()  # outside the lock, so that no prediction waits for a network
        with self.lock:
            version, directory = self._current(), self.directory
            if not directory or not version.is_saved:
                return
            is_latest = directory.checkpoints.newest() == version.checkpoint
            if is_latest and version.log.is_in(directory.folder):
                return

            def later(state: State) -> Version:
                self._current()
                self._is_changing = True
                return version.caught_up(state, directory)

            self._publish(_latest(directory, later))
            self._is_changing = False

    def revert(self) -> None:
        """Drop unsaved changes, as after a save that failed, and give up the directory's lock."""
        with self.lock:
            if directory := self.directory:
                opened = functools.partial(Version.opened, self.ranker, directory=directory)
                self._version, self._is_changing = _latest(directory, opened), False
                directory.end_writing()

    def restore(self, state: State) -> None:
        """Go on from what `Version.state` returned."""
        with self.lock:
            self._version, self._is_changing = self._version.restored(state), False

    def check_writable(self) -> None:
        """Take the directory's lock until the next save, or raise if no change could be saved."""
        with self.lock:
            if not self.directory:
                return
            if (progress := self._version.beside.get("progress")) and not progress["summary"]:
                raise InputError(
                    f"The run in {self.directory.path} is not finished, so its memory cannot be "
                    "changed. Let it finish, or repeat its command."
                )
            self.directory.begin_writing(self._version.checkpoint)

    def close(self) -> None:
        """Save any unsaved changes, and give up the directory's lock."""
        with self.lock:
            if self.directory and not self._version.is_saved:
                self.save()
            elif self.directory:
                self.directory.end_writing()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a deep copy is independent, and lives in RAM."""
        return _in_ram, self.read(lambda version: (self.ranker, copy.deepcopy(version.whole())))

    def _living(self, ids: np.ndarray) -> np.ndarray:
        log = self._current().log
        if (unknown := ids[(ids < 0) | (ids >= len(log))]).size:
            raise InputError(f"There is no sample {unknown[0]}: {len(log)} were learned, from 0.")
        unique = np.unique(ids).astype(np.int64)
        return unique[log.alive[unique]]

    def _current(self) -> Version:
        if self._is_changing:
            self._version.rewind()
            self._is_changing = False
        return self._version

    def _begin(self) -> Version:
        self.check_writable()
        version = self._current()
        self._is_changing = True
        return version

    def _publish(self, version: Version) -> None:
        if not self._is_changing:
            self._is_changing = True
            raise RuntimeError("A signal handler used this memory in the middle of a change.")
        self._version = version

    def _advance(
        self, samples: Samples, ahead: Block | None, shift: int, top: int, vocabulary: Vocabulary
    ) -> tuple[Ranking, Ranking]:
        version, now, later, done = self._version, [], [], 0
        with single_threaded_blas():
            steps = version.learner.advance(version.learned, samples, ahead, shift, top)
            for learned, *rankings in steps:
                start, done = done, learned.mark.extent.length - version.learned.mark.extent.length
                # A class counts from its first sample, which an interrupted call may never reach.
                classes = max(
                    len(self._version.vocabulary.names), samples.labels[start:done].max() + 1
                )
                self._publish(
                    version._replace(
                        learned=learned, vocabulary=vocabulary.first(classes), is_saved=False
                    )
                )
                now.append(rankings[0])
                later.append(rankings[1])
        self._is_changing = False
        return Ranking.join(now), Ranking.join(later)

    def _erase_forgotten(self) -> None:
        self._publish(self._begin().erased(self.directory))
        self._is_changing = False


def store_of(learner: object) -> Store | None:
    """Return the store of a learner that keeps every sample, or None."""
    store = getattr(learner, "store", None)
    return store if isinstance(store, Store) else None


def _latest(directory: MemoryDirectory, opened: Callable[[State], Version]) -> Version:
    while True:
        number = directory.checkpoints.newest()
        try:
            if (state := directory.read()) is None:
                raise InputError(f"{directory.path} holds no saved memory.")
            return opened(state)._replace(checkpoint=number)
        except (DamagedError, MovedError, FileNotFoundError):
            if directory.checkpoints.newest() == number:  # else a compaction came between
                raise


def _warn_if_unsaved(attributes: dict[str, Any]) -> None:
    if not attributes["_version"].is_saved:
        warnings.warn(
            f"The memory in {attributes['directory'].path} was dropped with unsaved changes. Call "
            "save first, or use it in a with statement.",
            RuntimeWarning,
            stacklevel=1,
        )


def _in_ram(ranker: Ranker, whole: State) -> Store:
    return Store(Version.from_whole(ranker, whole))
