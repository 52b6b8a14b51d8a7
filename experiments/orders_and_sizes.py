"""Each family of methods across orders, step sizes and batch sizes, against training offline.

    ocl-jax compare --config=experiments/orders_and_sizes.py --data=mnist5k --workdir=runs/orders

Harun et al. 2023 recommend these comparisons. It is sized for two cores. With `:disjoint` after
the file, iCaRL joins and the shuffled order, which it cannot take, is left out.

From shuffled digits to one class after another, in five steps, final accuracy goes from 95.9 to
94.9 for ACM, 87.9 to 88.1 for SLDA, 85.4 to 82.2 for REMIND, and 88.2 to 69.4 for ER in batches of
10. In batches of 100, ER falls from 38.1 to 17.6.
"""

from ml_collections import ConfigDict

from ocl_jax.config import complete


def get_config(orders: str = "any") -> ConfigDict:
    if orders not in ("any", "disjoint"):
        raise ValueError(f"the text after the colon is any or disjoint, not {orders!r}")
    is_disjoint = orders == "disjoint"
    return complete(
        {
            "data": "mnist5k",
            "backbone": "grey_pixels",
            "resolution": 14,
            "protocol": "incremental",
            "network.widths": "100,100",
            "incremental.exemplars": 200,
            "replay": {"buffer": "reservoir", "capacity": 200},
            "er.learning_rate": 0.02,
            "compare.methods": ["offline", "acm", "slda", "er", "remind"] + ["icarl"] * is_disjoint,
            "compare.sweep": {
                "dataset.order": ["tasks", "class_incremental"] + ["iid"] * (not is_disjoint),
                "steps": [2, 5],
                "replay.batch_size": [10, 100],
            },
        }
    )
