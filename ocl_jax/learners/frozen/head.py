"""The embedder's own frozen classifier: the "no kNN" ablation of Prabhu et al. 2023."""

import jax
import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import NONE, TOP, Block, Cost, Learner, Ranking, State, Task
from ocl_jax.learners.method import Entry

_ROWS = 512  # scored at a time
_NEVER = np.iinfo(np.int64).max


class FrozenHead(Learner):
    """Learns only which classes the stream has shown, since the others must be masked."""

    def start(self, task: Task) -> None:
        if task.embedder is None or task.embedder.head is None:
            raise InputError(
                "The method head needs the classifier of an mlp embedder, and this run has none. "
                "Give the data a pretrain split (--split=paper) and set embedder.kind to mlp."
            )
        self._head, self._samples = task.embedder.head, 0
        self._first = np.full(len(task.classes), _NEVER)  # the position of each class's first

    def observe(self, block: Block) -> None:
        np.minimum.at(self._first, block.labels, self._samples + np.arange(len(block)))
        self._samples += len(block)

    def score(self, block: Block, horizon: int | None) -> Ranking:
        return self._rank(block.inputs, np.full(len(block), self._samples))

    def step(self, block: Block, ahead: Block, shift: int) -> tuple[Ranking, Ranking]:
        learned = self._samples + np.arange(len(block))
        self.observe(block)
        return self._rank(block.inputs, learned), self._rank(ahead.inputs, learned[: len(ahead)])

    def state(self) -> State:
        return {"first": self._first.copy(), "samples": self._samples}

    def restore(self, state: State) -> None:
        self._first, self._samples = state["first"], state["samples"]

    def cost(self) -> Cost:
        parameters = self._head.parameters
        return Cost.of(parameters, 0, 2.0 * self._samples * parameters)

    def _rank(self, embeddings: np.ndarray, learned: np.ndarray) -> Ranking:
        codes, parts = self._head.classes, []
        for start in range(0, len(embeddings), _ROWS):
            rows = slice(start, start + _ROWS)
            seen = self._first[codes] < learned[rows, None]
            logits = np.where(seen, self._head.logits(embeddings[rows]), -np.inf)
            scores, columns = map(np.asarray, jax.lax.top_k(logits, min(TOP, len(codes))))
            parts.append(Ranking(np.where(scores > -np.inf, codes[columns], NONE), scores))
        return Ranking.join(parts)


ENTRY = Entry("The embedder's frozen classifier", FrozenHead)
