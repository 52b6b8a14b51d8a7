"""The report: one self-contained HTML page, and its tables and figures as files."""

import base64
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from ocl_jax.config import default_config, leaves
from ocl_jax.evaluation import metrics
from ocl_jax.learners import registry
from ocl_jax.report import charts, csv_rows, drawing, layout, private_paths, tables
from ocl_jax.report.series import Series, best_first, group, headline, scenario
from ocl_jax.runs.results import Results
from ocl_jax.storage import layout as names
from ocl_jax.storage.csv_files import write_csv

_SIGNATURE = b'<meta name="generator" content="ocl-jax">'
_WORST_CLASSES = 10


def write_report(
    workdirs: Sequence[Path],
    out_directory: Path,
    failures: Mapping[str, str] | None = None,
    columns: Sequence[tables.Figure] = (),
) -> str:
    """Write the page, its tables and its figures, and return the tables as text.

    Args:
        workdirs: Finished runs.
        out_directory: Where to write.
        failures: By name, why other runs are missing.
        columns: If any are given, one table of them replaces the usual ones.
    """
    runs = [Results(workdir) for workdir in workdirs]
    private = private_paths.PrivatePaths(runs)
    for run in runs:
        run.config = private.in_settings(run.config)
        run.resolved.arguments.update(private.in_settings(run.resolved.arguments))
    series = group(runs)
    ranked = best_first(series, headline(series)[0])
    sections = {
        "Over the stream": charts.over_time(series),
        "Against settings": charts.against_settings(series),
        "Against cost": charts.against_cost(series),
        "Inside the learners": charts.along_the_stream(series),
    }
    pictures = {chart.name: drawing.render(chart) for each in sections.values() for chart in each}
    results, parts = tables.results(ranked, columns), tables.parts(ranked)
    page = _template().render(
        runs=runs,
        data=dict.fromkeys(run.config["data"] for run in runs),
        scenario=scenario(runs),
        headline=headline(series),
        environments={str(e): e for e in (run.summary["environment"] for run in runs)}.values(),
        titles={each.method: registry.title(each.method) for each in series},
        tables=results,
        matrices=tables.matrices(ranked),
        parts=parts,
        failures={
            private.in_text(name): private.in_text(why) for name, why in (failures or {}).items()
        },
        without_folders=private.in_text,
        sample_path=private_paths.of_sample,
        sections=sections,
        pictures={name: base64.b64encode(each["png"]).decode() for name, each in pictures.items()},
        diagnoses=[_diagnosis(each) for each in _worth_diagnosing(ranked)],
        changes=_changes,
        config_text=lambda run: json.dumps(run.config, indent=2, ensure_ascii=False),
    )
    # The page goes first: it marks the other files as the report's own.
    atomic.write_bytes(out_directory / names.REPORT, _encoded(page))
    atomic.write_bytes(out_directory / names.REPORT_RESULTS, _csv(csv_rows.result_rows(ranked)))
    atomic.write_bytes(out_directory / names.REPORT_RUNS, _csv(csv_rows.run_rows(ranked)))
    atomic.write_bytes(out_directory / names.REPORT_CLASSES, _csv(csv_rows.class_rows(ranked)))
    titled = [table.renamed({each.label: each.title for each in series}) for table in results]
    atomic.write_bytes(out_directory / names.REPORT_LATEX, _encoded(layout.latex(titled)))
    atomic.write_bytes(out_directory / names.REPORT_MARKDOWN, _encoded(layout.markdown(titled)))
    _write_figures(out_directory / names.REPORT_FIGURES, pictures)
    return "\n\n".join(map(str, results if columns else [*results, parts]))


def refuse_to_overwrite(directory: Path) -> None:
    """Raise InputError if a report in `directory` would replace files that are not a report's."""
    if directory.is_file():
        raise InputError(f"{directory} is a file. A report needs a folder.")
    page = directory / names.REPORT
    if page.is_file() and _SIGNATURE in page.read_bytes()[:1024]:
        return
    for name in names.REPORT_FILES:
        if (directory / name).exists():
            raise InputError(
                f"{directory / name} is not part of a report, and the report would write over it. "
                "Move it, or choose another folder."
            )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))


def _worth_diagnosing(ranked: Sequence[Series]) -> Iterable[Series]:
    """The best series of each method with a memory, or else the best of all."""
    with_memory = {each.method: each for each in reversed(ranked) if each.runs[0].has_memory}
    return [each for each in ranked if with_memory.get(each.method) is each] or ranked[:1]


def _diagnosis(series: Series) -> dict[str, Any]:
    run = series.runs[0]
    records = run.records if len(run.records) else run.test
    right, total = metrics.class_counts(records, len(run.classes))
    # Smoothed, so that a class with one sample, which cannot be known yet, does not lead the list.
    faulty = [code for code in ((right + 1) / (total + 2)).argsort() if right[code] < total[code]]
    worst = [(run.classes[c], right[c] / total[c], total[c]) for c in faulty[:_WORST_CLASSES]]
    worst.sort(key=lambda row: row[1])
    return {"label": series.label, "worst": worst, "mistakes": run.mistakes}


def _changes(run: Results) -> dict[str, Any]:
    defaults = json.loads(json.dumps(dict(leaves(default_config()))))
    defaults["dataset.order"] = "time"  # a stored config holds what "auto" came to
    if run.resolved.data_kind == "features":
        defaults["backbone"] = ""
    return {
        key: value
        for key, value in leaves(run.config)
        if value != defaults.get(key) and not key.startswith(("compare.", "workdir"))
    }


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    write_csv(text, rows)
    return _encoded(text.getvalue())


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")  # a file's name need not be Unicode


def _write_figures(folder: Path, pictures: Mapping[str, Mapping[str, bytes]]) -> None:
    """Delete an earlier report's figures, which could be mistaken for this one's."""
    for older in [*folder.glob("*.png"), *folder.glob("*.pdf")]:
        if older.stem not in pictures and drawing.MAKER.encode() in older.read_bytes():
            older.unlink()
    for name, formats in pictures.items():
        for suffix, content in formats.items():
            atomic.write_bytes(folder / f"{name}.{suffix}", content)
