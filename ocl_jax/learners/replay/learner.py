"""The one runner of replay methods: batching, the budget, replay, scoring and metering."""

import math
import pkgutil
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import NONE, TOP, Block, Cost, Learner, Ranking, State, Task
from ocl_jax.learners.replay import stored
from ocl_jax.learners.replay.budget import Budget, Passes
from ocl_jax.learners.replay.buffer import BufferPolicy, empty_buffer, records_of
from ocl_jax.learners.replay.method import Info, ReplayMethod, Step, classes_in, predictor
from ocl_jax.learners.replay.progress import Progress
from ocl_jax.learners.replay.settings import MethodSettings, ReplaySettings, StepSettings
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, devices, optimiser
from ocl_jax.learners.training.architecture import Architecture
from ocl_jax.learners.training.network import count_parameters, new_head
from ocl_jax.storage import plain

# Independent streams of random numbers.
_HEAD, _REPLAY, _AUGMENT, _ADMIT, _PARTNERS, _COMPARE, _REHEARSE = range(7)
_POLICIES = {  # by their name in `replay.buffer`; each is imported only if it is chosen
    "all": "buffer:EVERYTHING",
    "fifo": "buffer:FIFO",
    "reservoir": "buffer:RESERVOIR",
    "ring": "er_ring:POLICY",
    "cbrs": "cbrs:POLICY",
    "gss": "gss:POLICY",
    "infors": "infors:POLICY",
}
_COUNTS = ("observed", "steps", "updates", "forwards", "skipped", "most_stored")


