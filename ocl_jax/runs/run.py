"""One method on one stream, from the config to the summary. The same call again resumes."""

import dataclasses
import functools
from typing import Any

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.errors import InputError
from data_pipelines.stream import Dataset
from ocl_jax.evaluation import loop
from ocl_jax.evaluation.scenarios import Scenario, with_given_pretrain
from ocl_jax.evaluation.streams import RevealedStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import Learner, Task
from ocl_jax.learners.knn.store import store_of
from ocl_jax.models.backbone import Backbone
from ocl_jax.models.pretrained import as_cached, has_configs, local_weights
from ocl_jax.runs import accelerator, plan, protocols
from ocl_jax.runs.course import Course
from ocl_jax.runs.features import inputs
from ocl_jax.runs.outputs import mistakes, tensorboard
from ocl_jax.runs.outputs.summary import summarise
from ocl_jax.runs.records import fingerprint, own_learners
from ocl_jax.runs.records.journal import Journal, SafePoints
from ocl_jax.runs.records.workdir import Setup, Workdir
from ocl_jax.storage import files, hosts, interrupts, mirror
from ocl_jax.storage.lock import WriterLock
from ocl_jax.storage.plain import State


def run_without_report(
    config: ConfigDict, learner: Learner | None = None, dataset: Dataset | None = None
) -> dict[str, Any]:
    """Run, or resume, and return the summary.

    Args:
        config: comes from `complete`.
        learner: a new learner to use instead of the config's `method`.
        dataset: stands in for what the config's `data` names.
    """
    if learner is not None:
        if not isinstance(learner, Learner):
            raise InputError("learner must be an instance of a subclass of ocl_jax.Learner.")
        config.method = f"{type(learner).__module__}:{type(learner).__qualname__}"
    accelerator.set_determinism(config.deterministic)  # before a user's module can start JAX
    registry.find(config.method)
    if config.tensorboard:
        tensorboard.writer_class()  # a missing package is refused now, not at the end
    workdir = interrupts.watched(lambda: Workdir(config.workdir))
    dataset = dataset or interrupts.watched(lambda: plan.load_dataset(config))
    kind, given = type(learner), Scenario.of(config).given_labels(dataset)
    assemble = functools.partial(_assemble, config, dataset, given, learner, workdir.begun_setup())
    learner, backbone, setup = interrupts.watched(assemble)
    dataset = with_given_pretrain(dataset, given)
    accelerator.cache_compilations()

    with WriterLock(workdir.path):
        workdir.refuse_to_overwrite()
        state = workdir.newest_state()
        hosts.wait_for_all()  # none writes until all have looked
        if state:
            if "progress" not in state:
                raise InputError(f"{workdir.path} holds a saved memory. Choose another --workdir.")
            setup = _resumed(workdir, setup, kind)
        else:
            files.write_json(workdir.config, vars(setup))
            mirror.publish(workdir.path)  # a store that refuses is found before the extraction
        workdir.checkpoints.revoke_passed_over()
        for note in dataset.notes:
            logging.info("%s", note)
        journal = Journal(workdir, state, list(dataset.classes))
        progress = journal.progress
        prepared = inputs.prepare(
            config, setup.resolved, dataset, learner, backbone, workdir, progress if state else None
        )
        progress.seconds["backbone"] += prepared.backbone_seconds
        progress.seconds["embedder"] += prepared.embedder_seconds
        course = Course.of(config, prepared, given, setup.resolved["shift"], learner.label_lag)
        past = RevealedStream(course.labelled)
        task = Task(
            classes=dataset.classes,
            input_shape=prepared.sample_shape(),
            stream=past,
            shift=course.labelled.horizon,
            seed=config.seed,
            directory=workdir.learner,
            embedder=prepared.embedder,
            boundaries=course.boundaries,
        )
        learner.start(task)
        if state:
            past.reveal(course.revealed_by(progress.position, learner))
            _restore(learner, state["learner"])
        else:
            journal.checkpoint(learner)
        return _finish(config, setup, learner, prepared, course, journal, past)


