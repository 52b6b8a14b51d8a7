"""The online loop for labels that come late or not at all. Every sample is still predicted."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from data_pipelines.base.prefetch import prefetched
from ocl_jax.evaluation import loop, metrics
from ocl_jax.evaluation.scenarios import LabelledStream
from ocl_jax.learners.base import NONE, Block, Learner, Stream

_LAST_LABELS_AT_ONCE = 256


@dataclasses.dataclass(frozen=True)
class LateLoop:
    """Predicts each sample of `stream`, while `learner` learns from `labelled` as it arrives.

    `shift` and `reveal` are those of `loop.play`.
    """

    learner: Learner
    stream: Stream
    labelled: LabelledStream
    shift: int
    reveal: Callable[[int], None]

    def play(self, pieces: Iterable[range]) -> Iterator[loop.Played]:
        """Yield the outcome of each of the consecutive `pieces` of the stream."""
        labelled = self.labelled
        is_steady = not (labelled.arrivals.hides or self.shift) and labelled.label_lag == 1
        predict_and_learn = self._in_one_step if is_steady else self._between_updates

        def load(piece: range) -> tuple[range, Block, Block, Block]:
            block, ahead = loop.read_with_ahead(self.stream, piece, self.shift)
            arrived = labelled.arrivals.count_by(piece.stop)
            due = np.arange(
                labelled.learned_by(piece.start), arrived - arrived % labelled.label_lag
            )
            return piece, block, ahead, labelled.read(due) if len(due) else block[:0]

        for piece, block, ahead, lesson in prefetched(load, pieces):
            start = time.perf_counter()
            records = np.concatenate(list(predict_and_learn(block, ahead, lesson)))
            learned = labelled.learned_by(piece.start) + len(lesson)
            last_labels = np.arange(learned, labelled.learned_by(piece.stop))
            for last in loop.read_blocks(labelled, last_labels, _LAST_LABELS_AT_ONCE):
                self._teach(last)
            yield loop.Played(piece, records, time.perf_counter() - start)

    def _in_one_step(self, block: Block, ahead: Block, lesson: Block) -> Iterator[np.ndarray]:
        """A steady delay is near-future prediction, which `Learner.step` does a block at a time."""
        waiting, lag = len(block) - len(lesson), self.labelled.arrivals.lag
        if waiting:  # for the first label
            yield from self._between_updates(block[:waiting], ahead, lesson[:0])
        if len(lesson):
            queries = block[waiting:]
            _, ranking = loop.step(self.learner, lesson, queries.unlabelled(), lag, self.reveal)
            yield metrics.records_of(queries.labels, ranking)

    def _between_updates(self, block: Block, ahead: Block, lesson: Block) -> Iterator[np.ndarray]:
        """Score together the samples between which the learner learns nothing."""
        learned, horizon = self.labelled.learned_by(block.positions), self.labelled.horizon
        edges = [0, *(np.flatnonzero(np.diff(learned)) + 1), len(block)]
        queries, ahead, taught = _as_queries(block), _as_queries(ahead), 0
        for rows in itertools.starmap(slice, itertools.pairwise(edges)):
            due = learned[rows.start] - learned[0]
            self._teach(lesson[taught:due])
            now = self.learner.score(queries[rows], horizon if self.labelled.arrivals.lag else 0)
            later = self.learner.score(ahead[rows], horizon) if rows.start < len(ahead) else None
            yield metrics.records_of(block.labels[rows], now, later)
            taught = due
        self._teach(lesson[taught:])

    def _teach(self, samples: Block) -> None:
        if len(samples):
            self.reveal(int(samples.positions[-1]) + 1)
            self.learner.observe(samples)


def _as_queries(block: Block) -> Block:
    """They have no place in the learner's stream."""
    return dataclasses.replace(block.unlabelled(), positions=np.full(len(block), NONE))
