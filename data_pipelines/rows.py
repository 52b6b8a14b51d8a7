"""What a reader finds in its files, before a split and an order are chosen."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.stream import ALL_SPLITS, SPLITS, Features, Images

PRETRAIN, TRAIN, TEST, VALIDATION = range(len(ALL_SPLITS))
SPLIT_NAMES = {
    **dict.fromkeys(("pretrain", "pre-train", "pre_train", "pretraining"), PRETRAIN),
    **dict.fromkeys(("train", "training", "stream"), TRAIN),
    **dict.fromkeys(("test", "testing"), TEST),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
}

_BLOCK = 1 << 22

Where = Callable[[int], str]  # names a row for a message, such as "a.csv, row 7"


@dataclasses.dataclass(frozen=True)
class Labels:
    """Each row's class."""

    indices: np.ndarray  # int32 (rows,)
    classes: list[str] | list[int]  # sorted

    @classmethod
    def unknown(cls, rows: int) -> "Labels":
        """Return the labels of so many `rows` that have none."""
        return cls(np.zeros(rows, np.int32), [""])


@dataclasses.dataclass(frozen=True)
class Rows:
    """Inputs and their columns, in the order of their source."""

    inputs: Features | Images
    labels: Labels
    layout: str
    timestamps: np.ndarray | None = None
    split: np.ndarray | None = None  # int8 (rows,), indexes into ALL_SPLITS
    groups: np.ndarray | None = None  # integers (rows,)
    order: np.ndarray | None = None  # row numbers in stream order, where the reader fixes that
    order_note: str = ""  # what `order` is
    notes: tuple[str, ...] = ()
    row_numbers: np.ndarray | None = None
    tasks: np.ndarray | None = None  # as `encode_tasks` gives them
    flags: tuple[str, ...] = ()  # those of LAYOUT_FLAGS that apply
    warnings: tuple[str, ...] = ()


