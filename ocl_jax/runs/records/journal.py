"""What a run has done so far: its append-only files, and the checkpoints that commit them."""

import dataclasses
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ocl_jax.evaluation import metrics
from ocl_jax.learners.base import Learner
from ocl_jax.runs.records.workdir import Workdir
from ocl_jax.storage import files, interrupts, mirror
from ocl_jax.storage.columns import CheckedColumn
from ocl_jax.storage.names import Names
from ocl_jax.storage.plain import State


@dataclasses.dataclass
class Progress:
    classes: list[Any]
    position: int = 0
    unlearned: int = 0  # of the samples so far, those whose labels are hidden or on their way
    hits: int = 0
    near_future_hits: int = 0
    # Seconds by part, summed over every launch.
    seconds: dict[str, float] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(("backbone", "embedder", "learner"), 0.0)
    )
    steps: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # incremental protocol
    summary: dict[str, Any] | None = None  # set once the run is scored at this position
    taught: bool = False  # the memory has changed since, so the stream cannot go on
    remembered_all: bool = False


class Journal:
    """Opens the files as a checkpoint committed them; this alone changes nothing on disk."""

    def __init__(self, workdir: Workdir, state: State | None, classes: list[Any]) -> None:
        self.workdir = workdir
        committed = state["files"] if state else {}
        self.progress = Progress(**state["progress"]) if state else Progress(classes)
        self.records = CheckedColumn(metrics.RECORD, workdir.stream, committed.get("records"))
        self.times = CheckedColumn("<f8", workdir.times, committed.get("times"))
        self.given = CheckedColumn("<i4", workdir.given, committed.get("given"))
        self.names = Names(workdir.path, state and state["names"])
        self._lines = CheckedColumn("u1", workdir.metrics, committed.get("metrics"))

    def log(self, line: dict[str, Any]) -> None:
        text = json.dumps({"format_version": files.FORMAT_VERSION, **line}) + "\n"
        self._lines.append(np.frombuffer(text.encode(), np.uint8))

    def lines(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._lines.rows.tobytes().splitlines()]

    def checkpoint(self, learner: Learner) -> None:
        columns = {"records": self.records, "times": self.times, "metrics": self._lines}
        columns |= {"given": self.given} if len(self.given) else {}
        self.workdir.checkpoints.save(
            {
                "learner": learner.state(),
                "progress": vars(self.progress),
                "files": {name: column.commit() for name, column in columns.items()},
                "names": self.names.commit(),
            }
        )
        learner.saved()
        mirror.publish(self.workdir.path)


class SafePoints:
    """Called between blocks: saves when the period is up, and saves and stops on a signal."""

    def __init__(self, save: Callable[[], None], every_seconds: float) -> None:
        self._save, self._period = save, every_seconds
        self._last = time.monotonic()

    def __call__(self) -> None:
        must_stop, is_due = interrupts.agree(time.monotonic() - self._last >= self._period)
        if must_stop or is_due:
            self._save()
            self._last = time.monotonic()
        if must_stop:
            interrupts.stop_if_requested()
