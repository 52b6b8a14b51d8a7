"""Paired t-tests between methods that saw the very same stream."""

import json
from collections.abc import Sequence

import numpy as np

from ocl_jax.evaluation import metrics
from ocl_jax.evaluation.scenarios import Scenario
from ocl_jax.report import units
from ocl_jax.report.layout import Cell, Table
from ocl_jax.report.series import CONDITIONS, Series, headline, margins
from ocl_jax.runs.results import Results

_PARTS = 20  # of one stream: long enough that a burst of labels lies within one
_FEWEST_SEEDS = 3  # two give a spread that is itself little more than a guess
_NOTE = (
    "A two-sided paired t-test against the best method on the same stream, not corrected for the "
    "number of tests. It pairs seeds if there are three or more, and they make a difference; or "
    "else consecutive parts of the samples."
)


def table(ranked: Sequence[Series]) -> Table:
    """Test each of the `ranked` series against the best one that shares a stream with it."""
    key, name = headline(ranked)
    rows = []
    for place, series in enumerate(ranked):
        for rival in ranked[:place]:
            if pairs := [
                pair for pair in _pairs(series, rival) if pair[0].summary[key] is not None
            ]:
                rows.append([Cell(series.label), Cell(rival.label), *_test(pairs, key)])
                break
    heads = ["method", "against", "difference", "95% interval", "pairs", "p"]
    return Table(f"Paired differences in {name.lower()}, points", heads, rows, [_NOTE])


def p_value(differences: np.ndarray) -> float:
    """Return the chance of a mean this far from 0, if `differences` are normal around 0."""
    from scipy.special import stdtr

    if not (error := differences.std(ddof=1) / np.sqrt(len(differences))):
        return float(not differences.any())
    return float(2 * stdtr(len(differences) - 1, -abs(differences.mean() / error)))


def _pairs(series: Series, rival: Series) -> list[tuple[Results, Results]]:
    """Pair runs by stream and seed. A run that stands alone on its stream pairs with any seed."""
    ours, theirs = _by_stream(series), _by_stream(rival)
    return [
        (one, other)
        for stream in ours
        for one in ours[stream]
        for other in theirs.get(stream, [])
        if one.config["seed"] == other.config["seed"]
        or 1 in (len(ours[stream]), len(theirs[stream]))
    ]


def _by_stream(series: Series) -> dict[str, list[Results]]:
    found: dict[str, list[Results]] = {}
    for run in series.runs:
        scenario = Scenario.of(run.config)
        conditions = [run.settings[key] for key in CONDITIONS]
        stream = [run.data, conditions, scenario.seed if scenario.is_random else None]
        found.setdefault(json.dumps(stream, sort_keys=True), []).append(run)
    return found


def _test(pairs: Sequence[tuple[Results, Results]], key: str) -> list[Cell]:
    differences = np.array([one.summary[key] - other.summary[key] for one, other in pairs])
    mean, unit = differences.mean(), "seeds"
    if len(pairs) < _FEWEST_SEEDS or not np.ptp(differences):
        by_part = [_gains_by_part(*pair, key) for pair in pairs]
        differences, unit = np.mean(by_part, axis=0), "parts"
    if len(differences) < 2:
        return [Cell(units.percent(mean)), Cell("-"), Cell("1"), Cell("-")]
    p, margin = p_value(differences), float(margins(differences))
    return [
        Cell(units.percent(mean)),
        Cell(f"{units.percent(mean - margin)} to {units.percent(mean + margin)}"),
        Cell(f"{len(differences)} {unit}"),
        Cell("<0.001" if p < 0.001 else f"{p:.3f}"),
    ]


def _gains_by_part(one: Results, other: Results, key: str) -> list[float]:
    ours, theirs = (run.records if key == "online_accuracy" else run.test for run in (one, other))
    gains = metrics.hits(ours).astype(np.int8) - metrics.hits(theirs)
    return [part.mean() for part in np.array_split(gains, min(_PARTS, len(gains)))]
