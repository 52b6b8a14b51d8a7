"""ACM against a plain loop that handles one sample at a time."""

import collections
import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_jax import ACM, Task, check_learner
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners.scaler import Scaler
from ocl_jax.learners.voting import vote

MEMORIES = ["exact", "hnsw", "ivf"]
SMALL = {"ivf_exact_until": 64}


def clusters(count, dim=8, classes=5, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=count)
    features = rng.normal(size=(classes, dim))[labels] + noise * rng.normal(size=(count, dim))
    return features.astype(np.float32), labels


def plain_loop(features, labels, k, shift=0, scale=True, exact_match=True):
    """Predict sample t + shift from the samples before t."""

    def vector(row, known):
        row = row.astype(np.float64)
        if scale and known:
            seen = np.vstack([features[:known], row])
            spread = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0, ddof=1), np.inf)
            row = (row - seen.mean(axis=0)) / spread
        return (row / (np.linalg.norm(row) or 1)).astype(np.float32)

    stored, predictions = np.empty((0, features.shape[1])), []
    for t in range(len(labels) - shift):
        query = features[t + shift]
        similarity = (stored @ vector(query, t)).astype(np.float32)
        nearest = sorted(range(t), key=lambda i: (-similarity[i], -i))[:k]
        votes = collections.Counter(labels[i] for i in nearest).most_common(1)  # first seen wins
        copies = np.flatnonzero((features[:t] == query).all(axis=1)) if exact_match else []
        predictions.append(labels[copies[-1]] if len(copies) else votes[0][0] if votes else -1)
        stored = np.vstack([stored, vector(features[t], t).astype(np.float16)])
    return predictions


