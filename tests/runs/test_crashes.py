import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("memory", ["exact", "hnsw", "ivf"])
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(cli, summary, memory):
    run = (
        f"run --data=digits --backbone=pixels --resolution=8 --memory={memory} --shift=3 "
        "--limit=800 --config.embedder.kind=mlp --config.embedder.width=16 "
        "--config.index.ivf_exact_until=128"
    )
    cli(f"{run} --workdir=unbroken --cache_dir=other")
    driver = [sys.executable, Path(__file__).with_name("crash_driver.py"), memory]
    broken = f"{run} --workdir=broken --config.checkpoint.every_seconds=0".split()
    done = subprocess.run([*driver, *broken], capture_output=True, text=True, timeout=500)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.splitlines()[0] == "143 -9 -9 -9 130 -9 -9 -9"
    assert cli("export --workdir=broken").out == cli("export --workdir=unbroken").out
    for key in ("retention", "learner"):
        assert summary("broken")[key] == summary("unbroken")[key]
