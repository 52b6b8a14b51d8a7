"""What each figure shows, as plain numbers. `drawing` turns them into pictures."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ocl_jax.evaluation import blind, metrics
from ocl_jax.report import series as grouping
from ocl_jax.report import tables, units
from ocl_jax.report.series import Estimate, Series
from ocl_jax.runs.results import Results

Curve = tuple[np.ndarray, np.ndarray]
_SAMPLES = "Samples learned"
_TIMING_POINTS = 48


@dataclasses.dataclass(frozen=True)
class Trace:
    """One line, point or bar: `y` ± `deviation` at each `x`, under a `label` in the legend."""

    label: str
    style: int | None  # a series keeps its own in every figure; None is the blind baseline's
    x: np.ndarray
    y: np.ndarray
    deviation: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Chart:
    """One figure. `name` names its files; `title` and `caption` stand above it on the page."""

    name: str
    title: str
    caption: str
    traces: Sequence[Trace]
    x_label: str
    y_label: str = "Accuracy, %"
    kind: Literal["lines", "stairs", "marked", "points", "bars"] = "lines"
    x_scale: Literal["linear", "log"] = "linear"
    y_scale: Literal["percent", "log", "log2"] = "percent"
    x_names: Sequence[str] = ()  # for the positions 0, 1, ...
    show_x: Callable[[float], str] = units.count


def over_time(series: Sequence[Series]) -> list[Chart]:
    """Return the figures of how the accuracy of each of `series` develops."""
    online = _curves(series, lambda run: metrics.running_mean(metrics.hits(run.records)))
    near = _curves(series, _near_future)
    return _with_data(
        Chart(
            "online_accuracy",
            "Online accuracy",
            "Each sample is predicted before it is learned. The mean so far.",
            online + _blind(series, "now", "blind_accuracy"),
            _SAMPLES,
        ),
        Chart(
            "near_future_accuracy",
            "Near-future accuracy",
            "The same for a sample further ahead, where a run of equal labels no longer helps.",
            near + _blind(series, "ahead", "blind_near_future_accuracy"),
            _SAMPLES,
        ),
        Chart(
            "steps",
            "Accuracy after each step",
            "On the test samples of the classes seen so far.",
            _curves(series, functools.partial(_logged, "top1", against="step")),
            "Step",
            kind="marked",
        ),
        Chart(
            "retention",
            "Retention",
            "The final learner on the newest part of the test split. A fall is forgetting.",
            _curves(series, lambda run: metrics.retention_curve(run.test)),
            "Share of the test split, newest first",
            show_x="{:.0%}".format,
        ),
        Chart(
            "probe_accuracy",
            "Accuracy on a fixed probe set",
            "The same test samples throughout. A lasting fall is forgetting.",
            _curves(series, functools.partial(_logged, "probe_accuracy")),
            _SAMPLES,
        ),
        Chart(
            "earlier_tasks",
            "Accuracy on earlier tasks",
            "The mean over the tasks before the current one, in the first run. A dip that "
            "recovers within a task is the stability gap.",
            _curves(series, functools.partial(_logged, "probe_earlier_tasks"), runs=slice(1)),
            _SAMPLES,
        ),
    )


def against_cost(series: Sequence[Series]) -> list[Chart]:
    """Return the figures of accuracy against each cost, if there are several `series`."""
    if len(series) < 2:
        return []
    key, accuracy = grouping.headline(series)

    def scatter(name: str, caption: str, x_label: str, *path: str, **more: Any) -> Chart:
        traces = [
            _trace(each.label, style, [(cost.mean, found)])
            for style, each in enumerate(series)
            if (cost := each.figure(*path)) and (found := each.figure(key))
        ]
        title, y_label = f"Accuracy against {name}", f"{accuracy}, %"
        return Chart(name, title, caption, traces, x_label, y_label, "points", "log", **more)

    # A backbone that all share would hide the differences. Only `blind` may do without one.
    seeing = [each for each in series if each.method != "blind"]
    shared = len({each.figure("cost_by_part", "backbone", "memory_bytes") for each in seeing}) < 2
    shared &= not any(each.values("cost_by_part", "adaptation") for each in series)
    ranking = [
        _trace(
            each.label + tables.CLAMPED * tables.is_clamped(each), series.index(each), [(0, found)]
        )
        for each in grouping.best_first(series, "netscore")
        if (found := each.figure("netscore"))
    ]
    clamp = f"{tables.CLAMPED} a count of 0 taken as 1" * any(map(tables.is_clamped, series))
    return _with_data(
        scatter("updates", "One update is one backpropagated input.", "Updates", "cost", "updates"),
        scatter(
            "memory",
            "The peak of stored samples, statistics and parameters.",
            "Learner's memory" if shared else "Memory, backbone included",
            *(("cost_by_part", "learner") if shared else ("cost",)),
            "memory_bytes",
            show_x=units.size,
        ),
        scatter(
            "compute", "The backbone, any adapting, and the learner.", "FLOPs", "cost", "flops"
        ),
        scatter("time", "In the learner alone, compilation included.", "Seconds", "seconds"),
        Chart(
            "netscore",
            "NetScore ranking",
            "Top-5 test accuracy against parameters, updates and memory. Higher is better.",
            ranking,
            f"NetScore ({clamp})" if clamp else "NetScore",
            kind="bars",
        ),
    )


def against_settings(series: Sequence[Series]) -> list[Chart]:
    """Return a figure for each key on which a method's `series` differ, the order included."""
    keys = {key for each in series for key in each.setting} | {grouping.ORDER}
    return _with_data(*(_sweep(series, key) for key in sorted(keys)))


