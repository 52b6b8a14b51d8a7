"""Novelty: the share of a memory's own samples that are less strange than a query.

A sample is left out of the memory to measure it, as a query is. So about 5% of known things have a
novelty above 0.95, whatever the features' scale. docs/hybrid.md has the figures.
"""

import weakref
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from data_pipelines.wild_rows import evenly_spaced
from ocl_jax.learners.frozen.local_fit import local_fit
from ocl_jax.learners.knn.version import Version
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.settings import block_around

_NEIGHBOURS = 16
_MEASURED = 512  # samples that calibrate
_MOST_QUERIES = 512  # at a time
_LONGEST_PERIOD = 2**16  # between calibrations


@runtime_checkable
class Regression(Protocol):
    """What Hybrid's small memory has. It measures better than a local fit; see `hybrid.ridge`."""

    framed: int

    def strangeness(self, log: SampleLog, inputs: np.ndarray) -> np.ndarray:
        """Return a positive number for each of the `inputs`, which is larger the stranger it is."""

    def own_strangeness(self, log: SampleLog, ids: np.ndarray, stop: int) -> np.ndarray:
        """Return that of each of the samples `ids`, among the others below `stop`."""


class _Calibration(NamedTuple):
    moment: tuple[int, ...]
    usual: np.ndarray  # the strangeness of samples, ascending
    by_regression: bool


_latest: weakref.WeakKeyDictionary[Any, _Calibration] = weakref.WeakKeyDictionary()  # by learner


def novelty(version: Version, inputs: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return how unlike the memory each input is, from 0 to 1.

    A learned input has 0. Any other has 1 while the memory lacks two different samples.

    Args:
        version: Of ACM's memory or Hybrid's.
        inputs: (n, dim) checked features.
        hashes: (n,) those of the inputs.
    """
    model: Any = getattr(version.learned.tuning, "model", None)
    _, usual, by_regression = _calibration(
        version, model if isinstance(model, Regression) else None
    )
    shares, everything = np.ones(len(inputs)), np.full(len(inputs), len(version.log))
    for start in range(0, len(inputs) if len(usual) else 0, _MOST_QUERIES):
        rows = slice(start, start + _MOST_QUERIES)
        if by_regression:
            strangeness = model.strangeness(version.log, inputs[rows])
        else:
            queries = version.learner.ask(version.learned, inputs[rows], _NEIGHBOURS)
            strangeness = _left_over(version.log, queries.vectors, queries.found.ids)
        shares[rows] = _share_below(usual, strangeness)
    return np.where(version.learner.memory.newest_copy(hashes, everything) < 0, shares, 0)


def _share_below(usual: np.ndarray, strangeness: np.ndarray) -> np.ndarray:
    """Interpolate between ranks, and approach 1 past the last, so that no two queries tie."""
    ranks = np.interp(strangeness, np.append(0, usual), np.arange(len(usual) + 1))
    beyond = 1 - usual[-1] / np.maximum(strangeness, usual[-1])
    return (ranks + beyond) / (len(usual) + 1)


def _calibration(version: Version, model: Regression | None) -> _Calibration:
    """Measure the memory's samples at each eighth of its growth, and after any other change."""
    log = version.log
    stop = block_around(len(log), _LONGEST_PERIOD, smallest=1).start
    changes = len(log.forgotten), len(log.extent.relabelled), model.framed if model else 0
    known = _latest.get(version.learner)
    if known and known.moment == (stop, *changes):
        return known
    if len(living := log.living(0, stop)) < 2:
        living = log.living(0, stop := len(log))
    # A regression cannot leave out a sample's copies, so it takes those that have none.
    single = living[:0]
    if model:
        _, firsts, copies = np.unique(log.hashes[living], True, return_counts=True)
        single = living[np.sort(firsts[copies == 1])]
    if model and (by_regression := len(single) > max(len(living) // 2, 1)):
        ids = single[evenly_spaced(len(single), _MEASURED)]
        usual = model.own_strangeness(log, ids, stop)
    else:
        ids, by_regression = living[evenly_spaced(len(living), _MEASURED)], False
        usual = _own_left_over(version, ids, stop) if len(ids) else np.empty(0)
    usual = np.sort(np.maximum(usual, 1e-12))
    _latest[version.learner] = known = _Calibration((stop, *changes), usual, by_regression)
    return known


def _own_left_over(version: Version, ids: np.ndarray, stop: int) -> np.ndarray:
    """Measure samples against the others below `stop` that are not their copies."""
    log, vectors = version.log, version.log.vectors[ids].astype(np.float32)
    found = version.learner.memory.search(vectors, _NEIGHBOURS + 1, np.full(len(ids), stop)).ids
    others = np.where(log.hashes[found] == log.hashes[ids, None], -1, found)
    return _left_over(log, vectors, others)[(others >= 0).any(axis=1)]


def _left_over(log: SampleLog, vectors: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    return local_fit(vectors, log.vectors[neighbours], neighbours >= 0)[1]
