"""Which way of making a photo square suits a classifier: the centre, squeezing, or padding.

    python -m experiments.benchmarks.framing --photos=FOLDER

Five photos a class are taught, and the others tested. The wide, tall and off-centre frames are
made from grocery's square photos.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image, ImageOps

from ocl_jax import Hybrid
from ocl_jax.models.backbone import load_backbone

_PHOTOS = flags.DEFINE_string("photos", None, "The folder with grocery/ and flowers/.")
_BACKBONE = flags.DEFINE_string("backbone", "dinov2_small", "A short name.")
_TAUGHT, _DRAWS, _GREY = 5, 30, (124, 116, 104)
Frame = Callable[[Image.Image], Image.Image]


def wide(photo: Image.Image) -> Image.Image:
    return ImageOps.fit(photo, (256, 144))


def tall(photo: Image.Image) -> Image.Image:
    return ImageOps.fit(photo, (144, 256))


def in_left_fifth(photo: Image.Image) -> Image.Image:
    frame = Image.new("RGB", (720, 405), "lightgrey")
    frame.paste(ImageOps.fit(photo, (144, 144)), (0, 130))
    return frame


def photos_by_class(name: str, every: int, count: int) -> list[list[Image.Image]]:
    folders = sorted(Path(f"{_PHOTOS.value}/{name}/images").iterdir())[::every]
    rng = np.random.default_rng(0)
    chosen = (rng.permutation(sorted(map(str, each.iterdir())))[:count] for each in folders)
    return [[Image.open(path).convert("RGB") for path in paths] for paths in chosen]


def accuracy(taught: np.ndarray, tested: np.ndarray) -> float:
    """Both are (classes, photos, width): the same photos, which may be framed differently."""
    classes, count, width = taught.shape
    hits = []
    for seed in range(_DRAWS):
        order = np.random.default_rng(seed).permutation(count)
        hybrid = Hybrid(width, scale=False)
        labels = np.arange(classes)
        hybrid.learn(taught[:, order[:_TAUGHT]].reshape(-1, width), labels.repeat(_TAUGHT))
        predicted = hybrid.predict(tested[:, order[_TAUGHT:]].reshape(-1, width))
        hits.append(predicted == labels.repeat(count - _TAUGHT))
    return float(np.mean(hits))


def main(_: list[str]) -> None:
    backbone = load_backbone(_BACKBONE.value, crop="centre")
    square = (backbone.preprocessing.resolution,) * 2
    ways: dict[str, Callable[[Image.Image], object]] = {
        "centre": backbone.preprocessing,
        "squeezed": lambda photo: photo.resize(square),
        "padded": lambda photo: ImageOps.pad(photo, square, color=_GREY),
    }
    grocery, flowers = photos_by_class("grocery", 4, 12), photos_by_class("flowers", 1, 60)
    for name, way in ways.items():

        def features(photos: list[list[Image.Image]], frame: Frame, way=way) -> np.ndarray:  # type: ignore[no-untyped-def]
            rows = ([np.asarray(way(frame(photo))) for photo in each] for each in photos)
            return np.array([backbone(np.array(pixels)) for pixels in rows])

        as_taken, in_wide = features(flowers, Image.Image.copy), features(grocery, wide)
        off_centre = features(grocery, in_left_fifth)
        figures = {
            "flowers": accuracy(as_taken, as_taken),
            "wide": accuracy(in_wide, in_wide),
            "taught wide, tested tall": accuracy(in_wide, features(grocery, tall)),
            "left fifth": accuracy(off_centre, off_centre),
        }
        cells = "; ".join(f"{key} {100 * value:.1f}" for key, value in figures.items())
        print(f"{name}: {cells}", flush=True)


if __name__ == "__main__":
    flags.mark_flag_as_required("photos")
    app.run(main)
