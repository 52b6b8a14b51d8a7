"""Settling, from a sample of a dataset's pictures, which deep greys become black and white."""

import contextlib
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from data_pipelines.base.limits import MAX_PIXELS
from data_pipelines.base.rules import Rendering
from data_pipelines.diagnostics.outliers import evenly_spaced
from data_pipelines.io import rendering
from data_pipelines.io.images import EncodedImages, open_image
from data_pipelines.options import DataOptions

_SAMPLE = 64
_SIDE = 256  # pixels, which are enough to tell a range
_FLAT_GREYS = 4


def settle(
    images: EncodedImages,
    rows: np.ndarray,
    options: DataOptions,
    source: str,
    notes: list[str],
    warnings: list[str],
) -> None:
    """Set the `rendering` of `images` by a sample of their `rows`; add to `notes` or `warnings`."""
    images.rendering = Rendering(options.levels, options.rules)
    if options.levels != "auto":
        return
    rows = rows[evenly_spaced(len(rows), _SAMPLE)]
    may_be_deep = [not name.lower().endswith((".jpg", ".jpeg")) for name in images.names(rows)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda row: _deep_pages(images, row), rows[may_be_deep].tolist())
        deep = [page for pages in found for page in pages]
    if not deep:
        return
    black, white, span = rendering.levels_of(deep)
    levels = f"{black:.8g},{white:.8g}"
    images.rendering = Rendering(levels, options.rules)
    if 0 < span < (white - black) * _FLAT_GREYS / 256:
        warnings.append(
            f"{source}: the greys run from {black:g} to {white:g}, but one picture's span only "
            f"about {span:g}, so 8 bits cannot hold both its brightness and its detail. Keep the "
            f"brightness with --levels={levels}, or stretch each picture with --levels=each."
        )
    notes.append(f"Deep greyscale: {black:g} is black and {white:g} is white; see --levels.")


def _deep_pages(images: EncodedImages, row: int) -> list[Image.Image]:
    with contextlib.suppress(Exception):  # a broken image is reported when its turn comes
        image = open_image(io.BytesIO(images.read(row)))
        if rendering.is_deep(image) and image.width * image.height <= MAX_PIXELS:
            size = min(image.width, _SIDE), min(image.height, _SIDE)
            return [page.resize(size, Image.Resampling.NEAREST) for page in rendering.pages(image)]
    return []
