"""`load_learner`: any method's finished run, as something to predict with."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.load import load_unlabelled
from data_pipelines.stream import Features
from ocl_jax.classifier import creation, pictures
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.config import data_options
from ocl_jax.features.extraction import why_broken
from ocl_jax.learners.base import NONE, Block, Learner, Ranking
from ocl_jax.runs.inputs import picture_preparation
from ocl_jax.runs.restoring import restored_learner
from ocl_jax.runs.results import Results

_BLOCK = 256


class TrainedLearner:
    """A run's learner, behind the backbone, the embedder and the scaler that it learned behind.

    Attributes:
        learner: The `Learner` itself.
        classes: The labels that a ranking's codes stand for.
        takes_images: Whether its inputs are pictures, and not rows of features.
    """

    def __init__(self, results: Results, own: Learner | str | None, data: Any) -> None:
        self._results = results
        setup = results.workdir.read_setup()
        self._rendering = setup.rendering
        self.classes = results.classes
        self.takes_images = results.resolved.data_kind == "images"
        # A learner that trains on the pictures themselves has no embedder.
        self._encoder = Encoder.read(results.workdir) if results.workdir.embedder.exists() else None
        if kind := creation.LEARNERS.get(creation.method_of(setup)):
            memory = kind.load(results.workdir.path, read_only=True)
            with memory.store.reading() as snapshot:  # it may have been taught since
                self.learner, self.classes = memory, list(snapshot.vocabulary.names)
        else:
            embedder = self._encoder.embedder if self._encoder else None
            self.learner = restored_learner(results, embedder, own, data)

    def predict(self, inputs: Any) -> np.ndarray:
        """Return a label for each of the `inputs`, as the run did for its test split.

        They are pictures, in any form that a `Classifier` or a run takes, or else rows of features.
        """
        codes = self.rank(inputs).classes[:, 0]
        return np.array(self.classes if (codes != NONE).all() else [*self.classes, None])[codes]

    def rank(self, inputs: Any) -> Ranking:
        """Return the best classes of each of the `inputs`, with their scores."""
        return Ranking.join([self.learner.score(block, None) for block in self._blocks(inputs)])

    def predict_dataset(self, config: ConfigDict) -> Iterator[tuple[str | int, Any, float | None]]:
        """Yield the path or number, the label and the score of each row of the data of `config`."""
        table = self._results.resolved.table
        source, rows = load_unlabelled(config.data, data_options(config), **table)
        if isinstance(source, Features) == self.takes_images:
            kind = self._results.resolved.data_kind
            raise InputError(f"The run was on {kind}. Give it {kind}.")
        for part in np.split(rows, range(_BLOCK, len(rows), _BLOCK)):
            if isinstance(source, Features):
                yield from zip(part.tolist(), *self.best(source.read(part)), strict=True)
                continue
            source.rendering = self._rendering
            causes = [why_broken(source, row) for row in part.tolist()]
            whole = [source.read(row) for row, cause in zip(part, causes, strict=True) if not cause]
            answers = zip(*self.best(whole), strict=True)
            for name, cause in zip(source.names(part), causes, strict=True):
                if cause:
                    logging.warning("Skipped: %s", cause)
                label, score = (None, None) if cause else next(answers)
                yield name, label, score

    def best(self, inputs: Any) -> tuple[list[Any], list[float]]:
        """Return the label of each of the `inputs`, and its score."""
        ranking, names = self.rank(inputs), [*self.classes, None]
        return [names[code] for code in ranking.classes[:, 0]], ranking.scores[:, 0].tolist()

    def _blocks(self, given: Any) -> Iterator[Block]:
        if self.takes_images and getattr(given, "ndim", 0) == 3 and given.shape[2] > 4:
            given = list(given)  # grey pictures, as a run's data may hold them
        if self._encoder:
            inputs, hashes, *_ = self._encoder(given)
            for start in range(0, len(inputs), _BLOCK):
                yield _queries(inputs[start : start + _BLOCK], hashes[start : start + _BLOCK])
            return
        prepare = picture_preparation(self._results.config, self._results.resolved, self.learner)
        listed, paths = pictures.listed(given)
        named = list(zip(paths, listed, strict=True))
        for start in range(0, len(named), _BLOCK):
            yield _queries(
                *pictures.prepared(named[start : start + _BLOCK], prepare, self._rendering)
            )


def _queries(inputs: np.ndarray, hashes: np.ndarray) -> Block:
    return Block(inputs, np.full(len(inputs), NONE, np.int32), hashes, np.full(len(inputs), NONE))


def load_learner(
    workdir: str | os.PathLike[str], learner: Learner | str | None = None, data: Any = None
) -> TrainedLearner:
    """Return the learner of a finished run, ready to predict. The directory is never changed.

    Args:
        workdir: The run's.
        learner: For a method of your own: its `module:name`, or a new object like the one that the
            run was given. Code is never imported on a work directory's word alone.
        data: The run's data, if it was arrays or has moved. `arf` and `emt` learn it again; other
            methods need it only if a limit stopped them within a batch.

    Raises:
        InputError: The run is not finished, or needs its `learner` or `data`.

    Examples:
        >>> import tempfile, ocl_jax
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     data = [[0.0, 1.0], [1.0, 0.0]] * 10, ["cat", "dog"] * 10
        ...     _ = ocl_jax.run({"data": data, "method": "ncm", "workdir": folder})
        ...     load_learner(folder).predict([[0.1, 0.9]]).tolist()
        ['cat']
    """
    results = Results(os.fspath(workdir))
    results.require_finished()
    return TrainedLearner(results, learner, data)
