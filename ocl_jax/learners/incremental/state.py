"""The two arguments of every stage: the state that it changes, and the step that it works on."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from data_pipelines.base.prefetch import prefetched
from ocl_jax.learners.base import Block, Task
from ocl_jax.learners.incremental.settings import SharedSettings, TrainingSettings
from ocl_jax.learners.training import Batch, Network, Tree, devices
from ocl_jax.learners.training.architecture import Architecture
from ocl_jax.learners.training.batches import chunks
from ocl_jax.learners.training.network import new_head
from ocl_jax.learners.training.optimiser import DivergenceCheck

KeptT = TypeVar("KeptT")
SettingsT = TypeVar("SettingsT", bound=TrainingSettings, covariant=True)


class FrozenBody(NamedTuple):
    """A network's body with its weights, used without its head and without training."""

    network: Network
    body: Tree
    stats: Tree

    def features(self, batch: Batch, augmented: bool = False, stop: int | None = None) -> Any:
        """Return the batch's features, or the maps that would enter block `stop`."""
        compute = devices.compiled(_features, self.network, augmented, stop)
        return compute(self.body, self.stats, batch)


def _features(
    network: Network, augmented: bool, stop: int | None, body: Tree, stats: Tree, batch: Batch
) -> Any:
    return network.features({"body": body}, stats, batch, augmented, stop=stop)


class StageProgress(NamedTuple):
    """Where learning stands, and what it has cost. A checkpoint holds these fields by name."""

    step: int = 0  # 0 is the base step
    stage: str = "open"  # the name of the one that is under way
    done: int = 0  # the stage's batches or samples so far
    learned: int = 0  # the position at which the last whole step ended
    updates: int = 0
    flops: int = 0
    peak_bytes: int = 0


@dataclasses.dataclass(frozen=True)
class State(Generic[KeptT]):
    """All that a method has learned. Training donates the weights: use only the latest state.

    Attributes:
        network: the network being trained, with one head for all classes.
        params, stats: its weights by part ("body", "head", ...), and batch-norm statistics.
        step_of: for each class, the number of the step that brought it; -1 until then.
        kept: whatever else the method must remember, as a record of its own.
        earlier: frozen extractors, whose features are joined in front of the network's.
        buffer: what is too large to copy, so changes in place. It has `state` and `restore`.
        opt_state: the optax state, or only its leaves; empty unless training is under way.
        loss: of the latest batch.
    """

    network: Network
    params: dict[str, Tree]
    stats: Tree
    step_of: np.ndarray
    kept: KeptT
    earlier: tuple[FrozenBody, ...] = ()
    buffer: Any = None
    opt_state: Tree = ()
    progress: StageProgress = dataclasses.field(default_factory=StageProgress)
    loss: float | None = None

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values of these `fields`."""
        return dataclasses.replace(self, **fields)

    @property
    def is_base(self) -> bool:
        """Whether this is the first step."""
        return self.progress.step == 0

    @property
    def seen(self) -> np.ndarray:
        """For each class, whether this step or an earlier one brought it."""
        return self.step_of >= 0

    @property
    def new(self) -> np.ndarray:
        """For each class, whether this step brought it."""
        return self.step_of == self.progress.step

    @property
    def extractors(self) -> tuple[FrozenBody, ...]:
        """The earlier extractors, and then the network's own body."""
        return (*self.earlier, FrozenBody(self.network, self.params["body"], self.stats))

    def with_params(self, **parts: Tree) -> Self:
        """Return a copy with these `parts` of the weights, placed on the devices."""
        return self.replace(params=self.params | devices.replicated(parts))

    def with_kept(self: "State[Any]", **fields: Any) -> "State[Any]":
        """Return a copy with other values of these `fields` of `kept`."""
        return self.replace(kept=self.kept.replace(**fields))

    def counted(self, **more: int) -> Self:
        """Return a copy with `more` added to the counts of `progress`."""
        sums = {name: getattr(self.progress, name) + count for name, count in more.items()}
        return self.replace(progress=self.progress._replace(**sums))


@dataclasses.dataclass(frozen=True)
class Step(Generic[SettingsT]):
    """What a stage is given: the step's samples, the settings, and random numbers of its own.

    Attributes:
        settings, shared: the method's own section of the config, and the `incremental` section.
        positions: the stream's positions that the step brings.
        number, stage: which step this is, and which of its stages, both from 0.
    """

    task: Task
    architecture: Architecture
    settings: SettingsT
    shared: SharedSettings
    divergence: DivergenceCheck
    positions: np.ndarray
    number: int = 0
    stage: int = 0

    @property
    def labels(self) -> np.ndarray:
        """The stream's labels, by position."""
        return self.task.stream.labels

    def rng(self, *key: int) -> np.random.Generator:
        """Return a generator that depends only on the seed, the step, the stage and `key`."""
        return np.random.default_rng([self.task.seed, self.number, self.stage, *(key or [0])])

    def new_head(self, width: int, bias: bool, extra_columns: int = 0) -> Tree:
        """Return a random head on `width` features, with a column for every class."""
        return new_head(self.rng(), width, len(self.task.classes) + extra_columns, bias)

    def checked_loss(self, losses: list[Any], rate_key: str) -> float:
        """Return the last of `losses`. If training diverged, blame the setting `rate_key`."""
        where, key = f"in step {self.number + 1}", f"{self.settings.section}.{rate_key}"
        return self.divergence.check(losses, where, key)


def features(state: State, step: Step, inputs: np.ndarray, stop: int | None = None) -> np.ndarray:
    """Return the extractors' joined outputs, or the maps that would enter block `stop`."""
    size, rows = step.settings.batch_size, []
    for part in chunks(inputs, size):
        batch = Batch.of(part, np.zeros(len(part)), size)
        outputs = [extractor.features(batch, stop=stop) for extractor in state.extractors]
        rows.append(np.concatenate(outputs, axis=-1)[: len(part)])
    return np.concatenate(rows)


def read_features(
    state: State, step: Step, positions: np.ndarray, stop: int | None = None
) -> Iterator[Block]:
    """Yield the samples at `positions`, a batch at a time, with `features` as their inputs."""
    for block in prefetched(step.task.stream.read, chunks(positions, step.settings.batch_size)):
        yield dataclasses.replace(block, inputs=features(state, step, block.inputs, stop))


def feature_flops(state: State, step: Step) -> int:
    """Return what `features` costs for one sample."""
    return sum(each.network.forward_flops(step.task.input_shape) for each in state.extractors)
