"""What can be checked of the accelerator paths without an accelerator."""

import dataclasses

import jax
import numpy as np
import pytest

from ocl_jax import ACM, Hybrid, Ranking, Task
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners.knn import device_pipeline
from ocl_jax.learners.knn.hybrid import decision
from ocl_jax.memory.indexes import exact, exact_steps, maxima
from ocl_jax.memory.memory import Memory

RNG = np.random.default_rng(0)
FEATURES, LABELS = RNG.normal(size=(700, 16)).astype(np.float32), RNG.integers(9, size=700)
# An accelerator's plan in all but its sizes.
SMALL_CARD = dataclasses.replace(
    exact.CPU_PLAN,
    maxima=maxima.Portable("float16", 1024),
    lengths=(64,),
    tile=64,
    span=1024,
    on_accelerator=True,
)


def stepper(learner, features, shift=7):
    stream = ArrayStream(features, LABELS[: len(features)])
    learner.start(Task(range(9), (16,), stream, shift))

    def step(start, stop):
        ahead = stream.read(np.arange(start + shift, min(stop + shift, len(features))))
        return learner.step(stream.read(np.arange(start, stop)), ahead.unlabelled(), shift)

    return step


@pytest.mark.parametrize(
    ("kind", "arguments"), [(ACM, {"k": 5, "scale": False}), (ACM, {}), (Hybrid, {})]
)
def test_the_accelerator_path_ranks_as_the_host_does(kind, arguments, monkeypatch):
    monkeypatch.setattr(exact, "plan_for", lambda *_: SMALL_CARD)
    features, rankings = FEATURES[:300].copy(), []
    features[:, 3], features[100], features[200:210] = 2.5, 1e5, features[20:30]
    for memory in ("exact", "scan"):  # the second is exact too, in NumPy
        learner = kind(memory=memory, metric="cosine", **arguments)
        step = stepper(learner, features)
        first = step(0, 150)
        learner.forget(range(0, 150, 4))
        rankings.append(Ranking.join([*first, *step(150, 300)]))
    assert (rankings[0].classes[:, :3] == rankings[1].classes[:, :3]).all()
    np.testing.assert_allclose(rankings[0].scores, rankings[1].scores, atol=1e-3)


@pytest.mark.slow
def test_hybrid_decides_on_the_device_as_on_the_host(monkeypatch):
    monkeypatch.setattr(exact, "plan_for", lambda *_: SMALL_CARD)
    compiled, calls, rankings = decision.compiled, {}, []

    def recorded(evidence, *rest):
        calls[jax.tree.structure(evidence)] = (evidence, *rest)
        return compiled(evidence, *rest)

    monkeypatch.setattr(decision, "compiled", recorded)
    features = FEATURES + 2 * np.eye(16, dtype=np.float32)[LABELS]
    for memory in ("exact", "scan"):
        learner = Hybrid(memory=memory, metric="cosine")
        step, test = stepper(learner, features), ArrayStream(-features, LABELS).read(np.arange(70))
        rankings.append(Ranking.join([*step(0, 100), learner.score(test, None), *step(100, 690)]))
    assert (rankings[0].classes[:, 0] == rankings[1].classes[:, 0]).all()
    np.testing.assert_allclose(rankings[0].scores, rankings[1].scores, atol=1e-3)
    assert len(calls) == 3  # a small memory's; a large one's, in the stream and left out
    for arguments in calls.values():
        assert jax.export.export(compiled, platforms=("cuda", "tpu"))(*arguments).mlir_module()


def test_a_block_takes_one_transfer_each_way_and_no_compilation(monkeypatch):
    monkeypatch.setattr(exact, "plan_for", lambda *_: SMALL_CARD)
    acm, events = ACM(k=5, memory="exact", metric="cosine", index={"block": 64}), []
    step = stepper(acm, FEATURES)
    step(0, 512)

    def record(owner, name, event):
        original = getattr(owner, name)

        def recorded(*arguments):
            events.append(event)
            with jax.transfer_guard("allow"):
                return original(*arguments)

        monkeypatch.setattr(owner, name, recorded)

    record(jax, "make_array_from_callback", "in")
    record(jax, "device_get", "out")
    record(Memory, "append", "log")
    programs = (
        device_pipeline._prepare,
        device_pipeline._pack_on_device,
        exact_steps.write,
        exact_steps.search,
    )
    compiled = [program._cache_size() for program in programs]
    with jax.transfer_guard("disallow"):  # so there are no transfers but the recorded ones
        step(512, 700)
    # Each block goes in before the one ahead of it comes out and joins the log.
    assert " ".join(events) == "in in out log in out log out log"
    assert [program._cache_size() for program in programs] == compiled
    assert acm.diagnostics()["search"] == "portable"


def test_a_run_compiles_nothing_as_its_memory_grows():
    features = RNG.normal(size=(20_000, 16)).astype(np.float32)
    acm = ACM(k=1, memory="exact", metric="cosine")
    acm.start(Task(range(9), (16,), ArrayStream(features, np.zeros(20_000, int))))
    sizes = []
    for rows in np.split(features, [5000]):
        acm.learn(rows, [0] * len(rows))
        acm.predict(FEATURES[:20])
        sizes.append((exact_steps.search._cache_size(), exact_steps.write._cache_size()))
    assert sizes[0] == sizes[1]


def test_a_stream_too_long_for_the_devices_is_refused_at_the_start():
    stream = ArrayStream(FEATURES, LABELS)
    stream.labels = np.broadcast_to(0, 10**12)
    with pytest.raises(ValueError, match=r"needs .* GB.*--memory=ivf"):
        ACM(memory="exact").start(Task(range(9), (16,), stream))


@pytest.mark.needs("faiss")
def test_faiss_gpu_refuses_without_a_gpu(monkeypatch):
    import faiss

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 0)
    with pytest.raises(ValueError, match="finds no GPU"):
        ACM(memory="faiss_gpu")


@pytest.mark.needs("faiss")
def test_the_gpu_wrapper_over_a_cpu_flat_index_is_exact(monkeypatch):
    import faiss

    from ocl_jax.memory.indexes import faiss_gpu

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss_gpu, "_new_shard", lambda flat, number: flat)
    monkeypatch.setattr(faiss_gpu, "_SHARD_ROWS", 256)
    predictions = []
    for memory in ("faiss_gpu", "ivf"):  # the second is exact at this size
        acm = ACM(16, k=5, memory=memory, metric="cosine")
        acm.learn(FEATURES[:400], LABELS[:400])
        acm.forget(range(0, 400, 3))
        predictions.append(acm.predict_then_learn(FEATURES[400:], LABELS[400:]))
    assert (predictions[0] == predictions[1]).all()
