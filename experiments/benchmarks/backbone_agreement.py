"""Features of real photos against those of transformers, each side preprocessing for itself.

    python -m experiments.benchmarks.backbone_agreement --models=facebook/dinov2-base PHOTO ...

Needs torch and transformers. "Same pixels" gives PyTorch our pixels, which tests the network alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from absl import app, flags
from PIL import Image

from ocl_jax.models.backbone import load_backbone

_MODELS = flags.DEFINE_list(
    "models",
    "google/siglip-base-patch16-224,facebook/dinov2-base,google/vit-base-patch16-224",
    "Hub names or folders, in the format of transformers.",
)


def features_of(model: Any, pixels: Any) -> Any:
    """Return the output of a transformers `model` that a backbone is to reproduce."""
    kind = model.config.model_type
    with torch.inference_mode():
        if kind in ("clip", "siglip"):
            return model.get_image_features(pixels, interpolate_pos_encoding=True).pooler_output
        output = model(pixels)
    return output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output.flatten(1)


def compare(name: str, photos: list[Image.Image]) -> None:
    """Print how far the features of the model `name` lie from PyTorch's."""
    backbone = load_backbone(name, precision="float32")
    pixels = np.stack([backbone.preprocessing(photo) for photo in photos])
    ours = backbone(pixels)
    model = transformers.AutoModel.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    inputs = {
        "same pixels": torch.from_numpy(backbone.preprocessing.normalise(pixels)).movedim(3, 1),
        "own pixels": processor(photos, return_tensors="pt").pixel_values,
    }
    for title, each in inputs.items():
        theirs = features_of(model, each).numpy()
        errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
        print(f"{name}, {title}: relative error at most {errors.max():.1e}", flush=True)


def main(arguments: Sequence[str]) -> None:
    photos = [Image.open(path).convert("RGB") for path in arguments[1:]]
    if not photos:
        raise app.UsageError("Give some photos.")
    for name in _MODELS.value:
        compare(name, photos)


if __name__ == "__main__":
    app.run(main)
