"""Several hosts run one loop over the same samples. Only the first writes."""

import io
import sys
from typing import Any

import numpy as np


def have_joined() -> bool:
    """Tell whether this process is one of a job's. Unlike `count`, this never starts JAX."""
    jax = sys.modules.get("jax")
    return bool(jax and jax.distributed.is_initialized())


def leave() -> None:
    """Wait until every host leaves. JAX does this itself when Python exits."""
    sys.modules["jax"].distributed.shutdown()


def count() -> int:
    return sys.modules["jax"].process_count() if have_joined() else 1


def index() -> int:
    return sys.modules["jax"].process_index() if count() > 1 else 0


def is_writer() -> bool:
    return index() == 0


def gather(values: np.ndarray) -> np.ndarray:
    """Return every host's array, stacked. Every host must call this, with the same shape."""
    if count() == 1:
        return values[None]
    from jax.experimental import multihost_utils

    # As bytes, because JAX would narrow 64-bit numbers.
    gathered = multihost_utils.process_allgather(np.ascontiguousarray(values).view(np.uint8))
    return np.array(gathered).view(values.dtype)


def from_writer(arrays: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return the `arrays` that the first host gives. Every host must call this."""
    if count() == 1:
        return arrays
    np.savez(archive := io.BytesIO(), **arrays)
    mine = np.frombuffer(archive.getvalue(), np.uint8)
    length = gather(np.array([len(mine)]))[0, 0]
    return dict(np.load(io.BytesIO(gather(np.resize(mine, length))[0].tobytes())))


def wait_for_all() -> None:
    gather(np.zeros(1, np.uint8))
