"""Forgetting takes the right photo, and compaction leaves nothing of it."""

import copy
import json

import numpy as np
import pytest

from ocl_jax import Classifier
from ocl_jax.memory.hashes import hash_bytes
from ocl_jax.report import page

WRITE_REPORT = page.write_report


def stored_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def paths_in(classifier):
    return {each.id: each.path for each in classifier.explain("20.png", 100)[0].neighbours}


def test_an_ambiguous_path_is_refused_with_its_matches(cli, photos, paint, tmp_path):
    cli(f"run {photos} --workdir=w")
    for folder, colour in (("one", (250, 250, 0)), ("two", (250, 0, 250))):
        (tmp_path / folder / "odd").mkdir(parents=True)
        paint(f"{folder}/odd/1.png", colour)
        cli(f"learn --workdir=w --data={folder}")
    refusal = cli("forget --workdir=w --ids=0 --paths=odd/1.png", status=2).err
    assert "id 66" in refusal and "id 67" in refusal and len(Classifier.load("w")) == 68
    assert "Forgot 1 samples" in cli("forget --workdir=w --paths=two/odd/1.png").out
    assert Classifier.load("w").explain("one/odd/1.png")[0].neighbours[0].id == 66


@pytest.mark.slow
def test_compaction_leaves_nothing_of_a_photo(cli, photos, paint, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "write_report", WRITE_REPORT)
    with (tmp_path / "photos.csv").open("a") as file:  # last in the stream, and a mistake
        file.write(f"{paint('private.png', (250, 0, 0))},blue,train,1800000000\n")
    command, workdir = f"run {photos} --workdir=w --cache_dir=cache", tmp_path / "w"
    cli(command)
    shown = json.loads((workdir / "records/mistakes.json").read_text())["mistakes"]
    (thumbnail,) = [each["thumbnail"] for each in shown if each["path"] == "private.png"]
    content = np.uint64(hash_bytes((tmp_path / "private.png").read_bytes())).tobytes()
    secrets = [b"private.png", thumbnail.encode(), content]
    reader = Classifier.load("w", read_only=True)
    reader.save("copy")
    paths = paths_in(reader)
    assert all(secret in stored_in(workdir) for secret in secrets)
    assert content in stored_in(tmp_path / "cache")

    cli("forget --workdir=w --paths=private.png --compact --drop_cached")
    assert reader.explain("private.png")[0].neighbours[0].path == "private.png"
    reader.refresh()
    reader.save("copy")
    (tmp_path / "private.png").unlink()
    assert (workdir / "report.html").exists()
    cli(command)
    cli("check --workdir=w")
    for folder in ("w", "copy", "cache"):
        assert not any(secret in stored_in(tmp_path / folder) for secret in secrets), folder
    for classifier in (reader, Classifier.load("copy"), copy.deepcopy(reader)):
        assert paths_in(classifier) == {
            i: path for i, path in paths.items() if path != "private.png"
        }
