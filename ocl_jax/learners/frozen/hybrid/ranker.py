"""Hybrid's `Ranker`: it scores candidates with every member, blends them, and tunes the blend."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ocl_jax.learners.base import NONE, Cost, Ranking
from ocl_jax.learners.frozen.hybrid import panel, released
from ocl_jax.learners.frozen.hybrid.blend import Blend, Prior
from ocl_jax.learners.frozen.hybrid.discriminant import Discriminant
from ocl_jax.learners.frozen.hybrid.raw_inputs import RawInputs
from ocl_jax.learners.frozen.hybrid.ridge import Ridge
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.ranker import Past, Queries
from ocl_jax.memory.guard import sample_block
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.memory.settings import block_around
from ocl_jax.storage.plain import State

_LONGEST_METRIC_PERIOD, _LONGEST_FRAME_PERIOD = 2**14, 2**11
_STAND_INS = 256  # for test data, at each refresh of the metric
_FIRST_EXAMPLES = 512  # for a blend that starts afresh
_SMALLEST_CLASS_LEFT_OUT = 4
_LARGEST_EVICTING_RIDGE = 512  # since each eviction solves it again


class Tuning(NamedTuple):
    """All that Hybrid learns beside the log."""

    model: Ridge | Discriminant
    blends: Mapping[str, Blend]  # for the horizons "now", "ahead" and "any"

    @classmethod
    def untrained(cls, model: Ridge | Discriminant) -> "Tuning":
        """Return the `model` with its prior weights."""
        blend = Blend.untrained(Prior.of(model), panel.CANDIDATES + 1)
        return cls(model, dict.fromkeys(("now", "ahead", "any"), blend))


def is_small(past: Past) -> bool:
    """Tell whether a memory may keep its exact ridge, whose step costs the square of its size.

    A discriminant needs several samples a dimension before it does as well.
    """
    options, held = past.options, len(past.memory)
    evicts = 0 < options.capacity < len(past.memory.log)
    return held < min(max(8 * options.dim, 128), _LARGEST_EVICTING_RIDGE if evicts else 4096)


@dataclasses.dataclass(frozen=True)
class BlendRanker:
    """A memory starts with a `Ridge`, and hands over to a `Discriminant` once it is not small."""

    k: int
    shift: int
    breadth = 3  # no member can choose a class that the search has missed

    def arguments(self) -> State:
        return {"k": self.k, "shift": self.shift}

    def init(self, options: Options) -> Tuning:
        return Tuning.untrained(Ridge(options, RawInputs.empty(options.dim)))

    def depth(self, tuning: Tuning, top: int) -> int:
        return self.k

    def rank(
        self, tuning: Tuning, memory: Memory, queries: Queries, horizon: int | None, top: int
    ) -> Ranking:
        if not len(memory):
            nothing = np.zeros((len(queries.visible), panel.CANDIDATES), np.float32)
            return Ranking(np.full(nothing.shape, NONE), nothing, nothing[:, 0])
        name = "now" if horizon == 0 else "ahead" if horizon == self.shift else "any"
        timed = None if name == "any" else horizon
        verdict = panel.consult(tuning.model, tuning.blends[name], memory, queries, timed)
        _, valid, chances = verdict.decision
        order = np.argsort(np.where(valid, -chances, 1)[:, :-1], axis=1, kind="stable")
        return Ranking(
            np.take_along_axis(verdict.candidates, order, axis=1),
            np.take_along_axis(chances, order, axis=1),
            chances[:, -1] / (verdict.unlisted + 1),  # a new class has a share too
        )

    def confidence(self, log: SampleLog, found: Neighbours, ranking: Ranking) -> np.ndarray:
        return ranking.scores[:, 0]

    def note(self, tuning: Tuning, ids: np.ndarray, inputs: np.ndarray) -> Tuning:
        return tuning._replace(model=tuning.model.offered(ids, inputs))

    def tune(self, tuning: Tuning, past: Past, block: range) -> Tuning:
        """Replay a sample of the block's steps at each horizon, then take the block in."""
        log = past.memory.log
        if isinstance(tuning.model, Ridge) and not is_small(past):
            return self._handed_over(tuning.model, past)
        share = min(1, max(4096 / block.stop, 1 / 32))
        tuning = self._replay(tuning, past, sample_block(block, share, past.options.seed, 1))
        model = tuning.model
        if isinstance(model, Ridge):
            period = min(1 << block.start.bit_length() >> 2, _LONGEST_FRAME_PERIOD)
            if block.stop % max(period, 1):
                return tuning
            return self._leave_out_afresh(tuning._replace(model=model.recounted(log)), past)
        model = model.up_to(log, block.stop, self.shift)
        if block.stop < block_around(block.start, _LONGEST_METRIC_PERIOD).stop:
            return tuning._replace(model=model)
        return self._leave_out(tuning._replace(model=model.refitted(log)), past, _STAND_INS)

    def forget(self, tuning: Tuning, log: SampleLog, ids: np.ndarray) -> Tuning:
        return tuning._replace(model=tuning.model.without(log, ids))

    def relabel(
        self, tuning: Tuning, log: SampleLog, ids: np.ndarray, former: np.ndarray
    ) -> Tuning:
        return tuning._replace(model=tuning.model.relabelled(log, ids, former))

    def recount(self, tuning: Tuning, log: SampleLog) -> Tuning:
        return tuning._replace(model=tuning.model.recounted(log))

    def cost(self, tuning: Tuning, log: SampleLog, of_memory: Cost) -> Cost:
        own, blends = tuning.model.cost(log), tuning.blends.values()
        examples = sum(blend.scores.nbytes for blend in blends)
        return Cost(
            parameters=own.parameters + sum(len(blend.weights) for blend in blends),
            updates=0,
            memory_bytes=of_memory.memory_bytes + own.memory_bytes + examples,
            flops=of_memory.flops + own.flops,
        )

    def diagnostics(self, tuning: Tuning) -> State:
        return {}

    def to_plain(self, tuning: Tuning) -> State:
        blends = {name: vars(blend) for name, blend in tuning.blends.items()}
        return tuning.model.to_plain() | {"members": list(tuning.model.prior), "blends": blends}

    def from_plain(self, state: State, past: Past) -> Tuning:
        blends = {name: Blend(**blend) for name, blend in state["blends"].items()}
        kept, log = RawInputs(**state["keepsakes"]), past.memory.log
        if "framed" in state:
            return Tuning(Ridge(past.options, kept, state["framed"]), blends)
        if "members" in state:
            return Tuning(Discriminant.from_plain(state), blends)
        if is_small(past) and np.isin(log.living(0), kept.ids).all():
            tuning = Tuning.untrained(Ridge(past.options, kept).recounted(log))
            stop = past.memory.block.start
            tuning = self._replay(tuning, past, np.arange(max(stop - _FIRST_EXAMPLES, 0), stop))
            return self._leave_out_afresh(tuning, past)
        return Tuning(Discriminant.from_plain(state), released.upgraded(blends))

    def _handed_over(self, ridge: Ridge, past: Past) -> Tuning:
        """Train a discriminant's blends on the last steps, as if it had predicted them."""
        log, stop = past.memory.log, len(past.memory.log)
        start = stop - min(_FIRST_EXAMPLES, 3 * len(past.memory) // 8)
        model = Discriminant.of(log, start, start - self.shift if self.shift else 0, ridge.kept)
        tuning = self._replay(Tuning.untrained(model), past, np.arange(start, stop))
        model = model.up_to(log, stop, self.shift).refitted(log)
        return self._leave_out(tuning._replace(model=model), past, _FIRST_EXAMPLES)

    def _replay(self, tuning: Tuning, past: Past, steps: np.ndarray) -> Tuning:
        """Learn from these steps, as of their own time and as of `shift` steps before."""
        log, model = past.memory.log, tuning.model
        for name, horizon in [("now", 0), ("ahead", self.shift)][: 2 if self.shift else 1]:
            late = steps[steps > horizon]
            ids, queries = past.replay(late, late - horizon, self.k, self.breadth)
            if not len(ids):
                continue
            if isinstance(model, Ridge):
                queries = queries._replace(
                    inputs=model.kept[model.kept.ids.searchsorted(ids)].inputs
                )
            verdict = panel.consult(model, tuning.blends[name], past.memory, queries, horizon)
            tuning = _with_examples(tuning, name, verdict, log.labels[ids])
        return tuning

    def _leave_out_afresh(self, tuning: Tuning, past: Past) -> Tuning:
        """A small memory's stand-ins are much the same each time, and must not count twice."""
        blends = {**tuning.blends, "any": Tuning.untrained(tuning.model).blends["any"]}
        return self._leave_out(tuning._replace(blends=blends), past, _FIRST_EXAMPLES)

    def _leave_out(self, tuning: Tuning, past: Past, count: int) -> Tuning:
        """Test data may be of any time, so its stand-ins are drawn from the whole past."""
        log, kept = past.memory.log, tuning.model.kept
        if isinstance(tuning.model, Ridge):
            # Leaving one out cripples a tiny class, and hides nothing if it has a copy.
            is_fair = _occurrences(log.labels[kept.ids]) >= _SMALLEST_CLASS_LEFT_OUT
            kept = kept[is_fair & (_occurrences(log.hashes[kept.ids]) == 1)]
        rng = np.random.default_rng([past.options.seed, len(log)])
        kept = kept[rng.permutation(len(kept.ids))[:count]]
        if not len(ids := kept.ids):
            return tuning
        vectors, visible = past.vectors(kept.inputs), np.full(len(ids), len(log))
        found = past.memory.search(vectors, self.k + 1, visible, self.breadth)
        queries = Queries(vectors, visible, _without_copies(log, found, ids))
        verdict = panel.consult(tuning.model, tuning.blends["any"], past.memory, queries, None, ids)
        return _with_examples(tuning, "any", verdict, log.labels[ids])


def _occurrences(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places]


def _without_copies(log: SampleLog, found: Neighbours, ids: np.ndarray) -> Neighbours:
    """Return one neighbour fewer for each of the samples `ids`, and none with the same input."""
    is_self = log.hashes[found.ids] == log.hashes[ids, None]
    order = np.argsort(is_self, axis=1, kind="stable")[:, :-1]
    others = np.take_along_axis(np.where(is_self, -1, found.ids), order, axis=1)
    similarities = np.take_along_axis(found.similarities, order, axis=1)
    return Neighbours(others, np.where(others < 0, -np.inf, similarities))


def _with_examples(tuning: Tuning, name: str, verdict: panel.Verdict, labels: np.ndarray) -> Tuning:
    scores, valid, _ = verdict.decision
    truth = np.column_stack([verdict.candidates == labels[:, None], valid[:, -1]]).argmax(axis=1)
    blend = tuning.blends[name].learn(scores, valid, truth, Prior.of(tuning.model))
    return tuning._replace(blends={**tuning.blends, name: blend})
