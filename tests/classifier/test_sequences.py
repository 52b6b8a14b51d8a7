"""Seeded sequences of commands on a classifier and its migration, against a plain model.

Many are killed, or meet a full disk, at one of their steps on the file system.
OCL_SEQUENCES=2000 runs that many sequences.
"""

import copy
import dataclasses
import errno
import gc
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ocl_jax import Classifier
from ocl_jax.cli.main import main
from tests.helpers import stored_in

PHOTOS = [f"photo_{number:02}.png" for number in range(12)]
LABELS = list("abcd")
ACTIONS = ["learn", "learn", "migrate", "migrate", "teach", "relabel", "rename", "forget", "forget"]

pytestmark = pytest.mark.filterwarnings("ignore:.*unsaved changes")


@dataclasses.dataclass
class Model:
    """A classifier with one source, as dicts by photo."""

    capacity: int
    labels: dict = dataclasses.field(default_factory=dict)  # of the living, oldest first
    last_read: dict = dataclasses.field(default_factory=dict)
    classes_read: set = dataclasses.field(default_factory=set)
    came_by_hand: dict = dataclasses.field(default_factory=dict)  # with this label
    ever_gone: set = dataclasses.field(default_factory=set)
    renamed: dict = dataclasses.field(default_factory=dict)
    # Since the last migration:
    taught: set = dataclasses.field(default_factory=set)
    forgotten: set = dataclasses.field(default_factory=set)

    def teach(self, photo, label):
        self.taught |= {photo} - self.labels.keys()
        self.labels[photo] = label
        if 0 < self.capacity < len(self.labels):
            self.drop(next(iter(self.labels)))

    def drop(self, photo):
        del self.labels[photo]
        self.last_read.pop(photo, None)
        self.came_by_hand.pop(photo, None)
        self.ever_gone.add(photo)

    def forget(self, photo):
        self.drop(photo)
        self.forgotten.add(photo)

    def rename(self, old, new):
        def follow(names):
            return {key: new if name == old else name for key, name in names.items()}

        self.labels, self.renamed = follow(self.labels), follow(self.renamed) | {old: new}

    def read(self, source, overwrite, fresh=(), forgotten=()):
        met = {source[photo] for photo in source.keys() & {*self.labels, *self.ever_gone}}
        met |= {*self.classes_read, *self.last_read.values(), *self.came_by_hand.values()}
        retired = met - {*self.labels.values()}
        pairs = {(source[each], self.labels[each]) for each in source.keys() & self.labels.keys()}
        retired |= {old for old, new in self.renamed.items() & pairs if (old, old) not in pairs}
        names = {} if overwrite else {k: v for k, v in self.renamed.items() if k in retired}
        for photo in self.labels.keys() & forgotten:
            self.forget(photo)
        new = [photo for photo in source if photo not in self.labels]
        new = [each for each in new if overwrite or each in fresh or each not in self.ever_gone]
        for photo in source.keys() & self.labels.keys():
            has_come_back = photo in self.ever_gone and photo not in self.last_read
            last = self.last_read.get(photo, self.came_by_hand.get(photo))
            if overwrite or (last != source[photo] and not has_come_back):
                self.labels[photo] = names.get(source[photo], source[photo])
        for photo in new:
            self.teach(photo, names.get(source[photo], source[photo]))
        self.last_read |= {photo: source[photo] for photo in source.keys() & self.labels.keys()}
        self.classes_read = set(source.values())


class Killed(BaseException):
    pass


class Accident:
    """Strikes the main thread's next command at one of its steps on the file system."""

    pending = None

    def __init__(self, step, is_kill):
        self.steps_left, self.is_kill = step, is_kill

    @classmethod
    def hear(cls, event, arguments):
        if not cls.pending or threading.current_thread() is not threading.main_thread():
            return
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write or event in ("os.rename", "os.remove", "os.truncate", "os.rmdir"):
            cls.pending.step()

    def step(self):
        self.steps_left -= 1
        if self.steps_left:
            return
        Accident.pending = None
        if not self.is_kill:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        shutil.copytree("disk", "as_killed")  # whatever happens from here on is undone
        raise Killed

    def strike(self, command):
        Accident.pending = self
        try:
            command()
        except (Killed, OSError, ValueError):
            assert not self.steps_left
        finally:
            Accident.pending = None
        if self.steps_left <= 0:
            gc.collect()  # the end of a process would give up its locks
        if Path("as_killed").exists():
            shutil.rmtree("disk")
            Path("as_killed").rename("disk")


