"""What a run has done so far: its append-only files, and the checkpoints that commit them."""

import dataclasses
import json
from typing import Any

import numpy as np

from ocl_jax.evaluation import metrics
from ocl_jax.learners.base import Learner
from ocl_jax.storage import files, mirror, upgrade
from ocl_jax.storage.columns import CheckedColumn
from ocl_jax.storage.plain import State
from ocl_jax.storage.sample_paths import SamplePaths
from ocl_jax.workdir.workdir import Workdir

_PARTS = ("backbone", "adaptation", "embedder", "learner")


@dataclasses.dataclass
class RunProgress:
    """Where a run stands. Each checkpoint holds these fields by name."""

    classes: list[Any]
    position: int = 0
    length: int = 0  # of the stream as the learner sees it; 0 if that is not known
    unlearned: int = 0  # of the samples so far, those whose labels are hidden or on their way
    hits: int = 0
    near_future_hits: int = 0
    # Seconds by part, summed over every launch.
    seconds: dict[str, float] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(_PARTS, 0.0)
    )
    steps: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # incremental protocol
    # By the number of a step, what was then predicted for each test sample.
    step_predictions: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    summary: dict[str, Any] | None = None  # set once the run is scored at this position
    taught: bool = False  # the memory has changed since, so the stream cannot go on
    remembered_all: bool = False
    # With `adapt`: the place and the cost of each stage so far. See `runs/adapting.py`.
    adaptations: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    is_adapting: bool = False  # the next stage has yet to begin, and there is no learner
    to_relearn: int = 0  # of the past samples, those that this stage's learner has yet to get


class Journal:
    """A run's progress and its append-only files, as of the checkpoint `state`, or new for None.

    Opening one changes nothing on disk.
    """

    def __init__(self, workdir: Workdir, state: State | None, classes: list[Any]) -> None:
        self.workdir = workdir
        committed = state["files"] if state else {}
        self.progress = RunProgress(**state["progress"]) if state else RunProgress(classes)
        self.records = CheckedColumn(metrics.RECORD, workdir.stream, committed.get("records"))
        self.times = CheckedColumn("<f8", workdir.times, committed.get("times"))
        self.given = CheckedColumn("<i4", workdir.given, committed.get("given"))
        self.paths = SamplePaths(workdir.path, state["names"] if state else None)
        self._lines = CheckedColumn("u1", workdir.metrics, committed.get("metrics"))

    def log(self, line: dict[str, Any]) -> None:
        """Append a line to metrics.jsonl."""
        text = json.dumps({"format_version": upgrade.FORMAT_VERSION, **line}) + "\n"
        self._lines.append(np.frombuffer(text.encode(), np.uint8))

    def lines(self) -> list[dict[str, Any]]:
        """Return the lines of metrics.jsonl."""
        texts = self._lines.rows.tobytes().splitlines()
        parsed = (files.parse_json(text, self.workdir.metrics) for text in texts)
        return [upgrade.metrics_line(line, version) for line, version in parsed]

    def checkpoint(self, learner: Learner | None) -> None:
        """Save the learner, if there is one, and commit what the files hold now."""
        columns = {
            "records": self.records,
            "times": self.times,
            "given": self.given,
            "metrics": self._lines,
        }
        self.workdir.checkpoints.save(
            {
                "learner": learner.state() if learner is not None else {},
                "progress": vars(self.progress),
                "files": {name: column.commit() for name, column in columns.items()},
                "names": self.paths.commit(),
            }
        )
        if learner is not None:
            learner.saved()
        mirror.publish(self.workdir.path)
