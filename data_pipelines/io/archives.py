"""Images read straight out of zip and tar files. Nothing is ever unpacked to disk."""

import contextlib
import os
import struct
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.base.limits import MAX_IMAGE_BYTES
from data_pipelines.io.images import EncodedImages, ImageFiles, file_stamp

_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
_IN_TAR = -1  # in place of a zip compression method
# 32 bytes a member, where the standard library's objects take about 500: CLOC has 39 million.
_MEMBER = np.dtype(
    [
        ("name_hash", "i8"),
        ("offset", "i8"),
        ("size", "i8"),
        ("crc", "u4"),
        ("method", "i2"),
        ("archive", "u2"),
    ]
)


def zip_data_offset(descriptor: int, header_offset: int) -> int:
    """Return where a zip member's data begins."""
    header = os.pread(descriptor, _ZIP_HEADER.size, header_offset)
    return header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(header))


class Member(NamedTuple):
    """Where a file lies in an archive."""

    archive: Path
    offset: int
    size: int
    crc: int
    method: int

    def read(self, name: str) -> bytes:
        """Return the file's bytes, or raise a `BrokenImageError` that calls it `name`."""
        try:
            return _unpacked(*self)
        except (OSError, zlib.error, struct.error) as error:
            raise BrokenImageError(
                f"{name}: cannot be read from {self.archive} ({error})"
            ) from None

    def stamp(self) -> str:
        """Return what `Images.stamp` does."""
        return f"{file_stamp(self.archive)}:{self.offset}"


class PackedImages(EncodedImages):
    """A row for each of `names`, which are keys of `members`."""

    def __init__(self, names: Sequence[str], members: Mapping[str, Member]) -> None:
        self._names, self._members = names, members

    def names(self, rows: np.ndarray) -> list[str]:
        return [self._names[row] for row in np.asarray(rows).tolist()]

    def read(self, row: int) -> bytes:
        return self._member(row).read(self._names[row])

    def stamp(self, row: int) -> str:
        return self._member(row).stamp()

    def _member(self, row: int) -> Member:
        if self._names[row] not in self._members:
            raise BrokenImageError(f"{self._names[row]}: the file is missing from the archive")
        return self._members[self._names[row]]


class ArchivedImages(ImageFiles):
    """Files under `root` that may still be packed: `a/b.jpg` in `a.zip`, or in any `*.tar`."""

    def __init__(self, paths: Sequence[str], root: Path) -> None:
        super().__init__(paths, root)
        root = root.absolute()
        self._zips = {path.stem: [path] for path in root.glob("*.zip")}
        self._tars = sorted(root.glob("*.tar"))
        self._indexes: dict[Path, _Index] = {}
        self._lock = threading.Lock()

    def read(self, row: int) -> bytes:
        try:
            return super().read(row)
        except BrokenImageError:
            if not (found := self._find(row)):
                raise
        return found[1].read(found[0])

    def stamp(self, row: int) -> str:
        try:
            return super().stamp(row)
        except BrokenImageError:
            if not (found := self._find(row)):
                raise
        return found[1].stamp()

    def _find(self, row: int) -> tuple[str, Member] | None:
        name = self.names(np.array([row]))[0]
        top, _, rest = name.partition("/")
        archives = self._zips.get(top, self._tars)
        if not archives:
            return None
        with self._lock:
            if archives[0] not in self._indexes:
                self._indexes[archives[0]] = _Index(archives)
        index = self._indexes[archives[0]]
        for candidate in (rest, name) if top in self._zips else (name,):
            if (member := index.find(candidate)) is not None:
                _, *place, number = member.item()
                return name, Member(archives[number], *place)
        return None


class _Index:
    def __init__(self, archives: list[Path]) -> None:
        entries = (
            (hash(name), *member[1:], number)
            for number, path in enumerate(archives)
            for name, member in list_members(path)
        )
        members = np.fromiter(entries, _MEMBER)
        self._members = members[np.argsort(members["name_hash"], kind="stable")]
        self._hashes = self._members["name_hash"].copy()  # contiguous, or each search copies it

    def find(self, name: str) -> np.void | None:
        place = int(np.searchsorted(self._hashes, hash(name), "right")) - 1
        return self._members[place] if place >= 0 and self._hashes[place] == hash(name) else None


def list_members(path: Path) -> Iterator[tuple[str, Member]]:
    """Yield the name and the place of each file in the zip or tar file at `path`."""
    path = path.absolute()
    if path.suffix.lower() == ".zip":
        yield from zip_members(path)
        return
    with _reading(path), tarfile.open(path, "r:") as tar:
        for entry in filter(tarfile.TarInfo.isfile, tar):
            place = (entry.offset_data, entry.size, 0, _IN_TAR)
            yield entry.name.removeprefix("./"), Member(path, *place)


def zip_members(path: Path) -> Iterator[tuple[str, Member]]:
    """Do `list_members` for a zip file, whatever its name."""
    path = path.absolute()
    with _reading(path), zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            # A member that would unpack past the limit is refused by its size, unread.
            size = info.file_size if info.file_size > MAX_IMAGE_BYTES else info.compress_size
            place = (info.header_offset, size, info.CRC, info.compress_type)
            if not info.is_dir():
                yield info.filename.removeprefix("./"), Member(path, *place)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise InputError(
            f"{path}: the archive is damaged or incomplete ({error}). Download it again."
        ) from None


def _unpacked(archive: Path, offset: int, size: int, crc: int, method: int) -> bytes:
    if method not in (_IN_TAR, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise OSError("its compression method is unusual; unpack the archive")
    if size > MAX_IMAGE_BYTES:
        raise OSError(f"past the limit of {MAX_IMAGE_BYTES:,} bytes")
    with open(archive, "rb", buffering=0) as file:
        if method == _IN_TAR:
            return os.pread(file.fileno(), size, offset)
        data = os.pread(file.fileno(), size, zip_data_offset(file.fileno(), offset))
    if method == zipfile.ZIP_DEFLATED:
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, MAX_IMAGE_BYTES)
    if zlib.crc32(data) != crc:
        raise OSError(f"wrong checksum, or past the limit of {MAX_IMAGE_BYTES:,} bytes")
    return data
