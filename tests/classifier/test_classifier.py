"""A classifier's life without a run: creating, correcting, auditing, copying and migrating."""

import copy
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ocl_jax import Classifier, InputError
from ocl_jax.classifier import teaching
from ocl_jax.learners.knn.store import Store

SMALL = "--backbone=pixels --resolution=4"
RED, GREEN, YELLOW = (200, 40, 40), (40, 200, 40), (220, 220, 30)
EVERY_PHOTO = [f"{row}.png" for row in range(90)]


def create(directory="w", **settings):
    return Classifier.create(directory, "pixels", 4, **{"method": "acm", **settings})


def kept(directory):
    return [Image.open(path).tobytes() for path in Path(directory).glob("records/pictures/*")]


@pytest.mark.parametrize("method", ["acm", "hybrid"])
def test_a_classifier_starts_empty_and_is_corrected(paint, method):
    with create(method=method) as classifier:
        (blank,) = classifier.explain(paint("a.png", RED))
        assert (blank.label, blank.neighbours, blank.novelty) == (None, (), 1)
        assert list(classifier.predict("a.png")) == [None] and classifier.accuracy is None
        assert list(classifier.learn(["a.png", paint("b.png", RED)], "red")) == [0, 1]
        with open(paint("c.png", GREEN), "rb") as file:
            assert list(classifier.learn(file, "red")) == [2]
        again = [io.BytesIO(Path("c.png").read_bytes()), paint("d.png", GREEN), "a.png", "d.png"]
        assert list(classifier.learn(again, ["gren", "red", "red", "lime"])) == [2, 3, 0, 3]
        assert classifier.classes() == {"gren": 1, "lime": 1, "red": 2}
        classifier.rename("gren", "green")
        classifier.rename("lime", "green")
        classifier.relabel([1], "rose")
    classifier = Classifier.load("w")
    listed = [(each.id, each.label, each.path) for each in classifier.samples()]
    assert listed == list(
        zip(
            range(4),
            ["red", "rose", "green", "green"],
            ["a.png", "b.png", "c.png", "d.png"],
            strict=True,
        )
    )
    assert list(classifier.predict(paint("e.png", GREEN))) == ["green"]
    with pytest.raises(InputError, match="already holds"):
        create()


@pytest.mark.parametrize("method", ["acm", "hybrid"])
def test_the_running_accuracy_is_that_of_a_plain_loop(method):
    rng = np.random.default_rng(0)
    labels = np.repeat(rng.integers(4, size=25), 2)
    frames = rng.integers(90, size=(4, 4, 4, 3))[labels] + rng.integers(165, size=(50, 4, 4, 3))
    frames, hits = frames.astype(np.uint8), []
    with create("loop", method=method) as loop, create(method=method) as classifier:
        for frame, label in zip(frames, labels, strict=True):
            hits.append(loop.predict(frame)[0] == label)
            loop.learn(frame, label)
        classifier.learn(frames, labels)
        classifier.learn(frames[:9], 0)  # corrections are not scored
    classifier.save("copy")
    assert 0.3 < np.mean(hits) < 0.92
    for each in (loop, Classifier.load("w"), Classifier.load("copy"), copy.deepcopy(classifier)):
        assert each.accuracy == np.mean(hits)


def test_an_interrupted_lesson_has_not_happened(paint, monkeypatch):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    with create() as classifier:
        classifier.learn(paint("a.png", RED), "red")
        lesson = (["a.png", paint("b.png", GREEN)], ["rose", "green"])
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(
                Store, "set_metadata", interrupt
            )  # after the relabelling and the learning
            classifier.learn(*lesson)
        assert classifier.classes() == {"red": 1} and list(classifier.predict("b.png")) == ["red"]
        assert list(classifier.learn(*lesson)) == [0, 1]
    assert [each.path for each in Classifier.load("w").samples()] == lesson[0]


