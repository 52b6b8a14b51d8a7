"""`check_learner`: the rules that every learner obeys, tested on a small synthetic stream."""

import copy
import dataclasses
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from data_pipelines.base.errors import InputError
from ocl_jax.evaluation import loop
from ocl_jax.evaluation.streams import ArrayStream, RevealedStream
from ocl_jax.learners.base import NONE, Cost, Learner, Ranking, StepwiseLearner, Task
from ocl_jax.storage import plain

_CLASSES, _STEPS, _SHIFT = 6, 3, 5
_METERINGS = 16  # points of the stream at which the cost is read


def check_learner(
    learner: Learner | Callable[[], Learner], samples: int = 96, dim: int = 16
) -> None:
    """Raise `AssertionError`, naming the rule, unless the learner obeys them all.

    Args:
        learner: A class or function that makes a new learner, or a new learner to copy.
        samples: The stream's length. It should span several of the learner's batches.
        dim: The width of the features, for a learner that takes features.

    Examples:
        >>> import ocl_jax
        >>> check_learner(lambda: ocl_jax.ACM(dim=16, memory="exact"))
    """
    make = (lambda: copy.deepcopy(learner)) if isinstance(learner, Learner) else learner
    with tempfile.TemporaryDirectory() as scratch:
        first = make()
        trial = _Trial(make, _stream(first, samples, dim), Path(scratch))
        (_check_stepwise if isinstance(first, StepwiseLearner) else _check_online)(trial)


def _require(condition: bool | np.bool_, rule: str, fault: str) -> None:
    if not condition:
        raise AssertionError(f"{rule}: {fault}.")


def _stream(learner: Learner, samples: int, dim: int) -> ArrayStream:
    """Overlapping classes that arrive two at a time; the last class never does."""
    rng = np.random.default_rng(0)
    step = np.arange(samples) * _STEPS // samples
    labels = 2 * step + rng.integers(2, size=samples)
    if not isinstance(learner, StepwiseLearner):
        labels = np.where(rng.random(samples) < 0.5, labels, rng.integers(labels + 1))
    shape: tuple[int, ...] = (dim,)
    if learner.inputs == "images":
        prepare = learner.preprocessing or np.asarray
        shape = prepare(Image.new("RGB", (32, 32))).shape
    inputs = rng.normal(size=(_CLASSES, *shape))[labels] + 1.5 * rng.normal(size=(samples, *shape))
    if learner.inputs == "images":
        return ArrayStream(np.clip(128 + 40 * inputs, 0, 255).astype(np.uint8), labels)
    return ArrayStream(inputs.astype(np.float32), labels)


class _Guarded(RevealedStream):
    """Reports a read that a run would refuse as a broken rule."""

    def check(self, index: Any) -> None:
        try:
            super().check(index)
        except InputError as error:
            raise AssertionError(f"No peeking: {error}") from error


@dataclasses.dataclass
class _Trial:
    make: Callable[[], Learner]
    stream: ArrayStream
    scratch: Path

    def task(self, past: RevealedStream, boundaries: Sequence[int] = ()) -> Task:
        directory = Path(tempfile.mkdtemp(dir=self.scratch))
        classes, shape = range(_CLASSES + 1), self.stream.inputs.shape[1:]
        return Task(classes, shape, past, _SHIFT, 0, directory, None, boundaries, needs_scaler=True)

    def started(self, task: Task) -> Learner:
        learner = self.make()
        learner.start(task)
        return learner

    def resumed(self, learner: Learner, task: Task) -> Learner:
        try:
            state = plain.unflatten(plain.flatten(learner.state()))
        except (TypeError, ValueError) as error:
            raise AssertionError(f"Plain state: {error}.") from None
        successor = self.started(task)
        successor.restore(state)
        _require(successor.cost() == learner.cost(), "Metered", "the cost changes on resuming")
        return successor

    def altered(self, labels_from: int, inputs_from: int) -> ArrayStream:
        inputs, labels = self.stream.inputs.copy(), self.stream.labels.copy()
        labels[labels_from:] = _CLASSES
        inputs[inputs_from:] = inputs[inputs_from:, ::-1] // 2
        return ArrayStream(inputs, labels)

    def final(self, learner: Learner) -> Ranking:
        everything = self.stream.read(np.arange(len(self.stream.labels)))
        return learner.score(everything.unlabelled(), None)


def _play(
    trial: _Trial,
    stream: ArrayStream,
    cuts: Sequence[int],
    resume: bool = False,
    default_step: bool = False,
) -> tuple[Learner, np.ndarray, np.ndarray]:
    """Return the learner, and its ranked classes now and ahead, with calls that end at `cuts`."""
    task, length = trial.task(past := _Guarded(stream)), len(stream.labels)
    learner, now, later, costs = trial.started(task), [], [], []
    for start, stop in itertools.pairwise([0, *cuts, length]):
        if resume:
            learner = trial.resumed(learner, task)
        block = stream.read(np.arange(start, stop))
        ahead = stream.read_unlabelled(np.arange(start + _SHIFT, min(stop + _SHIFT, length)))
        if default_step:
            past.reveal(stop)
            rankings = Learner.step(learner, block, ahead, _SHIFT)
        else:
            rankings = loop.step(learner, block, ahead, _SHIFT, past.reveal)
        now.append(rankings[0])
        later.append(rankings[1])
        costs.append(learner.cost())
    _check_costs(costs)
    return learner, Ranking.join(now).classes, Ranking.join(later).classes


