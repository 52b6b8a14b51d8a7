"""Pretrained networks by short name, hub name or path."""

import dataclasses
import logging
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

from data_pipelines.base.errors import InputError
from ocl_jax.models import resnet_weights, tower_weights, vit_weights, weight_files, xcit_weights
from ocl_jax.models.network import FeatureNetwork
from ocl_jax.models.preprocessing import FILTERS, Preprocessing
from ocl_jax.models.resnet import ResNet, ResNet18, ResNet50
from ocl_jax.models.state_dict import UnsupportedError, Variables, renamed
from ocl_jax.models.towers import CLIP, SigLIP
from ocl_jax.models.weight_files import UseConfigs

PathOrName = str | os.PathLike[str]

_log = logging.getLogger(__name__)

_XCIT_DINO = (
    "https://dl.fbaipublicfiles.com/dino/dino_xcit_medium_24_p8_pretrain/"
    "dino_xcit_medium_24_p8_pretrain.pth"
)
_TIMM_A1 = Preprocessing(resize=235)
_VIT = Preprocessing(resize=224, filter="bilinear", crop="whole", mean=(0.5,) * 3, std=(0.5,) * 3)
_SIGLIP = dataclasses.replace(_VIT, filter="bicubic")
_CLIP = Preprocessing(
    resize=224, mean=(0.48145466, 0.4578275, 0.40821073), std=(0.26862954, 0.26130258, 0.27577711)
)


class CatalogueEntry(NamedTuple):
    """A backbone that has a short name."""

    source: str  # where its weights are
    preprocessing: Preprocessing  # that of its published accuracy
    resnet: ResNet | None = None  # lets it train from random weights without a download


CATALOGUE = {
    "resnet18": CatalogueEntry("timm/resnet18.a1_in1k", _TIMM_A1, ResNet18()),
    "resnet34": CatalogueEntry("timm/resnet34.a1_in1k", _TIMM_A1, ResNet(stages=(3, 4, 6, 3))),
    "resnet50": CatalogueEntry("timm/resnet50.a1_in1k", _TIMM_A1, ResNet50()),
    "resnet50_v2": CatalogueEntry(
        "timm/resnet50.tv2_in1k", Preprocessing(resize=232, filter="bilinear"), ResNet50()
    ),
    "resnet50_ig1b": CatalogueEntry(
        "timm/resnet50.fb_swsl_ig1b_ft_in1k", Preprocessing(filter="bilinear"), ResNet50()
    ),
    "dinov2_small": CatalogueEntry("facebook/dinov2-small", Preprocessing()),
    "dinov2_base": CatalogueEntry("facebook/dinov2-base", Preprocessing()),
    "dinov2_large": CatalogueEntry("facebook/dinov2-large", Preprocessing()),
    "siglip_base": CatalogueEntry("google/siglip-base-patch16-224", _SIGLIP),
    "clip_base": CatalogueEntry("openai/clip-vit-base-patch16", _CLIP),
    "xcit_dino": CatalogueEntry(_XCIT_DINO, Preprocessing()),
}
_LISTED = {entry.source: entry.preprocessing for entry in CATALOGUE.values()}
PIXEL_BACKBONES = ("pixels", "grey_pixels")  # no network: the features are the pixels
_FAMILIES = (resnet_weights, vit_weights, tower_weights, xcit_weights)
_TRAINING_WRAPPERS = r"^(module\.|backbone\.|_orig_mod\.)+"


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A network without its classifier: `module.apply(variables, preprocessing.normalise(x))`."""

    module: FeatureNetwork
    variables: Variables  # NumPy arrays
    preprocessing: Preprocessing


def load_pretrained(name: PathOrName, with_configs: UseConfigs = True) -> Pretrained:
    """Load a network by short name, hub name, file or folder; its tensors tell what it is.

    Without `with_configs`, the preprocessing that its files state is ignored. That is for a work
    directory that began while those files could not be had.
    """
    name = os.fspath(name)
    return _convert(name, _read(name, with_configs))


def copy_weights(name: PathOrName, folder: PathOrName, with_configs: UseConfigs = True) -> None:
    """Write the network `name` to `folder`, whose path then loads it with the same fingerprint.

    The copy needs no network and no hub cache. A text tower is left out.
    """
    name = os.fspath(name)
    files = _read(name, with_configs)
    # The catalogue can overrule a model's own files, so the copy states what is really used.
    processor = _as_processor(_convert(name, files).preprocessing)
    config = {key: value for key, value in files.config.items() if key != "pretrained_cfg"}
    weight_files.write(Path(folder), weight_files.WeightFiles(files.tensors, config, processor))


def describe(name: str, with_configs: UseConfigs = True) -> tuple[FeatureNetwork, Preprocessing]:
    """Return a backbone's network and preprocessing, reading its weights only if it must."""
    entry = CATALOGUE.get(name)
    if entry and entry.resnet:
        return entry.resnet, entry.preprocessing
    network = load_pretrained(name, with_configs)
    return network.module, network.preprocessing


