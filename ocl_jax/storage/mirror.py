"""A work directory in an object store, and the local folder in which the work is done.

The store is the truth. `restore` makes the folder equal its newest commit, and `publish` uploads
what the folder has gained, and then the next commit. Both do nothing for any other folder.
"""

import contextlib
import fnmatch
import json
import os
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from absl import logging

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from data_pipelines.base.lock import DirectoryLock, InUseError
from data_pipelines.base.prefetch import prefetched
from data_pipelines.io import objects, urls
from ocl_jax.distributed import hosts
from ocl_jax.storage import commits, files, layout, lock, pieces
from ocl_jax.storage.commits import Commit
from ocl_jax.storage.pieces import FilePiece

_PIECES = "pieces"
_LEDGER = ".mirror.json"


class _Copy(NamedTuple):
    """A local file, as it was when it last held the pieces of a commit."""

    stamp: list[int]  # inode, size, time
    chain: list[FilePiece]


def fetched(place: str | os.PathLike[str]) -> Path:
    """Return the local folder of `place`. For a URL, first download what that folder lacks."""
    directory = urls.local_path(place).resolve()
    if urls.is_url(place):
        restore(directory)
    return directory


def restore(directory: Path) -> None:
    """Make `directory` hold the newest commit, unless a writer on this machine is at work in it."""
    if not (url := urls.url_of(directory)):
        return
    with DirectoryLock(directory, ".restore.lock", wait=True):
        commit = commits.newest(url)
        if commit == commits.NONE and (
            found := sorted(set(layout.TOP_LEVEL) & set(objects.listing(url)))
        ):
            raise InputError(
                f"{url}/{found[0]} was not committed by ocl-jax, which would write over it. Choose "
                "another URL. To use a directory that was copied there, copy it back to a disk."
            )
        if commit == _read_ledger(directory)[0] and _has_checkpoints_of(directory, commit):
            return
        with contextlib.suppress(InUseError), DirectoryLock(directory, layout.LOCK):
            _download_newest(directory, url)


def restore_inside(directory: Path) -> None:
    """Restore each work directory directly inside `directory`, as a comparison's runs are."""
    if url := urls.url_of(directory):
        for name, entry in objects.listing(url).items():
            if not entry.version and objects.listing(f"{url}/{name}/{commits.FOLDER}"):
                restore(directory / name)


def publish(directory: Path, outdated: Collection[Path] = (), must_delete: bool = False) -> None:
    """Commit `directory` as it stands. The caller holds its lock.

    Args:
        directory: The local folder.
        outdated: Files and folders in it to leave out, which are deleted once this has succeeded.
        must_delete: Raise if the store keeps what the commit has replaced. Otherwise that warns.
    """
    if not (url := urls.url_of(directory)) or not hosts.is_writer():
        return
    last, known = _read_ledger(directory)
    if commits.newest(url) != last:
        raise commits.ConflictError(url)
    names, empty_folders = _contents(directory, outdated)
    copies = _upload(directory, url, names, known, last.number + 1)
    digests = {name: pieces.last_digest(copy.chain) for name, copy in copies.items()}
    commit = Commit(last.number + 1, uuid.uuid4().hex, digests, empty_folders)
    commits.create(url, commit)
    _write_ledger(directory, commit, copies)
    for name in filter(_is_result, names):
        if copies[name] != known.get(name):
            objects.upload(directory / name, f"{url}/{name}")
    # The page is named each time, for it may show a photo that has been erased.
    gone = {layout.REPORT, *filter(_is_result, known)} - set(names)
    try:
        objects.delete(url, [*gone, *commits.before(url, commit), *_unused(url, commit, copies)])
    except objects.StoreError as error:
        if must_delete:
            raise
        logging.warning("The save is whole, but older pieces could not be deleted. %s", error)


def expect_rewriting(directory: Path, paths: Collection[Path]) -> None:
    """Say that append-only files are about to change in place, which no stamp would show."""
    if urls.url_of(directory):
        commit, known = _read_ledger(directory)
        trusted = {name: copy for name, copy in known.items() if directory / name not in paths}
        _write_ledger(directory, commit, trusted)


def lock_and_publish(directory: Path) -> None:
    """`publish`, for a caller that has only added a report."""
    if urls.url_of(directory):
        with lock.WriterLock(directory):
            publish(directory)


def _upload(
    directory: Path, url: str, names: list[str], known: dict[str, _Copy], number: int
) -> dict[str, _Copy]:
    copies = {}

    def new_pieces() -> Iterator[tuple[FilePiece, bytes]]:
        for name in names:
            stamp, chain = _stamp(directory / name), _still_held(directory, name, known)
            copies[name] = _Copy(stamp, chain)
            if name not in known or stamp != known[name].stamp:
                for piece, data in pieces.cut(directory / name, chain, number):
                    chain.append(piece)
                    yield piece, data

    def send(new: tuple[FilePiece, bytes]) -> None:
        objects.write(f"{url}/{_PIECES}/{new[0].name}", new[1])

    for _ in prefetched(send, new_pieces(), objects.THREADS):
        pass
    return copies


