"""Forgetting takes the right photo, and leaves nothing of it."""

import base64
import copy
import errno
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from ocl_jax import Classifier, Hybrid
from ocl_jax.features import shards
from ocl_jax.memory.hashes import hash_bytes
from ocl_jax.report import page
from tests.helpers import snapshot_of, stored_in

WRITE_REPORT = page.write_report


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


def private_photo(name):
    """Write a JPEG that lies on its side, with a place and a comment. Return its upright pixels."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "secret place"}
    noise = np.random.default_rng(1).normal((250, 0, 0), 25, (12, 20, 3))
    image = Image.fromarray(noise.clip(0, 255).astype(np.uint8))
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "secret remark")
    second_frame = {"save_all": True, "append_images": [image]} if name.endswith("mpo") else {}
    extras = {"comment": "secret remark", "pnginfo": text, "xmp": b"secret xmp", **second_frame}
    image.save(name, exif=exif, progressive="progressive" in name, **extras)
    assert b"secret place" in Path(name).read_bytes()
    return np.asarray(ImageOps.exif_transpose(Image.open(name)))


@pytest.mark.parametrize("name", ["a.jpg", "progressive.jpg", "a.mpo", "a.png", "a.webp"])
def test_a_kept_picture_has_the_same_pixels_and_no_metadata(name):
    upright = private_photo(name)
    with Classifier.create("w", "pixels", 4, keep_pictures=True) as classifier:
        classifier.learn(name, "red")
        assert classifier.learn(name, "red").tolist() == [0]
    (kept,) = Path("w/records/pictures").iterdir()
    assert b"secret" not in stored_in("w") + classifier.thumbnail(0, 8)
    assert upright.shape == (20, 12, 3)
    assert np.array_equal(ImageOps.exif_transpose(Image.open(kept)), upright)


def test_a_report_shows_no_metadata_and_no_folder_above_the_data(
    cli, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(page, "write_report", WRITE_REPORT)
    private_photo("private.jpg")
    with (tmp_path / "photos.csv").open("a") as file:  # last in the stream, and a mistake
        file.write(f"{tmp_path / 'private.jpg'},green,train,1800000000\n")
    cli(f"run {photos}", f"--data={tmp_path}/photos.csv", f"--workdir={tmp_path}/w")
    text = "".join(path.read_text() for path in Path("w").glob("report*.*"))
    thumbnails = re.findall(r"image/jpeg;base64,([^\"]+)", text)
    assert thumbnails and not any(b"secret" in base64.b64decode(each) for each in thumbnails)
    assert 'title="private.jpg"' in text and tmp_path.parent.name not in text


def forget_by_command(cli, sample, serve):
    cli(f"forget --workdir=w --ids={sample}")


def forget_in_python(cli, sample, serve):
    with Classifier.load("w") as classifier:
        classifier.forget(sample)


def forget_over_http(cli, sample, serve):
    assert serve(Classifier.load("w")).post("/forget", json={"ids": [sample]}).ok


WAYS = [
    forget_by_command,
    forget_in_python,
    pytest.param(forget_over_http, marks=pytest.mark.needs("fastapi")),
]


@pytest.mark.slow
@pytest.mark.parametrize("forget", WAYS)
@pytest.mark.parametrize("start", ["run", "learn"])
def test_forgetting_leaves_nothing_of_a_photo(
    cli, photos, paint, tmp_path, monkeypatch, in_a_thread, start, forget
):
    monkeypatch.setattr(page, "write_report", WRITE_REPORT)
    with (tmp_path / "photos.csv").open("a") as file:  # last in the stream, and a mistake
        file.write(f"{paint('private.png', (250, 0, 0))},blue,train,1800000000\n")
    command = f"{start} {photos} --workdir=w --cache_dir=features --method=hybrid"
    cli(command + (" --keep_pictures" if start == "learn" else " --config.embedder.kind=none"))
    reader = Classifier.load("w", read_only=True)
    reader.save("copy")
    paths, (sample,) = paths_in(reader), reader.ids_of_paths(["private.png"])
    vector = snapshot_of(Hybrid.load("w")).log.vectors[sample].tobytes()
    features = reader.encode("private.png").embeddings.tobytes()
    secrets = [b"private.png", vector, features]
    if start == "run":
        shown = json.loads(Path("w/records/mistakes.json").read_text())["mistakes"]
        secrets += [each["thumbnail"].encode() for each in shown if each["path"] == "private.png"]
    else:
        content = hash_bytes(Path("private.png").read_bytes())
        secrets.append(Path("w/records/pictures", f"{content:016x}").read_bytes())
    assert len(secrets) == 4 and all(secret in stored_in("w") for secret in secrets)
    assert features in stored_in("features")

    forget(cli, sample, in_a_thread)
    assert not any(secret in stored_in("w", "features") for secret in secrets)
    assert Path("w/report.html").exists() == (start == "run")
    reader.save("copy")
    cli(command + (" --config.embedder.kind=none" if start == "run" else ""))
    cli("check --workdir=w")
    assert not any(secret in stored_in("w", "copy", "features") for secret in secrets)
    del paths[sample]
    for classifier in (reader, Classifier.load("copy"), copy.deepcopy(reader)):
        assert paths_in(classifier) == paths


def test_evicted_photos_stay_in_the_cache_until_they_are_forgotten(cli, photos):
    cli(f"learn {photos} --workdir=w --cache_dir=features --capacity=20")
    first, second = Classifier.load("w").encode(["0.png", "1.png"]).embeddings

    def cached():
        return [each.tobytes() in stored_in("features") for each in (first, second)]

    assert cached() == [True, True] and first.tobytes() not in stored_in("w")
    cli("forget --workdir=w --ids=0")
    assert cached() == [False, True]
    cli("forget --workdir=w --drop_cached")
    assert cached() == [False, False]


def test_predicting_a_forgotten_photo_does_not_cache_it_again(cli, photos):
    cli(f"learn {photos} --workdir=w --cache_dir=features")
    cli("forget --workdir=w --paths=0.png")
    row = cli("predict --workdir=w --data=photos.csv").rows[0]
    assert (row["path"], row["label"]) == ("0.png", "red")
    assert Classifier.load("w").encode("0.png").embeddings.tobytes() not in stored_in("features")


def test_a_cache_that_refuses_fails_the_forgetting_alone(cli, photos, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    cli(f"learn {photos} --workdir=w --cache_dir=features --keep_pictures")
    features = Classifier.load("w").encode("77.png").embeddings.tobytes()
    with monkeypatch.context() as patch:
        patch.setattr(shards, "write", refuse)
        assert "not yet erased" in cli("forget --workdir=w --ids=77", status=2).err
        assert b"77.png" not in stored_in("w") and features not in stored_in("w")
        assert "not yet erased" in cli("relabel --workdir=w --ids=1 --to=odd").err
        cli("forget --workdir=w --compact", status=2)
    assert features in stored_in("features")
    cli("list --workdir=w")
    assert features not in stored_in("features")


def test_a_failed_change_does_not_bring_back_what_another_writer_erased(cli, photos):
    cli(f"learn {photos} --workdir=w")
    classifier = Classifier.load("w")
    cli("forget --workdir=w --ids=0")
    with pytest.raises(ValueError, match="no sample"), classifier.transaction():
        classifier.relabel([999], "red")
    assert classifier.samples()[0].id == 1
