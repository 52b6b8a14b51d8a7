"""`run` and `compare`: each does its runs, and then writes the report on them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from ocl_jax.config import complete
from ocl_jax.distributed import accelerator, hosts, interrupts
from ocl_jax.learners.base import Learner
from ocl_jax.report import page
from ocl_jax.report.tables import chosen_columns
from ocl_jax.runs.compare import run_all, variants
from ocl_jax.runs.grid import words
from ocl_jax.runs.results import Results
from ocl_jax.runs.run import run_method
from ocl_jax.storage import mirror
from ocl_jax.storage.lock import WriterLock
from ocl_jax.workdir.workdir import Workdir


def run(config: ConfigDict | Mapping[str, Any], learner: Learner | None = None) -> dict[str, Any]:
    """Run one method on one stream, or resume it, and write its report.

    Args:
        config: `default_config()` with changes, or a dict of the changes alone.
        learner: A new learner to use instead of the config's `method`.

    Returns:
        The content of summary.json, which docs/metrics.md explains.

    Raises:
        InputError: The config or the data is wrong, or differs from the work directory's own.
    """
    config = complete(config)
    with interrupts.deferred_on_several_hosts():
        summary = run_method(config, learner)
        interrupts.watched(lambda: _report_on(config.workdir))
    return summary


def _report_on(place: str) -> None:
    if hosts.is_writer():
        path = Workdir.open(place).path
        page.write_report([path], path)
        mirror.lock_and_publish(path)


def compare(config: ConfigDict | Mapping[str, Any]) -> list[dict[str, Any]]:
    """Run or resume every combination in the config's `compare` section, and write one report.

    Args:
        config: As for `run`. `compare.methods`, `.seeds`, `.orders` and `.columns` are lists,
            and `compare.sweep` maps config keys to lists of values.

    Returns:
        One record a run, as `load_results` gives. What no seed can change is run once.

    Raises:
        Exception: What stopped the first run that failed, once the others are done and reported.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     grid = {"methods": ["ncm"], "seeds": [0, 1], "orders": ["iid"]}
        ...     records = compare({"data": "synthetic:100:3", "workdir": folder, "compare": grid})
        >>> [(record["method"], record["seed"], record["samples"]) for record in records]
        [('ncm', 0, 100), ('ncm', 1, 100)]
    """
    comparison = run_comparison(complete(config))
    for path, error in comparison.errors.items():
        error.add_note(f"This stopped {path}. load_results reads the runs that finished.")
        raise error
    return [Results(path).record() for path in comparison.finished]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What came of a comparison.

    Args:
        folder: Holds the runs and the report.
        finished: The config of each finished run, by its directory.
        errors: What stopped each of the others.
        tables: The report's tables as text; empty if no run finished.
    """

    folder: Path
    finished: dict[Path, ConfigDict]
    errors: dict[Path, Exception]
    tables: str


def run_comparison(config: ConfigDict) -> Comparison:
    """Do as `compare` does with a `config` from `complete`, but go on after a failure."""
    accelerator.set_determinism(config.deterministic)  # before a user's module can start JAX
    columns = chosen_columns(words(config.compare.columns))
    runs, root = variants(config), Workdir.open(config.workdir)
    if root.config.exists():
        raise InputError(f"{root.path} holds a single run. Choose another --workdir.")
    page.refuse_to_overwrite(root.path)
    (finished, errors), tables = run_all(runs), ""
    if finished:
        failures = {path.name: describe(error) for path, error in errors.items()}
        mirror.restore(root.path)  # another machine may have reported meanwhile
        with WriterLock(root.path):
            tables = page.write_report(list(finished), root.path, failures, columns)
            mirror.publish(root.path)
    return Comparison(root.path, finished, errors, tables)


def describe(error: Exception) -> str:
    """Return `error` as one message for a user."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
