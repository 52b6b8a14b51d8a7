"""A new, empty classifier: a backbone and a memory, with no split, embedder or evaluation."""

from typing import Any

from ml_collections import ConfigDict

from data_pipelines.errors import InputError
from data_pipelines.stream import Features
from ocl_jax.learners import registry
from ocl_jax.learners.frozen.hybrid.defaults import metric_for
from ocl_jax.learners.knn.store import store_of
from ocl_jax.models.embedder import Embedder
from ocl_jax.models.pretrained import has_configs, local_weights
from ocl_jax.runs import config as configs
from ocl_jax.runs.features.inputs import backbone_of
from ocl_jax.runs.memories.album import Album
from ocl_jax.runs.memories.encoder import Encoder
from ocl_jax.runs.records.workdir import Setup, Workdir

METHODS = ("hybrid", "acm")  # the first is the default


def new_config(**settings: Any) -> ConfigDict:
    """Return the config of a new classifier, with these `settings` for the defaults."""
    config = configs.general_config()
    configs.update(config, {"method": METHODS[0], **settings})
    return configs.checked(config)


def stored_backbone(name: str) -> str:
    """Return the backbone `name` in a form that holds in any current folder."""
    return str(local_weights(name) or name)


def create(
    config: ConfigDict, keep_pictures: bool, features: Features | None = None, **origin: str
) -> Encoder:
    """Save an empty classifier in the `config`'s work directory, and return its encoder.

    Args:
        config: Gives the method, its settings and the backbone.
        keep_pictures: Whether it keeps the pictures that it is taught.
        features: Rows like those that it takes; None if it takes pictures.
        origin: Stored with what the config resolved to.
    """
    if config.method not in METHODS:
        raise InputError(f"A classifier's method is {' or '.join(METHODS)}, not {config.method!r}.")
    workdir = Workdir(config.workdir)
    _refuse_if_used(workdir)
    settings, backbone = config.to_dict(), None
    resolved: dict[str, Any] = {"embedder": "none", **origin}
    if features is None:
        backbone = backbone_of(config, config.precision)
        width, settings["backbone"] = backbone.width, stored_backbone(config.backbone)
        resolved |= {"data_kind": "images", "backbone": backbone.fingerprint}
        resolved |= {"precision": backbone.precision}
        resolved |= {"backbone_configs": has_configs(config.backbone)}
        # People teach class by class, which misleads an online scaler. A network needs none.
        settings["scale"] &= not backbone.parameters
    else:
        width = features.width
        resolved |= {"data_kind": "features", "backbone": None}
        resolved |= {"feature_names": list(features.columns)}
    if settings["metric"] == "auto":
        settings["metric"] = "cosine" if backbone else metric_for(width)
    encoder = Encoder(Setup(settings, {}, resolved), Embedder(width))
    if backbone:
        encoder.backbone = backbone

    entry = registry.find(config.method)
    arguments = {key: settings[key] for key in entry.keys}
    store = store_of(entry.make(dim=width, directory=workdir.path, **arguments))
    assert store is not None
    store.check_writable()
    try:
        encoder.write(workdir)
        if keep_pictures and backbone:
            Album(store).begin()
        store.save()
    finally:
        store.close()
    return encoder


def _refuse_if_used(workdir: Workdir) -> None:
    """A creation that was stopped before its checkpoint may be repeated."""
    workdir.refuse_to_overwrite()
    is_a_run = workdir.config.exists() and workdir.read_setup().data
    if is_a_run or workdir.checkpoints.newest() or any(workdir.learner.glob("*")):
        raise InputError(
            f"{workdir.path} already holds a run or a classifier, or part of one. Open it with "
            "load, or choose a new directory."
        )
