"""Backbone features of every row, as a feature file."""

import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError, require
from data_pipelines.io import remote_data
from data_pipelines.load import load
from data_pipelines.readers import feature_files
from data_pipelines.stream import Images
from ocl_jax.config import data_options
from ocl_jax.distributed import accelerator, hosts, interrupts
from ocl_jax.features.extraction import Extractor
from ocl_jax.features.image_index import ImageIndex
from ocl_jax.runs.inputs import origin_of
from ocl_jax.workdir.setup import backbone_of


def extract(config: ConfigDict, out: Path) -> tuple[int, int]:
    """Write the features of the data in `config` to `out`; return their rows and width."""
    accelerator.set_determinism(config.deterministic)
    require(config.adapt == "none", "adapt", config.adapt, "none, as `extract` trains nothing")
    feature_files.check_target(out)
    remote_data.check_target(out)
    dataset = interrupts.watched(lambda: load(config.data, data_options(config)))
    if not isinstance(dataset.inputs, Images):
        raise InputError(f"{config.data} holds features already. `extract` takes images.")
    accelerator.cache_compilations()
    backbone = interrupts.watched(lambda: backbone_of(config, config.precision))
    extractor = Extractor(dataset.inputs, backbone, config.cache_dir)
    index = ImageIndex(dataset, extractor, config.max_broken)
    wanted = {split: len(rows) for split, rows in dataset.splits.items()}
    wanted["train"] = config.limit or wanted["train"]
    index.cover(wanted, out.with_name(f"{out.stem}.skipped.csv"))
    splits = {split: index.good_rows(split) for split in wanted}

    def write() -> None:
        if hosts.is_writer():
            features = index.features()
            features.origin = origin_of(config.backbone, backbone)
            feature_files.write(out, dataclasses.replace(dataset, inputs=features, splits=splits))
            remote_data.publish(out)

    interrupts.watched(write)
    return sum(map(len, splits.values())), backbone.width
