"""The rows of a report's CSV files."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from ocl_jax.report import tables
from ocl_jax.report.series import ORDER, Series


def result_rows(series: Sequence[Series]) -> Iterator[list[Any]]:
    """Yield the header of report.csv, then a row for each of `series`."""
    columns, keys = tables.named_columns(series), _setting_keys(series)
    yield [
        *("method", *keys, "runs"),
        *(name + ending for name in columns for ending in ("", "_margin", "_std")),
        *("netscore_clamped", "pretrained", "above_offline", "name"),
    ]
    for each in series:
        row = [each.method, *(each.setting.get(key) for key in keys), len(each.runs)]
        for column in columns.values():
            found = tables.figure_of(each, column, series)
            row += dataclasses.astuple(found) if found else [None] * 3
        flags = tables.flags_of(each, series)
        yield [
            *row,
            tables.is_clamped(each),
            tables.PRETRAINED in flags,
            tables.DEARER in flags,
            each.title,
        ]


def run_rows(series: Sequence[Series]) -> Iterator[list[Any]]:
    """Yield the header of report_runs.csv, then a row for each run of `series`."""
    columns = tables.named_columns(series)
    keys = list(dict.fromkeys([*_setting_keys(series), ORDER, "dataset.order_seed", "seed"]))
    yield ["method", "name", *keys, *columns, "workdir"]
    for each in series:
        for run in each.runs:
            alone, setting = dataclasses.replace(each, runs=[run]), run.settings | each.setting
            figures = (tables.figure_of(alone, column, series) for column in columns.values())
            yield [
                *(each.method, each.title, *map(setting.get, keys)),
                *(found and found.mean for found in figures),
                run.workdir.path.name,
            ]


def class_rows(series: Sequence[Series]) -> Iterator[list[Any]]:
    """Yield the header of report_classes.csv, then each class's recall in each of `series`."""
    recalls = [_class_recall(each) for each in series]
    yield ["label", *(each.label for each in series)]
    for name in dict.fromkeys(name for recall in recalls for name in recall):
        yield [name, *(recall.get(name) for recall in recalls)]


def _class_recall(series: Series) -> dict[str, float]:
    """Return each class's recall, averaged over the runs of `series`."""
    found: dict[str, list[float]] = {}
    for recall in series.values("per_class_recall"):
        for name, value in recall.items():
            found.setdefault(name, []).append(value)
    return {name: sum(values) / len(values) for name, values in found.items()}


def _setting_keys(series: Sequence[Series]) -> list[str]:
    return sorted({key for each in series for key in each.setting})
