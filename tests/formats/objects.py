"""Runs for record_objects.py: each a config, and a function that makes its learner."""

from ocl_jax import ACM, Hybrid, Learner, functional, replay


class Wrapper(Learner):
    """A user's learner, whose state holds that of a built-in one."""

    def __init__(self):
        self.inner = ACM(metric="cosine")

    def start(self, task):
        self.inner.start(task)

    def observe(self, block):
        self.inner.observe(block)

    def score(self, block, horizon):
        return self.inner.score(block, horizon)

    def state(self):
        return {"parts": [self.inner.state()]}

    def restore(self, state):
        self.inner.restore(state["parts"][0])

    def cost(self):
        return self.inner.cost()


Wrapper.__module__ = "objects"  # whichever way this file is imported


def update(network, state, incoming, replayed, settings):
    batch = incoming.joined(replayed)

    def loss(params):
        logits, stats = network.train_logits(params, state.stats, batch)
        return replay.mean(replay.cross_entropy(logits, batch.labels), batch.mask), stats

    return replay.minimise(loss, state, settings)


def replay_learner():
    method = replay.ReplayMethod(update=update)
    return replay.learner(method, {"batch_size": 16}, network={"widths": "8"})


_TABLE = {"data": "features.npz", "embedder.kind": "none", "shift": 0}
CASES = {
    "acm": (_TABLE, ACM),
    "hybrid": (_TABLE, Hybrid),
    "functional": (_TABLE, lambda: functional.as_learner(functional.ncm)),
    "replay": (_TABLE, replay_learner),
    "wrapper": (_TABLE, Wrapper),
    "shards": (_TABLE | {"data": "two_files", "method": "ncm"}, lambda: None),
}
