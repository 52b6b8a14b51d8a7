"""Table 1 of Harun et al. 2023: ImageNet-1K in ten steps with ResNet-18. It has never been run.

    ocl-jax compare --config=experiments/efficiency_imagenet.py --data=IMAGENET --workdir=W

IMAGENET holds train/ and val/, each with one folder a class. Add --dry_run, and leave out the
data, to print the nominal updates and memory.

The nominal formulas charge a balancing stage at the size of the whole step, BiC's second stage
nothing, and images at 224 px where a run holds 256. The milestones of `offline`, `wa` and `der` are
not checked against a source.
"""

from ml_collections import ConfigDict

_METHODS = "offline,icarl,end_to_end,bic,wa,simple_der,der,der_pruned,remind,acm_base"
_SGD = {"batch_size": 256, "learning_rate": 0.1, "weight_decay": 1e-4}
_LONG = _SGD | {"milestones": "30,60,80,90"}
_BASE = _SGD | {"epochs": 40, "milestones": "15,30"}
_DER = _SGD | {
    "epochs": 130,
    "warm_up_epochs": 10,
    "milestones": "40,70,90,100",
    "weight_decay": 5e-4,
    "balance_epochs": 30,
    "balance_learning_rate": 0.1,
    "balance_milestones": "15",
}


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "protocol": "incremental",
            "steps": 10,
            "dataset": {"order": "class_incremental"},
            "compare": {"methods": _METHODS},
            "backbone": "resnet18",
            "resolution": 224,
            "preprocessing": {"resize": 256, "filter": "bilinear"},
            "network": {"pretrained": False, "crop": "resized"},
            "incremental": {"exemplars": 20_000, "optimiser": "sgd"},
            "checkpoint": {"every_seconds": 600.0},
            # The base step's size is inferred from the published updates.
            "nominal": {
                "samples": 1_281_167,
                "base_samples": 128_856,
                "step_samples": 128_000,
                "classes": 1000,
            },
            "offline": _SGD | {"epochs": 90, "milestones": "30,60"},
            "icarl": {
                "epochs": 60,
                "batch_size": 128,
                "learning_rate": 2.0,
                "milestones": "20,30,40,50",
                "decay": 0.2,
                "weight_decay": 1e-5,
            },
            "end_to_end": _SGD
            | {
                "epochs": 40,
                "batch_size": 128,
                "milestones": "10,20,30",
                "balance_epochs": 30,
                "balance_learning_rate": 0.01,
                "balance_milestones": "10,20",
            },
            # The table charges BiC for 90 epochs; its authors' code runs 100.
            "bic": _LONG
            | {
                "epochs": 90,
                "balance_epochs": 180,
                "balance_learning_rate": 0.1,
                "balance_milestones": "60,120,160",
            },
            "wa": _LONG | {"epochs": 100},
            "der": _DER,
            "der_pruned": _DER,
            # With the head, this share of the weights gives the published 28 million parameters.
            "simple_der": _DER | {"epochs": 120, "tune_epochs": 10, "keep": 0.205},
            "remind": _BASE | {"class_size": 1300, "stream_learning_rate": 0.1},
            "base": _BASE,
        }
    )
