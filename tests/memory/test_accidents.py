"""Seeded sequences of calls, some broken off at a random line, against a plain model.

OCL_SEQUENCES=2000 runs that many sequences, and OCL_THOROUGH=1 the full interrupts and threads.
"""

import contextlib
import copy
import dataclasses
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ocl_jax
from ocl_jax import ACM, Hybrid
from ocl_jax.memory import threads
from ocl_jax.memory.indexes import snapshots
from tests.helpers import snapshot_of

DIM, PACKAGE = 8, str(Path(ocl_jax.__file__).parent)
# So wide a search finds the true neighbours among so few samples.
INDEX = {"ivf_exact_until": 64, "search_width": 1024}
CASES = [(kind, memory) for kind in (ACM, Hybrid) for memory in ("exact", "hnsw", "ivf")]
THOROUGH = bool(os.environ.get("OCL_THOROUGH"))

pytestmark = pytest.mark.filterwarnings("ignore:.*unsaved changes")


@dataclasses.dataclass
class Model:
    """The samples as lists, and a twin in RAM to which no accident ever happens."""

    twin: object
    rows: list = dataclasses.field(default_factory=list)
    labels: list = dataclasses.field(default_factory=list)
    forgotten: set = dataclasses.field(default_factory=set)

    def living(self):
        return [i for i in range(len(self.rows)) if i not in self.forgotten]

    def learn(self, rows, labels):
        self.rows, self.labels = self.rows + list(rows), self.labels + list(labels)
        return self.twin.predict_then_learn(rows, labels)

    def forget(self, ids):
        self.forgotten = self.forgotten | set(ids)
        self.twin.forget(ids)

    def relabel(self, sample, label):
        self.labels = [*self.labels[:sample], label, *self.labels[sample + 1 :]]
        self.twin.store.relabel(np.array([sample]), label)

    def holds(self, memory):
        """Tell whether the memory has these very samples, labels and classes."""
        found = memory.neighbours(np.ones(DIM), max(len(memory), 1)).ids
        living, theirs, ours = self.living(), latest(memory), latest(self.twin)
        return (
            sorted(found[0]) == living
            and (len(theirs.log), theirs.vocabulary) == (len(self.rows), ours.vocabulary)
            and theirs.log.position.relabelled.tolist() == ours.log.position.relabelled.tolist()
            and list(theirs.vocabulary.decode(theirs.log.labels[living]))
            == [self.labels[i] for i in living]
        )

    def check(self, memory, probes):
        living = self.living()
        assert len(memory) == len(living) and self.holds(memory)
        if not living:
            return
        rows = np.array(self.rows)[living]
        assert list(memory.predict(rows[-20:])) == [self.labels[i] for i in living[-20:]]
        assert list(memory.predict(probes)) == list(self.twin.predict(probes))
        found = memory.neighbours(probes, 1).similarities
        np.testing.assert_allclose(found, self.twin.neighbours(probes, 1).similarities, atol=1e-5)
        if not memory.scale:
            np.testing.assert_allclose(found[:, 0], (unit(probes) @ unit(rows).T).max(1), atol=2e-3)
        if isinstance(memory, Hybrid):
            expected = self.twin.predict_proba(probes)
            np.testing.assert_allclose(memory.predict_proba(probes), expected, atol=1e-3)


def case_of(seed):
    kind, index = CASES[seed % len(CASES)]
    if index in ("hnsw", "ivf"):
        pytest.importorskip("faiss")
    return kind, index


def latest(memory):
    return snapshot_of(memory)


def erasures_in(directory):
    return sum(path.stat().st_size for path in directory.glob("erasures"))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class Accident(BaseException):
    pass


def attempt(rng, lines, call, *arguments, **keywords):
    """Half of the time, raise at one of the first `lines` lines. Tell whether the call finished."""
    left = int(lines ** rng.uniform(0.4, 1)) if rng.random() < 0.5 else -1

    def trace(frame, event, argument):
        nonlocal left
        if not frame.f_code.co_filename.startswith(PACKAGE) or frame.f_code.co_name == "__del__":
            return None
        left -= event == "line"
        if not left:
            left = -1
            raise Accident
        return trace

    before = sys.gettrace()
    sys.settrace(trace if left > 0 else before)
    try:
        call(*arguments, **keywords)
    except Accident:
        return False
    finally:
        sys.settrace(before)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("OCL_SEQUENCES", 40))))
