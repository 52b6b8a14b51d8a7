"""Settling, from the labels alone, the stream's order, its tasks and what is left to "auto"."""

import dataclasses

import numpy as np
from ml_collections import ConfigDict

from data_pipelines import orders, splits
from data_pipelines.base.errors import InputError
from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.stream import Dataset, Features, Images, Split
from ocl_jax.config import (
    data_options,
    general_config,
    leaves,
    order_of,
    replace_defaults,
    scores_validation,
)
from ocl_jax.evaluation import blind
from ocl_jax.evaluation.scenarios import Scenario
from ocl_jax.evaluation.tasks import Tasks, ends_by_class, ends_of_runs, equal_ends
from ocl_jax.learners.base import NONE, Learner, StepwiseLearner
from ocl_jax.learners.knn import defaults
from ocl_jax.models.pretrained import PIXEL_BACKBONES
from ocl_jax.workdir.setup import Resolved, Setup

_VALIDATION_SHARE = 0.2  # for tuning, where the data has no validation split and none is asked for


def keep_stored_choices(config: ConfigDict, stored: Setup | None) -> None:
    """Where `config` leaves a choice open, make the one that the `stored` run began with."""
    if not stored:
        return
    crop = stored.config["preprocessing"]["crop"]
    decided = [key for key, value in leaves(config) if key in config.named and value != "auto"]
    replace_defaults(config, stored.resolved.defaults | {"preprocessing.crop": crop}, decided)
    if config.embedder.kind == stored.resolved.embedder:  # it may name what "auto" came to
        config.embedder.kind = stored.config["embedder"]["kind"]


def load_dataset(config: ConfigDict, stored: Setup | None = None) -> Dataset:
    """Read the data of `config`, split and ordered as it asks. Any tasks are consecutive.

    A run that is `stored` reads its data as it first did, and is not refused as ambiguous.
    """
    if not config.data:
        raise InputError("No data was given. Add --data, such as --data=digits.")
    options = data_options(config)
    if stored and options.split == "auto":
        options = dataclasses.replace(options, split=stored.resolved.split)
    if stored and options.levels == "auto":
        options = dataclasses.replace(options, levels=stored.resolved.levels)
    is_stepped = config.protocol == "incremental" or options.order in orders.TASK_ORDERS
    if options.first_step and not is_stepped:
        raise InputError("--first_step needs steps. Add --order=tasks or --protocol=incremental.")
    dataset = load(config.data, options, strict=stored is None)
    if config.pretrain_only:
        dataset = _pretrain_only(dataset, options)
    if is_stepped and config.embedder.kind in ("auto", "none"):
        # An embedder would learn later tasks' classes early, so their rows join the stream.
        rows = np.concatenate([dataset.splits["pretrain"], dataset.splits["train"]])
        train = rows[orders.reorder(dataset.labels[rows], dataset.classes, options)[0]]
        dataset = dataclasses.replace(
            dataset, splits={**dataset.splits, "pretrain": rows[:0], "train": train}
        )
    if scores_validation(config):
        dataset = _with_validation_for_test(dataset, config.validation, options.split_seed)
    if not len(dataset.splits["train"]):
        raise InputError(f"{config.data} has no train rows. Mark some, or add --split=none.")
    if options.order in orders.TASK_ORDERS:
        return orders.into_tasks(dataset, options, config.steps)
    return _with_usable_tasks(config, dataset)


def tasks(
    config: ConfigDict, dataset: Dataset, train: np.ndarray, test: np.ndarray
) -> Tasks | None:
    """Return the tasks, if any, that `config` finds in these `train` and `test` `dataset` rows."""
    labels = dataset.labels
    if (own := dataset.tasks) is not None:
        ends = ends_of_runs(own[train])
        if np.isin(own[test], own[train]).any():  # else the test rows are of domains of their own
            return Tasks.by_first_sight(ends, own[train], own[test])
    elif config.protocol == "online":
        return None
    elif order_of(config) == "class_incremental":
        ends = ends_by_class(labels[train], config.steps, config.dataset.first_step)
    else:
        ends = equal_ends(len(train), config.steps)
    return Tasks.by_first_sight(ends, labels[train], labels[test])


