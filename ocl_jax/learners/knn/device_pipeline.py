"""Keeps an accelerator busy: it scales, stores and searches a piece while the host ranks the last.

Transfers are slow to start, so a piece goes in as one array of 32-bit words, and its results
come back as another.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.scaler import OPENING, Array, Scaler, is_outlier, standardise_as_next
from ocl_jax.memory.indexes.exact import ExactIndex
from ocl_jax.memory.indexes.index import Index
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.memory.padding import padded

Layout = tuple[tuple[tuple[int, ...], Any], ...]  # the shape and type of each array in the words


class Piece(NamedTuple):
    """Consecutive samples of one block, and the near-future queries that go with the first ones."""

    rows: slice  # among the samples of the call
    first_id: int
    inputs: np.ndarray
    ahead: np.ndarray

    @property
    def stop_id(self) -> int:
        return self.first_id + len(self.inputs)

    @property
    def ids(self) -> np.ndarray:
        return np.arange(self.first_id, self.stop_id)


class ScaledPiece(NamedTuple):
    """A piece as the memory takes it."""

    scaler: Scaler  # after the piece
    vectors: np.ndarray  # of the inputs, then of the near-future queries
    stored: np.ndarray  # of the inputs alone, as they go into the log
    found: Neighbours | None  # the neighbours of `vectors`, if the accelerator has searched


class _Launched(NamedTuple):
    """A piece that the accelerator is working on."""

    k: int
    sums: jax.Array  # the scaler's, after the piece
    words: jax.Array
    layout: Layout


class DevicePipeline:
    """Works on the `pieces` of one call, one piece ahead of its caller.

    So the index may hold rows that the log does not have yet.
    """

    def __init__(self, index: Index, pieces: Sequence[Piece], options: Options) -> None:
        self._pieces = pieces
        self._scale = options.scale
        self._next: _Launched | None = None
        self._index: ExactIndex | None = None
        # An eviction comes between two pieces, so the next one could not be searched early.
        can_run_ahead = options.metric == "cosine" and not options.capacity
        if pieces and can_run_ahead and isinstance(index, ExactIndex) and index.on_accelerator:
            index.make_room(pieces[-1].stop_id)
            if jax.default_backend() != "tpu":  # which lacks the scaler's float64
                self._index = index

    def take(self, number: int, scaler: Scaler, k: int) -> ScaledPiece | None:
        """Return piece `number`, scaled and with k neighbours or more, and launch the next.

        Returns None for a piece that the host must do: on a CPU, among the scaler's first samples,
        and if it holds an outlier.
        """
        index = self._index
        if index is None or (self._scale and scaler.count < OPENING):
            return None
        piece = self._pieces[number]
        launched, self._next = self._next, None
        if launched is None or launched.k < k:
            launched = self._launch(index, piece, scaler, scaler.count, None, k)
        count_after = scaler.count + len(piece.inputs)
        if number + 1 < len(self._pieces):
            following = self._pieces[number + 1]
            self._next = self._launch(index, following, scaler, count_after, launched.sums, k)

        results = _unpack(jax.device_get(launched.words), launched.layout)
        vectors, stored, sums, has_outlier, *found = results
        if has_outlier.any():
            self._next = None
            index.size = piece.first_id  # the host writes these rows again
            return None
        if self._scale:
            scaler = Scaler(count_after, scaler.origin, *sums.view(np.float64).copy())
        # The inputs and the queries were each padded to the length of `stored`.
        real = np.append(np.arange(len(piece.inputs)), len(stored) + np.arange(len(piece.ahead)))
        neighbours = Neighbours(found[0][real].astype(np.int64), found[1][real]) if found else None
        return ScaledPiece(scaler, vectors[real], stored[: len(piece.inputs)], neighbours)

    def _launch(
        self,
        index: ExactIndex,
        piece: Piece,
        scaler: Scaler,
        count: int,
        sums: jax.Array | None,
        k: int,
    ) -> _Launched:
        """Start on a piece that follows `count` samples. `sums`, if given, replace the scaler's."""
        length = index.length_for(len(piece.inputs))
        # A last piece with no queries keeps the shape of the others, which spares a compilation.
        parts = (piece.inputs, piece.ahead) if len(self._pieces[0].ahead) else (piece.inputs,)
        words, layout = _pack(
            np.stack([padded(rows, length) for rows in parts]),
            np.stack([scaler.origin, scaler.total, scaler.squares]),
            np.array([piece.first_id, piece.stop_id, count], np.int32),
        )
        with jax.enable_x64():
            ready = _prepare(index.placed(words), sums, layout, self._scale)
        index.write(ready.stored, ready.alive, ready.ids)
        index.size = piece.stop_id
        found = index.nearest(ready.vectors, ready.visible, k=k) if k else ()
        results = (ready.vectors, ready.stored, ready.sums, ready.has_outlier, *found)
        packed = _pack_on_device(*results)
        packed.copy_to_host_async()
        return _Launched(k, ready.sums, packed, _layout(results))


class _Prepared(NamedTuple):
    vectors: jax.Array
    visible: jax.Array
    stored: jax.Array
    alive: jax.Array
    ids: jax.Array
    sums: jax.Array  # float64 as words, since the other steps run without float64
    has_outlier: jax.Array


@functools.partial(jax.jit, static_argnames=("layout", "scale"))
def _prepare(words: jax.Array, sums: jax.Array | None, layout: Layout, scale: bool) -> _Prepared:
    """Do `Scaler.advance` and `normalise` on the device. An outlier makes the result void."""
    inputs, statistics, numbers = _unpack(words, layout)  # inputs are (1 or 2, length, dim)
    first_id, stop, count = numbers
    places = jnp.arange(inputs.shape[1], dtype=jnp.int32)
    is_real = places < stop - first_id
    rows = inputs.astype(jnp.float64)
    has_outlier = jnp.zeros(1, bool)
    after = statistics[1:] if sums is None else sums.view(jnp.float64)
    if scale:
        moved = rows - statistics[0]
        counts = (count + places[:, None]).astype(jnp.float64)
        steps = jnp.stack([moved[0], moved[0] ** 2], axis=1)
        running = jnp.concatenate([after[None], steps]).cumsum(axis=0)
        total, squares = running[:-1, 0], running[:-1, 1]
        after = running[stop - first_id]
        has_outlier = (is_outlier(moved[0], counts, total, squares) & is_real).any(keepdims=True)
        rows = standardise_as_next(moved, counts, total, squares)
    lengths = jnp.maximum(jnp.linalg.norm(rows, axis=2, keepdims=True), 1e-200)
    vectors = (rows / lengths).astype(jnp.float32)
    return _Prepared(
        vectors=jnp.concatenate(vectors),
        visible=jnp.tile(jnp.where(is_real, first_id + places, 0), len(inputs)),
        stored=vectors[0].astype(jnp.float16),
        alive=is_real,
        ids=numbers[:2],
        sums=after.view(jnp.uint32),
        has_outlier=has_outlier.astype(jnp.int32),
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
