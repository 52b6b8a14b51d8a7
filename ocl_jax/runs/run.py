"""One method on one stream, from the config to the summary. The same call again resumes."""

import dataclasses
import functools
from typing import Any

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from data_pipelines.stream import Dataset, Features
from ocl_jax.config import as_stored, order_of
from ocl_jax.distributed import accelerator, hosts, interrupts
from ocl_jax.evaluation import loop
from ocl_jax.evaluation.scenarios import Scenario, with_given_pretrain
from ocl_jax.evaluation.streams import RevealedStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import Learner, State, Task
from ocl_jax.learners.knn.base import MemoryLearner
from ocl_jax.learners.replay.learner import ReplayLearner
from ocl_jax.models import pretrained
from ocl_jax.models.backbone import Backbone, NetworkBackbone
from ocl_jax.runs import inputs, mistakes, plan, protocols, tensorboard
from ocl_jax.runs.adapting import Adaptation, resetter
from ocl_jax.runs.run_streams import RunStreams
from ocl_jax.runs.summary import summarise
from ocl_jax.storage import files, mirror
from ocl_jax.storage.lock import WriterLock
from ocl_jax.workdir import fingerprint, user_code
from ocl_jax.workdir.journal import Journal
from ocl_jax.workdir.setup import Resolved, Setup
from ocl_jax.workdir.workdir import Workdir


def run_method(
    config: ConfigDict, own_learner: Learner | None = None, dataset: Dataset | None = None
) -> dict[str, Any]:
    """Run or resume, and return the summary. `ocl_jax.run` adds the report.

    Args:
        config: Comes from `complete`.
        own_learner: A new learner to use instead of the config's `method`.
        dataset: What the config's `data` names, if that has been read already.
    """
    # 1. Check the request and make the parts. Nothing is written, so a mistake leaves no trace.
    _check_request(config, own_learner)
    workdir = interrupts.watched(lambda: Workdir.open(config.workdir))
    stored = workdir.stored_setup()
    config.dataset.order = order_of(config)
    plan.keep_stored_choices(config, stored)
    dataset = dataset or interrupts.watched(lambda: plan.load_dataset(config, stored))
    given_labels = Scenario.of(config).given_labels(dataset)
    assemble = functools.partial(_assemble, config, dataset, given_labels, own_learner, stored)
    learner, backbone, setup = interrupts.watched(assemble)
    dataset = with_given_pretrain(dataset, given_labels)
    accelerator.cache_compilations()

    with WriterLock(workdir.path):
        # 2. Begin the work directory, or make sure that it holds this very run.
        setup, checkpoint = _begin_or_resume(workdir, setup, type(own_learner))
        for note in dataset.notes:
            logging.info("%s", note)
        journal = Journal(workdir, checkpoint, list(dataset.classes))
        progress = journal.progress

        # 3. Extract the features, and fit the embedder.
        resumed = progress if checkpoint else None
        fed = inputs.prepare(config, setup.resolved, dataset, learner, backbone, workdir, resumed)
        progress.seconds["backbone"] += fed.backbone_seconds
        progress.seconds["embedder"] += fed.embedder_seconds
        streams = RunStreams.of(config, fed, given_labels, setup.resolved.shift, learner.label_lag)

        # 4. Start the learner, and bring it to the last checkpoint.
        past, progress.length = RevealedStream(streams.labelled), len(streams.labelled.labels)

        def start_learner() -> None:
            task = Task(
                classes=dataset.classes,
                input_shape=fed.sample_shape(),
                stream=past,
                shift=streams.labelled.horizon,
                seed=config.seed,
                directory=workdir.memory,
                embedder=fed.embedder,
                boundaries=streams.boundaries,
                needs_scaler=setup.resolved.scale,
            )
            learner.start(task)

        adaptation = None
        if plan.adapts(config, learner):
            assert isinstance(backbone, NetworkBackbone)
            reset = resetter(learner if own_learner is None else own_learner)
            adaptation = Adaptation(config, setup, backbone, fed, start_learner, reset)
            progress.is_adapting |= not checkpoint
        if not progress.is_adapting:  # else the next stage starts it
            start_learner()
            if checkpoint:
                past.reveal(streams.revealed_by(progress.position, learner))
                _restore(learner, checkpoint["learner"])
            else:
                journal.checkpoint(learner)

        # 5. Go through the stream, and score the test split.
        return _finish(config, setup, learner, fed, streams, journal, past, adaptation)


