"""The first half of `Classifier.adapt`: training an adapter, and trying it on held-out photos."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from data_pipelines.base.errors import InputError
from data_pipelines.base.prefetch import prefetched
from data_pipelines.base.rules import Rendering
from ocl_jax.classifier import creation, pictures
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.classifier.migration import Migration, carried_over
from ocl_jax.features.adaptation.settings import AdaptationSettings
from ocl_jax.features.adaptation.training import Training
from ocl_jax.learners.knn.acm import ACM
from ocl_jax.learners.knn.near_copies import Bursts
from ocl_jax.learners.training.batches import chunks
from ocl_jax.models.adapters import Adapter
from ocl_jax.models.backbone import NetworkBackbone
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.storage import files, layout
from ocl_jax.storage.lock import WriterLock
from ocl_jax.workdir.workdir import Workdir

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 512
_FEW_HELD_OUT = 100  # below this, a gain of one photo is too often luck
_LEARNER_KEYS = ("k", "scale", "metric", "seed")  # of a classifier, that a trial follows
_READING_THREADS = 4


class Trial(NamedTuple):
    """How an adapter did on photos that neither it nor the memory had seen.

    Args:
        trained_on: The number of photos that it was trained on.
        held_out: The number of those others, with near copies as one.
        before: The accuracy on them with the frozen backbone, from 0 to 1.
        after: The same with the adapter.
    """

    trained_on: int
    held_out: int
    before: float
    after: float

    @property
    def has_gained(self) -> bool:
        """Whether the adapter is kept."""
        photos_gained = round((self.after - self.before) * self.held_out)
        return photos_gained >= (2 if self.held_out < _FEW_HELD_OUT else 1)

    def __str__(self) -> str:
        if not self.held_out:
            return (
                "There is nothing to test an adapter on, so the backbone stays frozen. It takes "
                "two classes, and photos of one that are not near copies of each other."
            )
        verdict = (
            "The adapter is kept"
            if self.has_gained
            else "That is no clear gain, so the backbone stays frozen"
        )
        return (
            f"Accuracy on {self.held_out:,} held-out photos: {self.before:.1%} with the frozen "
            f"backbone, and {self.after:.1%} adapted to {self.trained_on:,} others. {verdict}."
        )


def create(source: Migration, encoder: Encoder, target: Workdir, every_seconds: float) -> None:
    """Save in `target` an empty classifier with the `encoder`'s backbone, adapted if that gains.

    The training on the photos of `source` is saved there too, `every_seconds`, until it is over.
    """
    if not isinstance(backbone := encoder.backbone, NetworkBackbone):
        raise InputError(
            f"{encoder.setup.config['backbone']} has no weights to adapt. `migrate` to another "
            "--backbone first."
        )
    settings = carried_over(encoder.setup, {})
    with WriterLock(target.path):
        frozen = backbone.with_adapter(None)
        adapter, trial = _train_and_try(source, frozen, settings, target, every_seconds)
    descent = creation.Descent(source.origin, encoder, True, adapter, trial._asdict())
    creation.create(target, settings, descent=descent)


def _train_and_try(
    source: Migration,
    backbone: NetworkBackbone,
    settings: dict[str, Any],
    target: Workdir,
    every_seconds: float,
) -> tuple[Adapter | None, Trial]:
    """Return an adapter, if it gains in a classifier with these `settings`, and how it did."""
    recipe, seed = AdaptationSettings(), settings["seed"]
    places = source.places_with_pictures(below=_samples_at_first_launch(source, target))
    places = places[recipe.balanced_sample(source.codes[places], seed)]
    rendering = Rendering(settings["dataset.levels"])
    places, pixels = _read(source, places, backbone.preprocessing, rendering)
    codes, frozen = source.codes[places], _features(backbone, pixels, "frozen")
    trained, tested = _split(frozen, codes, seed) if len(set(codes)) > 1 else (codes, codes[:0])
    if not len(tested):
        return None, Trial(0, 0, 0.0, 0.0)

    training = Training(
        backbone, source.hashes[places[trained]], codes[trained], recipe, seed, rendering
    )
    folder = target.path / layout.ADAPTING
    adapter = training.run(lambda: pixels[trained], folder, every_seconds, frozen[trained])
    adapted = _features(backbone.with_adapter(adapter), pixels, "adapted")

    def accuracy(features: np.ndarray) -> float:
        arguments = {key: settings[key] for key in _LEARNER_KEYS if key in settings}
        learner = creation.LEARNERS[settings["method"]](backbone.width, **arguments)
        learner.learn(features[trained], codes[trained])
        return float((learner.predict(features[tested]) == codes[tested]).mean())

    trial = Trial(len(trained), len(tested), accuracy(frozen), accuracy(adapted))
    return adapter if trial.has_gained else None, trial


def _samples_at_first_launch(source: Migration, target: Workdir) -> int:
    """Return how many samples the source had then. With later ones, training would start again."""
    path = target.path / layout.ADAPTING / "source.json"
    if not path.exists():
        files.write_json(path, {"source": source.origin, "samples": source.length})
    noted = files.read_json(path)
    if noted["source"] != source.origin:
        raise InputError(f"{target.path} holds an adaptation of {noted['source']}. Choose another.")
    return noted["samples"]


def _read(
    source: Migration, places: np.ndarray, preprocessing: Preprocessing, rendering: Rendering
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `places` whose samples are not forgotten meanwhile, and their pixels."""

    def read(place: int) -> np.ndarray | None:
        picture = source.picture_at(place)
        return (
            pictures.prepared([("", picture)], preprocessing, rendering)[0][0] if picture else None
        )

    reading = prefetched(read, places.tolist(), _READING_THREADS)
    photos = list(tqdm(reading, desc="reading", total=len(places), unit=" photos", delay=1))
    is_there = [photo is not None for photo in photos]
    return places[is_there], np.array(list(itertools.compress(photos, is_there)))


def _features(backbone: NetworkBackbone, pixels: np.ndarray, step: str) -> np.ndarray:
    features = np.empty((len(pixels), backbone.width), np.float32)
    with tqdm(desc=step, total=len(pixels), unit=" photos") as bar:
        for rows in chunks(range(len(pixels)), backbone.batch_size):
            features[rows] = backbone(pixels[rows])
            bar.update(len(rows))
    return features


def _split(features: np.ndarray, codes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the photos to train on, and one of each burst of near copies that is held out.

    Bursts are held out whole, at random, but never the last one of a class.
    """
    memory = ACM(features.shape[1], k=1, scale=False, metric="cosine", memory="scan")
    memory.learn(features, codes)
    with memory.store.reading() as snapshot:
        bursts = Bursts.of(snapshot.memory, len(codes)).numbers(snapshot.memory)
    is_trained, tested = np.ones(len(codes), bool), []
    room = min(math.ceil(_HELD_OUT_SHARE * len(codes)), _MOST_HELD_OUT)
    for burst in np.random.default_rng(seed).permutation(bursts.max() + 1):
        members = np.flatnonzero(bursts == burst)
        in_its_class = int((is_trained & (codes == codes[members[0]])).sum())
        if len(members) <= min(room, in_its_class - 1):
            is_trained[members] = False
            tested.append(members[0])
            room -= len(members)
    return np.flatnonzero(is_trained), np.array(tested, int)
