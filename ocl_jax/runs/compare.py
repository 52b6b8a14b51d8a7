"""Several methods, seeds, orders and settings on one stream, each an ordinary run."""

import itertools
import json
import re
import statistics
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from data_pipelines.stream import Dataset
from ocl_jax import config as configs
from ocl_jax.evaluation.scenarios import Scenario
from ocl_jax.learners import registry
from ocl_jax.runs import plan
from ocl_jax.runs.grid import Grid
from ocl_jax.runs.run import run_method
from ocl_jax.storage import files
from ocl_jax.workdir.workdir import Workdir

_LONGEST_NAME = 120
_SCORED_ROWS = ("tuning", "validation", "pretrain_only")
_SEEDLESS = ("blind", "ncm", "slda", "logistic", "svm")  # these draw no random number


def variants(config: ConfigDict) -> dict[Path, ConfigDict]:
    """Return the checked config of each run that `config.compare` asks for, by its directory."""
    grid = Grid.of(config)
    root, overrides = Workdir.open(config.workdir).path, config.compare.overrides.to_dict()
    for method in (*grid.methods, *overrides):
        registry.find(method)
    _refuse_options_that_none_takes(config, grid)
    found = {}
    for values, order, seed, method in itertools.product(
        itertools.product(*grid.sweep.values()), grid.orders, grid.seeds, grid.methods
    ):
        swept = _read_by(method, dict(zip(grid.sweep, values, strict=True)))
        variant = _variant(config, method, order, seed, overrides.get(method, {}), swept)
        variant.name = grid.names.get(method, variant.name)
        # What is as in the config stays out of the name, so adding a seed or an order resumes.
        named = swept | ({"order": order} if order != configs.order_of(config) else {})
        named |= {"seed": seed} if seed != config.seed else {}
        path = root / _folder_name(method, named)
        variant.workdir = urls.shown(path)
        found[path] = variant
    return found


def run_all(
    runs: Mapping[Path, ConfigDict],
) -> tuple[dict[Path, ConfigDict], dict[Path, Exception]]:
    """Run or resume `runs`, and return those that finished, and what stopped those that failed.

    Of runs that differ only in a seed that cannot change them, the first alone is run.
    """
    twins = {path: _without_seed(config) for path, config in runs.items()}
    firsts = {twins[path]: path for path in reversed(list(runs))}
    # One that was begun and never finished may have killed the process, so it goes last.
    queue = sorted(runs, key=_was_cut_short)
    finished, failures, datasets = set(), {}, _LatestDataset()
    datasets.of(runs[queue[0]])  # bad data is one mistake, not a failure of every method
    for number, path in enumerate(queue, 1):
        try:
            config, dataset = runs[path], datasets.of(runs[path])
            is_new_twin = path != firsts[twins[path]] and not Workdir(path).config.exists()
            if is_new_twin and _is_seedless(config, dataset):
                logging.info("Left out %s, which no seed can change.", path.name)
                continue
            logging.info("Run %d of %d: %s", number, len(queue), path.name)
            run_method(config, dataset=dataset)
            finished.add(path)
        except Exception as error:
            is_a_bug = not isinstance(error, InputError | OSError)
            logging.warning("%s failed.", path.name, exc_info=is_a_bug)
            failures[path] = error.with_traceback(None)  # or its arrays would stay in memory
    return {path: runs[path] for path in runs if path in finished}, failures


def best_settings(runs: Mapping[Path, ConfigDict]) -> dict[str, dict[str, Any]]:
    """Return, by method, the swept values whose finished `runs` have the best mean accuracy."""
    scores: dict[str, dict[str, list[float]]] = {}
    for path, config in runs.items():
        values = dict(configs.leaves(config))
        swept = {key: values.get(key) for key, _ in configs.leaves(config.compare.sweep)}
        if "embedder" in config.compare.sweep:  # outside the sweep, "auto" may come to another
            swept["embedder.kind"] = Workdir(path).read_setup().resolved.embedder
        choice = json.dumps(_read_by(config.method, swept))
        online = "retention" if configs.scores_validation(config) else "online_accuracy"
        figure = online if config.protocol == "online" else "average_top1"
        trials = scores.setdefault(config.method, {}).setdefault(choice, [])
        summary = files.read_json(Workdir(path).summary)
        trials.append((summary["retention"] if summary[figure] is None else summary[figure]) or 0.0)
    return {
        method: json.loads(max(by_choice, key=lambda choice: statistics.mean(by_choice[choice])))
        for method, by_choice in scores.items()
    }


