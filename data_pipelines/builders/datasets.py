"""The TFDS datasets: cloc, cglm, clear and manifest. None needs TensorFlow."""

import contextlib
import sys
from pathlib import Path
from typing import Any, ClassVar

import tensorflow_datasets as tfds

from data_pipelines.base.errors import InputError
from data_pipelines.builders.stream_builder import StreamBuilder, load_source
from data_pipelines.options import DataOptions
from data_pipelines.readers.prepared import data_root

_CLEAR_10_CLASSES = 11  # one is BACKGROUND


class Cloc(StreamBuilder):
    """CLOC: Flickr photos of 2004 to 2014 in time order, labelled by geographic cell."""


class Cglm(StreamBuilder):
    """CGLM: photos of Google Landmarks v2 in time order, labelled by landmark."""


class Clear(StreamBuilder):
    """CLEAR: Flickr photos in buckets of time, labelled by visual concept."""

    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name=size, description=f"CLEAR-{size}") for size in ("10", "100")
    ]


class Manifest(StreamBuilder):
    """Labelled images in stream order."""


def prepare(
    name: str, manual_dir: str, data_dir: str, options: DataOptions, max_broken: float
) -> Path:
    """Build the dataset `name` from the files in `manual_dir`, and return its folder."""
    name, _, config = name.partition("/")
    root = data_root(data_dir or options.data_dir)
    source = load_source(name, manual_dir, options)
    if name == "clear" and not config:
        config = "10" if len(source.classes) <= _CLEAR_10_CLASSES else "100"
    kind: Any = {kind.name: kind for kind in (Cloc, Cglm, Clear, Manifest)}.get(name)
    if kind is None:
        with tfds.core.registered.skip_registration():
            members = {"name": name, "__doc__": Manifest.__doc__, "__module__": __name__}
            kind = type(name, (StreamBuilder,), members)
    try:
        builder = kind(source=source, max_broken=max_broken, data_dir=root, config=config or None)
        builder.check_unchanged()
        with contextlib.redirect_stdout(sys.stderr):  # TFDS prints its progress
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    except OSError as error:
        raise InputError(
            f"{root}: cannot be written ({error}). Make room or choose another --data_dir; "
            "the same command continues the build."
        ) from None
    return Path(builder.data_dir)
