"""SimpleCIL (Zhou et al. 2023) on CIFAR-100: class means on a frozen ViT-B/16, by cosine.

    ocl-jax run --config=experiments/simplecil.py --data=cifar100 --workdir=runs/simplecil

Its authors' log has 97.8 after the first five classes: road, palm_tree, snake, bicycle and cloud.
For that figure, give `--data` those classes alone. After all 100 it has 81.3.
"""

from ml_collections import ConfigDict

from ocl_jax.config import complete


def get_config() -> ConfigDict:
    return complete(
        {
            "method": "ncm",
            "preset": "class_incremental",
            "backbone": "timm/vit_base_patch16_224.augreg_in21k",
            "resolution": 224,
            # The authors' code leaves out the normalisation that these weights were trained with.
            "preprocessing": {"resize": 256, "filter": "bicubic", "normalise": False},
        }
    )
