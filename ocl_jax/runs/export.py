"""A run's predictions as rows of a table."""

import datetime
from collections.abc import Iterator, Sequence

from ocl_jax.learners.base import NONE
from ocl_jax.runs.results import Results

_CHUNK = 65_536


def rows(results: Results) -> Iterator[Sequence[object]]:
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


def _iso(seconds: float) -> str:
    try:
        return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()
    except (ValueError, OverflowError, OSError):  # not every published time is in Unix seconds
        return repr(seconds)
