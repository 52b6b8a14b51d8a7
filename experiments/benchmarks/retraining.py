"""Time every block of a synthetic stream, from before the index's retraining begins to after it.

python -m experiments.benchmarks.retraining   about 3 GB of disk
"""

from pathlib import Path

import numpy as np
from absl import app, flags

from experiments.benchmarks import memory_scale
from experiments.benchmarks.timing import timed
from ocl_jax import ACM

_POSITION = flags.DEFINE_integer("position", 2**22, "Where the new index takes over.")
_BLOCK = 512


def main(_: list[str]) -> None:
    start, stop = _POSITION.value * 55 // 64, _POSITION.value * 65 // 64
    directory = Path(memory_scale.CACHE.value) / f"scale-{start}"
    memory_scale.load(directory, start, (stop - start) // 2)
    acm, stream = ACM.load(directory), memory_scale.LongStream(stop)
    seconds, hits = [], 0
    for first in range(start, stop, _BLOCK):
        features, labels = stream.read(first, first + _BLOCK)
        taken, predictions = timed(acm.predict_then_learn, features, labels)
        hits += (predictions == labels).sum()
        seconds.append(taken)
    memory_scale.show(
        steps_a_second=(stop - start) / sum(seconds),
        median_block_seconds=np.median(seconds),
        worst_block_seconds=max(seconds),
        worst_block_at=start + _BLOCK * int(np.argmax(seconds)),
        accuracy=hits / (stop - start),
        **acm.diagnostics(),
    )
    acm.store.revert()  # so that the next measurement starts from the same samples


if __name__ == "__main__":
    app.run(main)
