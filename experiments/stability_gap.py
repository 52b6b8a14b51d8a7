"""Does accuracy on earlier tasks dip when a task begins? Split Fashion-MNIST, in one pass.

    ocl-jax compare --config=experiments/stability_gap.py --workdir=runs/gap

De Lange et al. 2023 found such a dip in replay, and Prabhu et al. 2023 claim none for ACM.
docs/results.md shows the result.
"""

from ml_collections import ConfigDict

from ocl_jax.config import complete


def get_config() -> ConfigDict:
    return complete(
        {
            "data": "fashion_mnist",
            "backbone": "grey_pixels",
            "resolution": 14,
            "dataset.order": "tasks",
            "shift": 0,
            "network.widths": "100,100",
            "replay": {"buffer": "reservoir", "capacity": 2000},
            "compare": {"methods": "acm,hybrid,slda,er", "names": "ACM,Hybrid,SLDA,ER"},
        }
    )