def test_any_sequence_equals_the_plain_model(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "_LEAST_GROWTH", 64)
    # A tracer can raise between a `with` block and its exit. Later tests must not inherit the lock.
    monkeypatch.setattr(threads, "_lock", threading.RLock())
    rng, (kind, index) = np.random.default_rng(seed), case_of(seed)
    arguments = {"dim": DIM, "memory": index, "index": INDEX, "scale": rng.random() < 0.5}
    arguments["metric"] = "cosine"
    memory, model = kind(directory=tmp_path, **arguments), Model(kind(**arguments))
    probes, on_disk, reader, seen = rng.normal(size=(8, DIM)), None, None, None
    was_compacted = False  # one that was cut short is finished later
    actions = [
        "learn",
        "learn",
        "learn",
        "forget",
        "relabel",
        "save",
        "compact",
        "reopen",
        "read",
        "read",
    ]
    for action in ["learn", "save", *rng.choice(actions, 9)]:
        erasures_before = erasures_in(tmp_path)
        if action == "learn":
            rows = rng.normal(size=(rng.choice([1, 20, 70]), DIM)).astype(np.float32)
            labels, before = rng.integers(len(model.rows) // 8 + 3, size=len(rows)), len(memory)
            labels = [f"class {label}" for label in labels]
            call = memory.learn if rng.random() < 0.5 else memory.predict_then_learn
            finished = attempt(rng, 3000, call, rows, labels)
            count = len(memory) - before
            assert count == len(rows) or not finished
            model.learn(rows[:count], labels[:count])
        elif action == "forget":
            ids, before = rng.permutation(model.living())[1:6].tolist(), len(memory)
            if attempt(rng, 150, memory.forget, ids) or len(memory) < before:
                model.forget(ids)
        elif action == "relabel" and len(memory):
            sample, label = rng.choice(model.living()), f"class {rng.integers(5)}"
            attempt(rng, 150, memory.store.relabel, np.array([sample]), label)
            if memory.predict(model.rows[sample])[0] == label:
                model.relabel(sample, label)
        elif action in ("save", "compact"):
            finished = attempt(rng, 1500, memory.save, compact=action == "compact")
            is_there = any(tmp_path.glob("checkpoints/ocl-??????"))
            if finished or (is_there and model.holds(kind.load(tmp_path, read_only=True))):
                on_disk = copy.deepcopy(model)
        elif action == "reopen" and on_disk:
            memory.store.directory.end_writing()  # as the end of its process would
            memory, model = kind.load(tmp_path), copy.deepcopy(on_disk)
        elif action == "read" and on_disk:
            if reader is None:
                reader, seen = kind.load(tmp_path, read_only=True), on_disk
            elif attempt(rng, 600, reader.refresh) or not seen.holds(reader):
                seen = on_disk
        was_compacted |= action == "compact"
        if erasures_in(tmp_path) > erasures_before:  # which refreshes a reader unasked
            assert on_disk.forgotten or was_compacted
            seen = on_disk
        if rng.random() < 0.6:  # otherwise the next change meets whatever an accident left
            model.check(memory, probes)
        if reader is not None:
            seen.check(reader, probes)
    memory.save()
    model.check(kind.load(tmp_path), probes)


@contextlib.contextmanager
def pressing_ctrl_c(after):
    """Press again each second, as people do: one that lands in JAX's garbage callback is lost."""
    heard, done = [True], threading.Event()

    def handler(*_):
        if heard:
            raise KeyboardInterrupt

    def press(delay):
        while not done.wait(delay):
            os.kill(os.getpid(), signal.SIGINT)
            delay = 1

    usual, thread = (
        signal.signal(signal.SIGINT, handler),
        threading.Thread(target=press, args=[after]),
    )
    try:
        yield thread.start
        raise AssertionError("no interrupt came")
    except KeyboardInterrupt:
        pass
    finally:
        heard.clear()
        done.set()
        thread.join()
        signal.signal(signal.SIGINT, usual)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "index"), CASES)
def test_real_interrupts_lose_nothing(kind, index, tmp_path):
    rng, wanted = np.random.default_rng(0), 34 if THOROUGH else 2
    rows = rng.normal(size=(200_000, DIM)).astype(np.float32)
    labels = rng.integers(50, size=len(rows))
    memory = kind(DIM, 3, memory=index, directory=tmp_path, index={"ivf_exact_until": 64})
    memory.learn(rows[:40], labels[:40])
    for _ in range(wanted):
        with pressing_ctrl_c(after=rng.uniform(0.001, 0.06)) as begin:
            begin()
            while len(memory) < len(rows):
                new = slice(len(memory), len(memory) + 100)
                memory.learn(rows[new], labels[new])
                if rng.random() < 0.1:
                    memory.save()
        memory.learn(rows[len(memory)], labels[len(memory)])
        memory.save()
        reopened, count = kind.load(tmp_path, read_only=True), len(memory)
        assert (reopened.predict(rows[:count][-200:]) == labels[:count][-200:]).all()
    unbroken = kind(DIM, 3, memory=index, index={"ivf_exact_until": 64})
    unbroken.learn(rows[:count], labels[:count])
    assert len(reopened) == count and reopened.diagnostics() == unbroken.diagnostics()
    assert (reopened.predict(rows[-200:]) == unbroken.predict(rows[-200:])).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20) if THOROUGH else [2, 4])
def test_four_threads_lose_nothing(seed, tmp_path):
    kind, index = case_of(seed)
    memory = kind(DIM, memory=index, directory=tmp_path, index=INDEX)
    rows = np.random.default_rng(seed).normal(size=(4, 12, 10, DIM)).astype(np.float32)

    def work(thread):
        ids = []
        for number, batch in enumerate(rows[thread]):
            ids += memory.learn(batch, [f"{thread}/{number}"] * 10).tolist()
            time.sleep(0)
            assert set(memory.predict(batch)) == {f"{thread}/{number}"}
            memory.forget(ids[-1])
            if number % 6 == thread:
                memory.save(compact=thread == 3)
                assert len(kind.load(tmp_path, read_only=True)) >= 9 * number
        return ids

    with ThreadPoolExecutor(4) as pool:
        assert sorted(np.ravel(list(pool.map(work, range(4))))) == list(range(480))
    memory.save()
    reopened = kind.load(tmp_path)
    expected = [f"{thread}/{number}" for thread in range(4) for number in range(12)]
    assert len(reopened) == 432
    assert list(reopened.predict(rows[:, :, :9].reshape(-1, DIM))) == list(np.repeat(expected, 9))
