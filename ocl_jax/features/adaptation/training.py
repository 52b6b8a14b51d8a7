"""The training of an adapter. It is saved as it goes, so it resumes, and is never done twice."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import logging

from data_pipelines.base.rules import Rendering
from data_pipelines.stream import Images
from ocl_jax.distributed import hosts, interrupts
from ocl_jax.distributed.progress import progress_bar
from ocl_jax.features.adaptation import step
from ocl_jax.features.adaptation.settings import AdaptationSettings
from ocl_jax.learners.training import Batch, Network, TrainState, devices, optimiser
from ocl_jax.models import adapters
from ocl_jax.models.adapters import Adapter
from ocl_jax.models.backbone import NetworkBackbone
from ocl_jax.models.flops import product_flops
from ocl_jax.storage import files

_RECIPE = 1  # raised whenever the training changes, so that no earlier file is taken up
_BATCH = 32
_LORA_RATE, _SHIFT_RATE = 1e-3, 1e-2
_WARM_UP = 0.1  # of the steps
_LEAST_AREA = 0.5  # of a random crop. There are no flips, which would make a 2 of a 5


@dataclasses.dataclass
class Training:
    """One adapter's training on some photos, of which there must be two classes or more.

    Args:
        backbone: Frozen, with no adapter.
        hashes: Of the photos.
        labels: Their class codes.
        settings: The config's section.
        seed: Decides the first tensors, the order and the crops.
        rendering: How the photos became pixels.
    """

    backbone: NetworkBackbone
    hashes: np.ndarray
    labels: np.ndarray
    settings: AdaptationSettings
    seed: int
    rendering: Rendering = Images.rendering

    def __post_init__(self) -> None:
        self.steps = self.settings.steps_for(len(self.labels))
        self.updates = self.steps * _BATCH
        self._codes = np.unique(self.labels, return_inverse=True)[1]
        self._frozen = self.backbone.network.variables
        # Gradients would underflow in float16.
        self._step = self._jitted_step(
            "float32" if self.backbone.precision == "float32" else "bfloat16"
        )

    def run(
        self,
        pixels: Callable[[], np.ndarray],
        folder: Path,
        every_seconds: float,
        features: np.ndarray | None = None,
    ) -> Adapter:
        """Return the adapter, after the steps that are left. Every host must call this.

        Args:
            pixels: Gives the preprocessed photos. It is not called if no step is left.
            folder: Where the state is saved.
            every_seconds: Between saves. A signal saves it too.
            features: The photos' frozen ones, if they are at hand.
        """
        path, pixels = folder / f"{self._digest()}.npz", functools.cache(pixels)

        def begin() -> dict[str, Any]:
            if saved := _read(path):
                return saved
            frozen = self.backbone(pixels()) if features is None else features
            return self._arrays(self._first_state(frozen), 0)

        arrays = hosts.from_writer(interrupts.watched(lambda: begin() if hosts.is_writer() else {}))
        state, done = self._state_in(arrays), int(arrays["done"])
        if done < self.steps:
            state = self._train(state, done, interrupts.watched(pixels), path, every_seconds)
        return Adapter(jax.device_get(state.params["adapter"]), np.sort(self.hashes))

    def flops(self) -> float:
        """Count the operations of the steps, and of the frozen pass that starts the head."""
        side = self.backbone.preprocessing.resolution
        batch = Batch.of(np.zeros((1, side, side, 3), np.uint8), self._codes[:1], _BATCH)
        # In bfloat16 the trace also holds gradients of frozen weights, which are never computed.
        arguments = self._blank_state(), self._frozen, batch, self._rates(0)
        traced = self._jitted_step("float32").trace(*arguments).jaxpr
        return float(self.steps * product_flops(traced) + len(self.labels) * self.backbone.flops)

    def _jitted_step(self, dtype: str) -> Any:
        body, pictures = self.backbone.network.module, self.backbone.preprocessing
        network = Network(body.clone(dtype=dtype), pictures, "resized", least_area=_LEAST_AREA)
        images = (4 if jax.default_backend() == "cpu" else 16) * (224 / pictures.resolution) ** 2
        at_once = 2 ** max(round(math.log2(images)), 0) * jax.device_count()
        return devices.compiled(step.step, network, at_once, donate=True)

    def _train(
        self, state: TrainState, done: int, pixels: np.ndarray, path: Path, every_seconds: float
    ) -> TrainState:
        state, frozen = devices.replicated((state, self._frozen))
        divergence = optimiser.DivergenceCheck()
        # Whole epochs, one after another.
        rng, epochs = np.random.default_rng(self.seed), math.ceil(self.updates / len(pixels))
        order = np.concatenate([rng.permutation(len(pixels)) for _ in range(epochs)])

        def save() -> None:
            if hosts.is_writer():
                files.write_arrays(path, self._arrays(state, done), shared=True)

        with interrupts.deferred(), progress_bar("adapting", done, self.steps, "steps") as bar:
            safe_point = interrupts.SafePoints(save, every_seconds)
            while done < self.steps:
                rows = order[done * _BATCH : (done + 1) * _BATCH]
                crops = np.random.default_rng([self.seed, done])
                batch = Batch.of(pixels[rows], self._codes[rows], _BATCH, crops)
                state, loss = self._step(state, frozen, batch, self._rates(done))
                divergence.check([loss], "in adapting the backbone", "adaptation.learning_rate")
                done += 1
                bar.update()
                safe_point()
            save()
        return state

    def _rates(self, done: int) -> optimiser.Hyperparameters:
        """The learning rate rises in a line, and then falls on a cosine."""
        usual = _LORA_RATE if adapters.takes_lora(self._frozen["params"]) else _SHIFT_RATE
        progress = (done + 1) / (self.steps + 1)
        falling = (1 + math.cos(math.pi * max(progress - _WARM_UP, 0) / (1 - _WARM_UP))) / 2
        rate = (self.settings.learning_rate or usual) * min(progress / _WARM_UP, falling)
        return {"learning_rate": rate, "momentum": 0.9, "weight_decay": 0.01}

    def _first_state(self, features: np.ndarray) -> TrainState:
        rng = np.random.default_rng(self.seed)
        tensors = adapters.new_tensors(self._frozen["params"], self.settings.rank, rng)
        return step.first_state(tensors, features, self._codes)

    def _blank_state(self) -> TrainState:
        return self._first_state(np.zeros((len(self._codes), self.backbone.width), np.float32))

    def _arrays(self, state: TrainState, done: int) -> dict[str, Any]:
        leaves = jax.tree.leaves(jax.device_get(state))
        numbered = {str(number): leaf for number, leaf in enumerate(leaves)}
        return {"done": done, "photos": self.hashes, **numbered}

    def _state_in(self, arrays: dict[str, Any]) -> TrainState:
        blanks, structure = jax.tree.flatten(self._blank_state())
        return jax.tree.unflatten(structure, [arrays[str(each)] for each in range(len(blanks))])

    def _digest(self) -> str:
        """Identify all that decides the adapter."""
        settings = self.settings.rank, self.steps, self.settings.learning_rate
        what = _RECIPE, self.backbone.fingerprint, self.rendering, settings, self.seed
        photos = self.hashes.astype("<u8").tobytes() + self._codes.astype("<i4").tobytes()
        return hashlib.sha256(repr(what).encode() + photos).hexdigest()[:32]


def _read(path: Path) -> dict[str, Any]:
    try:
        return files.read_arrays(path) if path.exists() else {}
    except files.DamagedError:
        logging.warning("%s is damaged, so the adapter is trained from the start.", path)
        return {}
