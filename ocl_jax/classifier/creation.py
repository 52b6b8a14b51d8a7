"""Making an empty classifier, and checking that a directory holds the one that is asked for."""

import dataclasses
from typing import Any, NamedTuple

from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.base.rules import Rendering
from data_pipelines.io import urls
from data_pipelines.stream import Dataset, Features, Images
from ocl_jax import config as configs
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.classifier.picture_store import PictureStore
from ocl_jax.classifier.readings import Readings
from ocl_jax.features.embedder import Embedder
from ocl_jax.learners.knn.acm import ACM
from ocl_jax.learners.knn.base import CONFIG_KEYS, MemoryLearner
from ocl_jax.learners.knn.defaults import metric_for, needs_scaling
from ocl_jax.learners.knn.hybrid.learner import Hybrid
from ocl_jax.models.adapters import Adapter
from ocl_jax.models.backbone import Backbone, NetworkBackbone
from ocl_jax.models.pretrained import lasting_name
from ocl_jax.models.weight_files import UseConfigs
from ocl_jax.workdir.setup import Resolved, Setup, backbone_of
from ocl_jax.workdir.workdir import Workdir

BACKBONE = "dinov2_small"
LEARNERS: dict[str, Any] = {"hybrid": Hybrid, "acm": ACM}
RANKERS = {kind.__name__: kind.ranker_class for kind in (ACM, Hybrid)}  # by their stored name
BACKBONE_KEYS = ("backbone", "resolution", "preprocessing", "precision")


class Descent(NamedTuple):
    """The classifier that a new one is made from."""

    directory: str
    encoder: Encoder
    shares_weights: bool  # then they are taken from wherever that one finds them
    adapter: Adapter | None  # is dropped unless the new backbone is the same
    trial: dict[str, Any] | None = None


def create(
    workdir: Workdir,
    chosen: dict[str, Any],
    keep_pictures: bool = False,
    dataset: Dataset | None = None,
    descent: Descent | None = None,
) -> Encoder:
    """Save an empty classifier in `workdir`, and return its encoder.

    Args:
        workdir: Holds nothing yet.
        chosen: By config key, the settings that differ from the defaults.
        keep_pictures: Whether it keeps the pictures that it is taught.
        dataset: If it holds features, the classifier takes such rows instead of pictures.
        descent: If it is to get another's samples, what else it takes from that one.
    """
    config = configs.general_config()
    defaults = {"method": "hybrid", "backbone": BACKBONE}
    if not chosen.get("preprocessing.resize"):  # which asks for the centre
        defaults["preprocessing.crop"] = "whole"
    configs.update(config, {**defaults, **chosen, "workdir": urls.shown(workdir.path)})
    config.cache_dir = urls.lasting(config.cache_dir)
    if configs.checked(config).method not in LEARNERS:
        methods = " or ".join(LEARNERS)
        raise InputError(f"A classifier's method is {methods}, not {config.method!r}.")
    refuse_if_used(workdir)
    features = dataset.inputs if dataset and isinstance(dataset.inputs, Features) else None
    if config.scale == "auto" and dataset and features:
        config.scale = needs_scaling(features, dataset.splits["train"]) or "auto"
    if features is not None:
        _refuse_backbone_settings(chosen | ({"keep_pictures": True} if keep_pictures else {}))
    elif dataset and isinstance(dataset.inputs, Images):
        config.dataset.levels = dataset.inputs.rendering.levels
    encoder = _new_encoder(config, features, descent)
    arguments = {key: encoder.setup.config[key] for key in CONFIG_KEYS}
    learner: MemoryLearner = LEARNERS[config.method](
        dim=encoder.embedder.width, directory=workdir.path, **arguments
    )
    store = learner.store
    with store.transaction():
        store.check_writable()
        encoder.write(workdir)
        if descent and descent.shares_weights:
            descent.encoder.pass_on_weights(encoder.weights_in(workdir.path))
        if keep_pictures:
            PictureStore(store).begin()
        store.set_metadata(**Readings(first_id=0).to_metadata(), **encoder.spare_copy(workdir))
    try:
        store.save()
    finally:
        store.release()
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
    if method_of(setup) not in LEARNERS:
        raise InputError(
            f"The run in {workdir.path} used {setup.config['method']}, which keeps no memory "
            "to teach or serve. Run --method=acm or --method=hybrid, or use load_learner."
        )
    refuse_while_adapting(workdir, setup)