def _variant(
    config: ConfigDict, method: str, order: str, seed: int, own: Any, swept: dict[str, Any]
) -> ConfigDict:
    """Return one run's config. The method's `own` settings override `config`, and `swept` both."""
    if not isinstance(own, Mapping):
        raise InputError(f"compare.overrides.{method} must hold config keys, not {own!r}.")
    variant = configs.complete(config)
    variant.method = method
    variant.seed = seed
    if config.compare.orders:  # else "auto" stays open, since a setting below may be the protocol
        variant.dataset.order = order
    with variant.unlocked():
        for name in set(variant.options) - registry.options_taken(method, variant.options):
            del variant.options[name]
    for key, value in (*configs.leaves(own), *swept.items()):
        configs.assign(variant, key, value)
    variant = configs.checked(variant, [*dict(configs.leaves(own)), *swept])
    if configs.order_of(variant) != "time":  # each seed gets an ordering of its own
        variant.dataset.order_seed += seed
    configs.data_options(variant)  # checks them
    return variant


def _without_seed(config: ConfigDict) -> str:
    return repr([item for item in configs.leaves(config) if item[0] not in ("seed", "workdir")])


def _is_seedless(config: ConfigDict, dataset: Dataset) -> bool:
    """Tell whether no seed can change a run.

    ACM draws the steps that tune k, an approximate index's lists, and whom to evict.
    """
    is_exact = config.k != "auto" and config.memory in ("exact", "scan")
    is_plain_acm = config.method == "acm" and is_exact and config.eviction == "oldest"
    if not (config.method in _SEEDLESS or is_plain_acm) or Scenario.of(config).is_random:
        return False
    is_trained = config.adapt != "none" or plan.resolve(config, dataset).embedder == "mlp"
    return config.method == "blind" or not is_trained


def _read_by(method: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` without the dotted keys that cannot change what `method` does."""
    unused = registry.unused_keys(method)

    def is_read(section: str, name: str = "", *_: str) -> bool:
        if section == "options":
            return bool(registry.options_taken(method, [name]))
        return section not in unused

    return {key: value for key, value in settings.items() if is_read(*key.split("."))}


def _refuse_options_that_none_takes(config: ConfigDict, grid: Grid) -> None:
    """Refuse an option that no method takes. Each gets only its own, which would hide a typo."""
    names = set(config.options)
    names |= {key.split(".")[1] for key in grid.sweep if key.startswith("options.")}
    users = [method for method in grid.methods if method not in registry.METHODS]
    taken = {name for method in grid.methods for name in registry.options_taken(method, names)}
    if users and (left := sorted(names - taken)):
        raise InputError(
            f"options.{left[0]} is not an argument of {' or '.join(users)}. Correct or remove it."
        )


class _LatestDataset:
    """Consecutive runs on the same data load it once."""

    def __init__(self) -> None:
        self._key: object = None

    def of(self, config: ConfigDict) -> Dataset:
        names = ("data", "protocol", "steps", "embedder.kind", *_SCORED_ROWS)
        stored = Workdir.open(config.workdir).stored_setup()
        plan.keep_stored_choices(config, stored)
        stored_split = stored.resolved.split if stored else None
        key = stored_split, configs.data_options(config), [config[name] for name in names]
        if key != self._key:
            self._dataset = plan.load_dataset(config, stored)
            self._key = key
        return self._dataset


def _was_cut_short(path: Path) -> bool:
    workdir = Workdir.open(path)
    return workdir.config.exists() and not workdir.summary.exists()


def _folder_name(method: str, settings: Mapping[str, Any]) -> str:
    name = "-".join([method, *(f"{key}={value}" for key, value in settings.items())])
    safe = re.sub(r"[^\w.=-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
    return name if safe == name else f"{safe}-{zlib.crc32(ascii(name).encode()):08x}"
