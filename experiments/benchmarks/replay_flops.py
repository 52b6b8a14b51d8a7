"""The complexity that sets each replay method's budget, beside XLA's count of its step's FLOPs.

python -m experiments.benchmarks.replay_flops [--backbone=resnet18 --resolution=64]
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import app, flags

from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import Task

# The others work outside the step too, or in loops, whose bodies XLA counts only once.
_METHODS = ("finetune", "er", "ace", "lwf", "rwalk", "mir", "der_plus_plus", "cope", "aml")
_BACKBONE = flags.DEFINE_string("backbone", "resnet50", "The network; no weights are fetched.")
_RESOLUTION = flags.DEFINE_integer("resolution", 224, "The side of a training crop.")


def _complexity_and_flops(method: str) -> tuple[float, float]:
    config = {"backbone": _BACKBONE.value, "resolution": _RESOLUTION.value, "preprocessing": {}}
    config |= {"data_kind": "images", "network": {"pretrained": False, "dtype": "float32"}}
    learner: Any = registry.build(method, config)
    side = learner.preprocessing.resolution
    stream = ArrayStream(np.zeros((1, side, side, 3), np.uint8), np.zeros(1))
    learner.start(Task(range(100), stream.inputs.shape[1:], stream))
    arguments = learner.step_arguments(stream.read(np.arange(1)))
    # The convolutions written for CPUs hold loops, whose bodies XLA would count only once.
    for_gpu = learner.train_step.trace(*arguments).lower(lowering_platforms=("cuda",))
    flops = for_gpu.cost_analysis()["flops"]
    return float(learner.complexity), flops


def main(_: Sequence[str]) -> None:
    found = {method: _complexity_and_flops(method) for method in _METHODS}
    print("method        complexity   XLA   GFLOP a step")
    for method, (complexity, flops) in found.items():
        print(f"{method:14} {complexity:9.2f} {flops / found['er'][1]:5.2f} {flops / 1e9:14,.1f}")


if __name__ == "__main__":
    app.run(main)