def test_teaching_again_corrects_every_copy_that_a_run_stored(cli, photos, tmp_path):
    with (tmp_path / "photos.csv").open("a") as file:
        file.write("14.png,red,train,1800000000\n")
    cli(f"run {photos} --workdir=w")
    with Classifier.load("w") as classifier:
        assert list(classifier.learn("14.png", "odd")) == [66]
        assert [each.id for each in classifier.samples("odd")] == [2, 66]


def test_the_commands_start_list_audit_and_relabel(cli, photos):
    assert not Path("w").exists() and cli("learn --workdir=w --data=nothing", status=2)
    assert not Path("w").exists()
    assert "Running accuracy" in cli(f"learn {photos} --workdir=w --remember=all").out
    assert "skipped 78 known" in cli(f"learn {photos} --workdir=w").out
    assert "migrate" in cli(f"learn {photos} --workdir=w --method=acm", status=2).err
    assert cli("list --workdir=w").out == "label,samples\n'=blue,30\ngreen,30\nred,30\n"
    assert cli("audit --workdir=w").rows == []
    cli("relabel --workdir=w --paths=60.png --ids=62 --to", "=blue")
    suspects = cli("audit --workdir=w").rows
    assert {(row["path"], row["suggestion"]) for row in suspects} == {
        ("60.png", "red"),
        ("62.png", "green"),
    }
    cli("relabel --workdir=w --label=red --ids=90 --to=warm", status=2)
    assert "holds 58" in cli("relabel --workdir=w --label red green --to=warm").out
    assert len(cli("list --workdir=w --label=warm").rows) == 58
    assert "is whole" in cli("check --workdir=w").out
    for line in ("export --workdir=w", f"run {photos} --workdir=w", "list --workdir=nowhere"):
        cli(line, status=2)


def test_learn_starts_a_classifier_of_features(cli, table):
    cli("learn --data=table.npz --workdir=w --method=acm")
    labels, counts = np.unique(table.arrays["labels"][:500], return_counts=True)
    assert Classifier.load("w").classes() == dict(zip(labels, counts, strict=True))
    assert "features" in cli("migrate --workdir=w --to=new", status=2).err


def test_predict_scores_labelled_data_and_turns_novelties_away(cli, photos, paint):
    cli(f"learn {photos} --workdir=w --method=acm")
    rows = [
        f"{paint(f'new{i}.png', RED)},{label}" for i, label in enumerate(["red"] * 3 + ["green"])
    ]
    Image.fromarray(np.uint8(np.indices((4, 4, 3)).sum(axis=0) % 2 * 255)).save("odd.png")
    Path("new.csv").write_text("\n".join(["path,label", *rows, "odd.png,odd", "14.png,green"]))
    result = cli("predict --workdir=w --data=new.csv --max_novelty=0.99")
    assert [row["label"] for row in result.rows] == ["red"] * 4 + ["", "green"]
    assert "Accuracy: 60.0%, 3 of 5" in result.err and "1  green as red" in result.err
    assert "1 got no label" in result.err and "1 rows have been taught" in result.err
    Path("bare.csv").write_text("path\nnew0.png\n")
    assert "Accuracy" not in cli("predict --workdir=w --data=bare.csv").err


def test_the_photos_worth_labelling_cover_what_is_unknown(cli, photos, paint):
    cli(f"learn {photos} --workdir=w --method=acm")
    Path("pool").mkdir()
    for name, colour in {"red": RED, "yellow": YELLOW, "purple": (220, 30, 220)}.items():
        for number in range(6):
            paint(f"pool/{name}_{number}.png", colour)
    rows = cli("predict --workdir=w --data=pool --worth_labelling=2").rows
    assert sorted(row["path"].partition("_")[0] for row in rows) == ["purple", "yellow"]


def test_kept_pictures_follow_copies_and_are_erased_with_their_samples(cli, paint):
    secret, other = (Path(paint(f"{i}.png", RED)).read_bytes() for i in range(2))
    with create(keep_pictures=True) as classifier:
        classifier.learn([secret, other], "red")
    classifier.save("copy")
    secret, other = (Image.open(f"{i}.png").tobytes() for i in range(2))
    assert sorted(kept("copy")) == sorted(kept("w")) == sorted([secret, other])
    cli("forget --workdir=w --ids=0")
    classifier.refresh()
    classifier.save("copy")
    cli("check --workdir=w --salvage=rescued")
    assert kept("w") == kept("copy") == kept("rescued") == [other]