def _check_request(config: ConfigDict, own_learner: Learner | None) -> None:
    if own_learner is not None:
        if not isinstance(own_learner, Learner):
            raise InputError("learner must be an instance of a subclass of ocl_jax.Learner.")
        config.method = user_code.method_name(own_learner)
    if isinstance(own_learner, MemoryLearner):  # its inputs are prepared as they are for its name
        own = own_learner.arguments()
        config.update({key: own[key] for key in ("scale", "metric") if own[key] != "auto"})
    accelerator.set_determinism(config.deterministic)  # before a user's module can start JAX
    registry.find(config.method)
    if config.tensorboard:
        tensorboard.writer_class()  # a missing package is refused now, not at the end


def make_learner(config: dict[str, Any], resolved: Resolved, own: Learner | None) -> Learner:
    """Return the new learner of a run of `config`: its method's, or else its `own`."""
    if own is not None:
        return registry.behind_scaler(own, config["scale"]) if own.wants_scaler else own
    keys = ("data_kind", "metric", "blind_windows", "backbone_configs")
    known = {key: getattr(resolved, key) for key in keys}
    return registry.build(config["method"], {**config, **known, "config": config})


def _assemble(
    config: ConfigDict,
    dataset: Dataset,
    given_labels: np.ndarray,
    own_learner: Learner | None,
    stored: Setup | None,
) -> tuple[Learner, Backbone | None, Setup]:
    """Make the learner and the backbone, and the setup that describes them."""
    if isinstance(own_learner, ReplayLearner) and own_learner.settings.stream == "unlimited":
        budget = own_learner.settings  # with none of its own, it gets the run's
        budget.stream, budget.speed = config.replay.stream, config.replay.speed
    resolved = plan.resolve(config, dataset, given_labels)
    with_configs = stored.began_with_configs() if stored else True
    resolved = dataclasses.replace(
        resolved,
        metric=stored.resolved.metric if stored and config.metric == "auto" else resolved.metric,
        backbone_configs=with_configs,
        source=user_code.source_of(config.method, own_learner),
        arguments={} if own_learner is None else user_code.arguments_of(own_learner),
    )
    settings = as_stored(config)
    learner = make_learner(settings, resolved, own_learner)
    plan.check_fit(config, dataset, learner)
    if config.capacity and "replay" in registry.find(config.method).sections:
        logging.warning("--capacity is for acm and hybrid. A replay buffer has replay.capacity.")
    if config.remember == "all" and not isinstance(learner, MemoryLearner):
        raise InputError(f"--remember=all needs a method with a memory, not {config.method}.")

    precision = config.precision
    if stored and precision == "auto":
        precision = stored.resolved.precision
    backbone = inputs.choose_backbone(config, dataset, learner, precision, with_configs)
    settings = settings | {"data": str(config.data), "cache_dir": urls.lasting(config.cache_dir)}
    if backbone:
        trained = inputs.trained_backbone(config.backbone, learner)
        resolved = resolved.with_backbone(config.backbone, backbone)
        resolved = dataclasses.replace(resolved, trained_backbone=trained)
        settings["backbone"] = pretrained.lasting_name(config.backbone)
    elif isinstance(dataset.inputs, Features):
        settings["backbone"] = dataset.inputs.origin.backbone if dataset.inputs.origin else ""
    if stored:
        resolved = dataclasses.replace(resolved, backbone_configs=with_configs)
    return learner, backbone, Setup(settings, fingerprint.of_data(dataset), resolved)


