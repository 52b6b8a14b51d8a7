"""From the config to a network and its first weights."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import NUMBER_BYTES
from ocl_jax.learners.training.devices import Tree
from ocl_jax.learners.training.network import Network
from ocl_jax.learners.training.settings import NetworkSettings
from ocl_jax.models.mlp import MLP
from ocl_jax.models.network import FeatureNetwork
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.models.pretrained import PIXEL_BACKBONES, describe, load_pretrained
from ocl_jax.models.resnet import ResNet, SmallResNet
from ocl_jax.models.vit import ViT
from ocl_jax.models.weight_files import UseConfigs

_SMALL_IMAGES = Preprocessing(32, 32, "bilinear", mean=(0.5,) * 3, std=(0.25,) * 3)
_load = functools.lru_cache(maxsize=1)(load_pretrained)


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A network, and in `weights` the backbone that training starts from; "" for random weights."""

    network: Network
    weights: str = ""

    @classmethod
    def choose(
        cls,
        network: NetworkSettings,
        backbone: str = "resnet50",
        resolution: int = 0,
        preprocessing: Mapping[str, Any] | None = None,
        data_kind: str = "features",
        backbone_configs: UseConfigs = True,
    ) -> "Architecture":
        """Return what the config's keys of these names describe, for "features" or "images"."""
        on_cpu = jax.default_backend() == "cpu"
        automatic = "float32" if on_cpu else "bfloat16"
        dtype = automatic if network.dtype == "auto" else network.dtype
        flat = data_kind == "features" or backbone in PIXEL_BACKBONES
        if network.kind == "mlp" or (network.kind == "auto" and flat):
            return cls(Network(MLP(network.widths or MLP.widths, dtype)))
        if data_kind == "features":
            raise InputError(
                f"network.kind={network.kind} takes images, but the data holds features. "
                "Use network.kind=mlp."
            )
        if network.kind == "small_resnet":
            widths = network.widths or SmallResNet().widths
            stages = (network.blocks,) * len(widths)
            body: FeatureNetwork = SmallResNet(stages=stages, widths=widths, stem_widths=widths[:1])
            usual, weights = _SMALL_IMAGES, ""
        else:
            body, usual = _trainable(backbone, backbone_configs)
            weights = backbone if network.pretrained else ""
        pictures = usual.adjusted(resolution=resolution, **(preprocessing or {}))
        return cls(Network(body.clone(dtype=dtype), pictures, network.crop, network.flip), weights)

    @property
    def inputs(self) -> Literal["features", "images"]:
        """What the network takes."""
        return "images" if self.network.preprocessing else "features"

    @property
    def stored_pictures(self) -> Preprocessing | None:
        """The whole central square, which leaves training a margin to crop from."""
        pictures = self.network.preprocessing
        return dataclasses.replace(pictures, resolution=pictures.resize) if pictures else None

    def sample_bytes(self, sample_shape: tuple[int, ...]) -> int:
        """Return the size of a stored sample, in which a pixel takes one byte for each colour."""
        return int(np.prod(sample_shape)) * (1 if self.inputs == "images" else NUMBER_BYTES)

    def first_body(self, seed: int, sample_shape: tuple[int, ...]) -> tuple[Tree, Tree]:
        """Return the body's parameters and statistics, as NumPy arrays."""
        if self.weights:
            variables = _load(self.weights).variables
        else:
            x = self.network.body_input(sample_shape)
            variables = jax.device_get(_initialise(self.network.body, x, jax.random.key(seed)))
        return variables["params"], variables.get("batch_stats", {})


@functools.partial(jax.jit, static_argnums=(0, 1))
def _initialise(body: FeatureNetwork, x: jax.ShapeDtypeStruct, key: jax.Array) -> Tree:
    return body.init(key, jnp.zeros(x.shape, x.dtype))


def _trainable(backbone: str, with_configs: UseConfigs) -> tuple[FeatureNetwork, Preprocessing]:
    if backbone not in PIXEL_BACKBONES:
        body, pictures = describe(backbone, with_configs)
        if isinstance(body, ResNet | ViT):
            return body, pictures
    raise InputError(
        f"Only ResNets and ViTs can be trained, and {backbone} is neither. Use "
        "--backbone=resnet18, or --config.network.kind=mlp to train an MLP on its frozen features."
    )
