"""Majority votes over ranked labels: neighbours by distance, or recent labels by age."""

import numpy as np

from ocl_jax.learners.base import NONE, Ranking


def vote(labels: np.ndarray, k: int, top: int = 1) -> Ranking:
    """Rank classes by their votes among the first k columns; the earlier column wins a tie.

    Classes that appear only after column k follow in order of appearance, with no votes. Two sorts
    do it, with no array as wide as the number of classes:

    1. Sorting class * depth + column brings each class's columns together, the earliest first.
       The length of such a run, within the first k columns, is the class's votes.
    2. merit = votes * depth + (depth - 1 - first column) orders classes by votes, then by
       earliness, and `divmod` by depth gives both back.

    Args:
        labels: (rows, depth) class codes. `NONE` pads a row's end and never votes.
        k: The columns that vote.
        top: The classes to list, at most `depth`.

    Returns:
        (rows, top) classes, and their shares of the votes.
    """
    if top == 1:
        labels = labels[:, :k]
    rows, depth = labels.shape
    if depth == 1 and top == 1:
        return Ranking(labels, (labels != NONE).astype(np.float32))
    keys = np.sort(labels.astype(np.int64) * depth + np.arange(depth), axis=1)
    classes, columns = np.divmod(keys, depth)  # (rows, depth)
    starts_run = np.ones(keys.shape, bool)
    starts_run[:, 1:] = classes[:, 1:] != classes[:, :-1]
    starts = np.flatnonzero(starts_run)
    votes = np.zeros(keys.size, np.int64)
    if rows:
        votes[starts] = np.add.reduceat((columns < k).ravel(), starts, dtype=np.int64)
    merit = votes.reshape(keys.shape) * depth + (depth - 1 - columns)
    merit = np.where(starts_run & (classes != NONE), merit, -1)
    merit = np.sort(merit, axis=1)[:, : -top - 1 : -1] if top > 1 else merit.max(1, keepdims=True)
    counts, from_end = np.divmod(merit, depth)  # (rows, top)
    winners = np.take_along_axis(labels, depth - 1 - from_end, axis=1)
    voters = np.maximum((labels[:, :k] != NONE).sum(axis=1, keepdims=True), 1)
    shares = np.maximum(counts, 0) / voters
    return Ranking(np.where(merit < 0, NONE, winners), shares.astype(np.float32))


def recent_labels(labels: np.ndarray, start: int, stop: int, k: int) -> np.ndarray:
    """Return, for each position from start to stop, the k labels before it, newest first."""
    known = labels[max(start - k, 0) : max(stop - 1, 0)]
    padded = np.concatenate([np.full(max(k - start, 0), NONE, labels.dtype), known])
    return np.lib.stride_tricks.sliding_window_view(padded, k)[: stop - start, ::-1]
