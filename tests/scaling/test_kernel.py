"""The fused kernel, on a card or interpreted. `make check-kernel` runs this under a later JAX."""

import functools
import inspect

import jax
import pytest

from ocl_jax.memory.indexes import maxima


def test_the_kernel_equals_the_portable_form(monkeypatch):
    from jax.experimental.pallas import mosaic_gpu

    if getattr(jax.devices()[0], "compute_capability", "") != "9.0":
        if jax.__version_info__ < (0, 11, 2):
            pytest.skip("Pallas interprets this kernel from JAX 0.11.2 on")
        from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams

        interpreted = functools.partial(mosaic_gpu.kernel, interpret=InterpretGPUParams())
        monkeypatch.setattr(mosaic_gpu, "kernel", interpreted)
    assert inspect.unwrap(maxima.fused_is_sound)()
