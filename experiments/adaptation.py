"""Accuracy against compute: a frozen backbone, an adapted one, and one that ER trains throughout.

    ocl-jax compare --config=experiments/adaptation.py --data=grocery/stream.csv --workdir=W
    ocl-jax compare --config=experiments/adaptation.py:er --data=grocery/stream.csv --workdir=W
    ocl-jax report W

docs/results.md has the results. ER trains every weight, on the stream alone. Its rate is the best
on a validation split after 1,200 samples, of 1 and 3 times the powers of ten from 3e-6 to 1e-3.
"""

from ml_collections import ConfigDict

from ocl_jax.config import complete

_FROZEN: dict[str, object] = {
    "compare.methods": ["acm", "hybrid"],
    "compare.sweep.adapt": ["none", "first", "doubling"],
}
_ER: dict[str, object] = {
    "compare.methods": ["er"],
    "replay.batch_size": 16,
    "network.flip": False,
    "er.learning_rate": 1e-5,
}


def get_config(methods: str = "frozen") -> ConfigDict:
    shared = {"backbone": "dinov2_small", "resolution": 70, "probe.points": 0}
    return complete(shared | {"compare.seeds": [0, 1, 2]} | {"frozen": _FROZEN, "er": _ER}[methods])