def along_the_stream(series: Sequence[Series]) -> list[Chart]:
    """Return the figures of the chosen k and the time per step of `series`."""
    timings = _curves(series, _milliseconds, runs=slice(1))
    # Only a memory's time per step changes as it grows, so if there is one, the rest are left out.
    growing = {each.label for each in series if each.runs[0].has_memory}
    return _with_data(
        Chart(
            "k",
            "Chosen k",
            "The number of neighbours that vote, in the first run.",
            _curves(series, functools.partial(_logged, "k"), runs=slice(1)),
            _SAMPLES,
            "k",
            kind="stairs",
            y_scale="log2",
        ),
        Chart(
            "time_per_step",
            "Time per step",
            "To predict and learn one sample, in the first run. It includes compilation and "
            "the upkeep of an index.",
            [trace for trace in timings if trace.label in growing] or timings,
            _SAMPLES,
            "Milliseconds",
            y_scale="log",
        ),
    )


def _with_data(*charts: Chart) -> list[Chart]:
    return [chart for chart in charts if chart.traces]


def _curves(
    series: Sequence[Series], curve: Callable[[Results], Curve], runs: slice = slice(None)
) -> list[Trace]:
    traces = []
    for style, each in enumerate(series):
        if curves := [found for found in map(curve, each.runs[runs]) if len(found[0])]:
            x = curves[0][0]
            y = np.array([np.interp(x, *found) for found in curves])
            deviation = y.std(axis=0, ddof=1) if len(y) > 1 else None
            traces.append(Trace(each.label, style, x, y.mean(axis=0), deviation))
    return traces


def _near_future(run: Results) -> Curve:
    return metrics.running_mean(metrics.near_future_hits(run.records, run.resolved.shift))


def _blind(series: Sequence[Series], horizon: str, key: str) -> list[Trace]:
    def curve(run: Results) -> Curve:
        shift = run.resolved.shift if horizon == "ahead" else 0
        window = run.resolved.blind_windows[horizon]
        labels = np.array(run.records["label"])
        return metrics.running_mean(blind.hits(labels, window, shift, run.arrivals))

    if any(each.method == "blind" for each in series):
        return []
    one_a_stream = {tuple(each.values(key)): each for each in series if each.values(key)}
    return [
        Trace("blind baseline", None, trace.x, trace.y)
        for trace in _curves(list(one_a_stream.values()), curve)
    ]


def _logged(key: str, run: Results, against: str = "position") -> Curve:
    lines = [line for line in run.lines if line.get(key) is not None and against in line]
    return np.array([line[against] for line in lines]), np.array([line[key] for line in lines])


def _milliseconds(run: Results) -> Curve:
    positions, seconds = _logged("seconds", run)
    kept = np.unique(
        np.linspace(0, len(positions) - 1, min(len(positions), _TIMING_POINTS)).round()
    )
    positions, seconds = positions[kept.astype(int)], seconds[kept.astype(int)]
    return positions, 1000 * np.diff(seconds, prepend=0) / np.diff(positions, prepend=0)


def _sweep(series: Sequence[Series], key: str) -> Chart:
    figure, accuracy = grouping.headline(series)
    lines: dict[str, dict[str, list[float]]] = {}
    values: dict[str, Any] = {}
    for each in series:
        others = {name: value for name, value in each.setting.items() if name != key}
        for run in each.runs if key in each.setting or key == grouping.ORDER else []:
            if run.summary[figure] is not None:
                value = each.setting.get(key, run.settings.get(key))
                values[str(value)] = value
                line = lines.setdefault(grouping.label(each.method, others), {})
                line.setdefault(str(value), []).append(run.summary[figure])
    names = list(values)
    if all(isinstance(value, int | float) for value in values.values()):
        names.sort(key=values.__getitem__)
    traces = [
        _trace(label, style, [(x, grouping.estimate(line.get(n, []))) for x, n in enumerate(names)])
        for style, (label, line) in enumerate(lines.items())
    ]
    return Chart(
        "sweep_" + "".join(letter if letter.isalnum() else "_" for letter in key),
        f"Accuracy against {key}",
        "",
        traces if any(len(trace.x) > 1 for trace in traces) else [],
        grouping.printable(key),
        f"{accuracy}, %",
        kind="marked",
        x_names=[grouping.short(name) for name in names],
    )


def _trace(label: str, style: int, points: Sequence[tuple[float, Estimate | None]]) -> Trace:
    x, y, deviation = np.array([(x, y.mean, y.deviation or 0) for x, y in points if y], float).T
    return Trace(label, style, x, y, deviation if deviation.any() else None)
