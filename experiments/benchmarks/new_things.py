"""How honest a classifier's answers are with a few photos: `is_new`, confidence, and class size.

    python -m experiments.benchmarks.new_things --photos=FOLDER --backbone=dinov2_small

Each draw teaches some classes of one photo set, and asks about their other photos and about those
of the other set. Bursts are synthetic: each taught photo comes with three more frames, which are
shifted by up to 3%, relit, and given noise.
"""

import io
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from absl import app, flags
from PIL import Image, ImageEnhance

from ocl_jax import ACM, Hybrid
from ocl_jax.classifier.abstract import abstract_pictures
from ocl_jax.classifier.encoder import Encoder
from ocl_jax.learners.knn.novelty import NEW
from ocl_jax.memory.hashes import hash_bytes, hash_rows
from ocl_jax.models.backbone import Backbone, load_backbone
from ocl_jax.workdir.workdir import Workdir

_PHOTOS = flags.DEFINE_string("photos", None, "The folder with grocery/ and flowers/.")
_BACKBONE = flags.DEFINE_string("backbone", "dinov2_small", "A name, or a file of weights.")
_ADAPTED = flags.DEFINE_string("adapted", "", "Use the backbone of this classifier instead.")
_DRAWS, _ASKED, _MORE_FRAMES, _SURE = 30, 50, 3, 0.95
_LARGE_CLASS = 40


