"""Frozen feature extractors: images in, one row of features each out."""

import abc
import dataclasses
import functools
import hashlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from data_pipelines.base.errors import InputError, require_choice
from data_pipelines.base.prefetch import prefetched
from ocl_jax.models.adapters import Adapter, merged
from ocl_jax.models.flops import forward_flops
from ocl_jax.models.network import FeatureNetwork
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.models.pretrained import PIXEL_BACKBONES, PathOrName, Pretrained, load_pretrained
from ocl_jax.models.products import cpu_has_bfloat16
from ocl_jax.models.state_dict import Variables
from ocl_jax.models.weight_files import UseConfigs

_EVERYWHERE, _BY_IMAGE = PartitionSpec(), PartitionSpec("images")
_DTYPES = {"float32": np.float32, "bfloat16": jnp.bfloat16, "half": np.float16}
_PIXELS = Preprocessing(28, 28, "bilinear", "whole", mean=(0.0,) * 3, std=(1.0,) * 3)


class Backbone(abc.ABC):
    """A frozen map from preprocessed images to features."""

    preprocessing: Preprocessing
    precision = "float32"
    width: int
    parameters: int
    batch_size: int  # calls with this many images, or a multiple, run at the full rate

    @property
    @abc.abstractmethod
    def flops(self) -> int:
        """Operations an image in products and convolutions; a multiply-add is two."""

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of all that decides the features, and not of where the weights came from."""
        digest = hashlib.sha256(repr(dataclasses.astuple(self.preprocessing)).encode())
        for part in self._content():
            digest.update(part)
        return digest.hexdigest()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Map uint8 (n, resolution, resolution, 3) to float32 (n, width)."""
        images = np.asarray(images)
        side = self.preprocessing.resolution
        if images.dtype != np.uint8 or images.shape[1:] != (side, side, 3):
            raise InputError(
                f"The backbone takes uint8 images of shape (n, {side}, {side}, 3), not "
                f"{images.dtype} {images.shape}. Pass each picture through its `preprocessing`."
            )
        return self._extract(images) if len(images) else np.empty((0, self.width), np.float32)

    @abc.abstractmethod
    def _extract(self, images: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _content(self) -> Iterator[bytes | memoryview]: ...


def load_backbone(
    name: PathOrName,
    *,
    resolution: int = 0,
    resize: int = 0,
    filter: str = "",
    crop: str = "auto",
    normalise: bool = True,
    precision: str = "auto",
    with_configs: UseConfigs = True,
) -> Backbone:
    """Load a backbone. 0 and "" stand for the weights' own settings.

    Args:
        name: `pixels`, `grey_pixels`, or a network's short name, hub name, file or folder.
        resolution: the side of the square that it takes.
        resize: the short side before cropping. The weights' own scales with the resolution.
        filter: one of Pillow's, such as `bicubic`.
        crop: `centre`; `whole`, to squeeze all of the picture into the square; or `auto`, the
            weights' own.
        normalise: false gives the network values from 0 to 1, as some papers' code does.
        precision: `float32`, `bfloat16`, `half` for float16, or `auto` for the fastest here.
        with_configs: false ignores the preprocessing that its files state, and assumes the usual.

    >>> load_backbone("grey_pixels", resolution=2)(np.full((1, 2, 2, 3), 255, np.uint8))
    array([[1., 1., 1., 1.]], dtype=float32)
    """
    require_choice("precision", precision, ("auto", *_DTYPES))
    if (name := os.fspath(name)) in PIXEL_BACKBONES:
        whole = _PIXELS.adjusted(resolution=resolution, filter=filter, crop="whole")
        return _Pixels(whole, grey=name == "grey_pixels")
    network = load_pretrained(name, with_configs)
    preprocessing = network.preprocessing.adjusted(
        resolution=resolution, resize=resize, filter=filter, crop=crop, normalise=normalise
    )
    if preprocessing.resolution < (patch := network.module.smallest_image):
        raise InputError(
            f"{name} cuts images into patches of {patch} px. Give a resolution of at least that."
        )
    if precision == "auto":
        precision = _fastest_precision(network.module)
    return NetworkBackbone(dataclasses.replace(network, preprocessing=preprocessing), precision)


def _fastest_precision(module: FeatureNetwork) -> str:
    if jax.default_backend() != "cpu":
        return "half"
    # Several hosts must choose alike, and their CPUs may differ.
    is_faster = module.gains_from_bfloat16 and cpu_has_bfloat16() and jax.process_count() == 1
    return "bfloat16" if is_faster else "float32"


class _Pixels(Backbone):
    parameters = 0
    batch_size = 256
    flops = 0

    def __init__(self, preprocessing: Preprocessing, grey: bool) -> None:
        self.preprocessing = preprocessing
        self.width = preprocessing.resolution**2 * (1 if grey else 3)
        self._grey = grey

    def _extract(self, images: np.ndarray) -> np.ndarray:
        if self._grey:  # ITU-R 601 luma, in integers so that grey input stays exact
            images = (images @ np.array([299, 587, 114], np.int32)) / 1000
        return images.reshape(len(images), -1).astype(np.float32) / 255

    def _content(self) -> Iterator[bytes]:
        yield b"grey_pixels" if self._grey else b"pixels"


class NetworkBackbone(Backbone):
    """A pretrained `network` and any `adapter`, in the `precision` float32, bfloat16 or half."""

    def __init__(self, network: Pretrained, precision: str, adapter: Adapter | None = None) -> None:
        self.network, self.adapter = network, adapter
        self.preprocessing, self.precision = network.preprocessing, precision
        self.width = network.module.width
        self.parameters = sum(x.size for x in jax.tree.leaves(network.variables["params"]))
        self._dtype = _DTYPES[precision]
        mesh = Mesh(np.array(jax.local_devices()), ("images",))
        self._everywhere, self.by_image = (NamedSharding(mesh, s) for s in (_EVERYWHERE, _BY_IMAGE))
        self.chunk = mesh.size * _images_per_device(network, precision)
        self.batch_size = self.chunk * (16 if jax.default_backend() == "cpu" else 4)
        # Each device runs the whole network on its own images, and waits for no other.
        specs: dict[str, Any] = {"in_specs": (_EVERYWHERE, _BY_IMAGE), "out_specs": _BY_IMAGE}
        self._compiled = jax.jit(jax.shard_map(self._forward, mesh=mesh, check_vma=False, **specs))
        self._compiled_sizes, self._compiling = set[int](), threading.Lock()

    @functools.cached_property
    def flops(self) -> int:
        side = self.preprocessing.resolution
        image = jax.ShapeDtypeStruct((1, side, side, 3), np.float32)
        return forward_flops(self.network.module, image)

    def with_adapter(self, adapter: Adapter | None) -> "NetworkBackbone":
        """Return the original weights with this `adapter`, and not on top of any earlier one."""
        if adapter is self.adapter:
            return self
        return NetworkBackbone(self.network, self.precision, adapter)

    def without_emulation(self) -> "NetworkBackbone":
        """Return itself, or its float32 form if this machine would only emulate its precision."""
        has_instructions = self.precision == "bfloat16" and cpu_has_bfloat16()
        if self.precision == "float32" or has_instructions or jax.default_backend() != "cpu":
            return self
        return self._in_float32

    def on_device(self, images: jax.Array) -> jax.Array:
        """Return the features of uint8 `images` that lie `by_image`; `chunk` of them is best."""
        with self._compiling:  # the first call of a program runs alone, whatever thread makes it
            if len(images) not in self._compiled_sizes:
                features = self._compiled(self._device_variables, images).block_until_ready()
                self._compiled_sizes.add(len(images))
                return features
        return self._compiled(self._device_variables, images)

    def _forward(self, variables: Variables, images: jax.Array) -> jax.Array:
        module = self.network.module.clone(dtype=self._dtype)
        x = self.preprocessing.normalise(images)
        # An accelerator's own choice for float32 products would be TF32 or bfloat16.
        with jax.default_matmul_precision("highest" if self.precision == "float32" else "default"):
            features: Any = module.apply(variables, x)
        return features

    @functools.cached_property
    def _device_variables(self) -> Variables:
        variables = self.network.variables  # batch norm's statistics stay float32
        params = merged(variables["params"], self.adapter.tensors if self.adapter else {})

        def rounded(path: Any, weights: np.ndarray) -> np.ndarray:
            is_kept = self.precision == "bfloat16" and path[-1].key != "kernel"  # in no product
            return weights if is_kept else weights.astype(self._dtype, copy=False)

        with np.errstate(over="ignore"):  # `_extract` sees to what overflows
            params = jax.tree.map_with_path(rounded, params)
        return jax.device_put({**variables, "params": params}, self._everywhere)

    @functools.cached_property
    def _in_float32(self) -> "NetworkBackbone":
        return NetworkBackbone(self.network, "float32", self.adapter)

    def _extract(self, images: np.ndarray) -> np.ndarray:
        # Two shapes are ever compiled: a full chunk, and one image a device for live use.
        devices = self.by_image.num_devices
        size = devices if len(images) <= devices else self.chunk

        def extract(start: int) -> np.ndarray:
            chunk = images[start : start + size]
            if len(chunk) < size:
                chunk = np.pad(chunk, [(0, size - len(chunk)), (0, 0), (0, 0), (0, 0)])
            return np.asarray(self.on_device(jax.device_put(chunk, self.by_image)))

        # With two chunks in flight, one uses the cores or the bus while the other leaves them idle.
        # A lone chunk would only wait for the threads to start.
        starts = range(0, len(images), size)
        chunks = prefetched(extract, starts, 2, len(images)) if len(starts) > 1 else [extract(0)]
        features = np.concatenate(list(chunks))[: len(images)]
        if self.precision == "half" and (overflowed := ~np.isfinite(features).all(axis=1)).any():
            features[overflowed] = self._in_float32(images)[overflowed]
        return features

    def _content(self) -> Iterator[bytes | memoryview]:
        for setting in self.network.module.hidden_settings():
            yield str(setting).encode()
        for path, value in sorted(traverse_util.flatten_dict(self.network.variables).items()):
            yield repr((path, value.shape)).encode()
            yield value.data
        if self.precision != "float32":
            yield self.precision.encode()
        if self.adapter:
            yield self.adapter.digest.encode()


def _images_per_device(network: Pretrained, precision: str) -> int:
    """Return how many images a device takes at once.

    An accelerator wants plenty of work, and a CPU wants activations that stay in its cache.
    """
    if jax.default_backend() == "cpu":
        at_224 = network.module.images_per_cpu_batch
    else:
        at_224 = 64 if precision == "float32" else 128
    images = at_224 * (224 / network.preprocessing.resolution) ** 2
    return int(np.clip(2 ** np.round(np.log2(images)), 1, max(16, 4 * at_224)))
