"""Everyday things that happen to a memory in use."""

import copy
import gc
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from ocl_jax import ACM, Hybrid
from ocl_jax.cli.main import main
from ocl_jax.learners.scaler import Scaler
from ocl_jax.memory import log
from tests.helpers import stored_in

pytestmark = pytest.mark.filterwarnings("ignore:.*unsaved changes")
RNG = np.random.default_rng(0)
LABELS = RNG.integers(10, size=3000)
FEATURES = (RNG.normal(size=(10, 32))[LABELS] + 0.5 * RNG.normal(size=(3000, 32))).astype("f4")


def saved(directory, *stops, kind=ACM):
    memory = kind(32, directory=directory, exact_match=False, index={"ivf_exact_until": 128})
    for stop in stops:
        memory.learn(FEATURES[len(memory) : stop], LABELS[len(memory) : stop])
        memory.save()
    return memory


def answers(memory):
    return memory.predict(FEATURES[-100:]).tolist(), memory.neighbours(FEATURES[-9:]).ids.tolist()


@pytest.mark.parametrize("stops", [(), (100,)])
@pytest.mark.parametrize("remedy", ["back", "follow", "copy", "deleted"])
def test_a_moved_directory_is_noticed_and_nothing_is_lost(tmp_path, stops, remedy):
    old, new = tmp_path / "old", tmp_path / "new"
    memory = saved(old, *stops)
    memory.learn(FEATURES[len(memory) : 150], LABELS[len(memory) : 150])
    shutil.rmtree(old) if remedy == "deleted" else old.rename(new)
    for attempt in (memory.save, lambda: memory.learn(FEATURES[0], 0)):
        with pytest.raises(ValueError, match="moved, replaced or deleted"):
            attempt()
    assert not old.exists()
    target = {"back": old, "follow": new}.get(remedy, tmp_path / "copy")
    if remedy == "back":
        new.rename(old)
    memory.save(target)
    assert len(ACM.load(target)) == 150 and answers(ACM.load(target)) == answers(memory)


def test_a_replaced_log_is_never_committed(tmp_path):
    memory = saved(tmp_path / "w", 100)
    shutil.copytree(tmp_path / "w/memory", tmp_path / "backup")
    memory.learn(FEATURES[100:150], LABELS[100:150])
    (tmp_path / "backup/records.bin").replace(tmp_path / "w/memory/records.bin")
    with pytest.raises(ValueError, match=r"records\.bin was moved"):
        memory.save()
    memory.save(tmp_path / "copy")
    assert [len(ACM.load(tmp_path / name, read_only=True)) for name in ("w", "copy")] == [100, 150]


@pytest.mark.parametrize("kind", [ACM, Hybrid])
def test_a_reader_keeps_its_state_until_it_refreshes(tmp_path, kind, monkeypatch):
    writer = saved(tmp_path, 300, kind=kind)
    reader = kind.load(tmp_path, read_only=True)
    before = answers(reader)
    writer.store.rename(4, 5)
    writer.save()
    assert answers(reader) == before != answers(writer) and 3 in before[0]
    writer.forget(np.flatnonzero(LABELS[:300] == 3))
    writer.save(compact=True)  # an erasure reaches a reader unasked
    assert answers(reader) == answers(writer) and 3 not in answers(reader)[0]

    writer.learn(FEATURES[300:340], LABELS[300:340])
    writer.save()
    verified, checksums = [], log.checksums
    monkeypatch.setattr(
        log, "checksums", lambda *rows: verified.append(len(rows[0])) or checksums(*rows)
    )
    reader.refresh()
    assert answers(reader) == answers(writer) and verified == [40]


def test_a_second_writer_may_go_on_after_a_refresh(tmp_path):
    first, second = saved(tmp_path, 50), ACM.load(tmp_path)
    first.learn(FEATURES[50], 1)
    first.save()
    second.refresh()
    with second:
        assert second.learn(FEATURES[51], 1).tolist() == [51]
    assert len(ACM.load(tmp_path)) == 52


@pytest.mark.parametrize("kind", [ACM, Hybrid])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_clone_is_independent_and_in_ram(tmp_path, kind, clone):
    memory = saved(tmp_path / "w", 200, kind=kind)
    twin, before = clone(memory), answers(memory)
    assert answers(twin) == before
    twin.forget(range(100))
    twin.save(tmp_path / "twin", compact=True)
    assert answers(memory) == answers(kind.load(tmp_path / "w")) == before
    with pytest.raises(ValueError, match="no directory"):
        twin.save()


