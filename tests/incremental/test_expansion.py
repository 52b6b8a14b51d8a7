"""Dynamically Expandable Representation, and its two pruned forms."""

import jax
import numpy as np
import pytest

from ocl_jax.learners.incremental import pruning
from ocl_jax.learners.training.network import count_parameters
from ocl_jax.models.mlp import MLP
from ocl_jax.models.resnet import SmallResNet


def identical(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a, b))


@pytest.mark.slow
def test_der_freezes_old_extractors_with_their_statistics(start):
    trial = start("der", images=True, epochs=1, balance_epochs=1)
    learner, first = trial.learn(0), trial.weights()
    features = trial.features(trial.stream.inputs)
    before_balancing = trial.before("balance", trial.weights)
    trial.learn(1)
    old, now = trial.state.extractors[0], trial.weights()
    assert identical([old.body, old.stats], [first["body"], first["stats"]])
    assert not identical(now["stats"], first["stats"])
    joined = trial.features(trial.stream.inputs)
    assert joined.shape == (180, 2 * 8)
    np.testing.assert_array_equal(joined[:, :8], features)
    assert learner.cost().parameters == 2 * count_parameters(first["body"]) + 2 * 8 * 7
    assert [part for part in now if not identical(now[part], before_balancing[0][part])] == ["head"]


def test_the_auxiliary_head_shapes_the_new_extractor(start):
    with_it, without = start("der"), start("der", auxiliary_weight=0.0)
    for step, same in (0, True), (1, False):
        with_it.learn(step), without.learn(step)
        assert identical(with_it.weights()["body"], without.weights()["body"]) == same


@pytest.mark.parametrize(
    "body",
    [
        MLP((6, 5)),
        SmallResNet(stages=(1,), widths=(6,), stem_widths=(4,)),
        SmallResNet(stages=(1,), widths=(20,), stem_widths=(4,), bottleneck=True),
    ],
)
def test_the_compacted_network_equals_the_masked_one(body):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 2, 2, 3)).astype(np.float32)
    shapes = jax.eval_shape(body.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda s: rng.random(s.shape, np.float32) - 0.1, shapes)
    kept = [np.array([0, 3, 4])] * body.blocks
    masks = [np.isin(np.arange(n), kept[0]).astype(np.float32) for n in pruning.widths(body)]
    pruned = {name: pruning.prune(body, tree, kept) for name, tree in variables.items()}
    masked = np.asarray(jax.jit(body.apply)(variables, x, gates=masks))
    compact = jax.jit(pruning.narrowed(body, kept).apply)(pruned, x)
    np.testing.assert_allclose(
        compact, masked[:, kept[0]] if isinstance(body, MLP) else masked, 1e-4
    )

    def kernels(params):
        return sum(leaf.size for leaf in jax.tree.leaves(params) if leaf.ndim > 1)

    whole = variables["params"]
    assert pruning.weights_in_use(body, whole, [1] * body.blocks) == 1
    in_use = pruning.weights_in_use(body, whole, [mask.mean() for mask in masks])
    assert in_use == pytest.approx(kernels(pruned["params"]) / kernels(whole))
    assert identical(pruning.regrow(body, pruned["params"], kept, whole), whole)


def test_a_larger_sparsity_weight_stores_less_but_empties_no_layer(start):
    free = {"epochs": 8, "open_share": 0.0}
    learners = [start("der_pruned", sparsity_weight=w, **free).learn(0) for w in (0.0, 0.2, 1e3)]
    stored = [count_parameters(learner.state()["train"][0]) for learner in learners]
    assert stored == [learner.cost().parameters for learner in learners]
    assert stored[0] > stored[1] > stored[2] == 16 + 1 + 7


def test_no_sparsity_weight_closes_the_last_quarter_of_a_block(start):
    trial = start("der_pruned", sparsity_weight=1e3, epochs=8)
    trial.learn(0)
    assert trial.state.network.body.widths == (16 // 4,)


def test_simple_der_has_the_size_of_its_ratio_and_no_masks(start):
    for seed in (0, 1):
        trial = start("simple_der", data_seed=seed)
        trial.learn(0)
        first = trial.weights()["body"]
        while_training = trial.before("prune", trial.weights)
        trial.learn(1)
        assert [e.network.body.widths for e in trial.state.extractors] == [(4,), (4,)]
        assert identical(trial.state.extractors[0].body, first)
        assert set(while_training[0]) == {"body", "head", "auxiliary", "stats"}


def test_filters_nearest_the_geometric_median_go_first():
    kernel = np.array([[-5.0, 0.0, 0.1, 9.0, -0.1]])
    kept = pruning.farthest_filters(MLP((5,)), {"block_0": {"kernel": kernel}}, [2])
    assert kept[0].tolist() == [0, 3]
