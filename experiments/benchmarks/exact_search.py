"""Exact search in JAX against FAISS's flat index, on the CPU. The vectors are random.

python -m experiments.benchmarks.exact_search
"""

import faiss
import numpy as np
from absl import app

from experiments.benchmarks.timing import timed
from ocl_jax import ACM
from ocl_jax.learners.scaler import normalise

_STORED, _QUERIES, _K, _ROUNDS = 262_144, 1024, 16, 5


def main(_: list[str]) -> None:
    rng = np.random.default_rng(0)
    memory = ACM(k=_K, scale=False, memory="exact")
    memory.learn(rng.standard_normal((_STORED, 256), np.float32), np.zeros(_STORED, int))
    flat = faiss.IndexFlatIP(256)
    with memory.store.reading() as snapshot:
        flat.add(snapshot.log.vectors.astype(np.float32))
    seconds, same = [], []
    for _round in range(1 + _ROUNDS):
        queries = normalise(rng.standard_normal((_QUERIES, 256)))
        our_seconds, ours = timed(memory.neighbours, queries, _K)
        their_seconds, (_, theirs) = timed(flat.search, queries, _K)
        seconds.append((our_seconds, their_seconds))
        same.append((ours.ids == theirs).mean())
    rates = _QUERIES / np.array(seconds[1:])
    print(
        f"exact {np.median(rates[:, 0]):,.0f} queries/s, FAISS flat {np.median(rates[:, 1]):,.0f}: "
        f"{np.median(rates[:, 0] / rates[:, 1]):.2f}x; the same neighbours: {np.mean(same):.4%}"
    )


if __name__ == "__main__":
    app.run(main)