@pytest.mark.slow
def test_dropping_unsaved_changes_warns(tmp_path, recwarn):
    gc.collect()
    recwarn.clear()
    memory = saved(tmp_path, 10)
    del memory
    with pytest.raises(ZeroDivisionError), ACM.load(tmp_path) as memory:
        memory.learn(FEATURES[10], 1)
        raise ZeroDivisionError
    assert not [each for each in recwarn if "unsaved" in str(each.message)]
    memory.learn(FEATURES[11], 1)
    with pytest.warns(RuntimeWarning, match="unsaved changes"):
        del memory
    script = "import ocl_jax, sys; m = ocl_jax.ACM.load(sys.argv[1]); m.forget(0); print(len(m))"
    ended = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert ended.stdout == "10\n" and "unsaved changes" in ended.stderr


def test_a_short_log_falls_back_and_says_what_was_lost(tmp_path, caplog):
    saved(tmp_path, 100, 150)
    with (tmp_path / "memory/vectors.bin").open("r+b") as file:
        file.truncate(120 * 64 + 5)
    memory = ACM.load(tmp_path)
    assert len(memory) == 100 and "lost: 50 samples, from id 100" in caplog.text
    memory.learn(FEATURES[500:600], LABELS[500:600])  # these must not pass for the lost ones
    assert len(ACM.load(tmp_path, read_only=True)) == 100
    memory.save()
    assert len(ACM.load(tmp_path)) == 200


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ACM, Hybrid])
def test_check_names_the_damage_and_salvages_the_rest(tmp_path, kind, capsys):
    memory, workdir = saved(tmp_path / "w", 300, kind=kind), f"--workdir={tmp_path / 'w'}"
    memory.forget([7])
    memory.save()
    expected = copy.deepcopy(memory)
    assert main(["check", workdir]) == 0 and "is whole" in capsys.readouterr().out
    with (tmp_path / "w/memory/vectors.bin").open("r+b") as file:
        file.seek(40 * 64)
        file.write(b"\xff" * 70)
        file.truncate(297 * 64)
    assert main(["check", workdir]) == 2
    assert "5 samples are damaged or missing: 40, 41, 297, 298, 299" in capsys.readouterr().out
    assert main(["check", workdir, f"--salvage={tmp_path}"]) == 2
    assert main(["check", workdir, f"--salvage={tmp_path / 'new'}"]) == 0
    assert main(["check", f"--workdir={tmp_path / 'new'}"]) == 0
    expected.forget([40, 41, 297, 298, 299])
    expected.save(tmp_path / "expected", compact=True)
    salvaged = kind.load(tmp_path / "new")
    assert len(salvaged) == 294 and answers(salvaged) == answers(expected)


@pytest.mark.parametrize("count", [5, 100])
@pytest.mark.parametrize("kind", [ACM, Hybrid])
def test_a_save_leaves_no_raw_features(tmp_path, kind, count):
    memory = saved(tmp_path, count, kind=kind)
    memory.forget([0])
    before = answers(memory)

    def is_stored():
        held = stored_in(tmp_path)
        return any(FEATURES[0].astype(dtype).tobytes() in held for dtype in ("f4", "f8"))

    assert is_stored()
    memory.save()
    assert not is_stored() and answers(kind.load(tmp_path)) == before


@pytest.mark.parametrize("place", [0, 9, 16, 1500])
@pytest.mark.parametrize("columns", [slice(None), slice(10)])
def test_one_outlier_does_not_ruin_the_rest(place, columns):
    features = FEATURES.copy()
    features[place, columns] = 1e5
    hits = ACM(32).predict_then_learn(features, LABELS) == LABELS
    assert hits[place + 100 :].mean() > 0.995


def test_a_row_that_is_an_outlier_only_for_the_small_columns_is_bounded_too():
    features = FEATURES * np.float32([1e6] + [1] * 31)
    features[1500] = 1e5
    assert (ACM(32).predict_then_learn(features, LABELS) == LABELS)[1600:].mean() > 0.995


def test_the_scaler_follows_a_lasting_jump_however_it_is_batched():
    features = np.concatenate([FEATURES[:200], 1e4 * FEATURES[200:400]])
    whole, scaled, _ = Scaler.empty(32).advance(features, features[:0])
    single, rows = Scaler.empty(32), []
    for row in features[:, None]:
        expected = single.scale(row)
        single, one, ahead = single.advance(row, row)
        np.testing.assert_allclose([one, ahead], [expected, expected])
        rows.append(one[0])
    assert (scaled == rows).all() and (whole.squares == single.squares).all()
    assert 0.8 < scaled[-100:].std() < 2.5


def test_the_scaler_leaves_sparse_and_heavy_tailed_streams_alone():
    features = RNG.lognormal(size=(2000, 40)) * (RNG.random((2000, 40)) < np.geomspace(1e-3, 1, 40))
    scaler = Scaler.empty(40).advance(features, features[:0])[0]
    np.testing.assert_allclose(scaler.squares, ((features - features[0]) ** 2).sum(axis=0))


def test_hybrid_refuses_wide_features_at_once():
    with pytest.raises(ValueError, match=r"4,096 wide.*8,192.*embedder\.kind=pca"):
        Hybrid(8192)
