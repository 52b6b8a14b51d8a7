"""From a reader's rows to a dataset: which rows go to which split, and in what order."""

import numpy as np

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.orders import reorder
from data_pipelines.rows import PRETRAIN, TEST, TRAIN, VALIDATION, Rows
from data_pipelines.stream import SPLITS, Dataset, Images

TEST_SHARE = 0.1
PRETRAIN_SHARE = 0.2


def arrange(rows: Rows, options: DataOptions, source: str) -> Dataset:
    """Split and order `rows` as `options` say; messages call them `source`."""
    order, order_note = _time_order(rows)
    split, split_note = _choose_split(rows, order, options)
    splits = {name: order[split == code] for code, name in enumerate(SPLITS)}
    if (is_validation := split == VALIDATION).any():
        splits["validation"] = order[is_validation]
    if not len(splits["train"]):
        raise InputError(
            f"{source}: no row is left to stream. Put some in the train split, or use --split=none."
        )
    labels, classes = rows.labels.indices, rows.labels.classes
    if options.order != "time":
        stream = splits["train"]
        permutation, order_note = reorder(labels[stream], classes, options)
        splits["train"] = stream[permutation]
    elif _is_class_by_class(labels[splits["train"]]):
        order_note += ", which goes class by class; --order=iid shuffles it"
    notes = (*rows.notes, f"Order: {order_note}.", f"Split: {split_note}.")
    return Dataset(
        rows.inputs,
        labels,
        classes,
        rows.timestamps,
        splits,
        rows.layout,
        notes,
        rows.row_numbers,
        rows.tasks,
        rows.warnings,
        rows.groups,
    )


def held_out(dataset: Dataset, share: float, seed: int) -> np.ndarray:
    """Return a random `share` of the train rows, in whole groups, whatever their order."""
    rows = np.sort(dataset.splits["train"])
    groups = rows if dataset.groups is None else dataset.groups[rows]
    _, member, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    return rows[np.isin(member, _leading(shuffled, sizes, share))]


def _time_order(rows: Rows) -> tuple[np.ndarray, str]:
    if rows.order is not None:
        return rows.order, rows.order_note
    if rows.timestamps is not None:
        return np.argsort(rows.timestamps, kind="stable"), "by timestamp"
    return np.arange(len(rows.labels.indices)), "by row"


def _is_class_by_class(labels: np.ndarray) -> bool:
    runs = 1 + int(np.count_nonzero(labels[1:] != labels[:-1]))
    few = 1 < runs < len(labels) / 2 and runs <= int(labels.max()) + 1
    return few and runs == len(np.unique(labels))


def _choose_split(rows: Rows, order: np.ndarray, options: DataOptions) -> tuple[np.ndarray, str]:
    """Return the split of each place in `order`."""
    if options.split == "auto" and rows.split is not None:
        return rows.split[order], "as the data gives it"
    if options.split == "marked" and rows.split is not None:
        split = np.where(rows.split[order] == TEST, TEST, TRAIN).astype(np.int8)
        return split, "the rows marked as test or validation are for test"
    if options.split == "paper" or (options.split == "auto" and isinstance(rows.inputs, Images)):
        groups = None if rows.groups is None else rows.groups[order]
        note = (
            f"the paper's, a random 10% for test (seed {options.split_seed}) and "
            f"the first 20% of the rest for pretrain{'' if groups is None else ', in whole groups'}"
        )
        return paper_split(len(order), options.split_seed, groups), note
    return np.full(len(order), TRAIN, np.int8), "none, every row is streamed"


def paper_split(rows: int, seed: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Split rows that are in time order. Groups stay whole, so the shares are approximate."""
    rng = np.random.default_rng(seed)
    if groups is None:
        split = np.full(rows, TRAIN, np.int8)
        tested = round(TEST_SHARE * rows)
        split[rng.permutation(rows)[:tested]] = TEST
        pretrained = round(PRETRAIN_SHARE * (rows - tested))
        split[np.flatnonzero(split[: pretrained + tested] == TRAIN)[:pretrained]] = PRETRAIN
        return split
    _, starts, member = np.unique(groups, return_index=True, return_inverse=True)
    member = np.argsort(np.argsort(starts))[member]  # numbered by first appearance
    sizes = np.bincount(member)
    split = np.full(len(sizes), TRAIN, np.int8)
    shuffled = rng.permutation(len(sizes))
    split[_leading(shuffled, sizes, TEST_SHARE)] = TEST
    split[_leading(np.flatnonzero(split == TRAIN), sizes, PRETRAIN_SHARE)] = PRETRAIN
    return split[member]


def _leading(groups: np.ndarray, sizes: np.ndarray, share: float) -> np.ndarray:
    """Return the first groups, as many as come nearest to `share` of the rows; never all."""
    ends = np.cumsum(sizes[groups])
    count = int(np.searchsorted(ends - sizes[groups] / 2, share * ends[-1]))
    if count == 0 and share * ends[-1] >= 1:  # large groups: one is better than an empty split
        count = 1
    return groups[: min(count, len(groups) - 1)]
