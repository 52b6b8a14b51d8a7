"""The methods of ACM and Hybrid: they check what users pass, and hand it to the store."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.errors import InputError
from ocl_jax.learners.base import TOP, Block, Cost, Ranking, Task
from ocl_jax.learners.frozen.novelty import novelty as novelty_in
from ocl_jax.learners.frozen.validation import checked_features, whole_number
from ocl_jax.learners.knn.learner import MemoryLearner
from ocl_jax.learners.knn.ranker import Ranker
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.version import Version
from ocl_jax.learners.knn.vocabulary import Vocabulary
from ocl_jax.memory import snapshots
from ocl_jax.memory.directory import MemoryDirectory
from ocl_jax.memory.hashes import hash_rows
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.storage.plain import State

Directory = str | os.PathLike[str]
CONFIG_KEYS = (
    *("k", "memory", "scale", "exact_match", "seed", "index"),
    *("metric", "capacity", "eviction"),
)


class HasStore(Protocol):
    store: Store


Front = TypeVar("Front", bound=HasStore)


def as_path(directory: Directory | None) -> Path | None:
    return None if directory is None else Path(directory)


def option(name: str) -> Any:
    """Return a read-only attribute for one of the constructor's arguments."""
    return property(lambda self: getattr(self.store.options, name))


def load(
    kind: type[Front], ranker: Callable[..., Ranker], directory: Directory, read_only: bool
) -> Front:
    if not read_only:
        MemoryDirectory(Path(directory)).check_lock()
    store = Store.open(Path(directory), {kind.__name__: ranker}, read_only)
    # The empty store that this makes is replaced at once, so it may as well be narrow.
    memory = kind(**store.read(lambda version: version.learner.arguments()) | {"dim": 1})
    memory.store = store
    return memory


def length(self: HasStore) -> int:
    """Count the samples that were learned and not forgotten."""
    return len(self.store)


def predict_then_learn(self: HasStore, features: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Take one step of the protocol for each row in turn, and return the predictions.

    Args:
        features: (rows, dim) real numbers, or one flat row.
        labels: One a row; all strings, or all non-negative integers.
    """
    rows = checked_features(features, self.store.options.dim)
    return self.store.learn(rows, labels, predict=True)


def predict(self: HasStore, features: ArrayLike, horizon: int | None = 0) -> np.ndarray:
    """Return one label a row; "none" is None for strings and -1 for integers.

    Args:
        features: (rows, dim) real numbers, or one flat row.
        horizon: When the rows come: 0 is next in the stream, None is at no particular time.
    """
    rows = checked_features(features, self.store.options.dim)
    return self.store.read(lambda version: version.predict(rows, hash_rows(rows), horizon))


def learn(self: HasStore, features: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Learn the rows in turn, and return their ids, which count up from 0.

    Args:
        features: (rows, dim) real numbers, or one flat row.
        labels: One a row; all strings, or all non-negative integers.
    """
    return self.store.learn(checked_features(features, self.store.options.dim), labels)


def novelty(self: HasStore, features: ArrayLike) -> np.ndarray:
    """Return how unlike the memory each row is, from 0 to 1; about 5% of known things pass 0.95.

    Args:
        features: (rows, dim) real numbers, or one flat row.
    """
    rows = checked_features(features, self.store.options.dim)
    return self.store.read(lambda version: novelty_in(version, rows, hash_rows(rows)))


def neighbours(self: HasStore, features: ArrayLike, k: int = 16) -> Neighbours:
    """Return ids and similarities, best first.

    Args:
        features: (rows, dim) real numbers, or one flat row.
        k: The number of columns, if the memory holds that many samples.
    """
    rows, k = checked_features(features, self.store.options.dim), whole_number("k", k, 1)

    def nearest(version: Version) -> Neighbours:
        columns = min(k, len(version.learner.memory))
        found = version.learner.ask(version.learned, rows, max(columns, 1)).found
        return found.part(slice(None), columns)

    return self.store.read(nearest)


def forget(self: HasStore, ids: ArrayLike) -> None:
    """Remove the samples with these `ids` from every later vote.

    `save(compact=True)` erases them from disk.
    """
    given = np.asarray(ids).ravel()
    if not given.size:
        return
    if given.dtype.kind not in "iu":
        raise InputError(f"Ids must be whole numbers, not {given.dtype}.")
    self.store.forget(given)


def save(self: HasStore, directory: Directory | None = None, compact: bool = False) -> None:
    """Save what is new to the memory's own directory, or copy the memory to another.

    Args:
        directory: An empty directory, or an earlier copy. None is the memory's own.
        compact: First erase forgotten samples from the log, the index and older checkpoints.
    """
    self.store.save(as_path(directory), compact)


def refresh(self: HasStore) -> None:
    """Take in what another writer has saved since this object was opened or refreshed."""
    self.store.refresh()


def enter(self: Front) -> Front:
    return self


def leave(self: HasStore, *exception: object) -> None:
    """Save to the memory's directory, if it has one; also after an exception."""
    self.store.close()


# The `Learner` contract. A run keeps the checkpoints, so the store has no directory of its own.


def start(self: HasStore, task: Task, ranker: Ranker | None = None) -> None:
    options = dataclasses.replace(self.store.options, dim=task.input_shape[0])
    log, samples = SampleLog(options.dim, task.directory), len(task.stream.labels)
    learner = MemoryLearner(ranker or self.store.ranker, options, log, expected=samples)
    version = Version.over(type(self).__name__, learner)
    self.store = Store(version._replace(vocabulary=Vocabulary(tuple(task.classes))))


def observe(self: HasStore, block: Block) -> None:
    self.store.step(block, None, 0, top=0)


def step(self: HasStore, block: Block, ahead: Block, shift: int) -> tuple[Ranking, Ranking]:
    return self.store.step(block, ahead, shift, TOP)


def score(self: HasStore, block: Block, horizon: int | None, top: int = TOP) -> Ranking:
    return self.store.read(
        lambda now: now.learner.score(now.learned, block.inputs, block.hashes, horizon, top)
    )


def state(self: HasStore) -> State:
    return self.store.read(Version.own_state)


def restore(self: HasStore, state: State) -> None:
    self.store.restore(state)


def saved(self: HasStore) -> None:
    memory = self.store.read(lambda version: version.learner.memory)
    if memory.log.folder:
        snapshots.remove_others(memory.log.folder, memory.snapshot)


def cost(self: HasStore) -> Cost:
    return self.store.read(lambda version: version.learner.cost(version.learned))


def diagnostics(self: HasStore) -> State:
    return self.store.read(lambda version: version.learner.diagnostics(version.learned))


def _devices(self: HasStore) -> int:
    return self.store.read(lambda version: version.learner.memory.index.devices)


devices: Any = property(_devices)