def _assemble(
    config: ConfigDict,
    dataset: Dataset,
    given: np.ndarray,
    learner: Learner | None,
    begun: Setup | None,
) -> tuple[Learner, Backbone | None, Setup]:
    """Make the run's parts, and describe them. Nothing is written, so a mistake leaves no trace."""
    if begun and config.preprocessing.crop == "auto":  # a run keeps the crop that it began with
        config.preprocessing.crop = begun.config["preprocessing"]["crop"]
    settings, resolved = config.to_dict(), plan.resolve(config, dataset, given)
    if begun and config.metric == "auto":
        resolved["metric"] = begun.resolved.get("metric", "cosine")
    name = config.backbone
    if begun and not begun.has_backbone_configs:
        config.backbone = as_cached(name)
    arguments = {} if learner is None else own_learners.arguments_of(learner)
    source = own_learners.source_of(config.method, learner)
    if learner is None:
        used = config.to_dict()
        learner = registry.build(config.method, {**used, **resolved, "config": used})
    elif learner.wants_scaler and config.scale:
        learner = registry.behind_scaler(learner)
    plan.check_fit(config, dataset, learner)
    if config.capacity and "replay" in registry.find(config.method).sections:
        logging.warning("--capacity is for acm and hybrid. A replay buffer has replay.capacity.")
    if config.remember == "all" and store_of(learner) is None:
        raise InputError(f"--remember=all needs a method with a memory, not {config.method}.")
    precision = begun.precision if begun and config.precision == "auto" else config.precision
    backbone = inputs.choose_backbone(config, dataset, learner, precision)
    if backbone and (weights := local_weights(name)):
        settings["backbone"] = str(weights)  # a classifier may be opened from anywhere
    resolved |= {
        "backbone": backbone and backbone.fingerprint,
        "precision": backbone.precision if backbone else "float32",
        "trained_backbone": inputs.trained_backbone(name, learner),
        "backbone_configs": has_configs(name),
        "feature_names": list(getattr(dataset.inputs, "columns", None) or ()),
        "source": source,
        "arguments": arguments,
    }
    return learner, backbone, Setup(settings, fingerprint.of_data(dataset), resolved)


def _resumed(workdir: Workdir, given: Setup, kind: type) -> Setup:
    """Refuse whatever would alter the stored run's results, and keep what it resolved."""
    stored = workdir.read_setup()
    workdir.check_config(stored, given.config)
    workdir.check_inputs(stored, given)
    workdir.refuse_changes("config", own_learners.changes(stored.resolved, given.resolved, kind))
    return dataclasses.replace(given, resolved=stored.resolved)


def _restore(learner: Learner, state: State) -> None:
    """A large memory takes minutes to read. One that spans the hosts must be read in step."""
    store = store_of(learner)
    if store is not None and store.read(lambda version: version.learner.memory.kind != "exact"):
        interrupts.watched(lambda: learner.restore(state))
    else:
        with interrupts.abandonable():
            learner.restore(state)


def _finish(
    config: ConfigDict,
    setup: Setup,
    learner: Learner,
    prepared: inputs.Inputs,
    course: Course,
    journal: Journal,
    past: RevealedStream,
) -> dict[str, Any]:
    workdir, progress = journal.workdir, journal.progress
    save = functools.partial(journal.checkpoint, learner)
    with interrupts.deferred():
        safe_point = SafePoints(save, config.checkpoint.every_seconds)
        protocol = protocols.Protocol(config, learner, course, journal, safe_point, past.reveal)
        _check_limit(protocol.stop(), journal)
        if progress.remembered_all:  # which cannot be undone
            setup.config["remember"] = "all"
        files.write_json(workdir.config, vars(setup))
        has_more_to_remember = config.remember == "all" and not progress.remembered_all
        if progress.position < protocol.stop() or not progress.summary:
            if progress.position:
                logging.info("Resuming at sample %d.", progress.position)
            protocol.advance()
            records = protocol.score_test(np.arange(len(course.test)))
            files.write_arrays(workdir.test, {"records": records})
            shown = mistakes.collect(learner, course, journal.records.rows)
            files.write_json(workdir.mistakes, {"mistakes": shown})
            progress.summary = summarise(setup, learner, prepared, course, journal, records)
            save()
        elif not has_more_to_remember:
            logging.warning(
                "The run in %s had already finished, so nothing was run: these are its stored "
                "results. Use a new --workdir to run it again.",
                workdir.path,
            )
        files.write_json(workdir.summary, progress.summary)
        if has_more_to_remember:
            if 0 < config.limit < len(course.train.dataset.splits["train"]):
                logging.warning("--remember=all waits until the whole stream has been run.")
            else:
                _remember_the_rest(learner, prepared, journal)
                save()
    if config.tensorboard and hosts.is_writer():
        tensorboard.write(workdir.path, journal.lines())
    mirror.publish(workdir.path)
    return progress.summary


def _check_limit(stop: int, journal: Journal) -> None:
    progress, path = journal.progress, journal.workdir.path
    if stop < progress.position:
        raise InputError(
            f"The run in {path} has done {progress.position} samples, more than the limit of "
            f"{stop}. Raise --limit, or use a new --workdir."
        )
    if stop > progress.position and progress.taught:
        raise InputError(
            f"The memory in {path} was changed by learn or forget after sample "
            f"{progress.position}, so its stream cannot go on. Use a new --workdir."
        )


def _remember_the_rest(learner: Learner, prepared: inputs.Inputs, journal: Journal) -> None:
    store = store_of(learner)
    assert store is not None
    next_id = store.read(lambda version: len(version.log))
    for stream in (prepared.streams["pretrain"], prepared.streams["test"]):
        for block in loop.read_blocks(stream, np.arange(len(stream)), 1024):
            journal.names.put(next_id, stream.names(block.positions))
            learner.observe(block)
            next_id += len(block)
            interrupts.stop_if_requested()  # the last checkpoint stands, and this starts again
    journal.progress.remembered_all = journal.progress.taught = True
