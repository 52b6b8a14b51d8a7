"""The files that go into a paper, from one comparison on a synthetic stream of tasks."""

import re

import numpy as np
import pytest
from scipy import stats

import ocl_jax
from ocl_jax.report import drawing, layout, paired
from ocl_jax.report.layout import Cell, Table
from ocl_jax.runs import compare
from tests.evaluation.test_scenarios import DATA, run
from tests.report.test_compare import Page, summary, table


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr(drawing, "render", lambda chart: {"png": b""})


def comparison(folder, grid, **config):
    config = {"data": DATA, "embedder.kind": "none", "workdir": folder, "compare": grid} | config
    return ocl_jax.compare(config)


def test_seeds_give_rows_deviations_and_a_paired_test(tmp_path):
    grid = {"methods": "acm,blind", "names": "R&D_1,Blind", "seeds": 3}
    scenario = {"dataset.order": "tasks", "steps": 2, "delay": 4, "label_noise": 0.1}
    comparison(tmp_path, grid, **scenario, **{"probe.updates": 1})
    runs, text = table(tmp_path, "report_runs.csv"), Page(tmp_path).text
    assert [(row["name"], row["seed"]) for row in runs] == [
        (name, seed) for name in ("R&D_1", "Blind") for seed in "012"
    ]
    for row in runs:
        stored = summary(tmp_path / row["workdir"])
        assert float(row["dip_2"]) == stored["stability_gap"] == float(row["stability_gap"])
    ours, blind = np.reshape([float(row["online_accuracy"]) for row in runs], (2, 3))
    assert float(table(tmp_path)[0]["online_accuracy_std"]) == pytest.approx(ours.std(ddof=1))
    assert "2 tasks, labels 4 samples late, 10% of labels wrong" in text and "after task" in text
    markdown, latex = ((tmp_path / f"report_tables.{kind}").read_text() for kind in ("md", "tex"))
    assert f"| 3 seeds | {stats.ttest_rel(ours, blind).pvalue:.3f} |" in markdown
    assert rf"R\&D\_1 & \textbf{{{100 * ours.mean():.1f}}}" in latex
    assert rf"$\pm${100 * ours.std(ddof=1):.1f}}}" in latex


def test_two_seeds_give_a_deviation_and_are_too_few_to_pair(tmp_path):
    comparison(tmp_path, {"methods": "acm,ncm", "seeds": 2, "orders": "iid"})
    ours = [summary(tmp_path / row["workdir"]) for row in table(tmp_path, "report_runs.csv")[:2]]
    deviation = np.std([each["online_accuracy"] for each in ours], ddof=1)
    markdown = (tmp_path / "report_tables.md").read_text()
    assert f"±{100 * deviation:.1f} |" in markdown and "| 20 parts |" in markdown


def test_chosen_columns_make_one_table_which_cannot_hide_skipping(tmp_path):
    grid = {"methods": "ncm,mir", "columns": "netscore,retention,forgetting"}
    fast = {"replay.stream": "fast", "replay.batch_size": 10, "network.widths": "8"}
    comparison(tmp_path, grid, **fast)
    lines = (tmp_path / "report_tables.md").read_text().splitlines()
    heads = [re.findall(r"\w+", line) for line in lines if line.startswith("| method")]
    assert heads == [["method", "NetScore", "retention", "forgetting", "skipped"]]
    assert {row["method"]: row["skipped"] for row in table(tmp_path)} == {"ncm": "0", "mir": "60"}
    with pytest.raises(ocl_jax.InputError, match="--columns is 'retension'"):
        comparison(tmp_path / "typo", grid | {"columns": "retension"})
    assert not (tmp_path / "typo").exists()


def test_what_no_seed_can_change_is_run_once(tmp_path):
    records = comparison(tmp_path, {"methods": "blind,acm", "seeds": 2}, k=1, memory="scan")
    assert [(record["method"], record["seed"]) for record in records] == [("blind", 0), ("acm", 0)]
    markdown = (tmp_path / "report_tables.md").read_text()
    assert "±0.0" not in markdown and "| 20 parts |" in markdown
    assert "| Adaptive Continual Memory |" in markdown
    assert len(comparison(tmp_path, {"methods": "acm", "seeds": 2}, workdir=tmp_path / "b")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("method", compare._SEEDLESS)
def test_a_seedless_method_ignores_its_seed(tmp_path, method):
    first, second = (run(tmp_path / str(seed), method=method, seed=seed) for seed in (0, 1))
    assert first.records.tobytes() == second.records.tobytes()


def test_p_is_that_of_students_test():
    differences = np.random.default_rng(0).normal(0.3, size=9)
    assert paired.p_value(differences) == pytest.approx(stats.ttest_1samp(differences, 0).pvalue)
    assert paired.p_value(np.zeros(3)) == 1


def test_labels_stay_text_in_latex_and_markdown():
    row = [Cell(r"[a]|\input{x}_5%--<b>"), Cell("-1.5", "±0.2", is_best=True)]
    tables = [Table("Title", ["method", "gap"], [row])]
    assert (
        r"{[a]\textbar{}\textbackslash{}input\{x\}\_5\%-{}-\textless{}b\textgreater{}} & "
        r"\textbf{$-$1.5} {\scriptsize $\pm$0.2} \\"
    ) in layout.latex(tables).splitlines()
    assert r"| \[a\]\|\\input{x}\_5%--\<b\> | **-1.5** ±0.2 |" in layout.markdown(tables)
