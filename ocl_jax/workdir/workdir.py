"""The files of a work directory, and the rule that it holds one run."""

import hashlib
import os
from pathlib import Path

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from ocl_jax.learners.knn.directory import read_checkpoint
from ocl_jax.models.adapters import Adapter
from ocl_jax.storage import files, layout, mirror
from ocl_jax.storage.checkpoints import Checkpoints
from ocl_jax.storage.plain import State
from ocl_jax.workdir.setup import Setup


class Workdir:
    """The paths of the files in the local folder `path`. Making one reads nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / layout.SETUP
        self.summary = path / layout.SUMMARY
        self.metrics = path / layout.METRICS
        self.report = path / layout.REPORT
        self.skipped = path / layout.SKIPPED
        self.embedder = path / layout.EMBEDDER
        self.adapter = path / layout.ADAPTER
        self.memory = path / layout.MEMORY
        self.images = path / layout.IMAGE_INDEX
        self.stream = path / layout.STREAM
        self.times = path / layout.TIMES
        self.given = path / layout.GIVEN_LABELS
        self.test = path / layout.TEST
        self.mistakes = path / layout.MISTAKES
        self.checkpoints = Checkpoints(path)

    @classmethod
    def open(cls, place: str | os.PathLike[str]) -> "Workdir":
        """Return the work directory at a path or a URL. A URL's newest commit is downloaded."""
        if not str(place):
            raise InputError("No work directory was given. Add --workdir=FOLDER.")
        path = mirror.fetched(place)
        if path.is_file():
            raise InputError(f"{place} is a file. --workdir takes a folder.")
        return cls(path)

    def stored_setup(self) -> Setup | None:
        """Return the setup of the run here, or None if none has reached a checkpoint."""
        return self.read_setup() if self.config.exists() and self.checkpoints.newest() else None

    def read_setup(self) -> Setup:
        """Return the content of config.json."""
        if not self.config.exists() and not self.checkpoints.newest():
            raise InputError(f"{self.path} holds no run. Start one there with `ocl-jax run`.")
        return Setup.read(self.config)

    def read_adapter(self, digest: str | None) -> Adapter | None:
        """Return the adapter, whose file must have this `digest`; None for None."""
        if digest is None:
            return None
        if not self.adapter.exists():
            raise files.DamagedError(self.adapter, "it is missing")
        if hashlib.sha256(data := self.adapter.read_bytes()).hexdigest() != digest:
            raise files.DamagedError(self.adapter, "it is not the one that made the memory")
        return Adapter.from_bytes(data)

    def write_adapter(self, adapter: Adapter | None) -> None:
        """Store the `adapter`, if there is one."""
        if adapter:
            atomic.write_bytes(self.adapter, adapter.to_bytes())

    def newest_state(self) -> State | None:
        """Return the newest checkpoint that is whole, or None if there is none yet."""
        found = read_checkpoint(self.checkpoints, self.memory)
        return found.state if found else None

    def read_state(self) -> State:
        """Return the newest checkpoint that is whole."""
        state = self.newest_state()
        if state is None:
            raise InputError(f"The run in {self.path} has not reached its first checkpoint.")
        return state

    def refuse_to_overwrite(self) -> None:
        """Refuse a folder that is not a run's, but has files under the names that a run writes."""
        if self.config.exists():
            try:
                self.read_setup()
                return
            except files.DamagedError:
                if self.checkpoints.newest():
                    raise
        ours = [path for path in vars(self).values() if isinstance(path, Path)]
        if found := [path for path in ours if path != self.path and path.exists()]:
            raise InputError(
                f"{found[0]} is not part of a run, and a run would write over it. "
                "Move it, or choose another --workdir."
            )
