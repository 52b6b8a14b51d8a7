"""Weight aligning: rescale the new classes' weights to the old ones' mean norm.

    loss  = s * distillation + (1 - s) * cross-entropy, where s is the old classes' share
    w_new = w_new * mean |w_old| / mean |w_new|, after training with w >= 0

Zhao et al. 2020, "Maintaining Discrimination and Fairness in Class Incremental Learning".
"""

import dataclasses

import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.incremental import rehearsal, staged
from ocl_jax.learners.incremental.fit import Fit
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.settings import TrainingSettings
from ocl_jax.learners.incremental.staged import instant, training
from ocl_jax.learners.incremental.state import State, Step
from ocl_jax.learners.training import Tree


@dataclasses.dataclass(frozen=True)
class WASettings(TrainingSettings):
    """The config's `wa` section."""

    section = "wa"

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        return work.rehearsing(work.parameters(head_bias=False), self.epochs)


def _clip_head(params: Tree) -> Tree:
    return params | {"head": {"kernel": jnp.maximum(params["head"]["kernel"], 0)}}


def train(state: State, step: Step) -> Fit:
    """The stage that trains on the exemplars and the step's samples."""
    return rehearsal.train(rehearsal.distilled_loss, state, step)._replace(constrain=_clip_head)


def align(state: State, step: Step) -> State:
    """The stage that rescales the new classes' weights, all by one factor."""
    kernel, new = np.asarray(state.params["head"]["kernel"]), state.new
    norms = np.linalg.norm(kernel, axis=0)
    if state.is_base or not norms[new].any():
        return state
    factor = norms[state.seen & ~new].mean() / norms[new].mean()
    return state.with_params(head={"kernel": np.where(new, factor * kernel, kernel)})


_STAGES = (rehearsal.GROW_HEAD, training("train", train), instant("align", align), rehearsal.HERD)
METHOD = rehearsal.method(_STAGES, _STAGES, head_bias=False)
ENTRY = staged.entry("Weight aligning", WASettings, METHOD)
