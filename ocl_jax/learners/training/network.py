"""A classifier as pure functions of `params` ({"body", "head"}) and batch-norm `stats`."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.training import augment
from ocl_jax.learners.training.batches import Batch
from ocl_jax.learners.training.devices import Tree
from ocl_jax.models.flops import forward_flops
from ocl_jax.models.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True)
class Network:
    """A body with its augmentation. It holds no weights: each function takes them.

    Args:
        body: A `FeatureNetwork`. The class-incremental methods take only a `ResNet` or an `MLP`.
        preprocessing: Of images; None for features, which are never augmented.
        crop: For training: "shift", "resized" or "none".
        flip: Whether training mirrors half of the images.
        jitter: Whether training changes their brightness and contrast.
        least_area: The share of the image that a "resized" crop keeps at least.
    """

    body: Any
    preprocessing: Preprocessing | None = None
    crop: str = "none"
    flip: bool = False
    jitter: bool = False
    least_area: float = 0.08

    def view(self, batch: Batch, augmented: bool) -> jax.Array:
        """Return the body's input for `batch`: `augmented` as for training, or else its centre."""
        if self.preprocessing is None:
            return batch.inputs
        images, side = batch.inputs, self.preprocessing.resolution
        if augmented and self.jitter:
            images = augment.jitter(images, batch.draws)
        if not augmented or self.crop == "none":
            images = augment.centre_crop(images, side)
        elif self.crop == "shift":
            images = augment.shifted_crop(images, batch.draws, side)
        else:
            images = augment.resized_crop(images, batch.draws, side, self.least_area)
        if augmented and self.flip:
            images = augment.flip(images, batch.draws)
        return self.preprocessing.normalise(images)

    def train_features(
        self, params: Tree, stats: Tree, batch: Batch, **options: Any
    ) -> tuple[jax.Array, Tree]:
        """Return the features of the augmented batch, and the new running statistics.

        Args:
            params: The weights.
            stats: The running statistics. The batch is normalised by its own, which join them.
            batch: The samples.
            **options: Further arguments of the body's call.
        """
        # A batch of padding alone records nothing, but must be normalised or it would overflow.
        real = batch.mask.any()
        features, changed = self.body.apply(
            {"params": params["body"], "batch_stats": stats},
            self.view(batch, augmented=True),
            train=True,
            mask=batch.mask | ~real,
            mutable=["batch_stats"],
            **options,
        )
        recorded = changed.get("batch_stats", {})
        return features, jax.tree.map(functools.partial(jnp.where, real), recorded, stats)

    def train_logits(self, params: Tree, stats: Tree, batch: Batch) -> tuple[jax.Array, Tree]:
        """As `train_features` of `params`, `stats` and `batch`, followed by the head."""
        features, stats = self.train_features(params, stats, batch)
        return apply_head(params["head"], features), stats

    def features(
        self, params: Tree, stats: Tree, batch: Batch, augmented: bool = False, **options: Any
    ) -> Any:
        """Return the batch's features, normalised by the running statistics.

        Args:
            params: The weights.
            stats: The running statistics.
            batch: The samples.
            augmented: Whether to see the images as training does.
            **options: Further arguments of the body's call.
        """
        variables = {"params": params["body"], "batch_stats": stats}
        return self.body.apply(variables, self.view(batch, augmented), **options)

    def logits(self, params: Tree, stats: Tree, batch: Batch, augmented: bool = False) -> jax.Array:
        """As `features` of `params`, `stats`, `batch` and `augmented`, followed by the head."""
        return apply_head(params["head"], self.features(params, stats, batch, augmented))

    def body_input(self, sample_shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
        """Return the shape of the body's input for one sample of `sample_shape`."""
        if self.preprocessing:
            sample_shape = (self.preprocessing.resolution,) * 2 + sample_shape[2:]
        return jax.ShapeDtypeStruct((1, *sample_shape), jnp.float32)

    def forward_flops(self, sample_shape: tuple[int, ...], **options: Any) -> int:
        """Count the body's FLOPs for one sample of `sample_shape`, called with `options`."""
        return forward_flops(self.body, self.body_input(sample_shape), **options)


def new_head(rng: np.random.Generator, width: int, classes: int, bias: bool = True) -> Tree:
    """A linear layer with a column for every class that may come."""
    kernel = rng.uniform(-1, 1, (width, classes)).astype(np.float32) / math.sqrt(width)
    return {"kernel": kernel} | ({"bias": np.zeros(classes, np.float32)} if bias else {})


def apply_head(head: Tree, features: Any) -> Any:
    """Return the logits of `features` under the linear layer `head`."""
    return features @ head["kernel"] + head.get("bias", 0)


def count_parameters(tree: Tree) -> int:
    """Count the numbers in `tree`."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
