"""Reading a work directory as of its last checkpoint, also while its run goes on."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from ocl_jax.config import leaves
from ocl_jax.evaluation.scenarios import Arrivals, Scenario
from ocl_jax.learners import registry
from ocl_jax.learners.knn.directory import log_position
from ocl_jax.storage import files, mirror
from ocl_jax.workdir.journal import Journal
from ocl_jax.workdir.workdir import Workdir

# Left out of a flat record.
_BULKY = ("per_class_recall", "steps", "accuracy_matrix", "dips", "task_ends")


class Results:
    """What the run in the work directory `path` has stored."""

    def __init__(self, path: str | Path) -> None:
        self.workdir = Workdir.open(path)
        setup, state = self.workdir.read_setup(), self.workdir.read_state()
        if "progress" not in state:
            raise InputError(f"{path} holds a saved classifier, not the records of a run.")
        self.config = setup.config
        self.resolved = setup.resolved
        self.data = setup.data
        self.journal = Journal(self.workdir, state, [])
        self.classes = self.journal.progress.classes
        self.records = self.journal.records.rows  # `metrics.RECORD`, one a streamed sample
        self.lines = self.journal.lines()  # of metrics.jsonl
        self.has_memory = log_position(state) is not None

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json. It raises InputError until the run is finished."""
        return self.require_finished()

    def require_finished(self) -> dict[str, Any]:
        """Return the summary, or raise InputError if the run has none yet."""
        if (summary := self.journal.progress.summary) is None:
            raise InputError(f"The run in {self.workdir.path} is not finished. Repeat its command.")
        return summary

    @functools.cached_property
    def test(self) -> np.ndarray:
        """The final learner's records on the test split, oldest sample first."""
        return files.read_arrays(self.workdir.test)["records"]

    @functools.cached_property
    def arrivals(self) -> Arrivals:
        """The stream's labels as the learner was given them, and when."""
        given = self.journal.given.rows if len(self.journal.given) else self.records["label"]
        return Arrivals(np.array(given), Scenario.of(self.config).lag)

    @functools.cached_property
    def mistakes(self) -> list[dict[str, Any]]:
        """Some wrong predictions with their nearest neighbours, from `mistakes.collect`."""
        return files.read_json(self.workdir.mistakes)["mistakes"]

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The config by dotted key, without what only other methods read.

        The attributes of a learner that was passed as an object stand under `options`.
        """
        method = self.config["method"]
        if method in registry.METHODS:
            unused = registry.unused_keys(method)
        else:  # reading a run must not import its user's code
            unused = registry.method_keys() - set(self.summary["method_keys"])
        values = dict(leaves(self.config))
        values |= {f"options.{name}": value for name, value in self.resolved.arguments.items()}
        return {key: value for key, value in values.items() if key.split(".")[0] not in unused}

    def record(self) -> dict[str, Any]:
        """Return the run as one flat dict; see `load_results`."""
        figures = {key: value for key, value in self.summary.items() if key not in _BULKY}
        return {
            "workdir": urls.shown(self.workdir.path),
            "seed": self.config["seed"],
            **{key: value for key, value in leaves(figures) if not isinstance(value, list | tuple)},
            **{
                f"config.{key}": value
                for key, value in self.settings.items()
                if not key.startswith("compare.")
            },
        }


def load_results(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Return one flat record for each finished run, ready for `pandas.DataFrame`.

    A record has `workdir`, `seed`, the summary's figures under dotted keys such as `cost.updates`,
    and the method's settings under keys such as `config.slda.period`. Unfinished runs are left
    out, with a warning.

    Args:
        path: The work directory of a run or of a comparison.

    Raises:
        InputError: `path` holds no finished run.
    """
    finished, failures = finished_runs([os.fspath(path)])
    for message in failures.values():
        logging.warning("Left out: %s", message)
    return [run.record() for run in finished]


def finished_runs(paths: Sequence[str]) -> tuple[list[Results], dict[str, str]]:
    """Return the finished runs in `paths`, one at least, and by path why the others are not."""
    finished, failures = [], {}
    for path in dict.fromkeys(_runs_in(paths)):
        try:
            if (run := Results(path)).summary:
                finished.append(run)
        except InputError as error:
            failures[str(path)] = str(error)
    if not finished:
        raise InputError(next(iter(failures.values())))
    return finished, failures


def _runs_in(paths: Sequence[str]) -> Iterator[Path]:
    """Yield each path that is a run, and the runs inside each that is a comparison."""
    for given in paths:
        workdir = Workdir.open(given)
        mirror.restore_inside(workdir.path)
        inside = sorted(config.parent for config in workdir.path.glob(f"*/{workdir.config.name}"))
        if not workdir.config.exists() and not inside:
            raise InputError(f"{given} holds no run. Give the --workdir of a run or a comparison.")
        yield from [workdir.path] if workdir.config.exists() else inside
