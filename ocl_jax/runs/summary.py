"""The content of summary.json; docs/metrics.md defines each figure."""

import importlib.metadata
import math
import os
import platform
from typing import Any

import jax
import numpy as np

from ocl_jax.evaluation import across_tasks, blind, metrics
from ocl_jax.evaluation.netscore import netscore
from ocl_jax.learners import registry
from ocl_jax.learners.base import Learner
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.runs import costs
from ocl_jax.runs.inputs import Inputs
from ocl_jax.runs.run_streams import RunStreams
from ocl_jax.workdir.journal import Journal, RunProgress
from ocl_jax.workdir.setup import Setup

_PACKAGES = ("ocl-jax", "jax", "flax", "optax", "numpy", "faiss-cpu", "faiss-gpu")


def summarise(
    setup: Setup,
    learner: Learner,
    inputs: Inputs,
    streams: RunStreams,
    journal: Journal,
    test: np.ndarray,
) -> dict[str, Any]:
    """Return the summary of a run that has reached its limit.

    Args:
        setup: The content of config.json.
        learner: The learner, as the stream left it.
        inputs: The backbone and the embedder.
        streams: The streams and their tasks.
        journal: The records of the stream.
        test: The records of the test split.
    """
    method = setup.config["method"]
    progress, records = journal.progress, journal.records.rows
    shift, windows = setup.resolved.shift, setup.resolved.blind_windows
    labels, classes = np.array(records["label"]), len(progress.classes)
    arrivals, lines = streams.labelled.arrivals, journal.lines()
    blind_ahead = blind.hits(labels, windows["ahead"], shift, arrivals) if shift else np.empty(0)
    parts = costs.by_part(learner, inputs, progress)
    cost = costs.total(learner, parts, progress)
    top5 = metrics.mean(test["in_top5"])
    counts = {key: cost[key] for key in ("parameters", "updates", "memory_bytes")}
    score = netscore(100 * top5, **counts) if top5 and None not in counts.values() else math.nan
    diagnostics = learner.diagnostics()
    return {
        "method": method,
        "method_keys": sorted(registry.method_keys() - registry.unused_keys(method)),
        "protocol": setup.config["protocol"],
        **_inputs(setup, learner, inputs),
        "samples": progress.position,
        "skipped": costs.skipped(learner),
        "online_accuracy": metrics.mean(metrics.hits(records)),
        "online_top5": metrics.mean(records["in_top5"]),
        "balanced_accuracy": metrics.balanced_accuracy(records, classes),
        "near_future_accuracy": metrics.mean(metrics.near_future_hits(records, shift)),
        "shift": shift,
        "blind_accuracy": metrics.mean(blind.hits(labels, windows["now"], 0, arrivals)),
        "blind_near_future_accuracy": metrics.mean(blind_ahead),
        "retention": metrics.mean(metrics.hits(test)),
        "retention_top5": top5,
        "retention_balanced": metrics.balanced_accuracy(test, classes),
        "log_loss": metrics.mean(records["loss"]),
        "calibration_error": metrics.calibration_error(records),
        "retention_log_loss": metrics.mean(test["loss"]),
        "retention_calibration_error": metrics.calibration_error(test),
        "anytime_accuracy": across_tasks.anytime_accuracy(lines),
        **_across_tasks(progress, lines, streams),
        "task_ends": list(streams.tasks.ends) if streams.tasks else None,
        "label_lag": diagnostics.get("label_lag", learner.label_lag),
        "pretrained": learner.pretrained or parts["backbone"]["parameters"] > 0,
        "seconds": progress.seconds["learner"],
        "devices": learner.devices,
        "cost": cost,
        "cost_by_part": parts,
        "cost_rule": costs.RULE,
        "netscore": score if math.isfinite(score) else None,
        "netscore_clamped": [key for key, count in counts.items() if count == 0],
        "agreement": diagnostics.get("agreement"),
        "learner": diagnostics,
        "adaptations": [
            {key: each[key] for key in ("position", "photos")}
            for each in progress.adaptations
            if each["photos"]
        ],
        "skipped_images": inputs.skipped,
        "data": {
            "layout": streams.train.dataset.layout,
            "notes": list(streams.train.dataset.notes),
            "classes": classes,
            "test_samples": len(test),
        },
        "environment": environment(),
        "steps": progress.steps or None,
        "per_class_recall": _recall(records if len(records) else test, progress),
    }


def environment() -> dict[str, Any]:
    """Return the versions of the packages that affect results, and the hardware."""
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        for distribution in importlib.metadata.distributions(name=name):
            versions[name] = distribution.version
    hardware = {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "device": jax.devices()[0].device_kind,
        "device_count": jax.device_count(),
        "hosts": jax.process_count(),
    }
    return {"versions": versions, "hardware": hardware}


def _inputs(setup: Setup, learner: Learner, inputs: Inputs) -> dict[str, Any]:
    """Say what made the learner's inputs. One that takes images has only its own preprocessing."""
    origin, own = inputs.origin, learner.preprocessing
    of_learner = own.settings() if isinstance(own, Preprocessing) else None
    return {
        "backbone": origin.backbone if origin else None,
        "preprocessing": origin.preprocessing if origin else of_learner,
        "embedder": setup.resolved.embedder if inputs.embedder else None,
        "scale": setup.resolved.scale if inputs.embedder else None,
    }


def _across_tasks(progress: RunProgress, lines: list[Any], streams: RunStreams) -> dict[str, Any]:
    """Return the figures across tasks. Those of the other protocol are None."""
    of_steps = across_tasks.of_steps(progress.steps)
    of_probes = across_tasks.of_probes(lines, streams.arrival_ends)
    return of_probes | of_steps if progress.steps else of_steps | of_probes


def _recall(records: np.ndarray, progress: RunProgress) -> dict[str, float]:
    counts = zip(
        progress.classes, *metrics.class_counts(records, len(progress.classes)), strict=True
    )
    return {str(name): float(right / total) for name, right, total in counts if total}
