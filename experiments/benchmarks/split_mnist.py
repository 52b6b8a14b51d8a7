"""Final accuracy on Split-MNIST with each paper's own settings, beside the published figure.

    python -m experiments.benchmarks.split_mnist --data_dir=FOLDER [--rows=er,hal] [--seeds=3]

The digits come in five pairs, and one head is tested on all 10,000 test digits. Methods with no
published figure are compared with ER on an imbalanced split. FOLDER holds MNIST.

`hal` uses a reservoir here, as Mammoth's does; with our default ring it reaches 82.9. `mir` has
twice the published learning rate, because our loss is half of theirs. `gdumb`'s authors use batch
normalisation, and report the best of all epochs, where this reports the last.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags

from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.stream import Images
from ocl_jax.config import complete
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import StepwiseLearner, Task

# Of each digit: from 50 to 5,000 samples, in five steps of half a decade.
_IMBALANCED = tuple(round(5000 * 10**-power) for power in (2, 0, 1.5, 0.5, 1, 1, 0, 2, 0.5, 1.5))


class Row(NamedTuple):
    """A config, the figure published for it, and the training samples of each digit (or all)."""

    config: Mapping[str, Any]
    published: float | None = None
    samples: Sequence[int] | None = None


def _online(
    method: str,
    rate: float,
    stored: int,
    widths: str = "100,100",
    batch: int = 10,
    buffer: str = "all",
    **own: Any,
) -> dict[str, Any]:
    """Plain SGD in one pass.

    The buffer `all` leaves a method with its paper's own.
    """
    replay = {"batch_size": batch, "momentum": 0.0, "weight_decay": 0.0}
    return {
        "method": method,
        "network.widths": widths,
        "replay": replay | {"buffer": buffer, "capacity": stored},
        method: {"learning_rate": rate, **own},
    }


_THOUSAND_A_PAIR = (500,) * 10
_HAL: dict[str, Any] = {"weight": 0.1, "closeness": 0.5, "inertia": 0.2, "anchors": 8}
_GDUMB_SGD = {"replay.momentum": 0.9, "replay.weight_decay": 1e-6}
_PUBLISHED = {
    # Buzzega et al. 2020, with the settings of their Mammoth.
    "finetune": Row(_online("finetune", 0.03, 1), 19.6),
    "er": Row(_online("er", 0.1, 500, buffer="reservoir"), 86.1),
    "der_plus_plus": Row(_online("der_plus_plus", 0.03, 500, alpha=1.0, beta=0.5), 91.0),
    # Mammoth's HAL calls its buffer a ring, but fills it as a reservoir.
    "hal": Row(_online("hal", 0.1, 500, batch=128, buffer="reservoir", **_HAL), 87.2),
    "hal_ring": Row(_online("hal", 0.1, 500, batch=128, **_HAL)),
    # Prabhu et al. 2020, with the settings of their scripts/replicate.sh.
    "gdumb": Row(_online("gdumb", 0.05, 500, batch=16, epochs=128) | _GDUMB_SGD, 90.2),
    # The targets and settings of ContinualAI's continual-learning-baselines.
    # Their MIR adds the means of two batches where ours averages them, so their 0.05 is our 0.1.
    "mir": Row(_online("mir", 0.1, 500, "400", buffer="reservoir"), 87, _THOUSAND_A_PAIR),
    "mir_half_rate": Row(
        _online("mir", 0.05, 500, "400", buffer="reservoir"), None, _THOUSAND_A_PAIR
    ),
    "gss": Row(_online("gss", 0.05, 300, steps=3), 82, _THOUSAND_A_PAIR),
    "cope": Row(_online("cope", 0.01, 2000, "400,400", inertia=0.99), 93),
}
_AGAINST_ER = {
    f"imbalanced_{method}": Row(_online(method, 0.05, 500, buffer="reservoir"), None, _IMBALANCED)
    for method in ("er", "cbrs", "er_ring", "infors", "ocs", "ace", "aml", "polrs", "adrep")
}
# Its momentum is Adam's first decay rate.
_CLIB = _online("clib", 3e-4, 500, steps=2) | {"replay.momentum": 0.9}
_AGAINST_ER["imbalanced_clib"] = Row(_CLIB, None, _IMBALANCED)
# These train for many epochs, so they run only when named.
_STEPWISE = {
    "icarl": Row({"method": "icarl"}, 94.6),
    "icarl_untrained": Row({"method": "icarl", "icarl.epochs": 0}),
    "offline": Row({"method": "offline"}, 98.2),
}
_ROWS = _PUBLISHED | _AGAINST_ER | _STEPWISE
_CHOSEN = flags.DEFINE_list("rows", [*_PUBLISHED, *_AGAINST_ER], f"Of: {', '.join(_ROWS)}.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "Runs of each.")
_DATA_DIR = flags.DEFINE_string("data_dir", "", "The folder with mnist.npz or the IDX files.")


def _digits() -> tuple[ArrayStream, ArrayStream]:
    """Return the training and the test digits, as pixels from 0 to 1."""
    data = load("mnist", DataOptions(data_dir=_DATA_DIR.value))
    images, splits = data.inputs, data.splits
    assert isinstance(images, Images)

    def stream(rows: np.ndarray) -> ArrayStream:
        pixels = np.array([np.asarray(images.open(row))[..., 0].ravel() for row in rows])
        return ArrayStream(pixels / np.float32(255), data.labels[rows])

    return stream(np.concatenate([splits["pretrain"], splits["train"]])), stream(splits["test"])


def _in_pairs(labels: np.ndarray, samples: Sequence[int] | None, seed: int) -> np.ndarray:
    """Return the rows of digits 0 and 1 shuffled together, then of 2 and 3, and so on."""
    rng = np.random.default_rng(seed)
    digits = [rng.permutation(np.flatnonzero(labels == digit)) for digit in range(10)]
    kept = [rows[:count] for rows, count in zip(digits, samples or [len(labels)] * 10, strict=True)]
    rows = rng.permutation(np.concatenate(kept))
    return rows[np.argsort(labels[rows] // 2, kind="stable")]


def _accuracy(row: Row, seed: int, train: ArrayStream, test: ArrayStream) -> float:
    config = complete(row.config).to_dict() | {"data_kind": "features"}
    learner = registry.build(config["method"], config)
    order = _in_pairs(train.labels, row.samples, seed)
    stream = ArrayStream(train.inputs[order], train.labels[order])
    ends = np.cumsum(np.bincount(stream.labels // 2)).tolist()
    learner.start(Task(range(10), (784,), stream, seed=seed, boundaries=ends))
    for pair in map(range, [0, *ends], ends):
        if isinstance(learner, StepwiseLearner):
            list(learner.learn_step(pair))
        else:
            learner.observe(stream.read(np.array(pair)))
    block = test.read(np.arange(len(test.labels)))
    return 100 * np.mean(learner.score(block.unlabelled(), None).classes[:, 0] == block.labels)


def main(_: Sequence[str]) -> None:
    if unknown := [name for name in _CHOSEN.value if name not in _ROWS]:
        raise app.UsageError(f"Unknown row {unknown[0]!r}. Choose from: {', '.join(_ROWS)}.")
    train, test = _digits()
    print("row                  ours  published  seeds")
    for name in _CHOSEN.value:
        row = _ROWS[name]
        found = [_accuracy(row, seed, train, test) for seed in range(_SEEDS.value)]
        mean, published = np.mean(found), row.published or ""
        print(f"{name:19} {mean:5.1f} {published:>10}  {np.round(found, 1)}", flush=True)


if __name__ == "__main__":
    app.run(main)
