"""The progress bar of work that every host does, and that may have been resumed."""

import sys

from tqdm import tqdm

from ocl_jax.distributed import hosts


def progress_bar(name: str, done: int, total: int, unit: str) -> tqdm:
    """Return a bar that only the first host shows, and that seldom writes to a log file."""
    return tqdm(
        desc=name,
        initial=done,
        total=total,
        unit=f" {unit}",
        mininterval=0.5 if sys.stderr.isatty() else 30,
        disable=not hosts.is_writer(),
    )
