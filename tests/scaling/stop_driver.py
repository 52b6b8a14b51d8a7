"""Runs one command on two hosts, with SIGTERM to one of them in each phase in turn.

Usage: stop_driver.py SIGNALLED_HOST ARGUMENT... Prints a JSON line for each launch. Each host is
a fork, which spares it the imports.
"""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import jax
import orbax.checkpoint  # noqa: F401
import pandas  # noqa: F401

import ocl_jax.api  # noqa: F401
from ocl_jax import (
    default_config,
)
from ocl_jax.cli.main import main
from ocl_jax.distributed.interrupts import SafePoints
from ocl_jax.evaluation import loop
from ocl_jax.features import extraction
from ocl_jax.learners.knn.store import Store
from ocl_jax.memory.indexes import ivf  # noqa: F401
from ocl_jax.report import page
from ocl_jax.runs import inputs, plan

page.write_report = lambda *arguments: None
default_config()  # imports every learner

ENDLESS = 40  # seconds: a stop must not wait for such a call
# The function whose call sends the signal, and how long that call is drawn out on both hosts.
PHASES = {
    "join": (jax.distributed, "initialize", 0),
    "load": (plan, "load_dataset", ENDLESS),
    "extraction": (extraction.Extractor, "_features", 1),
    "embedder": (inputs, "_fit", ENDLESS),
    "stream": (SafePoints, "__call__", 0),
    "restore": (Store, "restore", 1 if "--memory=exact" in sys.argv else ENDLESS),
    "test": (loop, "score", 0),
    "report": (page, "write_report", ENDLESS),
}
SIGNALLED, WAITED, PIDS = Path("signalled"), Path("waited"), Path("pids")


def be_host(host, address, phase):
    if phase:
        owner, name, seconds = PHASES[phase]
        original = getattr(owner, name)

        def drawn_out(*arguments, **keywords):
            if host == 0 and not SIGNALLED.exists():  # the first host takes part in every phase
                time.sleep(0.2)  # until the other is listening
                SIGNALLED.touch()
                os.kill(json.loads(PIDS.read_text())[int(sys.argv[1])], signal.SIGTERM)
            time.sleep(seconds)
            if seconds == ENDLESS:
                WAITED.touch()
            return original(*arguments, **keywords)

        setattr(owner, name, drawn_out)
    os.environ["XDG_CACHE_HOME"] = os.path.abspath(f"disk{host}")
    os.dup2(2, 1)
    sys.exit(main([*sys.argv[2:], "--hosts=2", f"--coordinator={address}", f"--host_id={host}"]))


def launch(phase=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    SIGNALLED.unlink(missing_ok=True)
    pids = [os.fork() or be_host(host, address, phase) for host in range(2)]
    PIDS.write_text(json.dumps(pids))
    statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
    seconds = time.time() - SIGNALLED.stat().st_mtime if phase else None
    saved = max((path.name for path in Path().glob("**/job/checkpoints/ocl-*")), default=None)
    line = {"phase": phase, "statuses": statuses, "seconds": seconds, "checkpoint": saved}
    print(json.dumps(line | {"waited": WAITED.exists()}), flush=True)


if __name__ == "__main__":
    for phase in (*PHASES, None):
        launch(phase)
