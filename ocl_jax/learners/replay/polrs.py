"""PoLRS: three copies of experience replay search for the learning rate as the stream goes.

    the copies train at r, 2 r and r / 2, on the same batches from a FIFO buffer
    the one with the most hits on incoming samples in this period predicts
    at a period's end all become that one, r becomes its rate, and hits and momentum start at 0

Ties go to r. It does three times ER's work, and holds two more networks with their momentum.

The paper has 18 periods a stream.

Cai et al. 2021, "Online Continual Learning with Natural Distribution Shifts".
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.base import Task
from ocl_jax.learners.replay.adrep import step_and_count
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import FIFO, unless_chosen
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import ReplayMethod, Step
from ocl_jax.learners.replay.progress import Progress
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count
from ocl_jax.learners.training import Batch, Network, TrainState, Tree
from ocl_jax.learners.training.optimiser import initial_opt_state, nan_if_diverged

_FACTORS = np.array([1, 2, 0.5], np.float32)


@dataclasses.dataclass(frozen=True)
class PoLRSSettings(MethodSettings):
    """`learning_rate` is the first r. A `period` is counted in steps."""

    section = "polrs"
    period: Count = 100


def init(network: Network, state: TrainState, task: Task, settings: StepSettings) -> TrainState:
    """The train state is the leading copy, and "others" are the two behind it, stacked.

    "factors" and "hits" list the leader first. "scale" is r over the setting.
    """
    copy = [state.params, state.stats, initial_opt_state(state.optimiser, state.params)]
    others = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), copy)
    counts = {"scale": np.float32(1), "factors": _FACTORS, "hits": np.zeros(3, np.int32)}
    return state.replace(extras={"others": others, **counts})


def update(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Step each copy, put the best first, and at a period's end copy it over the others."""
    extras = state.extras

    def step(copy_and_rate: Tree) -> Tree:
        (params, stats, opt_state), rate = copy_and_rate
        copy = state.replace(params=params, stats=stats, opt_state=opt_state)
        own = StepSettings(**vars(settings) | {"learning_rate": rate})
        copy, info = step_and_count(network, copy, incoming, replayed, own)
        loss = nan_if_diverged(info["loss"], copy)
        return [copy.params, copy.stats, copy.opt_state], loss, info["hits"][0]

    leader = [state.params, state.stats, state.opt_state]
    copies = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), leader, extras["others"])
    rates = settings.learning_rate * extras["scale"] * extras["factors"]
    copies, losses, hits = jax.lax.map(step, (copies, rates))

    hits = jnp.where(jnp.isfinite(losses), extras["hits"] + hits, -1)  # one may diverge unharmed
    order = jnp.argsort(-(2 * hits + (extras["factors"] == 1)))
    best, ends = order[0], settings.period_ends
    params, stats, opt_state = jax.tree.map(lambda x: x[jnp.where(ends, best, order)], copies)
    opt_state = jax.tree.map(lambda x: jnp.where(ends, 0, x), opt_state)
    extras = {
        "others": jax.tree.map(lambda x: x[1:], [params, stats, opt_state]),
        "scale": extras["scale"] * jnp.where(ends, extras["factors"][best], 1),
        "factors": jnp.where(ends, _FACTORS, extras["factors"][order]),
        "hits": jnp.where(ends, 0, hits[order]),
    }
    params, stats, opt_state = jax.tree.map(lambda x: x[0], [params, stats, opt_state])
    state = state.replace(params=params, stats=stats, opt_state=opt_state, extras=extras)
    return state, {"loss": losses[best], "learning_rate": rates[best]}


def _schedule(progress: Progress, settings: StepSettings) -> dict[str, bool]:
    return {"period_ends": (progress.steps + 1) % settings.period == 0}


def polrs(settings: StepSettings) -> ReplayMethod:
    """Return PoLRS."""
    return ReplayMethod(
        update=update,
        init=init,
        passes=lambda incoming, replayed: Passes(3 * (incoming + replayed)),
        buffer=unless_chosen(FIFO, settings),
        schedule=_schedule,
    )


ENTRY = entry("Population learning rate search", PoLRSSettings, polrs)
