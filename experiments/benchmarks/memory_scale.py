"""Load a very long synthetic stream, time full steps at its end, kill the process, and resume.

python -m experiments.benchmarks.memory_scale --samples=4000000   about 3 GB of disk; 39M take 25

`--stage=load` does only the slow part, which resumes; `--stage=measure` does the rest.
"""

import json
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from experiments.benchmarks.timing import seconds_of, timed
from ocl_jax import ACM
from ocl_jax.memory.indexes.kinds import default_block

_CACHE = flags.DEFINE_string("cache", "runs/benchmarks", "Where the memory is kept.")
_SAMPLES = flags.DEFINE_integer("samples", 4_000_000, "Samples to load with `learn`.")
_STEPS = flags.DEFINE_integer("steps", 100_000, "Timed steps of predict-then-learn.")
_STAGE = flags.DEFINE_enum("stage", "all", ["all", "load", "measure"], "What to do.")
_BLOCK, _CLASSES, _DIM = 65_536, 10_788, 256


class LongStream:
    """The shape of the built-in `synthetic` stream, with features made a block at a time."""

    def __init__(self, samples: int) -> None:
        rng = np.random.default_rng(0)
        popularity = np.arange(1, _CLASSES + 1) ** -0.5
        bursts = int(0.61 * samples) + 100
        labels = rng.choice(_CLASSES, bursts, p=popularity / popularity.sum()).astype(np.int32)
        moments = rng.random(_CLASSES)[labels] + 0.3 * rng.standard_normal(bursts)
        self.labels = np.repeat(labels[np.argsort(moments)], rng.geometric(0.6, bursts))[:samples]
        self._centres = rng.standard_normal((_CLASSES, _DIM), np.float32)

    def read(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        labels = self.labels[start:stop]
        features = np.random.default_rng(start).standard_normal((len(labels), _DIM), np.float32)
        features = 0.8 * features + self._centres[labels]
        features *= (np.arange(_DIM, dtype=np.float32) + 4) ** -0.7
        return features / np.linalg.norm(features, axis=1, keepdims=True), labels


def watch_ram() -> Callable[[], float]:
    """Return a function that gives the peak so far, in GB, of memory that is not page cache."""
    peak = 0

    def watch() -> None:
        nonlocal peak
        while True:
            status = Path("/proc/self/status").read_text()
            peak = max(peak, int(status.partition("RssAnon:")[2].split()[0]))
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    return lambda: round(peak * 1024 / 1e9, 2)


def show(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)


def load(directory: Path, samples: int, steps: int) -> None:
    ram, stream = watch_ram(), LongStream(samples + 2 * steps)
    has_begun = any(directory.glob("checkpoints/*"))
    acm = ACM.load(directory) if has_begun else ACM(scale=True, directory=directory)
    for start in range(len(acm), samples, _BLOCK):
        acm.learn(*stream.read(start, min(start + _BLOCK, samples)))
        if len(acm) % (32 * _BLOCK) == 0 or len(acm) == samples:
            acm.save()
            show(cpu_seconds=round(time.process_time()), ram_gb=ram(), **acm.diagnostics())


def step_until_killed(directory: Path, samples: int, steps: int) -> None:
    ram, stream, acm = watch_ram(), LongStream(samples + 2 * steps), ACM.load(directory)
    features, labels = stream.read(samples, samples + steps)
    length = default_block("ivf")
    blocks = [slice(start, start + length) for start in range(0, steps, length)]
    timings = [timed(acm.predict_then_learn, features[rows], labels[rows]) for rows in blocks]
    seconds, predictions = zip(*timings, strict=True)
    show(
        ms_a_step=1e3 * sum(seconds) / steps,
        worst_block_seconds=max(seconds),
        accuracy=(np.concatenate(predictions) == labels).mean(),
        checkpoint_seconds=seconds_of(acm.save),
        ram_gb=ram(),
        **acm.diagnostics(),
    )
    unsaved = stream.read(samples + steps, samples + steps + steps // 20)
    np.save(directory / "unsaved.npy", acm.predict_then_learn(*unsaved))
    os.kill(os.getpid(), signal.SIGKILL)


def resume(directory: Path, samples: int, steps: int) -> None:
    ram, stream = watch_ram(), LongStream(samples + 2 * steps)
    seconds, acm = timed(ACM.load, directory)
    again = acm.predict_then_learn(*stream.read(samples + steps, samples + steps + steps // 20))
    disk = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
    show(
        resume_seconds=seconds,
        same_predictions=bool((again == np.load(directory / "unsaved.npy")).all()),
        ram_gb=ram(),
        disk_bytes_a_sample=disk / len(acm),
    )


def main(_: list[str]) -> None:
    arguments = Path(_CACHE.value) / f"scale-{_SAMPLES.value}", _SAMPLES.value, _STEPS.value
    stages = {"load": [load], "measure": [step_until_killed, resume]}
    for stage in stages.get(_STAGE.value, stages["load"] + stages["measure"]):
        process = multiprocessing.get_context("spawn").Process(target=stage, args=arguments)
        process.start()
        process.join()
        if process.exitcode != (-signal.SIGKILL if stage is step_until_killed else 0):
            raise SystemExit(f"{stage.__name__} ended with status {process.exitcode}.")


if __name__ == "__main__":
    app.run(main)
