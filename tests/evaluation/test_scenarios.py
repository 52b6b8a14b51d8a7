"""Late, sparse and wrong labels: against River, a plain loop, and a learner that spies."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import ocl_jax
from ocl_jax import InputError
from ocl_jax.config import complete
from ocl_jax.features.embedder import Embedder
from ocl_jax.runs import export
from ocl_jax.runs.results import Results
from ocl_jax.runs.run import run_method
from tests.evaluation.test_rules import Means

RNG = np.random.default_rng(0)
LABELS = np.repeat(RNG.integers(4, size=80), 2)
FEATURES = np.float32(RNG.normal(size=(4, 20))[LABELS] + 2 * RNG.normal(size=(160, 20)))
SPLIT = np.repeat(["pretrain", "train", "test"], [30, 100, 30])
DATA = {"features": FEATURES, "labels": LABELS, "split": SPLIT}
X, Y = FEATURES[30:130], LABELS[30:130]
ALL = {"delay": 7, "label_share": 0.6, "label_noise": 0.25}


def run(workdir, learner=None, **config):
    config = {"data": DATA, "workdir": workdir, "embedder.kind": "none"} | config
    run_method(complete(config), learner)
    return Results(workdir)


@pytest.mark.needs("river")
@pytest.mark.parametrize("delay", [1, 2, 40])
def test_delayed_accuracy_is_that_of_rivers_progressive_validation(tmp_path, delay):
    from river import base, evaluate, metrics

    class InRiver(base.Classifier):
        _multiclass = True

        def __init__(self):
            self.acm = ocl_jax.ACM(20, scale=False)

        def learn_one(self, x, y):
            self.acm.learn(x["x"], y)

        def predict_one(self, x):
            return self.acm.predict(x["x"])[0] if len(self.acm) else -1  # River would skip None

    stream = [({"x": x}, int(y)) for x, y in zip(X, Y, strict=True)]
    expected = evaluate.progressive_val_score(stream, InRiver(), metrics.Accuracy(), delay=delay)
    assert run(tmp_path, delay=delay).summary["online_accuracy"] == pytest.approx(expected.get())


class Spy(Means):
    """Notes what it learns, and tries at each prediction to read the next label."""

    def start(self, task):
        super().start(task)
        self.learned = []

    def observe(self, block):
        assert block.positions.tolist() == list(range(len(self.learned), block.positions[-1] + 1))
        super().observe(block)
        self.learned += zip(map(place_of, block.inputs), block.labels.tolist(), strict=True)

    def score(self, block, horizon):
        assert (block.labels == -1).all()
        stream, count = self.task.stream, len(self.learned)
        past = stream.read(np.arange(count)) if count else block[:0]
        assert past.labels.tolist() == [label for _, label in self.learned]
        if count < len(stream.labels):
            for peek in (stream.read, stream.labels.__getitem__):
                with pytest.raises(InputError, match="revealed"):
                    peek(np.array([count]))
        return super().score(block, horizon)


def place_of(row):
    return int(np.argmax(X[:, 0] == row[0]))


@pytest.mark.slow
@settings(max_examples=16)
@given(
    delay=st.sampled_from([0, 2, 35]),
    share=st.sampled_from([1.0, 0.8, 0.2]),
    noise=st.sampled_from([0.0, 0.5]),
    shift=st.sampled_from([0, 3]),
    batch=st.sampled_from([1, 8]),
)
def test_a_learner_knows_just_the_labels_that_have_arrived(delay, share, noise, shift, batch):
    spy, scenario = Spy(), {"delay": delay, "label_share": share, "label_noise": noise}
    spy.label_lag = batch
    with tempfile.TemporaryDirectory() as folder:
        results = run(folder, spy, shift=shift, **scenario)
    places, labels = np.array(spy.learned).T
    assert len(places) == 100 * share and (np.diff(places) > 0).all()
    assert np.sum(labels != Y[places]) == noise * len(places)
    assert results.records["label"].tolist() == Y.tolist()
    for t in range(100):
        known = np.sum(places + max(delay, 1) <= t) // batch * batch
        sums = np.eye(4)[labels[:known]].T @ X[places[:known]]
        for column, target in [("prediction", t), ("ahead", t + shift)][
            : 1 + (0 < shift < 100 - t)
        ]:
            scores = np.where(sums.any(axis=1), sums @ X[target], -np.inf)
            assert results.records[column][t] == (scores.argmax() if known else -1)


@pytest.mark.parametrize("method", ["acm", "hybrid"])
def test_no_hidden_label_changes_a_prediction_or_the_embedder(tmp_path, method, monkeypatch):
    fitted = []

    def fit(read, labels, **arguments):
        fitted.append((read(np.arange(len(labels))).tolist(), labels.tolist()))
        return Embedder(20)

    monkeypatch.setattr("ocl_jax.runs.inputs.fit_embedder", fit)
    copies = FEATURES[np.arange(160) % 45]  # so that the exact-match table could tell
    config = {"method": method, "embedder.kind": "mlp", "label_share": 0.5, "label_noise": 0.2}
    first = run(tmp_path / "a", data=DATA | {"features": copies}, **config)
    shown = [row in fitted[0][0] for row in copies[:30].tolist()]
    assert sum(shown) == 15
    truth = [LABELS[copies.tolist().index(row)] for row in fitted[0][0]]
    assert np.sum(np.array(fitted[0][1]) != truth) == 3
    hidden = np.r_[~np.array(shown), first.arrivals.given == -1, np.zeros(30, bool)]
    changed = {"features": copies, "labels": np.where(hidden, (LABELS + 1) % 4, LABELS)}
    second = run(tmp_path / "b", data=DATA | changed, **config)
    assert fitted[0] == fitted[1] and first.resolved == second.resolved
    for column in ("prediction", "ahead"):
        assert first.records[column].tolist() == second.records[column].tolist()
    assert first.test.tobytes() == second.test.tobytes()


def test_a_copy_is_not_matched_before_its_label_arrives(tmp_path):
    data = np.repeat(np.eye(40), 2, axis=0), np.repeat(np.arange(40), 2)
    assert run(tmp_path / "a", data=data, delay=1).summary["online_accuracy"] == 0.5
    assert run(tmp_path / "b", data=data, delay=2).summary["online_accuracy"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {"method": "acm", "capacity": 20, "dataset.order": "si_blurry", "shift": 2} | ALL,
        {"method": "ncm", "delay": 9},
        {"method": "er", "network.widths": "8", "replay.batch_size": 8, "dataset.order": "tasks"}
        | ALL,
    ],
    ids=lambda config: config["method"],
)
def test_scenarios_combine_and_resume_exactly(tmp_path, config):
    config = config | {"steps": 2, "probe.updates": 2}
    whole = run(tmp_path / "whole", **config)
    for limit in (5, 61, 0):
        parts = run(tmp_path / "parts", limit=limit, **config)
    assert list(export.stream_rows(parts)) == list(export.stream_rows(whole))
    assert parts.test.tobytes() == whole.test.tobytes()
    assert [each | {"seconds": 0} for each in parts.lines] == [
        each | {"seconds": 0} for each in whole.lines
    ]
    with pytest.raises(InputError, match="delay was"):
        run(tmp_path / "parts", **config | {"delay": 3})


@pytest.mark.parametrize("scenario", [{"delay": 3}, {"label_noise": 0.3}, ALL])
def test_the_blind_baseline_has_the_same_labels(tmp_path, scenario):
    summary = run(tmp_path, method="blind", **scenario).summary
    assert summary["online_accuracy"] == summary["blind_accuracy"]
    assert summary["near_future_accuracy"] == summary["blind_near_future_accuracy"]


def test_a_memorys_ids_and_paths_are_those_of_the_labelled_photos(tmp_path):
    for row in range(40):
        Image.fromarray(np.uint8(128 + 9 * X[row].reshape(4, 5))).save(tmp_path / f"{row}.png")
    lines = "".join(f"{row}.png,{label},train\n" for row, label in enumerate(Y[:40]))
    (tmp_path / "photos.csv").write_text("path,label,split\n" + lines)
    config = {"data": tmp_path / "photos.csv", "backbone": "pixels", "resolution": 4} | ALL
    for limit, count in ((20, 14), (0, 40)):
        results = run(tmp_path / "w", limit=limit, **config)
        head, *rows = export.stream_rows(results)
        assert head[4:] == ["id", "path", "given_label"]
        learned = [row for row in rows[:count] if row[6] is not None]
        assert [row for row in rows if row[4] is not None] == learned
        assert [row[4:6] for row in learned] == [[i, f"{r[0]}.png"] for i, r in enumerate(learned)]
    assert len(ocl_jax.ACM.load(tmp_path / "w", read_only=True)) == len(learned) == 24
    mistakes = json.loads(Path(results.workdir.mistakes).read_text())["mistakes"]
    assert mistakes
    for mistake in mistakes:
        assert mistake["prediction"] == rows[mistake["position"]][2] != mistake["label"]
        for neighbour in mistake["neighbours"]:
            assert neighbour["position"] + 7 <= mistake["position"]
            assert neighbour["label"] == rows[neighbour["position"]][6]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"delay": -1}, "0 or more"),
        ({"label_share": 0.0}, "above 0"),
        ({"label_share": 0.001}, "leaves no label"),
        ({"label_noise": float("nan")}, "from 0 to 1"),
        ({"delay": 5, "protocol": "incremental"}, "online protocol"),
        ({"label_noise": 0.1, "remember": "all"}, "withhold"),
        ({"dataset.order": "tasks"}, "4 classes"),
        ({"dataset.order": "tasks", "steps": 3, "dataset.first_step": 3}, "first_step is 3"),
        ({"dataset.order": "class_incremental", "dataset.first_step": 3}, "needs steps"),
        ({"eviction": "youngest"}, "one of"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, config, words):
    with pytest.raises(InputError, match=words):
        run(tmp_path / "w", **config)
    assert not (tmp_path / "w").exists()
