"""Two real processes on loopback, and eight simulated devices, against one of each."""

import csv
import io
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from ocl_jax.cli.main import main
from ocl_jax.models.adapters import Adapter
from tests.adaptation.conftest import vit  # noqa: F401

pytestmark = pytest.mark.slow

DATA = "--data=digits --backbone=grey_pixels --resolution=8 --limit=400 --shift=3"
RUNS = {
    "acm": f"run {DATA} --memory=exact --k=3",
    "er": f"run {DATA} --method=er --config.network.widths=16 --config.replay.batch_size=32",
}
# Reports have their own tests. A lost host is noticed sooner than in real jobs.
SCRIPT = """
import sys
from ocl_jax.cli import launch
from ocl_jax.cli.main import main
from ocl_jax.report import page
launch._HEARTBEAT_SECONDS = 10
page.write_report = lambda *arguments: None
sys.exit(main())
"""


@pytest.fixture
def launch(tmp_path):
    started = []

    def start(line, hosts=1, devices=1):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        for host in range(hosts):
            flags = f"--hosts={hosts} --coordinator={address} --host_id={host}" if hosts > 1 else ""
            command = [sys.executable, "-c", SCRIPT, *line.split(), *flags.split()]
            with (tmp_path / f"log{len(started)}").open("w") as log:
                started.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        return started[-hosts:]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def finish(tmp_path):
    def wait(processes):
        statuses = [process.wait(timeout=300) for process in processes]
        assert not any(statuses), "\n".join(path.read_text() for path in tmp_path.glob("log*"))

    return wait


@pytest.fixture
def predictions(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ocl_jax.report.page.write_report", lambda *arguments: None)

    def export(workdir):
        capsys.readouterr()
        assert main(["export", f"--workdir={workdir}"]) == 0
        return np.array(list(csv.reader(io.StringIO(capsys.readouterr().out))))

    return export


@pytest.mark.parametrize("method", RUNS)
def test_a_job_that_loses_a_host_resumes_on_any_layout(
    launch, finish, predictions, tmp_path, method
):
    assert main(f"{RUNS[method]} --workdir=one --cache_dir=own".split()) == 0
    job = f"{RUNS[method]} --workdir=job --cache_dir=shared --config.checkpoint.every_seconds=0"
    first, second = launch(job, hosts=2)
    while not (tmp_path / "job/checkpoints/ocl-000003").exists():
        assert first.poll() is None, (tmp_path / "log0").read_text()
        time.sleep(0.005)
    second.kill()
    assert first.wait(timeout=120) != 0 and not (tmp_path / "job/summary.json").exists()

    def devices():
        return json.loads((tmp_path / "job/summary.json").read_text())["devices"]

    finish(launch(f"{job} --limit=256", hosts=2))
    assert devices() == 2
    finish(launch(f"{job} --limit=352", devices=8))
    assert devices() == 8
    assert main(job.split()) == 0
    assert (predictions("job") == predictions("one")).all()
    lines = [(tmp_path / name / "metrics.jsonl").read_text().count("\n") for name in ("job", "one")]
    assert lines[0] == lines[1]


def test_hosts_and_devices_share_the_extraction(launch, finish, predictions, tmp_path):
    extract = "extract --data=digits --backbone=resnet18 --resolution=32 --split=none --limit=101"
    assert main(f"{extract} --out=one.npz --cache_dir=one".split()) == 0
    finish(launch(f"{extract} --out=job.npz --cache_dir=job", hosts=2, devices=4))
    one, job = np.load("one.npz"), np.load("job.npz")
    np.testing.assert_allclose(job["features"], one["features"], atol=1e-4)
    assert (job["labels"] == one["labels"]).all()
    assert sorted(path.stem.split("-")[1] for path in tmp_path.glob("job/*/*.shard")) == [
        "50",
        "51",
    ]


@pytest.mark.usefixtures("vit")
def test_hosts_and_devices_train_the_adapter_that_one_device_does(launch, finish, predictions):
    run = "run --data=digits --backbone=vit --resolution=12 --split=none --limit=100 --k=1"
    run += (
        " --memory=exact --adapt=doubling --config.adaptation.start=64 --config.adaptation.steps=3"
    )
    assert main(f"{run} --workdir=one --cache_dir=one_cache".split()) == 0
    finish(launch(f"{run} --workdir=job --cache_dir=job_cache", hosts=2, devices=2))
    one, job = (
        Adapter.from_bytes(Path(name, "adapter.safetensors").read_bytes())
        for name in ("one", "job")
    )
    for name, tensor in one.tensors.items():
        assert tensor.any() and np.allclose(job.tensors[name], tensor, atol=1e-4), name
    assert (predictions("job") == predictions("one")).all(axis=1).mean() > 0.95
