"""Abstract pictures, which show how far from a memory a picture of something else lies.

That distance differs with the weights, the resolution and what is taught, so it is measured. Shapes
of all sizes that hide each other have the statistics of photos (Lee, Mumford and Huang 2001).

SigLIP puts them farther out than any photo, and so misses more new things.
"""

import numpy as np
from PIL import Image, ImageDraw

_SIDE = 224
_SHAPES = (4, 6, 10, 16, 24, 40, 64, 100, 160, 250, 400, 640)  # in each picture


def abstract_pictures() -> list[Image.Image]:
    """Return the same dozen pictures each time."""
    rng = np.random.default_rng(0)
    return [Image.blend(_shapes(rng, count), _clouds(rng), 0.3) for count in _SHAPES]


def _shapes(rng: np.random.Generator, count: int) -> Image.Image:
    picture = _clouds(rng)
    palette, corners = rng.integers(256, size=(4, 3)), int(rng.choice([3, 4, 6, 32]))
    for radius in sorted(rng.uniform(0.15, 1, count) * _SIDE / count**0.5, reverse=True):
        colour = (rng.choice(palette) * rng.uniform(0.3, 1.2)).clip(0, 255).astype(int)
        circle = (*rng.uniform(0, _SIDE, 2), radius)
        ImageDraw.Draw(picture).regular_polygon(circle, corners, rng.uniform(0, 360), tuple(colour))
    return picture


def _clouds(rng: np.random.Generator) -> Image.Image:
    """Return noise at all scales, the coarse more than the fine."""
    total = np.zeros((_SIDE, _SIDE, 3))
    for cells in (2, 4, 8, 16, 32, 64):
        noise = Image.fromarray(rng.integers(256, size=(cells, cells, 3), dtype=np.uint8))
        total += np.asarray(noise.resize((_SIDE, _SIDE))) / cells**0.3
    muted = (total + total.mean(axis=2, keepdims=True)) / 2
    return Image.fromarray(
        (128 + 70 * (muted - muted.mean()) / total.std()).clip(0, 255).astype(np.uint8)
    )
