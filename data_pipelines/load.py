"""Everything that `--data` takes, to a dataset."""

import csv
import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import logging

from data_pipelines import levels
from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics import checks
from data_pipelines.io.images import EncodedImages
from data_pipelines.options import DEFAULTS, DataOptions
from data_pipelines.readers.arrays import ArrayFeatures
from data_pipelines.readers.in_memory import Source, as_source
from data_pipelines.recognition import recognise
from data_pipelines.rows import Rows, merge_spellings
from data_pipelines.splits import arrange
from data_pipelines.stream import Dataset, Features, Images

_SAMPLE_ROWS = 1 << 16


def load(
    source: Any,
    options: DataOptions = DEFAULTS,
    *,
    columns: Sequence[str] = (),
    means: Sequence[float] = (),
    as_spelled: bool = False,
    strict: bool = True,
) -> Dataset:
    """Read labelled data, and split and order it.

    Args:
        source: what `--data` takes, or arrays as `as_source` describes.
        options: how to read, split and order it.
        columns: the names of the features to take, if it is a table; as in `Features.columns`.
        means: what fills their empty cells, if not the means of this table's own rows.
        as_spelled: keep 1 and 1.0 apart, for a caller that has classes of its own to match.
        strict: refuse a reading that is ambiguous or implausible. If false, the dataset's
            `warnings` say why it is.

    >>> dataset = load(([[0.0], [1.0], [2.0]], ["dog", "cat", "dog"]))
    >>> dataset.classes, dataset.labels.tolist()
    (['cat', 'dog'], [1, 0, 1])
    """
    source = as_source(source)
    rows, name = _read(source, options, columns, labelled=True), str(source)
    if options.rules >= 3 and not as_spelled:
        rows = dataclasses.replace(rows, labels=merge_spellings(rows.labels))
    dataset = arrange(rows, options, name)
    notes, warnings = list(dataset.notes), [*rows.warnings, *checks.idle_flags(rows, options, name)]
    warnings += checks.label_warnings(dataset, options, name)

    taught = _sample_to_teach(dataset)  # so that the test rows have no say
    if isinstance(rows.inputs, EncodedImages):
        levels.settle(rows.inputs, taught, options, name, notes, warnings)
    notes += _fill_gaps(rows.inputs, taught, means)
    if not options.keeps("answers"):
        warnings += checks.answer_warnings(dataset, taught, name)
    if warnings and strict:
        raise InputError(warnings[0])
    return dataclasses.replace(dataset, notes=tuple(notes), warnings=tuple(warnings))


def load_unlabelled(
    source: str,
    options: DataOptions = DEFAULTS,
    *,
    columns: Sequence[str] = (),
    means: Sequence[float] = (),
) -> tuple[Images | Features, np.ndarray]:
    """Return the inputs of data that need not have labels, and all their row numbers.

    The arguments are those of `load`.
    """
    rows = _read(str(source), options, columns, labelled=False)
    # The other flags of a run are about labels, and may be repeated here.
    about_inputs = DataOptions(image_root=options.image_root)
    if warnings := (*rows.warnings, *checks.idle_flags(rows, about_inputs, source)):
        raise InputError(warnings[0])
    every_row = np.arange(len(rows.labels.indices))
    for note in (*rows.notes, *_fill_gaps(rows.inputs, every_row[:_SAMPLE_ROWS], means)):
        logging.info("%s", note)
    return rows.inputs, every_row


def _sample_to_teach(dataset: Dataset) -> np.ndarray:
    """Return rows from all over the pretrain and train splits, whatever their order."""
    is_taught = np.zeros(len(dataset.labels), bool)
    is_taught[dataset.splits["pretrain"]] = is_taught[dataset.splits["train"]] = True
    step = len(is_taught) // _SAMPLE_ROWS + 1
    rows = step * np.flatnonzero(is_taught[::step])
    return rows if len(rows) else dataset.splits["train"]


def _fill_gaps(inputs: Images | Features, rows: np.ndarray, means: Sequence[float]) -> list[str]:
    if not (isinstance(inputs, ArrayFeatures) and len(inputs.columns) == inputs.width):
        return []  # among embeddings, NaN means damage
    count = inputs.fill_gaps(rows, means)
    return [f"Empty cells that are filled with their column's mean: {count:,}."] * bool(count)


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
