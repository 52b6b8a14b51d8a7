"""The exact memory on this machine's devices, beside PyTorch's product and top-k.

A part of `experiments.benchmarks.accelerator`. The vectors are random.
"""

import importlib.util
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks.timing import seconds_of
from ocl_jax import ACM
from ocl_jax.learners.scaler import normalise

_DIM, _K, _CLASSES, _CLOC = 256, 16, 713, 38_003_083
_PEER_QUERIES, _PEER_ROWS = 1024, 2**20  # in one product
_RNG = np.random.default_rng(0)


def seconds_a_call(call: Callable[[], Any], calls: int = 3) -> float:
    jax.block_until_ready(call())  # compiles
    began = time.perf_counter()
    for _ in range(calls):
        jax.block_until_ready(call())
    return (time.perf_counter() - began) / calls


def random_rows(count: int) -> np.ndarray:
    return _RNG.standard_normal((count, _DIM), np.float32)


def check_against_float64(memory: ACM) -> str:
    """Search the whole memory for a few queries on the host, and compare."""
    queries = normalise(random_rows(8))
    with memory.store.reading() as snapshot:
        log = snapshot.log
        found = snapshot.memory.search(queries, _K, np.full(len(queries), len(log))).similarities
    best = np.empty((len(queries), 0))
    for start in range(0, len(log), 2**16):
        scores = queries.astype(float) @ log.vectors[start : start + 2**16].astype(float).T
        best = -np.partition(-np.concatenate([best, scores], axis=1), _K, axis=1)[:, :_K]
    if (error := np.abs(found - np.sort(best, axis=1)[:, ::-1]).max()) > 1e-6:
        raise SystemExit(f"The exact memory gives wrong neighbours here: off by {error:.1e}.")
    return f"within {error:.0e} of float64"


def matrix_rate() -> float:
    """FLOP/s of all devices, from one device's rate on a large product."""
    on_cpu = jax.default_backend() == "cpu"
    side = 2048 if on_cpu else 8192
    matrix = jnp.asarray(_RNG.random((side, side), np.float32), "float32" if on_cpu else "bfloat16")
    return jax.device_count() * 2 * side**3 / seconds_a_call(lambda: matrix @ matrix)


def torch_queries_a_second(size: int) -> float:
    """The search alone, in float16 on a card."""
    import torch

    on_card = torch.cuda.is_available()
    like: Any = {"device": "cuda", "dtype": torch.float16} if on_card else {}
    stored, queries = torch.randn(size, _DIM, **like), torch.randn(_PEER_QUERIES, _DIM, **like)

    def search() -> None:
        tops = [(queries @ part.T).topk(_K).values for part in stored.split(_PEER_ROWS)]
        torch.cat(tops, dim=1).topk(_K).values.cpu()

    return _PEER_QUERIES / seconds_a_call(search, 3 if on_card else 1)


def print_memory_rates(sizes: list[int]) -> None:
    has_torch = importlib.util.find_spec("torch") is not None
    peers = [torch_queries_a_second(size) for size in sizes] if has_torch else []
    if has_torch:
        importlib.import_module("torch").cuda.empty_cache()
    peak, seconds, acm = matrix_rate(), [], ACM(_DIM, _K, scale=True, memory="exact")
    print(f"matrix products: {peak / 1e12:.2f} TFLOP/s; {acm.diagnostics()['search']} search")
    timed = 1024 if jax.default_backend() == "cpu" else 65_536
    with acm.store.reading() as snapshot:
        snapshot.memory.index.reserve(sizes[-1] + 2 * timed)

    def step() -> float:
        rows, labels = random_rows(timed), _RNG.integers(_CLASSES, size=timed)
        return seconds_of(acm.predict_then_learn, rows, labels) / timed

    for number, size in enumerate(sizes):
        while (count := min(size - len(acm), 65_536)) > 0:
            acm.learn(random_rows(count), _RNG.integers(_CLASSES, size=count))
        step()  # compiles
        seconds.append(step())
        share = 2 * _DIM * size / seconds[-1] / peak
        line = f"{size:>11,} stored: {1 / seconds[-1]:,.0f} samples/s, {share:.0%} of that rate"
        if peers:
            line += f", {1 / seconds[-1] / peers[number]:.2f}x PyTorch's {peers[number]:,.0f}"
        print(f"{line}; {check_against_float64(acm)}", flush=True)
    # A step's time grows linearly with the size, so the mean step is the middle one.
    slope, fixed = np.polyfit(sizes, seconds, 1) if sizes[1:] else (seconds[0] / sizes[0], 0)
    print(f"all of CLOC, projected: {_CLOC * (fixed + slope * _CLOC / 2) / 60:,.0f} minutes")
