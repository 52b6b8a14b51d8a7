"""A host that does not write keeps its copy of the log on its own disk, not in RAM."""

import tracemalloc

import numpy as np

from ocl_jax.distributed import hosts
from ocl_jax.storage.columns import Column


def test_another_host_holds_no_rows_in_ram_and_leaves_the_file_alone(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(8192, 256)).astype(np.float16)
    row, path = (np.float16, (256,)), tmp_path / "vectors.bin"
    Column(row, path).append(rows[:4096])
    stored = path.read_bytes()

    monkeypatch.setattr(hosts, "is_writer", lambda: False)
    tracemalloc.start()
    column = Column(row, path, 4096)
    column.append(rows[4096:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < rows.nbytes / 20
    assert (column.rows == rows).all() and path.read_bytes() == stored
