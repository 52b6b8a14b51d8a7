"""What was taught after a checkpoint that a memory had to fall back on. It is set aside."""

from pathlib import Path

import numpy as np
from absl import logging

from ocl_jax.memory.log import log_files
from ocl_jax.storage import files, layout, picture_files
from ocl_jax.storage.columns import rows_in

_SAMPLES = "samples.npz"
_PICTURES = "pictures"


def set_aside(directory: Path, dim: int, length: int, name: str) -> None:
    """Keep the log's rows from `length` on, and their pictures, in a folder with this `name`."""
    folder = directory / layout.LOST / name
    columns = {directory / layout.MEMORY / file: row for file, row in log_files(dim).items()}
    vectors, records = (_rows_of(path, np.dtype(row)) for path, row in columns.items())
    rows = slice(length, min(len(vectors), len(records)))
    if len(records[rows]):
        arrays = {"vectors": vectors[rows], "hashes": records["hash"][rows]}
        files.write_arrays(folder / _SAMPLES, arrays | {"codes": records["label"][rows]})
    for path in picture_files.strays(directory / layout.PICTURES, records["hash"][:length]):
        (folder / _PICTURES).mkdir(parents=True, exist_ok=True)
        path.replace(folder / _PICTURES / path.name)
    if folder.exists():
        logging.warning("What is left of the lost samples is set aside in %s.", folder)


def erase(directory: Path, hashes: np.ndarray) -> None:
    """Erase what was set aside of these inputs, which were taught again and then forgotten."""
    for path in (directory / layout.LOST).glob(f"*/{_SAMPLES}"):
        arrays = files.read_arrays(path)
        is_kept = ~np.isin(arrays["hashes"], hashes)
        if not is_kept.all():
            files.write_arrays(path, {key: rows[is_kept] for key, rows in arrays.items()})
    names = set(map(picture_files.name_of, hashes.tolist()))
    for path in (directory / layout.LOST).glob(f"*/{_PICTURES}/*"):
        if path.name.partition(".")[0] in names:
            path.unlink()


def _rows_of(path: Path, row: np.dtype) -> np.ndarray:
    count = rows_in(path, row)
    return np.memmap(path, row, "r", shape=count) if count else np.empty(0, row)
