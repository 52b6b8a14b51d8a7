"""From a picture in any mode to the 8-bit RGB that a network takes, without losing its signal."""

import contextlib
from collections.abc import Sequence

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from data_pipelines.base.errors import BrokenImageError
from data_pipelines.base.limits import MAX_PIXELS
from data_pipelines.base.rules import Rendering

FEWEST_GREYS = 32  # a picture that gets fewer is hard to see
_GIVE_LEVELS = (
    "give --levels=BLACK,WHITE or --levels=each. A classifier takes them at `create` or `migrate`"
)
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def to_rgb(image: Image.Image, rendering: Rendering) -> Image.Image:
    """Return `image` upright and in 8-bit RGB."""
    found = pages(image) if rendering.rules >= 3 else [_upright(image)]
    rendered = [_page_to_rgb(page, rendering) for page in found]
    if len(rendered) == 1:
        return rendered[0]
    pixels = np.array(rendered)
    if Image.getmodebase(image.mode) == "L":
        merged = np.tensordot(pixels[..., 0], _colours(len(pixels)), axes=(0, 0))
    else:
        merged = pixels.mean(axis=0)
    return Image.fromarray(np.rint(merged).astype(np.uint8))


def is_plain(image: Image.Image) -> bool:
    """Say, from its header alone, whether every `Rendering` makes the same of `image`."""
    return not (is_deep(image) or image.has_transparency_data or _has_pages(image))


def is_deep(image: Image.Image) -> bool:
    """Say whether `image` is greyscale of more than 8 bits."""
    return image.mode.startswith("I") or image.mode == "F"


def pages(image: Image.Image) -> list[Image.Image]:
    """Return the upright pages of a TIFF that are like its first, or else the one picture.

    Smaller pages are previews. The later frames of other formats are previews too, or a film.
    """
    if not _has_pages(image):
        return [_upright(image)]
    found: list[Image.Image] = []
    for page in ImageSequence.Iterator(image):
        if not found or (page.mode == found[0].mode and sorted(page.size) == sorted(found[0].size)):
            if (len(found) + 1) * page.width * page.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            found.append(_upright(page).copy())
    image.seek(0)
    return found


def levels_of(deep: Sequence[Image.Image]) -> tuple[float, float, float]:
    """Return what becomes black and white in all the `deep` pages, and a faint one's span."""
    values = [_values(page) for page in deep]
    unsaturated = (each[each != 65535] if each.min() < 65535 else each for each in values)
    lows, highs = np.array([_range(each) for each in unsaturated]).T
    white = max(_white(page, each) for page, each in zip(deep, values, strict=True))
    spans = (highs - lows)[highs > lows]
    span = float(np.quantile(spans, 0.25)) if len(spans) else 0.0
    if lows.min() == highs.max() or (lows.min() >= 0 and span >= white * FEWEST_GREYS / 256):
        return 0.0, white, span
    return float(lows.min()), float(highs.max()), span


def _colours(count: int) -> np.ndarray:
    """Give each of so many pages a hue, (count, 3): red, green and blue, or an even spread."""
    hues = np.arange(count)[:, None] * 3 / max(count, 3)
    weights = np.maximum(0, 1 - np.abs((hues - np.arange(3) + 1.5) % 3 - 1.5))
    return (weights / np.maximum(1, weights.sum(axis=0))).astype(np.float32)


def _has_pages(image: Image.Image) -> bool:
    return image.format == "TIFF" and getattr(image, "is_animated", False)


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with contextlib.suppress(Exception):  # damaged EXIF data does not spoil the pixels
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        if turn is not None:
            image = image.transpose(turn)
            image.info = {k: v for k, v in image.info.items() if k == "transparency"}
    return image


def _page_to_rgb(page: Image.Image, rendering: Rendering) -> Image.Image:
    if is_deep(page):  # which Pillow's `convert` would clip
        values = _values(page)
        own_window = _stretching_window if rendering.levels == "each" else _window_of_its_type
        black, white = rendering.window or own_window(page, values)
        greys = np.rint((values - black) * (255 / (white - black)))
        if rendering.window and np.ptp(values) and (np.median(greys) > 2 * 255 or greys.max() < 0):
            raise BrokenImageError(f"its greys lie outside {black:g} to {white:g}; {_GIVE_LEVELS}")
        page = Image.fromarray(greys.clip(0, 255).astype(np.uint8))
    if page.has_transparency_data:
        page = page.convert("RGBA")
        background = _background(page) if rendering.rules >= 3 else "white"
        if background:
            page = Image.alpha_composite(Image.new("RGBA", page.size, background), page)
    return page if page.mode == "RGB" else page.convert("RGB")


def _background(page: Image.Image) -> str:
    """Return the colour against which an RGBA `page` shows, or "" if its alpha hides it all."""
    pixels = np.asarray(page)
    alpha, is_white = pixels[..., 3], pixels[..., :3].min(axis=2) >= 256 - FEWEST_GREYS
    if not alpha.any():
        return ""
    return "black" if alpha[is_white].sum() > 3 / 4 * alpha.sum() else "white"


def _stretching_window(page: Image.Image, values: np.ndarray) -> tuple[float, float]:
    """Return black and white for a picture by itself: its own range, if that is narrow."""
    white, (low, high) = _white(page, values), _range(values)
    is_narrow = high > low and max(high, 0) - max(low, 0) < white * FEWEST_GREYS / 256
    return (low, high) if is_narrow else (0, white)


def _window_of_its_type(page: Image.Image, values: np.ndarray) -> tuple[float, float]:
    """Return the usual black and white of a picture's type, and refuse one that they do not fit."""
    white, (low, high) = 1.0 if page.mode == "F" else 65535.0, _range(values)
    if high > 2 * white or 0 < high - low < white * FEWEST_GREYS / 256 or low < 0:
        raise BrokenImageError(
            f"its greys run from {low:g} to {high:g}, and nothing says what is black and what is "
            f"white; {_GIVE_LEVELS}"
        )
    return 0, white


def _values(page: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(page, np.float32))


def _range(values: np.ndarray) -> np.ndarray:
    return np.quantile(values, [0.001, 0.999], method="nearest")  # not stuck pixels


def _white(page: Image.Image, values: np.ndarray) -> float:
    if page.mode.startswith("I;16"):
        return 65535.0
    largest = float(values.max())  # 32-bit integers and floats declare no range
    return next(top for top in (1.0, 255.0, 65535.0, largest) if largest <= top)
