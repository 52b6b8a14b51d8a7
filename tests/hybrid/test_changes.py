"""A change to a large Hybrid updates what it has solved, and gives what solving again would."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocl_jax import Hybrid
from ocl_jax.learners.knn.hybrid import hand_over, kernel, statistics
from ocl_jax.storage import deltas, plain
from tests.helpers import snapshot_of, stored_in

RNG = np.random.default_rng(0)
LABELS = RNG.integers(10, size=1200)
FEATURES = (RNG.normal(size=(10, 160))[LABELS] + 3 * RNG.normal(size=(1200, 160))).astype("f4")


@pytest.mark.parametrize("places", [[0], [299], [255, 255, 17], [256] * 44])
def test_removing_samples_gives_the_inverse_cholesky_factor_of_the_rest(places):
    points = RNG.normal(size=(330, 5)) / 2
    bands, kept = kernel.extended((), points[:300]), list(range(330))
    for place in places:
        bands = kernel.without(bands, place)
        del kept[place]
    bands = kernel.extended(bands, points[300:])
    squares = np.square(points[kept, None] - points[kept]).sum(axis=2)
    expected = np.linalg.inv(np.linalg.cholesky(np.exp(-squares / 2) + 0.01 * np.eye(len(kept))))
    rows = [np.pad(each.rows, ((0, 0), (0, len(kept) - each.rows.shape[1]))) for each in bands]
    np.testing.assert_allclose(np.concatenate(rows), expected, atol=1e-8)


def test_a_writer_and_its_replica_solve_only_what_is_new(tmp_path, monkeypatch):
    writer = Hybrid(160, scale=False, directory=tmp_path)
    writer.learn(FEATURES[:800], LABELS[:800])
    writer.save()
    replica, probes = Hybrid.load(tmp_path, read_only=True), FEATURES[-20:]
    assert (writer.predict_proba(probes) == replica.predict_proba(probes)).all()
    solved, extended = [], kernel.extended
    monkeypatch.setattr(
        kernel, "extended", lambda bands, new: solved.append(len(new)) or extended(bands, new)
    )
    writer.learn(FEATURES[800], 3)
    writer.save()
    assert (tmp_path / "checkpoints/ocl-000002.delta").stat().st_size < 10_000
    writer.forget(0)
    writer.save()
    replica.refresh()
    found = [each.predict_proba(probes) for each in (writer, replica)]
    assert solved == [1, 1] and FEATURES[0].tobytes() not in stored_in(tmp_path)
    np.testing.assert_allclose(found, [Hybrid.load(tmp_path).predict_proba(probes)] * 2, atol=1e-3)

    # The centre outlasts the sample, but is too coarse to give it back.
    centre = snapshot_of(writer).state.ranker.model.solution.transform.centre
    assert np.array_equal(centre, np.round(centre * 4) / 4)


def test_a_discriminant_refits_its_metric_when_it_erases(tmp_path):
    hybrid = Hybrid(12, directory=tmp_path)
    hybrid.learn(FEATURES[:1024, :12], LABELS[:1024])
    before = snapshot_of(hybrid).state.ranker.model.metric
    hybrid.forget(100)
    assert snapshot_of(hybrid).state.ranker.model.metric is before
    hybrid.save()
    stored = snapshot_of(Hybrid.load(tmp_path))
    moments = statistics.second_moments(stored.log, stored.log.living(0))
    expected = statistics.Metric.fit(moments, stored.state.ranker.model.sums)
    np.testing.assert_allclose(
        stored.state.ranker.model.metric.precisions, expected.precisions, 1e-5
    )
    assert not np.allclose(before.precisions, expected.precisions, 1e-5)


@pytest.mark.parametrize("change", ["none", "forget", "relabel"])
def test_working_ahead_for_the_hand_over_changes_no_result(tmp_path, monkeypatch, change):
    monkeypatch.setattr(hand_over, "_LARGEST_RIDGE", 1024)
    monkeypatch.setattr(hand_over, "_WIDEST_QUICK", 100)

    def taught():
        hybrid = Hybrid(160, shift=5)
        hybrid.learn(FEATURES[:900], LABELS[:900])
        hybrid.forget([3] if change == "forget" else [])
        hybrid.store.relabel([3] if change == "relabel" else [], 9)
        hybrid.learn(FEATURES[900:1160], LABELS[900:1160])
        assert "discriminant" in snapshot_of(hybrid).state.ranker.model.prior
        return hybrid.predict_proba(FEATURES[1160:])

    ahead = taught()
    monkeypatch.setattr(hand_over, "kept_going", lambda *arguments: None)
    assert np.array_equal(ahead, taught())
    monkeypatch.setattr(hand_over, "_WIDEST_QUICK", 512)
    at_once = taught()
    assert (ahead.argmax(axis=1) == at_once.argmax(axis=1)).mean() >= 0.95


ROWS = st.lists(st.integers(0, 2), max_size=4).map(lambda rows: np.array([rows, rows]).T)
STATES = st.recursive(
    st.none() | st.integers(0, 2) | ROWS,
    lambda inner: st.dictionaries(st.sampled_from("ab"), inner),
)


@given(st.lists(st.fixed_dictionaries({"rows": ROWS, "any": STATES}), min_size=2, max_size=6))
def test_deltas_lead_to_the_last_state(states):
    changes = [deltas.between(*pair) for pair in itertools.pairwise(states)]
    stored = [plain.unflatten(plain.flatten(each)) for each in changes if each]
    np.testing.assert_equal(deltas.applied(states[0], stored), states[-1])
