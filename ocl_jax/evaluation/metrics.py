"""What is kept of each prediction, and the figures that follow from those records."""

from collections.abc import Iterable

import numpy as np

from ocl_jax.learners.base import NONE, TOP, Ranking

RECORD = np.dtype(
    [
        ("label", "<i4"),
        ("prediction", "<i4"),
        ("ahead", "<i4"),  # the prediction made at this position for the sample `shift` later
        ("in_top5", "?"),
        ("confidence", "<f2"),  # NaN, as is the loss, unless the learner gives probabilities
        ("loss", "<f2"),
    ]
)
TEST_RECORD = np.dtype([*RECORD.descr, ("score", "<f4")])  # that of the prediction
_LEAST_PROBABILITY = 1e-6  # keeps the loss of a class's first sample finite
_CALIBRATION_BINS = 15


def records_of(labels: np.ndarray, now: Ranking, later: Ranking | None = None) -> np.ndarray:
    """Return one `RECORD` a sample.

    Args:
        labels: The samples' true class codes.
        now: Their ranking.
        later: The ranking, made at the same moments, of the samples `shift` further on.
    """
    records = np.empty(len(labels), RECORD)
    is_label = now.classes == labels[:, None]
    records["label"], records["prediction"] = labels, now.classes[:, 0]
    records["in_top5"] = is_label[:, :TOP].any(axis=1)
    records["ahead"] = NONE
    if later:
        records["ahead"][: len(later)] = later.classes[:, 0]
    records["confidence"] = records["loss"] = np.nan
    if now.unlisted is not None:
        listed = np.where(is_label, now.scores, 0).sum(axis=1)
        probability = np.where(is_label.any(axis=1), listed, now.unlisted)
        has_none = np.isnan(now.unlisted)
        loss = -np.log(np.maximum(probability, _LEAST_PROBABILITY))
        records["confidence"] = np.where(has_none, np.nan, now.scores[:, 0])
        records["loss"] = np.where(has_none, np.nan, loss)
    return records


def records_of_test(labels: np.ndarray, ranking: Ranking) -> np.ndarray:
    """Return one `TEST_RECORD` for each of the true `labels`, given their `ranking`."""
    records = np.empty(len(labels), TEST_RECORD)
    records[list(RECORD.names or ())] = records_of(labels, ranking)
    records["score"] = ranking.scores[:, 0]
    return records


def hits(records: np.ndarray) -> np.ndarray:
    """Tell, for each of `records`, whether its prediction was right."""
    return records["prediction"] == records["label"]


def near_future_hits(records: np.ndarray, shift: int) -> np.ndarray:
    """Tell the same of predictions made `shift` earlier, from sample `shift` on; empty for 0."""
    return records["ahead"][:-shift] == records["label"][shift:] if shift else np.empty(0, bool)


def mean(values: np.ndarray) -> float | None:
    """Return the mean of `values`, or None if there are none or one is NaN."""
    average = float(values.mean(dtype=np.float64)) if len(values) else np.nan
    return None if np.isnan(average) else average


def mean_of_known(values: Iterable[float | None]) -> float | None:
    """Return the mean of those of `values` that are not None, if any."""
    return mean(np.array([value for value in values if value is not None]))


def class_counts(records: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the hits and the samples in `records` of each of that many `classes`."""
    labels = records["label"]
    right = np.bincount(labels[hits(records)], minlength=classes)
    return right, np.bincount(labels, minlength=classes)


def balanced_accuracy(records: np.ndarray, classes: int) -> float | None:
    """Return the mean recall over those of the `classes` that occur in `records`."""
    right, total = class_counts(records, classes)
    return mean(right[total > 0] / total[total > 0])


def calibration_error(records: np.ndarray) -> float | None:
    """Return the mean gap between confidence and accuracy in `records`, over equal bins."""
    confidence = records["confidence"].astype(np.float32)
    if not len(records) or np.isnan(confidence).any():
        return None
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.uint8)
    return float(np.abs(np.bincount(bins, confidence - hits(records))).sum() / len(records))


def running_mean(values: np.ndarray, points: int = 500) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `points` counts, and the mean of that many first values."""
    if not len(values):
        return np.empty(0, int), np.empty(0)
    edges = np.unique(np.linspace(0, len(values), points + 1).astype(int))
    return edges[1:], np.add.reduceat(values, edges[:-1], dtype=np.int64).cumsum() / edges[1:]


def retention_curve(test: np.ndarray, points: int = 500) -> tuple[np.ndarray, np.ndarray]:
    """Return shares of the test split, and the accuracy on that share of its newest samples."""
    counts, accuracy = running_mean(hits(test)[::-1], points)
    return counts / max(len(test), 1), accuracy
