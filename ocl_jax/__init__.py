"""Online continual learning in JAX. The names here are the public interface."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_pipelines.base.errors import InputError
    from ocl_jax import functional, replay
    from ocl_jax.api import compare, run
    from ocl_jax.classifier.classifier import Classifier
    from ocl_jax.classifier.predictions import Neighbour, Prediction
    from ocl_jax.config import default_config
    from ocl_jax.evaluation.conformance import check_learner
    from ocl_jax.evaluation.netscore import netscore
    from ocl_jax.learners.base import Block, Cost, Learner, Ranking, StepwiseLearner, Task
    from ocl_jax.learners.knn.acm import ACM
    from ocl_jax.learners.knn.hybrid.learner import Hybrid
    from ocl_jax.runs.results import load_results
    from ocl_jax.trained import TrainedLearner, load_learner

__all__ = [
    "ACM",
    "Block",
    "Classifier",
    "Cost",
    "Hybrid",
    "InputError",
    "Learner",
    "Neighbour",
    "Prediction",
    "Ranking",
    "StepwiseLearner",
    "Task",
    "TrainedLearner",
    "check_learner",
    "compare",
    "default_config",
    "functional",
    "load_learner",
    "load_results",
    "netscore",
    "replay",
    "run",
]

# Imported on first use, so that `ocl-jax --help` does not wait for JAX.
_NAMES_BY_MODULE = {
    "data_pipelines.base.errors": ("InputError",),
    "ocl_jax.evaluation.conformance": ("check_learner",),
    "ocl_jax.evaluation.netscore": ("netscore",),
    "ocl_jax.learners.base": ("Block", "Cost", "Learner", "Ranking", "StepwiseLearner", "Task"),
    "ocl_jax.learners.knn.acm": ("ACM",),
    "ocl_jax.learners.knn.hybrid.learner": ("Hybrid",),
    "ocl_jax.api": ("compare", "run"),
    "ocl_jax.classifier.classifier": ("Classifier",),
    "ocl_jax.classifier.predictions": ("Neighbour", "Prediction"),
    "ocl_jax.config": ("default_config",),
    "ocl_jax.runs.results": ("load_results",),
    "ocl_jax.trained": ("TrainedLearner", "load_learner"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    if name in __all__:  # a module
        return importlib.import_module(f"ocl_jax.{name}")
    raise AttributeError(f"module 'ocl_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
