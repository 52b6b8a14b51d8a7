import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import ocl_jax
from ocl_jax.storage.lock import WriterLock


class LastLabel(ocl_jax.Learner):
    def start(self, task):
        self.last = -1

    def observe(self, block):
        self.last = int(block.labels[-1])

    def score(self, block, horizon):
        return ocl_jax.Ranking(np.full((len(block), 1), self.last), np.ones((len(block), 1)))

    def state(self):
        return {"last": self.last}

    def restore(self, state):
        self.last = state["last"]

    def cost(self):
        return ocl_jax.Cost(memory_bytes=4)


def test_summary_and_export_equal_a_loop_over_the_class(cli, table, summary):
    cli(f"run {table.flags} --workdir=runs/a --shift=7")
    features, labels = table.arrays["features"][100:], table.arrays["labels"][100:]
    acm, now, ahead = ocl_jax.ACM(12, metric="euclidean"), [], [-1] * 7
    for t in range(400):
        now.append(acm.predict(features[t])[0])
        ahead.append(acm.predict(features[t + 7])[0])
        acm.learn(features[t], labels[t])
    rows, found = cli("export --workdir=runs/a").rows, summary("runs/a")
    assert [int(row["prediction"] or -1) for row in rows] == now
    assert [int(row["near_future_prediction"] or -1) for row in rows] == ahead[:400]
    assert found["online_accuracy"] == np.mean(now == labels[:400])
    assert found["near_future_accuracy"] == np.mean(ahead[7:400] == labels[7:400])
    assert found["retention"] == np.mean(acm.predict(features[400:]) == labels[400:])
    assert found["blind_accuracy"] == np.sum(labels[1:400] == labels[:399]) / 400
    expected = balanced_accuracy_score(labels[1:400], now[1:])
    assert found["balanced_accuracy"] == pytest.approx(expected, abs=0.005)
    counts = {key: found["cost"][key] for key in ("parameters", "updates", "memory_bytes")}
    assert found["netscore"] == ocl_jax.netscore(100 * found["retention_top5"], **counts)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["acm", "hybrid"])
def test_raising_the_limit_continues_the_run(cli, table, summary, tmp_path, method):
    run = f"run {table.flags} --method={method}"
    cli(f"{run} --workdir=whole")
    for limit in (1, 133, 133, 0):
        cli(f"{run} --workdir=parts --limit={limit} --config.checkpoint.every_seconds={limit + 50}")
        assert summary("parts")["samples"] == (limit or 400)
    assert cli("export --workdir=parts").out == cli("export --workdir=whole").out

    def lines(name):
        text = (tmp_path / name / "metrics.jsonl").read_text()
        return [json.loads(line) | {"seconds": 0} for line in text.splitlines()]

    assert lines("parts") == lines("whole")
    assert "more than the limit" in cli(f"{run} --workdir=parts --limit=5", status=2).err


def test_a_changed_config_or_changed_data_is_named(cli, table):
    run = f"run {table.flags} --workdir=w"
    cli(f"{run} --limit=50")
    before = cli("export --workdir=w").out
    assert "k was 'auto' and is 3" in cli(f"{run} --k=3", status=2).err
    assert "index.block was 0" in cli(f"{run} --config.index.block=64", status=2).err
    for key, expected in [("features", "train features"), ("labels", "train labels")]:
        changed = table.arrays[key].copy()
        changed[300] = changed[310]
        np.savez("table.npz", **table.arrays | {key: changed})
        assert expected in cli(run, status=2).err
    np.savez("table.npz", **{key: value[:-1] for key, value in table.arrays.items()})
    assert "test rows was 100 and is 99" in cli(run, status=2).err
    np.savez("moved.npz", **table.arrays)
    cli(f"{run} --limit=50 --data=moved.npz --config.slda.period=1")
    assert cli("export --workdir=w").out == before


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--data=absent.csv", "absent.csv"),
        ("--data=nan.npz", "nan.npz"),
        ("--method=acn", "Unknown method 'acn'"),
        ("--method=no_such_module:Learner", "Cannot load"),
        ("--method=json:JSONDecoder", "subclass"),
        ("--memory=lsh", "memory is"),
        ("--k=0", "whole number"),
        ("--limit=ten", "whole number"),
        ("--shift=400", "only 400"),
        ("--config.embeder.kind=pca", "no key"),
        ("--config.embedder.kind=svd", "one of"),
        ("--config=absent.py", "no such config"),
        ("--data=digits --backbone=absent/weights.safetensors", "absent/weights"),
        ("--workdir=table.npz", "is a file"),
    ],
)
def test_a_mistake_gives_one_message_and_writes_nothing(cli, table, tmp_path, flags, expected):
    np.savez("nan.npz", features=np.array([[1, 2], [3, np.nan]]), labels=[0, 1])
    result = cli(f"run {table.flags} --workdir=w {flags}", status=2)
    assert expected in result.err and len(result.err.splitlines()) == 1
    assert not result.out and not (tmp_path / "w").exists()


