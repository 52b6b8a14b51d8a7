"""Seeded orders for any stream."""

import csv
import dataclasses
import unicodedata

import numpy as np

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.stream import Dataset, Split

TASK_ORDERS = ("tasks", "si_blurry")  # which `into_tasks` makes, given a number of steps


def reorder(
    labels: np.ndarray, classes: list[str] | list[int], options: DataOptions
) -> tuple[np.ndarray, str]:
    """Return a permutation of a stream that is in time order, and a description of it."""
    if options.order == "time":
        return np.arange(len(labels)), "by time"
    if options.order in TASK_ORDERS:
        return np.arange(len(labels)), "by time, until a run cuts it into tasks"
    rng = np.random.default_rng(options.order_seed)
    seed = f"seed {options.order_seed}"
    if options.order == "iid":
        return rng.permutation(len(labels)), f"shuffled ({seed})"
    turn = np.argsort(_class_sequence(classes, options.class_order, rng))
    description = f"class by class ({'as listed, then ' if options.class_order else ''}{seed})"
    if options.order == "class_incremental":
        return np.argsort(turn[labels], kind="stable"), description

    # Class c owns the interval [turn, turn + 1) and comes back once, at a later turn.
    second_turn = rng.uniform(np.minimum(turn + 2, len(classes)), len(classes))
    returns = rng.random(len(labels)) < options.return_share
    moment = np.where(returns, second_turn[labels], turn[labels]) + rng.random(len(labels))
    moment += options.blur * rng.standard_normal(len(labels))
    description += f", blurred by {options.blur:g}, {options.return_share:.0%} returning later"
    return np.argsort(moment, kind="stable"), description


def into_tasks(dataset: Dataset, options: DataOptions, steps: int) -> Dataset:
    """Return `dataset` with its train rows task by task, and shuffled within each.

    Args:
        dataset: Under the order `tasks`, it keeps any tasks of its own.
        options: With one of `TASK_ORDERS`.
        steps: The number of tasks among which to share out the classes.
    """
    rng, train = np.random.default_rng(options.order_seed), dataset.splits["train"]
    if options.order == "tasks" and dataset.tasks is not None:
        if options.first_step or options.class_order:
            raise InputError(
                "The data has tasks of its own, so --first_step and --class_order have no effect. "
                "Remove them, or add --task_column=none."
            )
        tasks, kind = dataset.tasks, "as the data gives them"
    else:
        sequence = _class_sequence(dataset.classes, options.class_order, rng)
        sequence = sequence[np.isin(sequence, dataset.labels[train])]
        sizes = classes_per_step(len(sequence), steps, options.first_step)
        if options.order == "tasks":
            tasks, kind = _tasks_of_classes(dataset, sequence, sizes), "with no class in common"
        else:
            tasks = _si_blurry(dataset, sequence, steps, options, rng)
            shares = options.disjoint_share, options.blurry_share
            kind = "Si-Blurry, {:.0%} disjoint and {:.0%} blurry".format(*shares)
    train = rng.permutation(train)
    train = train[np.argsort(tasks[train], kind="stable")]
    note = f"Order: shuffled within tasks, {kind} (seed {options.order_seed})."
    notes = tuple(note if each.startswith("Order:") else each for each in dataset.notes)
    splits: dict[Split, np.ndarray] = {**dataset.splits, "train": train}
    return dataclasses.replace(dataset, splits=splits, tasks=tasks, notes=notes)


def classes_per_step(classes: int, steps: int, first_step: int = 0) -> list[int]:
    """Share out that many `classes` among `steps`, as equally as `first_step` allows.

    Unless that gives its size, the first step takes any remainder.

    >>> classes_per_step(11, 3), classes_per_step(11, 3, first_step=6)
    ([5, 3, 3], [6, 3, 2])
    """
    if steps > classes:
        raise InputError(f"steps is {steps}, but the stream has {classes} classes. Use fewer.")
    first = first_step or classes - classes // steps * (steps - 1)
    if not (steps - 1 <= classes - first if steps > 1 else first == classes):
        raise InputError(
            f"first_step is {first}, but {classes} classes cannot then fill exactly {steps} steps. "
            "Change --first_step or --steps."
        )
    each, extra = divmod(classes - first, max(steps - 1, 1))
    return [first, *(each + (step < extra) for step in range(steps - 1))]


def _tasks_of_classes(dataset: Dataset, sequence: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Return each row's task. Classes that the stream lacks get one after the last."""
    of_class = np.full(len(dataset.classes), len(sizes), np.int32)
    of_class[sequence] = np.repeat(np.arange(len(sizes)), sizes)
    return of_class[dataset.labels]


def _si_blurry(
    dataset: Dataset,
    sequence: np.ndarray,
    steps: int,
    options: DataOptions,
    rng: np.random.Generator,
) -> np.ndarray:
    """Moon et al. 2023: tasks of random sizes, between which the blurry classes swap samples.

    The authors' code cuts the disjoint and the blurry classes apart, and rounds their numbers down
    to multiples of the tasks. Here all are cut together, and the dealt samples are drawn uniformly.
    """
    cuts = np.sort(rng.permutation(np.arange(1, len(sequence)))[: steps - 1])
    tasks = _tasks_of_classes(dataset, sequence, np.diff([0, *cuts, len(sequence)]).tolist())
    blurry = rng.permutation(sequence)[round(options.disjoint_share * len(sequence)) :]
    train = dataset.splits["train"]
    rows = rng.permutation(train[np.isin(dataset.labels[train], blurry)])
    dealt = rows[: round(options.blurry_share * len(rows))]
    tasks[dealt] = rng.permutation(tasks[dealt])
    return tasks


def _class_sequence(
    classes: list[str] | list[int], class_order: str, rng: np.random.Generator
) -> np.ndarray:
    number = {str(name): index for index, name in enumerate(classes)}
    listed: dict[int, None] = {}
    for typed in next(csv.reader([class_order], skipinitialspace=True)):
        name = unicodedata.normalize("NFC", typed.strip())
        if name not in number:
            raise InputError(
                f"--class_order names {name!r}, which is not a class of the data. "
                f"The classes begin: {', '.join(list(number)[:10])}."
            )
        if number[name] in listed:
            raise InputError(f"--class_order names {name!r} twice. List each class once.")
        listed[number[name]] = None
    rest = [index for index in rng.permutation(len(classes)).tolist() if index not in listed]
    return np.array([*listed, *rest])
