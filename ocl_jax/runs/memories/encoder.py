"""From users' pictures or rows of features to what a classifier's memory stores."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipelines.errors import InputError
from data_pipelines.prefetch import prefetched
from ocl_jax.learners.frozen.validation import checked_features
from ocl_jax.memory.hashes import hash_rows
from ocl_jax.models import pretrained
from ocl_jax.models.backbone import Backbone
from ocl_jax.models.embedder import Embedder
from ocl_jax.runs.features.inputs import backbone_of
from ocl_jax.runs.memories import pictures
from ocl_jax.runs.records.workdir import Setup, Workdir
from ocl_jax.storage import files


class Encoded(NamedTuple):
    """Samples as a memory takes them."""

    embeddings: np.ndarray
    hashes: np.ndarray
    names: list[str]  # may be empty
    read_file: Callable[[int], bytes] | None = None  # of the picture at a place


class Encoder:
    """The backbone that `setup` names, or its copy in the folder `weights`, and the `embedder`."""

    def __init__(self, setup: Setup, embedder: Embedder, weights: Path | None = None) -> None:
        self.setup, self.embedder, self._weights = setup, embedder, weights
        self._latest = np.empty(0), np.empty(0)  # pixels, and their features

    @classmethod
    def read(cls, workdir: Workdir) -> "Encoder":
        """Return the encoder that is stored in `workdir`."""
        setup = workdir.read_setup()
        embedder = Embedder.from_arrays(files.read_arrays(workdir.embedder))
        return cls(setup, embedder, _weights_in(workdir, setup))

    def write(self, workdir: Workdir) -> None:
        """Store all but the backbone's weights in `workdir`."""
        workdir.refuse_to_overwrite()
        files.write_json(workdir.config, vars(self.setup))
        files.write_arrays(workdir.embedder, self.embedder.to_arrays())

    def write_weights(self, workdir: Workdir) -> None:
        """Store the backbone's weights in `workdir`, if it has any and they are not there yet."""
        folder = _weights_in(workdir, self.setup)
        if folder.exists() or not (self.takes_images and self.backbone.parameters):
            return
        partial = folder.with_name(folder.name + files.PARTIAL)
        partial.mkdir(parents=True, exist_ok=True)
        try:
            pretrained.copy_weights(self._backbone_name, partial)
            self._checked_backbone(str(partial))
            for path in (*partial.iterdir(), partial):
                files.sync(path)
            partial.rename(folder)
            files.sync(folder.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.setup, self.embedder, self._weights)  # it loads the backbone again

    @property
    def takes_images(self) -> bool:
        """Whether the inputs are pictures, and not rows of features."""
        return self.setup.resolved["data_kind"] == "images"

    @property
    def columns(self) -> list[str]:
        """The names of the features, if they came from a table."""
        return self.setup.resolved.get("feature_names", [])

    @functools.cached_property
    def backbone(self) -> Backbone:
        """Loaded on first use."""
        return self._checked_backbone(self._backbone_name)

    def __call__(self, images: Any) -> Encoded:
        """Encode one or many `images`, or rows of features."""
        if not self.takes_images:
            return self._encode_rows(images)
        (given, names), size = pictures.listed(images), self.backbone.batch_size

        def prepare_batch(start: int) -> list[tuple[np.ndarray, int]]:
            places = slice(start, start + size)
            return list(map(self.prepare, given[places], names[places]))

        starts = range(0, len(given), size)
        embeddings, hashes = [np.empty((0, self.embedder.width), np.float32)], []
        # A live frame does not wait for a thread to start.
        for batch in (prefetched if len(starts) > 1 else map)(prepare_batch, starts):
            embeddings.append(self.embed(np.stack([pixels for pixels, _ in batch])))
            hashes += [content for _, content in batch]
        return Encoded(
            np.concatenate(embeddings),
            np.array(hashes, np.uint64),
            names,
            lambda place: pictures.as_file(given[place]),
        )

    def prepare(self, picture: Any, name: str = "") -> tuple[np.ndarray, int]:
        """Return the backbone's input for a `picture`, which errors call `name`, and its hash."""
        preprocessing = self.backbone.preprocessing
        image, content = pictures.opened(picture, preprocessing.resize, name)
        return preprocessing(image), content

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """Return the embeddings of prepared `pixels`.

        A frame that is predicted and then learned passes through the backbone once.
        """
        latest = self._latest
        if not np.array_equal(pixels, latest[0]):
            self._latest = latest = pixels, self.backbone(pixels)
        return self.embedder(latest[1])

    def _encode_rows(self, table: Any) -> Encoded:
        if self.columns and isinstance(next(iter(getattr(table, "columns", ())), None), str):
            if missing := [name for name in self.columns if name not in table.columns]:
                raise InputError(f"The table lacks the columns {missing[:12]}. Rename them.")
            table = table[self.columns]
        kernel = self.embedder.kernel
        rows = checked_features(table, self.embedder.width if kernel is None else len(kernel))
        return Encoded(self.embedder(rows), hash_rows(rows), [])

    @property
    def _backbone_name(self) -> str:
        if self._weights and self._weights.exists():
            return str(self._weights)
        name = self.setup.config["backbone"]
        return name if self.setup.has_backbone_configs else pretrained.as_cached(name)

    def _checked_backbone(self, name: str) -> Backbone:
        backbone = backbone_of({**self.setup.config, "backbone": name}, self.setup.precision)
        if backbone.fingerprint != self.setup.resolved["backbone"]:
            raise InputError(
                f"The weights of {name} are not those that the memory in "
                f"{self.setup.config['workdir']} was taught with. Put the old ones back."
            )
        return backbone


def _weights_in(workdir: Workdir, setup: Setup) -> Path:
    return workdir.path / "records" / f"backbone-{str(setup.resolved['backbone'])[:16]}"
