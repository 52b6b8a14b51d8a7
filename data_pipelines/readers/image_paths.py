"""From the paths or ids in a table to the files that they mean."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from data_pipelines.io.images import ImageFiles, is_image
from data_pipelines.io.remote_data import ImageObjects
from data_pipelines.options import DataOptions
from data_pipelines.rows import first
from data_pipelines.tables import columns
from data_pipelines.tables.text import Table
from data_pipelines.trees import UPLOAD_PREFIX, images_by_name, plain_path

_PROBES = 20


def read(table: Table, index: int, options: DataOptions, notes: list[str]) -> ImageFiles:
    """Return the images that column `index` of `table` lists, and add to `notes` how."""
    column = table.columns[index]
    if not columns.is_text(column) and not pa.types.is_integer(column.type) and len(column):
        raise InputError(
            f"{table.path}: the column {table.header[index]!r} holds {column.type}, not paths. "
            "Choose another with --path_column."
        )
    text = pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
    text = pc.replace_substring(text, "\\", "/")
    for bad, cause in (
        (pc.equal(text, ""), "the path is empty. Fill it in or remove the row"),
        (pc.starts_with(text, "http://"), "the path is a URL. Download the images first"),
        (pc.starts_with(text, "https://"), "the path is a URL. Download the images first"),
    ):
        if pc.any(bad).as_py():
            raise InputError(f"{table.where(first(bad))}: {cause}.")
    paths, root = columns.Texts(text), table.home
    if options.image_root and not (root := Path(options.image_root).expanduser()).is_dir():
        raise InputError(f"--image_root={root} is not a folder. Name the one with the images.")
    is_remote = (pc.any(pc.starts_with(text, f"{scheme}://")).as_py() for scheme in urls.EXTRAS)
    if urls.url_of(root) or any(is_remote):
        return ImageObjects(paths, root)
    probes = [paths[row] for row in range(0, len(paths), 1 + len(paths) // _PROBES)]
    are_there = 2 * sum(os.path.isfile(root / path) for path in probes) > len(probes)
    if are_there and not (options.rules >= 3 and _may_be_respelled(text, root)):
        return ImageFiles(paths, root)
    if found := _search(table, paths, root):
        path, file = next(iter(found.items()))
        notes.append(
            f"Paths that were found by their endings: {len(found):,}, as {path} at {file}."
        )
    return ImageFiles(paths, root, found)


def _may_be_respelled(paths: pa.ChunkedArray, root: Path) -> bool:
    """Say whether paths with accents lead nowhere, as after a copy from a Mac."""
    accented = paths.filter(pc.invert(pc.string_is_ascii(paths)))
    probes = accented[:: 1 + len(accented) // _PROBES].to_pylist()
    return not all(os.path.isfile(root / path) for path in probes)


def _search(table: Table, paths: Sequence[str], root: Path) -> dict[str, str]:
    """Find each absent path's file: one that ends as it does, or that it ends in."""
    named = images_by_name(root, len(paths))
    listed = {file for files in named.values() for file in files}
    found: dict[str, str] = {}
    owners: dict[str, str] = {}
    for row, path in enumerate(paths if named else ()):
        if path in listed or os.path.isfile(root / path):
            continue
        files = _fitting(os.path.normpath(path), named)
        files = files or _fitting(os.path.normpath(unquote(path.rpartition("?d=")[2])), named)
        if len(files) > 1:
            raise InputError(
                f"{table.where(row)}: {path!r} could be {files[0]} or {files[1]}. "
                "Name the images' own folder with --image_root, or write the whole paths."
            )
        if files and (other := owners.setdefault(files[0], path)) != path:
            raise InputError(
                f"{table.where(row)}: {path!r} and {other!r} are absent, and both end like "
                f"{root / files[0]}. Name the folder above them all with --image_root."
            )
        if files:
            found[path] = files[0]
    return found


def _fitting(path: str, named: dict[str, list[str]]) -> list[str]:
    """Return the files that are the longest ending of `path`, or else those that end in it."""
    name = path.rpartition("/")[2]
    files = named.get(plain_path(name), [])
    if prefix := UPLOAD_PREFIX.match(name):  # that upload or its original, never another upload
        same = [file for file in files if prefix[0] in file]
        files = same or [file for file in files if not UPLOAD_PREFIX.search(file)]
    path = plain_path(path)
    as_written = {
        file: plain_path(f"/{file}" if is_image(path) else f"/{file.rpartition('.')[0]}")
        for file in files
    }
    endings = [file for file, name in as_written.items() if f"/{path}".endswith(name)]
    if endings:
        deepest = max(file.count("/") for file in endings)
        return [file for file in endings if file.count("/") == deepest]
    return [file for file, name in as_written.items() if name.endswith(f"/{path}")]
