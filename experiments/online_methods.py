"""Every online method on the grocery stream. docs/results.md has the results.

    ocl-jax compare --config=experiments/online_methods.py --data=grocery/stream.csv --workdir=W

All learn from the same cached features of a frozen ResNet-18 at 64 px. The gradient methods train
an MLP, and store 500 samples. Each rate in `_RATES` is the best on a validation split, on a grid of
1 and 3 times the powers of ten that was widened until the best had a worse rate on each side:

    ocl-jax tune --config=experiments/online_methods.py --data=grocery/stream.csv --workdir=T \\
        --methods=METHOD --sweep=METHOD.learning_rate=0.001,0.003,0.01,0.03
"""

from ml_collections import ConfigDict

from ocl_jax.config import complete
from ocl_jax.learners import registry

_RATES = {
    **dict.fromkeys(registry.REPLAY, 0.01),
    **{"clib": 0.001, "cope": 0.003, "ocs": 0.003, "aml": 0.03, "gdumb": 0.03, "polrs": 0.1},
}


def get_config() -> ConfigDict:
    methods = [*registry.FROZEN, *registry.REPLAY]
    return complete(
        {
            "backbone": "resnet18",
            "resolution": 64,
            "probe.points": 4,
            "network": {"kind": "mlp", "widths": "256"},
            "replay": {"batch_size": 16, "buffer": "reservoir", "capacity": 500},
            "hal": {"period": 1000, "anchors": 16, "ascent_steps": 20},
            # The stream is 245 batches long, so what is periodic must come often.
            "gdumb.period": 500,
            "polrs.period": 10,
            "adrep.period": 25,
            "compare.methods": [name for name in methods if name != "head"],  # which needs an MLP
            # These have a buffer of their own, which any other value would replace.
            "compare.overrides": {name: {"replay": {"buffer": "all"}} for name in ("hal", "cope")},
            **{f"{name}.learning_rate": rate for name, rate in _RATES.items()},
        }
    )
