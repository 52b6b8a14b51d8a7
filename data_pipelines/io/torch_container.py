"""The two containers of `torch.save`: a zip file, and the run of pickles from before 1.6."""

import contextlib
import io
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NoReturn

import numpy as np

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_BUFFER_BYTES = 4 << 20


class PlainUnpickler(pickle.Unpickler):
    """Builds only lists, numbers, strings and the like."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is never loaded")


class TorchContainer:
    """An open `file`. Read `pickled`, the saved object, first; its tensors' numbers come after."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._archive = zipfile.ZipFile(file) if file.peek(2).startswith(b"PK") else None
        self.pickled: IO[bytes] = file
        if self._archive:
            self._folder = self._archive.namelist()[0].partition("/")[0]
            member = self._archive.open(f"{self._folder}/data.pkl")
            self.pickled = io.BufferedReader(member, _BUFFER_BYTES)  # type: ignore[type-var]
        elif PlainUnpickler(file).load() == _LEGACY_MAGIC:
            _version, _system = (PlainUnpickler(file).load() for _ in range(2))
        else:
            raise ValueError("it was not written by torch.save")

    def fill(self, storages: dict[str, np.ndarray]) -> None:
        """Read the numbers of the `storages` that the pickle named, by key, into those arrays."""
        for key in storages if self._archive else PlainUnpickler(self.pickled).load():
            if self._archive:
                data = self._archive.read(f"{self._folder}/data/{key}")
            else:
                self.pickled.read(8)  # the length again
                data = self.pickled.read(storages[key].nbytes)
            storages[key][:] = np.frombuffer(data, storages[key].dtype, len(storages[key]))


@contextlib.contextmanager
def open_torch_container(path: Path) -> Iterator[TorchContainer]:
    """Open the file at `path`, which is in either container."""
    with open(path, "rb") as file:
        yield TorchContainer(file)
