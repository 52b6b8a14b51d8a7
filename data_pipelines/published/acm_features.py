"""The .npy feature files of the released ACM and EvalOCL code."""

import functools
import re
from pathlib import Path

import numpy as np

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.readers import label_files
from data_pipelines.readers.arrays import ArrayFeatures, open_array
from data_pipelines.readers.feature_files import as_column, join_columns
from data_pipelines.rows import Labels, Rows, encode_labels, natural_key
from data_pipelines.stream import SPLITS

_LAYOUT = ".npy features"
_BY_SPLIT = re.compile(r"(?P<prefix>(?:.*_)?)(?:pretrain|train|test)_features\.npy")
_CHUNK = re.compile(r"features_\d+\.npy")


def read(folder: Path, options: DataOptions) -> Rows | None:
    """Read `folder`, or return None if it is not in this layout."""
    files = sorted(folder.glob("[!.]*.npy"), key=natural_key)
    sets = {_set_name(path): path for path in files if _set_name(path) is not None}
    if len(sets) > 1:
        raise InputError(
            f"{folder}: holds {len(sets)} sets of features. Choose one by naming a file of it: "
            f"{', '.join(path.name for path in sets.values())}."
        )
    return read_file(sets.popitem()[1]) if sets else None


def _set_name(path: Path) -> str | None:
    if match := _BY_SPLIT.fullmatch(path.name):
        return match["prefix"]
    if _CHUNK.fullmatch(path.name):
        return "features_*.npy"
    return path.name if path.name.endswith("features.npy") else None


def read_file(path: Path, labelled: bool = True) -> Rows:
    """Read the set that `path` belongs to; without labels, that file alone."""
    if not labelled:
        features = ArrayFeatures.of(open_array(path), str(path))
        return Rows(features, Labels.unknown(len(features)), _LAYOUT)
    files, codes, notes = [path], None, []
    if match := _BY_SPLIT.fullmatch(path.name):
        files = [path.with_name(f"{match['prefix']}{split}_features.npy") for split in SPLITS]
        codes = np.array([code for code, file in enumerate(files) if file.exists()], np.int8)
        files = [files[code] for code in codes]
    elif _CHUNK.fullmatch(path.name):
        files = _chunks(path.parent)
    openers = [functools.partial(open_array, file) for file in files]
    features = ArrayFeatures(list(zip(map(str, files), openers, strict=True)))
    labels = [
        as_column(open_array(file), rows, str(file))
        for file, rows in zip(map(_labels_of, files), features.lengths, strict=True)
    ]
    if _CHUNK.fullmatch(path.name) and (padding := _padding(openers[-1]())):
        notes.append(f"The last chunk ends in {padding:,} rows of zeros, which were left out.")
        used = features.lengths[-1] - padding
        labels[-1] = labels[-1][:used]
        parts = list(zip(map(str, files[:-1]), openers, strict=False))
        features = ArrayFeatures([*parts, (str(files[-1]), lambda: open_array(files[-1])[:used])])
    return Rows(
        features,
        encode_labels(join_columns(labels, f"{path.parent}, label files"), features.where),
        _LAYOUT,
        split=None if codes is None else np.repeat(codes, features.lengths),
        notes=tuple(notes),
    )


def _chunks(folder: Path) -> list[Path]:
    files = sorted((p for p in folder.iterdir() if _CHUNK.fullmatch(p.name)), key=natural_key)
    numbers = [int(file.stem.removeprefix("features_")) for file in files]
    for expected, number in enumerate(numbers, start=min(numbers[0], 1)):
        if number != expected:
            raise InputError(f"{folder}: features_{expected}.npy is missing. Copy every chunk.")
    return files


def _padding(chunk: np.ndarray) -> int:
    """Count the rows of zeros at the end of a chunk of fixed size."""
    if not len(chunk) or chunk[-1].any():
        return 0
    used = np.flatnonzero(chunk.any(axis=1))
    return len(chunk) - (int(used[-1]) + 1 if len(used) else 0)


def _labels_of(path: Path) -> Path:
    before, word, after = path.name.rpartition("features")
    labels = path.with_name(f"{before}labels{after}" if word else "labels.npy")
    if path.name == "full_features.npy" and not labels.exists():
        labels = path.with_name("labels.npy")
    if not labels.exists():
        labels = label_files.beside(path) or labels
    if not labels.exists() or labels == path:
        raise InputError(
            f"{path}: needs to be a file of features with {labels.name} beside it. "
            "Or save both with numpy.savez(path, features=..., labels=...)."
        )
    return labels
