"""Where data gives its answers away: a column that is the label, and test rows that are copies."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from data_pipelines.diagnostics.outliers import evenly_spaced
from data_pipelines.stream import Dataset, Features

_SAMPLE_VALUES, _SAMPLE_ROWS = 1 << 22, 2048
_FEWEST_REPEATS = 10  # outside the largest class, before equal values are no accident
_NAMED_FOR_THE_LABEL = re.compile(r"(?i)label|class|target|categor|species")
_NEARLY = 0.03  # of the errors, which a few wrong cells may leave
_CHANCE = 1e-3  # that a row equals one of the others by accident


def sample(labels: np.ndarray, width: int) -> np.ndarray:
    """Return places among `labels` to look for answers in: an even sample, and the rare classes."""
    most = max(64, min(_SAMPLE_ROWS, _SAMPLE_VALUES // width))
    places = evenly_spaced(len(labels), most)
    if len(places) == len(labels):
        return places
    is_rare = np.bincount(labels[places], minlength=labels.max() + 1) <= _FEWEST_REPEATS
    return np.union1d(places, np.flatnonzero(is_rare[labels])[:most])


def answer_columns(
    values: np.ndarray, labels: np.ndarray, names: Sequence[str], classes: Sequence[object]
) -> list[int]:
    """Return the columns of `values` that only restate the `labels`, which index `classes`.

    One has a value of its own for each class. If it is named like a label or after a class, it is
    enough that the class nearly decides the value, or the value the class. `names` may be empty.
    """
    _, starts, codes, sizes = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    repeats = int((sizes - 1).sum() - (sizes.max() - 1))
    usual = values[starts[codes]]
    is_decided = ((values == usual) | np.isnan(values) | np.isnan(usual)).all(axis=0)
    if is_decided.all() or not repeats:  # nothing else would be left to learn from
        return []
    words = {name.casefold() for name in classes if isinstance(name, str) and not name.isdecimal()}
    found = []
    for column in range(values.shape[1]):
        name = names[column].casefold() if len(names) == values.shape[1] else ""
        last_word = re.split(r"[\W_]", name)[-1]
        is_named = _NAMED_FOR_THE_LABEL.search(name) or words & {name, last_word}
        if not (is_named or (is_decided[column] and repeats >= _FEWEST_REPEATS)):
            continue
        is_there = ~np.isnan(values[:, column])
        kinds = np.unique(values[is_there, column], return_inverse=True)[1]
        if not 0 < kinds.max(initial=0) < len(kinds) / 2:
            continue
        doubts = _doubt(kinds, codes[is_there]), _doubt(codes[is_there], kinds)
        if min(doubts) <= _NEARLY if is_named else max(doubts) == 0:
            found.append(column)
    return found


def _doubt(given: np.ndarray, wanted: np.ndarray) -> float:
    """Return the errors in guessing `wanted` from `given`, over those in guessing it blindly."""
    pairs, counts = np.unique(np.column_stack([given, wanted]), axis=0, return_counts=True)
    hits = np.zeros(given.max() + 1)
    np.maximum.at(hits, pairs[:, 0], counts)
    blind_errors = len(wanted) - np.bincount(wanted).max()
    return float((len(wanted) - hits.sum()) / blind_errors) if blind_errors else 1.0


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
