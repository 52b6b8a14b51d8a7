"""What Hybrid costs: a ridge for its first samples, and a discriminant for the rest."""

import dataclasses

from ocl_jax.learners.base import Cost
from ocl_jax.learners.knn.hybrid.candidates import CANDIDATES
from ocl_jax.learners.knn.hybrid.discriminant import FITTED_NEIGHBOURS
from ocl_jax.learners.knn.hybrid.hand_over import ridge_limit
from ocl_jax.learners.knn.hybrid.raw_inputs import SAMPLED
from ocl_jax.learners.knn.options import Options


def hybrid_cost(options: Options, samples: int, classes: int) -> Cost:
    """Return the cost of that many `samples` and `classes`, without the searches."""
    dim, held = options.dim, options.held(samples)
    if held < ridge_limit(options, samples):
        return _ridge(dim, held, samples)
    first = min(held, ridge_limit(options, 0))
    ridge, means = _ridge(dim, first, first), classes * dim
    # A step rotates the query and the candidates' means, and fits among the nearest samples.
    a_step = 2.0 * ((CANDIDATES + 2) * dim**2 + FITTED_NEIGHBOURS**2 * dim)
    discriminant = Cost.of(
        parameters=held * dim + means + dim**2,
        updates=0,
        flops=(ridge.flops or 0) + (samples - first) * a_step,
        numbers=dim**2 + means + min(held, SAMPLED) * dim,  # moments, lagged means, raw inputs
    )
    peak = max(each.memory_bytes or 0 for each in (ridge, discriminant))
    return dataclasses.replace(discriminant, memory_bytes=peak)


def _ridge(dim: int, held: int, samples: int) -> Cost:
    """It holds each sample twice, as it came and as it is searched, and the kernel's factor.

    A step takes one row of the kernel, and two products with the factor.
    """
    filling = held**2 * (dim + 2 * held / 3)
    when_full = 2.0 * held * (dim + held) * (samples - held)
    return Cost.of(2 * held * dim + held * (held + 1) // 2, 0, filling + when_full)
