"""Frames per second of `Classifier`, one frame at a time, stage by stage.

python -m experiments.benchmarks.live_frames --workdir=runs/grocery

The frames are synthetic, 640 by 480. Nothing is saved.
"""

import collections
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image

from experiments.benchmarks.timing import seconds_of, timed
from ocl_jax import Classifier
from ocl_jax.classifier.creation import RANKERS
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.learners.knn.store import Store
from ocl_jax.workdir.workdir import Workdir

_WORKDIR = flags.DEFINE_string("workdir", None, "A finished run on images.", required=True)
_FRAMES = 100


def main(_: list[str]) -> None:
    classifier, rng = Classifier.load(_WORKDIR.value), np.random.default_rng(0)
    workdir = Workdir.open(_WORKDIR.value)
    encoder, store = Encoder.read(workdir), Store.open(workdir.path, RANKERS, read_only=True)
    backbone = encoder.backbone

    def search(rows: np.ndarray) -> np.ndarray:
        with store.reading() as snapshot:
            return snapshot.predict(rows, np.zeros(1, np.uint64), None)

    stages: dict[str, Any] = {
        "resize": lambda frame: backbone.preprocessing(Image.fromarray(frame))[None],
        "backbone": backbone,
        "embedder": encoder.embedder,
        "memory": search,
    }
    seconds = collections.defaultdict(list)
    for _frame in range(_FRAMES):
        value = frame = rng.integers(256, size=(480, 640, 3), dtype=np.uint8)
        for name, stage in stages.items():
            taken, value = timed(stage, value)
            seconds[name].append(taken)
        predicting, label = timed(classifier.predict, frame)
        learning = seconds_of(classifier.learn, frame, label)
        seconds["predict"].append(predicting)
        seconds["predict, then learn"].append(predicting + learning)
    for name, times in seconds.items():
        print(f"{name:20}{1e3 * np.median(times):7.1f} ms{1 / np.median(times):8.0f} frames/s")


if __name__ == "__main__":
    app.run(main)
