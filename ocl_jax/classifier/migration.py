"""The parts of `Classifier.migrate`, which teaches a classifier's samples afresh to a new one."""

from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.classifier import creation
from ocl_jax.classifier.predictions import Sample, samples_of
from ocl_jax.classifier.teaching import last_of_each
from ocl_jax.learners.knn.base import CONFIG_KEYS
from ocl_jax.learners.knn.store import Store
from ocl_jax.workdir.setup import Setup
from ocl_jax.workdir.workdir import Workdir

_BLOCK = 64  # files in RAM at a time


def target_for(old: Store, setup: Setup, place: str, chosen: dict[str, Any]) -> Path:
    """Return the folder of the classifier at `place`, first creating it if this is a new migration.

    Args:
        old: The memory that is migrated.
        setup: Its settings, which the new one takes over.
        place: A new directory, or that of an earlier migration of this memory.
        chosen: The settings in which the new one differs.
    """
    assert old.directory
    origin = str(old.directory.path)
    target = Workdir.open(place)
    if not target.checkpoints.newest():
        method = creation.method_of(setup)
        keys = ["cache_dir"]
        if chosen.get("method", method) == method:
            keys += CONFIG_KEYS
        if "backbone" not in chosen:
            keys += ["backbone", "resolution", "preprocessing"]
        settings = {"method": method} | {key: setup.config[key] for key in keys} | chosen
        config = creation.new_config(**settings, workdir=target.path)
        creation.create(config, keep_pictures=False, migrated_from=origin)
    if target.read_setup().resolved.migrated_from != origin:
        raise InputError(f"{target.path} holds another classifier. Give --to a new directory.")
    return target.path


def distinct_samples(store: Store) -> np.ndarray:
    """Return the newest living id of each input."""
    with store.reading() as snapshot:
        ids = snapshot.log.living(0)
        return ids[last_of_each(snapshot.log.hashes[ids])]


def blocks(ids: np.ndarray) -> list[np.ndarray]:
    """Cut `ids` into as many as are migrated at a time."""
    return [ids[start : start + _BLOCK] for start in range(0, len(ids), _BLOCK)]


def carry_labels(old: Store, ids: np.ndarray, new: Store) -> list[Sample]:
    """Give those of the samples `ids` that `new` already has their labels, and return the others.

    A label may have been corrected since an earlier migration.
    """
    with old.reading() as source, new.reading() as target:
        copies = target.memory.find_copies(source.log.hashes[ids])
        is_known = copies >= 0
        if is_known.any():
            new.relabel(copies[is_known], source.labels_of(ids[is_known]))
        return samples_of(source, ids[~is_known])
