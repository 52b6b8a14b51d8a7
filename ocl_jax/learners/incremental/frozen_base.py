"""The fair setting for learners on features: their backbone knows the base step and no more.

A network is trained from scratch on the first step and frozen. A streaming learner gets its
features. The cost is the sum of the two.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners import registry
from ocl_jax.learners.base import Block, Cost, Learner, Ranking, StepwiseLearner, Task
from ocl_jax.learners.incremental import fit, staged
from ocl_jax.learners.incremental.settings import SharedSettings, TrainingSettings
from ocl_jax.learners.incremental.staged import Stage, training
from ocl_jax.learners.incremental.state import State, Step, feature_flops, features, read_features
from ocl_jax.learners.method import Entry
from ocl_jax.learners.training.settings import ARCHITECTURE_KEYS, NetworkSettings


@dataclasses.dataclass(frozen=True)
class BaseSettings(TrainingSettings):
    """The config's `base` section."""

    section = "base"
    method: str = "ncm"  # the learner behind the network


def stream(learner: Learner, state: State, step: Step) -> Iterator[State]:
    """The stage that shows `learner` the features of the step's samples."""
    for block in read_features(state, step, step.positions[state.progress.done :]):
        learner.observe(block)
        state = state.counted(done=len(block), flops=len(block) * feature_flops(state, step))
        yield state


def _streaming_learner(name: str, config: Mapping[str, Any]) -> Learner:
    if name not in (*registry.INCREMENTAL, "blind", "head"):
        plain: dict[str, Any] = {
            "data_kind": "features",
            "network": {"kind": "mlp"},
            "config": config,
        }
        if config["metric"] == "auto":  # these are a network's features, however narrow
            plain["metric"] = "cosine"
        learner = registry.build(name, {**config, **plain})
        if learner.inputs == "features" and not isinstance(learner, StepwiseLearner):
            return learner
    raise InputError(
        f"base.method is {name!r}, but must be a streaming learner on features, such as ncm."
    )


class FrozenBase(StepwiseLearner):
    """The `base` network, and the `learner` behind it.

    Args:
        name: The learner's method, or "" for the setting `method`.
        sections: The config's `network`, `incremental` and `base` sections.
        config: The whole config, from which the learner is built.
        keys: The other arguments of `Architecture.choose`.
    """

    needs_disjoint_steps = False

    def __init__(self, name: str, *sections: Any, config: Mapping[str, Any], **keys: Any) -> None:
        network, shared, settings = sections
        self.learner = _streaming_learner(name or settings.method, config)
        show = Stage("stream", functools.partial(stream, self.learner))
        method = staged.Method(
            base_stages=[training("train", fit.train_on_step), show],
            stages=[show],
            stored_bytes=lambda state, step: 0,
            predicting_parts=("body",),
        )
        untrained = dataclasses.replace(network, pretrained=False)
        self.base = staged.StagedLearner(method, untrained, shared, settings, **keys)
        self.inputs, self.preprocessing = self.base.inputs, self.base.preprocessing
        self.devices = self.base.devices

    def start(self, task: Task) -> None:
        self.base.start(task)
        shape, stream = (self.base.current.network.body.width,), _Features(self.base)
        task = dataclasses.replace(
            task, input_shape=shape, stream=stream, embedder=None, needs_scaler=False
        )
        self.learner.start(task)

    def learn_step(self, positions: range) -> Iterator[None]:
        return self.base.learn_step(positions)

    def score(self, block: Block, horizon: int | None) -> Ranking:
        if not len(block):
            return Ranking.join([])
        return self.learner.score(_Features(self.base).of(block), horizon)

    def state(self) -> dict[str, Any]:
        return self.base.state() | {"learner": self.learner.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.base.restore(state)
        self.learner.restore(state["learner"])

    def cost(self) -> Cost:
        return self.base.cost().plus(self.learner.cost())

    def saved(self) -> None:
        self.learner.saved()

    def diagnostics(self) -> dict[str, Any]:
        return self.learner.diagnostics()


@dataclasses.dataclass(frozen=True)
class _Features:
    """The stream, as the learner behind the network sees it."""

    base: staged.StagedLearner

    @property
    def labels(self) -> np.ndarray:
        return self.base.setup.labels

    def read(self, positions: np.ndarray) -> Block:
        return self.of(self.base.setup.task.stream.read(positions))

    def read_unlabelled(self, positions: np.ndarray) -> Block:
        return self.of(self.base.setup.task.stream.read_unlabelled(positions))

    def of(self, block: Block) -> Block:
        inputs = features(self.base.current, self.base.setup, block.inputs)
        return dataclasses.replace(block, inputs=inputs)


def _entry(title: str, name: str) -> Entry:
    title += " on a network trained on the base step"
    make = functools.partial(FrozenBase, name)
    sections = NetworkSettings, SharedSettings, BaseSettings
    return Entry(
        title,
        make,
        sections,
        (*ARCHITECTURE_KEYS, "config"),
        inner=lambda config: name or config["base"]["method"],
    )


ENTRY = _entry("The learner base.method", "")
ACM_ENTRY = _entry("ACM", "acm")
HYBRID_ENTRY = _entry("The hybrid", "hybrid")
SLDA_ENTRY = _entry("Streaming LDA", "slda")
