"""Backbone features of every row, as a feature file."""

import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from data_pipelines import feature_files, remote_data
from data_pipelines.errors import InputError
from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.stream import SPLITS, Images
from ocl_jax.runs import accelerator
from ocl_jax.runs.features.extraction import Extractor
from ocl_jax.runs.features.image_census import ImageCensus
from ocl_jax.runs.features.inputs import backbone_of
from ocl_jax.storage import hosts, interrupts


def extract(config: ConfigDict, out: Path) -> tuple[int, int]:
    """Write the features of the data in `config` to `out`; return their rows and width."""
    accelerator.set_determinism(config.deterministic)
    feature_files.check_target(out)
    remote_data.check_target(out)
    dataset = interrupts.watched(lambda: load(config.data, DataOptions(**config.dataset)))
    if not isinstance(dataset.inputs, Images):
        raise InputError(f"{config.data} holds features already. `extract` takes images.")
    accelerator.cache_compilations()
    backbone = interrupts.watched(lambda: backbone_of(config, config.precision))
    extractor = Extractor(dataset.inputs, backbone, config.cache_dir)
    census = ImageCensus(dataset, extractor, config.max_broken)
    wanted = {split: len(rows) for split, rows in dataset.splits.items()}
    wanted["train"] = config.limit or wanted["train"]
    census.cover(wanted, out.with_name(f"{out.stem}.skipped.csv"))
    splits = {split: census.good_rows(split) for split in SPLITS}

    def write() -> None:
        if hosts.is_writer():
            embedded = dataclasses.replace(dataset, inputs=census.features(), splits=splits)
            feature_files.write(out, embedded)
            remote_data.publish(out)

    interrupts.watched(write)
    return sum(map(len, splits.values())), backbone.width
