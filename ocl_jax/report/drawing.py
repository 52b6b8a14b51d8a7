"""Charts as PNG and PDF, through matplotlib, with no display and no change to its settings."""

import io
import math
import textwrap
import warnings
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ocl_jax.report import units
from ocl_jax.report.charts import Chart, Trace

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#332288", "#882255", "#999933"),
)
_MARKERS, _DASHES = "os^Dv<>PX*", ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a label such as $x_1$ stays as it is
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}
# In inches. Margins are fixed, since measuring the text would double the time.
_WIDTH, _PLOT_HEIGHT, _LEFT, _RIGHT, _TOP, _AXIS, _ROW = 4.4, 2.3, 0.7, 0.22, 0.1, 0.5, 0.185
_LETTER = 0.07
_LETTERS_ACROSS = 58
_DPI = 220
MAKER = "ocl-jax"  # named in each file's metadata


def render(chart: Chart) -> dict[str, bytes]:
    """Return the content of each file of `chart`, by its suffix."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's text has what the font lacks
        figure = _bars(chart) if chart.kind == "bars" else _plot(chart)
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=_DPI, metadata={"Software": MAKER})
        figure.savefig(pdf, format="pdf", metadata={"Creator": MAKER, "CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


def _canvas(height: float, left: float, below: float) -> tuple[Figure, Axes]:
    total = _TOP + height + below
    figure = Figure((_WIDTH, total))
    box = left / _WIDTH, below / total, 1 - (left + _RIGHT) / _WIDTH, height / total
    return figure, figure.add_axes(box)


def _plot(chart: Chart) -> Figure:
    labels = {
        trace.label: textwrap.fill(trace.label, _LETTERS_ACROSS - 6) for trace in chart.traces
    }
    columns = min(max(_LETTERS_ACROSS // (max(map(len, labels)) + 5), 1), 4)
    rows = math.ceil(sum(text.count("\n") + 1 for text in labels.values()) / columns)
    letters = max(_LETTERS_ACROSS * 4 // 5 // max(len(chart.x_names), 1), 4)
    names = [textwrap.fill(name, letters) for name in chart.x_names]
    rows += max((name.count("\n") for name in names), default=0)
    figure, axes = _canvas(_PLOT_HEIGHT, _LEFT, _AXIS + rows * _ROW + 0.08)
    handles = {trace.label: _draw(axes, chart, trace) for trace in chart.traces}
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    _scale_x(axes, chart, names)
    _scale_y(axes, chart)
    figure.legend(
        list(handles.values()),
        list(labels.values()),
        loc="lower center",
        ncols=columns,
        frameon=False,
        fontsize=8.5,
        borderaxespad=0.1,
        columnspacing=1.2,
        handletextpad=0.5,
    )
    return figure


def _colour(trace: Trace) -> str:
    return "#555555" if trace.style is None else _COLOURS[trace.style % len(_COLOURS)]


def _draw(axes: Axes, chart: Chart, trace: Trace) -> Any:
    style, colour = trace.style, _colour(trace)
    look: dict[str, Any] = {
        "color": colour,
        "linestyle": ":" if style is None else _DASHES[style // len(_COLOURS) % len(_DASHES)],
        "drawstyle": "steps-post" if chart.kind == "stairs" else "default",
    }
    is_marked = chart.kind in ("marked", "points")
    if is_marked or len(trace.x) == 1:
        look |= {"marker": _MARKERS[(style or 0) % len(_MARKERS)], "clip_on": False}
    if chart.kind == "points":
        look |= {"linestyle": "none", "markersize": 7, "alpha": 0.85}
    if trace.deviation is not None:
        low, high = np.clip([trace.y - trace.deviation, trace.y + trace.deviation], 0, 1)
        if is_marked:
            axes.vlines(trace.x, low, high, color=colour, linewidth=0.8, alpha=0.6)
        else:
            axes.fill_between(trace.x, low, high, color=colour, alpha=0.12, linewidth=0)
    return axes.plot(trace.x, trace.y, **look)[0]


def _scale_x(axes: Axes, chart: Chart, names: list[str]) -> None:
    x = np.concatenate([trace.x for trace in chart.traces])
    if names:
        axes.set_xticks(range(len(names)), names)
        axes.set_xlim(-0.4, len(names) - 0.6)
        return
    if chart.x_scale == "log" and x.max() > 10 * x.min():
        lowest, highest = (f(np.log10(x[x > 0])) for f in (np.min, np.max))
        powers = range(math.floor(lowest), math.ceil(highest) + 1)
        ticks = [10.0**power for power in powers[:: math.ceil(len(powers) / 5)]]
        if x.min() > 0:
            axes.set_xscale("log")
        else:  # 0 has no logarithm, so the axis is linear below the first power
            axes.set_xscale("symlog", linthresh=ticks[0], linscale=max(len(powers) / 4, 0.5))
            ticks.insert(0, 0)
        axes.set_xticks(ticks)
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    else:
        whole = bool((x == x.round()).all())
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=whole, min_n_ticks=1))
        if chart.kind != "marked" and x.max() > 0:
            axes.set_xlim(0, x.max() * (1.08 if chart.kind == "points" else 1))
    axes.xaxis.set_major_formatter(lambda value, _: chart.show_x(value))


def _scale_y(axes: Axes, chart: Chart) -> None:
    if chart.y_scale == "percent":
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, 0), min(high, 1.005))
        axes.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.4g}")
        return
    base = 2 if chart.y_scale == "log2" else 10
    y = np.concatenate([trace.y for trace in chart.traces]).clip(1e-6)
    low, high = math.floor(math.log(y.min(), base)), math.ceil(math.log(y.max(), base))
    axes.set_yscale("log", base=base)
    axes.set_yticks([float(base) ** power for power in range(low, high + 1)])
    axes.set_ylim(base ** (low - 0.1), base ** (max(high, low + 1) + 0.1))
    axes.yaxis.set_minor_locator(ticker.NullLocator())
    axes.yaxis.set_major_formatter(lambda value, _: units.count(value))


def _bars(chart: Chart) -> Figure:
    labels = [textwrap.fill(trace.label, _LETTERS_ACROSS // 2) for trace in chart.traces]
    lines = [label.splitlines() for label in labels]
    height = max(len(labels) * (0.08 + 0.15 * max(map(len, lines))), _PLOT_HEIGHT)
    left = 0.25 + _LETTER * max(len(line) for each in lines for line in each)
    figure, axes = _canvas(height, max(left, _LEFT), _AXIS)
    scores = [trace.y[0] for trace in chart.traces]
    errors = [0 if trace.deviation is None else trace.deviation[0] for trace in chart.traces]
    bars = axes.barh(
        range(len(labels)),
        scores,
        0.65,
        xerr=errors if any(errors) else None,
        color=[_colour(trace) for trace in chart.traces],
    )
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set_yticks(range(len(labels)), labels)
    axes.grid(False, axis="y")
    axes.margins(x=0.2)
    axes.invert_yaxis()
    axes.set_xlabel(chart.x_label, loc="right")
    return figure
