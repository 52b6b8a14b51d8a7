"""The selection against brute force, and the choice of the first pass."""

import dataclasses
import inspect

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import Mesh

from ocl_jax.memory import neighbours
from ocl_jax.memory.indexes import exact, exact_steps, maxima
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.settings import MemorySettings


@dataclasses.dataclass
class Card:
    platform: str
    compute_capability: str = ""


@pytest.mark.parametrize("operands", ["float32", "float16", "bfloat16"])
@given(
    seed=st.integers(0, 10_000),
    cuts=st.lists(st.integers(1, 500), min_size=1, max_size=3).map(sorted),
    forgotten=st.sampled_from([0, 0.1, 0.6, 0.98]),
    k=st.sampled_from([1, 5, 16, 40]),
)
def test_the_selection_equals_brute_force(operands, seed, cuts, forgotten, k):
    """Small whole numbers make many ties, exactly. Half the queries score below zero everywhere."""
    rng, log = np.random.default_rng(seed), SampleLog(3, None)
    index = exact.ExactIndex(log, MemorySettings(), 0)
    index.plan = exact_steps.Plan(
        maxima.Portable(operands, 64), 4, 4, 0, (64,), 16, 1024, 2**12, operands != "float32"
    )
    for stop in cuts:
        zeros = np.zeros(stop - len(log), np.uint64)
        if len(zeros):
            log.append(rng.integers(1, 5, (len(zeros), 3)).astype("f2"), zeros, zeros, zeros)
        index.extend(stop)
        log.forget(np.flatnonzero(log.alive & (rng.random(stop) < forgotten)))
        index.drop_forgotten()
    queries = (rng.integers(4, size=(40, 3)) * np.repeat([[1], [-1]], 20, axis=0)).astype("f4")
    visible = rng.integers(len(log) + 1, size=40)
    found = neighbours.unpack(index.search(queries, k, 0, visible)).ids
    for query, limit, ids in zip(queries, visible, found, strict=True):
        scores = log.vectors.astype(float) @ query
        best = sorted(log.living(0, limit), key=lambda i: (-scores[i], -i))
        assert ids.tolist() == (best + [-1] * k)[:k]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "card", "dim", "is_fused"),
    [
        ("cuda", Card("gpu", "9.0"), 256, True),
        ("cuda", Card("gpu", "9.0"), 2048, False),
        ("cuda", Card("gpu", "8.0"), 256, False),
        ("cuda", Card("cpu"), 256, False),
        ("tpu", Card("tpu"), 256, False),
        ("tpu", Card("cpu"), 256, False),
    ],
)
def test_every_form_lowers(platform, card, dim, is_fused, monkeypatch):
    monkeypatch.setattr(maxima, "fused_is_sound", lambda: True)
    plan, shape = exact.plan_for(card, dim), jax.ShapeDtypeStruct
    mesh = Mesh(np.array(jax.devices()[:1]), (exact_steps.AXIS,))

    def step(stored, vectors, alive, ids, queries, visible):
        stored = exact_steps.write(stored, vectors, alive, ids, mesh)
        return exact_steps.search(stored, queries, visible, 16, plan, mesh)

    groups = (40 * 2**20 // plan.group, plan.group)
    traced = jax.jit(step).trace(
        exact_steps.Stored(shape((*groups, dim), "f2"), shape(groups, bool)),
        *(shape((4096, dim), "f2"), shape((4096,), bool), shape((2,), "i4")),
        *(shape((8192, dim), "f4"), shape((8192,), "i4")),
    )
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("mosaic_gpu" in text) == is_fused and "scatter" not in text


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda *inputs: 1 / 0, "does not run here (ZeroDivisionError"),
        (lambda *inputs: maxima.Portable("float16", 8192)(*inputs) + 0.01, "disagrees"),
    ],
)
def test_a_bad_kernel_gives_way_to_the_portable_form(kernel, cause, monkeypatch, caplog):
    monkeypatch.setattr(maxima, "fused", kernel)
    monkeypatch.setattr(maxima, "fused_is_sound", inspect.unwrap(maxima.fused_is_sound))
    assert isinstance(exact.plan_for(Card("gpu", "9.0"), 256).maxima, maxima.Portable)
    assert cause in caplog.text
