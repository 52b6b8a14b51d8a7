"""Runs grouped into series: one method and setting, over its seeds and orders."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ocl_jax.config import leaves, scores_validation
from ocl_jax.evaluation import scenarios
from ocl_jax.learners import registry
from ocl_jax.report.private_paths import path_ends
from ocl_jax.runs.results import Results
from ocl_jax.storage.csv_files import printable

ORDER = "dataset.order"
_NO_SETTINGS = (
    *("method", "name", "workdir", "cache_dir"),
    *("checkpoint", "tensorboard", "compare", "probe"),
)
_AVERAGED = ("seed", "options.seed", "dataset.order_seed")
# Methods that differ in these did not face the same test, so their labels must say so.
CONDITIONS = (
    *("data", "limit", "protocol", "steps", ORDER, "dataset.split", "dataset.split_seed"),
    *("tuning", "validation"),
    *("dataset.first_step", "dataset.disjoint_share", "dataset.blurry_share", *scenarios.KEYS),
)
_LONGEST_VALUE = 32


@dataclasses.dataclass
class Series:
    """The `runs` of one `method` and `setting`, which make one row of a table."""

    method: str
    setting: dict[str, Any]  # the config keys that tell it from the others
    runs: list[Results]
    name: str = ""  # the user's, if any

    @property
    def label(self) -> str:
        """The row's name."""
        return self.name or label(self.method, self.setting)

    @property
    def title(self) -> str:
        """The row's name in a paper."""
        return self.name or label(registry.title(self.method), self.setting)

    def values(self, *path: str | int) -> list[Any]:
        """Return each run's value at `path` in its summary, leaving out nulls and absent ones."""
        found: list[Any] = [run.summary for run in self.runs]
        for key in path:
            found = [_part(value, key) for value in found]
        return [value for value in found if value is not None]

    def figure(self, *path: str | int) -> "Estimate | None":
        """Return the mean of the runs' values at `path`, or None if they have none."""
        return estimate(self.values(*path))


def _part(value: Any, key: str | int) -> Any:
    if isinstance(key, int):
        return value[key] if key < len(value or ()) else None
    return None if value is None else value.get(key)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """The `mean` of some runs, and how far they and it may lie off."""

    mean: float
    margin: float | None = None  # half of the 95% interval; None for a single run
    deviation: float | None = None  # the runs' standard deviation


def estimate(values: Sequence[float]) -> Estimate | None:
    """Return the mean of `values` with its margin, or None if there are none."""
    if len(values) < 2:
        return Estimate(values[0]) if values else None
    if len(set(values)) == 1:  # exactly, and a count stays whole
        return Estimate(values[0], 0, 0)
    array = np.array(values, float)
    return Estimate(float(array.mean()), float(margins(array)), float(array.std(ddof=1)))