def _unused(url: str, commit: Commit, copies: dict[str, _Copy]) -> list[str]:
    """Name the pieces that `commit` does not need. Those of a later one may be on their way."""
    used = {piece.digest for copy in copies.values() for piece in copy.chain}
    stored = pieces.listed(objects.listing(f"{url}/{_PIECES}"))
    earlier = (piece for piece in stored if piece.commit <= commit.number)
    return [f"{_PIECES}/{piece.name}" for piece in earlier if piece.digest not in used]


def _download_newest(directory: Path, url: str) -> None:
    known, commit = _read_ledger(directory)[1], commits.newest(url)
    while True:
        try:
            _download(directory, url, commit, known)
        except (KeyError, FileNotFoundError):
            if (later := commits.newest(url)) == commit:
                raise files.DamagedError(f"{url}/{_PIECES}", "a piece is missing") from None
            commit = later  # whose writer has deleted pieces. What has arrived is kept
        else:
            _write_ledger(directory, commit, {name: known[name] for name in commit.digests})
            return


def _download(directory: Path, url: str, commit: Commit, known: dict[str, _Copy]) -> None:
    """Make the files those of `commit`, and note each in `known`."""
    stored = {each.digest: each for each in pieces.listed(objects.listing(f"{url}/{_PIECES}"))}

    def receive(piece: FilePiece) -> bytes:
        if not piece.holds(data := objects.read(source := f"{url}/{_PIECES}/{piece.name}")):
            raise files.DamagedError(source, "its digest does not match")
        return data

    def download(name: str) -> None:
        path, chain = directory / name, pieces.chain_to(commit.digests[name], stored)
        held = _still_held(directory, name, known)
        if not held or pieces.last_digest(held) != pieces.last_digest(chain[: len(held)]):
            held = []
        # A file grows in place, since readers have it mapped. Any other change makes a new one.
        with (
            contextlib.nullcontext(path) if held else atomic.replacing(path) as target,
            target.open("r+b" if held else "wb") as file,
        ):
            file.seek(pieces.length(held))
            file.writelines(prefetched(receive, chain[len(held) :], objects.THREADS))
        known[name] = _Copy(_stamp(path), chain)

    # A checkpoint appears after the rows that it counts on.
    checkpoints = {name for name in commit.digests if _is_checkpoint(name)}
    for names in (commit.digests.keys() - checkpoints, checkpoints):
        for _ in prefetched(download, names, objects.THREADS):
            pass
    for name in commit.empty_folders:
        (directory / name).mkdir(parents=True, exist_ok=True)
    _remove_all_but(directory, [*commit.digests, *commit.empty_folders])


def _still_held(directory: Path, name: str, known: dict[str, _Copy]) -> list[FilePiece]:
    """Return the pieces that a file is known to begin with, without reading all of it."""
    if name not in known or not (path := directory / name).exists():
        return []
    stamp, (before, chain) = _stamp(path), known[name]
    is_append_only = any(fnmatch.fnmatch(name, pattern) for pattern in layout.APPEND_ONLY)
    may_have_grown = is_append_only and stamp[0] == before[0]
    is_held = stamp == before or (may_have_grown and pieces.ends_in_place(path, chain))
    return list(chain) if is_held else []


def _has_checkpoints_of(directory: Path, commit: Commit) -> bool:
    """Tell whether no file of `commit` is missing, and no checkpoint is waiting for one."""
    present, committed = set(_contents(directory)[0]), set(commit.digests)
    unpublished = (name for name in present - committed if _is_checkpoint(name))
    return committed <= present and not any(unpublished)


def _contents(directory: Path, outdated: Collection[Path] = ()) -> tuple[list[str], list[str]]:
    """Return the names of the whole files, and of the empty folders."""
    names, empty_folders = [], []
    for path in _own_paths(directory):
        name = path.relative_to(directory).as_posix()
        if atomic.PARTIAL in name or any(each in outdated for each in (path, *path.parents)):
            continue
        if path.is_file():
            names.append(name)
        elif path.is_dir() and not any(path.iterdir()):
            empty_folders.append(name)
    return names, empty_folders


def _remove_all_but(directory: Path, names: list[str]) -> None:
    kept = {directory / each for path in map(Path, names) for each in (path, *path.parents)}
    for path in set(_own_paths(directory)) - kept:
        atomic.remove(path)


def _own_paths(directory: Path) -> list[Path]:
    tops = [directory / name for name in layout.TOP_LEVEL if (directory / name).exists()]
    return sorted(path for top in tops for path in (top, *top.rglob("*")))


def _is_checkpoint(name: str) -> bool:
    return name.partition("/")[0] == layout.CHECKPOINTS


def _is_result(name: str) -> bool:
    return name.partition("/")[0] in layout.RESULTS


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def _read_ledger(directory: Path) -> tuple[Commit, dict[str, _Copy]]:
    """Return the commit that `directory` last held, and its files then."""
    if not (path := directory / _LEDGER).exists():
        return commits.NONE, {}
    commit, copies = json.loads(path.read_bytes())
    return Commit(*commit), {
        name: _Copy(stamp, [FilePiece(*piece) for piece in chain])
        for name, (stamp, chain) in copies.items()
    }


def _write_ledger(directory: Path, commit: Commit, copies: dict[str, _Copy]) -> None:
    atomic.write_bytes(directory / _LEDGER, json.dumps([commit, copies]).encode())
