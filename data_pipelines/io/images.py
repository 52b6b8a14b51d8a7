"""Decoding, and images held in files or in memory."""

import contextlib
import functools
import hashlib
import io
import math
import os
import re
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageFile

from data_pipelines.base.errors import BrokenImageError
from data_pipelines.base.limits import MAX_IMAGE_BYTES, MAX_PIXELS
from data_pipelines.base.rules import Rendering
from data_pipelines.io.rendering import FEWEST_GREYS, is_plain, to_rgb
from data_pipelines.stream import Images

# Listed, because Pillow hands some other formats to outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM", "AVIF", "JPEG2000")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".jp2", ".heic", ".heif"),
)
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_HUGE_PIXELS = 64_000_000
_THINNED_PIXELS = 16_000_000
_one_huge_picture = threading.Lock()

# Pillow's own limit is for the whole process, and would refuse photos from current phones.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def is_image(name: str) -> bool:
    """Say whether `name` ends as that of an image file does."""
    return name.lower().endswith(_SUFFIXES)


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read the header of the image in `file`. HEIC needs an extra, or raises `ImportError`."""
    if file.read(12)[4:] not in _HEIF_BRANDS:
        return Image.open(file, formats=FORMATS)
    with contextlib.suppress(Image.UnidentifiedImageError):
        return Image.open(file, formats=["AVIF"])  # which shares the container
    import pillow_heif

    pillow_heif.register_heif_opener()
    return Image.open(file, formats=["HEIF"])


def is_plain_file(data: bytes) -> bool:
    """Say whether `data` is an image file of which every `Rendering` makes the same."""
    with contextlib.suppress(Exception):  # Pillow raises many kinds on damaged files
        return is_plain(open_image(io.BytesIO(data)))
    return False


def decode(
    data: bytes,
    short_side: int | None = None,
    name: str = "image",
    rendering: Rendering = Images.rendering,
) -> Image.Image:
    """Return the upright RGB picture. A large one is reduced while it keeps twice `short_side`."""
    if not data:
        raise BrokenImageError(f"{name}: the file is empty")
    too_large = f"the image is past the limit of {MAX_PIXELS:,} pixels; reduce it"
    try:
        image = open_image(io.BytesIO(data))
        if image.width * image.height > MAX_PIXELS:
            raise BrokenImageError(too_large)
        if short_side:
            image.draft(None, (2 * short_side, 2 * short_side))
        is_deep_colour = re.search(r"RGBA?;16[BLN]", str(image.tile[:1]))
        is_huge = image.width * image.height > _HUGE_PIXELS
        picture = to_rgb(
            _thinned(image, short_side) if short_side and is_huge else image, rendering
        )
        if is_deep_colour and np.ptp(np.asarray(picture), axis=(0, 1)).max() < FEWEST_GREYS / 4:
            raise BrokenImageError(
                "the 16-bit colours span so little that they decode to one flat colour; "
                "stretch them to 8 bits, or save the image as 16-bit grey"
            )
        return picture
    except BrokenImageError as error:
        cause = str(error)
    except ImportError:
        cause = "HEIC needs an extra: pip install pillow-heif"
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        cause = too_large
    except Image.UnidentifiedImageError:
        cause = _what_it_is(data)
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        cause = f"the image is damaged ({error})"
    raise BrokenImageError(f"{name}: {cause}")


def _thinned(image: Image.Image, short_side: int) -> Image.Image:
    """Sample a huge picture's pixels before any conversion, each of which would copy them all."""
    with _one_huge_picture, contextlib.closing(image):
        image.load()
        scale = math.sqrt(_THINNED_PIXELS / (image.width * image.height))
        scale = min(1, max(scale, 2 * short_side / min(image.size)))
        size = math.ceil(scale * image.width), math.ceil(scale * image.height)
        return image.resize(size, Image.Resampling.NEAREST)


def _what_it_is(data: bytes) -> str:
    if data[4:12] in _HEIF_BRANDS:
        return "the HEIC image is damaged"
    if data[:200].lstrip().startswith(b"<"):
        return "the file is a web page or other markup, not an image"
    return f"the file is not an image in a known format ({', '.join(FORMATS)})"


def file_stamp(path: Path) -> str:
    """Return what changes when the file at `path` does."""
    status = path.stat()
    return f"{path.absolute()}:{status.st_size}:{status.st_mtime_ns}"


class EncodedImages(Images):
    """Images that are opened by decoding what `read` returns."""

    def decode(self, row: int, data: bytes, short_side: int | None = None) -> Image.Image:
        return decode(data, short_side, self.names(np.array([row]))[0], self.rendering)


class ImageFiles(EncodedImages):
    """One file a row. Relative paths start from `root`, or else from the current folder.

    `found` has the file's real path for each of `paths` that only alludes to it.
    """

    def __init__(
        self, paths: Sequence[str], root: Path | None = None, found: Mapping[str, str] | None = None
    ) -> None:
        self._paths, self._found = paths, found or {}
        self._root = os.path.abspath(root or ".")

    def names(self, rows: np.ndarray) -> list[str]:
        return [str(self._paths[row]) for row in np.asarray(rows).tolist()]

    def read(self, row: int) -> bytes:
        with self._file(row) as (path, _), open(path, "rb") as file:
            return file.read()

    def stamp(self, row: int) -> str:
        with self._file(row) as (path, status):
            return f"{path}:{status.st_size}:{status.st_mtime_ns}"

    def among(self, folder: Path, names: list[str]) -> set[str]:
        """Return those of the `names` below `folder` that are the file of some row."""
        own = [self._found.get(path, path) for path in self._paths]
        if self._root == os.path.abspath(folder) and set(own).issuperset(names):
            return set(names)
        real_folder = functools.cache(os.path.realpath)

        def real(root: str | Path, name: str) -> tuple[str, str]:
            above, _, file = os.path.join(root, name).rpartition("/")
            return real_folder(above), file

        files = {real(self._root, path) for path in own if "\0" not in path}
        return {name for name in names if real(folder, name) in files}

    @contextlib.contextmanager
    def _file(self, row: int) -> Iterator[tuple[str, os.stat_result]]:
        name = str(self._paths[int(row)])
        path = os.path.join(self._root, self._found.get(name, name))
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise OSError("not a file")
            if status.st_size > MAX_IMAGE_BYTES:
                raise OSError(f"past the limit of {MAX_IMAGE_BYTES:,} bytes")
            yield path, status
        except FileNotFoundError:
            raise BrokenImageError(f"{name}: the file is missing (looked for {path})") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise BrokenImageError(f"{name}: the file cannot be read ({cause})") from None


class ArrayImages(Images):
    """Pictures in one uint8 array: grey, (rows, height, width), or RGB, with a last axis of 3."""

    def __init__(self, pixels: np.ndarray, name: str) -> None:
        self._pixels = pixels
        self._name = name
        kind = "P5" if pixels.ndim == 3 else "P6"  # `read` gives a PGM or a PPM file
        self._header = f"{kind} {pixels.shape[2]} {pixels.shape[1]} 255\n".encode()

    def names(self, rows: np.ndarray) -> list[str]:
        return [f"{self._name}/{row}" for row in np.asarray(rows).tolist()]

    def read(self, row: int) -> bytes:
        return self._header + self._pixels[row].tobytes()

    def stamp(self, row: int) -> str:
        return hashlib.blake2b(self.read(row), digest_size=16).hexdigest()

    def decode(self, row: int, data: bytes, short_side: int | None = None) -> Image.Image:
        return Image.fromarray(self._pixels[row]).convert("RGB")