def local_weights(name: str) -> Path | None:
    """Return the file or folder that the backbone `name` is, if it is one. Short names win."""
    path = Path(name).expanduser()
    is_a_path = name not in ("", *CATALOGUE, *PIXEL_BACKBONES) and path.exists()
    return path.resolve() if is_a_path else None


def lasting_name(name: str) -> str:
    """Return the backbone `name` in a form that holds in any current folder."""
    return str(local_weights(name) or name)


def needs_configs(name: str) -> bool:
    """Tell whether only the hub can say how this backbone's images are preprocessed."""
    return weight_files.is_hub_name(name) and name not in _LISTED and not local_weights(name)


def has_configs(name: str) -> bool:
    """Tell whether the backbone's preprocessing is known here, with no download."""
    return not needs_configs(name) or weight_files.cache_states_preprocessing(name)


def _read(name: str, with_configs: UseConfigs) -> weight_files.WeightFiles:
    path = _locate(name)
    if with_configs and not has_configs(name):
        weight_files.fetch_configs(name, path)
    return weight_files.read(path, with_configs)


def _convert(name: str, files: weight_files.WeightFiles) -> Pretrained:
    try:
        tensors = renamed(files.tensors, [(_TRAINING_WRAPPERS, "")])
        family = next((family for family in _FAMILIES if family.recognises(tensors)), None)
        if family is None:
            raise UnsupportedError("its tensors are of no known network")
        module, variables = family.convert(tensors, files.config)
        preprocessing = _LISTED.get(_source(name)) or _stated_preprocessing(files)
    except (UnsupportedError, LookupError, ArithmeticError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{name}: cannot be used as a backbone: {cause}. "
            "Give the weights of a ResNet, a plain ViT, DINOv2, CLIP, SigLIP or XCiT."
        ) from error
    if preprocessing is None:
        usual = _VIT if files.config.get("model_type") == "vit" else Preprocessing()
        preprocessing = {CLIP: _CLIP, SigLIP: _SIGLIP}.get(type(module), usual)
        _log.warning("%s states no preprocessing; assuming %s", name, preprocessing)
    return Pretrained(module, variables, preprocessing)


def _source(name: str) -> str:
    return CATALOGUE[name].source if name in CATALOGUE else name


def _locate(name: str) -> Path:
    source = _source(name)
    if source == _XCIT_DINO:
        return weight_files.fetch_url(source)
    path = Path(source).expanduser()
    if source and path.exists():
        return path
    if weight_files.is_hub_name(source):
        return weight_files.fetch(source)
    raise InputError(
        f"Unknown backbone {source!r}: no such file or folder. Give a path, a hub name such as "
        f"timm/resnet101.a1_in1k, or one of: {', '.join([*CATALOGUE, *PIXEL_BACKBONES])}."
    )


def _stated_preprocessing(files: weight_files.WeightFiles) -> Preprocessing | None:
    if timm := files.config.get("pretrained_cfg"):
        resolution = timm["input_size"][-1]
        return Preprocessing(
            resolution=resolution,
            resize=max(resolution, math.floor(resolution / timm.get("crop_pct", 0.875))),
            filter=timm["interpolation"],
            mean=tuple(timm["mean"]),
            std=tuple(timm["std"]),
        )
    if processor := files.preprocessor:
        resize = resolution = _side(processor["size"])
        crop = "centre"
        if processor.get("do_center_crop"):
            resolution = _side(processor.get("crop_size", resize))
        elif processor.get("crop_pct"):
            resize = int(resolution / processor["crop_pct"])
        elif isinstance(processor["size"], int) or "height" in processor["size"]:
            crop = "whole"
        mean, std = _mean_and_std(processor)
        return Preprocessing(
            resolution=resolution,
            resize=resize,
            filter=FILTERS[processor.get("resample", 2)],
            crop=crop,
            mean=mean,
            std=std,
        )
    return None


def _mean_and_std(processor: dict[str, Any]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return what normalises pixels / 255 as `processor` rescales and normalises the pixels."""
    mean, std = (0.0,) * 3, (1.0,) * 3
    if processor.get("do_normalize", True):
        mean, std = tuple(processor["image_mean"]), tuple(processor["image_std"])
    gain = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", 1) else 1)
    if math.isclose(gain, 1, rel_tol=1e-6):
        return mean, std
    return tuple(each / gain for each in mean), tuple(each / gain for each in std)


def _as_processor(preprocessing: Preprocessing) -> dict[str, Any]:
    """The `preprocessor_config.json` that `_stated_preprocessing` reads as `preprocessing`."""
    is_cropped = preprocessing.crop == "centre"
    square = {"height": preprocessing.resolution, "width": preprocessing.resolution}
    return {
        "size": {"shortest_edge": preprocessing.resize} if is_cropped else square,
        "do_center_crop": is_cropped,
        "crop_size": square,
        "resample": FILTERS.index(preprocessing.filter),
        "image_mean": preprocessing.mean,
        "image_std": preprocessing.std,
    }


def _side(size: Any) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]
