"""What `Classifier.adapt` does to accuracy, to `is_new` and to confidence, and what it takes.

    python -m experiments.benchmarks.adapting --data=grocery/stream.csv --other=flowers/stream.csv

A new classifier is taught photos drawn at random, and is scored on the test split before and after
adapting. Then it is asked about the test photos of the other set, and taught one a class of those.
"""

import copy
import resource
import tempfile
import time

import numpy as np
from absl import app, flags
from PIL import Image

from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.stream import Images
from ocl_jax import Classifier
from ocl_jax.memory.hashes import earlier_equals

_DATA = flags.DEFINE_string("data", "grocery/stream.csv", "Labelled pictures with a test split.")
_OTHER = flags.DEFINE_string("other", "flowers/stream.csv", "The same, of another kind of thing.")
_TAUGHT = flags.DEFINE_integer("taught", 1024, "The number of photos to teach.")
_EACH = flags.DEFINE_integer("each", 0, "Teach this many of each class instead.")
_NOISE = flags.DEFINE_float("noise", 0, "The share of taught labels that is wrong.")
_BACKBONE = flags.DEFINE_string("backbone", "dinov2_small", "A name, or a file of weights.")
_RESOLUTION = flags.DEFINE_integer("resolution", 126, "In pixels.")
_SEED = flags.DEFINE_integer("seed", 0, "Of the draw.")
_MOST_TESTED, _SURE = 600, 0.95

Photos = tuple[list[Image.Image], np.ndarray]  # with their labels


def draw(data: str, count: int, each: int) -> tuple[Photos, Photos]:
    """Return `count` photos to teach, or else so many of `each` class; and test photos."""
    dataset, rng = load(data, DataOptions()), np.random.default_rng(_SEED.value)
    rows = rng.permutation(np.concatenate([dataset.splits["pretrain"], dataset.splits["train"]]))
    rows = rows[earlier_equals(dataset.labels[rows]) < each] if each else rows[:count]
    test = rng.permutation(dataset.splits["test"])[:_MOST_TESTED]

    def photos(rows: np.ndarray) -> Photos:
        assert isinstance(dataset.inputs, Images)
        labels = np.array(dataset.classes, str)[dataset.labels[rows]]
        return [dataset.inputs.open(row) for row in rows.tolist()], labels

    return photos(rows), photos(test)


def describe(classifier: Classifier, test: Photos, later: Photos, other_test: Photos) -> str:
    known, unknown = classifier.explain(test[0]), classifier.explain(other_test[0])
    is_right = np.array([each.label for each in known]) == test[1]
    confidence = np.array([each.confidence for each in known + unknown])
    is_sure, is_wrong = confidence > _SURE, np.append(~is_right, np.ones(len(unknown), bool))
    known_new, unknown_new = (np.mean([x.is_new for x in answers]) for answers in (known, unknown))
    classifier.learn(*later)
    is_right_later = classifier.predict(other_test[0]) == other_test[1]
    return (
        f"accuracy {is_right.mean():.1%}, mean confidence {confidence[: len(known)].mean():.1%}; "
        f"new: known {known_new:.1%}, other {unknown_new:.1%}; "
        f"sure but wrong: {(is_sure & is_wrong).sum()} of {is_sure.sum()}; "
        f"other, from one photo a class: {is_right_later.mean():.1%}"
    )


def main(_: list[str]) -> None:
    (photos, labels), test = draw(_DATA.value, _TAUGHT.value, _EACH.value)
    later, other_test = draw(_OTHER.value, 0, each=1)
    rng, classes = np.random.default_rng(_SEED.value), np.unique(labels)
    wrong = np.flatnonzero(rng.random(len(labels)) < _NOISE.value)
    for place in wrong:
        labels[place] = rng.choice(classes[classes != labels[place]])

    with tempfile.TemporaryDirectory() as folder:
        arguments = f"{folder}/frozen", _BACKBONE.value, _RESOLUTION.value
        with Classifier.create(*arguments, keep_pictures=True) as frozen:
            frozen.learn(photos, labels)
        began = time.perf_counter()
        adapted = frozen.adapt(f"{folder}/adapted")
        seconds = time.perf_counter() - began
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{len(photos)} photos, {seconds:.0f} s, {gigabytes:.1f} GB. {adapted.trial}")
        print(f"Taught photos with their label: {(adapted.predict(photos) == labels).mean():.1%}")
        for name, classifier in (("Frozen", frozen), ("Adapted", adapted)):
            print(f"{name}: {describe(copy.deepcopy(classifier), test, later, other_test)}")
            if len(wrong):
                listed = [suspect.id for suspect in classifier.audit()]
                print(f"  `audit` finds {np.isin(wrong, listed).mean():.0%} of the wrong labels")


if __name__ == "__main__":
    app.run(main)