def test_a_second_writer_and_strangers_files_are_refused(cli, table, tmp_path):
    with WriterLock(tmp_path / "w"):
        assert "another writer" in cli(f"run {table.flags} --workdir=w", status=2).err
    (tmp_path / "w/summary.json").write_text("mine")
    assert "would write over" in cli(f"run {table.flags} --workdir=w", status=2).err
    assert (tmp_path / "w/summary.json").read_text() == "mine"


@pytest.mark.parametrize(
    "name", ["records/stream.bin", "metrics.jsonl", "embedder.npz", "config.json"]
)
def test_damage_is_named(cli, table, tmp_path, name):
    cli(f"run {table.flags} --workdir=w --limit=64")
    path = tmp_path / "w" / name
    path.write_bytes(path.read_bytes()[:-9] + b"123456789")
    assert f"{path} is damaged" in cli(f"run {table.flags} --workdir=w", status=2).err


def test_a_config_file_and_flags_combine(cli, table, tmp_path):
    (tmp_path / "c.py").write_text("def get_config(k): return {'k': int(k), 'limit': 9, 'seed': 4}")
    cli(f"run {table.flags} --workdir=w --config=c.py:3 --limit=40 --config.scale false")
    config = json.loads((tmp_path / "w/config.json").read_text())["config"]
    assert [config[key] for key in ("k", "limit", "seed", "scale")] == [3, 40, 4, False]


def test_run_takes_a_learner_and_writes_a_report(table, tmp_path):
    ocl_jax.check_learner(LastLabel)
    config = ocl_jax.default_config()
    config.data, config.workdir, config.embedder.kind = "table.npz", "w", "pca"
    found = ocl_jax.run(config, LastLabel())
    assert found["online_accuracy"] == found["blind_accuracy"]
    assert "LastLabel" in (tmp_path / "w/report.html").read_text()


def test_incremental_figures_equal_a_loop_over_the_class(cli, table, summary):
    order = "--protocol=incremental --order=class_incremental --class_order=0,1,2,3,4,5,6,7"
    cli(f"run {table.flags} --workdir=w {order} --steps=3 --limit=1")
    assert len(summary("w")["steps"]) == 1
    cli(f"run {table.flags} --workdir=w {order} --steps=3")
    features, labels = table.arrays["features"], table.arrays["labels"]
    acm, groups, matrix, top1 = (
        ocl_jax.ACM(12, metric="euclidean"),
        [range(4), (4, 5), (6, 7)],
        [],
        [],
    )
    for group in groups:
        for label in group:
            acm.learn(features[:500][labels[:500] == label], [label] * sum(labels[:500] == label))
        hits = acm.predict(features[500:]) == labels[500:]
        top1.append(hits[labels[500:] <= max(group)].mean())
        matrix.append([hits[np.isin(labels[500:], each)].mean() for each in groups])
    falls = max(matrix[0][0], matrix[1][0]) - matrix[2][0], matrix[1][1] - matrix[2][1]
    assert [step["top1"] for step in summary("w")["steps"]] == top1
    assert summary("w")["forgetting"] == pytest.approx(np.mean(falls))


def test_offline_has_figures_for_the_last_step_alone(cli, table, summary):
    order = "--protocol=incremental --order=class_incremental --steps=3"
    cli(f"run {table.flags} --workdir=w {order} --method=offline --config.network.widths=8")
    found = summary("w")
    assert [step["top1"] for step in found["steps"]] == [None, None, found["retention"]]
    assert found["average_top1"] is None and found["forgetting"] is None


def test_help_imports_nothing_heavy_and_every_flag_has_help():
    script = """
import sys
from ocl_jax.cli.main import build_parser
commands = build_parser()._subparsers._group_actions[0].choices
assert all(flag.help for command in commands.values() for flag in command._actions)
assert all(command.format_help() for command in commands.values())
print({'jax', 'faiss', 'matplotlib', 'tensorflow_datasets', 'orbax', 'pyarrow'} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_tuning_can_see_the_pretrain_split_alone(cli, table, summary, monkeypatch):
    monkeypatch.setattr("ocl_jax.cli.comparing._show", lambda *arguments: None)
    tune = f"tune {table.flags} --methods=acm --sweep=k=1,64 --config.pretrain_only=true"
    assert "Best for acm: --config.k=1\n" in cli(f"{tune} --workdir=a").out
    table.arrays["features"][100:], table.arrays["labels"][100:] = 0, 0
    np.savez("table.npz", **table.arrays)
    cli(f"{tune} --workdir=b")
    for key in ("samples", "online_accuracy", "retention"):
        assert summary("a/acm-k=1")[key] == summary("b/acm-k=1")[key]
    assert summary("a/acm-k=1")["samples"] == 72
