"""Time and memory to open synthetic order files of CLOC's size, and large manifests.

    python -m experiments.benchmarks.open_data --folder=/tmp/open_data

Each case runs in a process of its own, beside the plain way to read the same file. The files
(about 6 GB at the default size) are written once and kept. No image is involved.
"""

import csv
import multiprocessing
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from absl import app, flags
from pyarrow import csv as arrow_csv

from data_pipelines.load import load
from experiments.benchmarks.timing import timed

_CASES = ("hdf5", "text", "torch_save", "csv", "csv_day_first")
_PRETRAIN_ROWS = 1000  # beside the train file, so that splits have to be joined
FOLDER = flags.DEFINE_string("folder", None, "Where the generated files are kept.")
ROWS = flags.DEFINE_integer("rows", 39_000_000, "Rows of an order file.")
CSV_ROWS = flags.DEFINE_list("csv_rows", ["1250000", "2500000", "5000000"], "Rows of manifests.")
CASES = flags.DEFINE_list("cases", list(_CASES), "Formats to open.")
PEER = flags.DEFINE_bool("peer", True, "Also read each file the plain way.")
WRITE_ONLY = flags.DEFINE_bool("write_only", False, "Generate the files and stop.")


def _blocks(rows: int) -> Iterator[pa.Table]:
    """Yield labels, paths of 29 characters, and times."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, 1_000_000):
        numbers = np.arange(start, min(rows, start + 1_000_000))
        ids = pa.array(rng.integers(10**16, 10**17, len(numbers))).cast(pa.string())
        folders = [pc.utf8_slice_codeunits(ids, place, place + 3) for place in (0, 3)]
        files = pc.binary_join_element_wise(ids, "jpg", ".")
        yield pa.table(
            {
                "label": rng.integers(0, 713, len(numbers)),
                "path": pc.binary_join_element_wise(*folders, files, "/"),
                "timestamp": 1_072_915_200 + 8 * numbers,
            }
        )


def _write(case: str, rows: int, folder: Path) -> None:
    table = pa.concat_tables(_blocks(rows))
    if case.startswith("csv"):
        form = "%d/%m/%Y %H:%M:%S" if case == "csv_day_first" else "%Y-%m-%dT%H:%M:%SZ"
        times = pc.strftime(table["timestamp"].cast(pa.timestamp("s")), form)
        arrow_csv.write_csv(table.set_column(2, "timestamp", times), folder / "stream.csv")
    else:
        _write_split(case, "train", table, folder)
        _write_split(case, "pretrain", table[:_PRETRAIN_ROWS], folder)
    (folder / ".written").touch()


def _write_split(case: str, split: str, table: pa.Table, folder: Path) -> None:
    if case == "hdf5":
        with h5py.File(folder / f"{split}_labels.hdf5", "w") as file:
            file["store_list"] = table["label"].to_numpy()
        with h5py.File(folder / f"{split}_image_paths.hdf5", "w") as file:
            file["store_list"] = np.concatenate(
                [chunk.to_numpy(zero_copy_only=False).astype("S") for chunk in table["path"].chunks]
            )
    elif case == "torch_save":
        prefix = split.replace("pretrain", "cross_val")
        for name, column in (("labels", "label"), ("time", "timestamp"), ("store_loc", "path")):
            with (
                zipfile.ZipFile(folder / f"{prefix}_{name}.torchSave", "w") as archive,
                archive.open("archive/data.pkl", "w", force_zip64=True) as member,
            ):
                pickle.dump(table[column].to_pylist(), member, protocol=2)
    else:
        style = arrow_csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        arrow_csv.write_csv(table, folder / f"{split}.txt", style)


def _open_here(case: str, folder: Path) -> int:
    dataset = load(str(folder / "stream.csv" if case.startswith("csv") else folder))
    return sum(map(len, dataset.splits.values()))


def _open_plainly(case: str, folder: Path) -> int:
    """Read the columns into memory and no more: no checks, dates, order or split."""
    columns: list[Any] = []
    if case == "hdf5":
        columns += [h5py.File(path)["store_list"][:] for path in folder.glob("train*")]
    elif case == "torch_save":
        for path in folder.glob("train*"):
            with zipfile.ZipFile(path) as archive, archive.open("archive/data.pkl") as member:
                columns.append(pickle.load(member))
    else:
        columns += [[], [], []]
        with open(folder / ("train.txt" if case == "text" else "stream.csv")) as file:
            lines = csv.reader(file, delimiter="\t" if case == "text" else ",")
            if case != "text":
                next(lines)
            for label, name, moment in lines:
                columns[0].append(int(label))
                columns[1].append(name)
                columns[2].append(float(moment) if case == "text" else moment)
    return len(columns[0])


def _measure(
    opener: Callable[[str, Path], int], case: str, folder: Path
) -> tuple[int, float, float]:
    """Return rows, seconds and the process's peak resident GB (Linux)."""
    seconds, rows = timed(opener, case, folder)
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return rows, seconds, int(peak) * 1024 / 1e9


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(_: list[str]) -> None:
    for case in CASES.value:
        for rows in map(int, CSV_ROWS.value if case.startswith("csv") else [ROWS.value]):
            folder = Path(str(FOLDER.value), f"{case}_{rows}")
            if not (folder / ".written").exists():
                folder.mkdir(parents=True, exist_ok=True)
                _alone(_write, case, rows, folder)
            if WRITE_ONLY.value:
                continue
            found, seconds, peak = _alone(_measure, _open_here, case, folder)
            assert found == rows + (0 if case.startswith("csv") else _PRETRAIN_ROWS)
            line = f"{case:<14}{rows:>11,} rows {seconds:6.1f} s {peak:5.2f} GB"
            if PEER.value:
                _, plain_seconds, plain_peak = _alone(_measure, _open_plainly, case, folder)
                line += f" | plain read {plain_seconds:6.1f} s {plain_peak:5.2f} GB"
                line += f" | {seconds / plain_seconds:.2f}x its time"
            print(line, flush=True)


if __name__ == "__main__":
    flags.mark_flag_as_required("folder")
    app.run(main)
