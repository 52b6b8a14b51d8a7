"""The efficiency study on Fashion-MNIST's pixels in five steps, with a 400 x 400 MLP.

    ocl-jax compare --config=experiments/efficiency_fashion_mnist_mlp.py --workdir=runs/mlp

Every setting but the epochs is the default. docs/results.md shows the result.
"""

from ml_collections import ConfigDict

_TRAINED = (
    *("offline", "icarl", "end_to_end", "bic", "wa"),
    *("der", "der_pruned", "simple_der", "remind"),
)


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "data": "fashion_mnist",
            "backbone": "grey_pixels",
            "protocol": "incremental",
            "steps": 5,
            "dataset": {"order": "class_incremental"},
            "compare": {"methods": ",".join(("finetune", *_TRAINED))},
            **{section: {"epochs": 3} for section in _TRAINED},
        }
    )
