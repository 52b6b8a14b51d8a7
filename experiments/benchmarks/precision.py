"""What a lower precision costs on real photos: the cosine to float32 features, and ACM's accuracy.

python -m experiments.benchmarks.precision --data=grocery/stream.csv --precision=bfloat16
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

from ocl_jax.config import complete
from ocl_jax.runs.extract import extract
from ocl_jax.runs.run import run_method

_DATA = flags.DEFINE_string("data", None, "Labelled photos.", required=True)
_BACKBONE = flags.DEFINE_string("backbone", "dinov2_small", "With its real weights.")
_RESOLUTION = flags.DEFINE_integer("resolution", 0, "0 is the weights' own.")
_PRECISION = flags.DEFINE_enum("precision", "bfloat16", ["bfloat16", "half"], "The lower one.")


def unit_features(precision: str, folder: Path) -> np.ndarray:
    """Run ACM in `precision`, print its figures, and return every row's features."""
    settings = {"data": _DATA.value, "backbone": _BACKBONE.value, "resolution": _RESOLUTION.value}
    places = {"workdir": folder / precision, "cache_dir": folder}
    config = complete({**settings, **places, "precision": precision})
    summary = run_method(config)
    print(
        f"{precision}: online accuracy {summary['online_accuracy']:.2%}, "
        f"retention {summary['retention']:.2%}"
    )
    extract(config, folder / "features.npz")
    features = np.load(folder / "features.npz")["features"].astype(np.float64)
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def main(_: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        full, lower = (unit_features(each, Path(folder)) for each in ("float32", _PRECISION.value))
    cosines = (full * lower).sum(axis=1)
    print(
        f"cosine of {len(cosines):,} photos: mean {cosines.mean():.6f}, least {cosines.min():.6f}"
    )


if __name__ == "__main__":
    app.run(main)
