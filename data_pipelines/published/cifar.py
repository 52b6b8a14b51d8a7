"""CIFAR-10 and CIFAR-100, in the Python and the binary version that their authors distribute."""

import io
import pickle
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipelines.base.cache import cache_folder
from data_pipelines.base.errors import InputError
from data_pipelines.io.images import ArrayImages
from data_pipelines.options import DataOptions
from data_pipelines.readers import prepared
from data_pipelines.rows import Rows, encode_labels, split_by_lengths
from data_pipelines.splits import PRETRAIN_SHARE

# For each name: the title, the files of train and then test, and what a download is called.
_DATASETS = {
    "cifar10": ("CIFAR-10", (*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"), "cifar-10-"),
    "cifar100": ("CIFAR-100", ("train", "test"), "cifar-100-"),
}
NAMES = tuple(_DATASETS)
_SHAPE = (3, 32, 32)
_PIXELS = 3 * 32 * 32


def read(folder: Path, options: DataOptions) -> Rows | None:
    """Read `folder`, or return None if it is not in this layout."""
    found = [(name, place) for name in NAMES if (place := _find(name, folder))]
    if len(found) > 1:
        raise InputError(f"{folder}: holds two datasets. Name {found[0][1]} or {found[1][1]}.")
    return _read(*found[0], options) if found else None


def read_named(name: str, options: DataOptions) -> Rows:
    """Read the dataset `name` from `data_dir` or the cache, or else as TFDS has prepared it."""
    folder = Path(options.data_dir).expanduser() if options.data_dir else cache_folder()
    if place := _find(name, folder):
        return _read(name, place, options)
    if (prepared.data_root(options.data_dir) / name).is_dir():
        return prepared.read(prepared.locate(name, options), options)
    title, _, download = _DATASETS[name]
    raise InputError(
        f"{title} is missing. Download https://www.cs.toronto.edu/~kriz/{download}python.tar.gz "
        f"to {folder}, or name its folder with --data_dir."
    )


def read_archive(path: Path, options: DataOptions) -> Rows | None:
    """Read the .tar.gz file at `path`, or return None if it is not named as CIFAR's are."""
    names = [name for name in NAMES if path.name.startswith(_DATASETS[name][2])]
    return _read(names[0], path, options) if names else None


def _find(name: str, folder: Path) -> Path | None:
    """Return the dataset's folder or its archive, at `folder` or just inside."""
    _, batches, download = _DATASETS[name]
    for place in (folder, *sorted(folder.glob(f"{download}*"))):
        ends = (batches[0], batches[-1])
        if place.name.endswith(".tar.gz") or any(
            all((place / f"{batch}{suffix}").is_file() for batch in ends) for suffix in ("", ".bin")
        ):
            return place
    return None


def _read(name: str, place: Path, options: DataOptions) -> Rows:
    title, batches, _ = _DATASETS[name]
    kinds = ("label",) if name == "cifar10" else ("coarse_label", "fine_label")
    kind = kinds[-1] if options.label_column in ("", "label") else options.label_column
    if kind not in kinds:
        raise InputError(f"{title} has no --label_column={kind}. Use {' or '.join(kinds)}.")
    try:
        files = _files(place)
        if batches[0] in files:
            parts = [_unpickled(files[batch]) for batch in batches]
            pixels = [part["data"].array() for part in parts]
            labels = [np.array(part[f"{kind}s"], np.int64) for part in parts]
            meta = _unpickled(files["batches.meta" if name == "cifar10" else "meta"])
            names = list(map(_text, meta[f"{kind}_names"]))
        else:  # each record is its labels, then its pixels
            width = len(kinds) + _PIXELS
            records = [
                np.frombuffer(files[f"{b}.bin"], np.uint8).reshape(-1, width) for b in batches
            ]
            pixels = [part[:, len(kinds) :] for part in records]
            labels = [part[:, kinds.index(kind)].astype(np.int64) for part in records]
            listing = "batches.meta.txt" if name == "cifar10" else f"{kind}_names.txt"
            names = files[listing].decode().split()
        if list(map(len, pixels)) != list(map(len, labels)):
            raise ValueError("the pictures and the labels differ in number")
        pictures = np.concatenate(pixels).reshape(-1, *_SHAPE).transpose(0, 2, 3, 1)
        classes = pa.chunked_array([pa.array(names).take(np.concatenate(labels))])
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"{place}: is not the whole of {title} ({error!r}). Download it again."
        ) from None
    tested = len(labels[-1])
    pretrain = round(PRETRAIN_SHARE * (len(pictures) - tested))
    return Rows(
        ArrayImages(pictures, name),
        encode_labels(classes, "row {}".format),
        title,
        split=split_by_lengths([pretrain, len(pictures) - tested - pretrain, tested]),
        flags=("data_dir", "label_column"),
    )


def _files(place: Path) -> dict[str, bytes]:
    if place.is_dir():
        wanted = ("data_batch", "test", "train", "batches.meta", "meta", "coarse", "fine")
        paths = [path for path in place.iterdir() if path.name.startswith(wanted)]
        return {path.name: path.read_bytes() for path in paths if path.is_file()}
    with tarfile.open(place) as archive:
        members = ((member.name, archive.extractfile(member)) for member in archive)
        return {name.rpartition("/")[2]: file.read() for name, file in members if file}


def _unpickled(data: bytes) -> dict[str, Any]:
    fields = _Unpickler(io.BytesIO(data), encoding="bytes").load()
    return {_text(key): value for key, value in fields.items()}


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


class _PickledArray:
    """Stands in for NumPy's classes, and only keeps what the pickle would have given them."""

    def __init__(self, *arguments: Any) -> None:
        self._data, self._order = arguments[0], arguments[-1]  # if it calls `_frombuffer`

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._data, self._order = state[-1], "F" if state[-2] is True else "C"

    def array(self) -> np.ndarray:
        return np.frombuffer(self._data, np.uint8).reshape(-1, _PIXELS, order=self._order)


class _Unpickler(pickle.Unpickler):
    """Runs nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            return _PickledArray
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is never loaded")
