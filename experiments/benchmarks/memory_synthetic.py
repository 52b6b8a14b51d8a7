"""The memories against hnswlib loops, at the end of the 465,000-sample synthetic stream.

    python -m experiments.benchmarks.memory_synthetic --part=rates    rates, accuracy and latency
    python -m experiments.benchmarks.memory_synthetic --part=sizes    time per step against size

The first call fills every index, untimed, which takes about half an hour on two cores;
`--part=prepare` does only that.
"""

import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from data_pipelines.readers.built_in import landmark_stream
from experiments.benchmarks import hnswlib_peer
from experiments.benchmarks.timing import timed
from ocl_jax import ACM, Hybrid

_CACHE = flags.DEFINE_string("cache", "runs/benchmarks", "Keeps what is slow to build.")
_PART = flags.DEFINE_enum("part", "rates", ["prepare", "rates", "sizes"], "What to measure.")
_ONLY = flags.DEFINE_list("only", [], "Only these memories and peers.")
_PLOT = flags.DEFINE_string("plot", "docs/images/time_per_step.png", "Where `sizes` draws.")

LENGTH, TIMED = 465_000, 20_000
START = LENGTH - TIMED
SIZES = (10_000, 30_000, 100_000, START, 10 * LENGTH - TIMED)
MEMORIES: dict[str, tuple[Any, dict[str, Any]]] = {
    "ivf": (ACM, {"k": 1, "scale": True}),
    "ivf_auto_k": (ACM, {"scale": True}),
    "ivf_unscaled": (ACM, {"k": 1}),
    "hnsw": (ACM, {"k": 1, "scale": True, "memory": "hnsw"}),
    "hybrid": (Hybrid, {"scale": True}),
}
PEERS = {"paper": hnswlib_peer.PAPER, "released": hnswlib_peer.RELEASED_CODE}


@functools.cache
def stream(length: int = LENGTH) -> tuple[np.ndarray, np.ndarray]:
    return landmark_stream(length)


def chosen(names: dict[str, Any]) -> list[str]:
    return [name for name in names if name in (_ONLY.value or names)]


def filled(name: str, size: int, length: int = LENGTH) -> Path:
    """Return the directory of a memory that has learned the stream's first `size` samples."""
    kind, arguments = MEMORIES[name]
    directory = Path(_CACHE.value) / f"{name}-{size}"
    if not (directory / "checkpoints").exists():
        memory = kind(directory=directory, **arguments)
        memory.learn(*(part[:size] for part in stream(length)))
        memory.save()
    return directory


def exact_accuracy(scale: bool) -> float:
    """One nearest neighbour by brute force, over the very vectors that the memory stores."""
    path = Path(_CACHE.value) / f"exact-{scale}.txt"
    if not path.exists():
        features, labels = stream()
        memory = ACM(k=1, scale=scale, memory="exact")
        memory.learn(features[:START], labels[:START])
        predictions = memory.predict_then_learn(features[START:], labels[START:])
        path.write_text(str((predictions == labels[START:]).mean()))
    return float(path.read_text())


def prepare() -> None:
    for name in chosen(MEMORIES):
        filled(name, START)
    if not _ONLY.value:
        print([exact_accuracy(scale) for scale in (True, False)])
        for size in SIZES:
            filled("ivf", size, LENGTH if size < LENGTH else 10 * LENGTH)
    for name in chosen(PEERS):
        for size in SIZES[:-1]:
            hnswlib_peer.graph(stream()[0], size, PEERS[name], Path(_CACHE.value))


