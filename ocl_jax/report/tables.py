"""The tables, once, for the terminal, the page, LaTeX and Markdown."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

from data_pipelines.base.errors import require_choice
from ocl_jax.config import scores_validation
from ocl_jax.report import paired, units
from ocl_jax.report.layout import Cell, Table
from ocl_jax.report.series import Estimate, Series, estimate, label, short

CLAMPED = "†"
_CLAMP_NOTE = (
    f"{CLAMPED} NetScore is infinite when a count is 0, so that counts as 1, which flatters it."
)
_UNKNOWN = "unknown"
_UNKNOWN_NOTE = (
    f"{_UNKNOWN}: the learner's Cost leaves it out. NetScore needs parameters, updates and memory."
)
_COLUMN_NOTES = {
    "label lag": "A method with a label lag of n may score n samples before it learns them.",
    "skipped": "Skipped samples were scored, but a compute budget kept them from being learned.",
}
PRETRAINED, DEARER, _OTHER_RULE = "pretrained", "above offline", "other rule"
_FLAG_NOTES = {
    PRETRAINED: "starts from pretrained weights, whose training is not counted.",
    DEARER: "makes more updates than training offline on all the data.",
    _OTHER_RULE: "was finished by a release that counted costs otherwise. Run it again to compare.",
}


@dataclasses.dataclass(frozen=True)
class Figure:
    """One figure of the summaries. `show` formats it, and `best` picks the value to highlight."""

    key: str  # in the CSV file; with dots, the place in summary.json
    title: str
    show: Callable[[float], str] = units.percent
    best: Callable[..., float] | None = max
    hidden_at: float | None = None  # the column is not shown if every series has this value
    is_asked_for: bool = False  # then it is always shown
    missing: str = "-"  # shown for a series that has no value
    path: tuple[str | int, ...] = ()  # the place in summary.json, if `key` is not


_SKIPPED = Figure("skipped", "skipped", "{:,.0f}".format, None, hidden_at=0)
_ACCURACY = (
    Figure("online_accuracy", "online"),
    Figure("online_top5", "top-5"),
    Figure("balanced_accuracy", "balanced"),
    Figure("near_future_accuracy", "near-future"),
    Figure("average_top1", "average"),
    Figure("anytime_accuracy", "anytime"),
    Figure("retention", "retention"),
    Figure("retention_top5", "retention top-5"),
    Figure("log_loss", "log-loss", units.two_places, min),
    Figure("calibration_error", "calibration error", best=min),
    Figure("label_lag", "label lag", units.count, None, hidden_at=1),
    _SKIPPED,
)
_TASKS = (
    Figure("forgetting", "forgetting", best=min),
    Figure("backward_transfer", "backward transfer"),
    Figure("minimum_accuracy", "minimum"),
    Figure("worst_case_accuracy", "worst case"),
    Figure("stability_gap", "stability gap", best=min),
)
_BLIND = (
    Figure("blind_accuracy", "online", best=None),
    Figure("blind_near_future_accuracy", "near-future", best=None),
)
_RELATIVE = Figure("updates_over_offline", "× offline", units.two_places, None)  # noqa: RUF001
_RELATIVE_FLOPS = dataclasses.replace(_RELATIVE, key="flops_over_offline", show=units.ratio)
_NETSCORE = Figure("netscore", "NetScore", units.two_places)
_COST = (
    Figure("cost.parameters", "parameters", units.count, None, missing=_UNKNOWN),
    Figure("cost.memory_bytes", "memory", units.size, None, missing=_UNKNOWN),
    Figure("cost.updates", "updates", units.count, None, missing=_UNKNOWN),
    Figure("cost.base_updates", "base updates", units.count, None, hidden_at=0),
    _RELATIVE,
    Figure("cost.flops", "FLOPs", units.count, None, missing=_UNKNOWN),
    _RELATIVE_FLOPS,
    Figure("seconds", "seconds", units.seconds, None),
    _NETSCORE,
)
_PARTS = ("backbone", "adaptation", "embedder", "learner")
_PART_COSTS = {
    "parameters": ("parameters", units.count),
    "memory_bytes": ("memory", units.size),
    "updates": ("updates", units.count),
    "flops": ("FLOPs", units.count),
    "seconds": ("seconds", units.seconds),
}


def chosen_columns(names: Sequence[str]) -> list[Figure]:
    """Return the figures of these `names`, which are those in report.csv, or raise InputError."""
    known = named_columns([])
    for name in names:
        require_choice("--columns", name, tuple(known))
    return [known[name] for name in names]


def results(series: Sequence[Series], columns: Sequence[Figure] = ()) -> list[Table]:
    """Return the tables of accuracy, tasks, steps, differences and cost, for ranked `series`.

    With `columns`, return one table of those alone.
    """
    if columns:
        # Skipping is shown whether or not it was asked for, since it changes every figure.
        shown = [dataclasses.replace(each, is_asked_for=True) for each in columns]
        shown += [] if _SKIPPED in columns else [_SKIPPED]
        table = _with_notes(_table("Results; accuracies in %", series, shown), series)
        has_costs = any(each in _COST or each.key.startswith("cost") for each in columns)
        return [_with_cost_notes(table, series) if has_costs else table]
    tables = [
        _accuracy(series),
        _tasks(series),
        _steps(series),
        paired.table(series),
        _with_cost_notes(_table("Cost", series, _COST), series),
    ]
    return [table for table in tables if table.rows and len(table.heads) > 1]


def matrices(series: Sequence[Series]) -> list[Table]:
    """Return the accuracy matrix of each of `series` that has one, averaged over its runs."""
    tables = []
    for each in series:
        tasks = range(max(map(len, each.values("accuracy_matrix")), default=0))
        rows = []
        for done in tasks:
            figures = (each.figure("accuracy_matrix", done, task) for task in tasks)
            cells = (Cell(units.percent(found.mean) if found else "-") for found in figures)
            rows.append([Cell(str(done + 1)), *cells])
        heads = ["after task", *(f"on {task + 1}" for task in tasks)]
        tables += [Table(f"{each.label}, %", heads, rows)] if len(tasks) > 1 else []
    return tables


def parts(series: Sequence[Series]) -> Table:
    """Return the table of what the backbone, the embedder and each learner of `series` cost."""
    rows = []
    for part in ("backbone", "embedder"):  # listed once for all the series that have the same
        users: dict[float, list[Series]] = {}
        for each in series:
            if parameters := max(each.values("cost_by_part", part, "parameters")):
                users.setdefault(parameters, []).append(each)
        for sharing in users.values():
            cells = [Cell(_name_of_shared(part, sharing, series) if len(users) > 1 else part)]
            for key, (_, show) in _PART_COSTS.items():
                costs = (max(each.values("cost_by_part", part, key)) for each in sharing)
                cells.append(Cell(show(max(costs))))
            rows.append(cells)
    for part, each in itertools.product(("adaptation", "learner"), series):
        own = (
            _cell(each.figure("cost_by_part", part, key), show, _UNKNOWN)
            for key, (_, show) in _PART_COSTS.items()
        )
        if each.values("cost_by_part", part):
            rows.append([Cell(f"{part}: {each.label}"), *own])
    note = (
        "A shared part shows its slowest run, since cached features take no time. "
        "Seconds include compilation. FLOPs are estimates."
    )
    heads = ["part", *(title for title, _ in _PART_COSTS.values())]
    return Table("Cost by part", heads, rows, [note])


def _name_of_shared(part: str, sharing: Sequence[Series], series: Sequence[Series]) -> str:
    """Name a `part` by what tells the series `sharing` it from the rest of `series`."""
    common = {
        key: value
        for key, value in sharing[0].setting.items()
        if all(each.setting.get(key) == value for each in sharing)
    }
    methods = {each.method for each in sharing}
    if methods != {each.method for each in series}:
        part = f"{part}: {', '.join(sorted(methods))}"
    return label(part, common)


def is_clamped(series: Series) -> bool:
    """Tell whether the NetScore of `series` took a count of 0 as 1."""
    return bool(series.values("netscore")) and any(series.values("netscore_clamped"))


def named_columns(series: Sequence[Series]) -> dict[str, Figure]:
    """Return every figure that `series` may have, by its name in report.csv."""
    columns = [*_ACCURACY, *_TASKS, *_BLIND, *_COST, *_step_columns(series), *_dip_columns(series)]
    columns += [
        Figure(f"cost_by_part.{part}.{key}", f"{part} {title}", show, None)
        for part in _PARTS
        for key, (title, show) in _PART_COSTS.items()
    ]
    return {each.key.removeprefix("cost.").removeprefix("cost_by_part."): each for each in columns}


def _accuracy(series: Sequence[Series]) -> Table:
    table = _table("Accuracy, %", series, _ACCURACY)
    blind = _table("", series, _BLIND)
    if len({tuple(map(str, row[1:])) for row in blind.rows}) > 1:
        _join(table, [f"blind {head}" for head in blind.heads[1:]], [r[1:] for r in blind.rows])
    elif figures := list(zip(blind.rows[0][1:], blind.heads[1:], strict=True)):
        listed = ", ".join(f"{cell} {head}" for cell, head in figures)
        table.notes.append(f"The blind baseline, from recent labels alone: {listed}.")
    return _with_notes(table, series)


def _with_notes(table: Table, series: Sequence[Series]) -> Table:
    """Say what a reader must know to compare the rows of a `table` of `series`."""
    inputs = [_inputs(each) for each in series]
    if len(described := set(inputs) - {""}) > 1:
        _join(table, ["inputs"], [[Cell(each or "-")] for each in inputs])
    elif described:
        table.notes.append(f"Inputs: {described.pop()}.")
    if any(scores_validation(each.runs[0].config) for each in series):
        table.notes.append("A validation split stands in for the test split.")
    shifts = sorted({shift for each in series for shift in each.values("shift")} - {0})
    if shifts and "near-future" in table.heads:
        table.notes.append(f"The near-future shift is {' or '.join(map(str, shifts))}.")
    table.notes += [note for head, note in _COLUMN_NOTES.items() if head in table.heads]
    if counts := sorted({len(each.runs) for each in series} - {1}):
        table.notes.append(
            f"± is the standard deviation of {' or '.join(map(str, counts))} runs, as are the "
            "bands and bars of figures. What no seed changes has none."
        )
    return table


def _inputs(series: Series) -> str:
    """Say what made the features of `series`, if that is known."""
    run = series.runs[0]
    if not run.workdir.embedder.exists():  # it trains on the pictures
        return ""
    summary, scale = run.summary, run.resolved.scale
    parts = [f"embedder {run.resolved.embedder}", f"{'' if scale else 'no '}online scaler"]
    if summary["backbone"]:
        parts.insert(
            0, f"{short(summary['backbone'])} at {summary['preprocessing']['resolution']} px"
        )
    return ", ".join(parts)


def _tasks(series: Sequence[Series]) -> Table:
    table = _table("Across tasks, %", series, [*_TASKS, *_dip_columns(series)])
    if "stability gap" in table.heads:
        table.notes.append(
            "Dip n is how far the earlier tasks' accuracy falls, during task n, below where it "
            "stands at that task's end. The stability gap is the mean dip."
        )
    return table


def _steps(series: Sequence[Series]) -> Table:
    return _table("Test accuracy after each step, %", series, _step_columns(series))


def _step_columns(series: Sequence[Series]) -> list[Figure]:
    return [
        Figure(f"step_{step + 1}", str(step + 1), path=("steps", step, "top1"))
        for step in range(_longest(series, "steps"))
    ]


def _dip_columns(series: Sequence[Series]) -> list[Figure]:
    return [
        Figure(f"dip_{dip + 2}", f"dip {dip + 2}", best=min, path=("dips", dip))
        for dip in range(_longest(series, "dips"))
    ]


def _longest(series: Sequence[Series], key: str) -> int:
    return max((len(values) for each in series for values in each.values(key)), default=0)


def _with_cost_notes(table: Table, series: Sequence[Series]) -> Table:
    table.notes.append("Seconds are the learner's alone; the other costs are of all parts.")
    flags = [flags_of(each, series) for each in series]
    if any(cell.text == _UNKNOWN for row in table.rows for cell in row[1:]):
        table.notes.append(_UNKNOWN_NOTE)
    if any(map(is_clamped, series)):
        table.notes.append(_CLAMP_NOTE)
    if all(each == [PRETRAINED] for each in flags):
        table.notes.append(f"Every method {_FLAG_NOTES[PRETRAINED]}")
    elif any(flags):
        _join(table, ["flags"], [[Cell(", ".join(each))] for each in flags])
        raised = {flag for each in flags for flag in each}
        table.notes += [f"{flag}: {note}" for flag, note in _FLAG_NOTES.items() if flag in raised]
    return table


def flags_of(one: Series, series: Sequence[Series]) -> list[str]:
    """Return what a reader must know of the costs of `one`, among `series`."""
    relative = figure_of(one, _RELATIVE, series)
    raised = {PRETRAINED: any(one.values("pretrained")), DEARER: relative and relative.mean > 1}
    rules = {rule for each in series for rule in each.values("cost_rule")}
    raised[_OTHER_RULE] = min(one.values("cost_rule")) < max(rules)
    return [flag for flag in raised if raised[flag]]


def figure_of(one: Series, column: Figure, series: Sequence[Series]) -> Estimate | None:
    """Return the figure of `one` in this `column`. Some are relative to another of `series`."""
    if column.key in (_RELATIVE.key, _RELATIVE_FLOPS.key):
        return _over_offline(one, column.key.removesuffix("_over_offline"), series)
    return one.figure(*(column.path or column.key.split(".")))


def _over_offline(one: Series, cost: str, series: Sequence[Series]) -> Estimate | None:
    for other in series:
        alike = all(one.setting.get(key, value) == value for key, value in other.setting.items())
        offline = other.figure("cost", cost) if other.method == "offline" and alike else None
        if offline and offline.mean:
            ours = [value / offline.mean for value in one.values("cost", cost)]
            return Estimate(1.0) if one is other else estimate(ours)
    return None


def _table(title: str, series: Sequence[Series], columns: Sequence[Figure]) -> Table:
    table = Table(title, ["method"], [[Cell(each.label)] for each in series])
    for column in columns:
        figures = [figure_of(each, column, series) for each in series]
        means = [found.mean for found in figures if found]
        is_wanted = column.missing == _UNKNOWN or column.is_asked_for
        if not is_wanted and all(mean == column.hidden_at for mean in means):
            continue
        best = column.best(means) if column.best and len(set(means)) > 1 else None
        cells = []
        for each, found in zip(series, figures, strict=True):
            cell = _cell(found, column.show, column.missing)
            mark = CLAMPED if column.key == _NETSCORE.key and is_clamped(each) else ""
            cells.append(
                [Cell(cell.text + mark, cell.deviation, bool(found and found.mean == best))]
            )
        _join(table, [column.title], cells)
    return table


def _cell(found: Estimate | None, show: Callable[[float], str], missing: str) -> Cell:
    if found is None:
        return Cell(missing)
    return Cell(show(found.mean), f"±{show(found.deviation)}" if found.deviation else "")


def _join(table: Table, heads: list[str], cells: list[list[Cell]]) -> None:
    table.heads += heads
    for row, more in zip(table.rows, cells, strict=True):
        row += more
