"""The base class of ACM and Hybrid. Its methods check what users pass, and call the store."""

from __future__ import annotations  # or `help` would spell out ArrayLike in full

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.base.errors import whole_number
from ocl_jax.learners.base import TOP, Block, Cost, Learner, Ranking, State, Task
from ocl_jax.learners.knn.block_loop import BlockLoop
from ocl_jax.learners.knn.defaults import metric_for
from ocl_jax.learners.knn.directory import MemoryDirectory
from ocl_jax.learners.knn.novelty import NEW
from ocl_jax.learners.knn.options import Options, checked_features
from ocl_jax.learners.knn.ranker import Ranker
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.vocabulary import Vocabulary
from ocl_jax.learners.scaler import Scale, uses_scaler
from ocl_jax.memory.hashes import hash_rows
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.neighbours import Neighbours

Directory = str | os.PathLike[str]

# The keys of a run's config that are arguments of both ACM and Hybrid.
CONFIG_KEYS = (
    "k",
    "memory",
    "scale",
    "exact_match",
    "seed",
    "index",
    "metric",
    "capacity",
    "eviction",
)


class MemoryLearner(Learner):
    """A learner that keeps every sample. A subclass gives it a constructor and a `Ranker`.

    Threads may share one. Bad input raises `ValueError` and changes nothing. Any other exception
    leaves it as it was after a whole number of samples.
    """

    ranker_class: ClassVar[type[Ranker]]

    def __init__(
        self,
        ranker: Ranker,
        options: Options,
        directory: Directory | None,
        scale: Scale,
        metric: str,
        memory: str,
        index: Mapping[str, Any] | None,
    ) -> None:
        self.store = Store.create(type(self).__name__, ranker, options, as_path(directory))
        # What "auto" comes to depends on the data and the machine, so these are kept as given.
        self._given: State = {"scale": scale, "metric": metric, "memory": memory}
        self._given["index"] = dict(index or {})

    @classmethod
    def load(cls, directory: Directory, read_only: bool = False) -> Self:
        """Open the saved memory or run in `directory`. `read_only` works while another writes."""
        if not read_only:
            MemoryDirectory.open(Path(directory)).refuse_if_in_use()
        store = Store.open(Path(directory), {cls.__name__: cls.ranker_class}, read_only)
        store.finish_erasure()
        # The constructor's empty store is replaced at once, so it may as well be narrow.
        arguments: State = store.arguments() | {"dim": 1}
        learner = cls(**arguments)
        learner.store = store
        return learner

    @property
    def dim(self) -> int:
        """The width of the features."""
        return self.store.options.dim

    @property
    def scale(self) -> bool:
        """Whether features are standardised with running statistics."""
        return self.store.options.scale

    @property
    def exact_match(self) -> bool:
        """Whether an input that was learned always gets its latest label."""
        return self.store.options.exact_match

    @property
    def seed(self) -> int:
        """The source of every random choice."""
        return self.store.options.seed

    @property
    def metric(self) -> str:
        """The similarity in use: "cosine" or "euclidean"."""
        return self.store.options.metric

    @property
    def capacity(self) -> int:
        """The most samples that are held; 0 for no limit."""
        return self.store.options.capacity

    def __len__(self) -> int:
        """Count the samples that were learned and not forgotten."""
        return len(self.store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Save to the memory's directory, if it has one; also after an exception."""
        self.store.save_and_release()

    def predict_then_learn(self, features: ArrayLike, labels: ArrayLike) -> np.ndarray:
        """Predict and then learn each row in turn, and return the predictions.

        Args:
            features: (rows, dim) real numbers, or one flat row.
            labels: One a row; all strings, or all non-negative integers.
        """
        return self.store.predict_then_learn(checked_features(features, self.dim), labels)

    def learn(self, features: ArrayLike, labels: ArrayLike) -> np.ndarray:
        """Learn the rows in turn, and return their ids, which count up from 0.

        Args:
            features: (rows, dim) real numbers, or one flat row.
            labels: One a row; all strings, or all non-negative integers.
        """
        return self.store.learn(checked_features(features, self.dim), labels)

    def predict(self, features: ArrayLike, horizon: int | None = None) -> np.ndarray:
        """Return one label a row. With nothing to go on, that is None, or -1 among integers.

        Args:
            features: (rows, dim) real numbers, or one flat row.
            horizon: When the rows come, which only Hybrid heeds. None is at no particular time.
                0 is next in the stream, so that recent labels count.
        """
        rows = checked_features(features, self.dim)
        with self.store.reading() as snapshot:
            return snapshot.predict(rows, hash_rows(rows), horizon)

    def novelty(self, features: ArrayLike) -> np.ndarray:
        """Return how unlike the memory each row is, from 0 to 1. Few known ones pass 0.95.

        Args:
            features: (rows, dim) real numbers, or one flat row.
        """
        rows = checked_features(features, self.dim)
        with self.store.reading() as snapshot:
            return snapshot.loop.explain(snapshot.state, rows, hash_rows(rows), shown=0).novelties

    def is_new(self, features: ArrayLike) -> np.ndarray:
        """Tell for each row whether it is probably of no known class: its novelty is above 0.95.

        Args:
            features: (rows, dim) real numbers, or one flat row.
        """
        return self.novelty(features) > NEW

    def neighbours(self, features: ArrayLike, k: int = 16) -> Neighbours:
        """Return the ids and similarities of each row's nearest samples, nearest first.

        Args:
            features: (rows, dim) real numbers, or one flat row.
            k: The number of columns, if the memory holds that many samples.
        """
        rows = checked_features(features, self.dim)
        k = whole_number("k", k, 1)
        with self.store.reading() as snapshot:
            columns = min(k, len(snapshot.memory))
            queries = snapshot.loop.search(snapshot.state, rows, max(columns, 1))
        return queries.found.part(slice(None), columns)

    def forget(self, ids: ArrayLike) -> None:
        """Remove the samples with these `ids` from every later vote. `save` erases them."""
        self.store.forget(ids)

    def save(self, directory: Directory | None = None, compact: bool = False) -> None:
        """Save what is new to the memory's own directory, or copy the memory to another.

        Args:
            directory: An empty directory, or an earlier copy. None is the memory's own.
            compact: Also win back the space that forgotten samples took in the log and the index.
        """
        self.store.save(as_path(directory), compact)

    def refresh(self) -> None:
        """Take in what another writer has saved since this object was opened or refreshed."""
        self.store.refresh()

    def arguments(self) -> State:
        """Return the constructor's arguments, but for those that a run sets itself."""
        arguments = self.store.arguments() | self._given
        return {name: value for name, value in arguments.items() if name not in ("dim", "shift")}

    # The `Learner` contract. A run keeps the checkpoints, so there the store has no directory.

    def start(self, task: Task) -> None:
        (dim,) = task.input_shape
        options = dataclasses.replace(
            self.store.options,
            dim=dim,
            scale=uses_scaler(self._given["scale"], task),
            metric=self._metric_in(task),
            seed=self.seed or task.seed,
        )
        ranker = self.store.ranker.for_task(task)
        log = SampleLog(dim, task.directory)
        loop = BlockLoop(ranker, options, log, expected=len(task.stream.labels))
        empty = Snapshot.empty(type(self).__name__, loop)
        self.store = Store(empty._replace(vocabulary=Vocabulary(tuple(task.classes))))

    def observe(self, block: Block) -> None:
        self.store.step(block, block[:0], shift=0, top=0)

    def step(self, block: Block, ahead: Block, shift: int) -> tuple[Ranking, Ranking]:
        return self.store.step(block, ahead, shift, TOP)

    def score(self, block: Block, horizon: int | None, top: int = TOP) -> Ranking:
        with self.store.reading() as snapshot:
            return snapshot.loop.score(snapshot.state, block.inputs, block.hashes, horizon, top)

    def state(self) -> State:
        with self.store.reading() as snapshot:
            snapshot.log.sync()
            return snapshot.to_plain(snapshot.log.folder)

    def restore(self, state: State) -> None:
        self.store.restore(state)

    def saved(self) -> None:
        with self.store.reading() as snapshot:
            snapshot.memory.remove_older_index_snapshots()

    def cost(self) -> Cost:
        with self.store.reading() as snapshot:
            return snapshot.loop.cost(snapshot.state, len(snapshot.vocabulary.names))

    def diagnostics(self) -> State:
        with self.store.reading() as snapshot:
            return snapshot.loop.diagnostics(snapshot.state)

    @property
    def devices(self) -> int:  # type: ignore[override]
        """How many devices the index uses."""
        with self.store.reading() as snapshot:
            return snapshot.memory.index.devices

    def _metric_in(self, task: Task) -> str:
        if self._given["metric"] != "auto":
            return self._given["metric"]
        is_embedded = task.embedder is not None and task.embedder.mixes_features
        return "cosine" if is_embedded else metric_for(task.input_shape[0])


def as_path(directory: Directory | None) -> Path | None:
    return None if directory is None else Path(directory)
