"""From a memory's name to its index. FAISS is imported only when one of its indexes is chosen."""

import importlib
import importlib.util
import os

import jax

from data_pipelines.base.errors import InputError, require_choice
from ocl_jax.memory.indexes.index import Index
from ocl_jax.memory.settings import KINDS

_CLASSES = {
    "exact": "ExactIndex",
    "hnsw": "HnswIndex",
    "ivf": "IvfIndex",
    "scan": "ScanIndex",
    "faiss_gpu": "GpuIndex",
}


def resolve(kind: str, capacity: int = 0) -> str:
    """Return the name of the index for the setting `kind`, which may be "auto"."""
    require_choice("memory", kind, KINDS)
    if kind == "faiss_gpu":  # JAX would otherwise take most of the card from FAISS
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if kind != "auto":
        return kind
    if capacity:
        return "scan"
    has_faiss = importlib.util.find_spec("faiss") is not None
    return "ivf" if has_faiss and jax.default_backend() == "cpu" else "exact"


def default_block(kind: str) -> int:
    """Return the longest block.

    A long one keeps an accelerator busy, and lets more queries share each inverted list. But a CPU
    must scan it.
    """
    if kind == "exact" and jax.default_backend() != "cpu":
        return 4096
    return 1024 if kind == "ivf" else 512


def index_class(kind: str) -> type[Index]:
    try:
        module = importlib.import_module(f"ocl_jax.memory.indexes.{kind}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"memory={kind!r} needs {error.name}. Install faiss-cpu, or use memory='exact'."
        ) from None
    return getattr(module, _CLASSES[kind])
