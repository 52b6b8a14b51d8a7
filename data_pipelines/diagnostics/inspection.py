"""What was understood of a dataset, and what is wrong with it, as text."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.diagnostics import leaks
from data_pipelines.diagnostics.outliers import (
    OUTLIER_FACTOR,
    SAMPLE_ROWS,
    UsualRows,
    checked_blocks,
    evenly_spaced,
)
from data_pipelines.stream import Dataset, Features, Images
from data_pipelines.tables.times import FIRST_LIKELY_DATE

MAX_IMAGES_CHECKED = 20_000
_PROBLEMS_SHOWN = 50


def describe(dataset: Dataset) -> str:
    """Return the report that `ocl-jax inspect` prints."""
    inputs = dataset.inputs
    width = f", {inputs.width:,} wide" if isinstance(inputs, Features) else ""
    counts = ", ".join(f"{name} {len(rows):,}" for name, rows in dataset.splits.items())
    checked, problems = _check_rows(dataset)
    problems = [*dataset.warnings, *_label_problems(dataset), *problems]
    facts = {
        "Layout": f"{dataset.layout}{width}",
        "Rows": f"{len(dataset.labels):,}: {counts}",
        "Classes": _classes(dataset),
        "Time span": _time_span(dataset.timestamps),
        "Repetition": _repetition(dataset.labels[dataset.splits["train"]]),
        "Checked": checked,
        "Problems": f"{len(problems):,}" if problems else "none found",
    }
    lines = [f"{name:<12}{value}" for name, value in facts.items()]
    lines += [f"  {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"  and {len(problems) - _PROBLEMS_SHOWN:,} more")
    return "\n".join(map(_printable, [*lines, "", *dataset.notes]))


def describe_outliers(dataset: Dataset) -> list[str]:
    """Return a line for each outlier among the `checked_blocks` of a dataset of features."""
    features, total = dataset.inputs, len(dataset.labels)
    if not isinstance(features, Features):
        return []
    usual = UsualRows.of(features.read(evenly_spaced(total, SAMPLE_ROWS)))
    blocks = checked_blocks(total, features.width)
    outliers = np.concatenate([rows[usual.outliers(features.read(rows))] for rows in blocks])
    numbers = dataset.row_numbers
    places = (features.where(row) if numbers is None else f"row {numbers[row]}" for row in outliers)
    cause = f"the features lie over {OUTLIER_FACTOR} times further from the centre than is usual"
    return [f"{place}: {cause}" for place in places]


def _printable(line: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _classes(dataset: Dataset) -> str:
    sizes = np.bincount(dataset.labels, minlength=len(dataset.classes))
    largest, smallest = int(sizes.argmax()), int(sizes.argmin())
    return (
        f"{len(sizes):,}: largest {dataset.classes[largest]!r} with {sizes[largest]:,} rows, "
        f"median {np.median(sizes):,.0f}, smallest {dataset.classes[smallest]!r} with "
        f"{sizes[smallest]:,}; imbalance {sizes[largest] / max(1, sizes[smallest]):,.1f} to 1"
    )


def _time_span(timestamps: np.ndarray | None) -> str:
    if timestamps is None:
        return "no timestamps"
    start, end = float(timestamps.min()), float(timestamps.max())
    if abs(end) < FIRST_LIKELY_DATE and start >= 0:
        return f"{start:,.12g} to {end:,.12g}, from an unknown origin"
    try:
        dates = [datetime.datetime.fromtimestamp(time, datetime.UTC) for time in (start, end)]
    except (ValueError, OverflowError, OSError):
        return f"{start:,.12g} to {end:,.12g}, which are not dates"
    days = (end - start) / 86400
    return f"{dates[0]:%Y-%m-%d %H:%M:%S} to {dates[1]:%Y-%m-%d %H:%M:%S} UTC ({days:,.1f} days)"


def _repetition(labels: np.ndarray) -> str:
    if len(labels) < 2:
        return "the stream has one row"
    shares = np.bincount(labels) / len(labels)
    return (
        f"{np.mean(labels[1:] == labels[:-1]):.1%} of the stream's labels repeat the one before "
        f"({shares @ shares:.1%} if shuffled); the commonest class is {shares.max():.1%}"
    )


def _label_problems(dataset: Dataset) -> list[str]:
    problems = []
    streamed = np.bincount(dataset.labels[dataset.splits["train"]], minlength=len(dataset.classes))
    tested = np.unique(dataset.labels[dataset.splits["test"]])
    if len(unseen := tested[streamed[tested] == 0]):
        problems.append(
            f"classes that are in test but never streamed: {len(unseen):,}, "
            f"such as {dataset.classes[unseen[0]]!r}"
        )
    return problems


def _check_rows(dataset: Dataset) -> tuple[str, list[str]]:
    """Return what was checked, and the problems in the order of the rows."""
    inputs, total = dataset.inputs, len(dataset.labels)
    if isinstance(inputs, Features):
        blocks = checked_blocks(total, inputs.width)
        rows = np.concatenate(blocks)
        problems: list[str] = []
        for block in blocks:
            _check_features(inputs, block, problems)
        kind = "rows of features"
        if len(problems) >= _PROBLEMS_SHOWN:
            return f"{kind}, as far as the first {_PROBLEMS_SHOWN} problems", problems
        if not problems:  # these need finite rows
            problems = describe_outliers(dataset) + leaks.without_copied_rows(dataset)[1]
    else:
        rows = evenly_spaced(total, MAX_IMAGES_CHECKED)
        problems, kind = _check_images(dataset, inputs, rows), "images"
    if len(rows) == total:
        return f"all {total:,} {kind}", problems
    return f"a sample of {len(rows):,} {kind}, spread evenly over the {total:,}", problems


def _check_features(features: Features, rows: np.ndarray, problems: list[str]) -> None:
    if len(problems) >= _PROBLEMS_SHOWN:
        return
    try:
        features.read(rows)
    except InputError as error:
        if len(rows) == 1:
            problems.append(str(error))
        else:
            for half in np.array_split(rows, 2):
                _check_features(features, half, problems)


def _check_images(dataset: Dataset, images: Images, rows: np.ndarray) -> list[str]:
    def check(row: int) -> int | BrokenImageError:
        try:
            images.decode(row, data := images.read(row), short_side=1)
        except BrokenImageError as error:
            return error
        return hash(data)

    def number(row: int) -> int:
        return row + 1 if dataset.row_numbers is None else int(dataset.row_numbers[row])

    problems = []
    first_row: dict[int, int] = {}
    tested = set(dataset.splits["test"].tolist())
    with ThreadPoolExecutor() as pool:
        checked = pool.map(check, rows.tolist())
        for row, name, content in zip(rows.tolist(), images.names(rows), checked, strict=True):
            if isinstance(content, BrokenImageError):
                problems.append(f"row {number(row)}: {content}")
            elif (earlier := first_row.setdefault(content, row)) != row:
                problem = f"row {number(row)}: {name} is also in row {number(earlier)}"
                if (other := images.names(np.array([earlier]))[0]) != name:
                    problem += f", as {other}"
                if dataset.labels[earlier] != dataset.labels[row]:
                    problem += ", with another label"
                if (row in tested) != (earlier in tested):
                    problem += "; the copy in test is not scored"
                problems.append(problem)
    return problems
