"""What a run has cost, by one rule for every method; docs/metrics.md states it."""

import functools
from typing import Any

from ocl_jax.learners.base import Cost, Learner, reported
from ocl_jax.runs.inputs import Inputs
from ocl_jax.workdir.journal import RunProgress

Counts = dict[str, Any]  # a `Cost` as `reported` gives it

RULE = 2  # raised whenever the rule changes, so that a report can tell
_SUMMED = ("parameters", "memory_bytes", "flops")


def skipped(learner: Learner) -> int:
    """Count the samples that a budget has kept the `learner` from learning."""
    return learner.diagnostics().get("skipped_samples", 0)


def of_learner(learner: Learner, samples: int) -> Counts:
    """Return the cost of a `learner` that has been given that many `samples`.

    Each that it has learned is at least one update, whether or not it takes gradients.
    """
    counts = reported(learner.cost())
    if counts["updates"] is not None:
        counts["updates"] = max(counts["updates"], samples - skipped(learner))
    return counts


def by_part(learner: Learner, inputs: Inputs, progress: RunProgress) -> dict[str, Counts]:
    """Return the costs of the backbone, its adaptation, the embedder and the `learner`."""
    parts = _present_parts(learner, inputs, progress)
    if progress.adaptations:
        parts["adaptation"] = reported(_of_adaptation(inputs, progress))
    return {part: counts | {"seconds": progress.seconds[part]} for part, counts in parts.items()}


def of_stage(learner: Learner, inputs: Inputs, progress: RunProgress) -> Cost:
    """Return the work since the last adaptation, all of which the next one does again."""
    parts = _present_parts(learner, inputs, progress).values()
    return functools.reduce(Cost.plus, (Cost(**each) for each in parts))


def _of_adaptation(inputs: Inputs, progress: RunProgress) -> Cost:
    """Add up each adapter's training, the work of the stages that are over, and the kept photos."""
    photos = len(inputs.streams["pretrain"]) + progress.position - progress.unlearned
    cost = Cost(0, 0, progress.adaptations[-1]["memory_bytes"] + photos * inputs.photo_bytes, 0.0)
    for each in progress.adaptations:
        cost = cost.plus(Cost(0, each["updates"], 0, each["flops"]))
        cost = cost.plus(Cost(0, each["repeated_updates"], 0, each["repeated_flops"]))
    return cost


def _present_parts(learner: Learner, inputs: Inputs, progress: RunProgress) -> dict[str, Counts]:
    backbone = embedder = Cost.of(0, 0, 0.0)
    if learner.reads_inputs and (origin := inputs.origin):
        backbone = Cost.of(origin.parameters, 0, float(origin.flops) * progress.position)
    if learner.reads_inputs and (fitted := inputs.embedder):
        flops = float(fitted.flops) + 2.0 * fitted.parameters * progress.position
        embedder = Cost.of(fitted.parameters, fitted.updates, flops)
    return {
        "backbone": reported(backbone),
        "embedder": reported(embedder),
        "learner": of_learner(learner, progress.position - progress.unlearned),
    }


def total(learner: Learner, parts: dict[str, Counts], progress: RunProgress) -> Counts:
    """Add up the `parts` of a run of `learner`; one unknown makes the total unknown.

    Base initialisation's updates are counted apart, as Harun et al. do.
    """
    by_key = {key: [each[key] for each in parts.values()] for key in _SUMMED}
    totals = {key: None if None in counts else sum(counts) for key, counts in by_key.items()}
    if (updates := parts["learner"]["updates"]) is None:
        return totals | {"updates": None, "base_updates": None}
    base = 0
    if len(progress.steps) > 1:
        base = progress.steps[0]["cost"]["updates"] or 0
        later_samples = progress.position - progress.steps[0]["position"] - skipped(learner)
        updates = max(updates - base, later_samples)
    if progress.adaptations:  # the first comes before the stream
        first = progress.adaptations[0]["updates"]
        base, updates = base + first, updates + parts["adaptation"]["updates"] - first
    return totals | {"updates": updates, "base_updates": base + parts["embedder"]["updates"]}