@final
class ReplayLearner(Learner):
    """Trains a network on each batch of the stream, after that batch has been scored.

    Args:
        method: What a step does, and what it costs.
        shared: The config's `replay` section.
        architecture: The network and its first weights.
        section: Where the config holds the method's own settings, for error messages.
    """

    def __init__(
        self,
        method: ReplayMethod,
        shared: ReplaySettings,
        architecture: Architecture,
        section: str = MethodSettings.section,
    ) -> None:
        self.method = method
        self.architecture = architecture
        self.network = architecture.network
        self._section = section
        rate = MethodSettings(method.settings.get("learning_rate", MethodSettings.learning_rate))
        self.settings = StepSettings(**{**vars(shared), **method.settings, **vars(rate)})

        self.inputs = architecture.inputs
        self.preprocessing = architecture.stored_pictures
        self.pretrained = bool(architecture.weights)
        self.label_lag = self.settings.batch_size
        self.devices = jax.device_count()

        self._stores = bool(method.replay_batches or method.buffer)
        place = _POLICIES[shared.buffer if self._stores else "all"]
        self.policy: BufferPolicy = method.buffer or pkgutil.resolve_name(f"{__package__}.{place}")
        scored = self.policy.scoring.reports if self.policy.scoring else {}
        self._reports = {**method.reports, **scored}
        self._replay_rows = (method.replay_batches + method.partner_batches) * self.label_lag

    def start(self, task: Task) -> None:
        """Begin with the first weights and an empty buffer."""
        classes = len(task.classes)
        width = self.network.body.width
        self.task = task
        self.counts = dict.fromkeys(_COUNTS, 0)
        self.complexity = self._complexity()
        speed = self.settings.speed if self.settings.stream == "fast" else 0
        stride = max(self.complexity * Fraction(speed).limit_denominator(1000), Fraction(1))
        self.budget = Budget(self.label_lag, stride, Fraction(self.method.repeats))
        empty = empty_buffer(self.settings.capacity, self._reports, classes, width)
        self.buffer = self.policy.init(empty, task, self.settings)
        if self._reports and self.buffer.capacity is None:
            raise InputError(
                f"The method stores {', '.join(self._reports)} with each sample, which "
                "replay.buffer=all cannot hold. Add --config.replay.buffer=reservoir."
            )
        body, stats = self.architecture.first_body(task.seed, task.input_shape)
        params = {"body": body, "head": new_head(self._rng(_HEAD), width, classes)}
        state = TrainState(params, stats, None, np.zeros(classes, bool))
        state = self.method.init(self.network, state, task, self.settings)
        opt_state = optimiser.initial_opt_state(state.optimiser, state.params)
        self.train_state = devices.replicated(state.replace(opt_state=opt_state))
        self.train_step = devices.compiled(_step, self.method.update, self.network, donate=True)
        self._device_settings = devices.replicated(self.settings)
        self._stale: Tree = None  # what predicts while an update is, by the budget, in progress
        self._pending: list[Block] = []
        self._before_end: dict[str, np.ndarray] | None = None
        self._reader = ThreadPoolExecutor(1)
        self._next_replay: Future[tuple[Block | None, Tree]] | None = None
        self._logged: dict[str, Any] = {"loss": None}
        self._unchecked: tuple[Mapping[str, Any], int] | None = None  # a step's info and position
        self._divergence = optimiser.DivergenceCheck()

    def _complexity(self) -> Fraction:
        """Return the work for a batch, relative to a step of ER. The budget allows 1."""
        method, size, scoring = self.method, self.label_lag, self.policy.scoring
        er = Fraction(Passes(2 * size).forward_equivalents)
        steps = method.passes(size, self._replay_rows).forward_equivalents * method.repeats
        own = method.complexity or (steps + method.rehearsal_work(self.task)) / er
        scores = scoring.passes(size, scoring.compared(self.settings)) if scoring else Passes(0)
        return max(own + scores.forward_equivalents / er, Fraction(1))

    @property
    def _progress(self) -> Progress:
        return Progress(self.counts["steps"], self.counts["observed"], self.task, self.budget)

    def _rng(self, purpose: int, count: str = "steps") -> np.random.Generator:
        return np.random.default_rng([self.task.seed, purpose, self.counts[count]])

    def observe(self, block: Block) -> None:
        """Gather the samples into batches, and train on those that the budget allows."""
        while len(block):
            filled = self.counts["observed"] % self.label_lag
            part, block = block[: self.label_lag - filled], block[self.label_lag - filled :]
            self._pending.append(part)
            self.counts["observed"] += len(part)
            if filled + len(part) == self.label_lag:
                self._learn_pending()
        self._finish_at_end_of_stream()

    def _finish_at_end_of_stream(self) -> None:
        """Learn a short last batch, and let the method finish.

        A limit may have ended the stream, and may be raised later. So checkpoints hold the state
        from before this, with the one after it under "ended".
        """
        if self.counts["observed"] < len(self.task.stream.labels) or self._before_end:
            return
        if self._pending or self.method.rehearse:
            self._before_end = plain.flatten(self.state())
        if self._pending:
            self._learn_pending()
        self._rehearse(self._progress._replace(finished=True))
        self._check_loss()

    def _learn_pending(self) -> None:
        """Train on the batch that has been gathered, unless the budget skips it."""
        incoming = _joined(self._pending)
        self._pending = []
        number = self._progress.batch
        steps = self.budget.steps(number)
        # If the next batch will be skipped, it is predicted by the weights from before this one.
        if self.budget.steps(number + 1):
            self._stale = None
        elif steps:
            self._stale = devices.compiled(_copy)(predictor(self.train_state))
        self.counts["skipped"] += 0 if steps else len(incoming)
        for step in range(steps):
            replayed, values = self._replay(incoming)
            state, batch, *rest = self.step_arguments(incoming, replayed, values)
            self.train_state, info = self.train_step(state, batch, *rest)
            self.counts["steps"] += 1
            self._record(self.method.passes(len(incoming), len(replayed or ())), info)
            if step == steps - 1 and self._stores:
                self._offer(incoming, batch, info)
            self._next_replay = self._request_replay()  # read while the devices work
        self._rehearse(self._progress)

    def step_arguments(
        self, incoming: Block, replayed: Block | None = None, values: Tree = None
    ) -> tuple[TrainState, Batch, Batch, StepSettings]:
        """Return what `train_step` takes, to call it or to lower it.

        Args:
            incoming: The stream's samples.
            replayed: Those from the buffer, if any.
            values: What the buffer kept with them. By default, as for an empty buffer.
        """
        rng, past = self._rng(_AUGMENT), replayed or incoming[:0]
        values = values or {name: self.buffer.slots[name][:0] for name in self.method.reports}
        due = jax.tree.map(np.asarray, self.method.schedule(self._progress, self.settings))
        return (
            self.train_state,
            Batch.of(incoming.inputs, incoming.labels, self.label_lag, rng),
            Batch.of(past.inputs, past.labels, max(self._replay_rows, 1), rng, values),
            StepSettings(**vars(self._device_settings) | due),
        )

    def _draw(self, count: int, replace: bool, purpose: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots that the policy draws, and their positions."""
        slots = np.empty(0, int)
        if count and len(self.buffer):
            count = count if replace else min(count, len(self.buffer))
            slots = self.policy.draw(self.buffer, count, replace, self._rng(purpose))
        return slots, self._progress.positions(self.buffer, slots)

    def _request_replay(self) -> "Future[tuple[Block | None, Tree]]":
        method, read = self.method, self.task.stream.read
        count = method.replay_batches * self.label_lag
        slots, positions = self._draw(count, method.with_replacement, _REPLAY)
        values = {name: self.buffer.slots[name][slots] for name in method.reports}
        return self._reader.submit(lambda: (read(positions) if len(slots) else None, values))

    def _replay(self, incoming: Block) -> tuple[Block | None, Tree]:
        replayed, values = (self._next_replay or self._request_replay()).result()
        if replayed and self.method.partners:
            positions = self.method.partners(self.buffer, incoming, self._rng(_PARTNERS))
            if len(positions):
                replayed = _joined([replayed, self.task.stream.read(positions)])
        return replayed, values

    def _offer(self, incoming: Block, batch: Batch, info: Info) -> None:
        """Offer the incoming samples to the buffer, with the values that were reported for them."""
        if scoring := self.policy.scoring:
            count = scoring.compared(self.settings)
            _, positions = self._draw(count, False, _COMPARE)
            past = self.task.stream.read(positions) if len(positions) else incoming[:0]
            compared = Batch.of(past.inputs, past.labels, max(count, 1))
            measure = devices.compiled(scoring.measure, self.network)
            info = info | measure(self.train_state, batch, compared, self._device_settings)
            self._record(scoring.passes(len(incoming), len(past)))
        if missing := sorted(self._reports.keys() - info.keys()):
            raise InputError(f"The method's reports name {missing[0]!r}, but its info lacks that.")
        columns = {name: np.asarray(info[name])[: len(incoming)] for name in self._reports}
        columns |= {"position": incoming.positions, "label": incoming.labels}
        if not all(np.isfinite(column).all() for column in columns.values()):
            self._check_loss()  # a diverged network's values would only confuse the policy
        samples = records_of(columns, self.buffer)
        buffer = self.policy.offer(self.buffer, samples, self.settings, self._rng(_ADMIT))
        self.buffer = buffer.replace(offered=self.buffer.offered + len(samples))
        self.counts["most_stored"] = max(self.counts["most_stored"], len(self.buffer))

    def _rehearse(self, progress: Progress) -> None:
        if rehearse := self.method.rehearse:
            arguments = self.train_state, self.buffer, progress, self.settings
            if done := rehearse(self.network, *arguments, self._rng(_REHEARSE, "observed")):
                self.train_state, self.buffer, self._next_replay = done.state, done.buffer, None
                self._record(done.passes, done.info)

    def _record(self, passes: Passes, info: Mapping[str, Any] | None = None) -> None:
        """Meter the work. Its loss is checked a step late, so that the devices never wait."""
        self.counts["updates"] += passes.backward
        self.counts["forwards"] += passes.forward
        if info:
            self._check_loss()
            self._unchecked = info, self.counts["observed"]

    def _check_loss(self) -> None:
        if self._unchecked:
            (info, position), self._unchecked = self._unchecked, None
            self._logged |= {name: float(x) for name, x in info.items() if not np.ndim(x)}
            where, key = f"at sample {position:,}", f"{self._section}.learning_rate"
            self._divergence.check([self._logged["loss"]], where, key)
        self._divergence.require_health()

    def score(self, block: Block, horizon: int | None) -> Ranking:
        """Rank the seen classes. Only test data is scored by an update still in progress."""
        model = self._stale if self._stale and horizon is not None else predictor(self.train_state)
        rank, parts = devices.compiled(_rank, self.method.predict, self.network), []
        for start in range(0, len(block), self.label_lag):
            part = block[start : start + self.label_lag]
            best = rank(model, Batch.of(part.inputs, part.labels, self.label_lag))
            parts.append(Ranking(*map(np.asarray, best))[: len(part)])
        return Ranking.join(parts)

    def state(self) -> State:
        """Return the weights, the buffer and the counts, unless training has diverged."""
        self._check_loss()
        now = stored.packed(self.train_state, self.buffer) | {
            "stale": self._stale,
            "counts": dict(self.counts),
            "pending": sum(map(len, self._pending)),
            "info": dict(self._logged),
            "ended": None,
        }
        return plain.unflatten(self._before_end) | {"ended": now} if self._before_end else now

    def restore(self, state: State) -> None:
        """Go on from `state`, reading the samples of an unfinished batch again."""
        self._before_end = None
        if state["ended"] and state["counts"]["observed"] == len(self.task.stream.labels):
            self._before_end, state = plain.flatten(state | {"ended": None}), state["ended"]
        train_state, self.buffer = stored.unpacked(state, self.train_state, self.buffer)
        self.train_state, self._stale = devices.replicated((train_state, state["stale"]))
        self.counts = dict(state["counts"])
        self._logged = dict(state["info"])
        self._next_replay = self._unchecked = None
        pending = np.arange(self.counts["observed"] - state["pending"], self.counts["observed"])
        self._pending = [self.task.stream.read(pending)] if len(pending) else []
        self._finish_at_end_of_stream()

    def cost(self) -> Cost:
        """Charge for every sample that may be replayed, although the buffer holds positions."""
        train, shape, counts = self.train_state, self.task.input_shape, self.counts
        parameters = count_parameters(train.params)
        reported = [self.buffer.slots.dtype[name].shape for name in self._reports]
        extras = [self.buffer.extras, train.extras if self.method.charge_extras else {}]
        numbers = counts["most_stored"] * sum(map(math.prod, reported))
        numbers += sum(np.size(leaf) for leaf in jax.tree.leaves(extras))
        sample_bytes = counts["most_stored"] * self.architecture.sample_bytes(shape)
        after_body = jax.tree.leaves(train.params | {"body": None})
        forward = self.network.forward_flops(shape)
        forward += 2 * sum(leaf.size for leaf in after_body if leaf.ndim == 2)
        passes = Passes(counts["updates"], counts["forwards"] + counts["observed"])
        flops = float(forward * passes.forward_equivalents)
        return Cost.of(parameters, counts["updates"], flops, numbers, sample_bytes)

    def diagnostics(self) -> State:
        """Return the latest scalars of the steps' info, and what the budget has allowed."""
        self._check_loss()
        return self._logged | {
            "train_steps": self.counts["steps"],
            "skipped_samples": self.counts["skipped"],
            "complexity": float(self.complexity),
        }


def _joined(blocks: list[Block]) -> Block:
    columns = zip(*(vars(block).values() for block in blocks), strict=True)
    return Block(*map(np.concatenate, columns)) if len(blocks) > 1 else blocks[0]


def _step(
    update: Callable[..., Step], network: Network, state: TrainState, incoming: Batch, *rest: Any
) -> Step:
    state, info = update(network, state, incoming, *rest)
    info = info | {"loss": optimiser.nan_if_diverged(info["loss"], state)}
    return state.replace(seen=state.seen | classes_in(incoming, state)), info


def _copy(tree: Tree) -> Tree:
    return jax.tree.map(jnp.copy, tree)


def _rank(
    predict: Callable[..., jax.Array], network: Network, model: Tree, batch: Batch
) -> tuple[jax.Array, jax.Array]:
    scores = predict(network, model["params"], model["stats"], batch)
    masked = jnp.where(model["seen"], scores, -jnp.inf)
    scores, classes = jax.lax.top_k(masked, min(TOP, masked.shape[1]))
    return jnp.where(scores > -jnp.inf, classes, NONE), scores
