"""What sets offline training, iCaRL, End-to-End, BiC and WA apart."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_jax.learners.incremental import bic, end_to_end, exemplars, fit, icarl
from ocl_jax.learners.training import Batch, losses


def identical(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a, b))


def test_offline_trains_once_on_everything(start):
    trial = start("offline", epochs=3)
    assert trial.learn(0, 1).cost().updates == 0
    cost = trial.learn(2).cost()
    assert cost.updates == 3 * 180
    assert cost.memory_bytes == 180 * 16 * 4 + 4 * cost.parameters
    assert trial.recall() > 0.9


@given(st.integers(0, 1000), st.integers(1, 20))
def test_herding_is_the_greedy_choice(seed, count):
    features = np.random.default_rng(seed).normal(size=(15, 4))
    unit, picks = features / np.linalg.norm(features, axis=1, keepdims=True), []
    for _ in range(min(count, 15)):
        rest = set(range(15)) - set(picks)
        picks.append(
            min(rest, key=lambda i: np.linalg.norm(unit.mean(0) - unit[[*picks, i]].mean(0)))
        )
    assert exemplars.herd(features, count).tolist() == picks


def test_later_exemplar_lists_are_prefixes_and_the_meter_counts_them(start):
    trial, lists = start("icarl"), []
    for step in range(3):
        kept = trial.learn(step).current.kept.exemplars
        assert len(kept) == 24
        lists.append(kept[trial.stream.labels[kept] == 0].tolist())
    assert lists[1:] == [lists[0][:6], lists[0][:4]]
    cost = trial.learner.cost()
    assert cost.updates == 2 * (180 + 2 * 24)
    assert cost.memory_bytes == (60 + 24) * 16 * 4 + 4 * cost.parameters


def test_icarl_predicts_without_its_head(start):
    trial = start("icarl")
    learner, before = trial.learn(0, 1), trial.ranking()
    learner.current = trial.state.with_params(head=learner.setup.new_head(16, bias=True))
    np.testing.assert_array_equal(trial.ranking().scores, before.scores)
    assert trial.recall(below=4) > 0.85


def test_icarl_leaves_old_logits_alone_while_the_student_is_the_teacher(start):
    trial = start("icarl")

    def bias_gradient(state, step):
        block = trial.everything[52:68]
        lesson, _ = fit.step_arguments(icarl.train(state, step), state, step, block, 0)
        gradient = jax.jit(jax.grad(icarl.sigmoid_loss, 1, has_aux=True), static_argnums=0)
        return gradient(state.network, state.params, {}, lesson)[0]["head"]["bias"]

    trial.learn(0)
    found = trial.before("train", bias_gradient)
    trial.learn(1)
    assert (np.abs(found[0]) > 1e-7).tolist() == [False, False, True, True, False, False, False]


def test_end_to_end_distils_within_each_block():
    logits, teacher = np.random.default_rng(0).normal(size=(2, 5, 7)).astype(np.float32)
    blocks = np.array([0, 1, 0, 1, 1, -1, -1])
    blockwise, whole = jax.jit(end_to_end.block_distillation), jax.jit(losses.distillation)
    loss, lifted = blockwise(logits, teacher, blocks), logits + 3 * (blocks == 0)
    parts = whole(logits, teacher, blocks == 0) + whole(logits, teacher, blocks == 1)
    np.testing.assert_allclose(loss, parts, atol=1e-6)
    np.testing.assert_allclose(blockwise(lifted, teacher, blocks), loss, atol=1e-6)
    assert not np.allclose(whole(lifted, teacher, blocks >= 0), whole(logits, teacher, blocks >= 0))


def test_end_to_end_balances_the_classes_and_regains_old_ones(start):
    trial = start(
        "end_to_end", epochs=6, balance_epochs=30, balance_learning_rate=0.01, exemplars=8
    )
    trial.learn(0, 1)
    found = trial.before("balance", lambda *given: (trial.recall(4), end_to_end.balance(*given)))
    trial.learn(2)
    recall, balancing = found[0]
    assert np.bincount(trial.stream.labels[balancing.positions]).tolist() == [2] * 6
    assert len(balancing.frozen) == 2
    assert trial.recall(4) > recall


def test_bic_fits_two_scalars_on_samples_that_training_never_saw(start):
    trial = start("bic", exemplars=40)
    trial.learn(0)
    trained = trial.before("train", lambda *given: bic.train(*given).positions)
    scores = trial.before("reset_correction", lambda *_: trial.class_scores(trial.stream.inputs))
    stage_one = trial.before("correct", trial.weights)
    stage_two = trial.before("fold_correction", trial.weights)
    trial.learn(1)
    held_out = trial.state.kept.held_out
    assert np.bincount(trial.stream.labels[held_out]).tolist() == [2] * 4
    assert len(trained[0]) == 100 - 8 and not set(held_out) & set(trained[0])
    alpha, beta = stage_two[0].pop("correction")
    assert alpha != 1 and beta != 0
    assert identical(stage_one[0].pop("correction"), np.array([1, 0]))
    assert identical(stage_one[0], stage_two[0])
    after = trial.class_scores(trial.stream.inputs)
    np.testing.assert_array_equal(after[:, :2], scores[0][:, :2])
    np.testing.assert_allclose(after[:, 2:4], alpha * scores[0][:, 2:4] + beta, atol=1e-4)


def test_bic_undoes_a_known_inflation():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4000, 16)).astype(np.float32)
    kernel = rng.normal(size=(16, 7)).astype(np.float32) / 2
    labels = np.argmax((features @ kernel + rng.gumbel(size=(4000, 7)))[:, :4], 1)
    seen, new = np.arange(7) < 4, np.isin(np.arange(7), [2, 3])
    inflated = {"head": {"kernel": np.where(new, 3 * kernel, kernel)}}
    lesson = fit.Lesson(Batch.of(features, labels, 4000), seen, inflated, new, [features])
    slope = jax.jit(jax.grad(lambda c: bic.correction_loss(None, {"correction": c}, {}, lesson)[0]))
    correction = np.array([1, 0], np.float32)
    for _ in range(200):
        correction -= 0.1 * np.asarray(slope(correction))
    assert correction == pytest.approx([1 / 3, 0], abs=0.04)


def test_wa_matches_mean_norms_with_one_factor_and_no_update(start):
    trial = start("wa")
    learner = trial.learn(0)
    found = trial.before("align", lambda *_: (trial.weights()["head"], learner.cost().updates))
    trial.learn(1)
    (before, updates), after = found[0], trial.weights()["head"]["kernel"]
    assert list(before) == ["kernel"] and before["kernel"].min() >= 0
    old, new = np.linalg.norm(before["kernel"], axis=0), np.linalg.norm(after, axis=0)
    assert new[2:4].mean() == pytest.approx(new[:2].mean()) != old[2:4].mean()
    assert new[2] / new[3] == pytest.approx(old[2] / old[3])
    np.testing.assert_array_equal(after[:, :2], before["kernel"][:, :2])
    assert learner.cost().updates == updates
