"""Runs one command again and again, stopping it by a signal at seeded points, until it is done.

Usage: crash_driver.py SEED ARGUMENT... Each launch is a fork, which spares it the imports.
"""

import os
import random
import signal
import sys
import threading

import orbax.checkpoint  # noqa: F401
import pandas  # noqa: F401

from data_pipelines.base import atomic
from ocl_jax import default_config
from ocl_jax.cli.main import main
from ocl_jax.features import embedder_fitting, extraction
from ocl_jax.memory.indexes import snapshots
from ocl_jax.memory.memory import Memory
from ocl_jax.report import page
from ocl_jax.runs import run  # noqa: F401
from ocl_jax.storage import checkpoint_files, columns

extraction._SHARD_ROWS, snapshots._LEAST_GROWTH = 256, 128
page.write_report = lambda *arguments: None
default_config()  # imports every learner


def launch(owner=None, name="", call=0, delay=0.0, number=signal.SIGKILL):
    """Send the signal `delay` seconds after the `call`th call of the function begins."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if owner:
        original, calls = getattr(owner, name), iter(range(1, sys.maxsize))

        def counted(*arguments, **keywords):
            if next(calls) == call:
                timer = threading.Timer(delay, os.kill, (os.getpid(), number))
                timer.start() if delay else timer.run()
            return original(*arguments, **keywords)

        setattr(owner, name, counted)
    os._exit(main(sys.argv[2:]))


if __name__ == "__main__":
    rng = random.Random(sys.argv[1])
    stops = [
        (extraction.Extractor, "_features", 2, 0, signal.SIGTERM),
        (extraction.Extractor, "_features", rng.randint(2, 4), rng.random() / 1000),
        (embedder_fitting, "_fit_mlp", 1, rng.random() / 5),
        (Memory, "seal", 4, rng.random() / 1000),  # the fourth trains an inverted file
        (Memory, "seal", 2, 0, signal.SIGINT),
        (atomic, "sync", rng.randint(10, 90), 0),
        (checkpoint_files, "_write_arrays", 2, rng.random() / 30),
        (columns.Column, "_write", rng.randint(5, 40), 0),
    ]
    print(*[launch(*stop) for stop in stops], flush=True)
    sys.exit(launch())
