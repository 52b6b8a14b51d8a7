"""The jitted steps of exact search: writing rows to the devices, and selecting the nearest.

Sample i is row i // devices of device i % devices, and consecutive rows form groups. A query's k
best rows lie in the k groups with the highest maxima, so only those groups are scored again.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from ocl_jax.memory import neighbours

AXIS = "devices"


@dataclasses.dataclass(frozen=True)
class Plan:
    """How one kind of device searches."""

    maxima: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]  # see `maxima`
    group: int  # rows that share a maximum
    fan: int  # groups that share a coarse maximum
    spare: int  # further groups to score again, because the maxima are rounded
    lengths: tuple[int, ...]  # rows and queries are padded to these; each costs a compilation
    tile: int  # queries whose maxima are held at once
    span: int  # a device's capacity is a multiple of this many rows
    rescored_values: int  # gathered at once for scoring again
    on_accelerator: bool = False
    metric: str = "cosine"


class Stored(NamedTuple):
    """The samples on the devices. Each device holds a slice of the first axis.

    A forgotten or empty row has the vector of a living row of its group, so it needs no mask until
    its group is scored again.
    """

    vectors: jax.Array  # float16 (groups, group, dim)
    alive: jax.Array  # (groups, group)


@functools.partial(jax.jit, static_argnames="mesh", donate_argnames="stored")
def write(
    stored: Stored, vectors: jax.Array, alive: jax.Array, ids: jax.Array, mesh: Mesh
) -> Stored:
    """Put the first rows of `vectors` at the ids from `ids[0]` up to `ids[1]`."""

    def on_device(stored: Stored, vectors: jax.Array, alive: jax.Array, ids: jax.Array) -> Stored:
        groups, group = stored.alive.shape
        touched = min(len(vectors) // (mesh.size * group) + 2, groups)
        first = jnp.minimum(ids[0] // (mesh.size * group), groups - touched)
        old = jax.tree.map(lambda part: lax.dynamic_slice_in_dim(part, first, touched), stored)
        rows = first * group + jnp.arange(touched * group).reshape(touched, group)
        own_ids = rows * mesh.size + lax.axis_index(AXIS)
        is_new, source = (ids[0] <= own_ids) & (own_ids < ids[1]), own_ids - ids[0]
        alive = jnp.where(is_new, alive.take(source, mode="clip"), old.alive)
        vectors = jnp.where(is_new[..., None], vectors.take(source, 0, mode="clip"), old.vectors)
        stand_ins = vectors[jnp.arange(touched), alive.argmax(axis=1)]
        new = Stored(jnp.where(alive[..., None], vectors, stand_ins[:, None]), alive)
        update = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
        return jax.tree.map(update, stored, new)

    layouts = (P(AXIS), P(), P(), P())
    return jax.shard_map(on_device, mesh=mesh, in_specs=layouts, out_specs=P(AXIS))(
        stored, vectors, alive, ids
    )


@functools.partial(jax.jit, static_argnames=("k", "plan", "mesh"))
def search(
    stored: Stored, queries: jax.Array, visible: jax.Array, k: int, plan: Plan, mesh: Mesh
) -> tuple[jax.Array, jax.Array]:
    """Return (queries, k) ids and similarities, best first, on every device.

    Query i sees the ids below `visible[i]`. Ties go to the newer sample, and an absent neighbour
    has the id -1.
    """

    def on_device(
        stored: Stored, queries: jax.Array, visible: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        device, tile = lax.axis_index(AXIS), min(plan.tile, len(queries))
        own_visible = (visible - device + mesh.size - 1) // mesh.size
        tiles = queries.reshape(-1, tile, queries.shape[1]), own_visible.reshape(-1, tile)
        found = lax.map(lambda each: _nearest(stored, each[0], each[1], k, plan), tiles)
        rows, similarities = (part.reshape(-1, k) for part in found)
        ids = jnp.where(similarities > -jnp.inf, rows * mesh.size + device, -1)
        if mesh.size == 1:
            return ids, similarities
        everyones = lax.all_gather((similarities, ids), AXIS, axis=1, tiled=True)
        similarities, ids = (part[:, : -k - 1 : -1] for part in lax.sort(everyones, num_keys=2))
        return ids, similarities

    layouts = (P(AXIS), P(), P())
    return jax.shard_map(on_device, mesh=mesh, in_specs=layouts, out_specs=P(), check_vma=False)(
        stored, queries, visible
    )


def _nearest(
    stored: Stored, queries: jax.Array, visible: jax.Array, k: int, plan: Plan
) -> tuple[jax.Array, jax.Array]:
    """Return rows and similarities on one device, where query i sees `visible[i]` rows."""
    # A card would sort all the scores to find a large k, so it keeps to groups for longer.
    most_rescored = stored.alive.size // (2 if plan.on_accelerator else 8)
    if (k + plan.spare) * plan.group > most_rescored:
        return _nearest_of_all(stored, queries, visible, k, plan)
    maxima = plan.maxima(queries, stored.vectors, visible.max())
    whole = visible // plan.group
    best = _best_groups(maxima, stored.alive.any(axis=1), whole, k + plan.spare, plan.fan)
    # The maximum of a group that is seen in part may be a later sample's, so it always takes part.
    groups = jnp.concatenate([whole[:, None], _newest_first(best)], axis=1)

    def rescore(asked: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        query, groups, visible = asked
        vectors, alive = (part.take(groups, axis=0, mode="clip") for part in stored)
        rows = groups[:, None] * plan.group + jnp.arange(plan.group)
        similarities = _similarities(vectors.astype(jnp.float32), query, plan)
        similarities = jnp.where(alive & (rows >= 0) & (rows < visible), similarities, -jnp.inf)
        rows, similarities = rows[:, ::-1].ravel(), similarities[:, ::-1].ravel()
        # For a GPU, JAX 0.12 cannot compile a loop that yields the values of `top_k` itself.
        places = lax.top_k(similarities, k)[1]
        return rows[places], similarities[places]

    at_once = max(plan.rescored_values // (groups.shape[1] * stored.vectors[0].size), 1)
    at_once = 1 << (at_once.bit_length() - 1)  # divides the number of queries
    return lax.map(rescore, (queries, groups, visible), batch_size=min(at_once, len(queries)))


def _nearest_of_all(
    stored: Stored, queries: jax.Array, visible: jax.Array, k: int, plan: Plan
) -> tuple[jax.Array, jax.Array]:
    """`_nearest` by one product, for a k so large that most groups would be scored again."""
    size, vectors = stored.alive.size, stored.vectors.astype(jnp.float32)
    with jax.default_matmul_precision("highest"):
        scores = neighbours.similarities(queries, vectors.reshape(size, -1), plan.metric)
    usable = stored.alive.ravel() & (jnp.arange(size) < visible[:, None])
    newest_first = jnp.where(usable, scores, -jnp.inf)[:, ::-1]
    padded = jnp.pad(newest_first, ((0, 0), (0, max(k - size, 0))), constant_values=-jnp.inf)
    similarities, places = lax.top_k(padded, k)
    return size - 1 - places, similarities


def _similarities(vectors: jax.Array, query: jax.Array, plan: Plan) -> jax.Array:
    """A card fuses a product and a sum with the gather before them. A CPU is far slower at that."""
    is_cosine = plan.metric == "cosine"
    left, right = (vectors, query) if is_cosine else (vectors - query, vectors - query)
    if plan.on_accelerator:
        sums = (left * right).sum(axis=2)
    else:
        sums = jnp.einsum("...d,...d->...", left, right, precision="highest")
    return sums if is_cosine else 1 - sums / 2


def _best_groups(
    maxima: jax.Array, living: jax.Array, whole: jax.Array, count: int, fan: int
) -> jax.Array:
    """Return the best of each query's first `whole` groups, padded with -1, in two levels."""
    groups, queries = maxima.shape
    usable = living[:, None] & (jnp.arange(groups)[:, None] < whole)
    coarse = jnp.where(usable, maxima, -jnp.inf).reshape(-1, fan, queries).max(axis=1).T
    fans = len(coarse.T) - 1 - lax.top_k(coarse[:, ::-1], min(count, len(coarse.T)))[1]
    members = _newest_first(fans)[:, :, None] * fan + jnp.arange(fan)[::-1]
    members = members.reshape(queries, -1)
    usable = living[members] & (members < whole[:, None])
    fine = jnp.where(usable, maxima[members, jnp.arange(queries)[:, None]], -jnp.inf)
    values, places = lax.top_k(fine, min(count, groups))
    return jnp.where(values > -jnp.inf, jnp.take_along_axis(members, places, axis=1), -1)


def _newest_first(indices: jax.Array) -> jax.Array:
    """`top_k` gives a tie to the earlier column."""
    return jnp.sort(indices, axis=1, descending=True)
