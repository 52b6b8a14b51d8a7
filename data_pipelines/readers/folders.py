"""Folders of photos, in which one level names the classes, and others the splits or the tasks."""

import functools

import numpy as np
import pyarrow as pa

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics import accounting, folder_warnings, non_samples
from data_pipelines.io.images import is_image
from data_pipelines.options import LEVEL_FLAGS, DataOptions
from data_pipelines.readers import capture_times
from data_pipelines.rows import (
    SPLIT_NAMES,
    TRAIN,
    Labels,
    Rows,
    encode_labels,
    encode_split,
    encode_tasks,
    split_in_name,
)
from data_pipelines.trees import Tree, printable

LAYOUT = "class folders"


def read_unlabelled(tree: Tree, files: list[str]) -> Rows:
    """Read the images among the `files` of `tree`."""
    paths = _images(tree, files)
    return Rows(tree.images(paths), Labels.unknown(len(paths)), "image folder")


def read(tree: Tree, files: list[str], options: DataOptions) -> Rows:
    """Read the images among the `files` of `tree`, labelled by their folders."""
    images = _images(tree, files)
    explained = non_samples.find(tree, images, options)
    if len(others := {name for names in explained.values() for name in names}) == len(images):
        explained, others = {}, set()  # what remains to be said is about their folders
    above_of = functools.cache(lambda folder: printable(folder).split("/") if folder else [])
    homes = {path: above_of(path.rpartition("/")[0]) for path in images if path not in others}
    depth = options.class_level or 1 + _are_splits([home for home in homes.values() if home], 0)
    paths = [path for path, home in homes.items() if len(home) >= max(depth, options.task_level)]
    _check_depth(tree, files, homes, paths, options)
    folders = [homes[path] for path in paths]
    notes: list[str] = []

    def where(row: int) -> str:
        return str(tree.path / paths[row])

    def names(level: int) -> pa.ChunkedArray:
        return pa.chunked_array([[home[level] for home in folders]])

    timestamps, order, order_note = _order(tree, paths, options)
    labels = encode_labels(names(depth - 1), where)
    split = tasks = None
    varied = [level for level in range(depth - 1) if len({home[level] for home in folders}) > 1]
    split_level = next((level for level in range(depth - 1) if _are_splits(folders, level)), None)
    warnings = folder_warnings.of_classes(tree, files, paths, folders, depth, options, notes)
    if split_level is not None:
        parts = [split_in_name(home[split_level]) for home in folders]
        split = encode_split(pa.chunked_array([parts]), where, options, notes)
        warnings[:0] = folder_warnings.of_splits(tree, folders, split, split_level, depth, options)
    above = [level for level in varied if not _are_splits(folders, level)]
    if options.task_level or above:
        tasks = encode_tasks(names((options.task_level or above[-1] + 1) - 1), timestamps, where)
    rows = Rows(
        tree.images(paths),
        labels,
        LAYOUT,
        timestamps,
        split,
        order=order,
        order_note=order_note,
        notes=tuple(notes),
        tasks=tasks,
        flags=(*LEVEL_FLAGS, "time_zone"),
        warnings=tuple(warnings),
    )
    known = others.union(paths)
    unused = [name for name in files if name not in known]
    remedy = f"Put them in class folders, or confirm with --class_level={depth}."
    remedy = "" if options.class_level or options.rules < 3 else remedy
    return accounting.with_files(rows, tree.path, unused, remedy, paths, explained)


def _images(tree: Tree, files: list[str]) -> list[str]:
    if paths := [name for name in files if is_image(name)]:
        return paths
    hint = f" If {printable(files[0])} is the data, name that file." if files else ""
    raise InputError(f"{tree.path}: holds no images, feature shards or known dataset.{hint}")


def _are_splits(folders: list[list[str]], level: int) -> bool:
    """Names such as seg_train count only above further folders; freight_train may be a class."""
    names = {home[level] for home in folders}
    if all(name.lower() in SPLIT_NAMES for name in names):
        return True
    codes = [SPLIT_NAMES.get(split_in_name(name)) for name in names]
    is_above = all(len(home) > level + 1 for home in folders)
    return is_above and TRAIN in codes and None not in codes and len(set(codes)) == len(codes) > 1


def _check_depth(
    tree: Tree,
    files: list[str],
    homes: dict[str, list[str]],
    paths: list[str],
    options: DataOptions,
) -> None:
    """Refuse images that lie too high for a class, unless a flag has chosen the level."""
    kept, source = set(paths), tree.path
    loose = [path for path, home in homes.items() if home and path not in kept]
    if not paths and (options.class_level or options.task_level):
        deepest = max(map(len, homes.values()))
        raise InputError(
            f"{source}: has {deepest} levels of folders. Lower --class_level or --task_level."
        )
    if not paths or (loose and not options.class_level):
        remedy = "Put each class's images in a subfolder of its own, or list them in a manifest."
        if paths:
            level = len(homes[loose[0]]) + 1
            remedy = f"If such images have no labels, leave them out with --class_level={level}."
        raise InputError(
            f"{source}: no class folder holds {printable(loose[0]) if loose else 'the images'}. "
            f"{folder_warnings.table_advice(tree, files) or remedy}"
        )


def _order(
    tree: Tree, paths: list[str], options: DataOptions
) -> tuple[np.ndarray | None, np.ndarray, str]:
    """Return the capture times, the rows in stream order, and a description of that."""
    timestamps, reason = None, "of --time_column=none"
    if options.time_column != "none":
        timestamps, reason = capture_times.read_times(tree, paths, options)
    order = np.random.default_rng(options.split_seed).permutation(len(paths))
    if timestamps is None:
        return None, order, f"shuffled (seed {options.split_seed}), because {printable(reason)}"
    # Ties start shuffled, or an unset clock would give class by class.
    order = order[np.argsort(timestamps[order], kind="stable")]
    if options.ties == "name":
        capture_times.sort_bursts(order, timestamps, paths)
    return timestamps, order, "by EXIF capture time"
