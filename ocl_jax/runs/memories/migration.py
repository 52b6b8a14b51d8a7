"""Teaching a classifier's samples afresh to a new one, with another backbone or method."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from data_pipelines.errors import InputError
from data_pipelines.options import DataOptions
from ocl_jax.learners import registry
from ocl_jax.learners.knn.version import Version
from ocl_jax.runs.classifier import Classifier
from ocl_jax.runs.memories import creating, curation, explaining, teaching
from ocl_jax.runs.memories.explaining import Sample
from ocl_jax.runs.memories.originals import Originals
from ocl_jax.runs.records.journal import SafePoints
from ocl_jax.runs.records.workdir import Workdir
from ocl_jax.storage import interrupts

_BLOCK = 64  # files in RAM at a time


def migrate(
    config: ConfigDict, directory: str, chosen: dict[str, Any], keep_pictures: bool
) -> tuple[Classifier, list[Sample]]:
    """Return the new classifier, and the old one's samples whose pictures are gone.

    A picture that the new one knows is not embedded again, so repeating the call resumes it.

    Args:
        config: Its `workdir` is the old classifier, and its `data` another place to look in.
        directory: The new classifier's.
        chosen: The settings in which the new one differs.
        keep_pictures: Keep them in the new one, also if the old one does not.
    """
    old = Classifier.load(config.workdir, read_only=True)
    if not old.encoder.takes_images:
        raise InputError(f"{config.workdir} holds features, which no backbone can embed again.")
    originals = Originals(old)
    if config.data:
        originals.look_in(config.data, DataOptions(**config.dataset))
    new = _target(old, Workdir(config.workdir), Workdir(directory), chosen)
    if keep_pictures or old.album.folder:
        new.album.begin()
    version = curation.latest(old)
    ids, gone = _newest_copies(version), []
    with interrupts.deferred(), new, tqdm(desc="migrate", total=len(ids), unit=" samples") as bar:
        noted = curation.latest(new).beside.get("sources", [])
        new.store.annotate(sources=noted + [s for s in originals.sources() if s not in noted])
        safe_point = SafePoints(new.save, config.checkpoint.every_seconds)
        for start in range(0, len(ids), _BLOCK):
            block = ids[start : start + _BLOCK]
            gone += _carry_over(version, block, originals, new)
            bar.update(len(block))
            safe_point()
    return new, gone


def _target(
    old: Classifier, source: Workdir, target: Workdir, chosen: dict[str, Any]
) -> Classifier:
    if not target.checkpoints.newest():
        stored = old.encoder.setup.config
        method = stored["method"].rpartition(":")[2].lower()
        keys = ["cache_dir"]
        if chosen.get("method", method) == method:
            keys += registry.find(method).keys
        if "backbone" not in chosen:
            keys += ["backbone", "resolution", "preprocessing"]
        settings = {"method": method} | {key: stored[key] for key in keys if key in stored}
        config = creating.new_config(**settings | chosen, workdir=target.path)
        creating.create(config, False, migrated_from=str(source.path))
    new = Classifier.load(target.path)
    if new.encoder.setup.resolved.get("migrated_from") != str(source.path):
        raise InputError(f"{target.path} holds another classifier. Give --to a new directory.")
    curation.refuse_other_settings(new, chosen)
    return new


def _newest_copies(version: Version) -> np.ndarray:
    ids = version.log.living(0)
    return ids[curation.last_of_each(version.log.hashes[ids])]


def _carry_over(
    version: Version, ids: np.ndarray, originals: Originals, new: Classifier
) -> list[Sample]:
    """Teach some samples of the old `version`, and return those that are gone."""
    hashes, there = version.log.hashes[ids], curation.latest(new)
    known = there.learner.memory.newest_copy(hashes, np.full(len(ids), len(there.log)))
    if (known >= 0).any():  # their labels may have been corrected since
        labels = version.vocabulary.decode(version.log.labels[ids[known >= 0]])
        new.store.relabel(known[known >= 0], labels)
    samples, contents = explaining.described(version, ids[known < 0]), hashes[known < 0].tolist()
    pictures = {
        sample: originals.find(content, sample.path)
        for sample, content in zip(samples, contents, strict=True)
    }
    if found := {sample: picture for sample, picture in pictures.items() if picture is not None}:
        encoded = new.encoder(found.values())._replace(names=[sample.path for sample in found])
        teaching.teach(new.store, new.album, encoded, [sample.label for sample in found], None)
    return [sample for sample in samples if sample not in found]
