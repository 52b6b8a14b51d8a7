"""A saved memory comes back whole, or says what is wrong with it."""

import errno
import json
import resource
import signal

import numpy as np
import pytest

from ocl_jax import ACM
from ocl_jax.memory.indexes import snapshots
from tests.helpers import snapshot_of

pytestmark = pytest.mark.filterwarnings("ignore:.*unsaved changes")
RNG = np.random.default_rng(0)
LABELS = RNG.integers(40, size=1500)
FEATURES = (RNG.normal(size=(40, 16))[LABELS] + RNG.normal(size=(1500, 16))).astype(np.float32)
INDEX = {"ivf_exact_until": 128, "search_width": 2, "hnsw_links": 4}


@pytest.fixture(autouse=True)
def early_snapshots(monkeypatch):
    monkeypatch.setattr(snapshots, "_LEAST_GROWTH", 256)


def saved(directory, count=700, memory="ivf", **arguments):
    acm = ACM(16, memory=memory, directory=directory, index=INDEX, **arguments)
    acm.learn(FEATURES[:count], LABELS[:count])
    acm.save()
    return acm


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x40
    path.write_bytes(data)


def everything_in(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["exact", "hnsw", "ivf"])
@pytest.mark.parametrize("snapshot", ["kept", "damaged"])
def test_a_reopened_memory_goes_on_as_an_unbroken_one(tmp_path, memory, snapshot, caplog):
    unbroken = ACM(16, memory=memory, index=INDEX)
    unbroken.learn(FEATURES[:700], LABELS[:700])
    broken = saved(tmp_path, memory=memory)
    for acm in (unbroken, broken):
        acm.forget(range(0, 700, 9))
    broken.save()
    broken.learn(FEATURES[:50] + 1, LABELS[:50])  # never saved
    del acm, broken
    if snapshot == "damaged" and memory != "exact":
        (path,) = tmp_path.glob("memory/index-*")
        flip(path, -5)
    resumed = ACM.load(tmp_path)
    rest = FEATURES[700:], LABELS[700:]
    assert (resumed.predict_then_learn(*rest) == unbroken.predict_then_learn(*rest)).all()
    assert (resumed.neighbours(FEATURES).ids == unbroken.neighbours(FEATURES).ids).all()
    assert ("Rebuilding" in caplog.text) == (snapshot == "damaged" and memory != "exact")


def test_an_empty_memory_saves_to_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ACM(3, k=5).save("runs/a")
    acm = ACM.load("runs/a")
    assert (len(acm), acm.dim, acm.k) == (0, 3, 5)


@pytest.mark.needs("faiss")
def test_a_save_writes_only_what_was_added(tmp_path):
    acm = saved(tmp_path)
    (snapshot,) = tmp_path.glob("memory/index-*")
    before = snapshot.stat().st_mtime_ns, (tmp_path / "memory/vectors.bin").read_bytes()
    acm.learn(FEATURES[700:710], LABELS[700:710])
    acm.save(tmp_path)
    after = (tmp_path / "memory/vectors.bin").read_bytes()
    assert snapshot.stat().st_mtime_ns == before[0]
    assert after.startswith(before[1]) and len(after) == 710 * 16 * 2


