"""A file as a chain of immutable objects, so that a file that grows uploads only its growth.

A piece's digest covers its bytes and the digest before it, and its name holds both. So the last
digest alone names a whole file, and a listing of the pieces leads back from there to its start.

The name is COMMIT-BEFORE-DIGEST, and the digest a BLAKE2b. Pieces that the newest commit does not
need are deleted.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from data_pipelines.io.objects import ObjectInfo

START = "0"  # the digest before a file's first piece
_LARGEST = 32 << 20
_NAME = re.compile(r"(\d+)-([0-9a-f]+)-([0-9a-f]+)")


class FilePiece(NamedTuple):
    commit: int  # the one that it was uploaded for
    before: str
    digest: str
    size: int

    @property
    def name(self) -> str:
        return f"{self.commit}-{self.before}-{self.digest}"

    def holds(self, data: bytes) -> bool:
        return _digest(self.before, data) == self.digest


def listed(entries: Mapping[str, ObjectInfo]) -> list[FilePiece]:
    """Return the pieces in a folder's listing."""
    matches = ((_NAME.fullmatch(name), entry) for name, entry in entries.items())
    return [FilePiece(int(m[1]), m[2], m[3], entry.size) for m, entry in matches if m]


def last_digest(chain: Sequence[FilePiece]) -> str:
    return chain[-1].digest if chain else START


def length(chain: Sequence[FilePiece]) -> int:
    return sum(piece.size for piece in chain)


def chain_to(digest: str, by_digest: Mapping[str, FilePiece]) -> list[FilePiece]:
    """Return the pieces of the file that ends at `digest`. KeyError means that one is missing."""
    chain = []
    while digest != START:
        chain.append(by_digest[digest])
        digest = chain[-1].before
    return chain[::-1]


def cut(path: Path, known: Sequence[FilePiece], commit: int) -> Iterator[tuple[FilePiece, bytes]]:
    """Yield the pieces of the file at `path` that follow those `known`."""
    before = last_digest(known)
    with path.open("rb") as file:
        file.seek(length(known))
        while data := file.read(_LARGEST):
            yield (piece := FilePiece(commit, before, _digest(before, data), len(data))), data
            before = piece.digest


def ends_in_place(path: Path, chain: Sequence[FilePiece]) -> bool:
    """Tell whether the file at `path` still has the `chain`'s last piece where it was."""
    with path.open("rb") as file:
        file.seek(length(chain[:-1]))
        return not chain or chain[-1].holds(file.read(chain[-1].size))


def _digest(before: str, data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16, key=before.encode()).hexdigest()
