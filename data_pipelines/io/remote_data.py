"""Data in an object store. Tables and features are copied here; images are read where they are."""

import contextlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from data_pipelines.base import atomic
from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.base.limits import MAX_IMAGE_BYTES
from data_pipelines.base.lock import DirectoryLock
from data_pipelines.base.prefetch import prefetched
from data_pipelines.io import objects, urls
from data_pipelines.io.images import ImageFiles

_SHARDS = (".npz", ".safetensors")
_UNFINISHED = "upload-unfinished"  # without it, half of the shards would pass for a dataset


def fetch(place: str) -> Path:
    """Bring the copy of the file or folder of shards at the URL `place` up to date; return it."""
    path = urls.local_path(place)
    url = urls.shown(path)
    try:
        entry = objects.describe(url)
    except FileNotFoundError:
        raise InputError(f"{url}: no such object or folder. Check the bucket and name.") from None
    wanted = {path: entry} if entry.version else _shards(url, path)
    folder = path.parent if entry.version else path
    with DirectoryLock(folder, ".download.lock", wait=True):  # tasks on one machine share a copy
        for _ in prefetched(lambda file: _download(file, wanted[file]), wanted, objects.THREADS):
            pass
        for stale in [] if entry.version else set(folder.iterdir()) - set(wanted):
            if stale.suffix in _SHARDS:
                stale.unlink()
    return path


def check_target(path: Path) -> None:
    """Refuse a URL's folder that holds more than shards, as `feature_files.check_target` does."""
    if (url := urls.url_of(path)) and path.suffix.lower() != ".npz":
        names = set(objects.listing(url)) - {_UNFINISHED}
        if not all(name.startswith("shard-") for name in names):
            raise InputError(f"{url}: exists and is not a feature file. Choose another name.")


def publish(path: Path) -> None:
    """If `path`, a feature file or a folder of shards, is the copy of a URL, upload it."""
    if not (url := urls.url_of(path)):
        return
    if path.is_file():
        objects.upload(path, url)
        return
    objects.write(f"{url}/{_UNFINISHED}", b"")
    names = {shard.name for shard in path.iterdir()}
    for name in sorted(names):
        objects.upload(path / name, f"{url}/{name}")
    objects.delete(url, set(objects.listing(url)) - names - {_UNFINISHED})
    objects.delete(url, [_UNFINISHED])


def _shards(url: str, folder: Path) -> dict[Path, objects.ObjectInfo]:
    entries = objects.listing(url)
    if _UNFINISHED in entries:
        raise InputError(f"{url}: its upload is not finished. Wait, or repeat `ocl-jax extract`.")
    if shards := {folder / name: entries[name] for name in entries if name.endswith(_SHARDS)}:
        return shards
    raise InputError(
        f"{url}: holds no feature shards, and a folder of images must be on this machine. "
        "Name a manifest that lists the images, or copy them here."
    )


def _download(path: Path, entry: objects.ObjectInfo) -> None:
    version = path.with_name(f".{path.name}.version")
    if path.exists() and version.exists() and version.read_text() == entry.version:
        return
    with atomic.replacing(path) as partial:
        objects.download(urls.shown(path), partial)
    version.write_text(entry.version)


class ImageObjects(ImageFiles):
    """One object a row. Each of `paths` is a URL, or starts from `root`, which may be a URL's copy.

    An object that is absent is a broken image. A store that fails is an error.
    """

    def __init__(self, paths: Sequence[str], root: Path) -> None:
        super().__init__(paths, root)
        self._home = urls.shown(root)

    def read(self, row: int) -> bytes:
        if not (url := self._url(row)):
            return super().read(row)
        with self._if_present(row, url):
            return objects.read(url, MAX_IMAGE_BYTES)

    def stamp(self, row: int) -> str:
        if not (url := self._url(row)):
            return super().stamp(row)
        with self._if_present(row, url):
            return f"{url}:{objects.describe(url).version}"

    def _url(self, row: int) -> str | None:
        name = str(self._paths[int(row)])
        place = name if urls.is_url(name) else os.path.join(self._home, name)
        scheme, _, key = place.partition("://")
        return f"{scheme}://{posixpath.normpath(key)}" if scheme in urls.EXTRAS else None

    @contextlib.contextmanager
    def _if_present(self, row: int, url: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            name = self._paths[int(row)]
            raise BrokenImageError(f"{name}: the object is missing (looked for {url})") from None
