"""The lines of metrics.jsonl as TensorBoard scalars, through tensorboardX."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from data_pipelines.base.errors import InputError
from ocl_jax.config import leaves
from ocl_jax.storage import layout


def writer_class() -> Any:
    """Return tensorboardX's writer, or raise InputError if it is not installed."""
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise InputError(
            "tensorboard needs the package tensorboardX. Run: pip install tensorboardX"
        ) from None
    return SummaryWriter


def write(workdir: Path, lines: Iterable[dict[str, Any]]) -> None:
    """Replace the events in `workdir` by `lines`, so that a resumed run has each point once."""
    writer, folder = writer_class(), workdir / layout.TENSORBOARD
    for older in folder.glob("events.out.tfevents.*"):
        older.unlink()
    with writer(str(folder)) as events:
        for line in lines:
            for key, value in leaves(line):
                if isinstance(value, int | float) and key != "position" and not math.isnan(value):
                    events.add_scalar(key.replace(".", "/"), value, line["position"])