def refuse_while_adapting(workdir: Workdir, setup: Setup) -> None:
    """Refuse a run whose memory may be, or may become, that of another adapter than `setup`'s."""
    if setup.config["adapt"] == "none" or not (progress := workdir.read_state().get("progress")):
        return
    if not progress["summary"] or workdir.read_setup().resolved.adapter != setup.resolved.adapter:
        raise InputError(
            f"The run in {workdir.path} adapts its backbone, which replaces its memory. Open it "
            "once it has finished."
        )


def refuse_other_settings(setup: Setup, arguments: dict[str, Any], chosen: dict[str, Any]) -> None:
    """Raise `InputError` unless the `chosen` settings are those of `setup`.

    One may also name what "auto" came to, which is among the memory's `arguments`.
    """
    if setup.resolved.data_kind != "images":
        _refuse_backbone_settings(chosen)
    stored = dict(configs.leaves(setup.config))
    resolved = dict(configs.leaves(arguments))
    resolved |= {"method": method_of(setup), "precision": setup.resolved.precision}
    resolved["dataset.levels"] = setup.resolved.levels
    for key, value in chosen.items():
        given = lasting_name(value) if key == "backbone" else value
        is_automatic = key in ("metric", "scale", "dataset.levels") and value == "auto"
        if (
            key not in ("cache_dir", "dataset.keep")
            and not is_automatic
            and given not in (stored[key], resolved.get(key))
        ):
            own = resolved.get(key, "auto") if stored[key] == "auto" else stored[key]
            raise InputError(
                f"The classifier has {key} {own!r}, not {value!r}. Leave the flag out, "
                "or make a new one from it with `ocl-jax migrate`."
            )


def _refuse_backbone_settings(chosen: dict[str, Any]) -> None:
    for key in chosen:
        if key.partition(".")[0] in (*BACKBONE_KEYS, "keep_pictures"):
            raise InputError(
                f"{key} is for pictures, and this classifier takes features. Leave the flag out."
            )


def _new_encoder(config: ConfigDict, features: Features | None, descent: Descent | None) -> Encoder:
    """Return an encoder with no embedder: a classifier has no pretrain split to fit one on."""
    settings = configs.as_stored(config)
    if settings["metric"] == "auto":
        settings["metric"] = "cosine" if features is None else metric_for(features.width)
    if settings["scale"] == "auto":
        settings["scale"] = settings["metric"] == "euclidean"
    resolved = Resolved(
        data_kind="images",
        metric=settings["metric"],
        scale=settings["scale"],
        levels=Rendering(config.dataset.levels).levels,
        migrated_from=descent.directory if descent else None,
        trial=descent.trial if descent else None,
    )
    if features is not None:
        resolved = dataclasses.replace(
            resolved,
            data_kind="features",
            feature_names=list(features.columns),
            feature_means=list(features.means),
        )
        return Encoder(Setup(settings, {}, resolved), Embedder(features.width))

    with_configs: UseConfigs = True
    name = config.backbone
    if descent and descent.shares_weights:
        name, with_configs = descent.encoder.backbone_source()
    backbone = backbone_of({**settings, "backbone": name}, config.precision, with_configs)
    is_a_copy = descent and descent.shares_weights and descent.encoder.own_weights()
    settings["backbone"] = config.backbone if is_a_copy else lasting_name(name)
    adapter = _adapter_for(backbone, descent) if descent else None
    resolved = dataclasses.replace(
        resolved.with_backbone(name, backbone), adapter=adapter.digest if adapter else None
    )
    if with_configs is not True:
        resolved = dataclasses.replace(resolved, backbone_configs=with_configs)
    encoder = Encoder(Setup(settings, {}, resolved), Embedder(backbone.width), adapter)
    encoder.backbone = encoder.with_own_adapter(backbone)  # so that it is not loaded twice
    return encoder


def _adapter_for(backbone: Backbone, descent: Descent) -> Adapter | None:
    """Return the adapter if it is for these very weights and pixels, in whatever precision."""
    old = descent.encoder.setup.resolved
    if not descent.adapter:
        return None
    if (
        isinstance(backbone, NetworkBackbone)
        and NetworkBackbone(backbone.network, old.precision).fingerprint == old.backbone
    ):
        return descent.adapter
    logging.warning("The adapter does not fit the new backbone. Use `adapt` on the new classifier.")
    return None


def refuse_if_used(workdir: Workdir) -> None:
    """Refuse a directory that holds anything but a creation that stopped before its checkpoint."""
    workdir.refuse_to_overwrite()
    is_a_run = workdir.config.exists() and workdir.read_setup().data
    if is_a_run or workdir.checkpoints.newest() or any(workdir.memory.glob("*")):
        raise InputError(
            f"{workdir.path} already holds a run or a classifier, or part of one. Open it with "
            "load, or choose a new directory."
        )