def check_fit(config: ConfigDict, dataset: Dataset, learner: Learner) -> None:
    """Refuse a `learner` that cannot follow the protocol of `config` through `dataset`."""
    train = dataset.splits["train"]
    found = tasks(config, dataset, train, train[:0])
    if adapts(config, learner):
        _check_adaptation(config, dataset, learner, has_tasks=bool(found))
    if not isinstance(learner, StepwiseLearner):
        return
    if config.protocol != "incremental" or not found:
        raise InputError(f"{config.method} learns step by step. Add --protocol=incremental.")
    classes = [np.unique(dataset.labels[rows]) for rows in np.split(train, found.ends[:-1])]
    if learner.needs_disjoint_steps and np.bincount(np.concatenate(classes)).max() > 1:
        raise InputError(
            f"{config.method} needs steps with no class in common, which "
            f"--order={order_of(config)} does not give. Use --order=class_incremental."
        )


def adapts(config: ConfigDict, learner: Learner) -> bool:
    """Tell whether a run of `config` adapts the backbone for this `learner`."""
    return config.adapt != "none" and learner.inputs == "features" and learner.reads_inputs


def _check_adaptation(
    config: ConfigDict, dataset: Dataset, learner: Learner, has_tasks: bool
) -> None:
    if isinstance(dataset.inputs, Features):
        raise InputError(
            f"{config.data} holds features, and --adapt trains a backbone on pictures and then "
            "embeds them again. Give the pictures, or leave --adapt out."
        )
    if config.backbone in PIXEL_BACKBONES:
        raise InputError(f"{config.backbone} has no weights to adapt. Choose another --backbone.")
    if config.adapt == "first" and not (has_tasks or len(dataset.splits["pretrain"])):
        raise InputError(
            f"--adapt=first needs a pretrain split or a first task, and {config.data} has neither. "
            "Add --split=paper, or use --adapt=doubling."
        )
    if config.adapt == "doubling" and isinstance(learner, StepwiseLearner):
        raise InputError(
            f"--adapt=doubling teaches the past again, sample by sample, and {config.method} "
            "learns step by step. Use --adapt=first."
        )


