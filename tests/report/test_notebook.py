"""A researcher's own learners, run and compared from Python on a synthetic stream."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ocl_jax
from ocl_jax.cli.main import main
from ocl_jax.report import drawing
from ocl_jax.runs.results import Results

DATA = "synthetic:120:4"
MINE = """
import jax, numpy as np, optax
from ocl_jax import Cost, Learner, Ranking

class Means(Learner):
    def start(self, task):
        self.means = np.zeros((len(task.classes), *task.input_shape))
    def observe(self, block):
        np.add.at(self.means, block.labels, block.inputs)
        self.length = float(np.linalg.norm(block.inputs[-1]))
    def score(self, block, horizon):
        return Ranking.of(block.inputs @ self.means.T, self.means.any(axis=1))
    def state(self):
        return {"means": self.means}
    def restore(self, state):
        self.means = state["means"]
    def cost(self):
        return Cost(parameters=self.means.size, memory_bytes=self.means.nbytes)
    def diagnostics(self):
        return {"length": self.length}

class Scaled(Means):
    wants_scaler = True

class Fading(Means):
    def __init__(self, rate=0.5):
        self.rate = rate
    def observe(self, block):
        self.means *= 1 - self.rate
        super().observe(block)

class Adam(Means):
    optimiser = optax.adam(0.1)
    def start(self, task):
        super().start(task)
        self.extras = self.optimiser.init(self.means), jax.random.key(task.seed), {}
    def observe(self, block):
        (moments, key, counts), label = self.extras, int(block.labels[0])
        key, noise = jax.random.split(key)
        counts[label] = counts.get(label, 0) + 1
        gradient = np.zeros_like(self.means)
        gradient[label] = -block.inputs[0] / counts[label] + float(jax.random.normal(noise))
        step, moments = self.optimiser.update(jax.numpy.asarray(gradient), moments)
        self.means, self.extras = self.means + np.asarray(step), (moments, key, counts)
        self.length = float(np.abs(self.means).sum())
    def state(self):
        return {"means": self.means, "extras": self.extras}
    def restore(self, state):
        self.means, self.extras = state["means"], state["extras"]
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(drawing, "render", lambda chart: {"png": b""})
    Path("mine.py").write_text(MINE)
    yield __import__("mine")
    sys.modules.pop("mine", None)


def run(workdir, learner=None, **more):
    return ocl_jax.run({"data": DATA, "workdir": workdir, **more}, learner)


def compare(options=(), data=DATA, **grid):
    config = {"data": data, "workdir": "w", "compare": grid, "options": dict(options)}
    return pd.DataFrame(ocl_jax.compare(config))


