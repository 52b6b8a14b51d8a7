"""When the ridge hands over to the discriminant, and how that is kept from stalling a call.

On wide features, building the discriminant takes seconds. So it is built from all but the last 512
samples, by a thread that works on a copy while those arrive. The thread only saves time: if it has
not run, or the samples have changed under it, the same result is computed on the spot.
"""

import concurrent.futures
from collections.abc import Callable
from typing import Any, NamedTuple

from ocl_jax.learners.knn.hybrid.raw_inputs import RawInputs
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.ranker import History
from ocl_jax.learners.scaler import Scaler
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.settings import block_around
from ocl_jax.memory.threads import single_threaded_blas

Build = Callable[[RawInputs, History], Any]  # makes the state that takes over

_LARGEST_RIDGE = 4096
_LARGEST_EVICTING_RIDGE = 512  # since each eviction solves it again
_WIDEST_QUICK = 512
_LEAD = 512  # samples
_PATIENCE = 0.015  # seconds that each of those waits for the thread, so that it finishes in time


class Job(NamedTuple):
    """The building of the next state."""

    moment: tuple[int, ...]  # says which samples it is built from
    future: concurrent.futures.Future[Any]


def is_due(history: History) -> bool:
    """Tell whether the memory has outgrown the ridge, whose step costs its size squared."""
    return len(history.memory) >= ridge_limit(history.options, len(history.log))


def is_slow(history: History) -> bool:
    """Tell whether the hand-over is one to work ahead for."""
    limit = ridge_limit(history.options, len(history.log))
    return history.options.dim > _WIDEST_QUICK and limit == _LARGEST_RIDGE


def kept_going(
    job: Job | None, build: Build, kept: RawInputs, history: History, samples: int
) -> Job | None:
    """Start the job if its samples are all there, and give it the time of so many `samples`."""
    if not is_slow(history):
        return None
    last_of_ridge = max(len(history.log.forgotten) + _LARGEST_RIDGE - 1, len(history.log))
    stop = block_around(last_of_ridge, history.options.index.block).stop - _LEAD
    if len(history.log) <= stop:
        return None
    if not job or (job.moment != _moment(history, stop) and job.future.done()):
        job = _started(build, kept, history, stop)
    concurrent.futures.wait([job.future], timeout=samples * _PATIENCE)
    return job


def result(job: Job | None, build: Build, kept: RawInputs, history: History) -> Any:
    """Return what `build` makes of all but the last samples."""
    stop = len(history.log) - _LEAD
    if not job or job.moment != _moment(history, stop):
        job = _started(build, kept, history, stop)
    return job.future.result()


def ridge_limit(options: Options, samples: int) -> int:
    """Return the size at which the ridge hands over, once that many `samples` have come.

    A discriminant needs several samples a dimension before it does as well as the ridge.
    """
    is_evicting = 0 < options.capacity < samples
    affordable = _LARGEST_EVICTING_RIDGE if is_evicting else _LARGEST_RIDGE
    return min(max(8 * options.dim, 128), affordable)


def _moment(history: History, stop: int) -> tuple[int, ...]:
    position = history.log.position
    return (
        stop,
        int((position.forgotten < stop).sum()),
        int((position.relabelled[:, 0] < stop).sum()),
    )


def _started(build: Build, kept: RawInputs, history: History, stop: int) -> Job:
    options, log = history.options, history.log
    early, copy = kept[kept.ids < stop], SampleLog(options.dim)
    records = log.records[:stop].copy()
    records["label"] = log.labels[:stop]
    copy.append_rows(log.vectors[:stop], records)
    copy.forget(log.forgotten[log.forgotten < stop])

    def work() -> Any:
        with single_threaded_blas():
            memory = Memory(copy, "scan", options.index, options.seed, options.metric)
            scaler = Scaler.empty(options.dim)
            if options.scale:
                scaler = scaler.advance(early.inputs, early.inputs[:0])[0]
            return build(early, History(memory, scaler, options))

    thread = concurrent.futures.ThreadPoolExecutor(1)
    job = Job(_moment(history, stop), thread.submit(work))
    thread.shutdown(wait=False)
    return job
