"""Figures of how earlier tasks fare as later ones are learned; docs/metrics.md defines them.

An accuracy is None where its task has no test samples, and means leave those out.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ocl_jax.evaluation import metrics

Line = dict[str, Any]  # of metrics.jsonl
Matrix = list[list[float | None]]  # row i, column j: the accuracy on task j at the end of task i


def step_figures(test: np.ndarray, task_of: np.ndarray, done: int) -> Line:
    """Return the accuracies after `done` steps of the incremental protocol.

    Args:
        test: The records of the test samples of those steps.
        task_of: The step that each belongs to.
        done: The number of steps learned.
    """
    hits = metrics.hits(test)
    return {
        "top1": metrics.mean(hits),
        "top5": metrics.mean(test["in_top5"]),
        "top1_by_step": [metrics.mean(hits[task_of == step]) for step in range(done)],
    }


def of_steps(steps: Sequence[Line]) -> dict[str, Any]:
    """Return the figures of the incremental protocol, from the `step_figures` of all `steps`."""
    if steps[1:] and all(step["top1"] is None for step in steps[:-1]):
        steps = []  # the last step alone would pass for an average
    matrix = [step["top1_by_step"] + [None] * (len(steps) - step["step"]) for step in steps]
    return {
        "average_top1": metrics.mean_of_known(step["top1"] for step in steps),
        "average_top5": metrics.mean_of_known(step["top5"] for step in steps),
        **of_matrix(matrix),
    }


def of_matrix(matrix: Matrix) -> dict[str, Any]:
    """Return the accuracy `matrix` with its forgetting and its backward transfer."""
    columns = [[row[task] for row in matrix[task:]] for task in range(len(matrix) - 1)]
    histories: list[Any] = [column for column in columns if None not in column]
    return {
        "accuracy_matrix": matrix or None,
        "forgetting": metrics.mean_of_known(max(each[:-1]) - each[-1] for each in histories),
        "backward_transfer": metrics.mean_of_known(each[-1] - each[0] for each in histories),
    }


def of_probes(lines: Sequence[Line], ends: Sequence[int]) -> dict[str, Any]:
    """Return the figures of the online protocol, from its `lines`, over the finished tasks.

    Args:
        lines: All that the run has logged.
        ends: The position by which each task's labels have arrived.
    """
    probes = {line["position"]: line for line in lines if "probe_by_task" in line}
    ends = list(itertools.takewhile(probes.__contains__, ends))
    matrix = [probes[end]["probe_by_task"][: len(ends)] for end in ends]

    def since(start: int, stop: int) -> list[Line]:
        """A long delay can end two tasks at once, which leaves only their shared last probe."""
        return [probes[at] for at in probes if start < at < stop] + [probes[stop]]

    lows = [
        _lowest([probe["probe_by_task"][task] for probe in since(end, ends[-1])])
        for task, end in enumerate(ends[:-1])
    ]
    curves = (
        [probe["probe_earlier_tasks"] for probe in since(*task)]
        for task in itertools.pairwise(ends)
    )
    dips = [None if None in curve else curve[-1] - min(curve) for curve in curves]
    return {
        **of_matrix(matrix),
        "minimum_accuracy": metrics.mean_of_known(lows),
        "worst_case_accuracy": metrics.mean_of_known([*lows, matrix[-1][-1]] if lows else []),
        "stability_gap": metrics.mean_of_known(dips),
        "dips": dips or None,
    }


def anytime_accuracy(lines: Sequence[Line]) -> float | None:
    """Return the mean height of the probe curve in `lines`, on the classes seen so far.

    Each probe stands for the samples since the one before.
    """
    probes = [line for line in lines if line.get("probe_accuracy") is not None]
    probes = [line for line in probes if line["probe_seen_accuracy"] is not None]
    if not probes:
        return None
    spans = np.diff([line["position"] for line in probes], prepend=0)
    mean = float(np.average([line["probe_seen_accuracy"] for line in probes], weights=spans))
    return None if np.isnan(mean) else mean


def _lowest(values: list[Any]) -> float | None:
    return None if None in values else min(values)
