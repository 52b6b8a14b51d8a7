"""Everything that `--data` takes, to a dataset."""

import csv
import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import logging

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics import checks
from data_pipelines.options import DEFAULTS, DataOptions
from data_pipelines.readers.in_memory import Source, as_source
from data_pipelines.recognition import recognise
from data_pipelines.rows import Rows
from data_pipelines.splits import arrange
from data_pipelines.stream import Dataset, Features, Images


def load(
    source: Any,
    options: DataOptions = DEFAULTS,
    *,
    columns: Sequence[str] = (),
    strict: bool = True,
) -> Dataset:
    """Read labelled data, and split and order it.

    Args:
        source: what `--data` takes, or arrays as `as_source` describes.
        options: how to read, split and order it.
        columns: the names of the features to take, if it is a table; as in `Features.columns`.
        strict: refuse a reading that is ambiguous or implausible. If false, the dataset's
            `warnings` say why it is.

    >>> dataset = load(([[0.0], [1.0], [2.0]], ["dog", "cat", "dog"]))
    >>> dataset.classes, dataset.labels.tolist()
    (['cat', 'dog'], [1, 0, 1])
    """
    source = as_source(source)
    rows = _read(source, options, columns, labelled=True)
    dataset = arrange(rows, options, str(source))
    warnings = (
        *rows.warnings,
        *checks.idle_flags(rows, options, str(source)),
        *checks.label_warnings(dataset, options, str(source)),
    )
    if warnings and strict:
        raise InputError(warnings[0])
    lookalikes = [f"Check the labels: {line}." for line in checks.lookalike_classes(dataset)[:1]]
    return dataclasses.replace(dataset, notes=(*dataset.notes, *lookalikes), warnings=warnings)


def load_unlabelled(
    source: str, options: DataOptions = DEFAULTS, *, columns: Sequence[str] = ()
) -> tuple[Images | Features, np.ndarray]:
    """Return the inputs of data that need not have labels, and all their row numbers.

    The arguments are those of `load`.
    """
    rows = _read(str(source), options, columns, labelled=False)
    # The other flags of a run are about labels, and may be repeated here.
    about_inputs = DataOptions(image_root=options.image_root)
    if warnings := (*rows.warnings, *checks.idle_flags(rows, about_inputs, source)):
        raise InputError(warnings[0])
    for note in rows.notes:
        logging.info("%s", note)
    return rows.inputs, np.arange(len(rows.labels.indices))


def _read(source: Source, options: DataOptions, columns: Sequence[str], labelled: bool) -> Rows:
    if columns and not options.feature_columns:
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(columns)
        options = dataclasses.replace(options, feature_columns=line.getvalue())
    try:
        rows = recognise(source, options, labelled)
    except OSError as error:
        raise InputError(
            f"{error.filename or source}: cannot be read ({error.strerror or error}). "
            "Check that it is there, whole and readable."
        ) from None
    if not len(rows.labels.indices):
        raise InputError(f"{source}: has no rows. Add at least one.")
    return rows
