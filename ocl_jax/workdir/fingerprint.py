"""Refusing to resume a run with other data, settings, weights or code than it began with."""

import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.base.errors import InputError
from data_pipelines.stream import SPLITS, Dataset, Features
from ocl_jax.config import leaves
from ocl_jax.learners import registry
from ocl_jax.workdir import user_code
from ocl_jax.workdir.setup import Setup

_CHUNK = 16_384
_MOST_FEATURE_BYTES = 2**30  # of a larger split, evenly spaced rows of this size stand for all
# These may change between launches, since they change no result. docs/commands.md lists them.
HARMLESS_KEYS = (
    *("workdir", "cache_dir", "limit", "remember", "max_broken", "deterministic"),
    *("checkpoint", "tensorboard", "compare", "name"),
)
# These may change as long as the data and the features stay the same, which digests show.
CONTENT_KEYS = (
    *("data", "dataset.data_dir", "dataset.image_root", "backbone", "precision"),
    *("dataset.ties", "dataset.class_level", "dataset.label_kind", "dataset.feature_columns"),
    "dataset.format",
)
# With its automatic value, each of these goes on as the run began.
_AUTOMATIC = {"index.block": 0, "metric": "auto"}
# A digest's key is SUBJECT.ASPECT. By aspect, the words for it in an error.
_WORDS = {
    "count": "the number of {} rows",
    "features": "the {} features or their order",
    "paths": "the {} paths or their order",
    "labels": "the {} labels",
    "timestamps": "the {} timestamps",
    "names": "the names of the {}",
    "width": "the width of the {}",
}


def of_data(dataset: Dataset) -> dict[str, Any]:
    """Return a count or a digest for each aspect of the data."""
    found: dict[str, Any] = {f"{split}.count": len(dataset.splits[split]) for split in SPLITS}
    found["classes.count"] = len(dataset.classes)
    found["classes.names"] = _digest([json.dumps(dataset.classes).encode()])
    inputs = dataset.inputs
    for split in SPLITS:
        rows = dataset.splits[split]
        if isinstance(inputs, Features):
            found["features.width"] = inputs.width
            stride = 4 * inputs.width * len(rows) // _MOST_FEATURE_BYTES + 1
            features = (inputs.read(piece).tobytes() for piece in _pieces(rows[::stride]))
            found[f"{split}.features"] = _digest(features)
        else:
            paths = (json.dumps(inputs.names(piece)).encode() for piece in _pieces(rows))
            found[f"{split}.paths"] = _digest(paths)
        found[f"{split}.labels"] = _digest([dataset.labels[rows].astype("<i4").tobytes()])
        if dataset.timestamps is not None:
            found[f"{split}.timestamps"] = _digest([dataset.timestamps[rows].tobytes()])
    return found


def refuse_changes(directory: Path, stored: Setup, given: Setup, learner_class: type) -> None:
    """Raise `InputError` if a launch with the `given` setup would not continue the `stored` one."""

    def refuse(what: str, differences: list[str]) -> None:
        if differences:
            raise InputError(
                f"The {what} differs from that of the run in {directory}: "
                f"{'; '.join(differences[:5])}. Undo the change, or use a new --workdir."
            )

    refuse("config", config_differences(stored.config, given.config))
    refuse("data", data_differences(stored.data, given.data))
    refuse("config", _backbone_differences(stored, given))
    refuse("method", user_code.differences(stored.resolved, given.resolved, learner_class))


def data_differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """Name what differs. If a count does, name only the counts, since they explain the rest."""
    changed = [key for key in stored | given if stored.get(key) != given.get(key)]
    counts = [key for key in changed if isinstance(stored.get(key), int) and key in given]
    if counts:
        return [f"{_in_words(key)} was {stored[key]} and is {given[key]}" for key in counts]
    return [f"{_in_words(key)} changed" for key in changed]


def config_differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """Name the changes to a config that would alter the run's results."""
    old = dict(leaves(stored))
    new = dict(leaves(json.loads(json.dumps(given))))  # as it would be stored
    ignored = {*HARMLESS_KEYS, *CONTENT_KEYS, *registry.keys_without_effect(given)}
    ignored |= {"adaptation"} if new["adapt"] == "none" else set()
    ignored |= {key for key, automatic in _AUTOMATIC.items() if new[key] == automatic}

    def matters(key: str) -> bool:
        section = key.partition(".")[0]
        return key not in ignored and section not in ignored

    return [
        f"{key} was {old.get(key)!r} and is {new.get(key)!r}"
        for key in old | new
        if matters(key) and old.get(key) != new.get(key)
    ]


def _backbone_differences(stored: Setup, given: Setup) -> list[str]:
    old, new = stored.resolved, given.resolved
    old_name, new_name = stored.config["backbone"], given.config["backbone"]
    is_same = old.backbone == new.backbone
    if new.trained_backbone:  # which is known by its fingerprint or by its name
        is_same = is_same and old.trained_backbone in (new.trained_backbone, new_name)
    if is_same:
        return []
    if old_name != new_name:
        return [f"backbone was {old_name!r} and is {new_name!r}"]
    if old.precision != new.precision:
        return [f"precision was {old.precision!r} and is {new.precision!r}"]
    return ["the weights changed"]


def _in_words(key: str) -> str:
    if key == "classes.count":
        return "the number of classes"
    subject, _, aspect = key.partition(".")
    return _WORDS[aspect].format(subject)


def _pieces(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))


def _digest(pieces: Iterable[bytes]) -> str:
    total = 0
    for piece in pieces:
        total = zlib.crc32(piece, total)
    return f"{total:08x}"
