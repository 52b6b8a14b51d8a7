"""BiC: two scalars, fitted on held-out samples, correct the new classes' logits.

    loss = s * distillation + (1 - s) * cross-entropy, where s is the old classes' share
    z_k  = alpha * z_k + beta for a new class k, after training

Wu et al. 2019, "Large Scale Incremental Learning".
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.incremental import exemplars, rehearsal, staged
from ocl_jax.learners.incremental.fit import Fit, Lesson, Loss
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.settings import BalancingSettings
from ocl_jax.learners.incremental.staged import instant, training
from ocl_jax.learners.incremental.state import State, Step
from ocl_jax.learners.training import Network, Tree, losses
from ocl_jax.learners.training.network import apply_head

_HELD_OUT_SHARE = 0.1
_OFFSET_PENALTY = 0.1


@dataclasses.dataclass(frozen=True)
class BiCSettings(BalancingSettings):
    """The config's `bic` section."""

    section = "bic"
    balance_epochs: int = 50
    balance_learning_rate: float = 0.02

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        return work.rehearsing(work.parameters(), self.epochs)  # the correction is not charged


class Kept(rehearsal.Rehearsal):
    """Also the positions that are `held_out`, and the `raw_head` from before the correction."""

    held_out: Tree = None
    raw_head: Tree = None


def grow_head(state: State[Kept], step: Step) -> State:
    """The stage after which the teacher has the last correction, and the student has not."""
    state, raw = rehearsal.grow_head(state, step), state.kept.raw_head
    head = rehearsal.joined_heads(state, old=raw or state.params["head"], new=state.params["head"])
    return state.with_params(head=head).with_kept(raw_head=None)


def hold_out(state: State[Kept], step: Step) -> State:
    """The stage that sets aside as many samples of each class; none in the base step."""
    counts = map(len, exemplars.by_class(state.kept.exemplars, step.labels))
    size = 0 if state.is_base else max(1, int(_HELD_OUT_SHARE * max(counts)))
    shuffled = step.rng().permutation(rehearsal.training_set(state, step))
    classes = exemplars.by_class(shuffled, step.labels)
    return state.with_kept(held_out=np.concatenate([c[: min(size, len(c) // 2)] for c in classes]))


def train(state: State[Kept], step: Step) -> Fit:
    """The stage that trains on all that is not held out. Weight decay falls as classes arrive."""
    fit = rehearsal.train(rehearsal.distilled_loss, state, step)
    decay = step.settings.weight_decay * len(state.seen) / int(state.seen.sum())
    rest = np.setdiff1d(fit.positions, state.kept.held_out)
    return fit._replace(positions=rest, weight_decay=decay)


def reset_correction(state: State, step: Step) -> State:
    """The stage that starts alpha at 1 and beta at 0."""
    return state.with_params(correction=np.array([1, 0], np.float32))


def correction_loss(network: Network, params: Tree, stats: Tree, lesson: Lesson) -> Loss:
    """Cross-entropy of the corrected logits, with a penalty on beta."""
    alpha, beta = params["correction"]
    logits = apply_head(lesson.constants["head"], lesson.frozen[0])
    corrected = jnp.where(lesson.new, alpha * logits + beta, logits)
    loss = losses.mean_cross_entropy(corrected, lesson.batch, lesson.seen)
    return loss + _OFFSET_PENALTY * beta**2 / 2, stats


def correct(state: State[Kept], step: Step[BiCSettings]) -> Fit:
    """The stage that fits alpha and beta alone."""
    fit = Fit(state.kept.held_out, step.settings.balance_schedule(), correction_loss)
    fit = fit._replace(constants={"head": state.params["head"]}, frozen=state.extractors)
    return fit._replace(trained=("correction",), augmented=False, weight_decay=0.0)


def fold_correction(state: State, step: Step) -> State:
    """The stage that folds the correction into the head, which then predicts and teaches."""
    raw, (alpha, beta) = jax.tree.map(np.array, (state.params["head"], state.params["correction"]))
    corrected = {"kernel": alpha * raw["kernel"], "bias": alpha * raw["bias"] + beta}
    head = rehearsal.joined_heads(state, old=raw, new=corrected)
    return state.with_params(head=head).with_kept(raw_head=raw)


def _diagnostics(state: State) -> dict[str, float]:
    alpha, beta = np.asarray(state.params.get("correction", (1.0, 0.0))).tolist()
    return {"alpha": alpha, "beta": beta}


METHOD = rehearsal.method(
    [instant("hold_out", hold_out), training("train", train), rehearsal.HERD],
    [
        instant("grow_head", grow_head),
        instant("hold_out", hold_out),
        training("train", train),
        instant("reset_correction", reset_correction),
        training("correct", correct),
        instant("fold_correction", fold_correction),
        rehearsal.HERD,
    ],
    kept=Kept(),
    diagnostics=_diagnostics,
)
ENTRY = staged.entry("Bias correction", BiCSettings, METHOD)
