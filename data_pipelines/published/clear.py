"""CLEAR-10 and CLEAR-100, zipped or not: train/ and test/, each in buckets of time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from data_pipelines.base.errors import InputError
from data_pipelines.io.images import is_image
from data_pipelines.options import DataOptions
from data_pipelines.rows import PRETRAIN, TEST, TRAIN, Rows, encode_labels, natural_key
from data_pipelines.tables.times import parse_times
from data_pipelines.trees import Folder, Tree


class _Photo(NamedTuple):
    path: str
    label: str
    bucket: int
    uploaded: str
    split: int


def read(folder: Path, options: DataOptions) -> Rows | None:
    """Read `folder`, or return None if it is not in this layout."""
    return read_tree(Folder(folder), options)


def read_tree(tree: Tree, options: DataOptions) -> Rows | None:
    """Read a folder or archives, or return None if they are not in this layout."""
    folder = tree.path
    train = next((n for n in ("train/", "train_image_only/", "") if _is_side(tree, n)), None)
    if train is None:
        return None
    photos = list(_photos(tree, train, TRAIN))
    if has_test := _is_side(tree, "test/"):
        photos += _photos(tree, "test/", TEST)
    if not photos:
        raise InputError(f"{folder}: labeled_images holds no images. Unpack the whole archive.")
    paths, labels, buckets, uploaded, sides = zip(*photos, strict=True)

    def where(row: int) -> str:
        return str(folder / paths[row])

    notes = [] if has_test else ["There is no test folder."]
    # The files go class by class, so ties are broken at random.
    order = np.random.default_rng(options.split_seed).permutation(len(photos))
    if all(uploaded):
        timestamps = parse_times(pa.chunked_array([uploaded]), where, options, notes)
        order = order[np.argsort(timestamps[order], kind="stable")]
        order_note = "by bucket, then by upload time"
    else:
        timestamps = None
        order_note = (
            f"by bucket, then shuffled (seed {options.split_seed}) for lack of upload times"
        )
    order = order[np.argsort(np.array(buckets)[order], kind="stable")]
    split = np.array(sides, np.int8)
    split[(split == TRAIN) & (np.array(buckets) == 0)] = PRETRAIN
    return Rows(
        (Folder(Path(options.image_root).expanduser()) if options.image_root else tree).images(
            paths
        ),
        encode_labels(pa.chunked_array([labels]), where),
        "CLEAR",
        timestamps,
        split,
        order=order,
        order_note=order_note,
        notes=tuple(notes),
        flags=("image_root", "time_zone", "date_order"),
    )


def _is_side(tree: Tree, side: str) -> bool:
    has_index = tree.has(f"{side}class_names.txt") or tree.has(f"{side}labeled_metadata/")
    return has_index and tree.has(f"{side}labeled_images/")


def _photos(tree: Tree, side: str, split: int) -> Iterator[_Photo]:
    """List from the metadata where there is some, so that missing images are counted."""
    home = f"{side}labeled_metadata/"
    tables = [name for name in tree.files(home) if re.fullmatch(r"[^/]+/[^/]+\.json", name)]
    for table in sorted(tables, key=natural_key):
        bucket, label = table.removesuffix(".json").split("/")
        try:
            with tree.open(home + table) as file:
                records = json.load(file)
            for record in records.values():
                uploaded = str(record.get("DATE_UPLOADED") or "")
                yield _Photo(side + record["IMG_PATH"], label, int(bucket), uploaded, split)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{tree.path / home / table}: is not CLEAR's metadata ({error!r}). "
                "Download the archive again."
            ) from None
    if not tables:
        for path in tree.files(f"{side}labeled_images/"):
            bucket, *rest = path.split("/")
            if bucket.isdecimal() and len(rest) == 2 and is_image(path):
                yield _Photo(f"{side}labeled_images/{path}", rest[0], int(bucket), "", split)
