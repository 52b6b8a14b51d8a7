"""A class-incremental method as lists of stages, and the one learner that runs them.

A checkpoint stores the name of the stage that is under way, and the field names of a method's
`kept`. Changing either needs a step in storage/upgrade.py. A stage's random numbers are seeded by
its place in the list.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Block, Cost, Ranking, StepwiseLearner, Task
from ocl_jax.learners.incremental import fit
from ocl_jax.learners.incremental.settings import SharedSettings, TrainingSettings
from ocl_jax.learners.incremental.state import StageProgress, State, Step, features
from ocl_jax.learners.method import Entry
from ocl_jax.learners.training import devices
from ocl_jax.learners.training.architecture import Architecture
from ocl_jax.learners.training.network import apply_head, count_parameters
from ocl_jax.learners.training.optimiser import DivergenceCheck
from ocl_jax.learners.training.settings import ARCHITECTURE_KEYS, NetworkSettings
from ocl_jax.models.vit import ViT


@dataclasses.dataclass(frozen=True)
class Stage:
    """One part of a step. `instant` and `training` make the usual kinds.

    Args:
        name: Unique among the stages of a step.
        work: Yields states, at any of which the run may be stopped. On resuming it is called again,
            and `state.progress.done` says how far it had come.
        finish: Returns the state after the stage. It is never interrupted.
    """

    name: str
    work: Callable[[State, Step], Iterator[State]] = lambda state, step: iter(())
    finish: Callable[[State, Step], State] = lambda state, step: state


def instant(name: str, change: Callable[[State, Step], State]) -> Stage:
    """Return a stage that makes one `change` to the state."""
    return Stage(name, finish=change)


def training(name: str, describe: Callable[[State, Step], fit.Fit]) -> Stage:
    """Return a stage that runs the `Fit` that `describe` returns, with an optimiser of its own."""
    return Stage(
        name,
        work=lambda state, step: fit.run(describe(state, step), state, step),
        finish=lambda state, step: state.replace(opt_state=()),
    )


def head_scores(state: State, step: Step, inputs: np.ndarray) -> np.ndarray:
    """Return the head's logits for `inputs`."""
    return apply_head(jax.device_get(state.params["head"]), features(state, step, inputs))


class Method(NamedTuple):
    """A class-incremental method.

    Attributes:
        base_stages, stages: those of the first step, and of each later one.
        stored_bytes: the size of the samples that the step just learned has needed.
        kept: the first value of `State.kept`.
        init: finishes the first state, which holds a new network.
        assemble: rebuilds from `kept` what a checkpoint does not hold.
        predict: (state, step, inputs) to (n, classes) scores.
        predicting_parts: the parts of the weights that count as its parameters.
        diagnostics: values to log beside the loss.
        needs_disjoint_steps, final_step_only: see `StepwiseLearner`.
    """

    base_stages: Sequence[Stage]
    stages: Sequence[Stage]
    stored_bytes: Callable[[State, Step], int]
    kept: Any = None
    init: Callable[[State, Step], State] = lambda state, step: state
    assemble: Callable[[State, Step], State] = lambda state, step: state
    predict: Callable[[State, Step, np.ndarray], np.ndarray] = head_scores
    predicting_parts: Sequence[str] = ("body", "head")
    diagnostics: Callable[[State], dict[str, Any]] = lambda state: {}
    head_bias: bool = True
    needs_disjoint_steps: bool = False
    final_step_only: bool = False


