import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from experiments import online_methods
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import Task
from ocl_jax.learners.registry import REPLAY
from ocl_jax.learners.replay.buffer import FIFO, RESERVOIR, empty_buffer, records_of
from tests.replay.learners import make, started

PUBLISHED = {
    "er": lambda t: True,
    "ace": lambda t: True,
    "lwf": lambda t: t % 4 < 3,
    "rwalk": lambda t: t % 2 == 0,
    "mir": lambda t: t % 5 in (0, 2),
}


@pytest.mark.parametrize("method", PUBLISHED)
def test_the_fast_stream_trains_on_and_stores_only_the_published_batches(method):
    trained = [t for t in range(20) if PUBLISHED[method](t)]
    learner, stream = started(method, observe=160, stream="fast")
    assert [t for t in range(20) if learner.budget.steps(t)] == trained
    assert learner.diagnostics()["skipped_samples"] == 160 - 8 * len(trained)
    replayed = set(np.concatenate(stream.reads) // 8)
    assert set(trained[:4]) <= replayed <= set(trained)


@pytest.mark.parametrize(
    ("method", "speed", "steps"), [("er", 2, 10), ("er", 0.5, 20), ("mir", 0.8, 10)]
)
def test_the_streams_speed_scales_the_budget(method, speed, steps):
    learner, _ = started(method, observe=160, stream="fast", speed=speed)
    assert learner.diagnostics()["train_steps"] == steps


@pytest.mark.parametrize("method", ["er", "mir", "der_plus_plus", "gss"])
def test_by_default_every_batch_gets_one_step(method):
    found = started(method, observe=160)[0].diagnostics()
    assert (found["train_steps"], found["skipped_samples"]) == (20, 0)


def test_a_speed_that_would_do_nothing_is_refused():
    with pytest.raises(InputError, match=r"unless replay\.stream is fast"):
        started("er", speed=2)


def test_a_skipped_batch_is_scored_by_the_weights_from_before_the_update():
    learner, stream = started("rwalk", observe=16, stream="fast")
    probe = stream.block(0, 8).unlabelled()
    before = learner.score(probe, 0).scores
    learner.observe(stream.block(16, 24))
    updated = learner.score(probe, None).scores
    assert not np.array_equal(updated, before)
    np.testing.assert_array_equal(learner.score(probe, 0).scores, before)
    learner.observe(stream.block(24, 32))
    np.testing.assert_array_equal(learner.score(probe, 0).scores, updated)


@pytest.mark.parametrize(("rival", "steps"), [("er", 12), ("lwf", 16), ("rwalk", 24), ("mir", 30)])
def test_the_slow_stream_gives_er_its_rivals_compute(rival, steps):
    learner, stream = started("er", observe=96, stream="slow", rival=rival)
    assert learner.diagnostics()["train_steps"] == steps
    assert len({read.tobytes() for read in stream.reads}) == len(stream.reads)
    assert started(rival, observe=96, stream="slow")[0].diagnostics()["skipped_samples"] == 0


def test_the_meter_counts_real_inputs_and_new_classes_compile_nothing():
    learner, stream = started("er", samples=21, observe=8)
    compilations = learner.train_step._cache_size()
    learner.observe(stream.block(8, 21))
    assert learner.train_step._cache_size() == compilations
    parameters = 16 * 16 + 16 + 16 * 7 + 7
    cost = learner.cost()
    assert (cost.parameters, cost.updates) == (parameters, 8 + 16 + 13)
    assert cost.memory_bytes == 21 * 16 * 4 + 4 * parameters
    assert cost.flops == 2 * (16 * 16 + 16 * 7) * (3 * cost.updates + 21)


def test_a_run_cut_short_by_a_limit_goes_on_as_if_unbroken():
    whole, stream = started("er", observe=160)
    short, resumed = started("er")[0], started("er")[0]
    short.start(Task(range(7), (16,), ArrayStream(stream.inputs[:21], stream.labels[:21])))
    short.observe(stream.block(0, 21))
    resumed.restore(short.state())
    resumed.observe(stream.block(21, 160))
    probe = stream.block(0, 8).unlabelled()
    np.testing.assert_array_equal(
        resumed.score(probe, None).scores, whole.score(probe, None).scores
    )
    cost = short.cost()
    short.restore(short.state())
    assert short.cost() == cost


def filled(policy, seed=0):
    buffer, rng = empty_buffer(20, {}, 1, 1), np.random.default_rng(seed)
    for positions in np.arange(80).reshape(10, 8):
        samples = records_of({"position": positions, "label": 0}, buffer)
        buffer = policy.offer(buffer, samples, None, rng).replace(offered=positions[-1] + 1)
    return sorted(buffer.slots["position"])


def test_buffers_keep_the_latest_or_a_uniform_sample():
    assert filled(FIFO) == list(range(60, 80))
    kept = np.bincount(np.concatenate([filled(RESERVOIR, seed) for seed in range(1000)]))
    assert np.abs(kept / 1000 - 0.25).max() < 0.05


def test_a_diverged_learner_stops_and_cannot_be_saved():
    learner, stream = started("er", learning_rate=1e30)
    with pytest.raises(InputError, match=r"not finite at sample \d+.*er\.learning_rate"):
        learner.observe(stream.block(0, 160))
    with pytest.raises(InputError, match="diverged"):
        learner.state()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 0}, "replay.batch_size is 0"),
        ({"learning_rate": float("nan")}, "er.learning_rate is nan"),
        ({"buffer": "heap"}, "one of: all, fifo, reservoir"),
        ({"rate": 1}, "Unknown setting 'rate'"),
        ({"network": {"widths": "wide"}}, "network.widths"),
        ({"network": {"kind": "small_resnet"}}, "takes images"),
        (
            {"data_kind": "images", "backbone": "pixels", "network": {"kind": "backbone"}},
            "Only ResNets",
        ),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        make("er", **settings)


def test_the_grocery_comparison_has_a_tuned_rate_for_every_method_and_none_is_refused():
    config = online_methods.get_config()
    assert set(REPLAY) < set(config.compare.methods)
    for method in REPLAY:
        assert config[method].learning_rate in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
        registry.build(method, config.to_dict() | {"data_kind": "features"})
