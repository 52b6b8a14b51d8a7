"""A saved memory comes back whole, or says what is wrong with it."""

import errno
import json
import resource
import shutil
import signal

import numpy as np
import pytest

from ocl_jax import ACM
from ocl_jax.cli.main import main
from ocl_jax.memory.indexes import snapshots
from tests.helpers import flip, snapshot_of, stored_in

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
    unbroken.save(tmp_path / "twin")  # since erasing takes them out of an approximate index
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
@pytest.mark.parametrize(("in_ram", "compact"), [(False, False), (False, True), (True, False)])
def test_a_save_erases_forgotten_vectors_and_changes_no_id(tmp_path, memory, in_ram, compact):
    acm = ACM(16, 1, False, memory, directory=None if in_ram else tmp_path, index=INDEX)
    acm.learn(FEATURES[:700], LABELS[:700])
    acm.save(tmp_path)
    gone = np.flatnonzero(LABELS[:700] == 3)
    secrets = [row.tobytes() for row in snapshot_of(acm).log.vectors[gone]]
    acm.forget(gone)
    assert all(secret in stored_in(tmp_path) for secret in secrets)
    acm.save(tmp_path, compact)
    assert not any(secret in stored_in(tmp_path) for secret in secrets)
    reopened = ACM.load(tmp_path)
    assert len(reopened) == 700 - len(gone) and 3 not in reopened.predict(FEATURES)
    assert (reopened.neighbours(FEATURES).ids == acm.neighbours(FEATURES).ids).all()
    assert reopened.learn(FEATURES[0], 3)[0] == 700


@pytest.mark.parametrize("memory", ["hnsw", "ivf"])
def test_one_sample_is_blanked_in_the_stored_index_and_no_other(tmp_path, memory):
    import faiss

    def stored_vectors():
        (path,) = tmp_path.glob("memory/index-*")
        index = faiss.read_index(str(path))
        if memory == "hnsw":
            return index.index.reconstruct_n(0, index.ntotal)
        inverted, by_id = faiss.downcast_index(index.index), {}
        lists, packer = inverted.invlists, inverted.get_CodePacker()
        for number in filter(lists.list_size, range(inverted.nlist)):
            ids = faiss.rev_swig_ptr(lists.get_ids(number), lists.list_size(number))
            size = -(-len(ids) // packer.nvec) * packer.block_size
            blocks = faiss.rev_swig_ptr(lists.get_codes(number), size).reshape(
                -1, packer.block_size
            )
            by_id |= {each: packer.unpack_1(blocks, place) for place, each in enumerate(ids)}
        return np.array([by_id[each] for each in sorted(by_id)])

    acm = saved(tmp_path, memory=memory)
    follower, before = ACM.load(tmp_path), stored_vectors()
    acm.forget([5, 41])
    acm.save()
    after = stored_vectors()
    assert np.flatnonzero((before != after).any(axis=1)).tolist() == [5, 41]
    assert not after[[5, 41]].any()

    # Another writer's index still holds them, and must not be stored as it is.
    follower.refresh()
    follower.learn(FEATURES[700:1000], LABELS[700:1000])
    follower.save()
    assert not (stored_vectors() == before[5]).all(axis=1).any()


@pytest.mark.needs("faiss")
def test_a_centroid_of_one_sample_is_erased_with_it(tmp_path):
    import faiss

    def nearest_centroid():
        (path,) = tmp_path.glob("memory/index-*")
        index = faiss.read_index(str(path))
        lists = faiss.extract_index_ivf(index)
        rotated = index.chain.at(0).apply(np.eye(16, dtype=np.float32)[-1:])
        return (lists.quantizer.reconstruct_n(0, lists.nlist) @ rotated[0]).max()

    features = np.abs(FEATURES[:512]) * (np.arange(16) < 15)
    for place in range(512):  # until the odd sample is drawn as a first centroid, and stays alone
        rows = features.copy()
        rows[place] = np.eye(16)[-1]
        acm = ACM(16, 1, False, "ivf", index=INDEX, metric="cosine")
        acm.learn(rows, LABELS[:512])
        shutil.rmtree(tmp_path)
        acm.save(tmp_path)
        if nearest_centroid() > 0.9999:
            break
    assert nearest_centroid() > 0.9999
    acm.forget(place)
    acm.save(tmp_path)
    assert nearest_centroid() < 0.9


def test_compaction_wins_back_space(tmp_path):
    acm = ACM(2048, memory="scan", directory=tmp_path)
    acm.learn(RNG.normal(size=(200, 2048)), LABELS[:200])
    acm.forget(range(10, 190))
    acm.save()
    before = (tmp_path / "memory/vectors.bin").stat().st_blocks
    acm.save(compact=True)
    assert (tmp_path / "memory/vectors.bin").stat().st_blocks < before / 4
    assert len(ACM.load(tmp_path)) == 20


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
def test_damage_to_any_file_of_the_checkpoints_loses_nothing(tmp_path, caplog):
    acm = saved(tmp_path, 100)
    for stop in (150, 160):
        acm.learn(FEATURES[len(acm) : stop], LABELS[len(acm) : stop])
        acm.save()
    paths = [path for path in (tmp_path / "checkpoints").rglob("*") if path.is_file()]
    assert sum(path.suffix == ".delta" for path in paths) == 2
    for path in paths:
        flip(path)
        assert len(ACM.load(tmp_path)) == 160
        assert "spare" in path.parts or str(path.parent) in caplog.text
        flip(path)
    flip(tmp_path / "checkpoints/ocl-000002.delta")
    with ACM.load(tmp_path) as mended:
        mended.learn(FEATURES[160], 0)
    assert main(["check", f"--workdir={tmp_path}"]) == 0


@pytest.mark.needs("faiss")
def test_a_newer_format_is_refused(tmp_path):
    saved(tmp_path, 10)
    for path in tmp_path.rglob("checksums.json"):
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
