"""Dynamically Expandable Representation, not Dark Experience Replay.

Each step freezes the extractors so far and trains one more, F_t, beside them:

    loss = cross-entropy(head([F_1(x), ..., F_t(x)]))
           + auxiliary_weight * cross-entropy(auxiliary head(F_t(x))), all old classes as one

Yan et al. 2021, "DER: Dynamically Expandable Representation for Class Incremental Learning".
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.incremental import exemplars, pruning, rehearsal, staged
from ocl_jax.learners.incremental.fit import Fit, Lesson, Loss
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.settings import BalancingSettings
from ocl_jax.learners.incremental.staged import Stage, instant, training
from ocl_jax.learners.incremental.state import FrozenBody, State, Step
from ocl_jax.learners.settings import Positive
from ocl_jax.learners.training import Network, Tree, devices, losses
from ocl_jax.learners.training.network import apply_head


@dataclasses.dataclass(frozen=True)
class DERSettings(BalancingSettings):
    """The config's `der` section."""

    section = "der"
    auxiliary_weight: float = 1.0
    temperature: Positive = 1.0  # of the balanced training

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        parameters = work.steps * work.parameters(head_bias=False)
        return work.rehearsing(parameters, self.epochs + self.balance_epochs)


class Kept(rehearsal.Rehearsal):
    """Also the newest extractor's `channels`, and each `earlier` one's body, stats and channels."""

    channels: Sequence[np.ndarray] = ()
    earlier: Sequence[Tree] = ()


def _init(state: State, step: Step) -> State:
    return rehearsal.init(state, step).with_kept(channels=pruning.all_channels(state.network.body))


def _assembled(state: State[Kept], step: Step) -> State:
    """Return `state` with the network and the earlier extractors that its `kept` describes."""

    def network_with(channels: Sequence[np.ndarray]) -> Network:
        whole = step.architecture.network
        return dataclasses.replace(whole, body=pruning.narrowed(whole.body, channels))

    earlier = tuple(
        FrozenBody(network_with(old["channels"]), *devices.replicated([old["body"], old["stats"]]))
        for old in state.kept.earlier
    )
    return state.replace(network=network_with(state.kept.channels), earlier=earlier)


def add_auxiliary_head(state: State, step: Step) -> State:
    """The stage that adds a head on the newest features. Its last column is "any old class"."""
    head = step.new_head(state.network.body.width, bias=False, extra_columns=1)
    return state.with_params(auxiliary=head)


def reset_head(state: State, step: Step) -> State:
    """The stage that puts a random head on all the extractors."""
    width = sum(extractor.network.body.width for extractor in state.extractors)
    return state.with_params(head=step.new_head(width, bias=False))


def expand(state: State[Kept], step: Step) -> State:
    """The stage that freezes the extractor and copies it, with fresh channels where it had none."""
    whole, channels = step.architecture.network.body, state.kept.channels
    last = jax.tree.map(np.array, {"body": state.params["body"], "stats": state.stats})
    body, stats = step.architecture.first_body(step.task.seed + step.number, step.task.input_shape)
    stats = devices.replicated(pruning.regrow(whole, last["stats"], channels, stats))
    state = state.with_params(body=pruning.regrow(whole, last["body"], channels, body))
    earlier = [*state.kept.earlier, last | {"channels": channels}]
    state = state.with_kept(earlier=earlier, channels=pruning.all_channels(whole))
    state = _assembled(state.replace(stats=stats), step)
    return add_auxiliary_head(reset_head(state, step), step)


def expansion_loss(
    network: Network, params: Tree, stats: Tree, lesson: Lesson, gates: Tree = None
) -> Loss:
    """The loss above. `gates` multiply the new extractor's channels."""
    features, stats = network.train_features(params, stats, lesson.batch, gates=gates)
    logits = apply_head(params["head"], jnp.concatenate([*lesson.frozen, features], 1))
    labels, new = lesson.batch.labels, lesson.new
    coarse, allowed = jnp.where(new[labels], labels, len(new)), jnp.append(new, True)
    auxiliary = losses.cross_entropy(apply_head(params["auxiliary"], features), coarse, allowed)
    each = losses.cross_entropy(logits, labels, lesson.seen)
    return losses.mean(each + lesson.constants["weight"] * auxiliary, lesson.batch.mask), stats


def train(state: State, step: Step[DERSettings]) -> Fit:
    """The stage that trains the newest extractor and both heads."""
    weight = 0.0 if state.is_base else step.settings.auxiliary_weight
    fit = rehearsal.train(expansion_loss, state, step, weight=weight)
    return fit._replace(frozen=state.earlier, trained=sorted(state.params))


def prune(state: State, step: Step, channels: Sequence[np.ndarray]) -> State:
    """Return `state` with only these `channels` in each block of the newest extractor."""
    body, params = state.network.body, jax.device_get(state.params)
    params["body"] = pruning.prune(body, params["body"], channels)
    if pruning.narrowed(body, channels).width < body.width:  # an MLP's last units are its features
        for part in ("head", "auxiliary"):
            earlier, newest = np.split(params[part]["kernel"], [-body.width])
            params[part] = {"kernel": np.concatenate([earlier, newest[channels[-1]]])}
    params, stats = devices.replicated((params, pruning.prune(body, state.stats, channels)))
    return _assembled(state.replace(params=params, stats=stats).with_kept(channels=channels), step)


def drop_aids(state: State, step: Step) -> State:
    """The stage that drops the weights that only training needed."""
    return state.replace(params={part: state.params[part] for part in ("body", "head")})


def head_loss(network: Network, params: Tree, stats: Tree, lesson: Lesson) -> Loss:
    """Cross-entropy of the head on frozen features, at a temperature."""
    logits = apply_head(params["head"], jnp.concatenate(lesson.frozen, 1))
    logits /= lesson.constants["temperature"]
    return losses.mean_cross_entropy(logits, lesson.batch, lesson.seen), stats


def balance(state: State, step: Step[DERSettings]) -> Fit:
    """The stage that trains the head alone, on as many samples of each class."""
    subset = exemplars.balanced(rehearsal.training_set(state, step), step.labels, step.rng())
    constants = {"temperature": step.settings.temperature}
    schedule = step.settings.balance_schedule()
    return Fit(subset, schedule, head_loss, constants, state.extractors, ("head",))


def method(representation: Sequence[Stage]) -> staged.Method:
    """Return the method in which the stages `representation` learn each new extractor."""
    return rehearsal.method(
        [
            instant("add_auxiliary_head", add_auxiliary_head),
            *representation,
            instant("drop_aids", drop_aids),
            rehearsal.HERD,
        ],
        [
            instant("expand", expand),
            *representation,
            instant("drop_aids", drop_aids),
            instant("reset_head", reset_head),
            training("balance", balance),
            rehearsal.HERD,
        ],
        kept=Kept(),
        init=_init,
        assemble=_assembled,
        head_bias=False,
    )


METHOD = method([training("train", train)])
ENTRY = staged.entry("Dynamically Expandable Representation", DERSettings, METHOD)
