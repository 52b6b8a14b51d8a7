"""Simple-DER: Dynamically Expandable Representation, pruned at a fixed ratio.

Each block keeps the filters i with the largest sum over j of |w_i - w_j|, and is then tuned.

Li et al. 2021, arXiv 2104.13614. This is an interpretation, made from that paper's abstract and
its published size.
"""

import dataclasses
from typing import Annotated

from ocl_jax.learners.incremental import der, pruning, staged
from ocl_jax.learners.incremental.fit import Fit
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.settings import Schedule
from ocl_jax.learners.incremental.staged import instant, training
from ocl_jax.learners.incremental.state import State, Step
from ocl_jax.learners.settings import ABOVE_ZERO, Share


@dataclasses.dataclass(frozen=True)
class SimpleDERSettings(der.DERSettings):
    """The config's `simple_der` section."""

    section = "simple_der"
    keep: Annotated[Share, ABOVE_ZERO] = 0.24  # of each extractor's weights
    tune_epochs: int = 2

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        counts = pruning.widths_for(work.body, work.variables()["params"], self.keep)
        pruned = work._replace(body=pruning.narrowed(work.body, list(map(range, counts))))
        epochs = self.epochs + self.tune_epochs + self.balance_epochs
        return work.rehearsing(work.steps * pruned.parameters(head_bias=False), epochs)


def train(state: State, step: Step[SimpleDERSettings]) -> Fit:
    """The stage that trains as `der` does, once it is known that pruning can follow."""
    pruning.require_prunable(state.network.body)
    return der.train(state, step)


def drop_redundant_filters(state: State, step: Step[SimpleDERSettings]) -> State:
    """The stage that prunes the newest extractor."""
    body, params = state.network.body, state.params["body"]
    counts = pruning.widths_for(body, params, step.settings.keep)
    return der.prune(state, step, pruning.farthest_filters(body, params, counts))


def tune(state: State, step: Step[SimpleDERSettings]) -> Fit:
    """The stage that trains what pruning has left."""
    schedule = Schedule(step.settings.tune_epochs, step.settings.learning_rate)
    return der.train(state, step)._replace(schedule=schedule)


METHOD = der.method(
    [training("train", train), instant("prune", drop_redundant_filters), training("tune", tune)]
)
_TITLE = "Simple Dynamically Expandable Representation"
ENTRY = staged.entry(_TITLE, SimpleDERSettings, METHOD)
