"""Writing a file or a folder so that a kill leaves the old one or the new one, never a part."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".ocl-partial"  # ends the name of whatever is still being written


@contextlib.contextmanager
def replacing(path: Path, shared: bool = False) -> Iterator[Path]:
    """Yield a temporary path at which to make a file or a folder, which then replaces `path`.

    Args:
        path: Where the result goes. If the block raises, `path` stays as it was.
        shared: Whether several writers may be at work at once. Each then gets a temporary name of
            its own. Otherwise the name is fixed, so the next writer clears what a kill has left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    tag = f".{uuid.uuid4().hex}" if shared else ""
    partial = path.with_name(path.name + tag + PARTIAL)
    remove(partial)
    try:
        yield partial
        for written in (*partial.rglob("*"), partial):
            sync(written)
        if partial.is_dir() and path.is_dir():
            _replace_folder(path, partial)
        else:
            partial.replace(path)
        sync(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        remove(partial)


def write_bytes(path: Path, data: bytes, shared: bool = False) -> None:
    """Replace the file at `path` by one that holds `data`. `shared` is as in `replacing`."""
    with replacing(path, shared) as partial:
        partial.write_bytes(data)


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _replace_folder(path: Path, new: Path) -> None:
    """Move the old folder aside first, because a rename cannot replace one that holds files."""
    old = new.with_name(f"{new.name}.old")
    path.replace(old)
    new.replace(path)
    remove(old)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
