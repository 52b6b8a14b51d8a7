"""Hybrid's ranker: it scores candidate classes with every member, and tunes their blend."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from ocl_jax.learners.base import NONE, Cost, Ranking, State, Task
from ocl_jax.learners.knn.hybrid import hand_over
from ocl_jax.learners.knn.hybrid.blend import Blend, Prior
from ocl_jax.learners.knn.hybrid.candidates import CANDIDATES, ScoredCandidates, score_candidates
from ocl_jax.learners.knn.hybrid.cost import hybrid_cost
from ocl_jax.learners.knn.hybrid.discriminant import Discriminant
from ocl_jax.learners.knn.hybrid.examples import left_out_queries
from ocl_jax.learners.knn.hybrid.raw_inputs import RawInputs
from ocl_jax.learners.knn.hybrid.ridge import Ridge
from ocl_jax.learners.knn.near_copies import LeftOut, Nearest
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.ranker import History, Queries, Ranker
from ocl_jax.learners.knn.space import Space
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.settings import block_around, power_of_two_up_to

_LONGEST_METRIC_PERIOD = 2**14  # samples between refits of the discriminant's metric
_LONGEST_TRANSFORM_PERIOD = 2**11  # samples between refits of the ridge's input transform
_LEFT_OUT_EXAMPLES = 256  # at each refit of the metric
_FIRST_EXAMPLES = 512  # for a blend that starts afresh


class HybridState(NamedTuple):
    """All that Hybrid learns beside the log.

    There is a blend for each kind of query: "now" for the next sample, "ahead" for the sample
    `shift` later, and "any" for a query of no particular time, such as test data.
    """

    model: Ridge | Discriminant
    blends: Mapping[str, Blend]
    successor: hand_over.Job | None = None  # work ahead, which is not stored

    @classmethod
    def untrained(cls, model: Ridge | Discriminant) -> "HybridState":
        """Return the `model` with its prior weights."""
        blend = Blend.untrained(Prior.of(model), CANDIDATES + 1)
        return cls(model, dict.fromkeys(("now", "ahead", "any"), blend))

    def with_blend(self, name: str, blend: Blend) -> "HybridState":
        return self._replace(blends={**self.blends, name: blend})


@dataclasses.dataclass(frozen=True)
class BlendRanker(Ranker):
    """Ranks by a blend of members. Its model is a `Ridge` at first, and a `Discriminant` later."""

    k: int
    shift: int
    breadth = 2  # no member can choose a class that the search has missed

    def for_task(self, task: Task) -> Self:
        return dataclasses.replace(self, shift=task.shift)

    def init(self, options: Options) -> HybridState:
        return HybridState.untrained(Ridge(options, RawInputs.empty(options.dim)))

    def neighbours_needed(self, state: HybridState, top: int) -> int:
        return self.k

    def rank(
        self, state: HybridState, memory: Memory, queries: Queries, horizon: int | None, top: int
    ) -> Ranking:
        if not len(memory):
            nothing = np.zeros((len(queries.visible), CANDIDATES), np.float32)
            return Ranking(np.full(nothing.shape, NONE), nothing, nothing[:, 0])
        if horizon == 0:
            blend = state.blends["now"]
        elif horizon == self.shift:
            blend = state.blends["ahead"]
        else:
            blend, horizon = state.blends["any"], None
        scored = score_candidates(state.model, blend, memory, queries, horizon)
        _, valid, probabilities = scored.decision
        order = np.argsort(np.where(valid, -probabilities, 1)[:, :-1], axis=1, kind="stable")
        return Ranking(
            np.take_along_axis(scored.classes, order, axis=1),
            np.take_along_axis(probabilities, order, axis=1),
            # "None of these" is shared by the other known classes and by a new one.
            probabilities[:, -1] / (scored.unlisted + 1),
        )

    def confidence(
        self, state: HybridState, ranking: Ranking, nearest: Nearest, left_out: LeftOut
    ) -> np.ndarray:
        return ranking.scores[:, 0]

    def tune(self, state: HybridState, history: History, block: range) -> HybridState:
        """Train the blends on some of the block's steps, and refit the model if that is due."""
        log = history.log
        if isinstance(state.model, Ridge) and hand_over.is_due(history):
            return self._handed_over(state, history)
        share = min(1, max(4096 / block.stop, 1 / 32))
        state = self._replay(state, history, history.steps_to_replay(block, share))

        if isinstance(state.model, Ridge):
            # The transform is refitted twice in each doubling of the memory.
            period = min(power_of_two_up_to(block.start // 2), _LONGEST_TRANSFORM_PERIOD)
            if block.stop % period:
                return state
            return self._leave_out_afresh(state._replace(model=state.model.recount(log)), history)

        model = state.model.up_to(log, block.stop, self.shift)
        if block.stop < block_around(block.start, _LONGEST_METRIC_PERIOD).stop:
            return state._replace(model=model)
        state = state._replace(model=model.refitted(log))
        return self._leave_out(state, history, _LEFT_OUT_EXAMPLES)

    def observe(self, state: HybridState, ids: np.ndarray, inputs: np.ndarray) -> HybridState:
        return state._replace(model=state.model.observe(ids, inputs))

    def forget(self, state: HybridState, log: SampleLog, ids: np.ndarray) -> HybridState:
        return state._replace(model=state.model.forget(log, ids))

    def relabel(
        self, state: HybridState, log: SampleLog, ids: np.ndarray, former: np.ndarray
    ) -> HybridState:
        return state._replace(model=state.model.relabel(log, ids, former))

    def recount(self, state: HybridState, log: SampleLog) -> HybridState:
        return state._replace(model=state.model.recount(log))

    def without_traces(self, state: HybridState, log: SampleLog) -> HybridState:
        if isinstance(state.model, Discriminant) and state.model.metric_holds_forgotten:
            return state._replace(model=state.model.refitted(log))
        return state

    def reusing(self, state: HybridState, earlier: HybridState) -> HybridState:
        if isinstance(state.model, Ridge) and isinstance(earlier.model, Ridge):
            return state._replace(model=state.model.going_on_from(earlier.model))
        return state

    def work_ahead(self, state: HybridState, history: History, ids: np.ndarray) -> HybridState:
        if not isinstance(state.model, Ridge):
            return state
        job = hand_over.kept_going(
            state.successor, self._switch_to_discriminant, state.model.kept, history, len(ids)
        )
        return state._replace(successor=job)

    def space(self, state: HybridState, history: History) -> Space:
        if isinstance(state.model, Ridge) and history.options.scale:
            return state.model.unscaled_space(history.log)
        return super().space(state, history)

    def cost(self, options: Options, samples: int, classes: int) -> Cost:
        return hybrid_cost(options, samples, classes)

    def to_plain(self, state: HybridState) -> State:
        return {
            "kind": "ridge" if isinstance(state.model, Ridge) else "discriminant",
            "model": state.model.to_plain(),
            "inputs": vars(state.model.kept),
            "blends": {name: vars(blend) for name, blend in state.blends.items()},
            "newton_steps_due": 0,
        }

    def from_plain(self, stored: State, history: History) -> HybridState:
        """Undo `to_plain`. Blends that are missing, or not fitted, are trained now."""
        kept = RawInputs(**stored["inputs"])
        model: Ridge | Discriminant
        if stored["kind"] == "ridge":
            model = Ridge.from_plain(stored["model"], kept, history.options)
        else:
            model = Discriminant.from_plain(stored["model"], kept)
        if not stored["blends"]:
            return self._trained_from_log(model, history)
        blends = {
            name: Blend(**blend).fitted(Prior.of(model), stored["newton_steps_due"])
            for name, blend in stored["blends"].items()
        }
        return HybridState(model, blends)

    def _trained_from_log(self, model: Ridge | Discriminant, history: History) -> HybridState:
        """Return the `model` with blends that are trained on the last complete blocks."""
        stop = history.memory.block.start
        state = HybridState.untrained(model)
        state = self._replay(state, history, np.arange(max(stop - _FIRST_EXAMPLES, 0), stop))
        return self._leave_out_afresh(state, history)

    def _handed_over(self, state: HybridState, history: History) -> HybridState:
        """Return the state that takes over from the ridge, at the end of a block."""
        log, kept = history.log, state.model.kept
        if not hand_over.is_slow(history):
            return self._switch_to_discriminant(kept, history)
        new = hand_over.result(state.successor, self._switch_to_discriminant, kept, history)
        later = kept[kept.ids >= new.model.sums.stop]
        model = new.model.observe(later.ids, later.inputs).up_to(log, len(log), self.shift)
        return new._replace(model=model)

    def _switch_to_discriminant(self, kept: RawInputs, history: History) -> HybridState:
        """Build a discriminant, and train its blends on the last steps as if it had made them."""
        log = history.log
        stop = len(log)
        start = stop - min(_FIRST_EXAMPLES, 3 * len(history.memory) // 8)
        lagged_start = start - self.shift if self.shift else 0
        model = Discriminant.of(log, start, lagged_start, kept)
        state = self._replay(HybridState.untrained(model), history, np.arange(start, stop))
        model = model.up_to(log, stop, self.shift).refitted(log)
        return self._leave_out(state._replace(model=model), history, _FIRST_EXAMPLES)

    def _replay(self, state: HybridState, history: History, steps: np.ndarray) -> HybridState:
        """Train the blends "now" and "ahead" by predicting the samples `steps` again."""
        horizons = {"now": 0, "ahead": self.shift} if self.shift else {"now": 0}
        model = state.model
        for name, horizon in horizons.items():
            late = steps[steps > horizon]
            ids, queries = history.replay(late, late - horizon, self.k, self.breadth)
            if not len(ids):
                continue
            if isinstance(model, Ridge):
                queries = queries._replace(inputs=model.kept.inputs_of(ids))
            scored = score_candidates(model, state.blends[name], history.memory, queries, horizon)
            state = _with_examples(state, name, scored, history.log.labels[ids])
        return state

    def _leave_out(self, state: HybridState, history: History, count: int) -> HybridState:
        """Train the blend "any" on up to `count` stored samples, each predicted from the others.

        A query of no particular time may be like any past sample, so they are drawn from them all.
        """
        ids, queries = left_out_queries(state.model, history, count, self.k, self.breadth)
        if len(np.unique(history.log.labels[ids])) < 2:  # one class would only teach it a bias
            return state
        blend = state.blends["any"]
        scored = score_candidates(state.model, blend, history.memory, queries, None, left_out=ids)
        return _with_examples(state, "any", scored, history.log.labels[ids])

    def _leave_out_afresh(self, state: HybridState, history: History) -> HybridState:
        """Train the blend "any" from its prior, or a small memory's samples would count twice."""
        untrained = HybridState.untrained(state.model).blends["any"]
        return self._leave_out(state.with_blend("any", untrained), history, _FIRST_EXAMPLES)


def _with_examples(
    state: HybridState, name: str, scored: ScoredCandidates, labels: np.ndarray
) -> HybridState:
    """Train the blend `name` on scored queries whose true `labels` are known."""
    scores, valid, _ = scored.decision
    # The right option is the candidate that has the label, or else the last: "none of these".
    truth = np.column_stack([scored.classes == labels[:, None], valid[:, -1]]).argmax(axis=1)
    blend = state.blends[name].learn(scores, valid, truth, Prior.of(state.model))
    return state.with_blend(name, blend)
