"""The files of a work directory, and the rule that it holds one run."""

import dataclasses
from pathlib import Path
from typing import Any

from data_pipelines.errors import InputError
from ocl_jax.memory.directory import LEARNER_FOLDER, read_checkpoint
from ocl_jax.runs.records import fingerprint
from ocl_jax.storage import files, mirror
from ocl_jax.storage.checkpoints import Checkpoints
from ocl_jax.storage.plain import State


@dataclasses.dataclass(frozen=True)
class Setup:
    """The content of config.json."""

    config: dict[str, Any]
    data: dict[str, Any]  # its fingerprint
    resolved: dict[str, Any]  # what "auto" came to, the backbone's fingerprint, the data's kind

    @property
    def precision(self) -> str:
        """That of the backbone's features."""
        return self.resolved.get("precision", "float32")

    @property
    def has_backbone_configs(self) -> bool:
        """Whether it began with the backbone's configs, even where the hub's cache lacked them."""
        return self.resolved.get("backbone_configs", False)


class Workdir:
    """The paths of the files of the run in the folder `path`, or in the copy of that URL."""

    def __init__(self, path: str | Path) -> None:
        if not str(path):
            raise InputError("No work directory was given. Add --workdir=FOLDER.")
        self.path = mirror.opened(path)
        if self.path.is_file():
            raise InputError(f"{path} is a file. --workdir takes a folder.")
        self.config = self.path / "config.json"
        self.summary = self.path / "summary.json"
        self.metrics = self.path / "metrics.jsonl"
        self.report = self.path / "report.html"
        self.skipped = self.path / "skipped.csv"
        self.embedder = self.path / "embedder.npz"
        self.learner = self.path / LEARNER_FOLDER
        records = self.path / "records"
        self.images = records / "images.npz"
        self.stream = records / "stream.bin"
        self.times = records / "times.bin"
        self.given = records / "given_labels.bin"  # where a scenario hides or changes some
        self.test = records / "test.npz"
        self.mistakes = records / "mistakes.json"
        self.checkpoints = Checkpoints(self.path)

    def begun_setup(self) -> Setup | None:
        """Return the setup of the run here, if it has reached a checkpoint."""
        return self.read_setup() if self.config.exists() and self.checkpoints.newest() else None

    def read_setup(self) -> Setup:
        """Return the content of config.json."""
        if not self.config.exists() and not self.checkpoints.newest():
            raise InputError(f"{self.path} holds no run. Start one there with `ocl-jax run`.")
        try:
            return Setup(**files.read_json(self.config))
        except TypeError:
            raise files.DamagedError(self.config, "its keys are not those of a run") from None

    def newest_state(self) -> State | None:
        """Return the newest checkpoint that is whole, or None if there is none yet."""
        return read_checkpoint(self.checkpoints, self.learner)

    def read_state(self) -> State:
        """Return the newest checkpoint."""
        if (state := self.newest_state()) is None:
            raise InputError(f"The run in {self.path} has not reached its first checkpoint.")
        return state

    def refuse_to_overwrite(self) -> None:
        """A directory without our config.json must hold nothing under the names that we write."""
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

    def refuse_changes(self, what: str, differences: list[str]) -> None:
        """Refuse a launch if there are `differences` in `what`, its config or its data."""
        if differences:
            raise InputError(
                f"The {what} differs from that of the run in {self.path}: "
                f"{'; '.join(differences[:5])}. Undo the change, or use a new --workdir."
            )

    def check_config(self, stored: Setup, config: dict[str, Any]) -> None:
        """Refuse a `config` that would give other results than the `stored` one."""
        self.refuse_changes("config", fingerprint.config_differences(stored.config, config))

    def check_inputs(self, stored: Setup, given: Setup) -> None:
        """Refuse `given` data, weights or features that are not the `stored` ones."""
        self.refuse_changes("data", fingerprint.data_differences(stored.data, given.data))
        old, new = stored.config["backbone"], given.config["backbone"]
        is_same = stored.resolved["backbone"] == given.resolved["backbone"]
        if trained := given.resolved["trained_backbone"]:
            began_with = stored.resolved.get("trained_backbone")
            is_same &= began_with == trained if began_with else old == new
        if is_same:
            return
        if old != new:
            change = f"backbone was {old!r} and is {new!r}"
        elif stored.precision != given.precision:
            change = f"precision was {stored.precision!r} and is {given.precision!r}"
        else:
            change = "the weights changed"
        self.refuse_changes("config", [change])
