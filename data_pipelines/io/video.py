"""The frames of a video file, read with PyAV."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from data_pipelines.base.errors import InputError

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
)
# Listed, because FFmpeg also reads playlists, which would lead it to other files and to URLs.
_CONTAINERS = "mov,matroska,avi,asf,flv,ogg,mpeg,mpegvideo,mpegts"


class Frame(NamedTuple):
    """An upright frame, with its number and its time from the first."""

    number: int
    seconds: float
    pixels: np.ndarray  # uint8 (height, width, 3)


def is_video(path: str) -> bool:
    """Tell whether `path` has the name of a video file."""
    return path.lower().endswith(SUFFIXES)


def frames(path: str, every: float) -> Iterator[Frame]:
    """Yield the first frame in each span of `every` seconds of the video at `path`; 0 gives all."""
    try:
        import av
    except ModuleNotFoundError:
        raise InputError("Reading a video needs PyAV: pip install av.") from None
    try:
        with (
            open(path, "rb") as file,
            av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container,
        ):
            if not container.streams.video:
                raise InputError(f"{path}: holds no video stream.")
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            first, last_span = None, -1
            for number, frame in enumerate(container.decode(stream)):
                time = number / float(stream.guessed_rate or 1) if frame.pts is None else frame.time
                first = time if first is None else first
                # A time of exactly one span must not be rounded into the span before.
                span = math.floor((time - first) / every + 1e-6) if every else number
                if span > last_span:
                    last_span, pixels = span, frame.to_ndarray(format="rgb24")
                    yield Frame(number, time - first, np.rot90(pixels, round(frame.rotation / 90)))
            if first is None:
                raise InputError(f"{path}: the video has no frames.")
    except (av.FFmpegError, OSError) as error:
        raise InputError(
            f"{path}: cannot be read as a video ({error.strerror}). Check the path and the file."
        ) from None
