"""Accuracy against the delay, the share and the noise of labels: one comparison for each.

    ocl-jax compare --config=experiments/imperfect_labels.py:delay --data=grocery/stream.csv \\
        --workdir=runs/delay

`:label_share` and `:label_noise` are the others. Online accuracy on grocery, in percent:

            none   delay 10   delay 1,000   share 0.1   noise 0.2   noise 0.5
    ACM     57.1       54.8          26.5        26.5        50.0        40.2
    SLDA    56.9       55.2          28.7        25.7        50.4        38.3
    Blind   38.2        3.4           1.4         6.4        30.6        19.4
"""

from ml_collections import ConfigDict

from ocl_jax.config import complete

_SWEEPS = {"delay": [0, 10, 100, 1000], "label_share": [0.5, 0.1], "label_noise": [0.2, 0.5]}


def get_config(key: str = "delay") -> ConfigDict:
    if key not in _SWEEPS:
        raise ValueError(f"the text after the colon is one of {', '.join(_SWEEPS)}, not {key!r}")
    return complete(
        {
            "backbone": "resnet18",
            "resolution": 64,
            "embedder.kind": "pca",
            "embedder.width": 128,
            "shift": 0,
            "compare": {"methods": "acm,slda", "sweep": {key: _SWEEPS[key]}},
        }
    )
