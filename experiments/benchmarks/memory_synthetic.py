"""The memories against hnswlib over all 465,000 synthetic samples, retraining included.

    python -m experiments.benchmarks.memory_synthetic [--scale] [--only=acm,tuned] [--plot=FILE]
    python -m experiments.benchmarks.memory_synthetic --only=acm,tune    the search for `TUNED`

Each peer gets the very vectors that ACM stores. `tuned` is hnswlib as a careful user would run it:
in our blocks, on all cores, with the quickest settings that were found to reach our accuracy.
`paper` is its loop, one sample at a time. That would take hours, so 1 step in 100 is timed.
"""

import itertools
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags, logging

from data_pipelines.readers.built_in import landmark_stream
from experiments.benchmarks import hnswlib_peer
from experiments.benchmarks.hnswlib_peer import BLOCK, Settings
from experiments.benchmarks.timing import timed
from ocl_jax import ACM, Hybrid
from ocl_jax.learners.scaler import Scaler, normalise

_SCALE = flags.DEFINE_bool("scale", False, "Use the paper's online scaler.")
_ONLY = flags.DEFINE_list("only", ["acm", "acm_k1", "hybrid", "tuned"], "Also: hnsw, paper, tune.")
_PLOT = flags.DEFINE_string("plot", "", "A file in which to draw each window's rate.")

WINDOW = 20_000
MEMORIES: dict[str, tuple[Any, dict[str, Any]]] = {
    "acm": (ACM, {}),
    "acm_k1": (ACM, {"k": 1}),
    "hnsw": (ACM, {"k": 1, "memory": "hnsw"}),
    "hybrid": (Hybrid, {}),
}
TUNED = {False: Settings(16, 100, 384), True: Settings(16, 100, 176)}  # by --scale
_GRAPHS = [(16, 40), (16, 100), (32, 40), (32, 100)]  # links, and the width at construction
_SEARCH_WIDTHS = [32, 64, 128, 256, 512]


class Result(NamedTuple):
    seconds: np.ndarray  # of each window
    hits: np.ndarray  # of each step that was predicted


def by_windows(hits_in: Callable[[slice], np.ndarray], length: int) -> Result:
    windows = [slice(start, min(start + WINDOW, length)) for start in range(0, length, WINDOW)]
    seconds, hits = zip(*(timed(hits_in, rows) for rows in windows), strict=True)
    return Result(np.array(seconds), np.concatenate(hits))


def ours(name: str, features: np.ndarray, labels: np.ndarray) -> Result:
    kind, arguments = MEMORIES[name]
    with (
        tempfile.TemporaryDirectory() as folder,
        kind(directory=folder, scale=_SCALE.value, **arguments) as memory,
    ):
        return by_windows(
            lambda rows: memory.predict_then_learn(features[rows], labels[rows]) == labels[rows],
            len(labels),
        )


def stored_vectors(features: np.ndarray) -> np.ndarray:
    scaler, parts = Scaler.empty(features.shape[1]), []
    for rows in np.array_split(features, 100):
        if _SCALE.value:
            scaler, rows, _ = scaler.advance(rows, rows[:0])
        parts.append(normalise(rows).astype(np.float16))
    return np.concatenate(parts).astype(np.float32)


def tuned(vectors: np.ndarray, labels: np.ndarray) -> Result:
    peer = hnswlib_peer.InBlocks(vectors, TUNED[_SCALE.value])
    return by_windows(lambda rows: labels[peer.steps(rows)] == labels[rows], len(labels))


def paper(vectors: np.ndarray, labels: np.ndarray) -> Result:
    index, seconds, hits = hnswlib_peer.empty(vectors, hnswlib_peer.PAPER), [], []
    for start in range(0, len(labels), WINDOW):
        steps = min(WINDOW, len(labels) - start)
        middle = slice(start + steps // 2, start + steps // 2 + steps // 100)
        index.add_items(vectors[index.element_count : middle.start])
        nearest, each = hnswlib_peer.loop(index, vectors[middle], 1)
        seconds.append(steps * each.mean())
        hits.append(labels[nearest[:, 0]] == labels[middle])
    return Result(np.array(seconds), np.concatenate(hits))


def tune(vectors: np.ndarray, labels: np.ndarray, our_hits: np.ndarray) -> None:
    """Print the time and the accuracy of each setting, from one block in 16."""
    for links, construction_width in _GRAPHS:
        peer = hnswlib_peer.InBlocks(vectors, Settings(links, construction_width, 1))
        adding, seconds, gaps = 0.0, *np.zeros((2, len(_SEARCH_WIDTHS)))
        for start, stop in itertools.pairwise(range(4096, len(labels), 16 * BLOCK)):
            adding += timed(peer.add_up_to, start)[0]
            rows = slice(start, start + BLOCK)
            for place, width in enumerate(_SEARCH_WIDTHS):
                peer.index.set_ef(width)
                taken, nearest = timed(peer.nearest, rows)
                seconds[place] += 16 * taken
                gap = (labels[nearest] == labels[rows]).mean() - our_hits[rows].mean()
                gaps[place] += 100 * gap * (stop - start) / len(labels)
        for width, taken, gap in zip(_SEARCH_WIDTHS, seconds, gaps, strict=True):
            settings = Settings(links, construction_width, width)
            print(f"{settings}: {adding + taken:.0f} s, {gap:+.2f} points", flush=True)


def describe(result: Result, first: Result, length: int) -> str:
    rates = WINDOW / result.seconds[: length // WINDOW]
    before, middle, after = rates[:-2], rates[1:-1], rates[2:]
    return (
        f"{result.hits.mean():.2%}, {length / result.seconds.sum():,.0f} steps/s; the first is "
        f"{result.seconds.sum() / first.seconds.sum():.2f}x this. The worst window has "
        f"{(2 * middle / (before + after)).min():.2f} of its neighbours' mean rate, and "
        f"{(middle / np.maximum(before, after)).min():.2f} of the faster one's"
    )


def draw(results: dict[str, Result], length: int) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="samples stored", ylabel="steps a second", yscale="log")
    stops = np.arange(WINDOW, length + 1, WINDOW)
    for name, result in results.items():
        axes.plot(stops, WINDOW / result.seconds[: len(stops)], marker=".", label=name)
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside right upper")
    figure.savefig(_PLOT.value, dpi=130)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax describes every save
    features, labels = landmark_stream()
    vectors, results = stored_vectors(features), dict[str, Result]()
    peers = {"tuned": tuned, "paper": paper}
    for name in _ONLY.value:
        if name == "tune":
            tune(vectors, labels, results["acm"].hits)
            continue
        result = peers[name](vectors, labels) if name in peers else ours(name, features, labels)
        results[name] = result
        print(f"{name}: {describe(result, results[_ONLY.value[0]], len(labels))}", flush=True)
    if _PLOT.value:
        draw(results, len(labels))


if __name__ == "__main__":
    app.run(main)
