"""The lock of a work directory or a memory."""

from pathlib import Path

from data_pipelines.base.lock import DirectoryLock
from ocl_jax.distributed import hosts
from ocl_jax.storage import layout
from ocl_jax.storage.files import MovedError


class WriterLock(DirectoryLock):
    """The lock of `directory`. Of several hosts, only the one that writes takes it."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory, layout.LOCK)

    def acquire(self) -> None:
        """Take the lock, or check that it is still the directory's."""
        if hosts.is_writer():
            super().acquire()
            if self.has_moved():
                raise MovedError(self.directory)