@pytest.fixture(scope="module", autouse=True)
def hearing():
    sys.addaudithook(Accident.hear)


def command(line):
    def call():
        if status := main(line.split()):
            raise ValueError(status)

    return call


def observe(name):
    """Return the photos and labels. They must be whole, and no other picture may stay."""
    if not any(Path("disk", name).glob("checkpoints/ocl-??????")):
        return []
    classifier = Classifier.load(f"disk/{name}")
    samples = classifier.samples()
    assert main(["check", f"--workdir=disk/{name}"]) == 0
    living = [each.path for each in samples]
    kept = [Image.open(path).tobytes() for path in Path("disk", name).glob("records/pictures/*")]
    assert sorted(kept) == sorted(Image.open(photo).tobytes() for photo in living)
    if samples:
        assert classifier.predict(living).tolist() == [each.label for each in samples]
    return [(each.path, each.label) for each in samples]


def plan(rng, action, models, source):
    """Return a command, and the name of the classifier that it changes. Change its model."""
    name = "w" if action == "learn" or "new" not in models else rng.choice(["w", "w", "new"])
    model, label = models[name], str(rng.choice(LABELS))
    overwrite = not model.capacity and rng.random() < 0.15
    flags = f"--workdir=disk/{name}" + " --overwrite" * overwrite
    if action == "learn":
        source |= {str(photo): str(rng.choice(LABELS)) for photo in rng.choice(PHOTOS, 4)}
        Path("source.csv").write_text(
            "\n".join(map(",".join, [("path", "label"), *source.items()]))
        )
        model.read(source, overwrite)
        return command(
            f"learn {flags} --data=source.csv --cache_dir=disk/cache --label_kind=classes"
        ), name
    if action == "migrate":
        old = models["w"]
        new = models.setdefault("new", Model(old.capacity))
        gone = old.ever_gone if overwrite else old.forgotten
        new.read(old.labels, overwrite, old.taught, gone - old.labels.keys())
        old.taught, old.forgotten = set(), set()
        line = "migrate --workdir=disk/w --to=disk/new --resolution=2" + " --overwrite" * overwrite
        return command(line), "new"
    if action == "teach" or not model.labels:
        photo = str(rng.choice(PHOTOS))
        model.came_by_hand |= {} if photo in model.labels else {photo: label}
        model.teach(photo, label)

        def teach():
            with Classifier.load(f"disk/{name}") as classifier:
                classifier.learn(photo, label)

        return teach, name
    photo, flags = str(rng.choice(list(model.labels))), f"--workdir=disk/{name}"
    if action == "relabel":
        model.labels[photo] = label
        return command(f"relabel {flags} --paths={photo} --to={label}"), name
    if action == "rename":
        old = model.labels[photo]
        new = str(rng.choice([each for each in [*LABELS, "x", "y"] if each != old]))
        model.rename(old, new)
        return command(f"relabel {flags} --label={old} --to={new}"), name
    model.forget(photo)
    return command(f"forget {flags} --paths={photo}" + " --compact" * (rng.random() < 0.3)), name


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("OCL_SEQUENCES", 8))))
def test_any_sequence_equals_the_plain_model(seed, paint):
    rng = np.random.default_rng(seed)
    for photo in PHOTOS:
        paint(photo, rng.integers(40, 200, 3))
    capacity, method = [0, 5][seed % 2], ["acm", "hybrid"][seed // 2 % 2]
    chosen = {"backbone": "pixels", "resolution": 3, "method": method, "capacity": capacity}
    classifier = Classifier.open_or_create("disk/w", chosen, keep_pictures=True)
    features = dict(zip(PHOTOS, classifier.encode(PHOTOS).embeddings, strict=True))
    models, source = {"w": Model(capacity)}, {}

    for action in ["learn", *rng.choice(ACTIONS, 7)]:
        before = copy.deepcopy(models)
        call, name = plan(rng, action, models, source)
        if rng.random() < 0.5:
            Accident(int(80 ** rng.uniform(0.2, 1)), is_kill=rng.random() < 0.6).strike(call)
            found = observe(name)
            if action in ("learn", "migrate"):  # the same command resumes
                call()
            elif found != list(models[name].labels.items()):
                models = before  # it has not happened at all
        else:
            call()
        assert observe(name) == list(models[name].labels.items())

        if action == "forget":
            stored = stored_in(f"disk/{name}")
            cached = stored_in("disk/cache")
            for photo in models[name].forgotten - before[name].forgotten:
                assert photo.encode() not in stored
                assert features[photo].tobytes() not in stored + cached
