"""Exact search in JAX, over half-precision rows that stay on the devices.

The k nearest rows lie in the k groups with the best maxima. Those are found with queries rounded to
half precision, so some spare groups are scored again with them, in float32. A neighbour can change
only if more than the spare groups lie within that rounding of the k-th best. A Euclidean memory
always uses XLA, in float32.
"""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from data_pipelines.base.errors import InputError
from ocl_jax.distributed import interrupts
from ocl_jax.memory import neighbours
from ocl_jax.memory.indexes import exact_steps, maxima
from ocl_jax.memory.indexes.exact_steps import AXIS, Plan, Stored
from ocl_jax.memory.indexes.index import Index
from ocl_jax.memory.padding import padded

_WRITES_BETWEEN_STOPS = 64
# Scores and gathered rows should stay in the cache.
CPU_PLAN = Plan(
    maxima.Portable("float32", 2048),
    group=16,
    fan=32,
    spare=2,
    lengths=(1, 32, 256),
    tile=256,
    span=8192,
    rescored_values=2**20,
)


def plan_for(device: Any, dim: int, metric: str = "cosine") -> Plan:
    if device.platform == "cpu":
        return dataclasses.replace(
            CPU_PLAN, maxima=maxima.Portable("float32", 2048, metric), metric=metric
        )
    is_tpu, span = device.platform == "tpu", max(2**26 >> (max(dim, 256) - 1).bit_length(), 8192)
    fits_kernel = getattr(device, "compute_capability", "") == "9.0" and dim == maxima.FUSED_WIDTH
    operands = "bfloat16" if is_tpu else "float16"
    if metric == "euclidean":  # near rows far from zero differ by less than half precision shows
        fits_kernel, operands = False, "float32"
    portable = maxima.Portable(operands, span, metric)
    return Plan(
        maxima.fused if fits_kernel and maxima.fused_is_sound() else portable,
        group=maxima.FUSED_GROUP,
        fan=128,
        spare=16 if is_tpu else 8,
        lengths=(256, 1024, 4096),
        tile=1024,
        span=span,
        rescored_values=2**29,
        on_accelerator=True,
        metric=metric,
    )


