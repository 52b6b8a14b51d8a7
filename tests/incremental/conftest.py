import dataclasses

import jax
import numpy as np
import pytest

from ocl_jax.config import complete
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners import registry
from ocl_jax.learners.base import Task
from ocl_jax.learners.incremental.state import features

DEFAULTS = registry.defaults()


def build(method, images=False, **settings):
    """Every test uses the shapes of `check_learner`, so each step is compiled once."""
    section = "base" if method.endswith("base") else method
    own = {"epochs": 2, "batch_size": 16, "learning_rate": 0.02}
    own |= {"balance_epochs": 2, "tune_epochs": 1, "codebooks": 4, "replayed": 7}
    network = {"kind": "small_resnet", "widths": "4,8", "blocks": 1} if images else {"widths": "16"}
    changes = {
        section: {key: value for key, value in own.items() if key in DEFAULTS[section]},
        "incremental.exemplars": 24,
        "network": network,
        "resolution": 8,
    }
    for key, value in settings.items():
        shared = key in DEFAULTS["incremental"]
        changes[key if "." in key else f"{'incremental' if shared else section}.{key}"] = value
    config = complete(changes).to_dict()
    kind = "images" if images else "features"
    return registry.build(method, config | {"data_kind": kind, "config": config})


class Trial:
    """A learner on synthetic blobs: three steps, each with 60 samples of two classes."""

    def __init__(self, method, images=False, shuffled=False, data_seed=0, **settings):
        rng, shape = np.random.default_rng(data_seed), (8, 8, 3) if images else (16,)
        labels = rng.permutation(np.arange(180) // 30) if shuffled else np.arange(180) // 30
        inputs = rng.normal(size=(6, *shape))[labels] + rng.normal(size=(180, *shape))
        pixels = np.clip(128 + 40 * inputs, 0, 255).astype(np.uint8)
        self.stream = ArrayStream(pixels if images else inputs.astype(np.float32), labels)
        self.everything = self.stream.read(np.arange(180))
        self.learner = build(method, images, **settings)
        self.learner.start(Task(range(7), shape, self.stream))
        self.staged = getattr(self.learner, "base", self.learner)

    @property
    def state(self):
        return self.staged.current

    def learn(self, *steps):
        for step in steps:
            for _ in self.learner.learn_step(range(60 * step, 60 * step + 60)):
                pass
        return self.learner

    def before(self, name, look):
        """Return a list that gains `look(state, step)` whenever a later step reaches that stage."""
        seen, method = [], self.staged.method
        stages = list(method.stages)
        place = [each.name for each in stages].index(name)
        stage = stages[place]

        def work(state, step):
            seen.append(look(state, step))
            return stage.work(state, step)

        stages[place] = dataclasses.replace(stage, work=work)
        self.staged.method = method._replace(stages=stages)
        return seen

    def weights(self, *_):
        return jax.tree.map(np.array, self.state.params | {"stats": self.state.stats})

    def features(self, inputs, stop=None):
        return features(self.state, self.staged.setup, inputs, stop)

    def class_scores(self, inputs):
        return self.staged.method.predict(self.state, self.staged.setup, inputs)

    def ranking(self):
        return self.learner.score(self.everything.unlabelled(), None)

    def recall(self, below=6):
        right = self.ranking().classes[:, 0] == self.stream.labels
        return right[self.stream.labels < below].mean()


@pytest.fixture
def make():
    return build


@pytest.fixture
def start():
    return Trial
