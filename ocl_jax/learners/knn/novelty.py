"""Novelty: the share of a memory's own samples whose novelty score is below a query's.

The score is what is left of a query after fitting it from its neighbours, unless the ranker has a
better model. A stored sample is scored with itself left out, as a query would be. So about 5% of
known things have a novelty above 0.95, whatever the features' scale.
"""

from typing import NamedTuple

import numpy as np

from data_pipelines.diagnostics.outliers import evenly_spaced
from ocl_jax.learners.knn.local_fit import local_fit
from ocl_jax.learners.knn.ranker import NoveltyModel, Queries
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.settings import block_around

NEIGHBOURS = 16  # that each query must come with
_CALIBRATING_SAMPLES = 512
_MOST_QUERIES = 512  # at a time
_LONGEST_PERIOD = 2**16  # between calibrations
_SAMPLES_PER_CHANGE = 128  # a smaller share of changed samples hardly moves a rank


class _Calibration(NamedTuple):
    moment: tuple[int, bool]  # the samples that it is of, and whether there was a model
    changes: int  # forgettings and new labels, up to then
    scores: np.ndarray  # of stored samples, ascending
    uses_model: bool


class NoveltyScorer:
    """Scores the novelty of queries to one memory, and keeps the latest calibration."""

    def __init__(self) -> None:
        self._calibration: _Calibration | None = None

    def score(
        self, memory: Memory, model: NoveltyModel | None, queries: Queries, hashes: np.ndarray
    ) -> np.ndarray:
        """Return how unlike the memory each of the `queries` is, from 0 to 1.

        An input that was learned has 0. Any other has 1 until two different samples are stored.
        """
        calibration = self._calibrated(memory, model)
        inputs, novelty = queries.inputs, np.ones(len(hashes))
        assert inputs is not None
        if len(calibration.scores):
            for start in range(0, len(inputs), _MOST_QUERIES):
                rows = slice(start, start + _MOST_QUERIES)
                if model and calibration.uses_model:
                    scores = model.novelty_scores(memory.log, inputs[rows])
                else:
                    nearest = queries.found.ids[rows, :NEIGHBOURS]
                    scores = _residuals(memory.log, queries.vectors[rows], nearest)
                novelty[rows] = _share_below(calibration.scores, scores)
        return np.where(memory.find_copies(hashes) < 0, novelty, 0)

    def _calibrated(self, memory: Memory, model: NoveltyModel | None) -> _Calibration:
        """Score stored samples again at each eighth of growth, or once enough have changed."""
        log = memory.log
        stop = block_around(len(log), _LONGEST_PERIOD, smallest=1).start
        changes = len(log.forgotten) + len(log.position.relabelled)
        last = self._calibration
        moment, tolerated = (stop, model is not None), len(memory) // _SAMPLES_PER_CHANGE
        if last and last.moment == moment and abs(changes - last.changes) <= tolerated:
            return last
        if len(log.living(0, stop)) < 2:
            stop = len(log)
        scores, uses_model = _left_out_scores(memory, model, stop)
        ascending = np.sort(np.maximum(scores, 1e-12))
        self._calibration = _Calibration((stop, model is not None), changes, ascending, uses_model)
        return self._calibration


def _left_out_scores(
    memory: Memory, model: NoveltyModel | None, stop: int
) -> tuple[np.ndarray, bool]:
    """Return the scores of some samples below `stop`, and whether the `model` gave them."""
    log = memory.log
    living = log.living(0, stop)
    if model:
        # The model cannot leave out a sample's copies, so it takes samples that have none.
        _, firsts, copies = np.unique(log.hashes[living], return_index=True, return_counts=True)
        single = living[np.sort(firsts[copies == 1])]
        if len(single) > max(len(living) // 2, 1):
            ids = single[evenly_spaced(len(single), _CALIBRATING_SAMPLES)]
            return model.left_out_novelty_scores(log, ids, stop), True
    ids = living[evenly_spaced(len(living), _CALIBRATING_SAMPLES)]
    if not len(ids):
        return np.empty(0), False
    vectors = log.vectors[ids].astype(np.float32)
    others = memory.search_others(ids, vectors, NEIGHBOURS + 1, np.full(len(ids), stop)).ids
    return _residuals(log, vectors, others)[(others >= 0).any(axis=1)], False


def _residuals(log: SampleLog, vectors: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    _, residuals = local_fit(vectors, log.vectors[neighbours], neighbours >= 0)
    return residuals


def _share_below(calibration: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the share of `calibration` below each score.

    It interpolates between ranks, and approaches 1 past the last, so that no two queries tie.
    """
    ranks = np.interp(scores, np.append(0, calibration), np.arange(len(calibration) + 1))
    beyond = 1 - calibration[-1] / np.maximum(scores, calibration[-1])
    return (ranks + beyond) / (len(calibration) + 1)
