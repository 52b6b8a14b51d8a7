"""One writer to a directory. The kernel frees the lock however its holder ends."""

import fcntl
import os
from pathlib import Path
from typing import IO, Self

from data_pipelines.base.errors import InputError


class InUseError(InputError):
    """A directory whose lock another writer holds."""


class DirectoryLock:
    """An exclusive `flock` on the file `name` in `directory`, which is made if need be.

    If another has it, this refuses at once, unless it is to `wait`.
    """

    def __init__(self, directory: Path, name: str, wait: bool = False) -> None:
        self.directory, self._name, self._wait = directory, name, wait
        self._file: IO[bytes] | None = None

    def acquire(self) -> None:
        """Take the lock. Taking it again does nothing."""
        if self._file:
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        file = (self.directory / self._name).open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if self._wait else fcntl.LOCK_NB))
        except BlockingIOError:
            file.close()
            raise InUseError(
                f"{self.directory} is in use by another writer. Wait for it to finish, or use "
                "another directory. Reading is possible meanwhile."
            ) from None
        except OSError as error:
            file.close()
            raise InputError(
                f"{self.directory} is on a file system that cannot lock files (flock: "
                f"{error.strerror}), so two writers could not be kept apart. Have it mounted with "
                "locks (-o flock on Lustre, lockd on NFS), or use another disk or an object store."
            ) from None
        self._file = file

    def has_moved(self) -> bool:
        """Return whether the lock is held on a file that is no longer the directory's."""
        if not self._file:
            return False
        path, held = self.directory / self._name, os.fstat(self._file.fileno())
        return not (path.exists() and os.path.samestat(path.stat(), held))

    def release(self) -> None:
        """Free the lock, if it is held."""
        file, self._file = self._file, None
        if file:
            file.close()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
