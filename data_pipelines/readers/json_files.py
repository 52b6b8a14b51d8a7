"""JSON files of labels as tables: COCO's annotations, a list of records, or labels by path."""

import collections
import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from data_pipelines.base.errors import InputError
from data_pipelines.tables import columns
from data_pipelines.tables.text import Table, open_text


def read(path: Path, encoding: str) -> Table:
    """Read the JSON file at `path`, which is in this `encoding` or else in its own."""
    with open_text(path, encoding) as file:
        text = file.read().lstrip("\ufeff")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: is not whole JSON ({error}). If it has a record a line, name it .jsonl."
        ) from None
    if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
        return _coco(path, content)
    if isinstance(content, dict) and isinstance(labels := content.get("labels"), dict):  # FiftyOne
        names = dict(enumerate(content.get("classes") or ()))
        content = {key: names.get(n, n) if isinstance(n, int) else n for key, n in labels.items()}
    if isinstance(content, dict) and all(isinstance(each, str | int) for each in content.values()):
        content = [{"path": name, "label": label} for name, label in content.items()]
    if not (content and isinstance(content, list) and all(isinstance(r, dict) for r in content)):
        raise InputError(
            f"{path}: this JSON is not COCO's, a list of records, or a label for each path. "
            "Save the labels as CSV, with a header such as: path,label"
        )
    return from_records(path, content)


def from_records(path: Path, records: list[dict[str, Any]]) -> Table:
    """Return a table of the `records`, with a column for each key that any of them has."""
    keys = dict.fromkeys(key for record in records for key in record)
    cells = {key: _column([record.get(key) for record in records]) for key in keys}
    return columns.from_arrow(path, pa.table(cells))


def _column(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # numbers and text mixed
        return pa.array([None if value is None else str(value) for value in values])


def _coco(path: Path, content: dict[str, Any]) -> Table:
    labels = collections.defaultdict(set)
    try:
        names = {each["id"]: each["name"] for each in content["categories"]}
        for each in content["annotations"]:
            labels[each["image_id"]].add(names[each["category_id"]])
        files = [(each["file_name"], labels[each["id"]]) for each in content["images"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: is not whole COCO JSON ({error!r}). Export it again.") from None
    if several := [(name, found) for name, found in files if len(found) > 1]:
        raise InputError(
            f"{path}: {len(several):,} of its COCO images have several classes, as {several[0][0]} "
            f"has {columns.list_names(sorted(map(str, several[0][1])))}. Crop each object, or "
            "list one class for each image in a CSV file."
        )
    table = from_records(path, [{"path": name, "label": min(one)} for name, one in files if one])
    bare = len(files) - len(table)
    notes = (f"Images left out, as they have no annotation: {bare:,}.",) if bare else ()
    return Table(path, table.header, table.columns, table.row_numbers, notes)
