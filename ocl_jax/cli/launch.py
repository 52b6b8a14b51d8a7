"""Joining the other hosts of a job, through JAX's own distributed runtime."""

import argparse
import contextlib
import ipaddress
import signal
from collections.abc import Iterator

from data_pipelines.base.errors import InputError
from ocl_jax.distributed import hosts, interrupts

_HEARTBEAT_SECONDS = 30  # a dead host is noticed within this


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add to `parser` the flags that describe the job's hosts."""
    group = parser.add_argument_group("several hosts")
    group.add_argument(
        "--hosts", help="auto, on Slurm or a TPU pod; or their number, with the next two flags."
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="The address of host 0.")
    group.add_argument("--host_id", type=int, help="This host's number, from 0.")


@contextlib.contextmanager
def joined(flags: argparse.Namespace) -> Iterator[None]:
    """Work with the hosts that `flags` describe, if any. Enter it before JAX is used."""
    if (flags.hosts, flags.coordinator, flags.host_id) == (None, None, None):
        yield
        return
    try:
        with interrupts.deferred():  # from now, so that no host ends while others wait for it
            _join(flags)
            yield
    finally:
        if hosts.have_joined():  # all that is left is to leave together
            signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _join(flags: argparse.Namespace) -> None:
    by_hand = (flags.coordinator, flags.host_id)
    settings = {}
    if flags.hosts != "auto":
        if not (flags.hosts or "").isdecimal() or None in by_hand:
            raise InputError("Give --hosts=auto, or all of --hosts=N, --coordinator and --host_id.")
        if not 0 <= flags.host_id < int(flags.hosts):
            raise InputError(f"--host_id must lie from 0 to {int(flags.hosts) - 1}.")
        settings = {
            "coordinator_address": flags.coordinator,
            "coordinator_bind_address": _bind_address(flags.coordinator),
            "num_processes": int(flags.hosts),
            "process_id": flags.host_id,
            "cluster_detection_method": "deactivate",
        }
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # the run handles SIGTERM itself
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **settings)
    except ValueError as error:
        raise InputError(f"Cannot join the other hosts: {error} See docs/scaling.md.") from None


def _bind_address(coordinator: str) -> str | None:
    """Return where host 0 listens: at an address or `localhost` as given, else None for everywhere.

    A machine often maps its own name to 127.0.1.1, where no other host could reach it.
    """
    host = coordinator.rpartition(":")[0]
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return coordinator if host.lower() == "localhost" else None
    return coordinator
