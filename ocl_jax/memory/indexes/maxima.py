"""The costly half of exact search: each query's best similarity within each group of rows.

Both forms take queries (q, dim) and rows (groups, group, dim), and return (groups, q). Groups
that lie wholly at or after row `size` may hold anything.

On an NVIDIA H200, a prototype of the fused kernel took 1.53 ms for 1,024 queries against 2,097,152
rows, where XLA took 5.23 ms. It has not run on a larger or a partly filled buffer.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl import logging
from jax import lax

FUSED_WIDTH, FUSED_GROUP = 256, 64
_QUERIES = 128  # for each of a thread block's two computing warpgroups
_WALKED = 128  # groups that one thread block walks through
_SPAN = FUSED_GROUP * _WALKED


@dataclasses.dataclass(frozen=True)
class Portable:
    """Any device and width. The scores of `span` rows at a time pass through memory."""

    operands: str
    span: int
    metric: str = "cosine"

    def __call__(self, queries: jax.Array, rows: jax.Array, size: jax.Array) -> jax.Array:
        groups, group, dim = rows.shape
        columns, walked = queries.astype(self.operands).T, self.span // group

        def add_span(span: jax.Array, maxima: jax.Array) -> jax.Array:
            part = lax.dynamic_slice_in_dim(rows, span * walked, walked).reshape(-1, dim)
            scores = jnp.matmul(
                part.astype(self.operands),
                columns,
                precision="highest" if self.operands == "float32" else None,
                preferred_element_type=jnp.float32,
            )
            if self.metric == "euclidean":  # a query's own length changes no order
                scores -= jnp.square(part.astype(jnp.float32)).sum(axis=1, keepdims=True) / 2
            best = scores.reshape(walked, group, -1).max(axis=1)
            return lax.dynamic_update_slice_in_dim(maxima, best, span * walked, axis=0)

        empty = jnp.zeros((groups, len(queries)), jnp.float32)
        return lax.fori_loop(0, -(-size // self.span), add_span, empty)


def fused(queries: jax.Array, rows: jax.Array, size: jax.Array) -> jax.Array:
    """A Hopper card: scores stay in registers. Takes multiples of 256 queries and 8,192 rows."""
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    count, dim = queries.shape

    def kernel(queries_ref, rows_ref, size_ref, maxima_ref, own_smem, own_ready):  # type: ignore[no-untyped-def]
        warpgroup, span = lax.axis_index("warpgroup"), lax.axis_index("span")
        own = pl.ds((2 * lax.axis_index("queries") + warpgroup) * _QUERIES, _QUERIES)

        def load_queries_then(walk):  # type: ignore[no-untyped-def]
            ready = own_ready.at[warpgroup]
            plgpu.copy_gmem_to_smem(queries_ref.at[own], own_smem.at[warpgroup], ready)
            plgpu.barrier_wait(ready)
            walk(jnp.int32(0))

        def score_group(index, group_smem, consumed, carry):  # type: ignore[no-untyped-def]
            def product(total):  # type: ignore[no-untyped-def]
                plgpu.wgmma(total, own_smem.at[warpgroup], group_smem.transpose((1, 0)))
                return total[...]

            scores = pl.run_scoped(product, plgpu.ACC((_QUERIES, FUSED_GROUP), jnp.float32))
            plgpu.barrier_arrive(consumed)
            maxima_ref[span * _WALKED + index[0], own] = scores.max(axis=1)
            return carry

        @pl.when(span * _SPAN < size_ref[0])
        def _() -> None:
            # One warpgroup fetches groups while two multiply. With four the kernel never returned.
            plgpu.emit_pipeline_warp_specialized(
                score_group,
                grid=(_WALKED,),
                in_specs=[plgpu.BlockSpec((FUSED_GROUP, dim), lambda group: (group, 0))],
                max_concurrent_steps=3,
                num_compute_wgs=2,
                memory_registers=40,
                wg_axis="warpgroup",
                manual_consumed_barriers=True,
                compute_context=load_queries_then,
            )(rows_ref.at[pl.ds(span * _SPAN, _SPAN)])

    return plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct((len(rows), count), jnp.float32),
        scratch_types=(plgpu.SMEM((2, _QUERIES, dim), jnp.float16), plgpu.Barrier(num_barriers=2)),
        grid=(len(rows) // _WALKED, count // (2 * _QUERIES)),
        grid_names=("span", "queries"),
        num_threads=3,
        thread_name="warpgroup",
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Warpgroup),
    )(queries.astype(jnp.float16), rows.reshape(-1, dim), size[None])


@functools.cache
def fused_is_sound() -> bool:
    """Try the kernel against the portable form, on rows that end within the second of 3 spans."""
    rng, size = np.random.default_rng(0), _SPAN + 5 * FUSED_GROUP
    queries = rng.standard_normal((4 * _QUERIES, FUSED_WIDTH), np.float32) / 16
    rows = rng.standard_normal((3 * _WALKED, FUSED_GROUP, FUSED_WIDTH), np.float32) / 16
    inputs = queries, rows.astype(np.float16), np.int32(size)
    try:
        found, expected = (
            np.asarray(jax.jit(form)(*inputs))[: size // FUSED_GROUP]
            for form in (fused, Portable("float16", _SPAN))
        )
        if np.allclose(found, expected, rtol=0, atol=1e-4):
            return True
        cause = "disagrees with the portable form"
    except Exception as error:  # Pallas, Mosaic and the driver each have their own
        cause = f"does not run here ({type(error).__name__}: {str(error)[:200]})"
    logging.warning("The fused search kernel %s. Using the portable form, which is slower.", cause)
    return False
