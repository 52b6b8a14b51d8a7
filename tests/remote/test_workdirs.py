"""Work directories in an object store, against the same work on a disk."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ocl_jax
from data_pipelines.io import objects, urls
from ocl_jax import ACM, Classifier, InputError
from ocl_jax.storage import commits, layout, picture_files, pieces
from tests.adaptation.conftest import vit  # noqa: F401
from tests.helpers import snapshot_of

pytestmark = pytest.mark.slow

RUN = "run --data=synthetic:300:4 --k=1 --memory=scan"


def saved(url, features):
    with ACM(features.shape[1], 1, False, "scan", directory=url) as acm:
        acm.learn(features, np.arange(len(features)) % 7)
    return acm


@pytest.mark.needs("faiss")
def test_a_run_killed_ten_times_on_empty_disks_ends_as_an_unbroken_one(bucket, cli):
    run = (
        "run --data=digits --backbone=grey_pixels --resolution=8 --shift=3 --limit=700 "
        "--memory=ivf --config.index.ivf_exact_until=128 --config.embedder.kind=pca "
        "--config.embedder.width=16 --config.index.block=32"
    )
    cli(f"{run} --workdir=unbroken --cache_dir=own")
    broken = f"{run} --workdir={bucket.url}/run --cache_dir={bucket.url}/cache"
    driver = [sys.executable, Path(__file__).with_name("kill_driver.py"), *broken.split()]
    driver += ["--config.checkpoint.every_seconds=0"]
    done = subprocess.run(driver, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.splitlines()[0].split() == ["-9"] * 10 and "Resuming" in done.stderr
    bucket.wipe()
    assert cli(f"export --workdir={bucket.url}/run").out == cli("export --workdir=unbroken").out
    assert "is whole" in cli(f"check --workdir={bucket.url}/run").out
    ours = json.loads(bucket.contents("run/summary.json")["run/summary.json"])
    theirs = json.loads(Path("unbroken/summary.json").read_text())
    assert all(ours[key] == theirs[key] for key in ("retention", "online_accuracy", "learner"))


def test_a_save_uploads_what_was_added_and_replaces_no_object(bucket, features, monkeypatch):
    sent, write = [], objects.write
    monkeypatch.setattr(objects, "write", lambda *a, **k: (sent.append(a), write(*a, **k)))

    def bytes_to_add_100(held):
        saved(url := f"{bucket.url}/{len(sent)}", features[:held])
        bucket.wipe()
        with ACM.load(url) as acm:
            acm.learn(features[-100:], [0] * 100)
            start = len(sent)
        return sum(len(data) for _, data in sent[start:])

    # By its threads' timing, Orbax may write a few more small files: take the least of three.
    small, large = (min(bytes_to_add_100(held) for _ in range(3)) for held in (100, 5900))
    assert 100 * 148 < large < 1.05 * small < 100 * 148 + 20_000
    assert all(dict(sent)[url] == data for url, data in sent)
    assert "/commits/" in sent[-1][0]


def test_of_two_writers_only_one_commits(bucket, features, monkeypatch):
    url = f"{bucket.url}/memory"
    first = saved(url, features[:10])
    bucket.machine("second")
    second = ACM.load(url)
    second.learn(features[20:22], [1, 1])
    create = commits.create

    def after_the_first(saves, *arguments):
        """Both have found the same newest commit, and the second has uploaded its pieces."""
        monkeypatch.setattr(commits, "create", create)
        bucket.machine("first")
        for row in range(10, 10 + saves):
            first.learn(features[row], 0)
            first.save()
        bucket.machine("second")
        create(*arguments)

    for saves in (1, 2):  # after two, the record with the second's number is deleted already
        monkeypatch.setattr(commits, "create", functools.partial(after_the_first, saves))
        with pytest.raises(InputError, match="Another writer has committed"):
            second.save()
        second.store.revert()
        second.refresh()
        assert len(second) == len(first)
        second.learn(features[20:22], [1, 1])
    second.save()
    bucket.machine("first")
    with pytest.raises(InputError, match="Call refresh"):
        first.learn(features[30], 0)
    bucket.machine("third")
    assert len(ACM.load(url)) == 10 + 3 + 2


@pytest.mark.parametrize("failing", ["/pieces/", "/commits/"])
def test_a_failing_store_is_named_and_its_last_commit_stands(
    bucket, cli, server, monkeypatch, failing
):
    run = f"{RUN} --workdir={bucket.url}/run"
    cli(f"{run} --limit=100")
    pipe_file = server.pipe_file

    def fail(url, *arguments, **keywords):
        if failing in url:
            raise PermissionError("Access Denied")
        return pipe_file(url, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(server, "pipe_file", fail)
        message = cli(run, status=2).err
    assert f"{bucket.url}/run" in message and "store failed: Access Denied" in message
    assert len(cli(f"export --workdir={bucket.url}/run").rows) == 100
    cli(run), cli(f"{RUN} --workdir=local")
    bucket.wipe()
    assert cli(f"export --workdir={bucket.url}/run").out == cli("export --workdir=local").out


def test_a_save_that_failed_can_be_repeated_or_dropped(bucket, features, server, monkeypatch):
    acm = saved(url := f"{bucket.url}/memory", features[:10])
    for rows, then in ((features[10:50], acm.store.revert), (features[50:53], acm.save)):
        acm.learn(rows, [0] * len(rows))
        with monkeypatch.context() as patch, pytest.raises(InputError, match="store failed"):
            patch.setattr(server, "pipe_file", None)
            acm.save()
        then()
    bucket.wipe()
    assert ACM.load(url).neighbours(features[50:53], 1).ids.tolist() == [[10], [11], [12]]


def test_forget_erases_a_sample_from_the_store_or_fails(bucket, cli, server, monkeypatch):
    monkeypatch.setattr(pieces, "_LARGEST", 1000)
    pictures = np.random.default_rng(0).integers(256, size=(40, 6, 6, 3), dtype=np.uint8)
    url = f"{bucket.url}/photos"
    Classifier.create(url, "pixels", 4, "acm", keep_pictures=True)
    bucket.wipe()
    with Classifier.load(url) as classifier:
        classifier.learn(list(pictures), ["cat", "dog"] * 20)
    log = snapshot_of(ACM.load(url, read_only=True)).log
    kept = urls.local_path(url) / layout.PICTURES / picture_files.name_of(int(log.hashes[2]))
    secrets = [log.vectors[2].tobytes(), kept.read_bytes()[:90]]

    def stored():
        return [any(each in data for data in bucket.contents().values()) for each in secrets]

    assert stored() == [True, True]
    bucket.wipe()

    def deny(*arguments, **keywords):
        raise PermissionError("Access Denied")

    with monkeypatch.context() as patch:
        patch.setattr(server, "rm_file", deny)
        refusal = cli(f"forget --workdir={url} --ids=2", status=2)
    assert "not yet erased" in refusal.err and "Access Denied" in refusal.err and not refusal.out
    assert stored() == [True, True]
    bucket.wipe()
    assert len(Classifier.load(url)) == 39  # which finishes the erasure
    assert stored() == [False, False]
    bucket.wipe()
    assert Classifier.load(url).predict(list(pictures[3:5])).tolist() == ["dog", "cat"]


def test_a_reader_on_another_machine_follows_by_fetching_what_is_new(bucket, features):
    writer = saved(url := f"{bucket.url}/memory", features[:500])
    bucket.machine("second")
    reader = ACM.load(url, read_only=True)
    log = reader.store.directory.folder / "vectors.bin"
    inode = log.stat().st_ino
    bucket.machine("first")
    writer.learn(features[500], 99)
    writer.save()
    bucket.machine("second")
    reader.refresh()
    assert reader.predict(features[500]).tolist() == [99] and log.stat().st_ino == inode


def test_a_memory_is_copied_to_a_store_and_back(bucket, features):
    saved("local", features[:50]).save(f"{bucket.url}/copy")
    bucket.wipe()
    ACM.load(Path(f"{bucket.url}/copy")).save("back")
    assert ACM.load("back").predict(features[:7]).tolist() == list(range(7))


def test_a_comparison_is_resumed_and_read_from_another_machine(bucket, cli):
    url, flags = f"{bucket.url}/grid", "--data=synthetic:200:4 --memory=scan"
    assert f"{url}/report.html" in cli(f"compare {flags} --workdir={url} --methods=acm").out
    bucket.wipe()
    assert "already finished" in cli(f"compare {flags} --workdir={url} --methods=acm,blind").err
    bucket.wipe()
    assert [run["workdir"] for run in ocl_jax.load_results(url)] == [f"{url}/acm", f"{url}/blind"]
    assert {"grid/report.html", "grid/acm/summary.json"} <= set(bucket.contents())


def test_a_run_that_is_deleted_from_the_store_starts_afresh(bucket, cli, server):
    cli(f"{RUN} --workdir={bucket.url}/run")
    server.rm(f"{bucket.url}/run", recursive=True)
    assert "already finished" not in cli(f"{RUN} --workdir={bucket.url}/run --seed=1").err


def test_damage_in_the_store_is_named(bucket, features, server):
    saved(url := f"{bucket.url}/memory", features[:50])
    name = next(key for key, data in bucket.contents().items() if len(data) == 50 * 128)
    bucket.wipe()
    server.pipe(f"{bucket.url}/{name}", bytes(50 * 128))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        ACM.load(url)
    server.rm(f"{bucket.url}/{name}")
    with pytest.raises(InputError, match="a piece is missing"):
        ACM.load(url)


def test_other_objects_and_missing_buckets_are_refused(bucket, cli, server, monkeypatch):
    server.pipe(f"{bucket.url}/run/summary.json", b"mine")
    assert "would write over it" in cli(f"{RUN} --workdir={bucket.url}/run", status=2).err
    assert bucket.contents() == {"run/summary.json": b"mine"}
    assert "bucket does not exist" in cli(f"{RUN} --workdir=s3://absent/run", status=2).err
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    assert "pip install gcsfs" in cli(f"{RUN} --workdir=gs://absent/run", status=2).err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{RUN} --workdir=ftp://127.0.0.1/run", "must begin with s3:// or gs://"),
        (f"{RUN} --workdir=s3://b/../run", "no part that is . or .."),
        (f"{RUN} --workdir=s3://", "BUCKET/NAME"),
        *(
            (f"{RUN} --workdir=run --{flag}=s3://b/x", f"--{flag} takes a path")
            for flag in ("config", "backbone", "data_dir", "image_root")
        ),
        ("report run --out=s3://b/x", "--out takes a path"),
        ("check --workdir=run --salvage=gs://b/x", "--salvage takes a path"),
        ("migrate --workdir=run --to=s3://b/x", "--to takes a path"),
        ("build mine --manual_dir=s3://b/x --data_dir=built", "--manual_dir takes a path"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused(bucket, cli, line, cause):
    assert cause in cli(line, status=2).err


@pytest.mark.usefixtures("vit")
def test_a_run_that_adapts_goes_on_from_an_empty_disk(bucket, cli):
    run = "run --data=digits --backbone=vit --resolution=12 --split=none --k=1 --memory=scan"
    run += " --adapt=doubling --config.adaptation.start=32 --config.adaptation.steps=2"
    cli(f"{run} --workdir=unbroken --limit=160")
    for limit in (48, 96, 160):
        cli(f"{run} --workdir={bucket.url}/run --limit={limit}")
        bucket.wipe()
    assert cli(f"export --workdir={bucket.url}/run").out == cli("export --workdir=unbroken").out
    assert "is whole" in cli(f"check --workdir={bucket.url}/run").out
