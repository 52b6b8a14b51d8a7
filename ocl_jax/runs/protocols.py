"""Taking a learner through a stream, online or step by step, and writing down what happens."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from data_pipelines.base.prefetch import prefetched
from ocl_jax.distributed.progress import progress_bar
from ocl_jax.evaluation import across_tasks, loop, metrics, probe
from ocl_jax.evaluation.late_labels import LateLoop
from ocl_jax.evaluation.scenarios import Scenario
from ocl_jax.learners.base import NONE, Block, Learner, StepwiseLearner
from ocl_jax.runs import costs
from ocl_jax.runs.run_streams import RunStreams
from ocl_jax.workdir.journal import Journal

_MOST_LINES = 1024  # of metrics.jsonl, besides those of probes


@dataclasses.dataclass
class Protocol:
    """Takes `learner` through `streams`, and writes down how it does in `journal`."""

    config: ConfigDict
    learner: Learner
    streams: RunStreams
    journal: Journal
    safe_point: Callable[[], None]  # called wherever the run could be saved and stopped
    reveal: Callable[[int], None]  # told how many labels the learner may read

    def __post_init__(self) -> None:
        self._train, self._progress = self.streams.train, self.journal.progress
        # From the whole stream's length, so that a limit moves no block, line or probe.
        self._length = len(self._train.dataset.splits["train"])
        self._block = loop.block_size(self.learner, self._length)
        self._alters_labels = Scenario.of(self.config).is_random

    def stop(self) -> int:
        """Return the position at which this launch ends; with steps, the end of a whole one."""
        limit = min(self.config.limit or len(self._train), len(self._train))
        if self.config.protocol == "online":
            return limit
        return next(end for end in self.streams.boundaries if end >= limit)

    def advance(self, stop: int) -> None:
        """Go on from the journal's position as far as `stop`."""
        with progress_bar(
            self.config.method, self._progress.position, self.stop(), "samples"
        ) as bar:
            (self._online if self.config.protocol == "online" else self._incremental)(bar, stop)

    def relearn(self) -> None:
        """Teach a learner that has started afresh what it still lacks of the past."""
        progress, labelled = self._progress, self.streams.labelled
        learned = int(labelled.learned_by(progress.position))
        todo = range(learned - progress.to_relearn, learned)
        for block in prefetched(labelled.read, map(np.array, loop.blocks(todo, self._block))):
            began = time.perf_counter()
            self.reveal(int(block.positions[-1]) + 1)
            self.learner.observe(block)
            progress.seconds["learner"] += time.perf_counter() - began
            progress.to_relearn -= len(block)
            self.safe_point()

    def score_test(self, positions: np.ndarray) -> np.ndarray:
        """Return the records of these `positions` of the test split."""

        def blocks() -> Iterator[Block]:
            for block in loop.read_blocks(self.streams.test, positions, max(self._block, 256)):
                yield block
                self.safe_point()

        return loop.score(self.learner, blocks())

    def _online(self, bar: tqdm, until: int) -> None:
        progress, labels, shift = self._progress, self._train.labels, self.streams.shift
        line_every = self._block * math.ceil(self._length / self._block / _MOST_LINES)
        probe_set = self._probe()
        probed = self._probe_positions(line_every) if len(probe_set) else set()
        for played in self._play(range(progress.position, until), sorted(probed)):
            start, stop = played.positions.start, played.positions.stop
            self.journal.records.append(played.records)
            self._note_samples(played.positions)
            progress.seconds["learner"] += played.seconds
            progress.hits += int(metrics.hits(played.records).sum())
            # A near-future prediction counts once its sample has come.
            due = np.arange(max(start, shift), stop) if shift else np.arange(0)
            ahead = self.journal.records.rows["ahead"][due - shift]
            progress.near_future_hits += int((ahead == labels[due]).sum())
            at_end = stop == len(self._train) and not 0 < self.config.limit < self._length
            if stop in probed or at_end:
                self._log(probe_set.figures(self.learner, stop) if len(probe_set) else {})
            elif stop % line_every == 0:
                self._log({})
            bar.set_postfix_str(f"accuracy {progress.hits / stop:.1%}", refresh=False)
            bar.update(stop - start)
            self.safe_point()

    def _play(self, todo: range, cuts: list[int]) -> Iterator[loop.Played]:
        labelled, shift = self.streams.labelled, self.streams.shift
        if labelled.arrivals.is_prompt:
            return loop.play(
                self.learner,
                self._train,
                todo,
                shift,
                self._block,
                self.reveal,
                cuts,
                labelled.labels,
            )
        late = LateLoop(self.learner, self._train, labelled, shift, self.reveal)
        return late.play(loop.blocks(todo, self._block, cuts))

    def _probe(self) -> probe.Probe:
        streams, settings = self.streams, self.config.probe
        return probe.Probe(
            streams.test,
            streams.tasks.of_test if streams.tasks else np.zeros(len(streams.test), int),
            streams.arrival_ends,
            settings.samples if settings.points > 0 else 0,
            self._train.labels,
            len(self._progress.classes),
        )

    def _probe_positions(self, line_every: int) -> set[int]:
        settings, ends = self.config.probe, self.streams.arrival_ends
        found = probe.even_positions(self._length, settings.points, line_every).tolist()
        if ends:
            found += probe.boundary_positions(
                ends, self.streams.labelled, settings.updates
            ).tolist()
        return set(found)

    def _log(self, of_probe: dict[str, Any]) -> None:
        progress, shift = self._progress, self.streams.shift
        due = progress.position - shift if shift else 0
        self.journal.log(
            {
                "position": progress.position,
                "online_accuracy": progress.hits / progress.position,
                "near_future_accuracy": progress.near_future_hits / due if due > 0 else None,
                "probe_accuracy": None,
                **of_probe,
                "seconds": progress.seconds["learner"],
                **self.learner.diagnostics(),
            }
        )

    def _note_samples(self, positions: range) -> None:
        labelled, places = self.streams.labelled, slice(positions.start, positions.stop)
        # Paths go by a memory's ids, which count the samples that were learned.
        first, last = (int(labelled.learned_by(at)) for at in (positions.start, positions.stop))
        learned = labelled.arrivals.sources(np.arange(first, last))
        self.journal.paths.put(first, self._train.names(learned))
        if (times := self._train.dataset.timestamps) is not None:
            self.journal.times.append(times[self._train.rows[places]])
        if self._alters_labels:
            self.journal.given.append(labelled.arrivals.given[places])
        self._progress.position, self._progress.summary = positions.stop, None
        self._progress.unlearned = positions.stop - last

    def _incremental(self, bar: tqdm, stop: int) -> None:
        progress, tasks = self._progress, self.streams.tasks
        assert tasks
        seen = np.zeros(len(progress.classes), bool)
        for done, step in enumerate(tasks.steps, 1):
            seen[self._train.labels[step.start : step.stop]] = True
            if done <= len(progress.steps) or step.stop > stop:
                continue
            began = time.perf_counter()
            for _ in self._learn(step):
                progress.seconds["learner"] += time.perf_counter() - began
                bar.update(progress.position - bar.n)
                self.safe_point()
                began = time.perf_counter()
            is_waiting = getattr(self.learner, "final_step_only", False) and done < len(tasks.ends)
            tested = np.flatnonzero(tasks.of_test < (0 if is_waiting else done))
            records = self.score_test(tested)
            predictions = np.full(len(tasks.of_test), NONE, np.int32)
            predictions[tested] = records["prediction"]
            progress.step_predictions[str(done)] = predictions
            figures = {
                "step": done,
                "position": step.stop,
                "classes": int(seen.sum()),
                **across_tasks.step_figures(records, tasks.of_test[tested], done),
                "seconds": progress.seconds["learner"],
                "cost": costs.of_learner(self.learner, 0 if is_waiting else step.stop),
            }
            progress.steps.append(figures)
            self.journal.log(figures | self.learner.diagnostics())
            if figures["top1"] is not None:
                bar.set_postfix_str(f"step {done}: {figures['top1']:.1%}")

    def _learn(self, step: range) -> Iterator[None]:
        todo = range(self._progress.position, step.stop)
        if not isinstance(self.learner, StepwiseLearner):
            pieces = (np.array(piece) for piece in loop.blocks(todo, self._block))
            for block in prefetched(self._train.read, pieces):
                positions = range(block.positions[0], int(block.positions[-1]) + 1)
                self.reveal(positions.stop)
                self.learner.observe(block)
                self._note_samples(positions)
                yield
        elif todo:
            self._progress.summary = None
            self.reveal(step.stop)
            yield from self.learner.learn_step(step)
            for piece in loop.blocks(step, 65_536):
                self._note_samples(piece)
            yield
