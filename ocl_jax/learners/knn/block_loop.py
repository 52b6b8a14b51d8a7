"""The block loop: predict and then learn each sample, a block at a time.

The protocol is per sample, but one search a sample would be slow. So a run of samples is stored
first, and each is then searched for among the samples before it. That gives the per-sample result
with one search. `BlockLoop.run` is the whole step.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from ocl_jax.learners.base import NONE, TOP, Cost, Ranking, State
from ocl_jax.learners.knn import capacity, novelty
from ocl_jax.learners.knn.device_pipeline import DevicePipeline, Piece, ScaledPiece
from ocl_jax.learners.knn.near_copies import Nearest
from ocl_jax.learners.knn.options import Options, split_arguments
from ocl_jax.learners.knn.ranker import History, Queries, Ranker, RankerState
from ocl_jax.learners.scaler import OPENING, Scaler
from ocl_jax.memory.hashes import hash_rows
from ocl_jax.memory.log import LogPosition, SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.memory.search_width import SearchWidthController
from ocl_jax.memory.settings import block_around

_MOST_QUERIES = 1024  # scored at a time
_LONGEST_PIECE = 4096


class LearnerState(NamedTuple):
    """All that was learned from a whole number of samples. It is never changed in place."""

    position: LogPosition
    controller: SearchWidthController
    scaler: Scaler
    ranker: RankerState
    flops: float


class Samples(NamedTuple):
    """Samples to learn, and what to predict on the way."""

    inputs: np.ndarray
    labels: np.ndarray  # class codes
    hashes: np.ndarray | None = None  # None: hash the inputs, while an accelerator searches
    top: int = 0  # classes to rank for each sample before it is learned; 0 only learns
    horizon: int | None = 0  # at which those rankings are made
    # Near-future queries. Row i lies `shift` after sample i, and is ranked at the same moment.
    ahead_inputs: np.ndarray = np.empty((0, 0), np.float32)
    ahead_hashes: np.ndarray = np.empty(0, np.uint64)
    shift: int = 0


class Outcome(NamedTuple):
    """The state after a piece of samples, and the rankings of the piece and of its queries."""

    state: LearnerState
    now: Ranking
    ahead: Ranking


class Explanation(NamedTuple):
    """What a memory makes of some queries. Each part has a row for each."""

    codes: np.ndarray
    confidences: np.ndarray
    novelties: np.ndarray
    nearest: Neighbours


class BlockLoop:
    """Turns one `LearnerState` into the next, and answers queries.

    Its memory changes in place. Every method expects it to stand where the given state does.

    Args:
        ranker: Turns neighbours into classes.
        options: The learner's settings.
        log: The samples.
        stored_memory: The stored state of the memory that `log` was opened with, if any.
        expected: How many samples may come in all, if that is known.
    """

    def __init__(
        self,
        ranker: Ranker,
        options: Options,
        log: SampleLog,
        stored_memory: State | None = None,
        expected: int = 0,
    ) -> None:
        self.ranker = ranker
        self.options = options
        self.memory = Memory(
            log,
            options.memory,
            options.index,
            options.seed,
            options.metric,
            stored_memory,
            expected,
        )
        self._calibrator = novelty.Calibrator()

    def run(self, state: LearnerState, samples: Samples) -> Iterator[Outcome]:
        """Predict and learn each sample in order, and yield the outcome of each piece.

        A piece is a run of `samples` within one block of the memory, with no eviction inside it.
        """
        self.options.check_range(samples.inputs)
        pieces = list(self._cut_into_pieces(samples))
        pipeline = DevicePipeline(self.memory.index, pieces, self.options)
        for number, piece in enumerate(pieces):
            k = self._neighbours_needed(state, samples.top, piece.stop_id) if samples.top else 0

            # 1. Scale each sample by the statistics of its own moment. On an accelerator the
            #    pipeline does this, and the search too.
            scaled = pipeline.take(number, state.scaler, k) or self._scale(state.scaler, piece)

            # 2. Store the whole piece.
            if samples.hashes is None:
                hashes = hash_rows(piece.inputs)
            else:
                hashes = samples.hashes[piece.rows]
            self.memory.append(scaled.stored, samples.labels[piece.rows], hashes)
            ranker_state = self.ranker.observe(state.ranker, piece.ids, piece.inputs)
            state = state._replace(scaler=scaled.scaler, ranker=ranker_state)

            # 3. Search, with each sample seeing only those before it, and rank its classes.
            now = ahead = Ranking.join([])
            if samples.top:
                now, ahead = self._predict_piece(state, samples, piece, scaled, hashes, k)

            # 4. At the end of a block, tune the ranker and the search width. Or work ahead.
            block_is_full = self.memory.block_is_full
            if block_is_full:
                state = self._tune(state)
            history = self._history(state.scaler)
            state = state._replace(ranker=self.ranker.work_ahead(state.ranker, history, piece.ids))

            # 5. Keep within the capacity, if there is one.
            state = self._evict(self._in_step_with_memory(state))
            yield Outcome(state, now, ahead)

            # 6. Move a full block into the index. This comes after the caller has the outcome,
            #    because an index cannot be rewound: undoing the step would mean rebuilding it.
            if block_is_full:
                self.memory.seal()

    def _cut_into_pieces(self, samples: Samples) -> Iterator[Piece]:
        """Cut the samples where a block ends or an eviction is due, and into pieces that fit."""
        longest = min(self.options.index.block, _LONGEST_PIECE)
        if self.options.capacity:
            # Both are powers of two, so every end of the longer is an end of the shorter.
            longest = min(longest, capacity.period(self.options.capacity))
        first_id = len(self.memory.log)
        ahead = samples.ahead_inputs if len(samples.ahead_inputs) else samples.inputs[:0]
        start = 0
        while start < len(samples.inputs):
            stop = block_around(first_id + start, longest).stop - first_id
            rows = slice(start, stop)
            yield Piece(rows, first_id + start, samples.inputs[rows], ahead[rows])
            start = stop

    def _scale(self, scaler: Scaler, piece: Piece) -> ScaledPiece:
        now, ahead = piece.inputs, piece.ahead
        if self.options.scale:
            is_first = scaler.count == 0
            scaler, now, ahead = scaler.advance(now, ahead)
            if is_first and self.options.metric == "euclidean":
                # The scaler leaves the first sample in its own units, far from all later ones.
                now[:1] = 0
                ahead[:1] = 0
        vectors = self.options.vectors(np.concatenate([now, ahead]) if len(ahead) else now)
        return ScaledPiece(scaler, vectors, stored=vectors[: len(now)], found=None)

    def _predict_piece(
        self,
        state: LearnerState,
        samples: Samples,
        piece: Piece,
        scaled: ScaledPiece,
        hashes: np.ndarray,
        k: int,
    ) -> tuple[Ranking, Ranking]:
        """Rank the samples of a stored piece, and its near-future queries, from one search."""
        # A sample sees the ids below its own, and so does the query that goes with it.
        visible = np.concatenate([piece.ids, piece.ids[: len(piece.ahead)]])
        found = scaled.found
        if found is None:
            found = self.memory.search(scaled.vectors, k, visible, self.ranker.breadth)

        def queries(rows: slice, inputs: np.ndarray) -> Queries:
            return Queries(scaled.vectors[rows], visible[rows], found.part(rows, k), inputs)

        own = queries(slice(len(piece.inputs)), piece.inputs)
        now = self._rank(state, own, hashes, samples.horizon, samples.top)
        if not len(piece.ahead):
            return now, Ranking.join([])
        later = queries(slice(len(piece.inputs), None), piece.ahead)
        later_hashes = samples.ahead_hashes[piece.rows]
        return now, self._rank(state, later, later_hashes, samples.shift, samples.top)

    def _rank(
        self,
        state: LearnerState,
        queries: Queries,
        hashes: np.ndarray,
        horizon: int | None,
        top: int,
    ) -> Ranking:
        """Ask the ranker, but give an input that was learned before its latest label."""
        ranking = self.ranker.rank(state.ranker, self.memory, queries, horizon, top)
        if not self.options.exact_match:
            return ranking
        copies = self.memory.find_copies(hashes, queries.visible)
        if (copies < 0).all():
            return ranking
        return _put_first(ranking, self.memory.log.labels_of(copies))

    def _tune(self, state: LearnerState) -> LearnerState:
        block = self.memory.block
        flops = state.flops + len(block) * self.memory.search_flops()
        ranker_state = self.ranker.tune(state.ranker, self._history(state.scaler), block)
        self.memory.tune_search_width()
        return state._replace(ranker=ranker_state, flops=flops)

    def _evict(self, state: LearnerState) -> LearnerState:
        options = self.options
        excess = capacity.evicted(self.memory.log, options.capacity, options.eviction, options.seed)
        return self.forget(state, excess) if len(excess) else state

    # Queries that are not learned.

    def search(self, state: LearnerState, inputs: np.ndarray, k: int, breadth: int = 1) -> Queries:
        """Scale the `inputs`, and find the k nearest of all the samples for each."""
        vectors = self._history(state.scaler).vectors(inputs)
        visible = np.full(len(inputs), len(self.memory.log))
        return Queries(vectors, visible, self.memory.search(vectors, k, visible, breadth), inputs)

    def score(
        self,
        state: LearnerState,
        inputs: np.ndarray,
        hashes: np.ndarray,
        horizon: int | None,
        top: int,
    ) -> Ranking:
        """Rank at least `top` classes for each of the `inputs`, as `Learner.score` does."""
        k = self._neighbours_needed(state, top, len(self.memory.log))
        parts = []
        for start in range(0, len(inputs), _MOST_QUERIES):
            rows = slice(start, start + _MOST_QUERIES)
            queries = self.search(state, inputs[rows], k, self.ranker.breadth)
            parts.append(self._rank(state, queries, hashes[rows], horizon, top))
        return Ranking.join(parts)

    def explain(
        self,
        state: LearnerState,
        inputs: np.ndarray,
        hashes: np.ndarray,
        shown: int,
        unrelated: np.ndarray | None = None,
    ) -> Explanation:
        """Explain each of the `inputs`, with its `shown` nearest samples.

        `unrelated` inputs show none of the things that are taught; see `novelty.py`.
        """
        parts = []
        for start in range(0, max(len(inputs), 1), _MOST_QUERIES):
            rows = slice(start, start + _MOST_QUERIES)
            parts.append(self._explain(state, inputs[rows], hashes[rows], shown, unrelated))
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)

    def _explain(
        self,
        state: LearnerState,
        inputs: np.ndarray,
        hashes: np.ndarray,
        shown: int,
        unrelated: np.ndarray | None,
    ) -> Explanation:
        log, count = self.memory.log, len(inputs)
        k = self._neighbours_needed(state, TOP, len(log))
        shown = min(shown, len(self.memory))
        queries = self.search(state, inputs, max(shown, k, novelty.NEIGHBOURS), self.ranker.breadth)
        found = queries.found
        if not len(self.memory) or not count:
            nothing = found.part(slice(None), shown)
            return Explanation(np.full(count, NONE), np.zeros(count), np.ones(count), nothing)
        ranked = queries._replace(found=found.part(slice(None), k))
        ranking = self._rank(state, ranked, hashes, None, TOP)

        space = self.ranker.space(state.ranker, self._history(state.scaler))
        near = found.part(slice(None), novelty.NEIGHBOURS)
        if space.memory is not self.memory:
            visible = np.full(count, len(space.memory.log))
            near = space.memory.search(space.vectors(inputs), novelty.NEIGHBOURS, visible)
        nearest = Nearest.of(space.memory.log, near)
        calibration = self._calibrator.latest(log, space, unrelated)
        novelties, known = calibration.judge(space.memory, nearest)
        confidences = known * self.ranker.confidence(
            state.ranker, ranking, nearest, calibration.left_out
        )

        is_learned = self.memory.find_copies(hashes) >= 0
        novelties[is_learned] = 0
        if self.options.exact_match:
            confidences[is_learned] = 1
        codes = ranking.classes[:, 0]
        return Explanation(codes, confidences, novelties, found.part(slice(None), shown))

    # Changes to samples that were learned. `ids` are living samples, each named once.

    def forget(self, state: LearnerState, ids: np.ndarray) -> LearnerState:
        """Leave the samples `ids` out of every later prediction."""
        self.memory.forget(ids)
        ranker_state = self.ranker.forget(state.ranker, self.memory.log, ids)
        return self._in_step_with_memory(state._replace(ranker=ranker_state))

    def relabel(self, state: LearnerState, ids: np.ndarray, codes: np.ndarray) -> LearnerState:
        """Give the samples `ids` the class `codes`."""
        log = self.memory.log
        former = log.labels[ids]
        log.relabel(np.column_stack([ids, codes]))
        ranker_state = self.ranker.relabel(state.ranker, log, ids, former)
        return self._in_step_with_memory(state._replace(ranker=ranker_state))

    def without_traces(self, state: LearnerState) -> LearnerState:
        """Return a state from which no forgotten sample can be read. The memory stays."""
        log, scaler = self.memory.log, state.scaler
        if not len(self.memory):
            scaler = Scaler.empty(self.options.dim)
        elif (log.unerased < OPENING).any():  # the scaler holds its first samples as they came
            scaler = scaler.anonymous()
        return state._replace(scaler=scaler, ranker=self.ranker.without_traces(state.ranker, log))

    def erase_forgotten(self, state: LearnerState, rebuild: bool) -> LearnerState:
        """Do `Memory.erase_forgotten`."""
        self.memory.erase_forgotten(rebuild)
        return self._in_step_with_memory(state)

    # Accounts, and the stored form.

    def cost(self, state: LearnerState, classes: int) -> Cost:
        """Return the cost so far, for that many `classes`: the ranker's, and the searches'."""
        of_ranker = self.ranker.cost(self.options, len(self.memory.log), classes)
        return of_ranker.plus(Cost.of(0, 0, state.flops))

    def diagnostics(self, state: LearnerState) -> State:
        return self.ranker.diagnostics(state.ranker) | self.memory.diagnostics()

    def arguments(self) -> State:
        """Return the arguments of the learner's constructor, with "auto" resolved."""
        return dataclasses.asdict(self.ranker) | dataclasses.asdict(self.options)

    def initial_state(self) -> LearnerState:
        """Return the state before any sample."""
        return self._state_here(Scaler.empty(self.options.dim), self.ranker.init(self.options), 0.0)

    def to_plain(self, state: LearnerState, folder: Path | None, with_index: bool = True) -> State:
        """Return `state` as a checkpoint holds it.

        Args:
            state: The state to store.
            folder: Holds the log's rows, and gets a snapshot of the index if one is due. With
                None, the rows are part of the result.
            with_index: False leaves the snapshot of the index out.
        """
        memory = {
            "log": self.memory.log.state(with_rows=folder is None),
            "snapshot": self.memory.write_index_snapshot(folder) if folder and with_index else None,
            "search_width": dataclasses.asdict(state.controller),
        }
        return {
            "arguments": self.arguments(),
            "scaler": dataclasses.asdict(state.scaler),
            "memory": memory,
            "ranker": self.ranker.to_plain(state.ranker),
            "flops": state.flops,
        }

    @classmethod
    def open(
        cls, ranker: Ranker, stored: State, folder: Path | None, expected: int = 0
    ) -> "BlockLoop":
        """Return a loop whose memory stands where `to_plain` found it."""
        options, _ = split_arguments(stored["arguments"])
        log = SampleLog(options.dim, folder, stored["memory"]["log"])
        return cls(ranker, options, log, stored["memory"], expected)

    def from_plain(self, stored: State, earlier: LearnerState | None = None) -> LearnerState:
        """Undo `to_plain`. The memory must stand there, and may have stood at `earlier` before."""
        scaler = Scaler(**stored["scaler"])
        ranker_state = self.ranker.from_plain(stored["ranker"], self._history(scaler))
        if earlier:
            ranker_state = self.ranker.reusing(ranker_state, earlier.ranker)
        return self._state_here(scaler, ranker_state, stored["flops"])

    def _state_here(self, scaler: Scaler, ranker_state: RankerState, flops: float) -> LearnerState:
        memory = self.memory
        return LearnerState(memory.log.position, memory.controller, scaler, ranker_state, flops)

    def _in_step_with_memory(self, state: LearnerState) -> LearnerState:
        return state._replace(position=self.memory.log.position, controller=self.memory.controller)

    def _history(self, scaler: Scaler) -> History:
        return History(self.memory, scaler, self.options)

    def _neighbours_needed(self, state: LearnerState, top: int, stored: int) -> int:
        """Ask the ranker, but not for many more than are `stored`: they would only be padding."""
        return min(self.ranker.neighbours_needed(state.ranker, top), max(stored, 32))


def _put_first(ranking: Ranking, known: np.ndarray) -> Ranking:
    """Give the whole score to each row's `known` label. `NONE` leaves a row as it is."""
    rows = np.flatnonzero(known != NONE)
    # Put the label in front. Then drop its other mention, or else the last class.
    listed = np.column_stack([known[rows], ranking.classes[rows]])
    is_repeat = listed == listed[:, :1]
    is_repeat[:, 0] = False
    kept = np.argsort(is_repeat, axis=1, kind="stable")[:, :-1]

    classes = ranking.classes.copy()
    classes[rows] = np.take_along_axis(listed, kept, axis=1)
    scores = ranking.scores.copy()
    scores[rows] = 0
    scores[rows, 0] = 1
    unlisted = None if ranking.unlisted is None else np.where(known == NONE, ranking.unlisted, 0)
    return Ranking(classes, scores, unlisted)
