"""The commit records of a work directory in an object store. The newest says what it holds."""

import json
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from data_pipelines.base.errors import InputError
from data_pipelines.io import objects
from ocl_jax.storage import files, upgrade

FOLDER = "commits"
_NAME = re.compile(r"(\d+)\.json")


class Commit(NamedTuple):
    number: int
    token: str  # random, so that two writers' records always differ
    digests: dict[str, str]  # by file, that of its last piece
    empty_folders: list[str]


NONE = Commit(0, "", {}, [])


class ConflictError(InputError):
    """Another writer's commit has come first."""

    def __init__(self, url: str) -> None:
        super().__init__(
            f"Another writer has committed to {url} since it was opened here, so this change was "
            "not saved. Let only one write at a time. Repeating the command goes on from theirs."
        )


def newest(url: str) -> Commit:
    """Return the newest commit at `url`, or `NONE`."""
    while number := max(_numbers(url), default=0):
        try:
            return _parse(objects.read(f"{url}/{_name(number)}"), f"{url}/{_name(number)}")
        except FileNotFoundError:  # a later one has replaced it
            continue
    return NONE


def create(url: str, commit: Commit) -> None:
    """Make `commit` the newest. Of two writers with the same number, the store lets one through."""
    record = json.dumps({"format_version": upgrade.FORMAT_VERSION, **commit._asdict()})
    try:
        objects.write(f"{url}/{_name(commit.number)}", record.encode(), exclusive=True)
    except objects.StoreError:
        if commit.number not in _numbers(url):
            raise
    # Also when the write went through: the number of a deleted record can be taken again.
    if newest(url) != commit:
        raise ConflictError(url)


def before(url: str, commit: Commit) -> list[str]:
    """Return the names of the records that `commit` has replaced."""
    return [_name(number) for number in _numbers(url) if number < commit.number]


def _name(number: int) -> str:
    return f"{FOLDER}/{number:08}.json"


def _numbers(url: str) -> list[int]:
    return [int(m[1]) for m in map(_NAME.fullmatch, objects.listing(f"{url}/{FOLDER}")) if m]


def _parse(data: bytes, url: str) -> Commit:
    try:
        commit = Commit(**files.parse_json(data, url)[0])
        names = [PurePosixPath(name) for name in (*commit.digests, *commit.empty_folders)]
    except TypeError:
        raise files.DamagedError(url, "its keys are not those of a commit") from None
    if any(name.is_absolute() or ".." in name.parts for name in names):
        raise files.DamagedError(url, "it names a file outside the work directory")
    return commit