def rates() -> None:
    features, labels = stream()
    cache = Path(_CACHE.value)
    peers = {
        name: hnswlib_peer.graph(features, START, PEERS[name], cache) for name in chosen(PEERS)
    }
    memories = {name: MEMORIES[name][0].load(filled(name, START)) for name in chosen(MEMORIES)}
    hits = dict.fromkeys([*peers, *memories], 0)
    times: dict[str, list[float]] = {name: [] for name in hits}
    for rows in np.split(np.arange(START, LENGTH), 4):  # in turns, so that noise falls on all
        for name, index in peers.items():
            nearest, steps = hnswlib_peer.loop(index, features[rows], 1)
            hits[name] += (labels[nearest[:, 0]] == labels[rows]).sum()
            times[name] += steps.tolist()
        for name, memory in memories.items():
            seconds, predictions = timed(memory.predict_then_learn, features[rows], labels[rows])
            hits[name] += (predictions == labels[rows]).sum()
            times[name].append(seconds)
    print(f"exact search: {exact_accuracy(True):.2%}; unscaled {exact_accuracy(False):.2%}")
    for name in hits:
        ratios = [f"{sum(times[peer]) / sum(times[name]):.1f}x {peer}" for peer in peers]
        rate, state = (
            TIMED / sum(times[name]),
            memories[name].diagnostics() if name in memories else "",
        )
        print(f"{name}: {hits[name] / TIMED:.2%}, {rate:,.0f} steps/s, {', '.join(ratios)} {state}")
    memories.clear()
    memory = None  # gives up its directory
    for name, each in {**{peer: times[peer] for peer in peers}, "ivf": one_at_a_time()}.items():
        median, p99, worst = 1e3 * np.percentile(each, [50, 99, 100])
        print(f"{name}, one at a time: median {median:.2f} ms, p99 {p99:.2f}, worst {worst:.1f}")


def one_at_a_time() -> list[float]:
    memory = ACM.load(filled("ivf", START))

    def step(row: np.ndarray, label: int) -> None:
        memory.predict(row)
        memory.learn(row, label)

    pairs = zip(*(part[START:] for part in stream()), strict=True)
    return [timed(step, *pair)[0] for pair in pairs]


def sizes() -> None:
    curves: dict[str, dict[int, float]] = {name: {} for name in ("ivf", *chosen(PEERS))}
    for size in SIZES:
        length = LENGTH if size < LENGTH else 10 * LENGTH
        count = TIMED if size >= START else 4096
        features, labels = (part[size : size + count] for part in stream(length))
        with tempfile.TemporaryDirectory(dir=_CACHE.value) as scratch:
            memory = ACM.load(shutil.copytree(filled("ivf", size, length), Path(scratch, "copy")))
            memory.save()  # flushes the copy
            steps, saves = [], []
            for rows in np.split(np.arange(count), 4):
                steps.append(timed(memory.predict_then_learn, features[rows], labels[rows])[0])
                saves.append(timed(memory.save)[0])
        curves["ivf"][size] = 1e3 * sum(steps) / count
        for name in chosen(PEERS) if size < LENGTH else ():
            index = hnswlib_peer.graph(stream()[0], size, PEERS[name], Path(_CACHE.value))
            curves[name][size] = 1e3 * hnswlib_peer.loop(index, features[:500], 1)[1].mean()
        cells = [f"{name} {curve[size]:.3f} ms" for name, curve in curves.items() if size in curve]
        checkpoint = f"checkpoint {1e3 * np.median(saves):.0f} ms, worst {1e3 * max(saves):.0f}"
        print(f"{size:>9,}: {', '.join(cells)}; {checkpoint}; {memory.diagnostics()}", flush=True)
    draw(curves)


def draw(curves: dict[str, dict[int, float]]) -> None:
    from matplotlib.figure import Figure

    titles = {"ivf": "ocl-jax", "paper": "hnswlib, paper", "released": "hnswlib, released code"}
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="samples stored", ylabel="ms a step")
    for name, curve in curves.items():
        axes.loglog(list(curve), list(curve.values()), marker="o", label=titles[name])
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(curves))
    Path(_PLOT.value).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(_PLOT.value, dpi=130)


if __name__ == "__main__":
    app.run(lambda _: {"prepare": prepare, "rates": rates, "sizes": sizes}[_PART.value]())
