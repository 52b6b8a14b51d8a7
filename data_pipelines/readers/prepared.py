"""Image-classification datasets that TFDS has prepared, ours or anyone's."""

import bisect
import functools
import hashlib
import itertools
import json
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from data_pipelines.base import atomic
from data_pipelines.base.cache import cache_folder
from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.io import urls
from data_pipelines.io.images import EncodedImages, file_stamp
from data_pipelines.options import DataOptions
from data_pipelines.readers import record_files
from data_pipelines.rows import SPLIT_NAMES, Rows, encode_labels, encode_split, natural_key
from data_pipelines.tables.columns import Texts

INFO_FILE = "dataset_info.json"
INDEX_FILE = "index_{split}.parquet"  # our builders' labels, paths and times, without the images
_OPEN_SHARDS = 64


def data_root(data_dir: str) -> Path:
    """Return the folder of prepared datasets, with the same default as TFDS."""
    root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    urls.refuse(root, "--data_dir" if data_dir else "TFDS_DATA_DIR")
    return Path(root).expanduser().absolute()


def locate(name: str, options: DataOptions) -> Path:
    """Return the folder of NAME[/CONFIG][:VERSION], in its newest version unless one is named."""
    root = data_root(options.data_dir)
    base, _, version = name.partition(":")
    found: list[Path] = []
    if re.fullmatch(r"\w[\w./-]*", base) and re.fullmatch(r"[\d.*]*", version):
        for pattern in (f"{version or '*'}/{INFO_FILE}", f"*/{version or '*'}/{INFO_FILE}"):
            versions = (path.parent for path in (root / base).glob(pattern))
            found = found or [path for path in versions if re.fullmatch(r"[\d.]+", path.name)]
    if not found:
        raise InputError(
            f"tfds:{name} is not prepared in {root}. Name the right folder with --data_dir, "
            f"prepare it with `tfds build {base} --file_format=array_record`, "
            "or make it from your own files with `ocl-jax build`."
        )
    if len(configs := sorted({path.parent.name for path in found})) > 1:
        names = " or ".join(f"tfds:{base}/{config}" for config in configs)
        raise InputError(f"tfds:{name} is prepared in several configs. Use {names}.")
    return max(found, key=natural_key)


def read(folder: Path, options: DataOptions) -> Rows:
    """Read the dataset that is prepared in `folder`."""
    from pyarrow import parquet

    info = _read_info(folder)
    image_key, label_key = _keys(info, folder, options)
    names = sorted((n for n in info.splits if n in SPLIT_NAMES), key=SPLIT_NAMES.__getitem__)
    names = list(info.splits) if len(info.splits) == 1 else names
    kind = info.file_format.value if info.file_format else "tfrecord"
    tables, shards = {}, []
    for name in names:
        split = info.splits[name]
        files = list(zip(map(Path, split.filepaths), split.shard_lengths, strict=True))
        index = folder / INDEX_FILE.format(split=name)
        if index.exists():
            table = parquet.ParquetFile(index).read()
        elif (labels := _scan_labels(files, kind, label_key)).max(initial=-1) >= 0:
            table = _foreign_index(labels, info.features[label_key].names, name)
        else:
            continue  # a split whose labels are withheld
        tables[name] = table
        shards += files
    if not tables:
        raise InputError(
            f"{folder}: has no labelled split named train, validation or test; its splits are: "
            f"{', '.join(info.splits)}. List its images in a manifest instead."
        )
    notes = [f"The split {n!r} is not used." for n in info.splits if n not in tables]
    table = pa.concat_tables(tables.values())

    def where(row: int) -> str:
        return f"{folder}, {table['path'][row].as_py()}"

    is_ours = (folder / INDEX_FILE.format(split="train")).exists()
    split = None
    if is_ours or len(tables) > 1:
        codes = encode_split(
            pa.chunked_array([list(tables)]), lambda _: str(folder), options, notes
        )
        split = np.repeat(codes, [len(part) for part in tables.values()])
    timestamps = table["timestamp"].to_numpy() if "timestamp" in table.column_names else None
    merged = options.split != "auto" and timestamps is not None
    labels = table["label"]
    return Rows(
        _Records(shards, kind, image_key, Texts(table["path"])),
        encode_labels(labels.to_numpy() if pa.types.is_integer(labels.type) else labels, where),
        f"TFDS dataset {info.full_name}",
        timestamps,
        split,
        order=None if merged else np.arange(len(table)),
        order_note="as prepared",
        notes=tuple(notes),
        flags=("data_dir", "path_column", "label_column"),
    )


