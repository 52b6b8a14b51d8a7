"""Doubts that any reading must pass: idle flags, and labels that cannot be what was meant."""

import collections
import re
import unicodedata

import numpy as np

from data_pipelines.options import LAYOUT_FLAGS, DataOptions
from data_pipelines.rows import Rows
from data_pipelines.stream import Dataset, Features

_MANY_CLASSES = 30
_FIRST_LOOK = 10_000  # rows, which mostly spare a pass over all


def idle_flags(rows: Rows, options: DataOptions, source: str) -> list[str]:
    """Name each flag in `options` that cannot apply to `rows`, which came from `source`."""
    idle = [
        flag
        for flag in LAYOUT_FLAGS
        if flag not in rows.flags and getattr(options, flag) not in ("", 0, "none")
    ]
    remedy = "Remove the flag."
    if idle == ["image_root"] and "feature table" in rows.layout:
        remedy = "Remove the flag, or name a column of images with --path_column."
    return [f"--{flag} cannot apply to {source}, read as: {rows.layout}. {remedy}" for flag in idle]


def label_warnings(dataset: Dataset, options: DataOptions, source: str) -> list[str]:
    """Say why the labels of `dataset`, from `source`, cannot give a meaningful accuracy."""
    warnings = []
    if options.label_kind == "auto" and (kind := _not_classes(dataset, options)):
        warnings.append(
            f"{source}: the labels look like {kind}, not classes: {len(dataset.classes):,} "
            f"different values in {len(dataset.labels):,} rows, such as {dataset.classes[0]!r}. "
            "Name a column of classes with --label_column, or confirm with --label_kind=classes."
        )
    if "Split: as the data gives it." in dataset.notes and _tests_other_classes(dataset):
        example = dataset.classes[dataset.labels[dataset.splits["test"][0]]]
        warnings.append(
            f"{source}: the test split shares no class with train, so it would score 0; it has "
            f"{example!r}. Correct its labels, or use --split=paper or --split=none."
        )
    return warnings


def lookalike_classes(dataset: Dataset) -> list[str]:
    """Name the classes of `dataset` that may be one. They are kept apart, as 'a' and 'A' may be."""
    spellings = collections.defaultdict(list)
    for name in dataset.classes:
        words = unicodedata.normalize("NFKC", str(name)).casefold().rstrip(".,;").split()
        spellings[" ".join(words)].append(repr(name))
    return [
        f"the classes {' and '.join(names)} differ only in case, spacing or punctuation"
        for names in spellings.values()
        if len(names) > 1
    ]


def _tests_other_classes(dataset: Dataset) -> bool:
    is_tested = np.zeros(len(dataset.classes), bool)
    is_tested[dataset.labels[dataset.splits["test"]]] = True
    train, pretrain = dataset.splits["train"], dataset.splits["pretrain"]
    taught = (dataset.labels[rows] for rows in (train[:_FIRST_LOOK], train, pretrain))
    return bool(is_tested.any()) and not any(is_tested[labels].any() for labels in taught)


def _not_classes(dataset: Dataset, options: DataOptions) -> str:
    classes, rows = dataset.classes, len(dataset.labels)
    if len(classes) < 5:
        return ""
    names = [str(name) for name in classes]
    is_number = all(re.fullmatch(r"[-+$€£]?[\d.,]*\d(e[-+]?\d+)?%?", n, re.I) for n in names)
    has_fractions = is_number and any(re.search(r"[.,]\d*[1-9]", name) for name in names)
    is_table = isinstance(dataset.inputs, Features) and "table" in dataset.layout
    is_each_alone = len(classes) == rows and "manifest" in dataset.layout
    if not (has_fractions or is_table or is_each_alone):  # photos may have a long tail of classes
        return ""
    alone = np.count_nonzero(np.bincount(dataset.labels) == 1) / len(classes)
    if has_fractions:
        return "measurements" if len(classes) > _MANY_CLASSES or alone > 1 / 2 else ""
    if len(classes) <= _MANY_CLASSES or options.is_for_teaching:
        return ""
    if len(classes) > 0.9 * rows:
        return "measurements or ids" if is_number else "ids or free text"
    return "measurements" if is_number and len(classes) > rows / 8 and alone > 1 / 3 else ""
