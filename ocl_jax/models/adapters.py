"""Adapters: small changes to a pretrained network's weights, which add nothing to its cost.

A transformer takes LoRA (Hu et al. 2022): `down @ up` is added to the query, value and output
kernels of each attention. A ResNet takes a `shift` of the scale and bias of each batch norm.

A ResNet's batch statistics stay as they are. LoRA on its convolutions was as accurate, and slower.
"""

import dataclasses
import functools
import hashlib
import re
from typing import Any

import numpy as np
from flax import traverse_util

from ocl_jax.models.state_dict import Tensors, Variables

_LOW_RANK = re.compile(r"(.*/)?attn/(q|v|proj)/kernel")
_SHIFTED = re.compile(r"(block_\d+/|stem_)\w*bn\d*/(scale|bias)")
_PHOTOS = "photos"


@dataclasses.dataclass(frozen=True, eq=False)
class Adapter:
    """The `tensors` that `merged` takes, and the hashes of the `photos` that trained them."""

    tensors: Tensors
    photos: np.ndarray

    @classmethod
    def from_bytes(cls, data: bytes) -> "Adapter":
        """Return the adapter in a safetensors file that holds `data`."""
        from safetensors.numpy import load

        tensors = load(data)
        photos = tensors.pop(_PHOTOS)
        return cls(tensors, photos)

    def to_bytes(self) -> bytes:
        """Return the content of its safetensors file."""
        from safetensors.numpy import save

        return save({**self.tensors, _PHOTOS: self.photos})

    @functools.cached_property
    def digest(self) -> str:
        """The SHA-256 of its file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @property
    def parameters(self) -> int:
        return sum(tensor.size for tensor in self.tensors.values())


def takes_lora(params: Variables) -> bool:
    """Tell whether the network that has these `params` is a transformer."""
    return any(map(_LOW_RANK.fullmatch, traverse_util.flatten_dict(params, sep="/")))


def new_tensors(params: Variables, rank: int, rng: np.random.Generator) -> Tensors:
    """Return the tensors of an adapter that does not change `params` yet."""
    tensors, is_low_rank = {}, takes_lora(params)
    for path, weights in sorted(traverse_util.flatten_dict(params, sep="/").items()):
        if _LOW_RANK.fullmatch(path):
            inputs, outputs = weights.shape
            tensors[f"{path}.down"] = rng.standard_normal((inputs, rank), np.float32) / inputs**0.5
            tensors[f"{path}.up"] = np.zeros((rank, outputs), np.float32)
        elif _SHIFTED.fullmatch(path) and not is_low_rank:
            tensors[f"{path}.shift"] = np.zeros(weights.shape, np.float32)
    return tensors


def merged(params: Variables, tensors: dict[str, Any]) -> Variables:
    """Return `params` with an adapter's `tensors` added in. The arrays may be NumPy's or JAX's."""
    flat = traverse_util.flatten_dict(params, sep="/")
    for name, tensor in tensors.items():
        path, _, part = name.rpartition(".")
        if part == "down":
            flat[path] = flat[path] + tensor @ tensors[f"{path}.up"]
        elif part == "shift":
            flat[path] = flat[path] + tensor
    return traverse_util.unflatten_dict(flat, sep="/")
