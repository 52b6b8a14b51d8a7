"""The parts of a replay method. docs/writing-a-method.md builds one from them.

Examples:
    >>> from ocl_jax import replay
    >>> def update(network, state, incoming, replayed, settings):
    ...     def loss(params):
    ...         batch = incoming.joined(replayed)
    ...         logits, stats = network.train_logits(params, state.stats, batch)
    ...         return replay.mean(replay.cross_entropy(logits, batch.labels), batch.mask), stats
    ...     return replay.minimise(loss, state, settings)
    >>> method = replay.ReplayMethod(update=update, replay_batches=3)
    >>> learner = replay.learner(method, {"batch_size": 8})  # for `check_learner` or `ocl_jax.run`
    >>> learner.label_lag
    8
"""

from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy, Scoring
from ocl_jax.learners.replay.entries import learner
from ocl_jax.learners.replay.learner import ReplayLearner as ReplayLearner
from ocl_jax.learners.replay.method import Rehearsed, ReplayMethod, minimise
from ocl_jax.learners.training import Batch, Network, TrainState
from ocl_jax.learners.training.losses import cross_entropy, mean

__all__ = [
    "Batch",
    "Buffer",
    "BufferPolicy",
    "Network",
    "Passes",
    "Rehearsed",
    "ReplayMethod",
    "Scoring",
    "TrainState",
    "cross_entropy",
    "learner",
    "mean",
    "minimise",
]
