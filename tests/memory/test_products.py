import numpy as np
import pytest

from ocl_jax.memory.products import dot_products


@pytest.mark.parametrize("queries", [0, 1, 2, 8, 9])
@pytest.mark.parametrize(("rows", "width"), [(0, 3), (1, 3), (129, 3), (300, 2048), (3, 300_000)])
def test_slabs_give_the_whole_product(queries, rows, width):
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-9, 9, (count, width)) for count in (queries, rows))
    found = dot_products(left.astype(float), right.astype(float))
    np.testing.assert_array_equal(found, np.einsum("qd,nd->qn", left, right))