def report_rows(*workdirs):
    assert main(["report", *workdirs, "--out=out"]) == 0
    with open("out/report.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_dir_lists_the_interface_without_importing_jax():
    script = "import ocl_jax as o, sys; print(dir(o) == sorted(o.__all__), 'jax' in sys.modules)"
    root = Path(ocl_jax.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root) == b"True False\n"
    assert all(getattr(ocl_jax, name).__doc__ for name in ocl_jax.__all__)


def test_compare_and_load_results_give_one_flat_record_a_run(mine):
    sweep = {"blind.window": np.array([1, 8])}
    frame = compare(methods=["blind", "mine:Means"], seeds=[3], sweep=sweep)
    assert frame["method"].tolist() == ["blind", "mine:Means", "blind"]
    assert frame["seed"].tolist() == [3, 3, 3]
    np.testing.assert_array_equal(frame["config.blind.window"], [1, np.nan, 8])
    assert frame["online_accuracy"][1] == run("alone", mine.Means())["online_accuracy"]
    del sys.modules["mine"]
    loaded = pd.DataFrame(ocl_jax.load_results(Path("w"))).set_index("workdir")
    pd.testing.assert_frame_equal(loaded, frame.set_index("workdir"), check_like=True)
    assert len(report_rows("w")) == 3 and "mine" not in sys.modules


def test_compare_raises_a_failure_after_running_the_rest():
    with pytest.raises(ocl_jax.InputError, match="Cannot load the method 'mine:Absent'"):
        compare(methods="mine:Absent,blind")
    assert [record["method"] for record in ocl_jax.load_results("w")] == ["blind"]
    assert Path("w/report.html").exists()


def test_options_reach_only_the_methods_that_take_them():
    methods = "mine:Means,mine:Fading,blind"
    frame = compare({"rate": 0.1}, methods=methods, sweep={"options.rate": "0,0.9"})
    assert frame["method"].tolist() == [*methods.split(","), "mine:Fading"]
    accuracy = frame["online_accuracy"]
    assert accuracy[0] == accuracy[1] != accuracy[3]
    with pytest.raises(ocl_jax.InputError, match=r"options\.rat is not an argument"):
        compare({"rat": 0.1}, methods=methods)
    with pytest.raises(ocl_jax.InputError, match="unexpected keyword argument 'rate'"):
        run("alone", method="mine:Means", options={"rate": 0.1})


def test_the_scaler_reaches_and_labels_only_learners_that_ask_for_it():
    data = np.random.default_rng(0).normal(5, size=(60, 4)), np.arange(60) % 3
    frame = compare(data=data, methods="mine:Scaled,mine:Means", sweep={"scale": [True, False]})
    assert np.isclose(frame["learner.length"], 1).tolist() == [True, False, False]
    assert {(row["method"], row["scale"]) for row in report_rows("w")} == {
        ("mine:Scaled", "True"),
        ("mine:Scaled", "False"),
        ("mine:Means", ""),
    }


def test_optax_state_keys_and_integer_keys_resume_to_the_unbroken_run(mine):
    run("broken", mine.Adam(), limit=64)
    resumed, whole = run("broken", mine.Adam()), run("whole", mine.Adam())
    assert resumed["learner"] == whole["learner"] and resumed["samples"] == 120


@pytest.mark.parametrize("protocol", ["online", "incremental"])
def test_an_unreported_cost_is_unknown(mine, protocol, capsys):
    summary = run("w", mine.Means(), protocol=protocol, steps=2, dataset={"split": "paper"})
    assert summary["retention_top5"] and summary["cost"]["parameters"] > 0
    assert summary["cost"]["updates"] is summary["cost"]["flops"] is summary["netscore"] is None
    (row,) = report_rows("w")
    assert row["updates"] == row["flops"] == row["netscore"] == ""
    assert capsys.readouterr().out.count("unknown") == 5  # two in each table, and the note


def test_only_runs_that_differ_in_seed_alone_are_averaged(mine):
    for seed, rate in enumerate([0.0, 0.0, 0.9]):
        run(f"objects/{seed}", mine.Fading(rate), seed=seed)
        run(f"named/{seed}", method="mine:Fading", options={"rate": rate}, seed=seed)
    for folder in ("objects", "named"):
        rows = report_rows(folder)
        assert {row["options.rate"]: row["runs"] for row in rows} == {"0.0": "2", "0.9": "1"}
    assert [row["runs"] for row in report_rows("objects/0", "named/0")] == ["1", "1"]


def test_runs_on_different_arrays_are_not_averaged():
    rng = np.random.default_rng(0)
    first, second = ((rng.normal(size=(60, 4)), rng.integers(3, size=60)) for _ in range(2))
    run("w/0", data=first, method="blind")
    run("w/1", data={"features": first[0], "labels": first[1]}, method="blind", seed=1)
    config = ocl_jax.default_config()
    config.data, config.workdir, config.method, config.seed = second, "w/2", "blind", 2
    ocl_jax.run(config)
    assert sorted(row["runs"] for row in report_rows("w")) == ["1", "2"]


def test_a_line_break_in_a_label_stays_in_its_cell(capsys):
    names = ["a\rb", "c\nd", "e\r\n", 'f,"g"']
    labels = np.array(names)[np.arange(40) % 4]
    np.savez("data.npz", features=np.eye(4)[np.arange(40) % 4], labels=labels)
    run("w", data="data.npz", method="blind")
    capsys.readouterr()
    assert main(["export", "--workdir=w"]) == 0
    Path("export.csv").write_bytes(capsys.readouterr().out.encode())
    known = Results("w").classes
    assert "a\rb" in known
    for name, count in (("export.csv", 40), ("w/report_classes.csv", 4)):
        with open(name, newline="") as file:
            rows = list(csv.DictReader(file))
        assert len(rows) == count and {row["label"] for row in rows} == set(known)
