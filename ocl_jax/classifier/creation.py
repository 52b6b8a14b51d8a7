"""Making an empty classifier, and checking that a directory holds the one that is asked for."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.stream import Features
from ocl_jax import config as configs
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.classifier.picture_store import PictureStore
from ocl_jax.features.embedder import Embedder
from ocl_jax.learners.knn.acm import ACM
from ocl_jax.learners.knn.base import CONFIG_KEYS, MemoryLearner
from ocl_jax.learners.knn.defaults import metric_for
from ocl_jax.learners.knn.hybrid.learner import Hybrid
from ocl_jax.models.pretrained import lasting_name
from ocl_jax.workdir.setup import Resolved, Setup, backbone_of
from ocl_jax.workdir.workdir import Workdir

DEFAULT_METHOD = "hybrid"
_LEARNERS: dict[str, Any] = {"hybrid": Hybrid, "acm": ACM}
RANKERS = {kind.__name__: kind.ranker_class for kind in (ACM, Hybrid)}  # by their stored name


def new_config(**settings: Any) -> ConfigDict:
    """Return the config of a new classifier, with these `settings` in place of the defaults."""
    config = configs.general_config()
    configs.update(config, {"method": DEFAULT_METHOD, **settings})
    return configs.checked(config)


def create(
    config: ConfigDict,
    keep_pictures: bool,
    features: Features | None = None,
    migrated_from: str | None = None,
) -> Encoder:
    """Save an empty classifier in the `config`'s work directory, and return its encoder.

    Args:
        config: Gives the method, its settings and the backbone.
        keep_pictures: Whether it keeps the pictures that it is taught.
        features: Rows like those that it takes; None if it takes pictures.
        migrated_from: The directory of the classifier whose samples it is to get, if any.
    """
    if config.method not in _LEARNERS:
        methods = " or ".join(_LEARNERS)
        raise InputError(f"A classifier's method is {methods}, not {config.method!r}.")
    workdir = Workdir.open(config.workdir)
    _refuse_if_used(workdir)
    encoder = _new_encoder(config, features, migrated_from)
    arguments = {key: encoder.setup.config[key] for key in CONFIG_KEYS}
    learner: MemoryLearner = _LEARNERS[config.method](
        dim=encoder.embedder.width, directory=workdir.path, **arguments
    )
    store = learner.store
    store.check_writable()
    try:
        encoder.write(workdir)
        if keep_pictures and encoder.takes_images:
            PictureStore(store).begin()
        store.save()
    finally:
        store.save_and_release()
    return encoder


def method_of(setup: Setup) -> str:
    """Return "acm" or "hybrid" for such a run, also if the learner was passed as an object."""
    return setup.config["method"].rpartition(":")[2].lower()


def refuse_unless_classifier(workdir: Workdir) -> None:
    """Raise `InputError` unless `workdir` holds a classifier, or a run that can serve as one."""
    if not (workdir.config.exists() or workdir.checkpoints.newest()):
        raise InputError(
            f"{workdir.path} holds no run or classifier. Check the path, or start one there with "
            "`ocl-jax learn`."
        )
    setup = workdir.read_setup()
    if method_of(setup) not in _LEARNERS:
        raise InputError(
            f"The run in {workdir.path} used {setup.config['method']}, which keeps no memory "
            "to predict from or teach. Run --method=acm or --method=hybrid."
        )


def refuse_other_settings(setup: Setup, chosen: dict[str, Any]) -> None:
    """Raise `InputError` unless the `chosen` config values are those of `setup`."""
    for key, value in chosen.items():
        stored = setup.config[key]
        spellings = (value, lasting_name(value)) if key == "backbone" else (value,)
        if stored not in spellings:
            raise InputError(
                f"The classifier has {key} {stored!r}, not {value!r}. Leave the flag out, "
                "or make a new one from it with `ocl-jax migrate`."
            )


def _new_encoder(
    config: ConfigDict, features: Features | None, migrated_from: str | None
) -> Encoder:
    """Return an encoder with no embedder: a classifier has no pretrain split to fit one on."""
    settings = config.to_dict()
    if settings["metric"] == "auto":
        settings["metric"] = "cosine" if features is None else metric_for(features.width)
    resolved = Resolved(data_kind="images", metric=settings["metric"], migrated_from=migrated_from)
    if features is not None:
        columns = list(features.columns)
        resolved = dataclasses.replace(resolved, data_kind="features", feature_names=columns)
        return Encoder(Setup(settings, {}, resolved), Embedder(features.width))

    backbone = backbone_of(config, config.precision)
    settings["backbone"] = lasting_name(config.backbone)
    if backbone.parameters:
        # People teach class by class, which misleads an online scaler. A network needs none.
        settings["scale"] = False
    resolved = resolved.with_backbone(config.backbone, backbone)
    encoder = Encoder(Setup(settings, {}, resolved), Embedder(backbone.width))
    encoder.backbone = backbone
    return encoder


def _refuse_if_used(workdir: Workdir) -> None:
    """Refuse a directory that holds anything but a creation that stopped before its checkpoint."""
    workdir.refuse_to_overwrite()
    is_a_run = workdir.config.exists() and workdir.read_setup().data
    if is_a_run or workdir.checkpoints.newest() or any(workdir.memory.glob("*")):
        raise InputError(
            f"{workdir.path} already holds a run or a classifier, or part of one. Open it with "
            "load, or choose a new directory."
        )
