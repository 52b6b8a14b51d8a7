"""`compare` and `report` as a user runs them, on small synthetic feature files."""

import contextlib
import csv
import html.parser
import io
import json
import shutil
import struct
import sys

import numpy as np
import pytest
from scipy import stats

from ocl_jax.cli.main import main
from ocl_jax.report import drawing

AWKWARD = ["<script>alert(1)</script>", "$x_1$", "=1+1", "苹果", "e", "f", "g"]
BROKEN = """
from ocl_jax.learners.frozen.blind import Blind

class Broken(Blind):
    def step(self, *arguments):
        raise RuntimeError("<b>out of luck</b>")
"""


class Page(html.parser.HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def command(*arguments):
    out, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        status = main([str(argument) for argument in arguments])
    return status, out.getvalue(), errors.getvalue()


def table(folder, name="report.csv"):
    with (folder / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng = np.random.default_rng(0)
    labels = np.repeat(rng.integers(7, size=100), 2)
    features = rng.normal(size=(7, 16))[labels] + 2 * rng.normal(size=(200, 16))
    path = tmp_path_factory.mktemp("data") / "features.npz"
    split = np.where(np.arange(200) % 4 == 3, "test", "train")
    np.savez(path, features=features, labels=np.array(AWKWARD)[labels], split=split)
    return f"--data={path}"


@pytest.fixture
def charts(monkeypatch):
    """Collects the charts instead of drawing them, which is most of a report's time."""
    found = {}
    monkeypatch.setattr(
        drawing, "render", lambda chart: found.update({chart.name: chart}) or {"png": b""}
    )
    return found


@pytest.fixture(scope="module")
def comparison(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    flags = ["compare", data, f"--workdir={folder}", "--methods=acm,blind", "--shift=4"]
    status, out, _ = command(*flags)
    assert status == 0
    return folder, out, flags


@pytest.mark.slow
def test_terminal_csv_and_page_give_the_summaries_figures(comparison):
    folder, out, _ = comparison
    rows, text = table(folder), Page(folder).text
    accuracies = [float(row["online_accuracy"]) for row in rows]
    assert len(rows) == 2 and accuracies == sorted(accuracies, reverse=True)
    for row in rows:
        run = summary(folder / row["method"])
        for key in ("online_accuracy", "near_future_accuracy", "retention", "netscore"):
            assert float(row[key]) == run[key]
        assert int(row["memory_bytes"]) == run["cost"]["memory_bytes"]
        assert row["netscore_clamped"] == "False"
        for shown in (f"{100 * run['online_accuracy']:.1f}", f"{run['netscore']:.2f}"):
            assert shown in out and shown in text


def test_the_blind_method_is_the_blind_baseline(comparison):
    run = summary(comparison[0] / "blind")
    assert run["online_accuracy"] == run["blind_accuracy"]
    assert run["near_future_accuracy"] == run["blind_near_future_accuracy"]


def test_the_page_stands_alone_and_each_figure_is_a_file(comparison):
    folder = comparison[0]
    names = {"online_accuracy", "near_future_accuracy", "retention", "probe_accuracy", "k"}
    names |= {"updates", "compute", "memory", "time", "netscore", "time_per_step"}
    for suffix, signature in (("png", b"\x89PNG"), ("pdf", b"%PDF")):
        files = list((folder / "report_figures").glob(f"*.{suffix}"))
        assert {file.stem for file in files} == names
        assert all(file.read_bytes().startswith(signature) for file in files)
    sources = Page(folder).sources
    assert len(sources) == len(names) and all(source.startswith("data:") for source in sources)


def test_labels_stay_text(comparison):
    page = Page(comparison[0])
    assert "script" not in page.tags and all(label in page.text for label in AWKWARD[:4])
    labels = {row["label"] for row in table(comparison[0], "report_classes.csv")}
    assert labels == {*AWKWARD, "'=1+1"} - {"=1+1"}


def test_a_label_in_a_plot_is_not_mathematics():
    from ocl_jax.report.charts import Chart, Trace

    label = r"_苹果 $\unknown{$"  # as mathematics, this fails to parse
    traces = [Trace(label, 0, np.zeros(1), np.ones(1))]
    for kind in ("marked", "bars"):
        chart = Chart("name", "", "", traces, label, kind=kind, x_names=[label])
        assert drawing.render(chart)["png"].startswith(b"\x89PNG")


def test_the_same_command_again_runs_nothing(comparison, charts, tmp_path):
    folder, out, flags = comparison
    shutil.copytree(folder, copy := tmp_path / "copy")
    before = sorted(copy.glob("*/checkpoints/*"))
    status, again, _ = command(*flags, f"--workdir={copy}")
    assert status == 0 and sorted(copy.glob("*/checkpoints/*")) == before
    assert again.splitlines()[:-1] == out.splitlines()[:-1]


def test_report_takes_runs_or_a_comparison(comparison, charts, tmp_path):
    folder = comparison[0]
    assert command("report", folder, f"--out={tmp_path}")[0] == 0
    assert table(tmp_path) == table(folder)
    assert command("report", folder / "acm", folder / "acm", f"--out={tmp_path}")[0] == 0
    assert [(row["method"], row["runs"]) for row in table(tmp_path)] == [("acm", "1")]
    run, (ours, blind) = summary(folder / "acm"), charts["online_accuracy"].traces
    assert (ours.y[-1], blind.y[-1]) == (run["online_accuracy"], run["blind_accuracy"])
    assert charts["near_future_accuracy"].traces[0].y[-1] == run["near_future_accuracy"]
    assert charts["retention"].traces[0].y[-1] == run["retention"]


def test_a_failing_method_does_not_lose_the_others(data, charts, tmp_path, monkeypatch):
    (tmp_path / "unlucky.py").write_text(BROKEN)
    monkeypatch.syspath_prepend(tmp_path)
    folder, methods = tmp_path / "runs", "--methods=unlucky:Broken,head,blind"
    status, _, errors = command("compare", data, f"--workdir={folder}", methods)
    assert status == 1 and "out of luck" in errors and "head failed" in errors
    assert [row["method"] for row in table(folder)] == ["blind"]
    assert "RuntimeError: <b>out of luck</b>" in Page(folder).text


def test_seeds_and_orders_give_students_interval(data, charts, tmp_path):
    flags = ["--methods=blind", "--seeds=2", "--orders=iid,blurred"]
    assert command("compare", data, f"--workdir={tmp_path}", *flags)[0] == 0
    values = [summary(run)["online_accuracy"] for run in tmp_path.glob("blind*")]
    (row,) = table(tmp_path)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert row["runs"] == "4" and len(set(values)) == 4
    assert float(row["online_accuracy"]) == pytest.approx(np.mean(values))
    assert float(row["online_accuracy_margin"]) == pytest.approx((high - low) / 2)
    assert charts["sweep_dataset_order"].x_names == ["iid", "blurred"]


def test_a_config_file_sweeps_and_overrides(data, charts, tmp_path):
    sweep = {"methods": "blind,ncm", "sweep": {"blind": {"window": [8, 1]}}}
    sweep["overrides"] = {"ncm": {"scale": False}}
    (file := tmp_path / "config.py").write_text(f"def get_config(): return {{'compare': {sweep}}}")
    folder = tmp_path / "runs"
    assert command("compare", data, f"--workdir={folder}", f"--config={file}")[0] == 0
    assert {path.parent.name for path in folder.glob("*/summary.json")} == {
        *("blind-blind.window=1", "blind-blind.window=8", "ncm")
    }
    assert json.loads((folder / "ncm/config.json").read_text())["config"]["scale"] is False
    (trace,) = charts["sweep_blind_window"].traces
    runs = [summary(folder / f"blind-blind.window={window}") for window in (1, 8)]
    assert trace.y.tolist() == [run["online_accuracy"] for run in runs]


def test_the_incremental_protocol_shows_each_step(data, charts, tmp_path):
    flags = ["--methods=ncm", "--protocol=incremental", "--sweep=steps=2,3"]
    status, out, _ = command("compare", data, f"--workdir={tmp_path}", *flags)
    assert status == 0 and "forgetting" in out and "online  " not in out
    row = next(row for row in table(tmp_path) if row["steps"] == "3")
    steps = [step["top1"] for step in summary(tmp_path / "ncm-steps=3")["steps"]]
    assert [float(row[f"step_{number}"]) for number in (1, 2, 3)] == steps
    assert charts["steps"].traces[1].y.tolist() == steps and "sweep_steps" in charts


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--methods=acm,nmc", "Unknown method 'nmc'"),
        ("--seeds=a", "whole numbers"),
        ("--orders=sideways", "sideways"),
        ("--sweep=steps", "key and values"),
        ("--sweep=steps=two", "whole number"),
        ("--sweep=embedder.wide=1,2", "no key 'embedder.wide'"),
        ("--sweep=embedder=1,2", "section"),
        ("--sweep=seed=1,2", "--seeds"),
        ("--data=absent.csv", "absent.csv"),
    ],
)
def test_a_mistake_is_told_before_anything_runs(data, tmp_path, flag, words):
    status, _, errors = command("compare", data, f"--workdir={tmp_path}", flag)
    assert status == 2 and words in errors and errors.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_users_own_file_is_not_overwritten(comparison, data, tmp_path):
    (tmp_path / "report.csv").write_text("mine")
    assert command("compare", data, f"--workdir={tmp_path}")[0] == 2
    assert command("report", comparison[0], f"--out={tmp_path}")[0] == 2
    assert "holds no run" in command("report", tmp_path)[2]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def scalars(file):
    from tensorboardX.proto.event_pb2 import Event

    with file.open("rb") as records:
        while header := records.read(12):
            event = Event.FromString(records.read(struct.unpack("<Q", header[:8])[0] + 4)[:-4])
            yield from (
                (value.tag, event.step, value.simple_value) for value in event.summary.value
            )


@pytest.mark.needs("tensorboardX")
def test_tensorboard_has_each_point_once(data, charts, tmp_path, monkeypatch):
    flags = ["run", data, f"--workdir={tmp_path}", "--method=blind", "--config.tensorboard=true"]
    assert command(*flags, "--limit=64")[0] == command(*flags)[0] == 0
    (file,) = (tmp_path / "tensorboard").iterdir()
    lines = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [point[1:] for point in scalars(file) if point[0] == "online_accuracy"] == [
        (line["position"], pytest.approx(line["online_accuracy"])) for line in lines
    ]
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert "pip install tensorboardX" in command(*flags)[2]
