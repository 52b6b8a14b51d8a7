"""Streams of tasks, and the figures across them against values worked out by hand."""

import numpy as np
import pytest

import ocl_jax
from ocl_jax import InputError, Ranking
from ocl_jax.config import complete
from ocl_jax.runs import plan
from tests.evaluation.test_rules import Means
from tests.evaluation.test_scenarios import DATA, FEATURES, LABELS, run

TEN = np.zeros((1000, 1)), np.arange(1000) % 10


def tasks_of(steps=5, **options):
    config = complete({"data": TEN, "steps": steps, "dataset": options})
    dataset = plan.load_dataset(config)
    train = dataset.splits["train"]
    assert sorted(train) == list(range(1000))
    return np.split(dataset.labels[train], plan.tasks(config, dataset, train, train).ends[:-1])


def test_split_tasks_shuffle_their_classes_together():
    tasks = tasks_of(order="tasks", class_order="0,1,2,3,4,5,6,7,8,9")
    assert [set(task) for task in tasks] == [{n, n + 1} for n in range(0, 10, 2)]
    assert all(np.count_nonzero(np.diff(task)) > 70 for task in tasks)
    assert [len(set(task)) for task in tasks_of(3, order="tasks", first_step=5)] == [5, 3, 2]


@pytest.mark.parametrize("seed", range(3))
def test_si_blurry_keeps_its_two_shares(seed):
    tasks = tasks_of(order="si_blurry", disjoint_share=0.3, blurry_share=0.4, order_seed=seed)
    counts = np.array([np.bincount(task, minlength=10) for task in tasks])
    assert len(tasks) == 5 and len(set(map(len, tasks))) > 1
    assert np.sum(counts.max(axis=0) == 100) == 3
    # Of the 280 samples that are dealt anew, those stay that draw their own task.
    assert 100 < 1000 - counts.max(axis=0).sum() <= 280
    assert sum(len(set(task)) for task in tasks_of(order="si_blurry", blurry_share=0.0)) == 10


class Scripted(Means):
    """After n samples it gets right RIGHT[n][c] of the four test samples of class c."""

    RIGHT = (
        *((0, 0, 0), (2, 0, 0), (3, 0, 0)),
        *((1, 2, 0), (4, 4, 0)),
        *((0, 3, 1), (2, 2, 4)),
    )

    def observe(self, block):
        self.count += len(block)

    def start(self, task):
        super().start(task)
        self.count = 0

    def score(self, block, horizon):
        label, number = block.inputs.T.astype(int)
        guesses = np.where(number < np.array(self.RIGHT[self.count])[label], label, -1)
        return Ranking(guesses[:, None], np.ones((len(block), 1)))


def scripted(workdir, **config):
    labels = np.r_[np.repeat(range(3), 2), np.repeat(range(3), 4)]
    features = np.column_stack([labels, np.r_[np.zeros(6), np.tile(range(4), 3)]])
    data = {"features": features, "labels": labels, "split": ["train"] * 6 + ["test"] * 12}
    dataset = {"order": "tasks", "class_order": "0,1,2"}
    return run(workdir, Scripted(), data=data, steps=3, dataset=dataset, **config).summary


def test_each_figure_equals_its_value_by_hand(tmp_path):
    found = scripted(tmp_path)
    assert found["accuracy_matrix"] == [[0.75, 0, 0], [1, 1, 0], [0.5, 0.5, 1]]
    assert found["dips"] == [1 - 1 / 4, 4 / 8 - 3 / 8] and found["task_ends"] == [2, 4, 6]
    by_hand = {
        "forgetting": ((1 - 0.5) + (1 - 0.5)) / 2,
        "backward_transfer": ((0.5 - 0.75) + (0.5 - 1)) / 2,
        "minimum_accuracy": (0 + 0.5) / 2,
        "worst_case_accuracy": (0 + 0.5 + 1) / 3,
        "stability_gap": (3 / 4 + 1 / 8) / 2,
        # The first probe comes after two samples, and stands for both.
        "anytime_accuracy": (2 * 3 / 4 + 3 / 8 + 1 + 4 / 12 + 8 / 12) / 6,
    }
    assert {key: found[key] for key in by_hand} == pytest.approx(by_hand)


def test_a_limit_a_delay_or_steps_give_the_same_rows(tmp_path):
    whole = scripted(tmp_path / "whole")
    assert scripted(tmp_path / "limit", limit=5)["accuracy_matrix"] == [[0.75, 0], [1, 1]]
    late = scripted(tmp_path / "late", delay=2)
    assert late["accuracy_matrix"] == whole["accuracy_matrix"] and late["dips"][0] == 3 / 4
    steps = scripted(tmp_path / "steps", protocol="incremental")
    assert steps["accuracy_matrix"] == [[0.75, None, None], [1, 1, None], [0.5, 0.5, 1]]
    assert all(steps[key] == whole[key] for key in ("forgetting", "backward_transfer"))


def probed(results):
    return [line["position"] for line in results.lines if line["probe_accuracy"] is not None]


def test_a_probe_follows_each_update_after_a_boundary(tmp_path):
    learner, config = Means(), {"dataset.order": "tasks", "steps": 2, "probe.points": 1}
    learner.label_lag = 4
    results = run(tmp_path, learner, **config, **{"probe.updates": 3})
    first, last = results.summary["task_ends"]
    assert learner.task.boundaries == (first, last) and last == 130  # with the pretrain rows
    assert probed(results)[:4] == [first, *(first // 4 * 4 + 4 * n for n in (1, 2, 3))]


@pytest.mark.parametrize(("points", "count"), [(32, 4), (50, 50), (1400, 100)])
def test_many_points_are_all_probed(tmp_path, points, count):
    assert len(probed(run(tmp_path, Means(), **{"probe.points": points}))) == count


def test_the_datas_own_tasks_are_the_steps(tmp_path):
    domains = np.r_[np.zeros(60), np.ones(70), np.arange(30) % 2].astype(int)
    config = {"data": DATA | {"task": domains}, "method": "blind"}
    assert run(tmp_path / "online", **config).summary["task_ends"] == [30, 100]
    assert run(tmp_path / "iid", **config, **{"dataset.order": "iid"}).summary["task_ends"] is None
    config |= {"method": "acm", "protocol": "incremental", "dataset.order": "time"}
    found, acm = run(tmp_path / "steps", **config).summary, ocl_jax.ACM(20, scale=False)
    acm.learn(FEATURES[:130], LABELS[:130])
    hits = acm.predict(FEATURES[130:]) == LABELS[130:]
    assert found["task_ends"] == [60, 130]
    assert found["accuracy_matrix"][-1] == [hits[::2].mean(), hits[1::2].mean()]

    config["data"] = DATA | {"task": np.arange(160) % 2}
    with pytest.raises(InputError, match="mixed"):
        run(tmp_path / "mixed", **config)
    config["dataset.order"] = "tasks"
    assert run(tmp_path / "grouped", **config).summary["task_ends"] == [65, 130]
    with pytest.raises(InputError, match="no class in common"):
        run(tmp_path / "icarl", **config | {"method": "icarl"})


def test_only_an_order_that_was_not_given_becomes_class_by_class():
    config = ocl_jax.default_config()
    config.protocol = "incremental"
    assert complete(config).dataset.order == "class_incremental"
    config.dataset.order = "time"
    assert complete(complete(config)).dataset.order == "time"
