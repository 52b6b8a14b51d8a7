"""Accuracy against cost for each backbone, on the same few photos of every class.

    python -m experiments.benchmarks.backbone_choice --data=grocery/stream.csv

Each class gives `--photos` photos at random. "One photo" teaches one of them and tests on the
others; the other columns test on one and teach the others. Each photo takes that role in turn.
The intervals are 95%, from resampling the classes. Features are cached, so a rerun is quick.
"""

from collections.abc import Callable, Sequence

import numpy as np
from absl import app, flags

from data_pipelines.stream import Images
from ocl_jax.config import complete
from ocl_jax.features.extraction import CachedFeatures, Extractor
from ocl_jax.models.backbone import Backbone, load_backbone
from ocl_jax.runs.plan import load_dataset

_DATA = flags.DEFINE_string("data", None, "Labelled photos.", required=True)
_BACKBONES = flags.DEFINE_list(
    "backbones",
    "resnet50,dinov2_small,siglip_base",
    "Each is NAME or NAME:RESOLUTION. The others are compared with the first.",
)
_PHOTOS = flags.DEFINE_integer("photos", 3, "Of each class.", lower_bound=2)
_CACHE = flags.DEFINE_string("cache_dir", "", "Of the features.")
_RIDGE = 0.1  # not tuned; the features have length 1

Scorer = Callable[[np.ndarray, np.ndarray], np.ndarray]


def nearest(known: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Score each class of `known` (classes, photos, width) by its nearest photo."""
    return (known @ queries.T).max(axis=1).T


def ridge(known: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Score each class by ridge regression on one-hot labels."""
    rows, targets = np.concatenate(known), np.eye(len(known)).repeat(known.shape[1], axis=0)
    return queries @ rows.T @ np.linalg.solve(rows @ rows.T + _RIDGE * np.eye(len(rows)), targets)


def class_accuracies(features: np.ndarray, scorer: Scorer, teach_one: bool) -> np.ndarray:
    """Return each class's accuracy in percent, for `features` (classes, photos, width)."""
    classes, photos, width = features.shape
    right = []
    for photo in range(photos):
        taught = (np.arange(photos) == photo) == teach_one
        known, queries = features[:, taught], features[:, ~taught]
        known, queries = (x - known.mean(axis=(0, 1)) for x in (known, queries))
        known, queries = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (known, queries))
        predicted = scorer(known, queries.reshape(-1, width)).argmax(axis=1)
        right.append(predicted.reshape(classes, -1) == np.arange(classes)[:, None])
    return 100 * np.mean(right, axis=(0, 2))


def with_interval(by_class: np.ndarray, sign: str = "") -> str:
    """Return the mean of `by_class`, and half the width of its bootstrap interval."""
    means = np.random.default_rng(0).choice(by_class, (2000, len(by_class))).mean(axis=1)
    return f"{by_class.mean():{sign}.1f} ± {np.ptp(np.percentile(means, [2.5, 97.5])) / 2:.1f}"


def features_of(backbone: Backbone, images: Images, rows: np.ndarray) -> np.ndarray:
    """Return (classes, photos, width) for the `rows` (classes, photos) of `images`."""
    extractor, hashes = Extractor(images, backbone, _CACHE.value), np.zeros(rows.max() + 1, "u8")
    hashes[rows.ravel()] = extractor.embed(rows.ravel())["hash"]
    return CachedFeatures(extractor, hashes).read(rows.ravel()).reshape(*rows.shape, -1)


def main(_: Sequence[str]) -> None:
    dataset, rng = load_dataset(complete({"data": _DATA.value})), np.random.default_rng(0)
    assert isinstance(dataset.inputs, Images)
    by_class = (np.flatnonzero(dataset.labels == label) for label in range(len(dataset.classes)))
    rows = np.array([rng.permutation(each)[: _PHOTOS.value] for each in by_class])
    print(f"{rows.size} photos of {len(rows)} classes")
    print("| Backbone | px | Parameters | GFLOP | One photo | Nearest | Ridge | Gain |")
    first = None
    for each in _BACKBONES.value:
        name, _colon, resolution = each.partition(":")
        backbone = load_backbone(name, resolution=int(resolution or 0))
        features = features_of(backbone, dataset.inputs, rows)
        tests = (nearest, True), (nearest, False), (ridge, False)
        accuracies = [class_accuracies(features, *test) for test in tests]
        first = accuracies[-1] if first is None else first
        cells = [
            f"`{name}` | {backbone.preprocessing.resolution} | {backbone.parameters / 1e6:.0f} M",
            f"{backbone.flops / 1e9:.1f}",
            *map(with_interval, accuracies),
            with_interval(accuracies[-1] - first, "+"),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    app.run(main)