def _begin_or_resume(
    workdir: Workdir, given: Setup, learner_class: type
) -> tuple[Setup, State | None]:
    """Return the setup to go on with, and the checkpoint to resume from if there is one."""
    workdir.refuse_to_overwrite()
    checkpoint = workdir.newest_state()
    hosts.wait_for_all()  # none writes until all have looked
    if checkpoint is None:
        if hosts.is_writer():
            given.write(workdir.config)
        mirror.publish(workdir.path)  # a store that refuses is found before the extraction
        return given, None
    if "progress" not in checkpoint:
        raise InputError(f"{workdir.path} holds a saved memory. Choose another --workdir.")
    stored = workdir.read_setup()
    fingerprint.refuse_changes(workdir.path, stored, given, learner_class)
    workdir.checkpoints.revoke_passed_over()
    with_configs = given.resolved.backbone_configs  # now known, even if it was not stored
    resolved = dataclasses.replace(stored.resolved, backbone_configs=with_configs)
    return dataclasses.replace(given, resolved=resolved), checkpoint


def _restore(learner: Learner, state: State) -> None:
    """Restore the learner, and let a signal stop that: a large memory takes minutes to read."""
    if isinstance(learner, MemoryLearner) and learner.store.options.memory != "exact":
        interrupts.watched(lambda: learner.restore(state))
    else:  # it may span the hosts, which must then read it in step
        with interrupts.abandonable():
            learner.restore(state)


def _finish(
    config: ConfigDict,
    setup: Setup,
    learner: Learner,
    fed: inputs.Inputs,
    streams: RunStreams,
    journal: Journal,
    past: RevealedStream,
    adaptation: Adaptation | None,
) -> dict[str, Any]:
    """Do whatever is left of the run, and return its summary."""
    workdir, progress = journal.workdir, journal.progress
    save = functools.partial(journal.checkpoint, learner)
    with interrupts.deferred():
        safe_point = interrupts.SafePoints(save, config.checkpoint.every_seconds)
        protocol = protocols.Protocol(config, learner, streams, journal, safe_point, past.reveal)
        _check_limit(protocol.stop(), journal)
        if progress.remembered_all:  # which cannot be undone
            setup.config["remember"] = "all"
        if hosts.is_writer():
            setup.write(workdir.config)

        has_more_to_remember = config.remember == "all" and not progress.remembered_all
        if progress.position < protocol.stop() or not progress.summary:
            if progress.position:
                logging.info("Resuming at sample %d.", progress.position)
            if adaptation:
                adaptation.advance(protocol)
            else:
                protocol.advance(protocol.stop())
            test = protocol.score_test(np.arange(len(streams.test)))
            shown = mistakes.collect(learner, streams, journal.records.rows)
            if hosts.is_writer():
                tasks = {"tasks": streams.tasks.of_test} if streams.tasks else {}
                files.write_arrays(workdir.test, {"records": test, **fed.about_test(), **tasks})
                files.write_json(workdir.mistakes, {"mistakes": shown})
            progress.summary = summarise(setup, learner, fed, streams, journal, test)
            save()
        elif not has_more_to_remember:
            logging.warning(
                "The run in %s had already finished, so nothing was run: these are its stored "
                "results. Use a new --workdir to run it again.",
                workdir.path,
            )
        if hosts.is_writer():
            files.write_json(workdir.summary, progress.summary)

        if has_more_to_remember and 0 < config.limit < len(streams.train.dataset.splits["train"]):
            logging.warning("--remember=all waits until the whole stream has been run.")
        elif has_more_to_remember:
            _remember_the_rest(learner, fed, journal)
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


def _remember_the_rest(learner: Learner, fed: inputs.Inputs, journal: Journal) -> None:
    """Add the other splits to the memory, once the run has been scored."""
    assert isinstance(learner, MemoryLearner)
    with learner.store.reading() as snapshot:
        next_id = len(snapshot.log)
    for stream in (each for split, each in fed.streams.items() if split != "train"):
        for block in loop.read_blocks(stream, np.arange(len(stream)), 1024):
            journal.paths.put(next_id, stream.names(block.positions))
            learner.observe(block)
            next_id += len(block)
            interrupts.stop_if_requested()  # the last checkpoint stands, and this starts again
    journal.progress.remembered_all = True
    journal.progress.taught = True
