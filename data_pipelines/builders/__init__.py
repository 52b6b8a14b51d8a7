"""TFDS builders. Import `data_pipelines.builders.datasets` to register them with TFDS."""

import re
from pathlib import Path

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from data_pipelines.options import DEFAULTS, DataOptions

MAX_BROKEN = 0.05


def build(
    name: str,
    manual_dir: str,
    data_dir: str,
    options: DataOptions = DEFAULTS,
    max_broken: float = MAX_BROKEN,
) -> Path:
    """Prepare the images of `manual_dir` as the TFDS dataset `name`, and return its folder.

    `name` is cloc, cglm, clear, or a name of your own for any other images that `load` reads.
    The same call continues an interrupted build.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*|clear/100?", name):
        raise InputError(
            f"{name!r} cannot name a dataset. Use cloc, cglm, clear, or a name of your own "
            "in small letters, digits and underscores."
        )
    if not manual_dir:
        raise InputError("--manual_dir is needed: the dataset's folder, or a manifest.")
    urls.refuse(manual_dir, "--manual_dir")
    urls.refuse(data_dir, "--data_dir")
    if options.order != "time":
        raise InputError(
            f"A dataset is built in time order. Give --order={options.order} when you stream it."
        )
    from data_pipelines.readers.record_files import require_array_record

    require_array_record()
    from data_pipelines.builders import datasets

    return datasets.prepare(name, manual_dir, data_dir, options, max_broken)
