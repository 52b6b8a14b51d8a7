"""Signs, in the structure of folders of photos, that the wrong level is taken for the classes.

In each function, `folders` has the folders above each image, and `depth` counts from 1.
"""

import collections
import contextlib
import os
import re

import numpy as np
import pyarrow as pa

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics.non_samples import PICTURES
from data_pipelines.options import DataOptions
from data_pipelines.rows import SPLIT_NAMES, TEST, TRAIN, VALIDATION, distinct, split_in_name
from data_pipelines.tables import columns
from data_pipelines.tables.text import Table
from data_pipelines.trees import Folder, Tree

_TABLES = (".csv", ".tsv", ".parquet", ".jsonl", ".csv.gz")
_OTHER_TABLES = (".xlsx", ".xls", ".json", ".txt", ".mat")
_JSON_BYTES = 1 << 28
_DATE = re.compile(r"(19|20)\d\d([-_.]?[01]\d([-_.]?[0-3]\d)?)?")


def of_classes(
    tree: Tree,
    files: list[str],
    paths: list[str],
    folders: list[list[str]],
    depth: int,
    options: DataOptions,
    notes: list[str],
) -> list[str]:
    """Return the warnings about the classes of the images at `paths`, and add lesser to `notes`."""
    if options.class_level:
        return []
    classes = [home[depth - 1] for home in folders]
    confirm = f"or confirm the folders as classes with --class_level={depth}."
    is_one = len(set(classes)) == 1
    if options.path_column != "none" and options.format != "folders":
        for name in _tables(files, _TABLES):
            if is_one or _gives_other_labels(tree, name, paths, classes, options):
                return [
                    f"{tree.path}: its folders, such as {classes[0]!r}, would be the classes, but "
                    f"the labels may be in {name}. {_read_it(tree, name)}, {confirm}"
                ]
    if is_one and depth == 1 and all(len(home) > 1 for home in folders):
        inner = f"--data={tree.path / classes[0]} or " if isinstance(tree, Folder) else ""
        return [
            f"{tree.path}: its only subfolder would be the only class. "
            f"For the classes inside it, use {inner}--class_level=2."
        ]
    if is_one and not options.is_for_teaching:
        advice = table_advice(tree, files) or "Give each class a folder."
        return [
            f"{tree.path}: {classes[0]!r} would be the only class, and score 100%. "
            f"{advice[:-1]}, {confirm}"
        ]
    if found := _recurring_level(folders, depth):
        level, shared = found
        return [
            f"{tree.path}: the class folders, such as {classes[0]!r}, hold the same "
            f"{len(shared):,} subfolders ({columns.list_names(shared, most=3)}), which may be the "
            f"classes. Use them with --class_level={level}, which makes the folders above them "
            f"the tasks, {confirm}"
        ]
    names = sorted(set(classes))
    splits = [SPLIT_NAMES.get(split_in_name(name)) for name in names]
    if TRAIN in splits and len({*splits} - {None}) > 1 and 2 * splits.count(None) <= len(names):
        advice = table_advice(tree, files) or "Put class folders inside them."
        return [
            f"{tree.path}: the folders {columns.list_names(names, most=3)} look like splits, not "
            f"classes. {advice[:-1]}, {confirm}"
        ]
    if options.rules >= 3 and (doubt := _no_class(names, folders, depth)):
        advice = table_advice(tree, files) or "Move it away or list the labels in a manifest."
        return [f"{tree.path}: {doubt}, and would be a class. {advice[:-1]}, {confirm}"]
    if _are_numbered(names) and (name := _json_about(tree, files, paths, names)):
        return [
            f"{tree.path}: its folders are only numbered, such as {names[0]!r}, and the labels "
            f"may be in {name}. {_read_it(tree, name)}, {confirm}"
        ]
    if len({tuple(home[depth - 1 :]) for home in folders}) >= 2 * len(names):
        below = sorted({"".join(home[depth : depth + 1]) for home in folders})
        if _are_numbered(names) and len(below) > len(names) and all(map(_is_words, below)):
            return [
                f"{tree.path}: its folders are only numbered, such as {names[0]!r}, but those in "
                f"them have names, such as {below[0]!r}. Use these as the classes with "
                f"--class_level={depth + 1}, {confirm}"
            ]
        notes.append(f"Each class's subfolders are merged; --class_level={depth + 1} uses them.")
    return []


def of_splits(
    tree: Tree,
    folders: list[list[str]],
    split: np.ndarray,
    level: int,
    depth: int,
    options: DataOptions,
) -> list[str]:
    """Doubt each folder of a split, at `level` from 0, that has none of the stream's classes."""
    classes, codes = collections.defaultdict(set), {}
    for home, code in zip(folders, split.tolist(), strict=True):
        classes[home[level]].add(home[depth - 1])
        codes[home[level]] = code
    train = next((name for name, code in codes.items() if code == TRAIN), None)
    if train is None:
        return []
    deeper = _recurring_level(folders, depth)
    remedy = f"If the classes lie deeper, use --class_level={deeper[0]}" if deeper else ""
    remedy = (
        remedy or f"Sort it into class folders, or leave it out with --data={tree.path / train}"
    )
    return [
        f"{tree.path}: {name}/ shares no class with {train}/; its folders are "
        f"{columns.list_names(sorted(found), most=3)}. {remedy}."
        for name, found in classes.items()
        if not found & classes[train]
        and (len(found) == 1 or (codes[name] == TEST and options.split == "auto"))
    ]


