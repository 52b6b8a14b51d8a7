"""The contract between a learner and the loop that evaluates it."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

State = dict[str, Any]
NONE = -1  # the class code of "no prediction", and of a label that is hidden
TOP = 5  # classes that a ranking should list, if it knows that many
NUMBER_BYTES = 4  # the charge for a stored number, whatever type holds it


@dataclasses.dataclass(frozen=True)
class Block:
    """Samples, one a row. Indexing it with a slice or an array selects rows.

    Args:
        inputs: float32 (n, width) features, or uint8 (n, height, width, 3) images.
        labels: int32 (n,) codes, which index `Task.classes`; -1 where they are hidden.
        hashes: uint64 (n,), equal for equal inputs.
        positions: (n,) places in the stream that the samples come from; -1 for queries that
            come between late or sparse labels, and have no place in the learner's stream.
    """

    inputs: np.ndarray
    labels: np.ndarray
    hashes: np.ndarray
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        return Block(self.inputs[rows], self.labels[rows], self.hashes[rows], self.positions[rows])

    def unlabelled(self) -> "Block":
        """Return the same samples with their labels hidden."""
        return dataclasses.replace(self, labels=np.full_like(self.labels, NONE))


class Stream(Protocol):
    """Samples that can be read in any order, from any thread."""

    @property
    def labels(self) -> Any:
        """The class code at each position."""

    def read(self, positions: np.ndarray) -> Block:
        """Return the samples at `positions`, in that order."""


class TaskStream(Stream, Protocol):
    """The stream as a learner sees it: reading a label that it has not been given raises."""

    def read_unlabelled(self, positions: np.ndarray) -> Block:
        """Return the samples at `positions`, revealed or not, with their labels hidden."""


@dataclasses.dataclass(frozen=True)
class Task:
    """What a learner may know before the first sample.

    Args:
        classes: Every class's name. Size a head by it, but mask the classes not yet seen.
        input_shape: The shape of one sample.
        stream: The labelled samples, for replay. Reading one that has not been given raises.
        shift: The horizon of near-future or delayed predictions; 0 if there are none.
        seed: The source of all of the learner's randomness.
        directory: A place for files too large to be part of `Learner.state`.
        embedder: The `Embedder` that made the features, if one did.
        boundaries: The positions at which the stream's steps or tasks end; empty if it has none.
        needs_scaler: Whether `scale="auto"` comes to the online scaler for these inputs.
    """

    classes: Sequence[str] | Sequence[int]
    input_shape: tuple[int, ...]
    stream: TaskStream
    shift: int = 0
    seed: int = 0
    directory: Path | None = None
    embedder: Any = None
    boundaries: Sequence[int] = ()
    needs_scaler: bool = False


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Each sample's best classes.

    Args:
        classes: (n, columns) class codes, best first, padded with -1.
        scores: (n, columns); higher is better.
        unlisted: (n,) the probability of each class that is not listed. Set it only if the scores
            are probabilities. NaN marks a row whose scores are not.

    Examples:
        >>> Ranking.of(np.array([[0.1, 0.9, 0.5]]), seen=np.array([True, False, True])).classes
        array([[ 2,  0, -1]])
    """

    classes: np.ndarray
    scores: np.ndarray
    unlisted: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: slice | np.ndarray) -> "Ranking":
        unlisted = None if self.unlisted is None else self.unlisted[rows]
        return Ranking(self.classes[rows], self.scores[rows], unlisted)

    @classmethod
    def of(cls, scores: np.ndarray, seen: np.ndarray) -> "Ranking":
        """Rank (n, classes) `scores` among the classes for which `seen` is true."""
        masked = np.where(seen, scores, -np.inf)
        classes = np.argsort(-masked, axis=1, kind="stable")[:, :TOP]
        best = np.take_along_axis(masked, classes, axis=1)
        return cls(np.where(best == -np.inf, NONE, classes), best)

    @classmethod
    def join(cls, parts: Sequence["Ranking"]) -> "Ranking":
        """Return the rows of all `parts`, in order."""
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else cls(np.empty((0, TOP), np.int32), np.empty((0, TOP)))
        classes = np.concatenate([part.classes for part in parts])
        scores = np.concatenate([part.scores for part in parts])
        if all(part.unlisted is None for part in parts):
            return cls(classes, scores)
        unlisted = [
            np.full(len(part), np.nan) if part.unlisted is None else part.unlisted for part in parts
        ]
        return cls(classes, scores, np.concatenate(unlisted))


@dataclasses.dataclass(frozen=True)
class Cost:
    """A learner's own use so far; the run adds the time, the backbone and the embedder.

    A count that is left out is None, and shows as unknown. `of` counts bytes as all methods do.

    Args:
        parameters: The numbers that a prediction reads, stored samples among them.
        updates: Inputs that were backpropagated. A run charges at least one a sample learned.
        memory_bytes: The peak of stored samples, statistics and parameters. It never falls.
        flops: An estimate, for learning and one prediction a sample. It never falls.
    """

    parameters: int | None = None
    updates: int | None = None
    memory_bytes: int | None = None
    flops: float | None = None

    @classmethod
    def of(
        cls,
        parameters: int,
        updates: int,
        flops: float | None = None,
        numbers: int = 0,
        sample_bytes: int = 0,
    ) -> "Cost":
        """Return the cost of a learner whose every stored number is charged at 4 bytes.

        Args:
            parameters: As in `Cost`.
            updates: As in `Cost`.
            flops: As in `Cost`.
            numbers: Those that it keeps beside its parameters, such as running sums.
            sample_bytes: The size of what it keeps for replay, where a pixel or a code is a byte.

        Examples:
            >>> Cost.of(parameters=10, updates=0, flops=80.0, numbers=5).memory_bytes
            60
        """
        return cls(parameters, updates, NUMBER_BYTES * (parameters + numbers) + sample_bytes, flops)

    def plus(self, other: "Cost") -> "Cost":
        """Return the sum of both costs. A count that either leaves out stays unknown."""
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)
        return Cost(*(None if a is None or b is None else a + b for a, b in pairs))