@pytest.mark.slow
@given(
    seed=st.integers(0, 1000),
    cuts=st.lists(st.integers(0, 150), max_size=6).map(sorted),
    k=st.sampled_from([1, 2, 5, 16]),
    shift=st.sampled_from([1, 7, 40]),
    scale=st.booleans(),
    exact_match=st.booleans(),
)
def test_exact_memory_equals_the_plain_loop(seed, cuts, k, shift, scale, exact_match):
    features, labels = clusters(150, seed=seed)
    features[100:130] = features[20:50]  # copies, mostly under other labels
    features[:, 3] = 2.5
    settings = {"k": k, "scale": scale, "exact_match": exact_match}
    by_user, by_loop = (ACM(8, memory="exact", metric="cosine", **settings) for _ in range(2))
    stream = ArrayStream(features, labels)
    by_loop.start(Task(range(5), (8,), stream, shift))
    given_back, now, later = [], [], []
    for start, stop in itertools.pairwise([0, *cuts, 150]):
        given_back += list(by_user.predict_then_learn(features[start:stop], labels[start:stop]))
        ahead = stream.read(np.arange(start + shift, min(stop + shift, 150))).unlabelled()
        rankings = by_loop.step(stream.read(np.arange(start, stop)), ahead, shift)
        now += list(rankings[0].classes[:, 0])
        later += list(rankings[1].classes[:, 0])
    assert given_back == now == plain_loop(features, labels, **settings)
    assert later == plain_loop(features, labels, shift=shift, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("memory", MEMORIES)
def test_one_sample_at_a_time_equals_one_call(memory):
    features, labels = clusters(400, dim=16, noise=2)
    batched, single = (ACM(16, memory=memory, index=SMALL) for _ in range(2))
    predictions = []
    for row, label in zip(features, labels, strict=True):
        predictions.append(single.predict(row)[0])
        single.learn(row, label)
    assert predictions == list(batched.predict_then_learn(features, labels))
    assert single.diagnostics() == batched.diagnostics()


@pytest.mark.slow
@pytest.mark.parametrize("memory", MEMORIES)
def test_obeys_the_rules(memory):
    check_learner(lambda: ACM(memory=memory, index=SMALL), samples=200)


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("k", [1, 64, "auto"])
def test_a_learned_sample_keeps_its_latest_label(memory, k):
    features, labels = clusters(600, noise=5)
    features[300:] = 30 * features[300:] + 100  # moves the scaler far
    acm = ACM(8, k=k, memory=memory, index=SMALL)
    acm.learn(features[:300], labels[:300])
    acm.learn(features[:10], labels[:10] + 7)
    acm.learn(features[300:], labels[300:])
    labels[:10] += 7
    assert (acm.predict(features) == labels).all()


def test_auto_k_grows_with_label_noise():
    features, labels = clusters(1500, classes=3, noise=0.3)
    noisy = np.where(np.random.default_rng(1).random(1500) < 0.4, np.roll(labels, 7), labels)
    clean_memory, noisy_memory = ACM(8), ACM(8)
    clean_memory.learn(features, labels)
    auto = (noisy_memory.predict_then_learn(features, noisy) == noisy).mean()
    nearest = (ACM(8, k=1).predict_then_learn(features, noisy) == noisy).mean()
    assert clean_memory.k == 1 and noisy_memory.k >= 8 and auto > nearest + 0.08


@given(st.lists(st.integers(0, 4), max_size=12), st.integers(1, 12))
def test_vote_ranks_by_count_then_nearness(labels, k):
    counts = collections.Counter(labels[:k])
    expected = sorted(dict.fromkeys(labels), key=lambda label: -counts[label])
    row = np.array([labels + [-1] * (12 - len(labels))])
    assert list(vote(row, k, 5).classes[0]) == (expected + [-1] * 5)[:5]
    assert vote(row, k).classes[0, 0] == [*expected, -1][0]


def test_scaler_is_sound_far_from_zero():
    features = (1e4 + np.random.default_rng(0).normal(size=(500, 3))).astype(np.float32)
    _, scaled, _ = Scaler.empty(3).advance(features, features[:0])
    wide = features.astype(np.float64)
    np.testing.assert_allclose(scaled[-1], (wide[-1] - wide.mean(0)) / wide.std(0, ddof=1))
    assert np.isfinite(scaled).all()


@pytest.mark.parametrize("memory", MEMORIES)
def test_padding_never_votes(memory):
    acm = ACM(2, k=4, scale=False, memory=memory, metric="cosine")
    assert acm.predict([1, 0])[0] == -1 and acm.neighbours([1, 0]).ids.shape == (1, 0)
    assert list(acm.predict_then_learn([[1, 0], [0, 1]], ["Åsa", "007"])) == [None, "Åsa"]
    assert list(acm.predict(jnp.array([[1, 0.1], [0.1, 1]]))) == ["Åsa", "007"]
    ids, similarities = acm.neighbours([[3, 4]], k=16)
    assert ids.tolist() == [[1, 0]] and similarities[0] == pytest.approx([0.8, 0.6])


def test_labels_come_back_as_given():
    acm = ACM(4)
    assert list(acm.learn(np.eye(4), [70_000, 2**40, 0, 5])) == [0, 1, 2, 3]
    assert list(acm.predict(np.eye(4) + 0.01)) == [70_000, 2**40, 0, 5]


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        ([[1, 2], [1, np.nan]], [1, 2], "Row 1"),
        ([[1, 2], [1, 1e39]], [1, 2], "Row 1"),
        ([[1, 2, 3]], [1], "width 2"),
        ([["a", "b"]], [1], "real numbers"),
        ([[1, 2], [3]], [1, 2], "real numbers"),
        ([[1, 2]], [1, 2], "shape"),
        ([[1, 2], [3, 4]], [1, "a"], "all strings"),
        ([[1, 2]], ["a"], "all strings"),
        ([[1, 2]], [-1], "below zero"),
        ([[1, 2]], [1.5], "float"),
        ([[1, 2]], [None], "NoneType"),
    ],
)
def test_bad_input_changes_nothing(features, labels, message):
    acm = ACM(2)
    acm.learn([[0, 1]], [0])
    before = repr(acm.state())
    with pytest.raises(ValueError, match=message):
        acm.predict_then_learn(features, labels)
    assert repr(acm.state()) == before


@pytest.mark.parametrize(
    "arguments",
    [{"k": 0}, {"k": "many"}, {"dim": 0}, {"memory": "lsh"}, {"index": {"block": 100}}],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        ACM(**arguments)
