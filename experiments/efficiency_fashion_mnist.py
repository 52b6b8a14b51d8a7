"""The efficiency study on Fashion-MNIST in five steps, with an eight-layer ResNet at 14 px.

    ocl-jax compare --config=experiments/efficiency_fashion_mnist.py --workdir=runs/study

It is sized for two cores. docs/results.md shows the result.
"""

from ml_collections import ConfigDict

_TRAINED = ("offline", "icarl", "end_to_end", "bic", "wa", "der", "der_pruned", "simple_der")


def get_config() -> ConfigDict:
    methods = ("finetune", "er", *_TRAINED, "remind", "acm_base", "slda_base")
    schedule = {"epochs": 2, "learning_rate": 0.01}
    config = ConfigDict(
        {
            "data": "fashion_mnist",
            "protocol": "incremental",
            "steps": 5,
            "dataset": {"order": "class_incremental"},
            "resolution": 14,
            "network": {
                "kind": "small_resnet",
                "widths": "8,16,32",
                "blocks": 1,
                "crop": "none",
                "flip": False,
            },
            "compare": {"methods": ",".join(methods)},
            **{section: {"learning_rate": 0.05} for section in ("finetune", "er")},
            **{section: dict(schedule) for section in (*_TRAINED, "remind", "base")},
        }
    )
    config.end_to_end.update(balance_epochs=3, jitter=False)
    config.simple_der.tune_epochs = 1
    config.remind.codebooks = 4
    for section in ("der", "der_pruned", "simple_der"):
        config[section].update(balance_epochs=5, balance_learning_rate=0.05)
    return config
