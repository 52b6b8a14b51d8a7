"""From users' pictures, or rows of features, to what a classifier's memory stores."""

import contextlib
import functools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from data_pipelines.base.prefetch import prefetched
from ocl_jax.classifier import pictures
from ocl_jax.classifier.abstract import abstract_pictures
from ocl_jax.classifier.batches import Encoded, Prepared
from ocl_jax.features.embedder import Embedder
from ocl_jax.learners.knn.options import checked_features
from ocl_jax.memory.hashes import hash_rows
from ocl_jax.models import pretrained
from ocl_jax.models.adapters import Adapter
from ocl_jax.models.backbone import Backbone, NetworkBackbone
from ocl_jax.models.weight_files import UseConfigs
from ocl_jax.storage import files, layout
from ocl_jax.storage.plain import State
from ocl_jax.workdir.setup import Setup, backbone_of
from ocl_jax.workdir.workdir import Workdir

SPARE = (
    "encoder"  # in a snapshot's metadata: a copy of the encoder's files, should those be damaged
)


class Encoder:
    """The backbone that `setup` names, or its copy in `workdir`; any `adapter`; the `embedder`."""

    def __init__(
        self,
        setup: Setup,
        embedder: Embedder,
        adapter: Adapter | None = None,
        workdir: Path | None = None,
    ) -> None:
        self.setup = setup
        self.adapter = adapter
        self.embedder = embedder
        self._workdir = workdir
        self._latest = np.empty(0), np.empty(0)  # pixels, and their features

    @classmethod
    def read(cls, workdir: Workdir) -> "Encoder":
        """Return the encoder that is stored in `workdir`."""
        setup = workdir.read_setup()
        embedder = Embedder.from_arrays(files.read_arrays(workdir.embedder))
        return cls(setup, embedder, workdir.read_adapter(setup.resolved.adapter), workdir.path)

    @classmethod
    def from_spare_copy(cls, workdir: Workdir, checkpoint: State) -> "Encoder | None":
        """Return the encoder that a `checkpoint` of `workdir` holds, if it holds one."""
        if not (spare := checkpoint.get(SPARE)):
            return None
        setup = Setup.parse(spare["setup"].encode(), workdir.config)
        adapter = Adapter.from_bytes(spare["adapter"].tobytes()) if "adapter" in spare else None
        return cls(setup, Embedder.from_arrays(spare["embedder"]), adapter, workdir.path)

    def spare_copy(self, workdir: Workdir) -> State:
        """Return the metadata that holds this encoder, as it was written to `workdir`."""
        spare: State = {"setup": workdir.config.read_text("utf-8")}
        spare["embedder"] = self.embedder.to_arrays()
        if self.adapter:
            spare["adapter"] = np.frombuffer(self.adapter.to_bytes(), np.uint8)
        return {SPARE: spare}

    def write(self, workdir: Workdir) -> None:
        """Store all but the backbone's weights in `workdir`."""
        workdir.refuse_to_overwrite()
        self.setup.write(workdir.config)
        files.write_arrays(workdir.embedder, self.embedder.to_arrays())
        workdir.write_adapter(self.adapter)

    def write_weights(self, workdir: Workdir) -> None:
        """Store the backbone's weights in `workdir`, if it has any and they are not there yet."""
        folder = self.weights_in(workdir.path)
        if folder.exists() or not (self.takes_images and self.backbone.parameters):
            return
        name, with_configs = self.backbone_source()
        with atomic.replacing(folder) as partial:
            pretrained.copy_weights(name, partial, with_configs)
            self.verify_weights(partial)

    def weights_in(self, workdir: Path) -> Path:
        """Return the folder in `workdir` for a copy of the backbone's weights."""
        return workdir / layout.RECORDS / f"backbone-{str(self.setup.resolved.backbone)[:16]}"

    def own_weights(self) -> Path | None:
        """Return the copy of the backbone's weights in its own directory, if there is one."""
        copy = self.weights_in(self._workdir) if self._workdir else None
        return copy if copy and copy.exists() else None

    def pass_on_weights(self, folder: Path) -> None:
        """Copy its `own_weights`, if it has any, to `folder`."""
        if own := self.own_weights():
            with atomic.replacing(folder) as partial:
                shutil.copytree(own, partial)

    def verify_weights(self, folder: Path) -> None:
        """Raise `DamagedError` unless the copy in `folder` gives the very backbone."""
        try:
            self._checked_backbone(str(folder), with_configs=True)
        except Exception as error:  # damaged weights or settings can fail in any way
            raise files.DamagedError(folder, "it no longer gives the same backbone") from error

    def __reduce__(self) -> tuple[Any, ...]:
        # It loads the backbone again.
        return Encoder, (self.setup, self.embedder, self.adapter, self._workdir)

    @property
    def takes_images(self) -> bool:
        """Whether the inputs are pictures, and not rows of features."""
        return self.setup.resolved.data_kind == "images"

    @functools.cached_property
    def backbone(self) -> Backbone:
        """The network, with any adapter merged in. It is loaded on first use."""
        return self.with_own_adapter(self._checked_backbone(*self.backbone_source()))

    def with_own_adapter(self, frozen: Backbone) -> Backbone:
        """Return the `frozen` backbone with the adapter, in float32 if its own would be emulated.

        Precisions differ by far less than photos do, so the memory serves for any of them.
        """
        if not isinstance(frozen, NetworkBackbone):
            return frozen
        return frozen.with_adapter(self.adapter).without_emulation()

    @functools.cached_property
    def unrelated(self) -> np.ndarray | None:
        """The embeddings of pictures that show nothing; None if it takes rows of features."""
        if not self.takes_images:
            return None
        # One at a time, so that a lone prediction waits for no second shape to be compiled.
        pixels = (self.backbone.preprocessing(each)[None] for each in abstract_pictures())
        return self.embedder(np.concatenate([self.backbone(each) for each in pixels]))

    @property
    def adapted_on(self) -> np.ndarray:
        """The hashes of the photos that the adapter was trained on."""
        return self.adapter.photos if self.adapter else np.empty(0, np.uint64)

    def cache_dir(self, given: str) -> str:
        """Return the feature cache to use: the `given` one, or else the classifier's own."""
        return given or self.setup.config["cache_dir"]

    def __call__(self, images: Any) -> Encoded:
        """Encode one or many `images`, `Prepared` ones, or rows of features."""
        if not self.takes_images:
            return self._encode_rows(images)
        if isinstance(images, Prepared):
            embeddings = self._embed(images.pixels)
            return Encoded(embeddings, images.hashes, [], images.originals.__getitem__)

        given, paths = pictures.listed(images)
        named = list(zip(paths, given, strict=True))
        size = self.backbone.batch_size
        batches = [named[start : start + size] for start in range(0, len(named), size)]
        embedded = [np.empty((0, self.embedder.width), np.float32)]
        hashes = [np.empty(0, np.uint64)]
        # Batches are decoded in a thread, but a lone one, such as a live frame, waits for none.
        for prepared in (prefetched if len(batches) > 1 else map)(self.prepare, batches):
            embedded.append(self._embed(prepared.pixels))
            hashes.append(prepared.hashes)
        has_relative_paths = any(path and not os.path.isabs(path) for path in paths)
        source = {"folder": os.getcwd()} if has_relative_paths else None
        return Encoded(
            np.concatenate(embedded), np.concatenate(hashes), paths, given.__getitem__, source
        )

    def prepare(self, named: Sequence[tuple[str, Any]]) -> Prepared:
        """Decode and resize pictures. Each comes after the name that an error should give it."""
        pixels, hashes = pictures.prepared(named, self.backbone.preprocessing, self.setup.rendering)
        return Prepared(pixels, hashes, [picture for _, picture in named])

    def _embed(self, pixels: np.ndarray) -> np.ndarray:
        # A frame that is predicted and then learned passes through the backbone once.
        latest = self._latest
        if not np.array_equal(pixels, latest[0]):
            self._latest = latest = pixels, self.backbone(pixels)
        return checked_features(self.embedder(latest[1]), self.embedder.width)

    def _encode_rows(self, table: Any) -> Encoded:
        columns = self.setup.resolved.feature_names
        has_named_columns = isinstance(next(iter(getattr(table, "columns", ())), None), str)
        if columns and has_named_columns:
            if missing := [name for name in columns if name not in table.columns]:
                raise InputError(f"The table lacks the columns {missing[:12]}. Rename them.")
            table = table[columns]
            if means := self.setup.resolved.feature_means:
                with contextlib.suppress(TypeError, ValueError):  # text is refused below
                    values = np.asarray(table, np.float64)
                    table = np.where(np.isnan(values), means, values)
        kernel = self.embedder.kernel
        rows = checked_features(table, self.embedder.width if kernel is None else len(kernel))
        embeddings = checked_features(self.embedder(rows), self.embedder.width)
        return Encoded(embeddings, hash_rows(rows), [])

    def backbone_source(self) -> tuple[str, UseConfigs]:
        """Return the name to load the backbone by, and whether to use its configs."""
        name = self.setup.config["backbone"]
        if copy := self.own_weights():
            return str(copy), True
        if self._workdir and os.path.isabs(name) and not os.path.exists(name):
            name = str(_moved_with(self._workdir, Path(name)))
        return name, self.setup.began_with_configs()

    def _checked_backbone(self, name: str, with_configs: UseConfigs) -> Backbone:
        config = {**self.setup.config, "backbone": name}
        backbone = backbone_of(config, self.setup.resolved.precision, with_configs)
        if backbone.fingerprint != self.setup.resolved.backbone:
            raise InputError(
                f"The weights of {name} are not those that the memory in "
                f"{self.setup.config['workdir']} was taught with. Put the old ones back."
            )
        return backbone


def _moved_with(workdir: Path, weights: Path) -> Path:
    """Look for `weights` near a `workdir` that has moved. The fingerprint tests them later."""
    for start in range(1, len(weights.parts)):  # the longest end of their path first
        for folder in (workdir, *workdir.parents):
            if (found := folder.joinpath(*weights.parts[start:])).exists():
                return found
    return weights