def test_a_migrated_classifier_predicts_as_one_taught_afresh(cli, photos, paint, monkeypatch):
    cli(
        "learn --data=photos.csv --backbone=grey_pixels --resolution=2 --workdir=old --method=acm",
        "--remember=all",
    )
    frame = np.asarray(Image.open(paint("frame.png", YELLOW)))
    with Classifier.load("old") as old:
        old.learn(frame[::-1], "lost")
        old.keep_pictures()
        old.learn(frame, "yellow")
        old.forget([3])
        old.relabel([5], "odd")
    Path("moved").mkdir()
    shutil.move("7.png", "moved/renamed.png")
    Path("elsewhere").mkdir()
    migrate, lessons, teach = f"migrate --workdir=../old --to=../new {SMALL}", [], teaching.teach

    def teach_until_stopped(store, pictures, encoded, *rest):
        lessons.append(len(encoded.hashes))
        if len(lessons) == 2:
            raise KeyboardInterrupt
        return teach(store, pictures, encoded, *rest)

    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        patch.setattr(teaching, "teach", teach_until_stopped)
        assert "2 samples are gone" in cli(migrate, status=2).err and not Path("../new").exists()
        migrate += " --skip_missing"
        cli(migrate, status=130)
        assert cli(migrate).out.endswith("id,label,path\n7,red,7.png\n90,lost,\n")
        assert cli(f"{migrate} --data=../moved").out.endswith("id,label,path\n90,lost,\n")
    assert lessons == [63, 26, 26, 1]

    samples = [each for each in old.samples() if each.id not in (7, 90)]
    with create("afresh") as afresh:
        afresh.learn([each.path or frame for each in samples], [each.label for each in samples])
        afresh.learn("moved/renamed.png", "red")
    queries = np.random.default_rng(0).integers(256, size=(40, 1, 1, 3), dtype=np.uint8)
    new = Classifier.load("new")
    assert new.accuracy == afresh.accuracy and len(kept("new")) == 90
    for ours, theirs in zip(new.explain(queries, 1), afresh.explain(queries, 1), strict=True):
        assert (ours.label, ours.confidence) == (theirs.label, theirs.confidence)
    assert "another classifier" in cli("migrate --workdir=old --to=afresh", status=2).err


@pytest.mark.slow
def test_a_copy_with_its_weights_needs_no_hub(paint, monkeypatch, tmp_path):
    from huggingface_hub import constants

    with Classifier.create("w", "resnet18", 32, "acm") as classifier:
        classifier.learn([paint("a.png", RED), paint("b.png", GREEN)], ["red", "green"])
        expected = classifier.explain(paint("c.png", GREEN))
        classifier.save("light")
        classifier.save("whole", weights=True)
    shutil.move("whole", "moved")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="cannot be downloaded"):
        Classifier.load("light").predict("c.png")
    assert Classifier.load("moved").explain("c.png") == expected


@pytest.mark.needs("av")
def test_predict_takes_a_video(cli, photos):
    import av

    cli(f"learn {photos} --workdir=w --method=acm")
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=32, height=32)
        for colour in [RED] * 6 + [GREEN] * 6:
            pixels = np.full((32, 32, 3), colour, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    rows = cli("predict --workdir=w clip.mp4").rows
    assert [row["label"] for row in rows] == ["red"] * 6 + ["green"] * 6
    rows = cli("predict --workdir=w --data=clip.mp4 --every=0.3").rows
    assert [(row["frame"], row["seconds"]) for row in rows] == [
        (str(frame), str(frame / 10)) for frame in (0, 3, 6, 9)
    ]
    Path("list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    for wrong in ("list.mp4", "absent.mp4"):
        result = cli(f"predict --workdir=w {wrong}", status=2)
        assert "cannot be read as a video" in result.err and not result.out
