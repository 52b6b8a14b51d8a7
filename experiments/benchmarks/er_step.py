"""The rate of experience replay: against PyTorch, and at the two ends of a long stream.

    python -m experiments.benchmarks.er_step          ResNet-18 at 64 px; needs torch, transformers
    python -m experiments.benchmarks.er_step --long   an MLP on a million samples

The inputs are synthetic. Runs alternate, and each ratio is the median of their ratios.
"""

import resource
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from absl import app, flags

from experiments.benchmarks.timing import seconds_of
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners.base import Task
from ocl_jax.learners.replay import er
from ocl_jax.learners.replay.settings import ReplaySettings
from ocl_jax.learners.training.settings import NetworkSettings

_BATCH, _CLASSES, _SIDE = 64, 100, 64


def er_steps_a_second(backbone: str, side: int, batch: int, steps: int = 10) -> float:
    """Time `er` on random images, with its replay, transfers and augmentation.

    Args:
        backbone: A ResNet of the catalogue. It starts from random weights.
        side: Of a training crop.
        batch: Incoming images a step; as many are replayed.
        steps: Those timed, after as many that compile and warm up.
    """
    run = _image_observer(backbone, side, batch, steps, calls=2)
    run()
    return steps / seconds_of(run)


def _learner(network: NetworkSettings, batch: int = _BATCH, **keys: Any) -> Any:
    return er.ENTRY.make(network, ReplaySettings(batch_size=batch), er.ERSettings(), **keys)


def _observer(learner: Any, stream: ArrayStream, batches: int) -> Callable[[], None]:
    """Return a function that feeds the learner its next batches, and waits for the last."""
    learner.start(Task(range(_CLASSES), stream.inputs.shape[1:], stream))

    def observe() -> None:
        start = learner.counts["observed"]
        learner.observe(stream.read(np.arange(start, start + batches * learner.label_lag)))
        jax.block_until_ready(learner.train_state)

    return observe


def _image_observer(
    backbone: str, side: int, batch: int, steps: int, calls: int
) -> Callable[[], None]:
    keys = {"backbone": backbone, "resolution": side, "data_kind": "images"}
    learner = _learner(NetworkSettings(pretrained=False), batch, **keys)
    rng, stored = np.random.default_rng(0), learner.preprocessing.resolution
    images = rng.integers(256, size=(batch * steps * calls, stored, stored, 3), dtype=np.uint8)
    return _observer(learner, ArrayStream(images, rng.integers(_CLASSES, size=len(images))), steps)


def _torch_step(channels_last: bool) -> Callable[[], None]:
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    layout = torch.channels_last if channels_last else torch.contiguous_format
    resnet18: Any = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    model: Any = ResNetForImageClassification(ResNetConfig(**resnet18, num_labels=_CLASSES))
    model.to(memory_format=layout).train()
    sgd = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9, weight_decay=1e-4)
    images = torch.randn(2 * _BATCH, 3, _SIDE, _SIDE).to(memory_format=layout)
    labels = torch.randint(_CLASSES, (2 * _BATCH,))

    def step() -> None:
        sgd.zero_grad()
        torch.nn.functional.cross_entropy(model(images).logits, labels).backward()
        sgd.step()

    return step


def _race(sides: dict[str, Callable[[], None]], inputs: int, rounds: int) -> None:
    seconds = np.array([[seconds_of(run) for run in sides.values()] for _ in range(1 + rounds)])
    rates = inputs / seconds[1:]
    for name, column in zip(sides, rates.T, strict=True):
        ratio = np.median(rates[:, 0] / column)
        print(f"{name:24} {np.median(column):9,.0f} inputs/s   the first is {ratio:.2f}x this")


def _against_torch(rounds: int) -> None:
    ours = _image_observer("resnet18", _SIDE, _BATCH, steps=1, calls=rounds + 1)
    peers = {"PyTorch": _torch_step(False), "PyTorch, channels last": _torch_step(True)}
    _race({"ocl-jax": ours} | peers, 2 * _BATCH, rounds)


def _along_a_stream(count: int, rounds: int) -> None:
    rng, batches = np.random.default_rng(0), 100
    stream = ArrayStream(rng.random((count, 64), np.float32), rng.integers(_CLASSES, size=count))
    network = NetworkSettings(widths=(64,))
    early, late = (_observer(_learner(network), stream, batches) for _ in range(2))
    peaks = []
    for _ in range(count // (batches * _BATCH) - rounds - 1):
        late()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
    _race({"end of the stream": late, "start of the stream": early}, 2 * batches * _BATCH, rounds)
    print(f"peak RAM: {peaks[0]:,.0f} MB at the start, {peaks[-1]:,.0f} MB at the end")


def main(_: Sequence[str]) -> None:
    if flags.FLAGS.long:
        _along_a_stream(flags.FLAGS.samples, flags.FLAGS.rounds)
    else:
        _against_torch(flags.FLAGS.rounds)


if __name__ == "__main__":  # another benchmark imports this one, so the flags are defined here
    flags.DEFINE_bool("long", False, "Compare the start of a long stream with its end.")
    flags.DEFINE_integer("samples", 1_000_000, "The length of the long stream.")
    flags.DEFINE_integer("rounds", 5, "Timed runs of each side.")
    app.run(main)
