"""One step of training an adapter, as pure functions.

    logits = 16 * unit(features - centre) @ head

The head is thrown away afterwards. It starts as a ridge fit on the frozen features, so that the
first gradients already say what the features lack.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.training import Batch, Network, TrainState, Tree, losses, optimiser
from ocl_jax.models import adapters
from ocl_jax.models.state_dict import Tensors

_SHARPNESS = 16
_RIDGE = 0.1


def first_state(tensors: Tensors, features: np.ndarray, codes: np.ndarray) -> TrainState:
    """Return the state for new `tensors`, given the photos' frozen `features` and class `codes`."""
    centre = features.mean(axis=0)
    rows = _unit(features.astype(np.float64) - centre, axis=1)
    class_sums = np.zeros((codes.max() + 1, rows.shape[1]))
    np.add.at(class_sums, codes, rows)
    head = np.linalg.solve(rows.T @ rows + _RIDGE * np.eye(rows.shape[1]), class_sums.T)
    params = {"adapter": tensors, "head": _unit(head, axis=0).astype(np.float32)}
    opt_state = optimiser.initial_opt_state("adam", params)
    return TrainState(params, {}, opt_state, extras={"centre": centre}, optimiser="adam")


def step(
    network: Network,
    at_once: int,
    state: TrainState,
    frozen: Tree,
    batch: Batch,
    hyperparameters: optimiser.Hyperparameters,
) -> tuple[TrainState, jax.Array]:
    """Return the state after one step of AdamW, and the loss.

    Args:
        network: The backbone, and its augmentation.
        at_once: About how many images to hold the activations of. The gradient is the same.
        state: Its `params` are the adapter and the head.
        frozen: The backbone's variables. Batch norm keeps its statistics.
        batch: The photos.
        hyperparameters: Those of `TrainState.apply_gradients`.
    """

    def loss_of(params: Tree, piece: Batch) -> jax.Array:
        body = {"body": adapters.merged(frozen["params"], params["adapter"])}
        features = network.features(body, frozen.get("batch_stats", {}), piece, augmented=True)
        logits = _SHARPNESS * _unit(features - state.extras["centre"], axis=1) @ params["head"]
        share = piece.mask.sum() / batch.mask.sum()
        return share * losses.mean_cross_entropy(logits, piece)

    def add_piece(total: Tree, piece: Batch) -> tuple[Tree, jax.Array]:
        loss, gradients = jax.value_and_grad(loss_of)(state.params, piece)
        return jax.tree.map(jnp.add, total, gradients), loss

    # Each piece takes every so-manyth row, so that all devices have a part in it.
    size = math.gcd(len(batch.labels), at_once)
    pieces = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]).swapaxes(0, 1), batch)
    zeros = jax.tree.map(jnp.zeros_like, state.params)
    gradients, piece_losses = jax.lax.scan(add_piece, zeros, pieces)
    state = state.apply_gradients(gradients, {}, hyperparameters)
    return state, optimiser.nan_if_diverged(piece_losses.sum(), state)


def _unit(vectors: Tree, axis: int) -> Tree:
    return vectors / ((vectors * vectors).sum(axis=axis, keepdims=True) + 1e-12) ** 0.5
