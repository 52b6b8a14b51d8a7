"""Doubts that any reading must pass: idle flags, and labels that cannot be what was meant."""

import collections
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics import leaks
from data_pipelines.diagnostics.non_samples import UNLABELLED
from data_pipelines.options import LAYOUT_FLAGS, DataOptions
from data_pipelines.rows import Rows
from data_pipelines.stream import Dataset, Features

_MANY_CLASSES = 30
_NO_LABEL = re.compile(r"\?|nan|<NA>|#N/A|(?i:_*(not?|to|un)[-_ ]?(label+(ed)?|sort(ed)?))")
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
    if (
        options.label_kind == "auto"
        and options.rules >= 3
        and (lists := _lists_of_classes(dataset))
    ):
        warnings.append(
            f"{source}: {len(lists):,} of the labels list several classes, such as {lists[0]!r}. "
            "Give each sample one class, or make each list a class with --label_kind=classes."
        )
    if not options.keeps("unlabelled") and (names := list(filter(_is_no_label, dataset.classes))):
        warnings.append(
            f"{source}: the label {names[0]!r} seems to mean that there is none. Remove its "
            "samples, or make it a class with --keep=unlabelled."
        )
    if not options.keeps("spellings") and (alike := lookalike_classes(dataset.classes)):
        warnings.append(f"{source}: {describe_lookalikes(alike[0])}")
    if "Split: as the data gives it." in dataset.notes and _tests_other_classes(dataset):
        example = dataset.classes[dataset.labels[dataset.splits["test"][0]]]
        warnings.append(
            f"{source}: the test split shares no class with train, so it would score 0; it has "
            f"{example!r}. Correct its labels, or use --split=paper or --split=none."
        )
    return warnings


def answer_warnings(dataset: Dataset, rows: np.ndarray, source: str) -> list[str]:
    """Name a column of arrays that restates the label in `rows`. A table's is left out instead."""
    features = dataset.inputs
    if not isinstance(features, Features) or "feature table" in dataset.layout:
        return []
    rows = rows[leaks.sample(dataset.labels[rows], features.width)]
    try:
        values = features.read(rows)
    except InputError:  # a row that is not finite is reported when its turn comes
        return []
    answers = leaks.answer_columns(values, dataset.labels[rows], features.columns, dataset.classes)
    names = features.columns or range(features.width)
    return [
        f"{source}: the column {names[column]!r} of the features gives the label away. Remove it, "
        "or confirm it with --keep=answers."
        for column in answers[:1]
    ]


def lookalike_classes(classes: Iterable[object]) -> list[list[str]]:
    """Return the groups of `classes` that may each be one. Letters, such as a and A, are not."""
    groups = collections.defaultdict(list)
    for name in map(str, classes):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".,;").split())
        plain = re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", " ", plain)
        plain = re.sub(r"^(-?\d+\.\d*[1-9])0+$", r"\1", plain)  # but 1.10 may be a version
        groups[plain if len(plain) > 2 else name].append(name)
    return [names for names in groups.values() if len(names) > 1]


def describe_lookalikes(names: list[str]) -> str:
    """Say that the classes of these `names` may be one, and what to do."""
    return (
        f"the classes {' and '.join(map(repr, names))} differ only in case, spacing, "
        "punctuation or zeros. Spell them alike, or keep them apart with --keep=spellings."
    )


def _is_no_label(name: object) -> bool:
    return bool(_NO_LABEL.fullmatch(str(name)) or UNLABELLED.fullmatch(str(name)))


def _lists_of_classes(dataset: Dataset) -> list[str]:
    """Return the labels that are made of others. One alone, as `orange juice` is, may be a name."""
    known = {name for name in dataset.classes if isinstance(name, str)}

    def parts(name: str, marks: str) -> set[str]:
        return {part.strip(" '\"") for part in re.split(marks, name.strip("[](){}"))}

    def is_list(name: str, marks: str) -> bool:
        found = parts(name, marks)
        return len(found) > 1 and (found <= known or name.startswith(("['", '["')))

    marked = sorted(name for name in known if is_list(name, "[,;|/]"))
    barred = [re.split(r"\s*[;|]\s*", name) for name in sorted(known) if re.search("[;|]", name)]
    leading = {each[0] for each in barred}  # in a hierarchy, these would never come later
    marked += ["|".join(each) for each in barred if leading.intersection(each[1:])]
    spaced = sorted(name for name in known if is_list(name, " "))
    return sorted(set(marked)) or (spaced if len(spaced) > max(1, len(known) / 20) else [])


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