def table_advice(tree: Tree, files: list[str]) -> str:
    """Say how to read a table among the `files` of `tree`, if there is one."""
    tables = _tables(files, _TABLES) or _tables(files, _OTHER_TABLES)
    return f"The labels may be in {tables[0]}. {_read_it(tree, tables[0])}." if tables else ""


def _tables(files: list[str], suffixes: tuple[str, ...]) -> list[str]:
    found = [name for name in files if name.lower().endswith(suffixes) and name.count("/") < 2]
    return [name for name in found if not re.search("(?i)readme|licen[cs]e", name)]


def _read_it(tree: Tree, name: str) -> str:
    flags = "name its columns with --path_column and --label_column"
    if not isinstance(tree, Folder):
        return f"To read them, unpack the archive and {flags}"
    if not name.lower().endswith((*_TABLES, ".json")):
        return f"To read them, save them as CSV and {flags}"
    return f"To read them, use --data={tree.path / name} and {flags}"


def _no_class(names: list[str], folders: list[list[str]], depth: int) -> str:
    """Name a folder, among the classes' `names`, that is evidently something else."""
    known = set(names)
    for name in names:
        if PICTURES.fullmatch(name) and (name.lower() != "image" or len(names) == 1):
            return f"{name}/ is what an export calls its pictures, whatever their labels"
        if (match := re.fullmatch(r"(?i)(.+)[-_ ]masks?", name)) and match[1] in known:
            return f"{name}/ seems to hold the masks of {match[1]}/"
        if SPLIT_NAMES.get(name.lower()) in (TEST, VALIDATION):  # a train is a vehicle too
            return f"{name}/ is named as a split is"
    inside = {(home[depth - 1], home[depth]) for home in folders if len(home) > depth}
    counts = collections.Counter(outer for outer, inner in inside if inner in known)
    holders = [name for name, count in counts.items() if count >= max(2, len(names) / 2)]
    return f"{holders[0]}/ holds folders named as the other classes are" if holders else ""


def _are_numbered(names: list[str]) -> bool:
    """Say whether `names` are one word with a count, as task1 and task2 are."""
    patterns = {re.sub(r"\d{1,3}", "#", name) for name in names}
    return len(patterns) == 1 and bool(re.fullmatch(r"[^#]{2,}#", patterns.pop()))


def _is_words(name: str) -> bool:
    return bool(re.fullmatch(r"\D+", name)) and not split_in_name(name)


def _json_about(tree: Tree, files: list[str], paths: list[str], classes: list[str]) -> str:
    """Return a JSON file at the top that mentions the first image, but not the first class."""
    for name in (name for name in files if name.lower().endswith(".json") and "/" not in name):
        with tree.open(name) as file:
            text = file.read(_JSON_BYTES).decode(errors="replace")
        if paths[0].rpartition("/")[2] in text and f'"{classes[0]}"' not in text:
            return name
    return ""


def _recurring_level(folders: list[list[str]], depth: int) -> tuple[int, list[str]] | None:
    """Return the first deeper level whose names recur from class to class, and those names."""
    for level in range(depth, max(map(len, folders))):
        deep = [home for home in folders if len(home) > level]
        owners = collections.Counter(name for _, name in {(h[depth - 1], h[level]) for h in deep})
        shared = {
            name
            for name, count in owners.items()
            if count > 1 and name.lower() not in SPLIT_NAMES and not _DATE.fullmatch(name)
        }
        if len(shared) > 1 and 2 * sum(home[level] in shared for home in deep) > len(folders):
            return level + 1, sorted(shared)
    return None


def _gives_other_labels(
    tree: Tree, name: str, paths: list[str], classes: list[str], options: DataOptions
) -> bool:
    """Say whether a table lists these images and sorts them, but not as their folders do."""
    if not isinstance(tree, Folder):
        return "/" not in name
    if "/" in name and not split_in_name(name.partition("/")[0]):
        return False
    with contextlib.suppress(InputError):
        table = columns.read_table(tree.path / name, options)
        cells = _plain_columns(table)
        known = collections.defaultdict(set)
        for path, label in zip(paths, classes, strict=True):
            known[_stem(path)].add(label)
        for indices, values in cells:
            stems = [_stem(value) for value in values]
            if 2 * len(known.keys() & stems) > min(len(known), len(table)):
                listed = [known.get(stems[index], set()) for index in indices.tolist()]
                sortings = [c for c in cells if 1 < len(c[1]) <= len(table) / 2]
                return bool(sortings) and not any(_agrees(c[0], listed) for c in sortings)
    return False


def _plain_columns(table: Table) -> list[tuple[np.ndarray, list[str]]]:
    """Return the `distinct` values of each column that could hold names of files or classes."""
    return [
        distinct(column)
        for name, column in zip(table.header, table.columns, strict=True)
        if column.type in (pa.string(), pa.large_string()) or pa.types.is_integer(column.type)
        if columns.role_of(name) in ("", "path", "label")
    ]


def _stem(path: str) -> str:
    return os.path.splitext(re.split(r"[/\\]", path)[-1])[0]


def _agrees(values: np.ndarray, listed: list[set[str]]) -> bool:
    """Say whether the rows of each value lie in one class folder, of those `listed` for each."""
    common: dict[int, set[str]] = {}
    for value, folders in zip(values.tolist(), listed, strict=True):
        if folders:
            common[value] = common.get(value, folders) & folders
    return all(common.values()) and len(common) <= len(set().union(*listed))
