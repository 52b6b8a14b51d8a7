"""A run whose backbone adapts. Its stream is cut into stages, each behind an adapter of its own.

At the start of a stage the adapter is trained, the embedder is fitted anew, and the learner starts
afresh and is taught the past again. A checkpoint with no learner comes first, so a run that is
killed anywhere in between never mixes the files of two stages.
"""

import copy
import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from data_pipelines.stream import Images
from ocl_jax.distributed import hosts
from ocl_jax.features import feature_cache
from ocl_jax.features.adaptation.settings import AdaptationSettings
from ocl_jax.features.adaptation.training import Training
from ocl_jax.features.decoding import Decoder
from ocl_jax.features.extraction import CachedFeatures
from ocl_jax.learners.base import NUMBER_BYTES, Cost, Learner, reported
from ocl_jax.models.adapters import Adapter
from ocl_jax.models.backbone import NetworkBackbone
from ocl_jax.runs import costs, inputs
from ocl_jax.runs.protocols import Protocol
from ocl_jax.runs.run_streams import RunStreams
from ocl_jax.workdir.setup import Setup


class Stage(NamedTuple):
    """A part of the stream that is predicted behind one adapter."""

    position: int  # where it begins
    labels: int  # of the stream's, how many its adapter may learn from, beside the pretrain split


def stages(config: ConfigDict, streams: RunStreams, pretrain: int) -> list[Stage]:
    """Return a run's stages. They follow from the number of `pretrain` rows, and from no label."""
    if config.adapt == "first" and pretrain:
        return [Stage(0, 0)]
    if config.protocol == "incremental":  # a step is scored only after it is learned
        found = [Stage(0, streams.boundaries[0])]
        for start, stop in zip(streams.boundaries, streams.boundaries[1:], strict=False):
            if config.adapt == "doubling" and pretrain + stop >= 2 * (pretrain + found[-1].labels):
                found.append(Stage(start, stop))
        return found
    arrivals = streams.labelled.arrivals
    counts = list(streams.boundaries[:1])
    if config.adapt == "doubling":
        totals = max(2 * pretrain, config.adaptation.start) * 2 ** np.arange(32)
        counts = [count for count in (totals - pretrain).tolist() if count <= len(arrivals.labels)]
    later = (Stage(int(arrivals.sources(count - 1)) + 1 + arrivals.lag, count) for count in counts)
    return [Stage(0, 0), *later]


def resetter(learner: Learner) -> Callable[[], None]:
    """Return what puts `learner` back as it is now. It stays the object that its caller holds."""
    try:
        as_made = copy.deepcopy(vars(learner))
    except TypeError as error:
        raise InputError(
            f"--adapt starts the learner afresh, so a new one must allow copy.deepcopy: {error}. "
            "Make such attributes in its `start`."
        ) from None
    return lambda: setattr(learner, "__dict__", copy.deepcopy(as_made))


