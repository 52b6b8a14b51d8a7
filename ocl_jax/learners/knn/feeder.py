"""Keeps an accelerator busy: it scales, stores and searches one piece while the host ranks another.

A piece goes in as one array of 32-bit words, and its results come back as another.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.frozen.scaler import OPENING, Array, Scaler, is_wild
from ocl_jax.learners.knn.options import Options
from ocl_jax.memory.exact import ExactIndex
from ocl_jax.memory.index import Index
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.memory.padding import padded

Layout = tuple[tuple[tuple[int, ...], Any], ...]  # the shape and type of each array in the words


class Piece(NamedTuple):
    """Consecutive samples of one block, and the near-future queries that go with the first ones."""

    rows: slice  # among the samples of the call
    first_id: int
    inputs: np.ndarray
    ahead: np.ndarray


class Fed(NamedTuple):
    scaler: Scaler  # after the piece
    vectors: np.ndarray  # of the inputs, then of the near-future queries
    stored: np.ndarray  # of the inputs, rounded as on the devices
    found: Neighbours | None


class _Flight(NamedTuple):
    depth: int
    sums: jax.Array  # the scaler's, after the piece
    words: jax.Array
    layout: Layout


class Feeder:
    """Runs one piece ahead of its caller, so the index may hold rows that the log lacks so far."""

    def __init__(self, index: Index, pieces: Sequence[Piece], options: Options) -> None:
        self._pieces, self._scale = pieces, options.scale
        self._next: _Flight | None = None
        # The scaler needs float64, which a TPU lacks; and an eviction comes between two pieces.
        can_feed = options.metric == "cosine" and not options.capacity
        self._index: Any = None
        if pieces and can_feed and isinstance(index, ExactIndex) and index.on_accelerator:
            self._index = None if jax.default_backend() == "tpu" else index
            index.make_room(pieces[-1].first_id + len(pieces[-1].inputs))

    def take(self, number: int, scaler: Scaler, depth: int) -> Fed | None:
        """Return a piece's results with `depth` neighbours or more; None leaves it to the host."""
        if not self._index or (self._scale and scaler.count < OPENING):
            return None
        piece, flight, self._next = self._pieces[number], self._next, None
        if not flight or flight.depth < depth:
            flight = self._launch(number, scaler, scaler.count, None, depth)
        count = scaler.count + len(piece.inputs)
        if number + 1 < len(self._pieces):
            self._next = self._launch(number + 1, scaler, count, flight.sums, depth)
        vectors, stored, sums, wild, *found = _unpack(jax.device_get(flight.words), flight.layout)
        if wild.any():
            self._next, self._index.size = None, piece.first_id
            return None
        real = np.r_[: len(piece.inputs), len(stored) : len(stored) + len(piece.ahead)]
        if self._scale:
            scaler = Scaler(count, scaler.origin, *sums.view(np.float64).copy())
        neighbours = Neighbours(found[0][real].astype(np.int64), found[1][real]) if found else None
        return Fed(scaler, vectors[real], stored[: len(piece.inputs)], neighbours)

    def _launch(
        self, number: int, scaler: Scaler, count: int, sums: jax.Array | None, depth: int
    ) -> _Flight:
        """`count` samples came before the piece. `sums`, if given, replace the scaler's."""
        index, piece = self._index, self._pieces[number]
        length, stop = index.length_for(len(piece.inputs)), piece.first_id + len(piece.inputs)
        # A short last piece keeps the shape of the others, which spares a compilation.
        both = (piece.inputs, piece.ahead) if len(self._pieces[0].ahead) else (piece.inputs,)
        words, layout = _pack(
            np.stack([padded(rows, length) for rows in both]),
            np.stack([scaler.origin, scaler.total, scaler.squares]),
            np.array([piece.first_id, stop, count], np.int32),
        )
        with jax.enable_x64():
            ready = _prepare(index.placed(words), sums, layout, self._scale)
        index.write(ready.stored, ready.alive, ready.ids)
        index.size = stop
        found = index.nearest(ready.vectors, ready.visible, k=depth) if depth else ()
        results = (ready.vectors, ready.stored, ready.sums, ready.wild, *found)
        packed = _pack_on_device(*results)
        packed.copy_to_host_async()
        return _Flight(depth, ready.sums, packed, _layout(results))


class _Prepared(NamedTuple):
    vectors: jax.Array
    visible: jax.Array
    stored: jax.Array
    alive: jax.Array
    ids: jax.Array
    sums: jax.Array  # float64 as words, since the other steps run without it
    wild: jax.Array


@functools.partial(jax.jit, static_argnames=("layout", "scale"))
def _prepare(words: jax.Array, sums: jax.Array | None, layout: Layout, scale: bool) -> _Prepared:
    """`Scaler.advance` and `normalise`, for a piece that has no wild row."""
    inputs, statistics, numbers = _unpack(words, layout)  # inputs are (1 or 2, length, dim)
    first_id, stop, count = numbers
    places = jnp.arange(inputs.shape[1], dtype=jnp.int32)
    is_real = places < stop - first_id
    rows, wild = inputs.astype(jnp.float64), jnp.zeros(1, bool)
    after = statistics[1:] if sums is None else sums.view(jnp.float64)
    if scale:
        moved, counts = rows - statistics[0], (count + places[:, None]).astype(jnp.float64)
        steps = jnp.stack([moved[0], moved[0] ** 2], axis=1)
        running = jnp.concatenate([after[None], steps]).cumsum(axis=0)
        total, squares, after = running[:-1, 0], running[:-1, 1], running[stop - first_id]
        wild = (is_wild(moved[0], counts, total, squares) & is_real).any(keepdims=True)
        total, squares = total + moved, squares + moved**2
        # The variance's divisor is the same along a row, so normalising removes it.
        spread = jnp.maximum(squares - total**2 / (counts + 1), 1e-200)
        rows = (moved - total / (counts + 1)) / jnp.sqrt(spread)
    lengths = jnp.maximum(jnp.linalg.norm(rows, axis=2, keepdims=True), 1e-200)
    vectors = (rows / lengths).astype(jnp.float32)
    return _Prepared(
        vectors=jnp.concatenate(vectors),
        visible=jnp.tile(jnp.where(is_real, first_id + places, 0), len(inputs)),
        stored=vectors[0].astype(jnp.float16),
        alive=is_real,
        ids=numbers[:2],
        sums=after.view(jnp.uint32),
        wild=wild.astype(jnp.int32),
    )


def _layout(arrays: Sequence[Array]) -> Layout:
    return tuple((array.shape, array.dtype) for array in arrays)


def _pack(*arrays: np.ndarray) -> tuple[np.ndarray, Layout]:
    return np.concatenate([array.ravel().view(np.uint32) for array in arrays]), _layout(arrays)


@jax.jit
def _pack_on_device(*arrays: jax.Array) -> jax.Array:
    return jnp.concatenate([array.ravel().view(jnp.uint32) for array in arrays])


def _unpack(words: Array, layout: Layout) -> list[Array]:
    sizes = [math.prod(shape) * dtype.itemsize // 4 for shape, dtype in layout]
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        words[start:stop].view(dtype).reshape(shape)
        for (start, stop), (shape, dtype) in zip(bounds, layout, strict=True)
    ]
