"""The memory learner: the scaler and the causal block loop, over an index and a ranker."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ocl_jax.learners.base import NONE, TOP, Block, Cost, Ranking
from ocl_jax.learners.frozen.scaler import Scaler
from ocl_jax.learners.knn import capacity
from ocl_jax.learners.knn.feeder import Feeder, Piece
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.ranker import Past, Queries, Ranker, Tuning
from ocl_jax.memory.hashes import hash_rows
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Mark, Memory
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.memory.settings import block_around
from ocl_jax.storage.plain import State

_MOST_QUERIES, _LONGEST_PIECE = 1024, 4096


class Learned(NamedTuple):
    """The state after a whole number of samples. Nothing in it is ever changed in place."""

    mark: Mark
    scaler: Scaler
    tuning: Tuning
    flops: float


class Samples(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    hashes: np.ndarray | None  # None: those of the inputs, worked out while a device searches
    horizon: int | None = 0  # at which each is ranked before it is learned


class MemoryLearner:
    """Turns one `Learned` into the next. The memory must stand at the mark of the one given."""

    def __init__(
        self,
        ranker: Ranker,
        options: Options,
        log: SampleLog,
        state: State | None = None,
        expected: int = 0,
    ) -> None:
        self.ranker, self.options = ranker, options
        stored = state and state["memory"]
        self.memory = Memory(
            log, options.memory, options.index, options.seed, options.metric, stored, expected
        )

    def from_plain(self, state: State | None) -> Learned:
        """Return what `to_plain` was given, for a memory at that state; None is the beginning."""
        if state is None:
            dim, tuning = self.options.dim, self.ranker.init(self.options)
            return Learned(self.memory.mark, Scaler.empty(dim), tuning, 0.0)
        scaler = Scaler(**state["scaler"])
        tuning = self.ranker.from_plain(state["tuning"], Past(self.memory, scaler, self.options))
        return Learned(self.memory.mark, scaler, tuning, state["flops"])

    def to_plain(self, learned: Learned, snapshot: State | None, with_rows: bool) -> State:
        guard = dataclasses.asdict(learned.mark.guard)
        return {
            "arguments": self.arguments(),
            "scaler": dataclasses.asdict(learned.scaler),
            "memory": {
                "log": self.memory.log.state(with_rows),
                "snapshot": snapshot,
                "guard": guard,
            },
            "tuning": self.ranker.to_plain(learned.tuning),
            "flops": learned.flops,
        }

    def arguments(self) -> State:
        return self.ranker.arguments() | dataclasses.asdict(self.options)

    def advance(
        self, learned: Learned, samples: Samples, ahead: Block | None, shift: int, top: int
    ) -> Iterator[tuple[Learned, Ranking, Ranking]]:
        """Store first, then rank each sample among those before it. `top` 0 only learns.

        Yields the state and the rankings after each piece of a block. See `Learner.step`.
        """
        memory, ranker, options = self.memory, self.ranker, self.options
        options.check_range(samples.inputs)
        pieces = list(self._pieces(samples.inputs, ahead.inputs if ahead else samples.inputs[:0]))
        feeder = Feeder(memory.index, pieces, options)
        for number, piece in enumerate(pieces):
            rows, count = piece.rows, len(piece.inputs)
            depth = top and self._depth(learned, top, piece.first_id + count)
            fed = feeder.take(number, learned.scaler, depth)
            scaler, vectors, stored, found = fed or self._scaled(learned.scaler, piece)
            hashes = hash_rows(piece.inputs) if samples.hashes is None else samples.hashes[rows]
            memory.append(stored, samples.labels[rows], hashes)
            ids = piece.first_id + np.arange(count)
            tuning = ranker.note(learned.tuning, ids, piece.inputs)
            now = later = Ranking.join([])
            if top:
                visible = np.concatenate([ids, ids[: len(piece.ahead)]])
                found = found or memory.search(vectors, depth, visible, ranker.breadth)
                queries = Queries(
                    vectors[:count], ids, found.part(slice(count), depth), piece.inputs
                )
                now = self._rank(tuning, queries, hashes, samples.horizon, top)
                if ahead and len(piece.ahead):
                    rest = slice(count, None)
                    nearest = found.part(rest, depth)
                    queries = Queries(vectors[rest], visible[rest], nearest, piece.ahead)
                    later = self._rank(tuning, queries, ahead.hashes[rows], shift, top)
            flops, is_full = learned.flops, not memory.room
            if is_full:
                flops += len(memory.block) * memory.search_flops()
                tuning = ranker.tune(tuning, Past(memory, scaler, options), memory.block)
                memory.check()
            learned = Learned(memory.mark, scaler, tuning, flops)
            excess = capacity.evicted(memory.log, options.capacity, options.eviction, options.seed)
            if len(excess):
                learned = self.forget(learned, excess)
            yield learned, now, later
            if is_full:
                memory.seal()

    def score(
        self,
        learned: Learned,
        inputs: np.ndarray,
        hashes: np.ndarray,
        horizon: int | None,
        top: int,
    ) -> Ranking:
        """Rank classes for inputs that are not learned; see `Learner.score`."""
        depth, parts = self._depth(learned, top, len(self.memory.log)), []
        for start in range(0, len(inputs), _MOST_QUERIES):
            rows = slice(start, start + _MOST_QUERIES)
            queries = self.ask(learned, inputs[rows], depth, self.ranker.breadth)
            parts.append(self._rank(learned.tuning, queries, hashes[rows], horizon, top))
        return Ranking.join(parts)

    def explain(
        self, learned: Learned, inputs: np.ndarray, hashes: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray, Neighbours]:
        """Return class codes, how sure each is, and the k nearest, for inputs of no fixed time."""
        memory, depth = self.memory, self._depth(learned, TOP, len(self.memory.log))
        k = min(k, len(memory))
        vectors, visible, found, _ = self.ask(learned, inputs, max(k, depth), self.ranker.breadth)
        queries = Queries(vectors, visible, found.part(slice(None), depth), inputs)
        if not len(memory) or not len(inputs):
            return np.full(len(inputs), NONE), np.zeros(len(inputs)), found.part(slice(None), k)
        ranking = self._rank(learned.tuning, queries, hashes, None, TOP)
        confidence = self.ranker.confidence(memory.log, queries.found, ranking)
        if self.options.exact_match:
            confidence = np.where(memory.newest_copy(hashes, visible) < 0, confidence, 1)
        return ranking.classes[:, 0], confidence, found.part(slice(None), k)

    def ask(self, learned: Learned, inputs: np.ndarray, k: int, breadth: int = 1) -> Queries:
        """Scale the inputs, and find the k nearest of all the samples."""
        vectors = self.options.vectors(learned.scaler.scale(inputs))
        visible = np.full(len(inputs), len(self.memory.log))
        return Queries(vectors, visible, self.memory.search(vectors, k, visible, breadth), inputs)

    def forget(self, learned: Learned, ids: np.ndarray) -> Learned:
        """`ids` are living samples, each named once."""
        self.memory.forget(ids)
        tuning = self.ranker.forget(learned.tuning, self.memory.log, ids)
        return learned._replace(mark=self.memory.mark, tuning=tuning)

    def relabel(self, learned: Learned, ids: np.ndarray, codes: np.ndarray) -> Learned:
        """`ids` are living samples, each named once."""
        log = self.memory.log
        former = log.labels[ids]
        log.relabel(np.column_stack([ids, codes]))
        tuning = self.ranker.relabel(learned.tuning, log, ids, former)
        return learned._replace(mark=self.memory.mark, tuning=tuning)

    def erase_forgotten(self, learned: Learned) -> Learned:
        self.memory.erase_forgotten()
        scaler = learned.scaler.anonymous() if len(self.memory) else Scaler.empty(self.options.dim)
        return learned._replace(mark=self.memory.mark, scaler=scaler)

    def cost(self, learned: Learned) -> Cost:
        """With a capacity, evicted samples do not count, though the log keeps them for now."""
        length, size = max(len(self.memory.log), 1), self.memory.stored_bytes()
        held = min(self.options.capacity or length, length)
        of_memory = Cost(0, 0, size * held // length, learned.flops)
        return self.ranker.cost(learned.tuning, self.memory.log, of_memory)

    def diagnostics(self, learned: Learned) -> State:
        return self.ranker.diagnostics(learned.tuning) | self.memory.diagnostics()

    def _pieces(self, inputs: np.ndarray, ahead: np.ndarray) -> Iterator[Piece]:
        first_id, start, options = len(self.memory.log), 0, self.options
        longest = capacity.period(options.capacity) if options.capacity else _LONGEST_PIECE
        while start < len(inputs):
            # Both are powers of two, so the shorter's ends include the longer's.
            block = block_around(first_id + start, min(options.index.block, longest))
            rows = slice(start, block.stop - first_id)
            yield Piece(rows, first_id + start, inputs[rows], ahead[rows])
            start = rows.stop

    def _depth(self, learned: Learned, top: int, stored: int) -> int:
        """More neighbours than samples would only be padding."""
        return min(self.ranker.depth(learned.tuning, top), max(stored, 32))

    def _scaled(self, scaler: Scaler, piece: Piece) -> tuple[Scaler, np.ndarray, np.ndarray, None]:
        """`Feeder.take` on the host, without the search."""
        now, later, is_first = piece.inputs, piece.ahead, not scaler.count
        if self.options.scale:
            scaler, now, later = scaler.advance(now, later)
            if is_first and self.options.metric == "euclidean":
                now[:1], later[:1] = 0, 0  # the scaler leaves them in the features' own units
        vectors = self.options.vectors(np.concatenate([now, later]) if len(later) else now)
        return scaler, vectors, vectors[: len(now)], None

    def _rank(
        self, tuning: Tuning, queries: Queries, hashes: np.ndarray, horizon: int | None, top: int
    ) -> Ranking:
        ranking = self.ranker.rank(tuning, self.memory, queries, horizon, top)
        if not self.options.exact_match:
            return ranking
        copies = self.memory.newest_copy(hashes, queries.visible)
        return (
            ranking if copies.max() < 0 else _put_first(ranking, self.memory.log.labels_of(copies))
        )


def _put_first(ranking: Ranking, known: np.ndarray) -> Ranking:
    """Give the whole score to each row's known label; `NONE` leaves a row as it is."""
    rows = np.flatnonzero(known != NONE)
    classes, scores = ranking.classes.copy(), ranking.scores.copy()
    listed = np.column_stack([known[rows], classes[rows]])
    repeated = listed == listed[:, :1]
    repeated[:, 0] = False
    order = np.argsort(repeated, axis=1, kind="stable")[:, :-1]
    classes[rows] = np.take_along_axis(listed, order, axis=1)
    scores[rows] = np.arange(scores.shape[1]) == 0
    unlisted = None if ranking.unlisted is None else np.where(known == NONE, ranking.unlisted, 0)
    return Ranking(classes, scores, unlisted)
