"""Hybrid against ACM, SLDA and the blind guess on a run's default inputs, and its ablations.

python -m experiments.benchmarks.hybrid_streams --photos=FOLDER [--ablate]
"""

import dataclasses
import itertools
import json
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from absl import app, flags

from ocl_jax import Hybrid, Learner, Task
from ocl_jax.config import complete
from ocl_jax.evaluation import blind, loop, metrics
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners import registry
from ocl_jax.learners.knn.hybrid.discriminant import Discriminant
from ocl_jax.learners.knn.hybrid.ridge import Ridge
from ocl_jax.runs import inputs, plan
from ocl_jax.workdir.workdir import Workdir

_PHOTOS = flags.DEFINE_string("photos", "", "The folder with grocery/ and flowers/.")
_CACHE = flags.DEFINE_string("cache", "runs/benchmarks", "Keeps embeddings and peers' figures.")
_STREAMS = flags.DEFINE_list("streams", [], "Only these streams.")
_ABLATE = flags.DEFINE_bool("ablate", False, "Leave out each group of members in turn.")

GROUPS = {
    "ridge": ("ridge",),
    "neighbours": ("nearest", "twin", "broad_vote", "recent_vote"),
    "recent neighbours": ("recent_vote",),
    "discriminant": ("discriminant", "bold_discriminant"),
    "class mean": ("class_mean",),
    "class size": ("class_size",),
    "recent labels": ("last_label", "persistence", "last_4", "last_32", "last_512"),
}
FIGURES = ("online", "near_future", "retention")
OPENINGS = (64, 128, 256)


def stream_configs(photos: str) -> dict[str, dict[str, Any]]:
    configs: dict[str, dict[str, Any]] = {}
    backbones = {"resnet50": 128, "dinov2_small": 126}
    for name, backbone in itertools.product(("grocery", "flowers") if photos else (), backbones):
        data = {"data": f"{photos}/{name}/stream.csv", "resolution": backbones[backbone]}
        configs[f"{name}-{backbone}"] = {**data, "backbone": backbone}
    configs["digits"] = {"data": "digits", "backbone": "resnet18", "resolution": 64}
    fashion = {"data": "fashion_mnist", "backbone": "grey_pixels", "embedder": {"kind": "pca"}}
    for order in ("iid", "class_incremental"):
        configs[f"fashion-{order}"] = {**fashion, "dataset": {"order": order}}
    configs["synthetic"] = {"data": "synthetic", "dataset": {"split": "paper"}}
    configs["synthetic"]["embedder"] = {"kind": "none"}
    return configs


@dataclasses.dataclass
class Embedded:
    train: ArrayStream
    test: ArrayStream
    classes: int
    resolved: dict[str, Any]


def embedded(settings: dict[str, Any], folder: Path) -> Embedded:
    """The embeddings that a run would give its learner."""
    if not (folder / "embedded.npz").exists():
        config, learner = complete(settings), Hybrid()
        dataset = plan.load_dataset(config)
        resolved = plan.resolve(config, dataset)
        backbone = inputs.choose_backbone(config, dataset, learner, "float32", with_configs=True)
        streams = inputs.prepare(
            config, resolved, dataset, learner, backbone, Workdir(folder), None
        ).streams
        arrays: dict[str, Any] = {
            "resolved": json.dumps(vars(resolved)),
            "classes": len(dataset.classes),
        }
        for split in ("train", "test"):
            stream = streams[split]
            blocks = loop.read_blocks(stream, np.arange(len(stream)), 4096)
            arrays[split] = np.concatenate([block.inputs for block in blocks])
            arrays[f"{split}_labels"] = stream.labels
        np.savez(folder / "embedded.npz", **arrays)
    with np.load(folder / "embedded.npz") as saved:
        train, test = (ArrayStream(saved[s], saved[f"{s}_labels"]) for s in ("train", "test"))
        return Embedded(train, test, int(saved["classes"]), json.loads(str(saved["resolved"])))


def evaluate(learner: Learner, data: Embedded) -> dict[str, Any]:
    shift, train = data.resolved["shift"], data.train
    shape, scale = train.inputs.shape[1:], data.resolved["scale"]
    learner.start(Task(range(data.classes), shape, train, shift, needs_scaler=scale))
    played = loop.play(learner, train, range(len(train.labels)), shift, 1024)
    records = np.concatenate([each.records for each in played])
    test = loop.score(learner, loop.read_blocks(data.test, np.arange(len(data.test.labels)), 1024))
    return {
        "online": metrics.mean(metrics.hits(records)),
        "near_future": metrics.mean(metrics.near_future_hits(records, shift)),
        "retention": metrics.mean(metrics.hits(test)),
        "opening": np.mean([metrics.hits(records[:count]).mean() for count in OPENINGS]),
        "log_loss": metrics.mean(records["loss"]),
        "calibration": metrics.calibration_error(records),
        "test_calibration": metrics.calibration_error(test),
    }


def evaluate_without(members: tuple[str, ...], data: Embedded) -> dict[str, Any]:
    """A model's members are those that its prior names."""
    with mock.patch.dict(Ridge.prior), mock.patch.dict(Discriminant.prior):
        for prior, name in itertools.product((Ridge.prior, Discriminant.prior), members):
            prior.pop(name, None)
        return evaluate(Hybrid(), data)


def peer(method: str, settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    path = folder / f"{method}.json"
    if not path.exists():
        data = embedded(settings, folder)
        path.write_text(json.dumps(evaluate(registry.build(method, complete({}).to_dict()), data)))
    return json.loads(path.read_text())


def main(_: list[str]) -> None:
    print("Percent, as hybrid / acm / slda.")
    for name, settings in stream_configs(_PHOTOS.value).items():
        if _STREAMS.value and name not in _STREAMS.value:
            continue
        folder = Path(_CACHE.value) / name
        data = embedded(settings, folder)
        ours = evaluate(Hybrid(), data)
        methods = ours, *(peer(method, settings, folder) for method in ("acm", "slda"))
        keys = (*FIGURES, "opening")
        cells = [" / ".join(f"{100 * each[key]:.1f}" for each in methods) for key in keys]
        guess = blind.hits(data.train.labels, data.resolved["blind_windows"]["now"]).mean()
        print(
            f"| {name} | {data.resolved['shift']} | {100 * guess:.1f} | {' | '.join(cells)} | "
            f"{ours['log_loss']:.2f} | {100 * ours['calibration']:.1f} | "
            f"{100 * ours['test_calibration']:.1f} |",
            flush=True,
        )
        for group, names in GROUPS.items() if _ABLATE.value else ():
            without = evaluate_without(names, data)
            changes = " / ".join(f"{100 * (without[key] - ours[key]):+.1f}" for key in FIGURES)
            print(f"    without {group}: {changes}", flush=True)


if __name__ == "__main__":
    app.run(main)
