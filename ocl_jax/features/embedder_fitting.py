"""Fitting an embedder on the pretrain split.

`mlp` is the adapter of Prabhu et al. 2023: Linear, batch norm, ReLU, Linear, trained to classify
the pretrain split, of which the first Linear is kept. `pca` keeps the principal components.
`stretch` is for a split too small to say what may be discarded: it keeps the features, and
lengthens the directions that tell the split's classes apart. `standard` gives each column of
a table mean 0 and one variance, as the online scaler would, but for good.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from data_pipelines.base.errors import InputError, require_choice
from data_pipelines.diagnostics.outliers import UsualRows, without_outliers
from ocl_jax.features.embedder import Embedder, Head
from ocl_jax.models.layers import BatchNorm

KINDS = ("mlp", "pca", "none", "stretch", "standard")
Read = Callable[[np.ndarray], np.ndarray]

_CHUNK = 4096  # rows in float64 at a time
_RESIDENT_BYTES = 256 << 20  # a split up to this size is read once, not once an epoch
_WIDEST_EXACT_PCA = 4096  # the covariance takes width**2 numbers, and width**3 operations
_PCA_PASSES, _SPARE_DIRECTIONS = 5, 32
_WIDEST_STRETCH = 1024


def fit_embedder(
    read: Read,
    labels: np.ndarray,
    *,
    kind: str,
    width: int,
    epochs: int,
    min_steps: int,
    batch_size: int,
    learning_rate: float,
    seed: int,
) -> Embedder:
    """Fit on the pretrain split, holding a bounded part of it at a time.

    Args:
        read: gives the float32 features of the samples at some ascending indexes.
        labels: each sample's class code.
        width: of the embedding. `pca` gives no more than the features have, and `stretch` gives
            as many as they have, up to 1,024.
        min_steps: a floor for small splits, where an epoch is a single step.
    """
    require_choice("embedder.kind", kind, KINDS)
    if kind == "none":
        return Embedder(width=read(np.arange(min(1, len(labels)))).shape[1])
    if len(labels) == 0:
        raise InputError(
            f"The {kind} embedder needs a pretrain split, and it is empty. "
            "Mark some rows as pretrain, or set embedder.kind=none."
        )
    if width < 1:
        raise InputError(f"The embedder's width is {width}. Give a positive number.")
    split = _StandardisedSplit(read, len(labels))
    if kind == "standard":
        return _fit_standard(split)
    if kind == "pca":
        return _fit_pca(split, width)
    if kind == "stretch":
        return _fit_stretch(split, labels)
    if batch_size < 2 or max(epochs, min_steps) < 1 or not 0 < learning_rate < math.inf:
        raise InputError(
            "The mlp embedder needs a batch size of 2 or more, some epochs or min_steps, and a "
            f"positive learning rate, not {batch_size}, {epochs}, {min_steps} and {learning_rate}."
        )
    batch_size = min(batch_size, len(labels))
    steps = max(min_steps, math.ceil(epochs * len(labels) / batch_size))
    return _fit_mlp(split, labels, width, steps, batch_size, learning_rate, seed)


class _StandardisedSplit:
    """Features less their mean, over one common scale, so that float32 suits any magnitude.

    No fit is otherwise changed, since each ignores a shift and a common scale. An outlier would
    decide a fit alone, so it reads as the mean.
    """

    def __init__(self, read: Read, size: int) -> None:
        sample = read(np.linspace(0, size - 1, min(size, _CHUNK)).astype(np.int64))
        self.size, self.width = size, sample.shape[1]
        self._usual = UsualRows.of(sample)
        sample = without_outliers(sample, self._usual)
        self.mean = sample.mean(0, dtype=np.float64)
        spread = np.sqrt(np.square(sample - self.mean).mean())
        self.scale = float(spread or np.abs(self.mean).max() or 1)
        self._read = read

    def __getitem__(self, indexes: np.ndarray) -> np.ndarray:
        features = self._read(indexes)
        rows = features - self.mean
        rows[self._usual.outliers(features)] = 0
        rows /= self.scale
        return rows.clip(-1e6, 1e6, out=rows).astype(np.float32)  # an outlier must not overflow

    def chunks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.size, _CHUNK):
            yield self[np.arange(start, min(start + _CHUNK, self.size))]

    def embedder(self, kernel: np.ndarray, bias: np.ndarray, **fields: Any) -> Embedder:
        """The embedder of raw features, given its map of standardised ones."""
        kernel = np.asarray(kernel, np.float64) / self.scale
        return Embedder(len(bias), kernel, np.asarray(bias) - self.mean @ kernel, **fields)


def _fit_standard(split: _StandardisedSplit) -> Embedder:
    """A usual row gets length 1. A column that has not varied yet is taken to have variance 1."""
    squares: Any = sum(np.square(rows, dtype=np.float64).sum(0) for rows in split.chunks())
    spreads = split.scale * np.sqrt(squares / split.size)
    factors = 1 / (np.where(spreads > 0, spreads, 1) * math.sqrt(split.width))
    return Embedder(split.width, factors, -split.mean * factors, flops=3 * split.size * split.width)


def _fit_pca(split: _StandardisedSplit, width: int) -> Embedder:
    """Divide each component by the root of its spread, or the first few would decide every cosine.

    Full whitening would magnify noise. So would the faintest components, but for the added 0.1.
    """
    components, mean, flops = _components(split, width)
    squares: Any = sum(np.square((rows - mean) @ components).sum(0) for rows in split.chunks())
    kernel = components / (squares / (squares.mean() or 1) + 0.1) ** 0.25
    return split.embedder(kernel, -mean @ kernel, flops=flops + 2 * split.size * kernel.size)


def _fit_stretch(split: _StandardisedSplit, labels: np.ndarray) -> Embedder:
    """Give x the inner products of (x, x W), where W is a ridge regression on the labels.

    W is scaled so that both parts have the same variance. The map is the root of I + W W^T.
    """
    width = min(split.width, _WIDEST_STRETCH)
    axes, flops = np.eye(width), 0
    if width < split.width:
        components, _, flops = _components(split, width)
        # Turned at random, or a learner's scaler would make the last count as much as the first.
        axes = components @ np.linalg.qr(np.random.default_rng(0).normal(size=(width, width))).Q
    classes, targets = np.unique(labels, return_inverse=True)
    products, sums = np.zeros((width, width)), np.zeros((len(classes), width))
    for start, rows in zip(range(0, split.size, _CHUNK), split.chunks(), strict=True):
        rows = rows @ axes
        products += rows.T @ rows
        np.add.at(sums, targets[start : start + _CHUNK], rows)
    variance = np.trace(products)
    weights = np.linalg.solve(products + (variance / split.size or 1) * np.eye(width), sums.T)
    # The floor keeps rounding errors from being stretched where the classes' means are equal.
    fitted = max(np.vdot(weights, products @ weights), 1e-6)
    directions, lengths, _ = np.linalg.svd(weights, full_matrices=False)
    gains = np.sqrt(1 + lengths**2 * variance / fitted) - 1
    kernel = axes + (axes @ directions * gains) @ directions.T
    flops += 2 * split.size * width * (split.width + width)
    return split.embedder(kernel, np.zeros(width), flops=flops)


def _components(split: _StandardisedSplit, width: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the (features, width) principal components, the mean, and the operations spent."""
    find = _exact_components if split.width <= _WIDEST_EXACT_PCA else _iterated_components
    components, mean, flops = find(split, width)
    largest = np.abs(components).argmax(0)
    return components * np.sign(components[largest, np.arange(len(largest))]), mean, flops


