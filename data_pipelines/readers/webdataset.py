"""WebDataset shards: tar files in which `KEY.jpg` lies beside `KEY.cls` or `KEY.json`."""

import collections
import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from data_pipelines.base.errors import InputError
from data_pipelines.io.archives import Member, PackedImages, list_members
from data_pipelines.io.images import is_image
from data_pipelines.options import DataOptions
from data_pipelines.readers import json_files, manifests, table_files
from data_pipelines.rows import Rows
from data_pipelines.tables import columns
from data_pipelines.tables.text import Table
from data_pipelines.trees import is_clutter

_LABEL_FILES = ("cls", "cls2", "class", "label", "cls.txt", "label.txt")

_Samples = dict[str, dict[str, Member]]  # by key, then by what follows its first dot


def read(source: Path, paths: list[Path], options: DataOptions, labelled: bool) -> Rows | None:
    """Read the archives at `paths`, in `source`; or return None if they are not such shards."""
    if not labelled or paths[0].suffix.lower() != ".tar":
        return None
    home = source.parent if source in paths else source
    tables: list[Table] = []
    images: dict[str, Member] = {}
    for path in paths:
        samples = _samples(path)
        if not tables and not any(len(files) > 1 for files in samples.values()):
            return None
        records, lone = [], 0
        for key, files in samples.items():
            name = f"{path.relative_to(home)}/{key}"
            if not (ending := _image_ending(name, files, options)):
                lone += 1
                continue
            images[f"{name}.{ending}"] = files[ending]
            records.append(_fields(name, files))
        if len(table := json_files.from_records(path, records)) < max(1, len(records)):
            raise InputError(f"{path}: needs a KEY.cls or KEY.json beside each image. Add them.")
        notes = (f"Samples left out, as they have no image: {lone:,}.",) if lone else ()
        tables.append(dataclasses.replace(table, notes=notes))
    table = table_files.join(home, tables)
    rows = manifests.read(table, options, labelled, PackedImages(list(images), images))
    return dataclasses.replace(rows, layout="WebDataset")


def _samples(path: Path) -> _Samples:
    samples: _Samples = collections.defaultdict(dict)
    for name, member in list_members(path):
        if not any(map(is_clutter, name.split("/"))):
            folder, slash, file = name.rpartition("/")
            key, _, ending = file.partition(".")
            samples[folder + slash + key][ending] = member
    return samples


def _image_ending(name: str, files: dict[str, Member], options: DataOptions) -> str:
    endings = [e for e in files if is_image(f".{e}") and options.path_column in ("", e)]
    if len(endings) > 1:
        raise InputError(
            f"{name}: has the images {columns.list_names(endings)}. Choose with --path_column."
        )
    return endings[0] if endings else ""


def _fields(name: str, files: dict[str, Member]) -> dict[str, Any]:
    """Return the plain values in a sample's JSON file, and its label file as `label`."""
    fields = {}
    try:
        if "json" in files:
            fields = dict(json.loads(files["json"].read(name)))
        if label := next((ending for ending in _LABEL_FILES if ending in files), None):
            text = files[label].read(name).decode().strip()
            if "label" in fields:
                fields["json_label"] = fields["label"]
            fields["label"] = int(text) if re.fullmatch(r"0|-?[1-9]\d{0,17}", text) else text
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: its label cannot be read ({error}). Write it again.") from None
    return {key: value for key, value in fields.items() if not isinstance(value, list | dict)}
