"""The content of config.json: the config, the digests of the data, and what was resolved."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_pipelines.base.rules import Rendering
from ocl_jax.models import pretrained
from ocl_jax.models.backbone import Backbone, load_backbone
from ocl_jax.models.weight_files import UseConfigs
from ocl_jax.storage import files, upgrade


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resolved:
    """What was settled when a run or a classifier began. It holds for as long as that lives.

    Args:
        data_kind: "images" or "features".
        metric: What the config's key of this name came to, as are the next five.
        scale: Whether the online scaler is on.
        split: How the data was read.
        levels: The values of deep greyscale that become black and white.
        embedder: Its kind.
        shift: The near-future horizon.
        blind_windows: The labels that the blind baseline votes among: {"now", "ahead"}.
        feature_names: The columns of a table.
        feature_means: What fills their empty cells.
        backbone: The fingerprint of the frozen backbone, if there is one.
        precision: That of its features.
        adapter: The digest of the adapter that is merged into it. A run's changes with each stage.
        trained_backbone: The name or fingerprint of the backbone that a learner trains.
        backbone_configs: Whether the backbone's stated preprocessing could be had; None if unknown.
        source: The digest of a user's own method; see `user_code.source_of`.
        arguments: The settings of a learner that was passed as an object.
        migrated_from: The directory of the classifier that this one was made from.
        trial: If `adapt` made it, how the adapter did; see `classifier/adapting.py`.
        defaults: By dotted key, the defaults that it began with, where today's are others.
    """

    data_kind: str
    metric: str
    scale: bool
    split: str = "none"
    levels: str = "auto"
    embedder: str = "none"
    shift: int = 0
    blind_windows: dict[str, int] = dataclasses.field(default_factory=dict)
    feature_names: list[str] = dataclasses.field(default_factory=list)
    feature_means: list[float] = dataclasses.field(default_factory=list)
    backbone: str | None = None
    precision: str = "float32"
    adapter: str | None = None
    trained_backbone: str | None = None
    backbone_configs: UseConfigs | None = True
    source: str | None = None
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    migrated_from: str | None = None
    trial: dict[str, Any] | None = None
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def table(self) -> dict[str, Any]:
        """The arguments by which `load` takes a table's columns as they were first taken."""
        return {"columns": self.feature_names, "means": self.feature_means}

    def with_backbone(self, name: str, backbone: Backbone) -> "Resolved":
        """Return a copy that describes the frozen `backbone`, which was just loaded by `name`."""
        return dataclasses.replace(
            self,
            backbone=backbone.fingerprint,
            precision=backbone.precision,
            backbone_configs=pretrained.has_configs(name),
        )


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a work directory began with. `data` is empty for a classifier, which has no stream."""

    config: dict[str, Any]
    data: dict[str, Any]  # see `fingerprint.of_data`
    resolved: Resolved

    @classmethod
    def read(cls, path: Path) -> "Setup":
        return cls._of(files.read_json(path), path)

    @classmethod
    def parse(cls, data: bytes, path: Path) -> "Setup":
        """Return the setup in `data`, which the file at `path` once held."""
        return cls._of(upgrade.json_file(path.name, *files.parse_json(data, path)), path)

    @classmethod
    def _of(cls, content: dict[str, Any], path: Path) -> "Setup":
        try:
            return cls(content["config"], content["data"], Resolved(**content["resolved"]))
        except (KeyError, TypeError):
            raise files.DamagedError(path, "its keys are not those of a run") from None

    @property
    def rendering(self) -> Rendering:
        """How its pictures become 8-bit RGB."""
        return Rendering(self.resolved.levels, self.config["dataset"]["rules"])

    def write(self, path: Path) -> None:
        files.write_json(path, dataclasses.asdict(self))

    def began_with_configs(self) -> UseConfigs:
        """Tell whether the backbone's stated preprocessing was used, as it must be from now on."""
        name = self.config["backbone"]
        if self.resolved.backbone_configs is not None:
            return self.resolved.backbone_configs
        if not pretrained.needs_configs(name):
            return "before_3"
        if not pretrained.has_configs(name):
            return False
        # They are here now, but may have come since. The fingerprint tells.
        without = backbone_of(self.config, self.resolved.precision, with_configs=False)
        return "before_3" if without.fingerprint != self.resolved.backbone else False


def backbone_of(
    config: Mapping[str, Any], precision: str, with_configs: UseConfigs = True
) -> Backbone:
    """Load the backbone that `config` names. The other arguments are those of `load_backbone`."""
    return load_backbone(
        config["backbone"],
        resolution=config["resolution"],
        precision=precision,
        with_configs=with_configs,
        **config["preprocessing"],
    )
