"""Which places are in an object store, and where this machine keeps its copies of them."""

import os
import re
from pathlib import Path

from data_pipelines.base.cache import cache_folder
from data_pipelines.base.errors import InputError

EXTRAS = {"s3": "s3", "gs": "gcs"}  # by scheme, the extra that installs its client
# pathlib turns s3:// into s3:/.
_URL = re.compile(r"([a-zA-Z][\w+.-]+):(?://|(?<=^s3:)/|(?<=^gs:)/)(.*)", re.DOTALL)


def is_url(place: str | os.PathLike[str]) -> bool:
    """Tell whether `place` is a URL, of any scheme."""
    return bool(_URL.match(os.fspath(place)))


def refuse(place: str | os.PathLike[str], name: str) -> None:
    """Raise InputError if `place`, which messages call `name`, is a URL."""
    if is_url(place):
        raise InputError(
            f"{name} takes a path on this machine, and {place} is a URL. Only --workdir, "
            "--cache_dir, --data and the --out of extract can be in an object store."
        )


def local_path(place: str | os.PathLike[str]) -> Path:
    """Return `place` as a path. That of a URL is where its copy is kept.

    >>> url_of(local_path("s3://bucket/runs/") / "acm")
    's3://bucket/runs/acm'
    """
    if not (match := _URL.match(os.fspath(place))):
        return Path(place).expanduser()
    scheme, parts = match[1], [part for part in match[2].split("/") if part]
    if scheme not in EXTRAS:
        raise InputError(f"{place}: a URL must begin with s3:// or gs://. Else give a local path.")
    if not parts or {".", ".."} & set(parts) or set("*?[]") & set(match[2]):
        raise InputError(
            f"{place}: write a URL as {scheme}://BUCKET/NAME, with no part that is . or .., and "
            "none of * ? [ ]."
        )
    return _copies().joinpath(scheme, *parts)


def lasting(place: str) -> str:
    """Return a path, a URL or "" in a form that holds in any current folder."""
    return place if not place or is_url(place) else str(local_path(place).resolve())


def url_of(path: Path) -> str | None:
    """Return the URL of which `path` is the copy, or None for any other path."""
    if not path.is_relative_to(root := _copies()):
        return None
    return path.relative_to(root).as_posix().replace("/", "://", 1)


def shown(path: Path) -> str:
    """Return `path` as its user knows it."""
    return url_of(path) or str(path)


def _copies() -> Path:
    return (cache_folder() / "remote").resolve()
