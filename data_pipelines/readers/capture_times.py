"""The order of photos by the times in their EXIF data."""

import collections
import contextlib
import functools
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import ExifTags

from data_pipelines.base.errors import InputError
from data_pipelines.io.images import open_image
from data_pipelines.options import DataOptions
from data_pipelines.rows import natural_key
from data_pipelines.tables.times import parse_times
from data_pipelines.trees import Tree

_BATCH = 256
_LONGEST_BURST = 32  # more photos of one moment, in several folders, come from an unset clock


def read_times(tree: Tree, paths: list[str], options: DataOptions) -> tuple[np.ndarray | None, str]:
    """Return the times of the `paths` in `tree` if every readable photo has one; else why not."""
    times: list[str | None] = []
    with ThreadPoolExecutor(8) as pool:
        for start in range(0, len(paths), _BATCH):
            times += pool.map(functools.partial(_time_of, tree), paths[start : start + _BATCH])
            if "" in times[start:]:
                return None, f"{paths[times.index('')]} has no EXIF capture time"
    known = [time for time in times if time]
    if not known:
        return None, "no image can be opened"
    # Zones count only if every photo has one; otherwise all are compared as local times.
    zoned = all(not time.endswith(" ") for time in known)
    # A broken file is skipped later, so any time serves for it.
    texts = [
        (time or known[0]) if zoned else (time or known[0]).rpartition(" ")[0] for time in times
    ]
    try:
        return parse_times(pa.chunked_array([texts]), lambda row: paths[row], options, []), ""
    except InputError:
        return None, "an EXIF capture time is not a valid date"


def sort_bursts(order: np.ndarray, timestamps: np.ndarray, paths: list[str]) -> None:
    """Where rows of `order` share a time and their file names differ by a number, sort by that."""
    bursts = collections.defaultdict(list)
    for place, row in enumerate(order.tolist()):
        name = paths[row].rpartition("/")[2]
        bursts[timestamps[row], re.sub(r"\d+", "0", name)].append(place)
    for places in (places for places in bursts.values() if len(places) > 1):
        rows = order[places].tolist()
        homes = {paths[row].rpartition("/")[0] for row in rows}
        if len(homes) == 1 or (len(rows) <= _LONGEST_BURST and len(rows) < len(paths)):
            order[places] = sorted(rows, key=lambda row: natural_key(paths[row].split("/")[-1]))


def _time_of(tree: Tree, path: str) -> str | None:
    """Return "date time zone", "" for a photo without a time, and None for a broken file."""
    tags: dict[int, Any] = {}
    try:
        with tree.open(path) as file, open_image(file) as image, contextlib.suppress(Exception):
            exif = image.getexif()
            tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except Exception:  # Pillow raises many kinds on damaged files
        return None

    def text(tag: int) -> str:
        return str(tags.get(tag, "")).strip("\0 :")

    time = text(ExifTags.Base.DateTimeOriginal) or text(ExifTags.Base.DateTimeDigitized)
    if not time or time.startswith("0000"):
        return ""
    fraction = text(ExifTags.Base.SubsecTimeOriginal)
    return (
        f"{time}.{fraction if fraction.isdigit() else 0} {text(ExifTags.Base.OffsetTimeOriginal)}"
    )
