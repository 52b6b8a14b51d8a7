"""Keeps NumPy's BLAS threads from spinning on the cores that FAISS and XLA need."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_lock = threading.RLock()
_users: set[object] = set()
_limit = contextlib.ExitStack()


@functools.cache
def _numpy_blas() -> Any:
    try:
        import threadpoolctl
    except ImportError:  # the exact memory runs with JAX's own dependencies alone
        return None
    return threadpoolctl.ThreadpoolController().select(threading_layer="pthreads")


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS within the block. The limit is the process's, so the last to leave lifts it."""
    user = object()
    try:
        with _lock:
            if not _users and (blas := _numpy_blas()):
                _limit.enter_context(blas.limit(limits=1))
            _users.add(user)
        yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _limit.close()
