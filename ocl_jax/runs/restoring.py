"""A finished run's learner, restored without running anything."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from data_pipelines.base.errors import InputError
from ocl_jax.config import complete
from ocl_jax.evaluation.scenarios import LabelledStream, Scenario, with_given_pretrain
from ocl_jax.features.embedder import Embedder
from ocl_jax.learners import registry
from ocl_jax.learners.base import Block, Learner, Task
from ocl_jax.runs import inputs, plan
from ocl_jax.runs.results import Results
from ocl_jax.runs.run import make_learner
from ocl_jax.runs.run_streams import RunStreams
from ocl_jax.workdir import fingerprint, user_code


def restored_learner(
    results: Results, embedder: Embedder | None, own: Learner | str | None, data: Any
) -> Learner:
    """Return the learner as the run left it.

    Args:
        results: The run's.
        embedder: The run's, unless the learner takes images.
        own: As the `learner` of `load_learner`.
        data: As in `load_learner`.
    """
    config, resolved, progress = results.config, results.resolved, results.journal.progress
    _refuse_other_code(results, own)
    learner = make_learner(config, resolved, None if isinstance(own, str) else own)
    if embedder:
        shape: tuple[int, ...] = (embedder.width,)
    else:
        prepare = inputs.picture_preparation(config, resolved, learner)
        shape = prepare(Image.new("RGB", (32, 32))).shape
    load = functools.cache(lambda: _labelled_stream(results, learner, data))
    task = Task(
        classes=results.classes,
        input_shape=shape,
        stream=_StreamOnDemand(load, progress.length),
        shift=Scenario.of(config).horizon(resolved.shift),
        seed=config["seed"],
        directory=results.workdir.memory,
        embedder=embedder,
        boundaries=results.summary["task_ends"] or (),
        needs_scaler=resolved.scale,
    )
    learner.start(task)
    learner.restore(results.workdir.read_state()["learner"])
    return learner


def _refuse_other_code(results: Results, own: Learner | str | None) -> None:
    """Opening a work directory must run no code that it names, so the caller names a user's own."""
    method, path = results.config["method"], results.workdir.path
    if method in registry.METHODS and (inner := registry.find(method).inner):
        method = inner(results.config)
    given = user_code.method_name(own) if isinstance(own, Learner) else own
    if given != method and (given is not None or method not in registry.METHODS):
        raise InputError(
            f"The run in {path} used {method}. Give load_learner that name, or a new object like "
            "the one that the run was given. For `predict`, add --method with that name."
        )


class _StreamOnDemand:
    """The run's stream, and its own `labels`. Few learners ask for more than its length."""

    def __init__(self, load: Callable[[], LabelledStream], length: int) -> None:
        self._load, self._length, self.labels = load, length, self

    def __len__(self) -> int:
        return self._length or len(self._load().labels)

    def __getitem__(self, index: Any) -> Any:
        return self._load().labels[index]

    def read(self, positions: np.ndarray) -> Block:
        return self._load().read(positions)

    def read_unlabelled(self, positions: np.ndarray) -> Block:
        return self.read(positions).unlabelled()


def _labelled_stream(results: Results, learner: Learner, data: Any) -> LabelledStream:
    setup, workdir = results.workdir.read_setup(), results.workdir
    config, resolved = (
        complete(setup.config | ({} if data is None else {"data": data})),
        setup.resolved,
    )
    try:
        dataset = plan.load_dataset(config, setup)
        if differences := fingerprint.data_differences(setup.data, fingerprint.of_data(dataset)):
            raise InputError(f"It is not the same: {differences[0]}.")
    except InputError as error:
        raise InputError(
            f"{config.method} needs the data of the run in {workdir.path} to be restored. Go to "
            f"the folder where the run began, or give load_learner the data. {error}"
        ) from None
    given = Scenario.of(config).given_labels(dataset)
    with_configs = setup.began_with_configs()
    backbone = inputs.choose_backbone(config, dataset, learner, resolved.precision, with_configs)
    dataset, progress = with_given_pretrain(dataset, given), results.journal.progress
    fed = inputs.prepare(config, resolved, dataset, learner, backbone, workdir, progress)
    return RunStreams.of(config, fed, given, resolved.shift, learner.label_lag).labelled
