"""CLOC's original release: .torchSave lists, and a CSV file for the test split.

Its times are kept as they are, because their origin is not documented.
"""

from pathlib import Path

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.published import tab_separated, torch_lists
from data_pipelines.published.parts import Part, join_parts
from data_pipelines.rows import Rows
from data_pipelines.stream import Split
from data_pipelines.tables.columns import Texts


def read(folder: Path, options: DataOptions) -> Rows | None:
    """Read `folder`, or return None if it is not in this layout."""
    home = next((f for f in (folder, folder / "release") if any(f.glob("train_*.torchSave"))), None)
    if home is None:
        return None
    parts: dict[Split, Part] = {"train": _read_lists(home, "train")}
    if any(home.glob("cross_val_*.torchSave")):
        parts["pretrain"] = _read_lists(home, "cross_val")
    if tests := sorted(home.glob("yfcc100m_metadata_*_val.csv")):  # the test split, despite "val"
        if len(tests) > 1:
            raise InputError(f"{home}: holds {len(tests)} test files (*_val.csv). Keep one.")
        parts["test"] = _read_test(tests[0])
    notes = ["CLOC does not document when its clock starts, so only differences of time count."]
    return join_parts(
        parts, [home / "dataset/images", home / "images"], "CLOC release", options, notes
    )


def _read_lists(folder: Path, prefix: str) -> Part:
    source, times = folder / f"{prefix}_labels.torchSave", folder / f"{prefix}_time.torchSave"
    labels = torch_lists.read_numbers(source)
    timestamps = torch_lists.read_numbers(times) if times.exists() else None
    paths = torch_lists.read_strings(folder / f"{prefix}_store_loc.torchSave")
    return Part(source, Texts(paths), labels, timestamps)


def _read_test(path: Path) -> Part:
    """A copy that went through pandas has a column of row numbers in front."""
    with open(path, "rb") as file:
        extra = max(0, file.readline().count(b",") - 4)
    fields = [*(f"row{n}" for n in range(extra)), "label", "unused", "time", "user", "path"]
    return tab_separated.read_part(path, fields, ",")
