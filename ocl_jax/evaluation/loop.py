"""The loops that feed a learner. They decide when a label is revealed."""

import bisect
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from data_pipelines.base.prefetch import prefetched
from ocl_jax.evaluation import metrics
from ocl_jax.learners.base import Block, Learner, Ranking, Stream, score_then_observe
from ocl_jax.memory.settings import power_of_two_up_to


class Played(NamedTuple):
    """The outcome of one block."""

    positions: range
    records: np.ndarray
    seconds: float  # in the learner alone


def block_size(learner: Learner, samples: int) -> int:
    """Return how many samples to give the learner at a time, for a stream of so many `samples`.

    That is enough to run fast, and few enough for a short stream to give a curve.
    """
    # On an accelerator one call holds several of the memory's blocks, which it then overlaps.
    most_features = 1024 if jax.default_backend() == "cpu" else 32_768
    most = most_features if learner.inputs == "features" else 256
    return max(32, learner.label_lag, min(most, power_of_two_up_to(samples // 64)))


def blocks(positions: range, size: int, cuts: Sequence[int] = ()) -> Iterator[range]:
    """Cut `positions` at multiples of `size`, and at the ascending `cuts`.

    So a resumed run makes the calls of an unbroken one.
    """
    for start in range(positions.start - positions.start % size, positions.stop, size):
        if piece := range(max(start, positions.start), min(start + size, positions.stop)):
            inside = cuts[bisect.bisect(cuts, piece.start) : bisect.bisect_left(cuts, piece.stop)]
            yield from itertools.starmap(range, itertools.pairwise([piece[0], *inside, piece.stop]))


def read_blocks(stream: Stream, positions: np.ndarray, size: int) -> Iterator[Block]:
    """Yield `positions` of `stream` in blocks of `size`, reading one ahead."""
    pieces = (positions[start : start + size] for start in range(0, len(positions), size))
    return prefetched(stream.read, pieces)


def read_with_ahead(stream: Stream, piece: range, shift: int) -> tuple[Block, Block]:
    """Return `piece` of `stream`, and without labels the samples `shift` later; none for 0."""
    block = stream.read(np.arange(piece.start, piece.stop))
    later = np.arange(piece.start + shift, min(piece.stop + shift, len(stream.labels)))
    return block, stream.read(later).unlabelled() if shift and len(later) else block[:0]


def play(
    learner: Learner,
    stream: Stream,
    positions: range,
    shift: int,
    size: int,
    reveal: Callable[[int], None] = lambda count: None,
    cuts: Sequence[int] = (),
    given: np.ndarray | None = None,
) -> Iterator[Played]:
    """Predict, then learn, each sample, and yield the outcome of each block.

    Args:
        learner: has learned all that comes before `positions`.
        stream: the samples.
        positions: those to play.
        shift: if not 0, the sample that far ahead is predicted too.
        size: of a block.
        reveal: told how many labels have been given to the learner, just before they are.
        cuts: further positions at which a block ends.
        given: the labels to learn, if not the stream's own, against which it is still scored.
    """

    def load(piece: range) -> tuple[range, Block, Block]:
        return piece, *read_with_ahead(stream, piece, shift)

    for piece, block, ahead in prefetched(load, blocks(positions, size, cuts)):
        lesson = (
            block if given is None else dataclasses.replace(block, labels=given[block.positions])
        )
        start = time.perf_counter()
        rankings = step(learner, lesson, ahead, shift, reveal)
        seconds = time.perf_counter() - start
        yield Played(piece, metrics.records_of(block.labels, *rankings), seconds)


def step(
    learner: Learner, block: Block, ahead: Block, shift: int, reveal: Callable[[int], None]
) -> tuple[Ranking, Ranking]:
    """Return `learner.step(block, ahead, shift)`, calling `reveal` as `play` describes."""
    if type(learner).step is not Learner.step:  # its own step is handed the whole block's labels
        reveal(int(block.positions[-1]) + 1)
        return learner.step(block, ahead, shift)

    return score_then_observe(learner, block, ahead, shift, reveal)


def score(learner: Learner, test: Iterable[Block]) -> np.ndarray:
    """Return the records of test data, from which the learner learns nothing."""
    parts = [
        metrics.records_of_test(block.labels, learner.score(block.unlabelled(), None))
        for block in test
    ]
    return np.concatenate([np.empty(0, metrics.TEST_RECORD), *parts])
