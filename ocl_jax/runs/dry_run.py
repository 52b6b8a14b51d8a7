"""The dry run: the updates and memory that a config would cost, by published formulas."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from data_pipelines.base.errors import InputError
from data_pipelines.load import load
from data_pipelines.stream import Features
from ocl_jax.config import data_options
from ocl_jax.learners import registry
from ocl_jax.learners.base import NUMBER_BYTES
from ocl_jax.learners.incremental.nominal import NominalSettings, Workload
from ocl_jax.learners.training.architecture import Architecture
from ocl_jax.learners.training.settings import ARCHITECTURE_KEYS, NetworkSettings
from ocl_jax.models.backbone import load_backbone


def dry_run(config: Mapping[str, Any], methods: list[str]) -> str:
    """Return a table of `methods`. With the config's `nominal` section filled in, read no data."""
    work = functools.cache(lambda: _workload(config))  # only a formula needs a trainable network
    rows = []
    for method in methods:
        sections = [each for each in registry.find(method).settings if hasattr(each, "nominal")]
        if not sections:
            rows.append([method, "", "", "", "has no nominal formula; a run meters it"])
            continue
        settings: Any = sections[0].from_dict(config[method])
        cost = settings.nominal(work())
        # As published: sizes are truncated, and updates rounded.
        parameters = _truncated(cost.parameters / 1e6)
        memory = _truncated((cost.stored_bytes + NUMBER_BYTES * cost.parameters) / 1e9)
        rows.append([method, parameters, memory, f"{cost.updates / 1e6:.2f}", cost.note])
    heads = ["method", "parameters (M)", "memory (GB)", "updates (M)", ""]
    alignment = ["left", "right", "right", "right", "left"]
    return tabulate(rows, heads, "plain", disable_numparse=True, colalign=alignment)


def _truncated(value: float) -> str:
    return f"{math.floor(100 * value) / 100:.2f}" if value >= 0.1 else f"{value:.2g}"


def _workload(config: Mapping[str, Any]) -> Workload:
    sizes = dataclasses.asdict(NominalSettings.from_dict(config["nominal"]))
    width = 0  # of the features; 0 for images
    if not (sizes["samples"] and sizes["classes"]):
        if not config["data"]:
            raise InputError("A dry run needs --data, or nominal.samples and nominal.classes.")
        dataset = load(config["data"], data_options(config))
        sizes["samples"] = len(dataset.splits["pretrain"]) + len(dataset.splits["train"])
        sizes["classes"] = len(dataset.classes)
        width = dataset.inputs.width if isinstance(dataset.inputs, Features) else 0
    keys = {**config, "data_kind": "features" if width else "images", "backbone_configs": True}
    network = NetworkSettings.from_dict(config["network"])
    architecture = Architecture.choose(network, **{key: keys[key] for key in ARCHITECTURE_KEYS})
    if pictures := architecture.network.preprocessing:
        shape: tuple[int, ...] = (pictures.resolution, pictures.resolution, 3)
    else:
        shape = (width or load_backbone(config["backbone"], resolution=config["resolution"]).width,)
    return Workload(
        **{key: size or sizes["samples"] // config["steps"] for key, size in sizes.items()},
        steps=config["steps"],
        exemplars=config["incremental"]["exemplars"],
        sample_bytes=architecture.sample_bytes(shape),
        body=architecture.network.body,
        body_input=architecture.network.body_input(shape),
    )
