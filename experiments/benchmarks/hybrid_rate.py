"""Hybrid's rate on the path that it takes on an accelerator, and the host's share of a step.

    python -m experiments.benchmarks.hybrid_rate [--stored=131072] [--shift=4]

The stream is the synthetic one. Without an accelerator, JAX's CPU device stands in. The rate then
means nothing, but the host's own thread still shows the most that a device could reach.
"""

import dataclasses
import time
from unittest import mock

import jax
import numpy as np
from absl import app, flags

from data_pipelines.readers.built_in import landmark_stream
from ocl_jax import Hybrid, Task
from ocl_jax.evaluation import loop
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.memory.indexes import exact

_STORED = flags.DEFINE_integer("stored", 425_984, "Samples that are learned first.")
_SHIFT = flags.DEFINE_integer("shift", 0, "Also predict this far ahead at each step.")
_LENGTH, _BLOCK, _TIMED = 465_000, 4096, 16_384  # the last is the period of the metric
_STAND_IN = dataclasses.replace(exact.CPU_PLAN, lengths=(256, 1024, _BLOCK), on_accelerator=True)


def measure(stored: int, shift: int) -> str:
    """Time the steps after the first `stored` and one block, which compiles."""
    features, labels = (part[: stored + _BLOCK + _TIMED] for part in landmark_stream(_LENGTH))
    stream, hybrid = ArrayStream(features, labels), Hybrid(memory="exact", index={"block": _BLOCK})
    hybrid.start(Task(range(labels.max() + 1), features.shape[1:], stream, shift))
    hybrid.observe(stream.read(np.arange(stored)))

    def play(start: int, stop: int) -> None:
        list(loop.play(hybrid, stream, range(start, stop), shift, _TIMED))

    play(stored, stored + _BLOCK)
    began, busy = time.perf_counter(), time.thread_time()
    play(stored + _BLOCK, len(labels))
    seconds, busy = time.perf_counter() - began, time.thread_time() - busy
    return (
        f"{_TIMED / seconds:,.0f} steps/s on {jax.devices()[0].device_kind}. The host's thread "
        f"takes {1e6 * busy / _TIMED:.0f} us a step, which allows {_TIMED / busy:,.0f}."
    )


def main(_: list[str]) -> None:
    """Print the figures."""
    plan_for = exact.plan_for if jax.default_backend() != "cpu" else lambda *_: _STAND_IN
    with mock.patch.object(exact, "plan_for", plan_for):
        print(measure(_STORED.value, _SHIFT.value))


if __name__ == "__main__":
    app.run(main)
