"""A run's predictions as rows of a table."""

import datetime
import os
from collections.abc import Iterator, Sequence

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import NONE
from ocl_jax.runs.results import Results
from ocl_jax.storage import files

_CHUNK = 65_536


def stream_rows(results: Results) -> Iterator[Sequence[object]]:
    """Yield the header, then a row for each sample of `results`.

    The near-future column holds the prediction made `shift` earlier for that same sample. Only
    a sample that was learned has an id and a path.
    """
    records, paths, times = results.records, results.journal.paths, results.journal.times.rows
    shift, classes = results.resolved.shift, [*results.classes, None]
    given = results.journal.given.rows
    learned, samples = len(records) - results.journal.progress.unlearned, 0
    columns = {"id": results.has_memory, "path": len(paths), "timestamp": len(times)}
    extras = [name for name, known in (columns | {"given_label": len(given)}).items() if known]
    yield ["position", "label", "prediction", "near_future_prediction", *extras]
    for start in range(0, len(records), _CHUNK):
        piece = records[start : start + _CHUNK][["label", "prediction"]].tolist()
        ahead = records["ahead"]
        for position, (label, prediction) in enumerate(piece, start):
            early = classes[ahead[position - shift]] if 0 < shift <= position else None
            row = [position, classes[label], classes[prediction], early]
            is_learned = samples < learned and not (len(given) and given[position] == NONE)
            if "id" in extras:
                row.append(samples if is_learned else None)
            if "path" in extras:
                row.append(paths[samples] if is_learned else None)
            if "timestamp" in extras:
                row.append(_iso(float(times[position])))
            if "given_label" in extras:
                row.append(classes[given[position]])
            samples += is_learned
            yield row


def test_rows(results: Results) -> Iterator[Sequence[object]]:
    """Yield the header, then what the finished run of `results` predicted for each test sample.

    A column that is not known is left out.
    """
    if not results.summary["data"]["test_samples"]:
        raise InputError(f"The run in {results.workdir.path} has no test split. Use --rows=stream.")
    test, names = (
        files.read_arrays(results.workdir.test),
        np.array([*results.classes, None], object),
    )
    records = test["records"]
    columns = {
        "row": test.get("rows"),
        "path": [*map(os.fsdecode, test["paths"])] if "paths" in test else None,
        "label": names[records["label"]],
        "prediction": names[records["prediction"]],
        "score": records["score"] if "score" in (records.dtype.names or ()) else None,
    }
    if "tasks" in test:
        steps = len(results.summary["task_ends"])
        columns["step"] = [task + 1 if task < steps else None for task in test["tasks"].tolist()]
    by_step = results.journal.progress.step_predictions
    columns |= {f"after_step_{step}": names[by_step[step]] for step in sorted(by_step, key=int)}
    known = {name: column for name, column in columns.items() if column is not None}
    yield list(known)
    yield from zip(*known.values(), strict=True)


def _iso(seconds: float) -> str:
    try:
        return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()
    except (ValueError, OverflowError, OSError):  # not every published time is in Unix seconds
        return repr(seconds)