def encode_labels(values: np.ndarray | pa.ChunkedArray, where: Where) -> Labels:
    """Number the classes of a column of text or of whole numbers."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return _integer_labels(values, where)
    indices, names = distinct(values)
    names = [unicodedata.normalize("NFC", name.strip()) for name in names]
    classes = sorted(set(names))
    number = {name: index for index, name in enumerate(classes)}
    indices = np.array([number[name] for name in names], np.int32)[indices]
    if "" in number:
        row = first(indices == number[""])
        raise InputError(f"{where(row)}: the label is empty. Fill it in or remove the row.")
    if damaged := [name for name in classes if "\0" in name]:
        row = first(indices == number[damaged[0]])
        raise InputError(f"{where(row)}: the label {damaged[0][:80]!r} holds a NUL. Remove that.")
    return Labels(indices, classes)


def spelling_of(label: object) -> str:
    """Return what the spellings of one label share: accents composed, and 1.0 as 1."""
    text = unicodedata.normalize("NFC", str(label).strip())
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", text)


def merge_spellings(labels: Labels) -> Labels:
    """Join the classes that have one `spelling_of`, under the shortest of their names."""
    shortest = {spelling_of(name): name for name in sorted(map(str, labels.classes), key=len)[::-1]}
    if len(shortest) == len(labels.classes):
        return labels
    classes = sorted(shortest.values())
    number = {spelling_of(name): index for index, name in enumerate(classes)}
    merged = np.array([number[spelling_of(name)] for name in labels.classes], np.int32)
    return Labels(merged[labels.indices], classes)


def _integer_labels(values: np.ndarray, where: Where) -> Labels:
    bad = ~((values >= 0) & (values < 2.0**63))
    if values.dtype.kind == "f":
        bad |= values != np.floor(values)
    if bad.any():
        row = first(bad)
        raise InputError(
            f"{where(row)}: the label {values[row]} is not a whole number of 0 or more. "
            "Remove unlabelled rows, sort measurements into classes, or save the labels as text."
        )
    column = pa.array(values if values.dtype.kind in "iu" else values.astype(np.int64))
    classes = np.sort(pc.unique(column).to_numpy())
    indices = np.empty(len(values), np.int32)
    for start in range(0, len(values), _BLOCK):
        indices[start : start + _BLOCK] = pc.index_in(
            column[start : start + _BLOCK], pa.array(classes)
        )
    return Labels(indices, classes.tolist())


def encode_split(
    values: np.ndarray | pa.ChunkedArray, where: Where, options: DataOptions, notes: list[str]
) -> np.ndarray:
    """Turn a column of split names into indexes into ALL_SPLITS."""
    indices, names = distinct(values)
    codes = np.array([SPLIT_NAMES.get(name.strip().lower(), -1) for name in names], np.int8)
    split = codes[indices]
    if (split < 0).any():
        row = first(split < 0)
        raise InputError(
            f"{where(row)}: the split {names[indices[row]][:80]!r} is not pretrain, train, "
            "validation or test. Correct it, or choose another with --split=paper or --split=none."
        )
    if VALIDATION in codes and (options.split == "marked" or TEST not in codes):
        split[split == VALIDATION] = TEST
        notes.append("The validation rows serve as the test split.")
    elif options.validation_rows == "pretrain":
        split[split == VALIDATION] = PRETRAIN
    return split


def encode_groups(
    values: np.ndarray | pa.ChunkedArray, split: np.ndarray | None, where: Where
) -> np.ndarray:
    """Number the groups, and check them against a given split. An empty cell is its own group."""
    indices, names = distinct(values)
    groups = indices.astype(np.int64)
    if "" in names:
        alone = groups == names.index("")
        groups[alone] = len(names) + np.arange(alone.sum())
    if split is not None:
        _, starts, member = np.unique(groups, return_index=True, return_inverse=True)
        leader = starts[member]
        if (strays := split != split[leader]).any():
            row = first(strays)
            here, above = ALL_SPLITS[split[row]], ALL_SPLITS[split[leader[row]]]
            raise InputError(
                f"{where(row)}: the group {names[indices[row]]!r} is in {here} here, "
                f"but in {above} above, so one split leaks into another. "
                "Use --split=paper to split by group, or --group_column=none to allow it."
            )
    return groups


def encode_tasks(
    values: np.ndarray | pa.ChunkedArray, timestamps: np.ndarray | None, where: Where
) -> np.ndarray:
    """Number the tasks: by their numbers if only those differ, else as they first appear."""
    indices, names = distinct(values)
    if "" in names:
        raise InputError(
            f"{where(first(indices == names.index('')))}: the task is empty. "
            "Fill it in, or use --task_column=none."
        )
    if len({re.sub(r"[0-9]+", "0", name) for name in names}) == 1:
        sequence = sorted(range(len(names)), key=lambda index: natural_key(names[index]))
    else:
        stream = indices if timestamps is None else indices[np.argsort(timestamps, kind="stable")]
        sequence = pc.unique(stream).to_pylist()
    return np.argsort(sequence).astype(np.int32)[indices]


def could_be_tasks(values: np.ndarray | pa.ChunkedArray) -> bool:
    """Say whether `values` are plain, none is empty or a fraction, and most of them recur."""
    if isinstance(values, pa.ChunkedArray) and pa.types.is_nested(values.type):
        return False
    names = distinct(values)[1]
    is_odd = any(re.fullmatch(r"|-?\d*[.,]\d*[1-9]\d*", name) for name in names)
    return not is_odd and 1 < len(names) <= len(values) / 2


def distinct(values: np.ndarray | pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Return each row's index into the column's distinct values, and those values as text."""
    column = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    column = column.cast(pa.string()).fill_null("")
    names = pc.unique(column)
    return pc.index_in(column, names).to_numpy(), names.to_pylist()


def split_in_name(name: str) -> str:
    """Return the one split that the `name` of a file or folder mentions, or "".

    >>> [split_in_name(name) for name in ("seg_train", "TestSet", "val-001.tar", "contest")]
    ['train', 'test', 'val', '']
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"((?:\bpre[-_])?[a-z]+?)(?:set|data)?(?![a-z])", spaced)
    found = {SPLIT_NAMES[word]: word for word in words if word in SPLIT_NAMES}
    return found.popitem()[1] if len(found) == 1 else ""


def split_by_lengths(lengths: Sequence[int]) -> np.ndarray:
    """Return the split of rows that lie as pretrain, then train, then test."""
    return np.repeat(np.arange(len(SPLITS), dtype=np.int8), lengths)


def first(mask: np.ndarray | pa.ChunkedArray) -> int:
    """Return the first row at which `mask` is true."""
    return int(np.argmax(np.asarray(mask)))


def natural_key(name: object) -> list[str | int]:
    """Sort `part2` before `part10`."""
    parts = re.split(r"([0-9]+)", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
