"""The blind baseline, which guesses from recent labels alone, and the shift that defeats it."""

import numpy as np

from ocl_jax.evaluation.scenarios import Arrivals
from ocl_jax.learners.base import NONE
from ocl_jax.learners.voting import recent_labels, vote

WINDOWS = (1, 4, 8, 16, 32, 64)
_CHUNK = 16_384
_MOST_TUNING_LABELS = 2**18
_MARGIN = 0.01


def guesses(labels: np.ndarray, window: int) -> np.ndarray:
    """Return, for each position, the most common of the `window` `labels` before it."""
    found = np.empty(len(labels), np.int32)
    for start in range(0, len(labels), _CHUNK):
        stop = min(start + _CHUNK, len(labels))
        found[start:stop] = vote(recent_labels(labels, start, stop, window), window).classes[:, 0]
    return found


def hits(
    labels: np.ndarray, window: int, shift: int = 0, arrivals: Arrivals | None = None
) -> np.ndarray:
    """Tell, for `labels` from `shift` on, whether `window`'s guess `shift` earlier was right.

    With `arrivals`, it guesses from those labels that have arrived, as they were given.
    """
    if arrivals is None or arrivals.is_prompt:
        known = arrivals.labels[: len(labels)] if arrivals else labels
        return _delayed_hits(guesses(known, window), labels, shift)
    counts = arrivals.count_by(np.arange(len(labels)))
    known = np.append(arrivals.labels[: counts.max(initial=0)], np.int32(NONE))
    return _delayed_hits(guesses(known, window)[counts], labels, shift)


def best_window(labels: np.ndarray, shift: int = 0) -> int:
    """Return the window whose guesses, made `shift` earlier, get most of `labels` right."""
    labels = labels[-_MOST_TUNING_LABELS:]
    return max(WINDOWS, key=lambda window: hits(labels, window, shift).sum())


def choose_shift(labels: np.ndarray) -> int:
    """Return the least power of two at which recent labels are worth no more than the majority.

    "No more" is within a point, and the result is at most a tenth of the labels.
    """
    cap, recent = len(labels) // 10, labels[-_MOST_TUNING_LABELS:]
    if not cap:
        return 0
    cap = min(cap, len(recent) // 2)
    majority = np.bincount(recent).max() / len(recent)
    guessed = [guesses(recent, window) for window in WINDOWS]
    shift = 1
    while shift < cap:
        if max(_delayed_hits(each, recent, shift).mean() for each in guessed) <= majority + _MARGIN:
            return shift
        shift *= 2
    return cap


def _delayed_hits(guessed: np.ndarray, labels: np.ndarray, shift: int) -> np.ndarray:
    return guessed[: max(len(labels) - shift, 0)] == labels[shift:]