class PhotoSet(NamedTuple):
    """Features, by class. Only a class's first photos, which have bursts, are ever taught."""

    photos: list[np.ndarray]  # each (photos, width)
    bursts: np.ndarray  # (classes, first photos, frames, width)

    @classmethod
    def read(cls, name: str, backbone: Backbone, taught: int, asked: int) -> "PhotoSet":
        """Embed so many photos a class. Every eighth class gets enough to be the large one."""
        rng, photos, bursts = np.random.default_rng(1), [], []
        adapter = getattr(backbone, "adapter", None)
        seen = set(adapter.photos.tolist()) if adapter else set()  # they would be too easy
        for number, folder in enumerate(sorted(Path(f"{_PHOTOS.value}/{name}/images").iterdir())):
            count = taught + asked if number % 8 else max(taught + asked, _LARGE_CLASS)
            unseen = (
                path for path in folder.iterdir() if hash_bytes(path.read_bytes()) not in seen
            )
            paths = rng.permutation(sorted(map(str, unseen)))[:count]
            opened = [Image.open(path).convert("RGB") for path in paths]
            frames = [
                next_frame(each, rng) for each in opened[:taught] for _ in range(_MORE_FRAMES)
            ]
            photos.append(embed(backbone, opened))
            bursts.append(embed(backbone, frames).reshape(taught, _MORE_FRAMES, -1))
        return cls(photos, np.array(bursts))

    def asked(self, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a photo that is never taught for each of the `classes`."""
        return np.array([rng.choice(self.photos[each][self.bursts.shape[1] :]) for each in classes])


def embed(backbone: Backbone, pictures: list[Image.Image]) -> np.ndarray:
    return backbone(np.array([backbone.preprocessing(each) for each in pictures]))


def next_frame(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    box = (np.array([0, 0, 1, 1]) + rng.uniform(0, 0.03, 4) * [1, 1, -1, -1]) * (photo.size * 2)
    relit = ImageEnhance.Brightness(photo.resize(photo.size, box=tuple(box)))
    pixels = np.asarray(relit.enhance(rng.uniform(0.95, 1.05)))
    noisy = (pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
    Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", quality=90)
    return Image.open(file)


def draw(
    kind: type[ACM | Hybrid],
    sets: tuple[PhotoSet, PhotoSet],
    unrelated: np.ndarray,
    shape: tuple[int, int, bool],
    seed: int,
) -> np.ndarray:
    """Return (is new, is sure, is right) for known photos, the other set, and untaught classes."""
    (own, other), (classes, photos, has_bursts) = sets, shape
    rng = np.random.default_rng([seed, classes, photos])
    taught, untaught = np.split(rng.permutation(len(own.photos)), [classes])
    memory = kind(unrelated.shape[1], scale=False)  # as a new classifier has it
    for label, place in itertools.product(taught, rng.permutation(own.bursts.shape[1])[:photos]):
        frames = [own.photos[label][place], *own.bursts[label, place, : _MORE_FRAMES * has_bursts]]
        memory.learn(frames, [label] * len(frames))

    truth = rng.choice(taught, _ASKED)
    unknown = other.asked(rng.integers(len(other.photos), size=_ASKED), rng)
    alike = own.asked(rng.choice(untaught, _ASKED), rng) if len(untaught) else unknown
    rows = np.concatenate([own.asked(truth, rng), unknown, alike])
    with memory.store.reading() as snapshot:
        found = snapshot.loop.explain(snapshot.state, rows, hash_rows(rows), 0, unrelated)
        is_right = snapshot.vocabulary.decode(found.codes) == np.append(truth, [-1] * 2 * _ASKED)
    return np.reshape([found.novelties > NEW, found.confidences > _SURE, is_right], (3, 3, _ASKED))


def print_table(
    kind: type[ACM | Hybrid], sets: tuple[PhotoSet, PhotoSet], unrelated: np.ndarray
) -> None:
    for shape in itertools.product((1, 2, 5), (1, 2, 5), (False, True)):
        draws = [draw(kind, sets, unrelated, shape, seed) for seed in range(_DRAWS)]
        is_new, is_sure, is_right = np.concatenate(draws, axis=2)
        known, unknown, alike = 100 * is_new.mean(axis=1)
        sure, wrong = is_sure.sum(axis=1), (is_sure & ~is_right).sum(axis=1)
        print(
            f"  {shape[0]} x {shape[1]}{', bursts' if shape[2] else '':8} new: known {known:4.1f}, "
            f"unknown {unknown:5.1f}, untaught classes {alike:5.1f}; sure but wrong: "
            f"{wrong[:2].sum()} of {sure[:2].sum()}, and {wrong[2]} of untaught classes"
        )


def accuracy_beside_a_large_class(photos: list[np.ndarray]) -> np.ndarray:
    """Return Hybrid's accuracy on two classes of three photos, before and after a third comes."""
    large = [label for label, rows in enumerate(photos) if len(rows) >= _LARGE_CLASS]
    hits = []
    for seed in range(10 * _DRAWS):
        rng = np.random.default_rng(seed)
        third = rng.choice(large)
        small = rng.permutation(np.delete(np.arange(len(photos)), third))[:2]
        rows = np.array([rng.permutation(photos[label])[:13] for label in small])
        hybrid = Hybrid(rows.shape[2], scale=False)
        hybrid.learn(np.concatenate(rows[:, :3]), small.repeat(3))
        before = hybrid.predict(np.concatenate(rows[:, 3:]))
        hybrid.learn(rng.permutation(photos[third])[:_LARGE_CLASS], [third] * _LARGE_CLASS)
        hits.append([before, hybrid.predict(np.concatenate(rows[:, 3:]))] == small.repeat(10))
    return 100 * np.mean(hits, axis=(0, 2))


def main(_: list[str]) -> None:
    if _ADAPTED.value:
        backbone = Encoder.read(Workdir.open(_ADAPTED.value)).backbone
    else:
        backbone = load_backbone(_BACKBONE.value, crop="whole")
    unrelated = embed(backbone, abstract_pictures())
    grocery = PhotoSet.read("grocery", backbone, taught=5, asked=8)
    flowers = PhotoSet.read("flowers", backbone, taught=25, asked=75)
    for name, sets in {"grocery": (grocery, flowers), "flowers": (flowers, grocery)}.items():
        for kind in (Hybrid, ACM):
            print(f"{kind.__name__} taught {name}, as classes x photos, in percent")
            print_table(kind, sets, unrelated)
        before, after = accuracy_beside_a_large_class(sets[0].photos)
        print(f"Two small classes of {name}: {before:.1f}, and {after:.1f} beside a large one")


if __name__ == "__main__":
    flags.mark_flag_as_required("photos")
    app.run(main)
