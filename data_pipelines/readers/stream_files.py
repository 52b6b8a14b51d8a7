"""ARFF and LIBSVM, the files of stream mining, whose rows are in stream order."""

import dataclasses
import html
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import check_width
from data_pipelines.options import DataOptions
from data_pipelines.readers import manifests
from data_pipelines.rows import Labels, Rows, encode_labels, first
from data_pipelines.stream import Features
from data_pipelines.tables import columns
from data_pipelines.tables.text import open_text

_ARFF = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(%[^\n]*\n\s*)*@relation\s")
_LIBSVM = re.compile(rb"(#[^\n]*\n)*[-+]?\d[\d.,]*[ \t]+(qid:\d+ +)?\d+:[-+.\deE]+(\s+\d+:|\s*\n)")


def read(path: Path, options: DataOptions, labelled: bool) -> Rows | None:
    """Read the file at `path`, or return None if it is in neither format."""
    with pa.input_stream(path) as file:
        start = file.read(1 << 16)
    suffixes = {suffix.lower() for suffix in path.suffixes}
    format = options.format
    if format == "auto" and (_ARFF.match(start) or ".arff" in suffixes):
        format = "arff"
    if format == "auto" and (_LIBSVM.match(start) or suffixes & {".libsvm", ".svm", ".svmlight"}):
        format = "libsvm"
    reader = {"arff": _read_arff, "libsvm": _read_libsvm}.get(format)
    return reader(path, options, labelled) if reader else None


def _read_arff(path: Path, options: DataOptions, labelled: bool) -> Rows:
    from scipy.io import arff

    with open_text(path, options.encoding) as file:
        text = file.read().lstrip("\ufeff").encode("ascii", "xmlcharrefreplace")  # for SciPy
    if re.search(rb"(?m)^\s*\{\s*\d+\s", text):
        raise InputError(f"{path}: sparse ARFF is not read. Save it as dense ARFF, or as LIBSVM.")
    lines = re.sub(r"(?m)^[ \t]+|[ \t]+$", "", io.StringIO(text.decode(), newline=None).read())
    try:
        records, about = arff.loadarff(io.StringIO(re.sub(r",[ \t]+", ",", lines)))
    except Exception as error:  # SciPy raises many kinds
        raise InputError(
            f"{path}: cannot be read as ARFF ({str(error) or 'it has no @data'}). Give every row "
            "a value for each attribute, none of them a string; or save it as CSV."
        ) from None
    cells = {}
    for name in about.names():
        values = records[name]
        if values.dtype.kind == "S":
            kinds, indices = np.unique(values, return_inverse=True)
            words = ["" if kind == b"?" else html.unescape(kind.decode()) for kind in kinds]
            values = pa.array(words, pa.string()).take(indices)
        cells[html.unescape(name)] = values
    if not len(records):
        raise InputError(f"{path}: has no rows below @data. Add at least one.")
    last_is_label = labelled and "label" not in map(columns.role_of, cells)
    options = dataclasses.replace(
        options,
        label_column=options.label_column or (list(cells)[-1] if last_is_label else ""),
        time_column=options.time_column or "none",
    )
    rows = manifests.read(columns.from_arrow(path, pa.table(cells)), options, labelled)
    return dataclasses.replace(rows, layout=f"ARFF {rows.layout}")


def _read_libsvm(path: Path, options: DataOptions, labelled: bool) -> Rows:
    from sklearn.datasets import load_svmlight_file

    try:
        matrix, targets = load_svmlight_file(str(path), dtype=np.float32, zero_based=True)
    except (ValueError, OverflowError, EOFError) as error:
        raise InputError(
            f"{path}: cannot be read as LIBSVM ({error}). Each line is one label, then "
            "index:value pairs in rising order."
        ) from None
    check_width(max(1, matrix.shape[1] - 1), path)

    def where(row: int) -> str:
        return f"{path}, sample {row + 1}"

    if (bad := ~np.isfinite(matrix.data)).any():
        row = int(np.searchsorted(matrix.indptr, first(bad), "right")) - 1
        raise InputError(f"{where(row)}: a feature is not a finite number. Correct or remove it.")
    # The indexes name the columns, since another file of the set may not use the first or last.
    names = columns.split_names(options.feature_columns)
    if not all(re.fullmatch(r"\d{1,6}", name) for name in names):
        raise InputError(
            f"{path}: its features have no names. List them with --feature_columns=1,2."
        )
    wanted = list(map(int, names)) or list(range(0 not in matrix.indices, matrix.shape[1]))
    check_width(len(wanted), path)
    matrix.resize(matrix.shape[0], max(matrix.shape[1], max(wanted) + 1))
    features = _SparseFeatures(matrix[:, wanted], tuple(map(str, wanted)))
    notes: tuple[str, ...] = ()
    if lost := matrix.nnz - matrix[:, wanted].nnz:
        notes = (f"Values left out, as their indexes are not among the features: {lost:,}.",)
    labels = Labels.unknown(len(targets))
    if labelled:
        are_numbers = (targets >= 0).all() and not (targets % 1).any()  # else as text, such as -1
        labels = encode_labels(targets if are_numbers else pa.chunked_array([targets]), where)
    return Rows(features, labels, "LIBSVM feature table", notes=notes, flags=("feature_columns",))


class _SparseFeatures(Features):
    """The rows of a SciPy `matrix`, made dense as they are read."""

    def __init__(self, matrix: Any, names: tuple[str, ...]) -> None:
        self._matrix, self.width, self.columns = matrix, len(names), names

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self._matrix[np.asarray(rows, np.int64)].toarray()
