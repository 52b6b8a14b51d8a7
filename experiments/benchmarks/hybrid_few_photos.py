"""Hybrid with a few grocery photos a class, against batch classifiers; and its novelty.

python -m experiments.benchmarks.hybrid_few_photos --photos=FOLDER
"""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.stream import Images
from ocl_jax import ACM, Hybrid
from ocl_jax.features.extraction import CachedFeatures, Extractor
from ocl_jax.learners.scaler import normalise
from ocl_jax.models.backbone import load_backbone

_PHOTOS = flags.DEFINE_string("photos", None, "The folder with grocery/ and flowers/.")
_BACKBONES = flags.DEFINE_list("backbones", ["resnet50", "dinov2_small"], "Only these.")
_SIDES = {"resnet50": 128, "dinov2_small": 126}
_CLASSES, _HELD_OUT, _TESTED, _DRAWS, _FLOWERS = 30, 10, 10, 5, 200


class Photos:
    """A photo set's labels and features; with `most`, those of its first photos alone."""

    def __init__(self, name: str, backbone: str, most: int | None = None) -> None:
        dataset = load(f"{_PHOTOS.value}/{name}/stream.csv", DataOptions())
        assert isinstance(dataset.inputs, Images)
        self.extractor = Extractor(
            dataset.inputs, load_backbone(backbone, resolution=_SIDES[backbone]), ""
        )
        rows = np.arange(len(dataset.labels))[:most]
        cached = CachedFeatures(self.extractor, self.extractor.embed(rows)["hash"])
        self.features, self.labels = cached.read(rows), dataset.labels[rows]

    def draw(self, shots: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return rows to teach, class by class; rows to test; and rows of held-out classes."""
        rng = np.random.default_rng(seed)
        classes = rng.permutation(np.flatnonzero(np.bincount(self.labels) >= 20 + _TESTED))
        wanted = classes[: _CLASSES + _HELD_OUT]
        rows = np.array([rng.permutation(np.flatnonzero(self.labels == c))[:30] for c in wanted])
        known, held_out = rows[:_CLASSES], rows[_CLASSES:]
        return known[:, :shots].ravel(), known[:, -_TESTED:].ravel(), held_out.ravel()

    def resaved(self, rows: np.ndarray) -> np.ndarray:
        """Return the features of these photos after saving them again at JPEG quality 70."""
        backbone, pixels = self.extractor.backbone, []
        for row in rows.tolist():
            self.extractor.images.open(row).save(file := io.BytesIO(), "JPEG", quality=70)
            pixels.append(backbone.preprocessing(Image.open(file)))
        return backbone(np.stack(pixels))


def calibration_error(chances: np.ndarray, hits: np.ndarray) -> float:
    """Return the expected calibration error, over 15 bins."""
    bins = np.minimum(15 * chances, 14).astype(int)
    return np.abs(np.bincount(bins, hits - chances)).sum() / len(hits)


def trial(photos: Photos, flowers: np.ndarray, shots: int, seed: int) -> dict[str, Any]:
    """Return the figures of one draw."""
    taught, tested, held_out = photos.draw(shots, seed)
    features, labels, truth = photos.features, photos.labels, photos.labels[tested]
    hybrid, acm = Hybrid(features.shape[1], memory="scan"), ACM(features.shape[1], memory="scan")
    for memory in (hybrid, acm):
        memory.learn(features[taught], labels[taught])
    chances = hybrid.predict_proba(features[tested])
    hits = np.array(hybrid.classes)[chances.argmax(axis=1)] == truth
    unit, centre = normalise(features[taught]), features[taught].mean(axis=0)
    logistic = LogisticRegression(C=100, max_iter=200).fit(unit, labels[taught])
    ridge = KernelRidge(0.01, kernel="rbf", gamma=0.5)
    ridge.fit(normalise(features[taught] - centre), labels[taught, None] == logistic.classes_)

    def fits(rows: np.ndarray) -> np.ndarray:
        return ridge.predict(normalise(rows - centre))

    figures = {
        "Hybrid": hits.mean(),
        "logistic": logistic.score(normalise(features[tested]), truth),
        "ridge": (logistic.classes_[fits(features[tested]).argmax(axis=1)] == truth).mean(),
        "calibration error": calibration_error(chances.max(axis=1), hits),
        "known above 0.95": (hybrid.novelty(features[tested]) > 0.95).mean(),
    }
    scores: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "Hybrid": hybrid.novelty,
        "ACM": acm.novelty,
        "cosine": lambda rows: -(normalise(rows) @ unit.T).max(axis=1),
        "ridge": lambda rows: -fits(rows).max(axis=1),
    }
    for name, score in scores.items():
        known = score(features[tested])
        for kind, rows in (("flowers", flowers), ("held out", features[held_out])):
            is_new = np.repeat([0, 1], [len(known), len(rows)])
            figures[f"AUROC {kind}, {name}"] = roc_auc_score(is_new, np.append(known, score(rows)))
    if shots == 5:
        copies, new = photos.resaved(taught[::15]), held_out[0]
        for name, memory in (("Hybrid", hybrid), ("ACM", acm)):
            figures[f"re-saved, {name}"] = (memory.predict(copies) == labels[taught[::15]]).mean()
            memory.learn(features[new], labels[new])
            taken = memory.predict(features[tested]) == labels[new]
            figures[f"taken by a new class, {name}"] = taken.mean()
    return figures


def main(_: list[str]) -> None:
    """Print the means over the draws, in percent."""
    for backbone in _BACKBONES.value:
        photos, flowers = Photos("grocery", backbone), Photos("flowers", backbone, _FLOWERS)
        for shots in (1, 2, 5, 20):
            trials = [trial(photos, flowers.features, shots, seed) for seed in range(_DRAWS)]
            means = (f"{key} {100 * np.mean([t[key] for t in trials]):.1f}" for key in trials[0])
            print(f"{backbone}, {shots} a class: {'; '.join(means)}", flush=True)


if __name__ == "__main__":
    flags.mark_flag_as_required("photos")
    app.run(main)