def margins(values: np.ndarray) -> np.ndarray:
    """Return half of Student's 95% interval for the mean along the first axis."""
    from scipy.special import stdtrit

    return stdtrit(len(values) - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(len(values))


def label(method: str, setting: dict[str, Any]) -> str:
    """Return `method` with its `setting`, as in "slda slda.period=64"."""
    return " ".join([printable(method), *(f"{key}={short(setting[key])}" for key in setting)])


def short(value: Any) -> str:
    """Return `value` as text, keeping the end of a long one."""
    text = printable(value)
    return text if len(text) <= _LONGEST_VALUE else "…" + text[1 - _LONGEST_VALUE :]


def group(runs: Sequence[Results]) -> list[Series]:
    """Put together the `runs` that differ in seed alone, whichever command made them."""
    settings = [_settings(run) for run in runs]
    methods = [run.config["method"] for run in runs]
    telling = {key for key in CONDITIONS if _varies(settings, key)}
    if _mix_precisions(runs):
        telling.add("precision")
        for run, each in zip(runs, settings, strict=True):
            del each["precision"]
            each |= {"precision": run.resolved.precision} if run.resolved.backbone else {}
    for method in set(methods):
        own = [each for each, name in zip(settings, methods, strict=True) if name == method]
        telling |= {key for each in own for key in each if _varies(own, key)}
    found: dict[str, Series] = {}
    for run, method, each in zip(runs, methods, settings, strict=True):
        setting = {key: each[key] for key in sorted(telling) if key in each}
        series = found.setdefault(json.dumps([method, setting]), Series(method, setting, []))
        series.runs.append(run)
    groups = list(found.values())
    for key, tell_apart in BEYOND_THE_CONFIG.items():
        groups = [part for each in groups for part in _split(each, key, tell_apart(each.runs))]
    names = [printable(each.runs[0].settings["name"]) for each in groups]
    for series, name in zip(groups, names, strict=True):
        series.name = name and label(name, series.setting if names.count(name) > 1 else {})
    return groups


def scenario(runs: Sequence[Results]) -> list[str]:
    """Return, in words, what the scenarios of all the `runs` have in common."""
    each = [_scenario(run) for run in runs]
    common = [words for words in each[0] if all(words in other for other in each)]
    capacities = {run.settings["capacity"] for run in runs if "capacity" in run.settings}
    if len(capacities) == 1 and (capacity := capacities.pop()):
        common.append(f"a memory of {capacity:,}")
    return common


def _scenario(run: Results) -> list[str]:
    settings, labels = run.settings, scenarios.Scenario.of(run.config)
    tasks, first = len(run.summary["task_ends"] or ()), settings["dataset.first_step"]
    kind = "Si-Blurry tasks" if settings[ORDER] == "si_blurry" else "tasks"
    words = {
        f"{tasks} {kind if settings['protocol'] == 'online' else 'steps'}": tasks,
        f"{first} classes in the first": first,
        f"labels {labels.delay:,} samples late": labels.lag,
        f"{100 * labels.label_share:g}% of labels revealed": labels.label_share < 1,
        f"{100 * labels.label_noise:g}% of labels wrong": labels.label_noise,
    }
    return [each for each, applies in words.items() if applies]


def _settings(run: Results) -> dict[str, Any]:
    averaged = {*_AVERAGED, *([ORDER] if run.settings["compare.orders"] else [])}
    averaged -= set(dict(leaves(run.config["compare"]["sweep"])))
    return {
        key: value
        for key, value in run.settings.items()
        if key not in averaged and key.partition(".")[0] not in _NO_SETTINGS
    }


def _mix_precisions(runs: Sequence[Results]) -> bool:
    """Tell whether one backbone ran in several, as "auto" can on several machines."""
    used = {
        (run.config["backbone"], run.resolved.precision) for run in runs if run.resolved.backbone
    }
    return len(used) > len({backbone for backbone, _ in used})


def _split(series: Series, key: str, values: list[Any]) -> list[Series]:
    """Split by each run's value. None, where a run stored none, is no reason to split."""
    if len(set(values) - {None}) < 2:
        return [series]
    parts = {value: Series(series.method, series.setting | {key: value}, []) for value in values}
    for run, value in zip(series.runs, values, strict=True):
        parts[value].runs.append(run)
    return list(parts.values())


def _data_digests(runs: list[Results]) -> list[str]:
    """The digests of the train split cover its order, so they count only if that is the same."""
    orders = {(run.settings[ORDER], run.settings["dataset.order_seed"]) for run in runs}
    kept = (
        {k: v for k, v in run.data.items() if len(orders) == 1 or not k.startswith("train.")}
        for run in runs
    )
    return [f"{zlib.crc32(json.dumps(each, sort_keys=True).encode()):08x}" for each in kept]


def _folders_of_repeats(runs: list[Results]) -> list[str | None]:
    """Runs with the same seeds are not independent, whatever else may differ between them."""
    seeds = {tuple(str(run.settings.get(key)) for key in (*_AVERAGED, ORDER)) for run in runs}
    folders = [str(run.workdir.path) for run in runs]
    return [path_ends(folders)[each] if len(seeds) < len(runs) else None for each in folders]


# What can tell apart runs whose configs are alike, by its name in a label.
BEYOND_THE_CONFIG: dict[str, Callable[[list[Results]], list[Any]]] = {
    "data_digest": _data_digests,
    "source": lambda runs: [run.resolved.source for run in runs],
    "workdir": _folders_of_repeats,
}


def _varies(settings: Iterable[dict[str, Any]], key: str) -> bool:
    return len({json.dumps(each.get(key)) for each in settings}) > 1


def headline(series: Sequence[Series]) -> tuple[str, str]:
    """Return the summary's key, and the name, of the accuracy by which the series are ranked."""
    if all(scores_validation(each.runs[0].config) for each in series):
        return "retention", "Final validation accuracy"
    if all(each.values("online_accuracy") for each in series):
        return "online_accuracy", "Online accuracy"
    return "retention", "Final test accuracy"


def best_first(series: Sequence[Series], *path: str) -> list[Series]:
    """Return `series` by falling value at `path` in their summaries."""
    return sorted(series, key=lambda each: -(each.figure(*path) or Estimate(-np.inf)).mean)