def reported(cost: Cost) -> dict[str, Any]:
    """Return the counts of `cost` as Python numbers, with None for those left out.

    >>> reported(Cost(parameters=10, updates=0))
    {'parameters': 10, 'updates': 0, 'memory_bytes': None, 'flops': None}
    """
    return {
        name: None if count is None else np.asarray(count).item()
        for name, count in dataclasses.asdict(cost).items()
    }


class Learner(abc.ABC):
    """A continual learner. `check_learner` tests one; docs/writing-a-method.md has an example.

    Attributes:
        inputs: "features", the embedder's output; or "images", uint8 arrays.
        label_lag: Samples are scored, then observed, in groups of this many.
        wants_scaler: Set it on the class to get scaled features of unit length, as the
            built-in baselines do, unless the config's `scale` is false.
        reads_inputs: If false, it is not charged for the backbone and the embedder.
        devices: How many devices it uses.
        pretrained: Whether its own network starts from pretrained weights.
        preprocessing: For images: turns a PIL picture into the uint8 array that it wants.
    """

    inputs: Literal["features", "images"] = "features"
    label_lag = 1
    wants_scaler = False
    reads_inputs = True
    devices = 1
    pretrained = False
    preprocessing: Callable[[Any], np.ndarray] | None = None

    @abc.abstractmethod
    def start(self, task: Task) -> None:
        """Become a learner of `task` that knows nothing. Called first, also before `restore`."""

    @abc.abstractmethod
    def observe(self, block: Block) -> None:
        """Learn `block`, the stream's next samples. How they are cut must not matter."""

    @abc.abstractmethod
    def score(self, block: Block, horizon: int | None) -> Ranking:
        """Rank the classes of each sample, changing nothing.

        Args:
            block: Samples whose labels are hidden.
            horizon: How far ahead in the stream they lie; None for test data.
        """

    @abc.abstractmethod
    def state(self) -> State:
        """Return all that was learned.

        The dict may hold arrays, PRNG keys and JSON values, in dicts, lists, tuples and named
        tuples, such as an optax state.
        """

    @abc.abstractmethod
    def restore(self, state: State) -> None:
        """Go on from `state`, which the method `state` returned. Its arrays are NumPy's."""

    @abc.abstractmethod
    def cost(self) -> Cost:
        """Return what the learner has used so far."""

    def step(self, block: Block, ahead: Block, shift: int) -> tuple[Ranking, Ranking]:
        """Predict, then learn, each sample. Override this only to do the same faster.

        Args:
            block: The stream's next samples.
            ahead: Row i lies `shift` after row i of `block`, and is scored at the same moment. It
                is shorter where the stream ends, and empty if `shift` is 0.
            shift: The near-future horizon.

        Returns:
            The rankings of `block` and of `ahead`.
        """
        return score_then_observe(self, block, ahead, shift)

    def diagnostics(self) -> State:
        """Return JSON values worth logging, such as a setting that tunes itself."""
        return {}

    def saved(self) -> None:  # noqa: B027
        """Called after each checkpoint, so that files only older checkpoints need can go."""


def score_then_observe(
    learner: Learner,
    block: Block,
    ahead: Block,
    shift: int,
    reveal: Callable[[int], None] = lambda count: None,
) -> tuple[Ranking, Ranking]:
    """Do `Learner.step` the plain way, one group of `label_lag` samples at a time.

    `reveal` is told how many of the stream's labels have been given, just before each group is.
    """
    now, later = [], []
    start = 0
    while start < len(block):
        stop = start + learner.label_lag - int(block.positions[start]) % learner.label_lag
        group = block[start:stop]
        now.append(learner.score(group.unlabelled(), 0))
        if start < len(ahead):
            later.append(learner.score(ahead[start:stop], shift))
        reveal(int(group.positions[-1]) + 1)
        learner.observe(group)
        start = stop
    return Ranking.join(now), Ranking.join(later)


class StepwiseLearner(Learner):
    """A class-incremental learner: it takes one step's data at a time, for many epochs.

    Attributes:
        needs_disjoint_steps: Whether steps that share a class are refused.
        final_step_only: Whether it waits for all the data, so that earlier steps are not scored.
    """

    needs_disjoint_steps = True
    final_step_only = False

    @abc.abstractmethod
    def learn_step(self, positions: range) -> Iterator[None]:
        """Learn these `positions` of the task's stream, yielding now and then.

        At each yield `state` may be saved; once restored, the same call goes on from there.
        """

    def observe(self, block: Block) -> None:
        """Refuse `block`: a stepwise learner has `learn_step` instead."""
        raise NotImplementedError("A stepwise learner learns through learn_step.")
