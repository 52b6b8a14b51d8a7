"""Files by their relative paths, whether they lie in a folder or in archives."""

import abc
import collections
import contextlib
import io
import itertools
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from data_pipelines.base.errors import InputError
from data_pipelines.io.archives import Member, PackedImages, list_members
from data_pipelines.io.images import ImageFiles, is_image
from data_pipelines.rows import natural_key, split_in_name
from data_pipelines.stream import Images

_CLUTTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
_OTHER_FILES = 50_000  # a search passes so many, beside ten for each row, before it gives up
# Label Studio's eight hex digits. Those of a date, or of a longer id, are part of the name.
UPLOAD_PREFIX = re.compile(r"(?<![^/])(?!(?:19|20)\d{6})[0-9a-f]{8}-(?![0-9a-f]{4}-)(?=[^/]+$)")


def is_clutter(name: str) -> bool:
    """Return whether `name` is that of a hidden or a system file."""
    return name.startswith(".") or name.lower() in _CLUTTER


def printable(name: str) -> str:
    """Return a file's `name` with the bytes that are no UTF-8 escaped."""
    return os.fsencode(name).decode(errors="backslashreplace")


def list_files(folder: Path, in_order: bool = True, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the paths below `folder`, `in_order` of their numbers. Links never lead in circles."""
    if (real := folder.resolve()) in above:
        return
    entries = [entry for entry in os.scandir(folder) if not is_clutter(entry.name)]
    for entry in sorted(entries, key=lambda entry: _place(entry.name)) if in_order else entries:
        if entry.is_dir():
            below = list_files(Path(entry.path), in_order, (*above, real))
            yield from (f"{entry.name}/{name}" for name in below)
        else:
            yield entry.name


def images_by_name(root: Path, rows: int) -> dict[str, list[str]]:
    """Return the images below `root` under their plain names, with the suffix and without."""
    named = collections.defaultdict(list)
    with contextlib.suppress(PermissionError):
        for file in filter(is_image, itertools.islice(list_files(root), 10 * rows + _OTHER_FILES)):
            name = plain_path(file.rpartition("/")[2])
            named[name].append(file)
            named[name.rpartition(".")[0]].append(file)
    return named


def plain_path(path: str) -> str:
    """Return `path` with one spelling of each accent, and less what an upload has added."""
    return UPLOAD_PREFIX.sub("", unicodedata.normalize("NFC", path))


def _place(name: str) -> tuple[list[str | int], str]:
    return natural_key(name), name


class Tree(abc.ABC):
    """Paths are relative to `path`, and those of folders end in a slash."""

    path: Path

    @abc.abstractmethod
    def has(self, name: str) -> bool:
        """Say whether there is a file or folder of this `name`."""

    @abc.abstractmethod
    def files(self, below: str = "") -> list[str]:
        """Return what `list_files` would for the folder `below`; nothing if it is absent."""

    @abc.abstractmethod
    def open(self, name: str) -> IO[bytes]:
        """Open the file `name`."""

    @abc.abstractmethod
    def images(self, names: Sequence[str]) -> Images:
        """Return a row for each of the files `names`."""


class Folder(Tree):
    """The folder at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def files(self, below: str = "") -> list[str]:
        return list(list_files(self.path / below)) if (self.path / below).is_dir() else []

    def open(self, name: str) -> IO[bytes]:
        return open(self.path / name, "rb")

    def images(self, names: Sequence[str]) -> Images:
        return ImageFiles(names, self.path)


class Archives(Tree):
    """The zip or tar files `archives`, as if unpacked at `path`, less any folder that wraps all.

    Of several, each goes in a folder named after its split, or else after itself.
    """

    def __init__(self, path: Path, archives: Sequence[Path]) -> None:
        self.path = path
        members: dict[str, Member] = {}
        splits = [split_in_name(archive.name) for archive in archives]
        for archive, split in zip(archives, splits, strict=True):
            inside = _unwrapped(archive)
            home = "" if len(archives) == 1 else f"{split if all(splits) else archive.stem}/"
            for name, member in inside.items():
                if (other := members.setdefault(home + name, member)) is not member:
                    raise InputError(
                        f"{path}: {other.archive.name} and {archive.name} both hold {name}. "
                        "Name one archive, or keep each dataset in a folder of its own."
                    )
        names = sorted(members, key=lambda name: [*map(_place, name.split("/"))])
        self._members = {name: members[name] for name in names}

    def has(self, name: str) -> bool:
        return any(member.startswith(name) for member in self._members)

    def files(self, below: str = "") -> list[str]:
        return [name.removeprefix(below) for name in self._members if name.startswith(below)]

    def open(self, name: str) -> IO[bytes]:
        return io.BytesIO(self._members[name].read(name))

    def images(self, names: Sequence[str]) -> Images:
        return PackedImages(names, self._members)


def _unwrapped(archive: Path) -> dict[str, Member]:
    members = {name.replace("\\", "/"): member for name, member in list_members(archive)}
    names = [name for name in members if not any(map(is_clutter, name.split("/")))]
    wrapper = posixpath.commonpath([posixpath.dirname(name.lstrip("/")) for name in names] or [""])
    if all("/" not in name.removeprefix(f"{wrapper}/") for name in names):
        wrapper = wrapper.rpartition("/")[0]  # the last folder may be the only class
    return {name.removeprefix(f"{wrapper}/"): members[name] for name in names}