def resolve(config: ConfigDict, dataset: Dataset, given: np.ndarray | None = None) -> Resolved:
    """Return what the `auto` settings of `config` come to on `dataset`.

    Only the `given` labels, from `Scenario.given_labels`, have a say; by default, the true ones.
    """
    scenario = Scenario.of(config)
    labels = dataset.labels if given is None else given
    train = dataset.splits["train"]
    pretrain = _revealed(labels[dataset.splits["pretrain"]])
    tuning = pretrain if len(pretrain) else _revealed(labels[train[: len(train) // 5]])
    shift = _shift(config, scenario, tuning, len(train))

    table = dataset.inputs if isinstance(dataset.inputs, Features) else None
    width = table.width if table is not None else 0
    is_measured = table is not None and defaults.needs_scaling(table, train)
    embedder = config.embedder.kind
    if embedder == "auto":
        embedder = _embedder(config, dataset, pretrain, is_measured)
    metric = config.metric
    if metric == "auto":
        keeps_columns = table is not None and embedder in ("none", "standard")
        metric = defaults.metric_for(width) if keeps_columns else "cosine"
    needs_scaler = (is_measured or metric == "euclidean") and embedder != "standard"
    return Resolved(
        data_kind="features" if width else "images",
        metric=metric,
        scale=needs_scaler if config.scale == "auto" else bool(config.scale),
        split=config.dataset.split,
        levels=dataset.inputs.rendering.levels if isinstance(dataset.inputs, Images) else "auto",
        embedder=embedder,
        shift=shift,
        blind_windows={
            "now": blind.best_window(tuning, scenario.in_labels(scenario.lag)),
            "ahead": blind.best_window(tuning, scenario.in_labels(scenario.lag + shift)),
        },
        feature_names=list(table.columns) if table is not None else [],
        feature_means=list(table.means) if table is not None else [],
    )


def _revealed(labels: np.ndarray) -> np.ndarray:
    return labels[labels != NONE]


def _shift(config: ConfigDict, scenario: Scenario, tuning: np.ndarray, samples: int) -> int:
    """Return the near-future horizon for a stream of so many `samples`."""
    if config.protocol == "incremental" or (config.shift == "auto" and scenario.lag):
        return 0
    if config.shift == "auto":
        return round(blind.choose_shift(tuning) / scenario.label_share)
    if config.shift >= samples:
        raise InputError(f"shift is {config.shift}, but the stream has only {samples} samples.")
    return config.shift


def _with_usable_tasks(config: ConfigDict, dataset: Dataset) -> Dataset:
    """Keep the data's own tasks if they come one after another in time order."""
    if dataset.tasks is None:
        return dataset
    if order_of(config) == "time":
        codes = dataset.tasks[dataset.splits["train"]]
        if len(ends_of_runs(codes)) == len(np.unique(codes)):
            return dataset
        if config.protocol == "incremental":
            raise InputError(
                f"In time order the tasks of {config.data} are mixed, so they cannot be steps. "
                "Use --order=tasks, or --task_column=none for steps of equal length."
            )
    note = "Tasks: this order mixes the data's own; --order=tasks takes them in turn."
    return dataclasses.replace(dataset, tasks=None, notes=(*dataset.notes, note))


def _embedder(config: ConfigDict, dataset: Dataset, pretrain: np.ndarray, is_measured: bool) -> str:
    """Choose from the data alone, so that the methods of a comparison get the same inputs."""
    table, backbone = dataset.inputs, config.backbone
    if isinstance(table, Features):
        backbone = table.origin and table.origin.backbone
    if len(np.unique(pretrain)) < 2 or backbone in PIXEL_BACKBONES:
        return "none"
    is_untouched = config.embedder.to_dict() == general_config().embedder.to_dict()
    if not is_untouched or set(config.compare.sweep.get("embedder", ())) - {"kind"}:
        return "mlp"  # the one kind that reads all of those keys
    if not (is_measured and isinstance(table, Features)):
        return defaults.embedder_for(len(pretrain))
    splits = dataset.splits["pretrain"], dataset.splits["train"]
    return "none" if defaults.outgrows(table, *splits) else "standard"


def _with_validation_for_test(dataset: Dataset, share: float, seed: int) -> Dataset:
    """Put a `share` of the stream, or else the data's own validation rows, in the test's place."""
    train, rows = dataset.splits["train"], dataset.splits.get("validation")
    which = "the data's own"
    if share or rows is None:
        is_held_out = np.isin(train, splits.held_out(dataset, share or _VALIDATION_SHARE, seed))
        train, rows = train[~is_held_out], train[is_held_out]
        which = f"a random {share or _VALIDATION_SHARE:.0%} of the stream (seed {seed})"
    if not len(rows):
        raise InputError(f"The validation split, {which}, has no rows. Raise --validation.")
    kept: dict[Split, np.ndarray] = {"pretrain": dataset.splits["pretrain"], "train": train}
    note = f"Validation: {which}, which is scored in place of the test split."
    return dataclasses.replace(dataset, splits={**kept, "test": rows}, notes=(*dataset.notes, note))


def _pretrain_only(dataset: Dataset, options: DataOptions) -> Dataset:
    """Split the pretrain rows as the paper splits a dataset, so that tuning sees no other row."""
    rows = dataset.splits["pretrain"]
    if len(rows) < 20:
        raise InputError(
            f"pretrain_only uses the pretrain split alone, which has {len(rows)} rows. "
            "Mark 20 or more as pretrain, or add --split=paper."
        )
    is_test = np.random.default_rng(options.split_seed).permutation(len(rows)) % 10 == 0
    pretrain, train = np.split(rows[~is_test], [(~is_test).sum() // 5])
    if options.order != "time":
        train = train[orders.reorder(dataset.labels[train], dataset.classes, options)[0]]
    kept: dict[Split, np.ndarray] = {"pretrain": pretrain, "train": train, "test": rows[is_test]}
    note = "Tuning: the pretrain rows alone, split again into pretrain, train and test."
    return dataclasses.replace(dataset, splits=kept, notes=(*dataset.notes, note))
