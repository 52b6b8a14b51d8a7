"""CGLM rebuilt from Google Landmarks v2 and a table of times, by the recipe of the ACM paper.

That is the clean subset, less images without a time, less classes under 25 images, sorted by time
and split. The distributed order cannot be regenerated.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.io.archives import ArchivedImages
from data_pipelines.options import TIME_FLAGS, DataOptions
from data_pipelines.published.parts import find_root
from data_pipelines.rows import Rows, encode_labels, first
from data_pipelines.tables import columns
from data_pipelines.tables.numbers import matches
from data_pipelines.tables.text import Table
from data_pipelines.tables.times import parse_times

MIN_CLASS_SIZE = 25
_MODYN_TABLE = "cglm_labels_timestamps_clean.csv"
_TIME_TABLES = ("timestamps.csv", "timestamps.tsv", "timestamps.parquet", _MODYN_TABLE)
_KNOWN = ("id", "landmark_id", "images", "upload_date", "clean")


def read(folder: Path, options: DataOptions) -> Rows | None:
    """Read `folder`, or return None if it is not in this layout."""
    clean_list, time_table = _find(folder, "train_clean.csv"), _find(folder, *_TIME_TABLES)
    if not clean_list and not _find(folder, _MODYN_TABLE):
        return None
    if not time_table:
        raise InputError(
            f"{folder}: Google Landmarks has no times of its own. Add timestamps.csv with the "
            f"columns id and timestamp, or {_MODYN_TABLE} from github.com/eth-easl/cglm-metadata."
        )
    notes = [
        "CGLM was rebuilt by the paper's recipe. This is not the distributed order, "
        "and results on it are not comparable with published ones."
    ]
    table = columns.read_table(time_table, options, _KNOWN)
    dated_ids, times = _times(table, options, notes)
    if clean_list:
        ids, landmarks = _clean_images(columns.read_table(clean_list, options, _KNOWN))
    else:
        clean = matches(_column(table, "clean"), "(?i)^(true|1)$")
        ids, landmarks = _column(table, "id").filter(clean), _landmarks(table)[clean]

    dated = pc.index_in(ids, dated_ids).fill_null(-1).to_numpy()
    keep = np.flatnonzero(dated >= 0)
    _, member, sizes = np.unique(landmarks[keep], return_inverse=True, return_counts=True)
    notes.append(
        f"Of {len(ids):,} clean images, {len(ids) - len(keep):,} have no time and "
        f"{sizes[sizes < MIN_CLASS_SIZE].sum():,} are in classes under {MIN_CLASS_SIZE} images."
    )
    keep = keep[sizes[member] >= MIN_CLASS_SIZE]
    if not len(keep):
        raise InputError(f"{time_table}: no image is left. {notes[-1]} Check its ids.")
    keep = keep[pc.sort_indices(ids.take(keep)).to_numpy()]  # or equal times go class by class
    ids = ids.take(keep)
    folders = [pc.utf8_slice_codeunits(ids, place, place + 1) for place in range(3)]
    files = pc.binary_join_element_wise(ids, "jpg", ".")
    paths = columns.Texts(pc.binary_join_element_wise(*folders, files, "/"))
    root = find_root(paths, [folder / "train", folder / "images", folder], options)
    return Rows(
        ArchivedImages(paths, root),
        encode_labels(landmarks[keep], "row {}".format),
        "Google Landmarks v2 with times",
        times[dated[keep]],
        notes=tuple(notes),
        flags=("image_root", "encoding", *TIME_FLAGS),
    )


def _find(folder: Path, *names: str) -> Path | None:
    places = (home / name for name in names for home in (folder, folder / "metadata"))
    return next((path for path in places if path.is_file()), None)


def _column(table: Table, name: str) -> pa.ChunkedArray:
    column = table.columns[columns.column_named(table, name, "CGLM")]
    return column.cast(pa.string()).fill_null("")


def _landmarks(table: Table) -> np.ndarray:
    column = _column(table, "landmark_id")
    if (bad := ~matches(column, r"^\d{1,18}$")).any():
        raise InputError(f"{table.where(first(bad))}: landmark_id is not a number. Correct it.")
    return column.cast(pa.int64()).to_numpy()


def _clean_images(table: Table) -> tuple[pa.ChunkedArray, np.ndarray]:
    lists = pc.ascii_split_whitespace(_column(table, "images"))
    return pc.list_flatten(lists), np.repeat(_landmarks(table), pc.list_value_length(lists))


def _times(
    table: Table, options: DataOptions, notes: list[str]
) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Return the ids that have a time, and their times."""
    if not options.time_column and "uploaddate" in map(columns.plain, table.header):
        name = "upload_date"
    else:
        found = columns.find_roles(table, options, ["time"])
        name = table.header[found["time"]] if found else "timestamp"
    text = _column(table, name)
    rows = np.flatnonzero(~matches(text, "(?i)^(|nan|nat|none|null)$"))
    if not len(rows):
        raise InputError(f"{table.path}: the column {name!r} is empty. Fill in the times.")
    times = parse_times(text.take(rows), lambda row: table.where(rows[row]), options, notes)
    return _column(table, "id").take(rows), times