class StagedLearner(StepwiseLearner):
    """Runs a `Method`, and holds its state, `current`, between calls.

    Args:
        method: What to run.
        network: The config's `network` section.
        shared: Its `incremental` section.
        settings: The method's own section.
        keys: The other arguments of `Architecture.choose`.
    """

    def __init__(
        self,
        method: Method,
        network: NetworkSettings,
        shared: SharedSettings,
        settings: TrainingSettings,
        **keys: Any,
    ) -> None:
        self.method = method
        self.shared = shared
        self.settings = settings
        self.architecture = Architecture.choose(network, **keys)
        if isinstance(self.architecture.network.body, ViT):
            raise InputError(
                "Class-incremental methods train only ResNets. Use --backbone=resnet18, or "
                "--config.network.kind=mlp to train an MLP on the frozen features."
            )
        self.inputs = self.architecture.inputs
        self.preprocessing = self.architecture.stored_pictures
        self.pretrained = bool(self.architecture.weights)
        self.devices = jax.device_count()
        self.needs_disjoint_steps = method.needs_disjoint_steps
        self.final_step_only = method.final_step_only

    def start(self, task: Task) -> None:
        # A step with no samples. Each real one is a copy of it.
        self.setup = step = Step(
            task, self.architecture, self.settings, self.shared, DivergenceCheck(), np.arange(0)
        )
        network = self.architecture.network
        body, stats = self.architecture.first_body(task.seed, task.input_shape)
        head = step.new_head(network.body.width, self.method.head_bias)
        params, stats = devices.replicated(({"body": body, "head": head}, stats))
        state = State(network, params, stats, np.full(len(task.classes), -1), self.method.kept)
        self.current: State = self.method.init(state, step)

    def learn_step(self, positions: range) -> Iterator[None]:
        progress, method = self.current.progress, self.method
        if positions.stop <= progress.learned:
            return
        own_stages = method.stages if progress.step else method.base_stages
        stages = [instant("open", self._open_step), *own_stages]
        names = [stage.name for stage in stages]
        step = dataclasses.replace(self.setup, positions=np.array(positions), number=progress.step)
        for place in range(names.index(progress.stage), len(stages)):
            self._move(stage=names[place])
            yield from self._run(stages[place], dataclasses.replace(step, stage=place))
        samples = method.stored_bytes(self.current, step)
        held = Cost.of(self._count_parameters(), 0, 0.0, sample_bytes=samples).memory_bytes
        peak = max(held or 0, progress.peak_bytes)
        self._move(step=progress.step + 1, stage="open", learned=positions.stop, peak_bytes=peak)

    def _run(self, stage: Stage, step: Step) -> Iterator[None]:
        for state in stage.work(self.current, step):
            self.current = state
            yield
        self.current = stage.finish(self.current, step)
        self._move(done=0)

    def _move(self, **counts: Any) -> None:
        self.current = self.current.replace(progress=self.current.progress._replace(**counts))

    def _open_step(self, state: State, step: Step) -> State:
        """Note which classes the step brings."""
        present = np.isin(np.arange(len(state.step_of)), step.labels[step.positions])
        if self.needs_disjoint_steps and (present & state.seen).any():
            name = step.task.classes[int(np.argmax(present & state.seen))]
            raise InputError(
                f"{self.settings.section} needs steps with no class in common, but {name!r} "
                f"returns in step {step.number + 1}. Use --order=class_incremental."
            )
        return state.replace(step_of=np.where(present & ~state.seen, step.number, state.step_of))

    def score(self, block: Block, horizon: int | None) -> Ranking:
        state, needed = self.current, len(self.setup.labels) if self.final_step_only else 1
        if not len(block) or state.progress.learned < needed:
            return Ranking.of(np.zeros((len(block), len(state.seen))), np.zeros_like(state.seen))
        return Ranking.of(self.method.predict(state, self.setup, block.inputs), state.seen)

    def state(self) -> dict[str, Any]:
        self.setup.divergence.require_health()
        state = self.current
        return {
            "train": [state.params, state.stats, jax.tree.leaves(state.opt_state)],
            "kept": dict(vars(state.kept)) if state.kept else {},
            "step_of": state.step_of,
            "counts": state.progress._asdict(),
            "loss": state.loss,
        } | ({} if state.buffer is None else {"buffer": state.buffer.state()})

    def restore(self, state: dict[str, Any]) -> None:
        params, stats, opt_state = devices.replicated(state["train"])
        ours = self.current.replace(params=params, stats=stats, opt_state=opt_state)
        ours = ours.replace(step_of=state["step_of"], progress=StageProgress(**state["counts"]))
        if ours.kept:
            ours = ours.with_kept(**jax.tree.map(np.array, state["kept"]))
        if ours.buffer is not None:
            ours.buffer.restore(state["buffer"])
        self.current = self.method.assemble(ours.replace(loss=state["loss"]), self.setup)

    def cost(self) -> Cost:
        progress = self.current.progress
        parameters = self._count_parameters()
        return Cost(parameters, progress.updates, progress.peak_bytes, float(progress.flops))

    def _count_parameters(self) -> int:
        weights = [self.current.params[part] for part in self.method.predicting_parts]
        return count_parameters([weights, [each.body for each in self.current.earlier]])

    def diagnostics(self) -> dict[str, Any]:
        return {"loss": self.current.loss, **self.method.diagnostics(self.current)}


def entry(title: str, settings: type[TrainingSettings], method: Method) -> Entry:
    """Return the registry entry of `method`, whose own section of the config is `settings`."""
    make = functools.partial(StagedLearner, method)
    return Entry(title, make, (NetworkSettings, SharedSettings, settings), ARCHITECTURE_KEYS)