def _read_info(folder: Path) -> Any:
    import tensorflow_datasets as tfds

    try:
        file_format = json.loads((folder / INFO_FILE).read_bytes()).get("fileFormat", "tfrecord")
        if file_format in record_files.READERS:
            return tfds.builder_from_directory(str(folder.absolute())).info
    except Exception as error:  # TFDS raises many kinds
        raise InputError(f"{folder}: TFDS cannot open it ({error}). Prepare it again.") from None
    raise InputError(
        f"{folder}: is stored as {file_format}, which is not read. "
        "Prepare it with file_format='array_record'."
    )


def _keys(info: Any, folder: Path, options: DataOptions) -> tuple[str, str]:
    """Return the names of the image and of the label."""
    import tensorflow_datasets as tfds

    features = dict(info.features.items()) if hasattr(info.features, "items") else {}
    usual = [key for key in info.supervised_keys or () if isinstance(key, str)]

    def choose(kind: type, named: str, flag: str, default: str) -> str:
        candidates = [key for key, feature in features.items() if isinstance(feature, kind)]
        preferred = [named] if named else [*usual, default, *candidates[: len(candidates) == 1]]
        for key in preferred:
            if key in candidates:
                return key
        raise InputError(
            f"{folder}: needs one {kind.__name__} feature, and has: "
            f"{', '.join(candidates) or 'none'}. Choose one with {flag}."
        )

    return (
        choose(tfds.features.Image, options.path_column, "--path_column", "image"),
        choose(tfds.features.ClassLabel, options.label_column, "--label_column", "label"),
    )


def _foreign_index(labels: np.ndarray, names: list[str], split: str) -> pa.Table:
    has_names = names != [str(number) for number in range(len(names))]
    return pa.table(
        {
            "path": pa.array(np.char.add(f"{split}/", np.arange(len(labels)).astype(str))),
            "label": pa.array(names).take(pa.array(labels, mask=labels < 0))
            if has_names
            else labels,
        }
    )


def _scan_labels(shards: list[tuple[Path, int]], kind: str, key: str) -> np.ndarray:
    """Read every record's label. They are kept in the user's cache, so this happens once."""
    identity = "\n".join([key, *(file_stamp(path) for path, _ in shards)])
    cache = cache_folder() / "tfds-labels" / f"{hashlib.sha256(identity.encode()).hexdigest()}.npy"
    try:
        return np.load(cache, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        pass
    records = _Records(shards, kind, key, [])
    rows = tqdm(range(len(records)), "Reading labels", delay=2, disable=None)
    labels = np.fromiter((records.feature(row).int64_list.value[0] for row in rows), np.int64)
    try:
        with atomic.replacing(cache, shared=True) as partial, partial.open("wb") as file:
            np.save(file, labels)
    except OSError:
        pass  # without a cache the labels are read again next time
    return labels


class _Records(EncodedImages):
    """One feature of the records in `shards`, which are files of one `kind` and their lengths."""

    def __init__(
        self, shards: list[tuple[Path, int]], kind: str, key: str, names: Sequence[str]
    ) -> None:
        if kind == "array_record":
            record_files.require_array_record()
        from tensorflow_datasets.proto import tf_example_pb2

        self._paths = [path for path, _ in shards]
        self._stamps = [file_stamp(path) for path in self._paths]
        self._starts = [0, *itertools.accumulate(length for _, length in shards)]
        self._key, self._names, self._parse = key, names, tf_example_pb2.Example.FromString
        self._reader = functools.lru_cache(_OPEN_SHARDS)(record_files.READERS[kind])
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._starts[-1]

    def _locate(self, row: int) -> tuple[int, int]:
        shard = bisect.bisect_right(self._starts, row) - 1
        return shard, int(row) - self._starts[shard]

    def feature(self, row: int) -> Any:
        from google.protobuf.message import DecodeError

        shard, offset = self._locate(row)
        try:
            with self._lock:
                record = self._reader(self._paths[shard])(offset)
            return self._parse(record).features.feature[self._key]
        except (RuntimeError, IndexError, ValueError, OSError, DecodeError) as error:
            raise BrokenImageError(
                f"{self._paths[shard]}: record {offset} is damaged ({error}). Prepare it again."
            ) from None

    def read(self, row: int) -> bytes:
        return b"".join(self.feature(row).bytes_list.value)

    def names(self, rows: np.ndarray) -> list[str]:
        return [self._names[row] for row in np.asarray(rows).tolist()]

    def stamp(self, row: int) -> str:
        shard, offset = self._locate(row)
        return f"{self._stamps[shard]}:{self._key}:{offset}"
