"""The forms in which users hand over a picture, and the hash by which it is known again."""

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import MAX_IMAGE_BYTES
from data_pipelines.base.rules import Rendering
from data_pipelines.io import images as image_files
from data_pipelines.io.rendering import is_deep, is_plain, pages, to_rgb
from ocl_jax.memory.hashes import hash_bytes

Picture = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray
Pictures = Picture | Iterable[Picture]

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # the others occur among the pixels
# Comments and applications' segments, but for those that say how to read the colours.
_JPEG_METADATA = re.compile(rb"\xff[\xe0-\xef\xfe]..(?!JFIF\0|ICC_PROFILE\0|Adobe)", re.DOTALL)


def listed(images: Any) -> tuple[list[Any], list[str]]:
    """Return one or many `images` as pictures that can be read again, and their paths or ""."""
    if hasattr(images, "ndim") and images.dtype.kind not in "OUS":
        images = np.asarray(images) if images.ndim == 4 else [np.asarray(images)]
    elif isinstance(images, str | bytes) or hasattr(images, "read"):
        images = [images]
    pictures, names = [], []
    for picture in images if isinstance(images, Iterable) else [images]:
        is_file = hasattr(picture, "read")
        name = getattr(picture, "name", None) if is_file else picture
        names.append(os.fspath(name) if isinstance(name, str | os.PathLike) else "")
        pictures.append(_rest_of(picture) if is_file else picture)
    return pictures, names


def opened(
    picture: Any, short_side: int | None, rendering: Rendering, name: str = ""
) -> tuple[Image.Image, int]:
    """Return a listed `picture` in RGB, with the hash of its file or else of its pixels.

    A large JPEG may come reduced, down to `short_side`. Errors call the picture `name`.
    """
    if isinstance(picture, str | os.PathLike | bytes):
        data = _file_of(picture)
        image = image_files.decode(data, short_side, name or "The image", rendering)
        return image, hash_bytes(data)
    image = to_rgb(_as_image(picture), rendering)
    return image, hash_bytes(repr(image.size).encode() + image.tobytes())


def _as_image(picture: Any) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture
    if isinstance(picture, bytes):
        return image_files.open_image(io.BytesIO(picture))
    pixels = np.asarray(picture)
    shaped = pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))
    if pixels.dtype != np.uint8 or not shaped or not pixels.size:
        raise InputError(
            "A picture is a path, an open file, a file's bytes, a PIL image, or a uint8 array "
            f"of shape (height, width, 3), not {pixels.dtype} of shape {pixels.shape}."
        )
    return Image.fromarray(pixels)


def prepared(
    named: Iterable[tuple[str, Any]],
    prepare: Callable[[Image.Image], np.ndarray],
    rendering: Rendering,
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `prepare` makes of listed pictures, each after its name; and their hashes."""
    pixels, hashes = [], []
    for name, picture in named:
        image, content_hash = opened(picture, getattr(prepare, "resize", None), rendering, name)
        pixels.append(prepare(image))
        hashes.append(content_hash)
    return np.stack(pixels), np.array(hashes, np.uint64)


def without_metadata(picture: Any) -> bytes:
    """Return a file with a listed `picture`'s very pixels, and no place, time or comment.

    A JPEG stays one. Any other becomes an upright PNG, or a TIFF if it has depth, alpha or pages.
    """
    if isinstance(picture, str | os.PathLike):
        picture = _file_of(picture)
    if isinstance(picture, bytes) and picture.startswith(_JPEG_START):
        return _bare_jpeg(picture)
    file, image = io.BytesIO(), _as_image(picture)
    if is_plain(image):
        to_rgb(image, Rendering()).save(file, "PNG", compress_level=1, icc_profile=None)
    else:
        first, *others = (_bare(page) for page in pages(image))
        first.save(file, "TIFF", compression="tiff_deflate", save_all=True, append_images=others)
    return file.getvalue()


def _bare(page: Image.Image) -> Image.Image:
    if not is_deep(page) and page.mode != "LA":
        grey_or_colour = Image.getmodebase(page.mode).replace("P", "RGB")
        page = page.convert("RGBA" if page.has_transparency_data else grey_or_colour)
    return Image.fromarray(np.asarray(page))


def _bare_jpeg(data: bytes) -> bytes:
    """Copy the segments that decoding needs. Saving it anew would change the pixels."""
    parts, position = [_JPEG_START], len(_JPEG_START)
    with contextlib.suppress(Exception):  # as in decoding, damaged EXIF data means upright
        exif, stored = Image.Exif(), image_files.open_image(io.BytesIO(data)).getexif()
        exif[ExifTags.Base.Orientation] = stored[ExifTags.Base.Orientation]
        content = exif.tobytes()
        parts.append(b"\xff\xe1" + (len(content) + 2).to_bytes(2, "big") + content)
    # What follows the end, such as a phone's second frame or video, has metadata of its own.
    while (marker := _JPEG_MARKER.search(data, position)) and marker[0] != _JPEG_END:
        stop = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2], "big")
        is_metadata = _JPEG_METADATA.match(data, marker.start())
        parts.append(data[position : marker.start() if is_metadata else stop])
        position = stop
    return b"".join([*parts, data[position : marker.start() if marker else None], _JPEG_END])


def _file_of(picture: str | os.PathLike[str] | bytes) -> bytes:
    if isinstance(picture, bytes):
        return picture
    return image_files.ImageFiles([os.fspath(picture)]).read(0)


def thumbnail(picture: Any, side: int, rendering: Rendering) -> bytes:
    """Return a JPEG of a listed `picture` that is at most `side` pixels wide and high."""
    image, _ = opened(picture, side, rendering)
    image.thumbnail((side, side))
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85, comment=b"")
    return file.getvalue()


def _rest_of(file: Any) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise InputError("An image file was opened as text. Open it with the mode 'rb'.")
    data = bytearray()
    while piece := file.read(1 << 20):
        data += piece
        if len(data) > MAX_IMAGE_BYTES:
            raise InputError(f"An image file is past the limit of {MAX_IMAGE_BYTES:,} bytes.")
    if not data:
        raise InputError("An image file has nothing left to read. If it was read, seek to 0.")
    return bytes(data)
