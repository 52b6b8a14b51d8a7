"""The forms in which users hand over a picture, and the hash by which it is known again."""

import io
import os
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from PIL import Image

from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import MAX_IMAGE_BYTES
from data_pipelines.io import images as image_files
from ocl_jax.memory.hashes import hash_bytes

Picture = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | np.ndarray
Pictures = Picture | Iterable[Picture]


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


def opened(picture: Any, short_side: int | None, name: str = "") -> tuple[Image.Image, int]:
    """Return a listed `picture` in RGB, with the hash of its file or else of its pixels.

    A large JPEG may come reduced, down to `short_side`. Errors call the picture `name`.
    """
    if isinstance(picture, str | os.PathLike | bytes):
        data = as_file(picture)
        return image_files.decode(data, short_side, name or "The image"), hash_bytes(data)
    if not isinstance(picture, Image.Image):
        pixels = np.asarray(picture)
        shaped = pixels.ndim == 2 or pixels.shape[2:] in ((3,), (4,))
        if pixels.dtype != np.uint8 or not shaped or not pixels.size:
            raise InputError(
                "A picture is a path, an open file, a file's bytes, a PIL image, or a uint8 array "
                f"of shape (height, width, 3), not {pixels.dtype} of shape {pixels.shape}."
            )
        picture = Image.fromarray(pixels)
    image = image_files.to_rgb(picture)
    return image, hash_bytes(repr(image.size).encode() + image.tobytes())


def as_file(picture: Any) -> bytes:
    """Return the file of a listed `picture`. One that came as pixels is written as PNG."""
    if isinstance(picture, str | os.PathLike):
        return image_files.ImageFiles([os.fspath(picture)]).read(0)
    if isinstance(picture, bytes):
        return picture
    file = io.BytesIO()
    opened(picture, None)[0].save(file, "PNG", compress_level=1)
    return file.getvalue()


def thumbnail(picture: Any, side: int) -> bytes:
    """Return a JPEG of a listed `picture` that is at most `side` pixels wide and high."""
    image, _ = opened(picture, side)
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
