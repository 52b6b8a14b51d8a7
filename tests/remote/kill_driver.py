"""Runs one command again and again, killed at ten seeded moments, each time on an empty disk.

Usage: kill_driver.py ARGUMENT... Each launch is a fork, which spares it the imports.
"""

import os
import random
import shutil
import signal
import sys
import threading

import orbax.checkpoint  # noqa: F401
import pandas  # noqa: F401
import s3fs  # noqa: F401

import ocl_jax.api  # noqa: F401
from data_pipelines.io import objects
from ocl_jax import (
    default_config,
)
from ocl_jax.cli.main import main
from ocl_jax.features import extraction
from ocl_jax.memory.indexes import ivf, snapshots  # noqa: F401
from ocl_jax.report import page

extraction._SHARD_ROWS, snapshots._LEAST_GROWTH = 256, 128
page.write_report = lambda *arguments: None
default_config()  # imports every learner


def launch(name=None, call=0, delay=0.0):
    """Kill it `delay` seconds after it begins its `call`th request of the kind `name`."""
    shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if name:
        original, calls = getattr(objects, name), iter(range(1, sys.maxsize))

        def counted(*arguments, **keywords):
            if next(calls) == call:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
            return original(*arguments, **keywords)

        setattr(objects, name, counted)
    os._exit(main(sys.argv[1:]))


if __name__ == "__main__":
    rng = random.Random(os.environ.get("OCL_KILL_SEED", "0"))
    moments = [("write", rng.randint(3, 5))]
    moments += [("write", rng.randint(5, 40)) for _ in range(6)]
    moments += [("delete", 1), ("delete", 2), ("read", rng.randint(2, 12))]
    print(*[launch(*moment, rng.random() / 50) for moment in moments], flush=True)
    sys.exit(launch())