def _exact_components(split: _StandardisedSplit, width: int) -> tuple[np.ndarray, np.ndarray, int]:
    total, products = np.zeros(split.width), np.zeros((split.width, split.width))
    for rows in split.chunks():
        total += rows.sum(0, dtype=np.float64)
        products += rows.T @ rows
    mean = total / split.size
    covariance = products / split.size - np.outer(mean, mean)
    # A small split spans fewer directions than `width`. A faint random term makes the others a
    # random projection of what is left, where they would be a few arbitrary coordinates.
    if split.size <= width:
        noise = np.random.default_rng(0).standard_normal((split.width, width))
        covariance += 1e-4 * (noise @ noise.T) / width
    components = np.linalg.eigh(covariance).eigenvectors[:, ::-1][:, :width]
    return components, mean, 2 * split.size * split.width**2


def _iterated_components(
    split: _StandardisedSplit, width: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Subspace iteration (Halko et al. 2011) never forms the covariance."""
    mean: Any = sum(rows.sum(0, dtype=np.float64) for rows in split.chunks()) / split.size
    image = np.random.default_rng(0).standard_normal((split.width, width + _SPARE_DIRECTIONS))
    for _ in range(_PCA_PASSES):
        basis = np.linalg.qr(image).Q
        narrow = basis.astype(np.float32)
        products = sum(rows.T @ (rows @ narrow) for rows in split.chunks())
        # The faint last term keeps random directions where a small split spans too few.
        image = products / split.size - np.outer(mean, mean @ basis) + 1e-4 * basis
    rotation = np.linalg.eigh(basis.T @ image).eigenvectors[:, ::-1][:, :width]
    return basis @ rotation, mean, 4 * _PCA_PASSES * split.size * basis.size


class _Adapter(nn.Module):
    width: int
    classes: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        dense = functools.partial(nn.Dense, kernel_init=nn.initializers.normal(0.01))
        embeddings = dense(self.width, name="embed")(features)
        hidden = nn.relu(BatchNorm(train=True, name="norm")(embeddings))
        return dense(self.classes, name="classify")(hidden)


def _fit_mlp(
    split: _StandardisedSplit,
    labels: np.ndarray,
    width: int,
    steps: int,
    batch_size: int,
    learning_rate: float,
    seed: int,
) -> Embedder:
    classes, targets = np.unique(labels, return_inverse=True)
    adapter = _Adapter(width, len(classes))
    optimiser = optax.chain(
        optax.add_decayed_weights(1e-4),
        optax.sgd(optax.linear_schedule(learning_rate, 0, steps), momentum=0.9),
    )

    @jax.jit
    def initial_state() -> Any:
        variables = adapter.init(jax.random.key(seed), np.zeros((2, split.width), np.float32))
        return variables["params"], variables["batch_stats"], optimiser.init(variables["params"])

    @jax.jit
    def step(state: Any, features: jax.Array, targets: jax.Array) -> Any:
        params, statistics, momentum = state

        def loss(params: Any) -> tuple[jax.Array, Any]:
            variables = {"params": params, "batch_stats": statistics}
            logits, changed = adapter.apply(variables, features, mutable=["batch_stats"])
            return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean(), changed

        gradients, changed = jax.grad(loss, has_aux=True)(params)
        updates, momentum = optimiser.update(gradients, momentum, params)
        return optax.apply_updates(params, updates), changed["batch_stats"], momentum

    resident = 4 * split.size * split.width <= _RESIDENT_BYTES
    features = np.concatenate(list(split.chunks())) if resident else split
    state = initial_state()
    for indexes in _batches(split.size, batch_size, steps, seed):
        batch = features[indexes]  # read while the previous step runs, and no further ahead
        state = step(jax.block_until_ready(state), batch, targets[indexes])

    params, statistics, _ = jax.tree.map(lambda x: np.asarray(x, np.float64), state)
    if not all(np.isfinite(x).all() for x in jax.tree.leaves((params, statistics))):
        raise InputError(
            f"The embedder's training diverged at a learning rate of {learning_rate}. Lower it."
        )
    scale = params["norm"]["scale"] / np.sqrt(statistics["norm"]["var"] + BatchNorm.epsilon)
    shift = params["norm"]["bias"] - statistics["norm"]["mean"] * scale
    updates = steps * batch_size
    return split.embedder(
        **params["embed"],
        head=Head(classes, scale, shift, **params["classify"]),
        updates=updates,
        # The first layer's input needs no gradient: two products there, three in the second.
        flops=2 * updates * width * (2 * split.width + 3 * len(classes)),
    )


def _batches(size: int, batch_size: int, steps: int, seed: int) -> Iterator[np.ndarray]:
    """Full batches from reshuffled epochs, each in ascending order for the reader's sake."""
    rng = np.random.default_rng(seed)
    order = np.empty(0, np.int64)
    for _ in range(steps):
        if len(order) < batch_size:
            order = np.concatenate([order, rng.permutation(size)])
        yield np.sort(order[:batch_size])
        order = order[batch_size:]
