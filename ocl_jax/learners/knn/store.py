"""The store: a memory's directory, lock, labels and paths, and its all-or-nothing changes.

All that a memory knows is one `Snapshot`. A change works on the log and the index in place, and
then publishes the next snapshot by one assignment. If it stops before that, the next call rewinds
the log and the index to the snapshot that was last published.
"""

import contextlib
import copy
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging
from numpy.typing import ArrayLike

from data_pipelines.base.errors import InputError
from data_pipelines.base.lock import InUseError
from data_pipelines.io import urls
from ocl_jax.learners.base import Block, Ranking, State
from ocl_jax.learners.knn import enclosing_run, erasure, saving
from ocl_jax.learners.knn.block_loop import BlockLoop, Samples
from ocl_jax.learners.knn.directory import MemoryDirectory
from ocl_jax.learners.knn.options import Options, split_arguments
from ocl_jax.learners.knn.ranker import Ranker
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.vocabulary import Label, Vocabulary
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.threads import single_threaded_blas
from ocl_jax.storage import layout
from ocl_jax.storage.files import DamagedError, MovedError
from ocl_jax.storage.sample_paths import SamplePaths

# Is given the hashes of inputs that someone asked to forget, to erase them outside the directory.
EraseElsewhere = Callable[[np.ndarray], None]


