"""The learner that runs any functional method, in a few compiled calls a block.

Samples join the method's state only at fixed stream positions. Until then they stay raw, in the
open block, and each query counts those that came before it. So neither the size of the calls nor a
resume changes a bit of the state.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
import threadpoolctl

from ocl_jax.learners.base import NONE, TOP, Block, Cost, Learner, Ranking, State, Task
from ocl_jax.learners.frozen.completion import completed
from ocl_jax.learners.frozen.core import BLOCK, Array, Method
from ocl_jax.learners.method import Entry
from ocl_jax.learners.settings import Settings
from ocl_jax.memory.padding import padded, power_of_four
from ocl_jax.memory.settings import block_around

Factory = Callable[..., Method]  # it takes `dim` and `classes`, and then any options
_QUERIES = 1024  # scored at a time


class FunctionalLearner(Learner):
    """Holds a functional method's state between calls.

    Args:
        factory: Returns the method, given `dim` and `classes`.
        options: The factory's further arguments.
    """

    wants_scaler = True

    def __init__(self, factory: Factory, options: State) -> None:
        @functools.cache  # copies of this learner share its compilations
        def make(dim: int, classes: int) -> Any:
            return completed(factory(dim=dim, classes=classes, **options), dim, classes)

        self.factory = factory
        self.options = options
        self._make = make

    def start(self, task: Task) -> None:
        (self._dim,) = task.input_shape
        self._method = self._make(self._dim, len(task.classes))
        with jax.default_device(_device()):
            empty = jax.jit(self._method.init)(jax.random.key(task.seed))
            self._open_block(_copy(empty), folded=0, solves=0)

    def observe(self, block: Block) -> None:
        for piece in self._pieces(len(block)):
            self._add(block.inputs[piece], block.labels[piece])

    def step(self, block: Block, ahead: Block, shift: int) -> tuple[Ranking, Ranking]:
        parts = []  # read at the end, so that the next call is prepared while one runs
        for piece in self._pieces(len(block)):
            queries = ahead.inputs[piece] if shift else None
            parts.append(
                self._add(block.inputs[piece], block.labels[piece], queries, self._model())
            )
        now = _ranking((top, slots) for slots, top, _ in parts)
        return now, _ranking((top, slots) for slots, _, top in parts if shift)[: len(ahead)]

    def score(self, block: Block, horizon: int | None) -> Ranking:
        solve = self._latest_model if horizon is None and self._method.lags else self._model
        chunks = (block.inputs[row : row + _QUERIES] for row in range(0, len(block), _QUERIES))
        queries = (padded(each, power_of_four(len(each))) for each in chunks)
        tops = [_predict(self._method, self._latest, each, solve()) for each in queries]
        return _ranking((top, slice(None)) for top in tops)[: len(block)]

    def state(self) -> State:
        statistics = _by_name(jax.device_get(_copy(self._state)))
        counts = {"folded": self._folded, "solves": self._solves}
        return {"statistics": statistics, "rows": self._rows, "labels": self._labels, **counts}

    def restore(self, state: State) -> None:
        leaves = [state["statistics"][name] for name in _by_name(self._state)]
        restored = jax.tree.unflatten(jax.tree.structure(self._state), leaves)
        self._open_block(_copy(restored), state["folded"], state["solves"])
        if len(state["rows"]):
            self._add(state["rows"], state["labels"])

    def cost(self) -> Cost:
        return self._method.cost(self._state, self._folded + len(self._rows), self._solves)

    def diagnostics(self) -> State:
        lag = {"label_lag": self._method.block} if self._method.lags else {}
        return {"solves": self._solves, **lag} if self._method.solve else {}

    def _open_block(self, state: Any, folded: int, solves: int) -> None:
        """Begin a block after the `folded` samples that `state` holds."""
        self._state = state
        self._latest = state  # this one will also hold the open block's rows
        self._model = self._latest_model = _lazy_solve(self._method, state)
        self._folded = folded
        self._solves = solves
        self._length = self._method.block
        if self._method.solve:
            self._length = block_around(folded, self._length, smallest=1).stop - folded
        self._rows = np.empty((0, self._dim), np.float32)
        self._labels = np.empty(0, np.int32)

    def _pieces(self, count: int) -> Iterator[slice]:
        """Cut `count` rows where blocks end. Each piece must be added before the next is taken."""
        start = 0
        while start < count:
            stop = start + self._length - len(self._rows)
            yield slice(start, stop)
            start = stop

    def _add(self, rows: Any, labels: Any, ahead: Any = None, model: State | None = None) -> tuple:
        """Add rows to the open block. Return their slots, and with a `model` the best classes."""
        slots = slice(len(self._rows), len(self._rows) + len(rows))
        self._rows = np.concatenate([self._rows, rows], dtype=np.float32)
        self._labels = np.concatenate([self._labels, labels], dtype=np.int32)
        size = max(self._length, min(self._method.block, BLOCK))  # short blocks share a compilation
        block = _placed(self._rows, 0, size), _placed(self._labels, 0, size, NONE)
        queries = None if ahead is None else _placed(ahead, slots.start, size)
        is_full = slots.stop == self._length
        donated = self._state if is_full else _copy(self._state)
        self._latest, *tops = _step(self._method, donated, model, *block, queries)
        self._latest_model = _lazy_solve(self._method, self._latest)
        if is_full:
            self._open_block(self._latest, self._folded + self._length, self._solves + 1)
        return slots, *tops


def entry(title: str, factory: Factory, *sections: type[Settings]) -> Entry:
    """Return a built-in method's registry entry."""

    shared = functools.cache(factory)  # so that learners of one shape share their compilations

    def make(settings: Settings | None = None) -> Learner:
        return FunctionalLearner(shared, vars(settings) if settings else {})

    return Entry(title, make, sections, scaled=True)


