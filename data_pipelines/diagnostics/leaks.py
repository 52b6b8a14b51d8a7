"""Where data gives its answers away: a column that is the label, and test rows that are copies."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from data_pipelines.diagnostics.outliers import evenly_spaced
from data_pipelines.stream import Dataset, Features

_SAMPLE_VALUES, _SAMPLE_ROWS = 1 << 22, 2048
_FEWEST_REPEATS = 10  # outside the largest class, before equal values are no accident
_NAMED_FOR_THE_LABEL = re.compile(r"(?i)label|class|target|categor|species")
_CHANCE = 1e-3  # that a row equals one of the others by accident


def sample(labels: np.ndarray, width: int) -> np.ndarray:
    """Return places among `labels` to look for answers in: an even sample, and the rare classes."""
    most = max(64, min(_SAMPLE_ROWS, _SAMPLE_VALUES // width))
    places = evenly_spaced(len(labels), most)
    if len(places) == len(labels):
        return places
    is_rare = np.bincount(labels[places], minlength=labels.max() + 1) <= _FEWEST_REPEATS
    return np.union1d(places, np.flatnonzero(is_rare[labels])[:most])


def answer_columns(values: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> list[int]:
    """Return the columns of `values` that only restate the `labels`.

    One has a value of its own for each class. If its name is like a label's, it is enough that
    the class decides the value, or the value the class. The `names` may be missing.
    """
    _, starts, codes, sizes = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    repeats = int((sizes - 1).sum() - (sizes.max() - 1))
    is_decided = (values == values[starts[codes]]).all(axis=0)
    if is_decided.all() or not repeats:  # nothing else would be left to learn from
        return []
    named = {column for column, name in enumerate(names) if _NAMED_FOR_THE_LABEL.search(name)}
    found = []
    for column in sorted(named | set(np.flatnonzero(is_decided).tolist())):
        kinds, first, kind = np.unique(values[:, column], return_index=True, return_inverse=True)
        decides = 1 < len(kinds) <= len(labels) / 2 and (codes == codes[first[kind]]).all()
        if column in named:
            is_answer = decides or (is_decided[column] and len(kinds) > 1)
        else:
            is_answer = decides and repeats >= _FEWEST_REPEATS
        found += [column] * bool(is_answer)
    return found


def without_copied_rows(dataset: Dataset) -> tuple[np.ndarray, list[str]]:
    """Return the test rows of a `dataset` of features that are no copies, and any note."""
    assert isinstance(dataset.inputs, Features)
    tested = dataset.splits["test"]
    if not len(tested):
        return tested, []
    taught = np.sort(np.concatenate([dataset.splits["pretrain"], dataset.splits["train"]]))
    if not (is_copy := _are_copies(dataset.inputs, tested, taught)).any():
        return tested, []
    row, numbers = int(tested[is_copy][0]), dataset.row_numbers
    example = f"row {row} (counted from 0)" if numbers is None else f"row {numbers[row]}"
    return tested[~is_copy], [describe_copies(int(is_copy.sum()), example)]


def _are_copies(features: Features, tested: np.ndarray, taught: np.ndarray) -> np.ndarray:
    """Return whether each of the `tested` rows of `features` is a copy of a `taught` one.

    Rows of a few discrete values repeat by themselves, and are never copies.
    """
    step = max(1, _SAMPLE_VALUES // features.width)
    some = features.read(taught[evenly_spaced(len(taught), min(step, _SAMPLE_ROWS))])
    if _chance_of_equal_cells(some).prod() * len(taught) > _CHANCE:
        return np.zeros(len(tested), bool)

    def hashes(rows: np.ndarray) -> Iterator[int]:
        for start in range(0, len(rows), step):
            yield from (hash(row.tobytes()) for row in features.read(rows[start : start + step]))

    of_tested = np.fromiter(hashes(tested), np.int64)
    copied = set(of_tested.tolist()).intersection(hashes(taught))
    return np.isin(of_tested, list(copied))


def _chance_of_equal_cells(rows: np.ndarray) -> np.ndarray:
    """Estimate, for each column, how often two of the `rows` have the same value in it."""
    ordered, place = np.sort(rows, axis=0), np.arange(len(rows))[:, None]
    is_new = np.diff(ordered, axis=0, prepend=np.nan) != 0
    equal_pairs = (place - np.maximum.accumulate(place * is_new, axis=0)).sum(axis=0)
    return (equal_pairs + 1) / (place.sum() + 1)


def describe_copies(count: int, example: str) -> str:
    """Say that so many test rows are not scored, with an `example`."""
    return (
        f"Test samples left out, as they are copies of training ones: {count:,}, such as "
        f"{example}. --keep=copies scores them."
    )


def conflicts(hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a pair of places for each of the `hashes` that has different `labels`: (n, 2)."""
    order = np.argsort(hashes, kind="stable")
    pairs = np.column_stack([order[:-1], order[1:]])
    pairs = pairs[hashes[order[:-1]] == hashes[order[1:]]]
    pairs = pairs[labels[pairs[:, 0]] != labels[pairs[:, 1]]]
    return pairs[np.sort(np.unique(hashes[pairs[:, 0]], return_index=True)[1])]
