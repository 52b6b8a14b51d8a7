"""What one change to a saved Hybrid costs, against an ordinary answer, on synthetic features.

python -m experiments.benchmarks.changes

An answer is `Classifier.explain` of one row. Times are medians, on the clock. Bytes are all that
the process wrote, averaged over 512 saves, so that they include the whole checkpoints.
"""

import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from absl import app, flags
from tabulate import tabulate

from data_pipelines.load import load
from ocl_jax import Classifier

_SIZES = flags.DEFINE_list("samples", ["400", "4000", "40000"], "The sizes of the memory.")
_WIDTH = flags.DEFINE_integer("width", 2048, "Of the features.")
_CLASSES, _REPEATS, _SAVES = 81, 7, 512
_WATCHED = range(3584, 4608)  # the hand-over at 4,096, and the first refit after it


class Stream:
    """Gives noisy samples of some classes, each once."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._centres = self._rng.normal(size=(_CLASSES, _WIDTH.value))

    def take(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        labels = self._rng.integers(_CLASSES, size=count)
        noise = self._rng.standard_normal((count, _WIDTH.value), np.float32)
        return (self._centres[labels] + 2 * noise).astype(np.float32), labels


def seconds(*calls: Callable[[], object]) -> float:
    began = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - began


def bytes_written() -> int:
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["wchar"])


def taught(folder: str, stream: Stream, count: int) -> Classifier:
    """Return a classifier with the settings that one of photos has."""
    chosen = {"scale": False}
    with Classifier.open_or_create(folder, chosen, dataset=load(stream.take(1))) as classifier:
        while len(classifier) < count:
            classifier.learn(*stream.take(min(count - len(classifier), 4096)))
    return classifier


def measure(folder: str, count: int) -> dict[str, str]:
    stream = Stream()
    writer = taught(folder, stream, count)
    queries = itertools.cycle(stream.take(100)[0])

    def answer(classifier: Classifier = writer) -> None:
        classifier.explain(next(queries))

    def teach_one() -> None:
        writer.learn(*stream.take(1))

    opening = seconds(lambda: answer(Classifier.load(folder, read_only=True)))
    replica = Classifier.load(folder, read_only=True)
    answer(replica)
    answer()
    ordinary = statistics.median(seconds(answer) for _ in range(3 * _REPEATS))

    def against_ordinary(times: list[float]) -> str:
        return (
            f"{statistics.median(times):.3f} s, {statistics.median(times) / ordinary:.1f} answers"
        )

    saving, refreshing, forgetting, relabelling, erasing, after = [], [], [], [], [], []
    for _ in range(_REPEATS):
        teach_one()
        saving.append(seconds(writer.save))
        refreshing.append(seconds(replica.refresh, lambda: answer(replica)))
    for sample in range(_REPEATS):
        relabelling.append(seconds(functools.partial(writer.relabel, sample, _CLASSES), answer))
        forgetting.append(seconds(functools.partial(writer.forget, sample), answer))
        erasing.append(seconds(writer.save))
        after.append(seconds(replica.refresh, lambda: answer(replica)))

    before = bytes_written()
    for _ in range(_SAVES):
        teach_one()
        writer.save()
    return {
        "An ordinary answer": f"{ordinary:.4f} s",
        "MB written to save one new sample": f"{(bytes_written() - before) / _SAVES / 1e6:.2f}",
        "Save one new sample": against_ordinary(saving),
        "A replica's refresh, and the next answer": against_ordinary(refreshing),
        "Relabel one, and the next answer": against_ordinary(relabelling),
        "Forget one, and the next answer": against_ordinary(forgetting),
        "The save that erases it": f"{statistics.median(erasing):.2f} s",
        "A replica's refresh and answer after that": against_ordinary(after),
        "Open, and the first answer": f"{opening:.2f} s",
    }


def longest_calls(folder: str) -> None:
    """Teach one sample at a time, and print the longest calls."""
    stream = Stream()
    with taught(folder, stream, _WATCHED.start) as classifier:
        classifier.explain(stream.take(1)[0])
        times = {}
        for count in range(_WATCHED.start + 1, _WATCHED.stop + 1):
            times[count] = seconds(lambda: classifier.learn(*stream.take(1)))
    for count in sorted(sorted(times, key=times.__getitem__)[-4:]):
        print(f"Learning sample {count:,}: {times[count]:.2f} s")


def main(_: list[str]) -> None:
    columns = []
    for size in _SIZES.value:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(folder, int(size)))
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print(tabulate(rows, ["Samples", *_SIZES.value], "github", disable_numparse=True), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        longest_calls(folder)


if __name__ == "__main__":
    app.run(main)