def _check_online(trial: _Trial) -> None:
    labels = trial.stream.labels
    length = len(labels)
    learner, now, later = _play(trial, trial.stream, [])
    _require(len(now) == length and len(later) == length - _SHIFT, "Contract", "rows are missing")
    for position, ranked in itertools.chain(enumerate(now), enumerate(later)):
        unseen = set(ranked.tolist()) - {NONE, *labels[:position].tolist()}
        _require(not unseen, "No peeking", f"step {position} ranks the unseen classes {unseen}")
    _require((now[:, 0] != NONE).any(), "Contract", "it never predicts a class")
    final = trial.final(learner).classes

    def same(cuts: Sequence[int], rule: str, fault: str, **how: bool) -> None:
        other, other_now, other_later = _play(trial, trial.stream, cuts, **how)
        pairs = (now, other_now), (later, other_later), (final, trial.final(other).classes)
        _require(all(np.array_equal(a[:, 0], b[:, 0]) for a, b in pairs), rule, fault)

    same([], "Repeatable", "two runs with one seed differ")
    _play(trial, trial.stream, range(1, length, max(length // _METERINGS, 1)))
    for cut in (length // 3 + 1, 3 * length // 4 - 1):
        _, changed, _ = _play(trial, trial.altered(cut, cut + 1), [])
        kept = np.array_equal(changed[: cut + 1], now[: cut + 1])
        _require(kept, "No peeking", f"predictions up to {cut} depend on what comes later")
    _, _, changed = _play(trial, trial.altered(cut, cut + _SHIFT + 1), [])
    kept = np.array_equal(changed[: cut + 1], later[: cut + 1])
    _require(kept, "No peeking", "near-future predictions depend on labels not yet known")
    cuts = [1, length // 3, length // 2 + 3, length - 2]
    same(cuts, "Contract", "predictions depend on how the stream is cut into calls")
    same(cuts, "Resumable", "a resumed run differs from an unbroken one", resume=True)
    if type(learner).step is not Learner.step:
        same([], "No peeking", "step differs from score then observe", default_step=True)


def _check_stepwise(trial: _Trial) -> None:
    length = len(trial.stream.labels)
    edges = np.searchsorted(trial.stream.labels // 2, range(_STEPS + 1)).tolist()
    steps = [range(*pair) for pair in itertools.pairwise(edges)]

    def training(learner: Learner, step: range) -> Iterator[None]:
        assert isinstance(learner, StepwiseLearner)
        return learner.learn_step(step)

    def play(stream: ArrayStream, count: int, resume: bool = False) -> list[Ranking]:
        task = trial.task(past := _Guarded(stream), edges[1:])
        learner, rankings, costs = trial.started(task), [], []
        empty = trial.final(learner).classes
        _require((empty == NONE).all(), "No peeking", "it predicts before it has learned")
        for step in steps[:count]:
            past.reveal(step.stop)
            for pause in (1, 2) if resume else ():
                reached = len(list(itertools.islice(training(learner, step), pause)))
                learner = trial.resumed(learner, task)
                if reached < pause:
                    break
            else:
                for _ in training(learner, step):
                    pass
            rankings.append(trial.final(learner))
            costs.append(learner.cost())
        _check_costs(costs)
        return rankings

    def same(others: list[Ranking], rule: str, fault: str) -> None:
        for ours, theirs in zip(rankings, others, strict=False):
            equal = np.array_equal(ours.classes, theirs.classes)
            _require(equal and np.array_equal(ours.scores, theirs.scores), rule, fault)

    rankings = play(trial.stream, _STEPS)
    for step, ranking in zip(steps, rankings, strict=True):
        unseen = set(ranking.classes.flat) - {NONE, *trial.stream.labels[: step.stop]}
        _require(not unseen and len(ranking) == length, "No peeking", "it ranks unseen classes")
    same(play(trial.stream, _STEPS), "Repeatable", "two runs with one seed differ")
    altered = trial.altered(steps[-1].start, steps[-1].start)
    same(play(altered, _STEPS - 1), "No peeking", "a step depends on the steps after it")
    same(play(trial.stream, _STEPS, True), "Resumable", "a resumed run differs")


def _check_costs(costs: Sequence[Cost]) -> None:
    """Check what one learner has reported as it learned."""
    for cost in costs:
        _require(isinstance(cost, Cost), "Metered", "cost must return a Cost")
        counts = [count for count in dataclasses.astuple(cost) if count is not None]
        is_possible = all(0 <= count < np.inf for count in counts)
        _require(is_possible, "Metered", f"{cost} is impossible")
    _require(bool(costs[-1].memory_bytes), "Metered", "it learned, but reports no stored bytes")
    for name in ("updates", "memory_bytes", "flops"):
        for before, after in itertools.pairwise(getattr(cost, name) or 0 for cost in costs):
            _require(before <= after, "Metered", f"{name} fell from {before} to {after}")
