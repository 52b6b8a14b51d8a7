"""One consistent state of a memory, with its labels and paths, and its stored form."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ocl_jax.learners.base import State
from ocl_jax.learners.knn.block_loop import BlockLoop, LearnerState
from ocl_jax.learners.knn.vocabulary import Vocabulary
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.storage.sample_paths import SamplePaths


class Snapshot(NamedTuple):
    """All that a memory knows at one moment.

    Successive snapshots share the loop's memory and the paths, which are too large to copy. Rows,
    forgotten ids and new labels are all appended, so `rewind` can take them back to an earlier
    snapshot. Only erasing cannot be undone.
    """

    method: str  # the name of the class that opens it
    loop: BlockLoop
    state: LearnerState
    vocabulary: Vocabulary
    paths: SamplePaths
    metadata: State  # the rest of its checkpoint, such as a classifier's running accuracy
    checkpoint: int = 0  # the number of the newest one that it includes
    is_saved: bool = True

    @classmethod
    def empty(cls, method: str, loop: BlockLoop, directory: Path | None = None) -> "Snapshot":
        """Return the snapshot of a `loop` that has no samples yet."""
        return cls(method, loop, loop.initial_state(), Vocabulary(), SamplePaths(directory), {})

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: State,
        loop: BlockLoop,
        paths: SamplePaths,
        earlier: LearnerState | None = None,
    ) -> "Snapshot":
        """Return the snapshot in a `checkpoint`, given a `loop` and `paths` that stand there.

        `earlier` is as in `BlockLoop.from_plain`.
        """
        stored = checkpoint["learner"]
        former_names = tuple((code, name) for code, name in stored["renamed"])
        vocabulary = Vocabulary(tuple(stored["classes"]), former_names)
        metadata = {key: checkpoint[key] for key in checkpoint.keys() - {"learner", "names"}}
        return cls(
            stored["method"], loop, loop.from_plain(stored, earlier), vocabulary, paths, metadata
        )

    @property
    def memory(self) -> Memory:
        return self.loop.memory

    @property
    def log(self) -> SampleLog:
        return self.loop.memory.log

    def predict(self, inputs: np.ndarray, hashes: np.ndarray, horizon: int | None) -> np.ndarray:
        """Return the label of each of the `inputs`."""
        ranking = self.loop.score(self.state, inputs, hashes, horizon, top=1)
        return self.vocabulary.decode(ranking.classes[:, 0])

    def labels_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the labels of the samples `ids`."""
        return self.vocabulary.decode(self.log.labels[ids])

    def class_sizes(self) -> np.ndarray:
        """Return the number of living samples for each class code."""
        living_labels = self.log.labels[self.log.alive]
        return np.bincount(living_labels, minlength=len(self.vocabulary.names))

    def to_plain(self, folder: Path | None, with_index: bool = True) -> State:
        """Return the "learner" of a checkpoint. The arguments are as in `BlockLoop.to_plain`."""
        return {
            "method": self.method,
            "classes": list(self.vocabulary.names),
            "renamed": [list(pair) for pair in self.vocabulary.former],
            **self.loop.to_plain(self.state, folder, with_index),
        }

    def rewind(self) -> None:
        """Undo whatever an unfinished change has done to the memory and the paths."""
        self.memory.rewind(self.state.position, self.state.controller)
        self.paths.rewind(len(self.log))
