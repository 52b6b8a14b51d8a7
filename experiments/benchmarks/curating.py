"""How well `audit` finds planted wrong labels, and what `--worth_labelling` gains over chance.

python -m experiments.benchmarks.curating --data=grocery/stream.csv

The memories are those that `ocl-jax learn` would make, with no embedder or scaler.
"""

import numpy as np
from absl import app, flags
from sklearn.metrics import roc_auc_score

from data_pipelines.load import load
from data_pipelines.stream import Images
from ocl_jax import ACM, Hybrid
from ocl_jax.classifier.auditing import MIN_DOUBT, review
from ocl_jax.classifier.predictions import explain
from ocl_jax.classifier.selection import worth_labelling
from ocl_jax.features.extraction import CachedFeatures, Extractor
from ocl_jax.memory.hashes import hash_rows
from ocl_jax.models.backbone import load_backbone

_DATA = flags.DEFINE_string("data", None, "Labelled photos.", required=True)
_BACKBONE = flags.DEFINE_string("backbone", "resnet50", "The backbone.")
_RESOLUTION = flags.DEFINE_integer("resolution", 128, "Its resolution.")
_METHOD = flags.DEFINE_enum("method", "hybrid", ["hybrid", "acm"], "The learner that picks.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "Draws to average.")
_WRONG_SHARE = 0.05
_POOL, _TEST, _ROUND, _ROUNDS = 2000, 1000, 100, 3


def audited(features: np.ndarray, labels: np.ndarray, seed: int) -> list[float]:
    """Return the AUROC of the doubt, and the precision and recall of the default list."""
    rng, classes = np.random.default_rng(seed), labels.max() + 1
    is_wrong = rng.permutation(len(labels)) < _WRONG_SHARE * len(labels)
    given = (labels + is_wrong * rng.integers(1, classes, len(labels))) % classes
    memory = ACM(features.shape[1], k=1, scale=False)  # Hybrid stores the same vectors
    memory.learn(features, given)
    doubts = np.zeros(len(labels))
    for suspect in review(memory.store, 0).suspects:
        doubts[suspect.id] = suspect.doubt
    is_listed = doubts >= MIN_DOUBT
    return [roc_auc_score(is_wrong, doubts), is_wrong[is_listed].mean(), is_listed[is_wrong].mean()]


def labelled(features: np.ndarray, labels: np.ndarray, seed: int, rule: str) -> list[float]:
    """Return the test accuracy after a random first round, and after each that `rule` picks."""
    order = np.random.default_rng(seed).permutation(len(labels))
    test, pool = order[:_TEST], order[_TEST : _TEST + _POOL]
    memory = (ACM if _METHOD.value == "acm" else Hybrid)(features.shape[1], scale=False)
    accuracies, places = [], list(range(_ROUND))
    for turn in range(_ROUNDS + 1):
        if turn and rule != "random":
            rows = features[pool]
            with memory.store.reading() as snapshot:
                found = explain(snapshot, rows, hash_rows(rows), 1)
            places = np.argsort([each.confidence for each in found])[:_ROUND].tolist()
            if rule == "worth_labelling":
                places = worth_labelling(memory.store, rows, found, _ROUND)
        memory.learn(features[pool[places]], labels[pool[places]])
        pool = np.delete(pool, places)
        accuracies.append(np.mean(memory.predict(features[test], horizon=None) == labels[test]))
    return accuracies


def main(_: list[str]) -> None:
    dataset, seeds = load(_DATA.value), range(_SEEDS.value)
    assert isinstance(dataset.inputs, Images)
    backbone = load_backbone(_BACKBONE.value, resolution=_RESOLUTION.value)
    extractor, rows = Extractor(dataset.inputs, backbone, ""), np.arange(len(dataset.labels))
    features = CachedFeatures(extractor, extractor.embed(rows)["hash"]).read(rows)
    results = np.array([audited(features, dataset.labels, seed) for seed in seeds])
    for name, values in zip(("AUROC", "precision", "recall"), results.T, strict=True):
        print(f"audit {name:10}{values.mean():.3f}, from {values.min():.3f}", flush=True)
    print("Accuracy with", *(_ROUND * (turn + 1) for turn in range(_ROUNDS + 1)), "labels:")
    for rule in ("random", "least confident", "worth_labelling"):
        means = np.mean([labelled(features, dataset.labels, seed, rule) for seed in seeds], axis=0)
        print(f"{rule:16}", *(f"{100 * mean:5.1f}" for mean in means), flush=True)


if __name__ == "__main__":
    app.run(main)