@dataclasses.dataclass
class Adaptation:
    """Takes a run from stage to stage.

    Args:
        config: The run's.
        setup: The content of its config.json.
        backbone: Frozen.
        fed: What the learner is fed, which each stage changes.
        start_learner: Makes the learner one that knows nothing, of the inputs as they are now.
        reset_learner: Puts it back as it was made, since its `start` may count on that.
    """

    config: ConfigDict
    setup: Setup
    backbone: NetworkBackbone
    fed: inputs.Inputs
    start_learner: Callable[[], None]
    reset_learner: Callable[[], None]

    def advance(self, protocol: Protocol) -> None:
        """Do `protocol.advance`, adapting on the way, and embed the test split."""
        progress, stop = protocol.journal.progress, protocol.stop()
        planned = stages(self.config, protocol.streams, len(self.fed.streams["pretrain"]))
        for stage in planned[len(progress.adaptations) :]:
            if not progress.is_adapting:
                if stage.position >= stop:
                    break
                self._play(protocol, stage.position)
                self._leave_stage(protocol)
            self._enter_stage(protocol, stage)
        self._play(protocol, stop)
        self._embed(protocol, self.fed.streams["test"].rows)
        if not any(each["photos"] for each in progress.adaptations):
            logging.warning(
                "The backbone has stayed frozen. Adapting needs two classes in the pretrain split "
                "or the first step; or, with doubling, adaptation.start labelled photos."
            )

    def _play(self, protocol: Protocol, stop: int) -> None:
        self._embed(protocol, protocol.streams.train.rows[: stop + protocol.streams.shift])
        protocol.relearn()
        protocol.advance(stop)

    def _embed(self, protocol: Protocol, rows: np.ndarray) -> None:
        assert isinstance(self.fed.features, CachedFeatures)
        began = time.perf_counter()
        self.fed.features.extractor.embed(rows)
        protocol.journal.progress.seconds["backbone"] += time.perf_counter() - began

    def _leave_stage(self, protocol: Protocol) -> None:
        journal, progress = protocol.journal, protocol.journal.progress
        work = costs.of_stage(protocol.learner, self.fed, progress)
        progress.adaptations[-1] |= {"repeated_updates": work.updates, "repeated_flops": work.flops}
        progress.is_adapting, progress.summary = True, None
        journal.checkpoint(None)

    def _enter_stage(self, protocol: Protocol, stage: Stage) -> None:
        journal, progress = protocol.journal, protocol.journal.progress
        workdir, began = journal.workdir, time.perf_counter()
        adapter, cost = self._train(protocol.streams, stage)
        progress.seconds["adaptation"] += time.perf_counter() - began
        if hosts.is_writer():
            atomic.remove(workdir.memory)
            workdir.write_adapter(adapter)
            digest = adapter.digest if adapter else None
            resolved = dataclasses.replace(self.setup.resolved, adapter=digest)
            dataclasses.replace(self.setup, resolved=resolved).write(workdir.config)

        self.fed.use_backbone(self.backbone.with_adapter(adapter), self.config.cache_dir)
        if (kind := self.setup.resolved.embedder) != "none":
            self._embed(protocol, self.fed.streams["pretrain"].rows)
        progress.seconds["embedder"] += self.fed.fit_embedder(self.config, kind, workdir)

        self.reset_learner()
        self.start_learner()
        photos = len(adapter.photos) if adapter else 0
        place = {"position": stage.position, "photos": photos}
        repeated = {"repeated_updates": 0, "repeated_flops": 0.0}  # until the next stage begins
        progress.adaptations.append(place | reported(cost) | repeated)
        progress.is_adapting = False
        progress.to_relearn = int(protocol.streams.labelled.learned_by(stage.position))
        journal.checkpoint(protocol.learner)

    def _train(self, streams: RunStreams, stage: Stage) -> tuple[Adapter | None, Cost]:
        """Return the adapter of a `stage` and its cost. With under two classes there is none."""
        pretrain, arrivals = self.fed.streams["pretrain"], streams.labelled.arrivals
        arrived = streams.train.rows[arrivals.sources(np.arange(stage.labels))]
        rows = np.concatenate([pretrain.rows, arrived])
        labels = np.concatenate([pretrain.labels, arrivals.labels[: stage.labels]])
        if len(np.unique(labels)) < 2:
            return None, Cost.of(0, 0, 0.0)
        settings = AdaptationSettings.from_dict(self.config.adaptation)
        chosen = settings.balanced_sample(labels, self.config.seed)
        rows, labels, images = rows[chosen], labels[chosen], streams.train.dataset.inputs
        assert isinstance(images, Images) and self.fed.hashes is not None
        logging.info("Adapting at sample %d, on %d photos.", stage.position, len(rows))
        training = Training(
            self.backbone,
            self.fed.hashes[rows],
            labels,
            settings,
            self.config.seed,
            images.rendering,
        )
        adapter = training.run(
            lambda: Decoder(images, self.backbone.preprocessing).read(rows),
            feature_cache.adapters_folder(self.config.cache_dir),
            self.config.checkpoint.every_seconds,
        )
        return adapter, Cost(
            0, training.updates, NUMBER_BYTES * adapter.parameters, training.flops()
        )