class Store:
    """Holds the latest `snapshot`, and saves it in `directory` if there is one.

    Any thread may call any method. Hold `lock` to make several calls one.
    """

    def __init__(self, snapshot: Snapshot, directory: MemoryDirectory | None = None) -> None:
        self.directory = directory
        self.lock = threading.RLock()
        self._snapshot = snapshot
        self._is_in_transaction = False
        self._owes_erasure = False  # whether a caller of `forget` counts on the next save
        self._needs_rewind = False  # whether the log and the index may be ahead of the snapshot
        if directory:
            # A finalizer that held the store itself would keep it alive, so it gets the attributes.
            weakref.finalize(self, _warn_if_unsaved, vars(self))

    @classmethod
    def create(
        cls, method: str, ranker: Ranker, options: Options, path: Path | None = None
    ) -> "Store":
        """Return an empty store, in RAM or for a directory that holds no memory yet."""
        if path is None:
            return cls(Snapshot.empty(method, BlockLoop(ranker, options, SampleLog(options.dim))))
        directory = MemoryDirectory.open(path)
        if directory.checkpoints.newest():
            raise InputError(
                f"{path} already holds a memory. Open it with load, or choose another."
            )
        loop = BlockLoop(ranker, options, SampleLog(options.dim, directory.folder))
        return cls(Snapshot.empty(method, loop, directory.path), directory)

    @classmethod
    def open(
        cls, path: Path, rankers: Mapping[str, type[Ranker]], read_only: bool = False
    ) -> "Store":
        """Open the last checkpoint, which must be of one of the methods in `rankers`."""
        directory = MemoryDirectory.open(path, read_only)

        def read(checkpoint: State) -> Snapshot:
            method = checkpoint["learner"].get("method")
            if method not in rankers:
                raise InputError(f"{path} holds another method than {' or '.join(rankers)}.")
            _, ranker_arguments = split_arguments(checkpoint["learner"]["arguments"])
            return saving.read(rankers[method](**ranker_arguments), checkpoint, directory)

        return cls(_read_newest(directory, read), directory)

    # Reading.

    @contextlib.contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """Yield the latest snapshot. No other thread changes the memory within the block."""
        with self.lock, single_threaded_blas():
            self._follow_erasures()
            yield self._latest()

    @property
    def options(self) -> Options:
        return self._snapshot.loop.options

    @property
    def ranker(self) -> Ranker:
        return self._snapshot.loop.ranker

    @property
    def is_saved(self) -> bool:
        return self._snapshot.is_saved

    def arguments(self) -> State:
        """Return the arguments of the learner's constructor, with "auto" resolved."""
        return self._snapshot.loop.arguments()

    def __len__(self) -> int:
        # The server counts on its event loop, so take the lock only when there is a need.
        if self.directory and self.directory.has_unnoted_erasures():
            with self.lock:
                self._follow_erasures()
        position = self._snapshot.state.position
        return position.length - len(position.forgotten)

    # Changes.

    def learn(self, inputs: np.ndarray, labels: ArrayLike) -> np.ndarray:
        """Learn checked features with users' labels, and return their ids."""
        with self.lock:
            snapshot = self._latest()
            first_id = len(snapshot.log)
            vocabulary, codes = snapshot.vocabulary.encode(labels, len(inputs))
            self._run(Samples(inputs, codes), vocabulary)
        return first_id + np.arange(len(inputs))

    def predict_then_learn(
        self,
        inputs: np.ndarray,
        labels: ArrayLike,
        hashes: np.ndarray | None = None,
        paths: Sequence[str] = (),
        horizon: int | None = 0,
    ) -> np.ndarray:
        """Learn as `learn` does, and return the label that each sample was predicted to have."""
        with self.lock:
            vocabulary, codes = self._latest().vocabulary.encode(labels, len(inputs))
            samples = Samples(inputs, codes, hashes, top=1, horizon=horizon)
            ranking, _ = self._run(samples, vocabulary, paths)
        return vocabulary.decode(ranking.classes[:, 0])

    def step(self, block: Block, ahead: Block, shift: int, top: int) -> tuple[Ranking, Ranking]:
        """Do `Learner.step`, ranking `top` classes. With `top` 0, only learn."""
        samples = Samples(
            block.inputs,
            block.labels,
            block.hashes,
            top,
            ahead_inputs=ahead.inputs,
            ahead_hashes=ahead.hashes,
            shift=shift,
        )
        with self.lock:
            return self._run(samples, self._latest().vocabulary)

    def _run(
        self, samples: Samples, vocabulary: Vocabulary, paths: Sequence[str] = ()
    ) -> tuple[Ranking, Ranking]:
        """Put `samples` through the block loop, publishing a snapshot after each piece."""
        now, ahead = [], []
        with self._changing() as before, single_threaded_blas():
            first_id = len(before.log)
            before.paths.put(first_id, paths)
            classes = len(before.vocabulary.names)
            done = 0
            for outcome in before.loop.run(before.state, samples):
                stop = outcome.state.position.length - first_id
                # A class counts from its first sample, which an interrupted call may never reach.
                classes = max(classes, samples.labels[done:stop].max() + 1)
                self._publish_change(state=outcome.state, vocabulary=vocabulary.first(classes))
                now.append(outcome.now)
                ahead.append(outcome.ahead)
                done = stop
        return Ranking.join(now), Ranking.join(ahead)

    def forget(self, ids: ArrayLike) -> None:
        """Leave the samples `ids` out of every later prediction. The next save erases them."""
        with self.lock:
            given = self.checked_ids(ids)
            self._owes_erasure = True
            if not len(given):
                return
            with self._changing() as before:
                living = np.unique(given[before.log.alive[given]])
                state = before.loop.forget(before.state, living) if len(living) else before.state
                self._publish_change(state=state, metadata=erasure.with_request(before, given))

    def relabel(self, ids: ArrayLike, labels: ArrayLike) -> None:
        """Give samples other labels, old or new: one for all, or one each. They keep their ids."""
        with self.lock:
            given = self.checked_ids(ids)
            before = self._latest()
            forgotten = given[~before.log.alive[given]]
            if len(forgotten):
                raise InputError(f"Sample {forgotten.min()} was forgotten, so it has no label.")
            vocabulary, codes = before.vocabulary.encode_for_each(labels, len(given))
            distinct, first_mentions = np.unique(given, return_index=True)
            codes = codes[first_mentions]
            differs = before.log.labels[distinct] != codes
            if differs.any():
                with self._changing():
                    state = before.loop.relabel(before.state, distinct[differs], codes[differs])
                    self._publish_change(state=state, vocabulary=vocabulary)

    def rename(self, old: Label, new: Label) -> None:
        """Rename a class. If another has the new name, the samples join that one."""
        with self.lock:
            before = self._latest()
            code = before.vocabulary.codes.get(old)
            if code is None:
                raise InputError(f"The memory has no class {old!r}. Check its spelling and case.")
            with_new, (into,) = before.vocabulary.encode([new], 1)
            if into == code:
                return
            with self.transaction():
                if into < len(before.vocabulary.names):
                    self.relabel(
                        np.flatnonzero((before.log.labels == code) & before.log.alive), new
                    )
                    vocabulary = before.vocabulary.merged(code, int(into))
                else:
                    vocabulary = before.vocabulary.renamed(code, with_new.names[-1])
                with self._changing():
                    self._publish_change(vocabulary=vocabulary)

    def set_metadata(self, **values: Any) -> None:
        """Keep plain data in `Snapshot.metadata`. It is saved, and copied, with the memory."""
        with self.lock, self._changing() as before:
            self._publish_change(metadata=before.metadata | values)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Snapshot]:
        """Make several changes one: after an exception, none has happened. Do not save within."""
        with self.lock:
            self._follow_erasures()
            before, is_nested = self._latest(), self._is_in_transaction
            try:
                self._is_in_transaction = True
                yield before
            except BaseException:
                if self._snapshot is not before:
                    self._needs_rewind = True
                    self._snapshot = before
                raise
            finally:
                self._is_in_transaction = is_nested
                self._release_if_unchanged()

    # The directory.

    def save(
        self,
        path: Path | None = None,
        compact: bool = False,
        write_files: saving.WriteFiles = lambda directory: {},
        erase_elsewhere: EraseElsewhere = lambda hashes: None,
    ) -> None:
        """Commit to the store's own directory, or copy the memory to another, and erase there.

        Args:
            path: The other directory; None for the store's own.
            compact: Also win back the space of the erased samples.
            write_files: Called before the commit, to write files that go with the memory.
            erase_elsewhere: Called after the commit of a forgetting, before its rows are zeroed.
        """
        with self.lock, single_threaded_blas():
            own = self.directory
            target = MemoryDirectory.open(path) if path else own
            if target is None:
                raise InputError("This memory has no directory of its own. Name one to save to.")
            self._follow_move(target.path)
            if own and own.path == target.path:
                self._save_in_place(own, compact, write_files, erase_elsewhere)
                return
            if compact and own:
                raise InputError("Compact a memory in its own directory, then copy it.")
            with self.reading() as snapshot:
                must_erase = not own and (compact or erasure.is_due(snapshot))
            if must_erase:
                self._drop_traces(None)
                self._erase_rows(compact)
                self.set_metadata(**{erasure.UNFINISHED: False})
            saving.copy(self._latest(), target, write_files)

    def finish_erasure(self, erase_elsewhere: EraseElsewhere = lambda hashes: None) -> None:
        """Finish an erasure that was cut short, unless another writer is at work."""
        directory = self.directory
        if not directory or not self._snapshot.metadata.get(erasure.UNFINISHED):
            return
        if directory.read_only and urls.url_of(directory.path):
            return  # no lock tells whether the writer, on another machine, is still at it
        try:
            # The erasure is committed, so a reader may finish it too, through a store of its own.
            writer = Store.open(directory.path, {self._snapshot.method: type(self.ranker)})
            try:
                writer.save(erase_elsewhere=erase_elsewhere)
            except BaseException:
                writer.revert()  # which gives up the lock
                raise
        except InUseError:
            return
        except (InputError, OSError) as error:
            logging.warning("%s", error)
        self.refresh()

    def _save_in_place(
        self,
        directory: MemoryDirectory,
        compact: bool,
        write_files: saving.WriteFiles,
        erase_elsewhere: EraseElsewhere,
    ) -> None:
        """Commit, and take the steps in `erasure.py` if they are due."""
        with self.transaction():
            self.check_writable()
            must_erase = compact or erasure.is_due(self._latest())
            self.set_metadata(**write_files(directory.path), **{erasure.UNFINISHED: must_erase})
            if must_erase:
                self._drop_traces(directory.path)
        self._commit(directory)
        is_asked_for, self._owes_erasure = compact or self._owes_erasure, False
        if must_erase:
            with erasure.explaining_failure(directory, must_succeed=is_asked_for):
                with self.transaction():
                    self._erase(directory, compact, erase_elsewhere)
                self._commit(directory)
        self.release()

    def _commit(self, directory: MemoryDirectory) -> None:
        number = saving.commit(self._latest(), directory)
        self._snapshot = self._snapshot._replace(checkpoint=number, is_saved=True)

    def _erase(
        self, directory: MemoryDirectory, compact: bool, erase_elsewhere: EraseElsewhere
    ) -> None:
        snapshot = self._latest()
        requested = erasure.requested(snapshot)
        try:
            erase_elsewhere(snapshot.log.hashes_that_died_with(requested))
        finally:  # a cache that cannot be written must not keep the directory from being erased
            erasure.erase_files(directory, snapshot.log, snapshot.paths, requested)
            self._erase_rows(compact)
            directory.delete_replaced()
        self.set_metadata(**{erasure.UNFINISHED: False})

    def _drop_traces(self, folder: Path | None) -> None:
        """Go on with a state and paths that hold nothing of the forgotten samples."""
        with self._changing() as before:
            paths = before.paths.without(before.log.forgotten, folder)
            self._publish_change(state=before.loop.without_traces(before.state), paths=paths)

    def _erase_rows(self, compact: bool) -> None:
        with self._changing() as before:
            state = before.loop.erase_forgotten(before.state, rebuild=compact)
            if compact:
                before.log.compact()
            self._publish_change(state=state)

    def _follow_move(self, path: Path) -> None:
        """If the store's own directory was renamed to `path`, go on there."""
        if not self.directory or self.directory.path == path:
            return
        snapshot = self._latest()
        if len(snapshot.log) and snapshot.log.is_in(path / layout.MEMORY):
            snapshot.log.move(path / layout.MEMORY)
            snapshot.paths.move(path)
            self.directory.move(path)

    def refresh(self) -> None:
        """Move on to the directory's last checkpoint, unless there are unsaved changes."""
        directory = self.directory
        if not directory:
            return
        # Both come before the lock, so that no prediction waits for a network or a large file.
        directory.fetch()
        if self.is_saved and directory.checkpoints.newest() != self._snapshot.checkpoint:
            directory.read_ahead()
        self._catch_up(directory)

    def _follow_erasures(self) -> None:
        """Move on if another writer has erased rows, which would be zeros that still vote.

        Not within a transaction, whose failure would go back to them.
        """
        if self.directory and not self._is_in_transaction and self.directory.note_erasures():
            self._catch_up(self.directory)

    def _catch_up(self, directory: MemoryDirectory) -> None:
        with self.lock:
            before = self._latest()
            is_newest = directory.checkpoints.newest() == before.checkpoint
            if not before.is_saved or (is_newest and before.log.is_in(directory.folder)):
                return

            def catch_up(checkpoint: State) -> Snapshot:
                self._begin_change()  # which first undoes an attempt that failed
                return saving.catch_up(before, checkpoint, directory)

            self._publish(_read_newest(directory, catch_up))
            self._needs_rewind = False

    def revert(self) -> None:
        """Drop unsaved changes, as after a save that failed, and give up the directory's lock."""
        directory = self.directory
        if not directory:
            return
        with self.lock:
            self._start_from(
                _read_newest(directory, lambda saved: saving.read(self.ranker, saved, directory))
            )
            directory.end_writing()

    def restore(self, stored: State) -> None:
        """Go on from what `Snapshot.to_plain` returned, as `Learner.restore` does."""
        with self.lock:
            old = self._snapshot
            loop = BlockLoop.open(self.ranker, stored, old.log.folder, old.memory.expected)
            new = Snapshot.from_checkpoint({"learner": stored}, loop, old.paths)
            self._start_from(new._replace(metadata=old.metadata, checkpoint=old.checkpoint))

    def check_writable(self) -> None:
        """Take the directory's lock until the next save, or raise if no change could be saved."""
        with self.lock:
            if self.directory:
                enclosing_run.refuse_if_unfinished(self._snapshot.metadata, self.directory.path)
                self.directory.begin_writing(self._snapshot.checkpoint)

    def save_and_release(self) -> None:
        """Save any unsaved changes, and give up the directory's lock."""
        with self.lock:
            if self.directory and not self.is_saved:
                self.save()
            self.release()

    def release(self) -> None:
        """Give up the directory's lock."""
        self._is_in_transaction = False  # in case an interrupt kept one from ending
        if self.directory:
            self.directory.end_writing()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and deep-copy the store as an independent one in RAM."""
        with self.reading() as snapshot:
            metadata = enclosing_run.without_run(snapshot.metadata)
            checkpoint = copy.deepcopy({**metadata, "learner": snapshot.to_plain(None)})
            return _store_in_ram, (self.ranker, checkpoint, snapshot.paths.to_plain())

    # How a change becomes whole or not at all. The caller holds the lock.

    def _latest(self) -> Snapshot:
        """Return the published snapshot, after undoing any change that was broken off."""
        if self._needs_rewind:
            self._snapshot.rewind()
            self._needs_rewind = False
        return self._snapshot

    def _begin_change(self) -> Snapshot:
        before = self._latest()
        self._needs_rewind = True
        return before

    @contextlib.contextmanager
    def _changing(self) -> Iterator[Snapshot]:
        """Let the block change the log and the index. If it raises, they are rewound later."""
        self.check_writable()
        try:
            yield self._begin_change()
            self._needs_rewind = False
        finally:
            self._release_if_unchanged()

    def _release_if_unchanged(self) -> None:
        if self.directory and self.is_saved and not self._is_in_transaction:
            self.directory.end_writing()

    def _publish_change(self, **fields: Any) -> None:
        self._publish(self._snapshot._replace(**fields, is_saved=False))

    def _publish(self, snapshot: Snapshot) -> None:
        """Make `snapshot` the latest. Only a change that is under way may call this.

        Such a change has set `_needs_rewind`. If that is clear again, a signal handler has called
        the store in between, and has rewound the log that `snapshot` counts on.
        """
        if not self._needs_rewind:
            self._needs_rewind = True
            raise RuntimeError("A signal handler used this memory in the middle of a change.")
        self._snapshot = snapshot

    def _start_from(self, snapshot: Snapshot) -> None:
        """Replace the snapshot by one that has a log and an index of its own."""
        self._snapshot = snapshot
        self._needs_rewind = False

    def checked_ids(self, ids: ArrayLike) -> np.ndarray:
        """Return `ids` as a flat array, or raise `InputError` if any was never learned."""
        given = np.asarray(ids).ravel()
        if given.size and given.dtype.kind not in "iu":
            raise InputError(f"Ids must be whole numbers, not {given.dtype}.")
        given = given if given.size else np.empty(0, np.int64)
        count = len(self._latest().log)
        unknown = given[(given < 0) | (given >= count)]
        if len(unknown):
            raise InputError(f"There is no sample {unknown[0]}: {count} were learned, from 0.")
        return given.astype(np.int64)


def _read_newest(directory: MemoryDirectory, read: Callable[[State], Snapshot]) -> Snapshot:
    """Apply `read` to the newest checkpoint, and again if an erasure comes in between."""
    while True:
        number = directory.checkpoints.newest()
        try:
            checkpoint = directory.read()
            if checkpoint is None:
                raise InputError(f"{directory.path} holds no saved memory.")
            return read(checkpoint)._replace(checkpoint=number)
        except (DamagedError, MovedError, FileNotFoundError):
            if directory.checkpoints.newest() == number:
                raise


def _warn_if_unsaved(attributes: dict[str, Any]) -> None:
    if not attributes["_snapshot"].is_saved:
        warnings.warn(
            f"The memory in {attributes['directory'].path} was dropped with unsaved changes. Call "
            "save first, or use it in a with statement.",
            RuntimeWarning,
            stacklevel=1,
        )


def _store_in_ram(ranker: Ranker, checkpoint: State, paths: State) -> Store:
    loop = BlockLoop.open(ranker, checkpoint["learner"], folder=None)
    return Store(Snapshot.from_checkpoint(checkpoint, loop, SamplePaths.from_plain(paths)))