def user_entry(name: str, factory: Factory) -> Entry:
    """Return the registry entry of `--method=module:factory`."""
    return Entry(name, functools.partial(FunctionalLearner, factory), (), ("options",), scaled=True)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _step(method: Any, state: Any, model: State | None, *block: Any) -> tuple[Any, Any, Any]:
    if model is None:  # no scores are wanted
        return method.update(state, *block[:2]), None, None
    state, *scores = method.step(state, *block, **model)
    return state, *jax.tree.map(_top, scores)


@functools.partial(jax.jit, static_argnums=0)
def _predict(method: Method, state: Any, queries: Array, model: State) -> tuple[Array, Array]:
    return _top(method.predict(state, queries, **model))


def _top(scores: Array) -> tuple[Array, Array]:
    scores, classes = jax.lax.top_k(scores, min(TOP, scores.shape[1]))
    return classes, scores


def _ranking(parts: Iterable[tuple[Any, slice]]) -> Ranking:
    joined = Ranking.join([Ranking(*map(np.asarray, top))[rows] for top, rows in parts])
    return Ranking(np.where(joined.scores > -np.inf, joined.classes, NONE), joined.scores)


def _placed(rows: np.ndarray, start: int, size: int, padding: int = 0) -> np.ndarray:
    block = np.full((size, *rows.shape[1:]), padding, rows.dtype)
    block[start : start + len(rows)] = rows
    return block


def _lazy_solve(method: Any, state: Any) -> Callable[[], State]:
    """Return a function that solves once, and gives the `model=` argument if there is one."""

    def solve() -> State:
        # On a CPU this calls LAPACK, whose idle threads would spin on the cores that XLA needs.
        with _lapack().limit(limits=1):
            return {"model": jax.block_until_ready(method.solve(state))}

    return functools.cache(solve) if method.solve else dict


@functools.cache
def _lapack() -> threadpoolctl.ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the library that JAX will use)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _device() -> Any:
    """A TPU has no float64, so there the host does the work."""
    return jax.local_devices(backend="cpu" if jax.default_backend() == "tpu" else None)[0]


def _copy(state: Any) -> Any:
    with jax.enable_x64(True):
        return jax.device_put(state, _device(), may_alias=False)


def _by_name(state: Any) -> State:
    name = functools.partial(jax.tree_util.keystr, simple=True, separator="/")
    return {name(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