def test_a_copy_is_updated_but_a_stranger_is_never_overwritten(tmp_path):
    (tmp_path / "copy/checkpoints").mkdir(parents=True)
    (notes := tmp_path / "copy/checkpoints/notes.txt").write_text("mine")
    acm = ACM(16)
    for stop in (100, 200, 300):
        acm.learn(FEATURES[stop - 100 : stop], LABELS[stop - 100 : stop].astype(str))
        acm.save(tmp_path / "copy")
    stranger = ACM(16)
    stranger.learn(FEATURES[:400] + 1, LABELS[:400].astype(str))
    with pytest.raises(ValueError, match="another memory"):
        stranger.save(tmp_path / "copy")
    with pytest.raises(ValueError, match="already holds"):
        ACM(16, directory=tmp_path / "copy")
    assert (ACM.load(tmp_path / "copy").predict(FEATURES) == acm.predict(FEATURES)).all()
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("memory", ["exact", "hnsw", "ivf"])
@pytest.mark.parametrize("in_ram", [False, True])
def test_compaction_erases_vectors_and_changes_no_id(tmp_path, memory, in_ram):
    acm = ACM(16, 1, False, memory, directory=None if in_ram else tmp_path, index=INDEX)
    acm.learn(FEATURES[:700], LABELS[:700])
    acm.save(tmp_path)
    gone = np.flatnonzero(LABELS[:700] == 3)
    secrets = [row.tobytes() for row in snapshot_of(acm).log.vectors[gone]]
    acm.forget(gone)
    acm.save(tmp_path)
    assert all(secret in everything_in(tmp_path) for secret in secrets)
    acm.save(tmp_path, compact=True)
    assert not any(secret in everything_in(tmp_path) for secret in secrets)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 1
    reopened = ACM.load(tmp_path)
    assert len(reopened) == 700 - len(gone) and 3 not in reopened.predict(FEATURES)
    assert (reopened.neighbours(FEATURES).ids == acm.neighbours(FEATURES).ids).all()
    assert reopened.learn(FEATURES[0], 3)[0] == 700


@pytest.mark.needs("faiss")
@pytest.mark.parametrize("name", ["vectors.bin", "records.bin"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "removed"])
def test_a_damaged_log_is_named(tmp_path, name, damage):
    saved(tmp_path, 100)
    path = tmp_path / "memory" / name
    if damage == "flipped":
        flip(path, 1000)
    elif damage == "cut":
        path.write_bytes(path.read_bytes()[:-3])
    else:
        path.unlink()
    with pytest.raises(ValueError, match=name):
        ACM.load(tmp_path)


@pytest.mark.needs("faiss")
def test_damage_to_any_file_of_the_newest_checkpoint_falls_back(tmp_path, caplog):
    acm = saved(tmp_path, 100)
    acm.learn(FEATURES[100:150], LABELS[100:150])
    acm.save()
    for path in (tmp_path / "checkpoints/ocl-000002").rglob("*"):
        if path.is_file():
            whole = path.read_bytes()
            path.write_bytes(whole[: len(whole) // 2] + b"?")
            assert len(ACM.load(tmp_path)) == 100 and str(path) in caplog.text
            path.write_bytes(whole)
    assert len(ACM.load(tmp_path)) == 150


@pytest.mark.needs("faiss")
def test_a_newer_format_is_refused(tmp_path):
    saved(tmp_path, 10)
    (path,) = tmp_path.glob("checkpoints/*/checksums.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        ACM.load(tmp_path)


@pytest.mark.needs("faiss")
def test_one_writer_and_many_readers(tmp_path):
    first = saved(tmp_path, 100)
    second = ACM.load(tmp_path)
    first.learn(FEATURES[100], 1)
    for attempt in (lambda: second.learn(FEATURES[101], 2), lambda: ACM.load(tmp_path)):
        with pytest.raises(ValueError, match="another writer"):
            attempt()
    reader = ACM.load(tmp_path, read_only=True)
    first.save()
    with pytest.raises(ValueError, match="has changed"):
        second.learn(FEATURES[101], 2)
    with pytest.raises(ValueError, match="read-only"):
        reader.forget([0])
    assert (reader.predict(FEATURES[:100]) == LABELS[:100]).all()
    assert (len(reader), len(ACM.load(tmp_path))) == (100, 101)


@pytest.mark.needs("faiss")
@pytest.mark.parametrize("most_bytes", [200, 25_000])
def test_a_failed_write_leaves_the_last_checkpoint_good(tmp_path, most_bytes):
    """A limit on file size stands in for a full disk: in the checkpoint, then in the log."""
    acm = saved(tmp_path)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, usual[1]))
    try:
        with pytest.raises(OSError) as caught:
            acm.save()
            acm.learn(FEATURES[700:], LABELS[700:])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert caught.value.errno == errno.EFBIG and str(tmp_path) in caught.value.filename
    assert len(ACM.load(tmp_path, read_only=True)) == 700
    acm.learn(FEATURES[len(acm) :], LABELS[len(acm) :])
    acm.save()
    assert (ACM.load(tmp_path).predict(FEATURES) == LABELS).all()
