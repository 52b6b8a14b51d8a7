"""Speed of the frozen-feature baselines on the synthetic stream, width 256.

    python -m experiments.benchmarks.baselines             ratios to per-sample peers
    python -m experiments.benchmarks.baselines --whole     465,000 samples, 10,788 classes

Learners run as in a run: behind the online scaler, ranking five classes a sample.
"""

import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np
from absl import app, flags
from sklearn.linear_model import SGDClassifier

from data_pipelines.readers.built_in import landmark_stream
from experiments.benchmarks.timing import seconds_of
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import Task

_WHOLE = flags.DEFINE_bool("whole", False, "Time the whole stream instead of the ratios.")
_METHODS = flags.DEFINE_list("methods", "ncm,slda,logistic,svm", "Methods to time.")
_SHIFT = flags.DEFINE_integer("shift", 0, "Also predict this far ahead.")

_CALL = 2048  # samples in a call
_ROUNDS = 3
_PEER_SAMPLES = 40


def _play(method: str, stream: ArrayStream, classes: int) -> float:
    """Return the online accuracy."""
    learner, shift = (
        registry.build(method, {"scale": True, "slda": {"pooled": False}}),
        _SHIFT.value,
    )
    learner.start(Task(range(classes), stream.inputs.shape[1:], stream, shift))
    samples, hits = len(stream.labels), 0
    for start in range(0, samples, _CALL):
        block = stream.read(np.arange(start, min(start + _CALL, samples)))
        later = block.positions[: len(block) if shift else 0] + shift
        now, _ = learner.step(block, stream.read(later[later < samples]).unlabelled(), shift)
        hits += int((now.classes[:, 0] == block.labels).sum())
    return hits / samples


def _scikit_learn(loss: str, stream: ArrayStream, classes: int) -> Callable[[int], None]:
    peer = SGDClassifier(loss)
    peer.partial_fit(stream.inputs[:1], stream.labels[:1], classes=np.arange(classes))

    def step(row: int) -> None:
        peer.predict(stream.inputs[row : row + 1])
        peer.partial_fit(stream.inputs[row : row + 1], stream.labels[row : row + 1])

    return step


def _plain_slda(stream: ArrayStream, classes: int) -> Callable[[int], None]:
    """The published loop, with `inv` for its slower `pinv`."""
    dim = stream.inputs.shape[1]
    means, counts, covariance = np.zeros((classes, dim)), np.zeros(classes), np.zeros((dim, dim))

    def step(row: int) -> None:
        x, y, n = stream.inputs[row], stream.labels[row], counts.sum()
        weights = means @ np.linalg.inv((1 - 1e-4) * covariance + 1e-4 * np.eye(dim))
        np.argmax(weights @ x - np.einsum("cd,cd->c", weights, means) / 2)
        d = x - means[y]
        covariance[:] = (n * covariance + n / (n + 1) * np.outer(d, d)) / (n + 1)
        counts[y] += 1
        means[y] += d / counts[y]

    return step


def _ratio(method: str) -> None:
    classes, samples = (1000 if method == "slda" else 100), 30_000
    stream = ArrayStream(*landmark_stream(samples, classes))
    if method == "slda":
        name, step = "the plain loop", _plain_slda(stream, classes)
    else:
        loss = "hinge" if method == "svm" else "log_loss"
        name, step = "scikit-learn", _scikit_learn(loss, stream, classes)
    _play(method, ArrayStream(stream.inputs[:512], stream.labels[:512]), classes)  # compiles
    ours, theirs = [], []
    for _ in range(_ROUNDS):
        ours.append(samples / seconds_of(lambda: _play(method, stream, classes)))
        theirs.append(_PEER_SAMPLES / seconds_of(lambda: list(map(step, range(_PEER_SAMPLES)))))
    rate, peer_rate = statistics.median(ours), statistics.median(theirs)
    print(
        f"{method}, {classes} classes: {rate:,.0f} samples/s, {name} {peer_rate:,.1f}, "
        f"ratio {rate / peer_rate:,.0f}"
    )


def _whole(method: str, stream: ArrayStream) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    accuracy = _play(method, stream, int(stream.labels.max()) + 1)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{method}: {wall:.0f} s, {cpu:.0f} CPU s, online accuracy {accuracy:.1%}", flush=True)


def main(argv: Sequence[str]) -> None:
    if _WHOLE.value:
        stream = ArrayStream(*landmark_stream())
        for method in _METHODS.value:
            _whole(method, stream)
    else:
        for method in _METHODS.value:
            if method != "ncm":  # it has no peer
                _ratio(method)


if __name__ == "__main__":
    app.run(main)