class ExactIndex(Index):
    """One buffer on each device, which is filled again from the log when it must grow."""

    is_causal = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.mesh = Mesh(np.array(jax.devices()), (AXIS,))
        self.devices = self.mesh.size
        self.plan = plan_for(jax.devices()[0], self.log.dim, self.metric)
        self.on_accelerator = self.plan.on_accelerator
        self._stored: Stored | None = None
        self._capacity = self._expected = 0
        self._dropped = len(self.log.forgotten)
        self._compiled: set[tuple[int, int]] = set()

    def extend(self, stop: int) -> None:
        self.make_room(stop)
        for number, start in enumerate(range(self.size, stop, self.plan.lengths[-1])):
            if number % _WRITES_BETWEEN_STOPS == 0:
                interrupts.stop_if_abandonable()
            self.size = self._write_from_log(start, stop)

    def drop_forgotten(self) -> None:
        stripe = self.plan.lengths[-1]
        for start in np.unique(self.log.forgotten[self._dropped :] // stripe) * stripe:
            self._write_from_log(int(start), self.size)
        self._dropped = len(self.log.forgotten)

    def search(self, queries: np.ndarray, k: int, width: int, visible: np.ndarray) -> np.ndarray:
        length = self.length_for(len(queries))

        def search_tile(start: int) -> np.ndarray:
            asked, limits = queries[start : start + length], visible[start : start + length]
            inputs = (self.placed(padded(part, length)) for part in (asked, limits.astype("i4")))
            found = jax.device_get(self.nearest(*inputs, k=k))
            ids, similarities = (part[: len(asked), :k] for part in found)
            if not self.on_accelerator:
                similarities = self._in_float64(asked, ids)
            return neighbours.pack(similarities, ids.astype(np.int64))

        starts, program = range(0, len(queries), length), (self._capacity, k)
        if len(starts) == 1 or self.devices > 1 or self.on_accelerator:
            return np.concatenate([search_tile(start) for start in starts])
        # On a CPU a second tile uses the cores that the first one's selection leaves idle.
        # Two threads must not compile one program at once.
        with ThreadPoolExecutor(2 if program in self._compiled else 1) as pool:
            keys = np.concatenate(list(pool.map(search_tile, starts)))
        self._compiled.add(program)
        return keys

    def write(self, vectors: jax.Array, alive: jax.Array, ids: jax.Array) -> None:
        """`exact_steps.write`, for rows that are on the devices. The caller sets `size`."""
        self._stored = exact_steps.write(self._stored, vectors, alive, ids, self.mesh)

    def nearest(self, *asked: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
        """`exact_steps.search` on queries and their limits. The result has at least k columns."""
        columns = max(16, 1 << (k - 1).bit_length())
        return exact_steps.search(self._stored, *asked, columns, self.plan, self.mesh)

    def length_for(self, rows: int) -> int:
        return next((each for each in self.plan.lengths if rows <= each), self.plan.lengths[-1])

    def placed(self, array: np.ndarray) -> jax.Array:
        """Copy to every device. Unlike `device_put`, this does not compare it across hosts."""
        sharding = NamedSharding(self.mesh, P())
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def reserve(self, samples: int) -> None:
        if samples > (most := self._most_samples()):
            raise InputError(
                f"The exact memory needs {samples * self._bytes_a_row() / 1e9:.1f} GB for "
                f"{samples:,} samples, and the devices have room for {most:,}. Use more devices or "
                "hosts, a smaller embedder.width, or --memory=ivf, which keeps its vectors on disk."
            )
        self._expected = samples

    def make_room(self, samples: int) -> None:
        """Each capacity costs a compilation, so take what is expected at once, or else double."""
        if samples <= self._capacity:
            return
        wanted = max(samples, self._expected, min(2 * self._capacity, self._most_samples()))
        self.reserve(wanted)
        unit, group = self.devices * self.plan.span, self.plan.group
        self._stored = None  # frees the devices' memory first
        self._capacity = -(-wanted // unit) * unit
        shape, split = (self._capacity // group, group), NamedSharding(self.mesh, P(AXIS))
        self._stored = Stored(
            jnp.zeros((*shape, self.log.dim), jnp.float16, device=split),
            jnp.zeros(shape, bool, device=split),
        )
        size, self.size = self.size, 0
        self.extend(size)

    def diagnostics(self) -> dict[str, str]:
        return {"search": "fused" if self.plan.maxima is maxima.fused else "portable"}

    def search_flops(self, width: int) -> float:
        return 2.0 * len(self.log) * self.log.dim

    def _bytes_a_row(self) -> int:
        """Its vector, its flag, and its share of a tile's maxima."""
        return 2 * self.log.dim + 1 + 4 * self.plan.tile // self.plan.group

    def _most_samples(self) -> int:
        stats = jax.local_devices()[0].memory_stats()
        ram = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * jax.process_count()
        room = stats["bytes_limit"] * self.devices if stats else ram
        working = 4 * (self.plan.rescored_values + self.plan.span * self.plan.tile)
        return max(room - self.devices * working, 0) // self._bytes_a_row()

    def _write_from_log(self, start: int, limit: int) -> int:
        """Write as many of these rows as one call takes, and return where that stopped."""
        length = self.length_for(limit - start)
        rows = slice(start, min(start + length, limit))
        parts = (padded(part[rows], length) for part in (self.log.vectors, self.log.alive))
        self.write(*map(self.placed, (*parts, np.array([rows.start, rows.stop], np.int32))))
        return rows.stop

    def _in_float64(self, queries: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """So that the order of the neighbours does not depend on how queries are batched."""
        pieces = [slice(start, start + 16) for start in range(0, len(ids), 16)]
        products = [
            neighbours.similarities(
                queries[rows].astype(float), self.log.vectors[ids[rows]].astype(float), self.metric
            )
            for rows in pieces
        ]
        return np.concatenate(products)
