"""SIGTERM to one of two real processes on loopback, in each phase. See stop_driver.py."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.remote.conftest import bucket, cli, server  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.needs("faiss")]

RUN = (
    "run --data=digits --backbone=pixels --resolution=8 --shift=3 --limit=200 --k=3 "
    "--config.embedder.kind=pca --config.embedder.width=16 --config.probe.points=0"
)


def launches(*arguments):
    command = [sys.executable, Path(__file__).with_name("stop_driver.py"), *arguments]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, start_new_session=True
    ) as driver:
        try:
            return [json.loads(line) for line in driver.communicate(timeout=400)[0].splitlines()]
        except subprocess.TimeoutExpired:
            os.killpg(driver.pid, signal.SIGKILL)
            raise


# With a URL each host has a disk of its own.
@pytest.mark.parametrize(
    ("signalled", "memory", "is_remote"), [("0", "exact", False), ("1", "ivf", True)]
)
def test_both_hosts_stop_in_every_phase_and_lose_nothing(bucket, cli, signalled, memory, is_remote):  # noqa: F811
    run, place = f"{RUN} --memory={memory}", bucket.url if is_remote else "."
    job = f"{run} --workdir={place}/job --cache_dir={place}/cache"
    *stopped, finished = launches(signalled, *job.split())

    assert [each["statuses"] for each in stopped] == [[143, 143]] * 8
    assert not any(each["waited"] for each in stopped)
    saved = {each["phase"]: each["checkpoint"] for each in stopped}
    assert saved["embedder"] is None and saved["stream"] == saved["restore"] < saved["test"]
    assert finished["statuses"] == [0, 0]
    cli(f"{run} --workdir=one --cache_dir=own")
    assert cli(f"export --workdir={place}/job").rows == cli("export --workdir=one").rows
