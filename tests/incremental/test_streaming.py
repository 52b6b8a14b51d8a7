"""REMIND, and learners behind a network trained on the base step."""

import jax
import numpy as np
import pytest

from ocl_jax.learners.incremental import remind
from ocl_jax.learners.incremental.code_buffer import CodeBuffer

TWO_LAYERS = {"network.widths": "16,16"}


def identical(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a, b))


@pytest.mark.needs("faiss")
@pytest.mark.slow
def test_remind_trains_only_its_last_block_from_byte_codes(start):
    trial = start("remind", images=True, replayed=50, epochs=1)
    learner, base = trial.learn(0), trial.weights()
    centroids, updates = trial.state.kept.centroids.copy(), learner.cost().updates
    trial.learn(1)
    now = trial.weights()
    for part in ("body", "stats"):
        assert [k for k in now[part] if not identical(now[part][k], base[part][k])] == ["block_1"]
    assert identical(trial.state.kept.centroids, centroids)
    cost, buffer = learner.cost(), learner.state()["buffer"]
    assert cost.updates - updates == 51 * 60
    assert set(buffer) == {"codes", "labels"}
    assert (buffer["codes"].dtype, buffer["codes"].shape) == (np.uint8, (120, 8, 8, 4))
    assert cost.memory_bytes == buffer["codes"].size + 4 * cost.parameters


@pytest.mark.needs("faiss")
def test_remind_learns_in_any_order_and_scores_from_codes_alone(start):
    trial = start("remind", shuffled=True, epochs=10, stream_learning_rate=0.01, **TWO_LAYERS)
    centroids, inputs = trial.learn(0, 1, 2).current.kept.centroids, trial.stream.inputs
    assert trial.recall() > 0.8
    nudged = inputs + np.float32(1e-3)
    codes = [remind.encode(trial.features(x, stop=1), centroids) for x in (inputs, nudged)]
    equal = (codes[0] == codes[1]).all(1)
    assert equal.sum() > 50
    np.testing.assert_array_equal(
        trial.class_scores(inputs)[equal], trial.class_scores(nudged)[equal]
    )


@pytest.mark.needs("faiss")
def test_reminds_rate_falls_a_hundredfold_over_a_class(start):
    learner = start("remind", class_size=1300, stream_learning_rate=0.1).learn(0)
    for arrived, rate in (99, 0.1), (100, 0.07017), (1300, 0.001), (5000, 0.001):
        learner.current.kept.arrivals[2] = arrived
        _, given = remind.step_arguments(
            learner.current, learner.setup, np.zeros(4, np.uint8), 2, ()
        )
        np.testing.assert_allclose(given["learning_rate"], rate, rtol=1e-3)


def test_a_full_buffer_evicts_from_the_largest_class():
    buffer, rng = CodeBuffer(6), np.random.default_rng(0)
    for label in [0, 0, 0, 0, 0, 1, 2, 2, 1]:
        buffer.add(np.full(2, label, np.uint8), label, lambda: rng)
    codes, labels = buffer.draw(6, rng)
    assert sorted(labels) == sorted(codes[:, 0]) == [0, 0, 1, 1, 2, 2]


@pytest.mark.needs("faiss")
def test_codes_name_the_nearest_centroid_of_each_slice():
    from ocl_jax.memory import quantiser

    vectors = np.random.default_rng(0).normal(size=(600, 7)).astype(np.float32)
    centroids = quantiser.fit(vectors, codebooks=4, seed=0)
    slices = np.pad(vectors, [(0, 0), (0, 1)]).reshape(600, 4, 1, 2)
    distances = np.square(slices - centroids).sum(-1)
    chosen = np.take_along_axis(distances, quantiser.encode(vectors, centroids)[..., None], 2)
    np.testing.assert_allclose(chosen[..., 0], distances.min(-1), atol=1e-5)
    assert chosen.mean() < 0.05


def test_the_base_network_is_frozen_after_the_first_step(start):
    trial = start("acm_base")
    learner, base = trial.learn(0), trial.weights()
    assert learner.cost().updates == 2 * 60
    assert trial.learn(1, 2).cost().updates == 2 * 60
    assert identical(trial.weights(), base)
    assert trial.recall() == 1  # every sample is in the memory


def test_the_base_network_never_starts_from_pretrained_weights(make):
    learner = make("slda_base", images=True, **{"network.kind": "backbone"})
    assert (learner.inputs, learner.pretrained) == ("images", False)
