"""Removing channels from a network: those inside a ResNet's blocks, or an MLP's hidden units.

`kept` lists the surviving channels of each block.

After pruning, the next extractor starts from the pruned one, with fresh weights in the gaps.
"""

import math
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
from flax import traverse_util

from data_pipelines.base.errors import InputError
from ocl_jax.learners.training import Tree
from ocl_jax.models.mlp import MLP
from ocl_jax.models.resnet import ResNet

Body = ResNet | MLP

_Path = tuple[Any, ...]  # the names that lead to an array in a tree


def widths(body: Body) -> tuple[int, ...]:
    """Return how many channels of each block can be removed."""
    return body.widths if isinstance(body, MLP) else body.gate_widths


def all_channels(body: Body) -> list[np.ndarray]:
    """Return the `kept` that removes nothing."""
    return [np.arange(width) for width in widths(body)]


def narrowed(body: Body, kept: Sequence[Sized]) -> Body:
    """Return the network that has only the channels `kept`."""
    if tuple(map(len, kept)) == widths(body):
        return body  # an equal network shares its compiled code
    field = "widths" if isinstance(body, MLP) else "inner_widths"
    changes: dict[str, Any] = {field: tuple(map(len, kept))}
    return body.clone(**changes)


def require_prunable(body: Body) -> None:
    """Raise `InputError` unless channels can be removed from `body`."""
    if isinstance(body, ResNet) and body.groups > 1:
        raise InputError("Grouped convolutions cannot be pruned. Choose a plain ResNet.")


def _gated_axes(body: Body, path: _Path) -> dict[int, int]:
    """Map each axis of the array at `path` that pruning shortens to the block that decides."""
    if not path[0].startswith("block_") or path[1].startswith("shortcut"):
        return {}
    block = int(path[0].removeprefix("block_"))
    if isinstance(body, MLP):
        inputs, outputs = block - 1, block
    else:
        layer, last = int(path[1][-1]), 3 if body.bottleneck else 2
        inputs, outputs = block if layer > 1 else -1, block if layer < last else -1
    axes = {-2: inputs, -1: outputs} if path[-1] == "kernel" else {-1: outputs}
    return {axis: block for axis, block in axes.items() if block >= 0}


def _survivors(
    body: Body, path: _Path, shape: tuple[int, ...], kept: Sequence[np.ndarray]
) -> tuple[np.ndarray, ...]:
    axes = _gated_axes(body, path)
    return np.ix_(
        *(kept[axes[a]] if a in axes else np.arange(shape[a]) for a in range(-len(shape), 0))
    )


def prune(body: Body, tree: Tree, kept: Sequence[np.ndarray]) -> Tree:
    """Return the parameters or statistics of `narrowed(body, kept)`."""
    return traverse_util.path_aware_map(
        lambda path, array: np.asarray(array)[_survivors(body, path, array.shape, kept)], tree
    )


def regrow(body: Body, pruned: Tree, kept: Sequence[np.ndarray], fresh: Tree) -> Tree:
    """Return `fresh`, with the channels that survived pruning put back in their places."""
    flat = traverse_util.flatten_dict(pruned)

    def fill(path: _Path, array: np.ndarray) -> np.ndarray:
        array = np.array(array)
        array[_survivors(body, path, array.shape, kept)] = flat[path]
        return array

    return traverse_util.path_aware_map(fill, fresh)


def weights_in_use(body: Body, params: Tree, open_shares: Sequence[Any]) -> Any:
    """Return the share of the kernels' weights that is left, given each block's open share."""
    kernels = {p: k for p, k in traverse_util.flatten_dict(params).items() if p[-1] == "kernel"}
    used = sum(
        kernel.size * math.prod(open_shares[block] for block in _gated_axes(body, path).values())
        for path, kernel in kernels.items()
    )
    return used / sum(kernel.size for kernel in kernels.values())


def widths_for(body: Body, params: Tree, keep: float) -> list[int]:
    """Narrow every block alike, so that about the share `keep` of the weights is left."""
    low, high = 0.0, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        too_few = weights_in_use(body, params, [middle] * body.blocks) < keep
        low, high = (middle, high) if too_few else (low, middle)
    return [max(1, round(high * width)) for width in widths(body)]


def farthest_filters(body: Body, params: Tree, counts: Sequence[int]) -> list[np.ndarray]:
    """Keep each block's filters with the largest summed distance to the others (He et al. 2019)."""
    kept = []
    for block, count in enumerate(counts):
        layer = params[f"block_{block}"]
        kernel = np.asarray(layer.get("conv1", layer)["kernel"], np.float64)
        filters = kernel.reshape(-1, kernel.shape[-1])
        gram = filters.T @ filters
        squares = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
        distances = np.sqrt(np.maximum(squares, 0)).sum(1)
        kept.append(np.sort(np.argsort(-distances, kind="stable")[:count]))
    return kept
