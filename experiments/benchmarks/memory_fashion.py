"""HNSW in blocks against the hnswlib loop, on Fashion-MNIST reduced to width 256 by PCA.

python -m experiments.benchmarks.memory_fashion
"""

from pathlib import Path

import numpy as np
from absl import app, flags
from sklearn.decomposition import PCA

from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.stream import Images
from experiments.benchmarks import hnswlib_peer
from experiments.benchmarks.timing import seconds_of
from ocl_jax import ACM
from ocl_jax.learners.scaler import normalise

_CACHE = flags.DEFINE_string("cache", "runs/benchmarks", "Keeps what is slow to build.")
_STEPS = flags.DEFINE_integer("steps", 10_000, "Timed steps at the stream's end.")
_K, _ROUNDS, _CHECKED = 16, 5, 1000


def fashion_features(cache: Path) -> tuple[np.ndarray, np.ndarray]:
    dataset = load("fashion_mnist", DataOptions(split="none"))
    path = cache / "fashion_pca.npy"
    if not path.exists():
        images = dataset.inputs
        assert isinstance(images, Images)
        rows = range(len(dataset.labels))
        pixels = np.stack([np.asarray(images.open(row))[..., 0].ravel() for row in rows])
        cache.mkdir(parents=True, exist_ok=True)
        np.save(
            path, PCA(256, svd_solver="covariance_eigh").fit_transform(pixels / np.float32(255))
        )
    return np.load(path), dataset.labels


def recall(found: np.ndarray, queries: np.ndarray, stored: np.ndarray) -> float:
    truth = np.argpartition(queries @ stored.T, -_K, axis=1)[:, -_K:]
    return float((found[:, :, None] == truth[:, None, :]).any(axis=1).mean())


def main(_: list[str]) -> None:
    features, labels = fashion_features(Path(_CACHE.value))
    start = len(labels) - _STEPS.value
    peer = hnswlib_peer.empty(features, hnswlib_peer.PAPER)
    peer.add_items(features[:start])
    memories = {scale: ACM(k=_K, memory="hnsw", scale=scale) for scale in (False, True)}
    seconds: dict[object, float] = dict.fromkeys([*memories, "peer"], 0.0)
    recalls: dict[bool, list[float]] = {scale: [] for scale in memories}
    for memory in memories.values():
        memory.learn(features[:start], labels[:start])
    for rows in np.array_split(np.arange(start, len(labels)), _ROUNDS):
        for scale, memory in memories.items():
            queries = features[rows[: _CHECKED // _ROUNDS]]
            with memory.store.reading() as snapshot:
                stored = snapshot.log.vectors.astype(np.float32)
            found = memory.neighbours(queries, _K).ids
            recalls[scale].append(
                recall(found, normalise(snapshot.state.scaler.scale(queries)), stored)
            )
        seconds["peer"] += hnswlib_peer.loop(peer, features[rows], _K)[1].sum()
        for scale, memory in memories.items():
            seconds[scale] += seconds_of(memory.predict_then_learn, features[rows], labels[rows])
    print(f"hnswlib loop, paper's settings: {_STEPS.value / seconds['peer']:,.0f} steps/s")
    for scale in memories:
        print(
            f"hnsw, scale={scale}: {_STEPS.value / seconds[scale]:,.0f} steps/s, "
            f"{seconds['peer'] / seconds[scale]:.1f}x, recall@{_K} {np.mean(recalls[scale]):.4f}"
        )


if __name__ == "__main__":
    app.run(main)
