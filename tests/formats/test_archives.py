"""What each released format version stored still opens, whole. See make_archive.py."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ocl_jax
from data_pipelines.load import load
from data_pipelines.options import DataOptions
from ocl_jax.cli.main import main
from ocl_jax.report import tables
from ocl_jax.report.series import group
from ocl_jax.runs.results import Results
from ocl_jax.storage.upgrade import FORMAT_VERSION
from tests.formats.make_archive import ADAPTING, write_random_vit
from tests.remote.conftest import bucket, server  # noqa: F401

pytestmark = pytest.mark.needs("faiss")

VERSIONS = sorted(int(path.name[1:-7]) for path in Path(__file__).parent.glob("v*.tar.xz"))
since_version_2 = pytest.mark.parametrize("unpacked", VERSIONS[1:], indirect=True)
since_version_3 = pytest.mark.parametrize("unpacked", VERSIONS[2:], indirect=True)
before_version_3 = pytest.mark.parametrize("unpacked", VERSIONS[:2], indirect=True)


@pytest.fixture(autouse=True, params=VERSIONS)
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"v{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ocl_jax.report.page.write_report", lambda *arguments: None)


def test_todays_version_has_its_archive():
    assert list(range(1, FORMAT_VERSION + 1)) == VERSIONS


def test_runs_keep_their_predictions_and_go_on(capsys):
    for method, command in json.loads(Path("commands.json").read_text()).items():
        assert main(command) == 0, capsys.readouterr().err
        capsys.readouterr()
        assert main(["export", f"--workdir={method}"]) == 0
        rows = capsys.readouterr().out.splitlines()
        stored = Path(f"{method}.csv").read_text().splitlines()
        assert len(rows) == 1 + 128 and rows[: len(stored)] == stored


@before_version_3
def test_a_flag_that_names_todays_default_is_a_change(capsys):
    command = json.loads(Path("commands.json").read_text())["er"]
    assert main([*command, "--config.replay.stream=unlimited"]) == 2
    assert "replay.stream was 'fast' and is 'unlimited'" in capsys.readouterr().err
    assert main([*command, "--config.scale=auto"]) == 0


@before_version_3
def test_a_report_tells_an_old_run_from_a_new_one():
    command = json.loads(Path("commands.json").read_text())["acm"]
    assert main([*command, "--workdir=new"]) == 0
    series = group([Results("acm"), Results("new")])
    (table,) = tables.results(series, tables.chosen_columns(["netscore"]))
    old, new = (" | ".join(map(str, row)) for row in table.rows)
    assert "† | embedder " in old and ", online scaler | " in old and old.endswith("other rule")
    assert "†" not in new and "no online scaler" in new and "other rule" not in new


def test_a_finished_run_predicts_and_exports_its_test_split(capsys):
    source = load("photos.csv", DataOptions())
    photos = source.inputs.names(source.splits["test"])
    for method in json.loads(Path("commands.json").read_text()):
        assert main(["export", f"--workdir={method}", "--rows=test"]) == 0
        exported = [
            row["prediction"] for row in csv.DictReader(capsys.readouterr().out.splitlines())
        ]
        found = ocl_jax.load_learner(method).predict(photos).tolist()
        # Hybrid's rule for test data has changed since, and these labels are random.
        assert len(found) == len(exported) if method == "hybrid" else found == exported, method


def test_cached_features_are_not_extracted_again(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("an image was embedded twice")

    monkeypatch.setattr("ocl_jax.features.extraction.Extractor._features", refuse)
    command = json.loads(Path("commands.json").read_text())["acm"]
    assert main([*command, "--workdir=new", "--limit=96"]) == 0


@pytest.mark.parametrize("kind", ["ACM", "Hybrid"])
def test_a_memory_answers_as_it_did(kind):
    memory, saved = getattr(ocl_jax, kind).load(f"{kind}-memory"), np.load("memories.npz")
    assert len(memory) == 98
    if kind == "ACM":  # the labels are random, so a better Hybrid has no answer to keep
        assert memory.predict(saved["queries"]).tolist() == saved[kind].tolist()
    else:
        near_copies = saved["features"][5:] * 1.001
        assert (memory.predict(near_copies) == saved["labels"][5:]).mean() > 0.9
    assert memory.predict(saved["features"][5:]).tolist() == saved["labels"][5:].tolist()


def test_a_built_dataset_holds_its_photos():
    built = load("tfds:manifest", DataOptions(data_dir="built"))
    source = load("photos.csv", DataOptions())
    for split in ("train", "test"):
        for ours, theirs in zip(built.splits[split], source.splits[split], strict=True):
            assert built.classes[built.labels[ours]] == source.classes[source.labels[theirs]]
            assert np.array_equal(built.inputs.open(ours), source.inputs.open(theirs))


def test_an_older_directory_takes_this_version_at_its_next_save():
    with ocl_jax.ACM.load("ACM-memory") as memory:
        memory.learn(np.ones(4), "fox")
    (manifest,) = Path("ACM-memory").glob("checkpoints/*/checksums.json")
    assert json.loads(manifest.read_text())["format_version"] == FORMAT_VERSION
    assert len(ocl_jax.ACM.load("ACM-memory")) == 99
    assert main(["check", "--workdir=ACM-memory"]) == 0


@since_version_2
def test_a_large_hybrid_memory_answers_as_it_did():
    saved = np.load("memories.npz")
    assert (ocl_jax.Hybrid.load("large-memory").predict(saved["queries"]) == saved["large"]).all()


@since_version_2
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_classifier_keeps_its_corrections_and_pictures(bucket, server, is_remote):  # noqa: F811
    place = f"{bucket.url}/classifier" if is_remote else "classifier"
    for path in filter(Path.is_file, Path("objects").rglob("*")) if is_remote else ():
        server.put_file(str(path), f"{place}/{path.relative_to('objects')}")
    classifier = ocl_jax.Classifier.load(place)
    labels = {sample.id: sample.label for sample in classifier.samples()}
    assert labels == {0: "b"} | {row: "abd"[row % 3] for row in range(3, 12)}
    assert list(classifier.predict([f"photos/{row}.png" for row in labels])) == [*labels.values()]
    shutil.rmtree("photos")
    assert main(["migrate", f"--workdir={place}", "--to=new", "--backbone=pixels"]) == 0
    assert ocl_jax.Classifier.load("new").classes() == classifier.classes()


@since_version_2
def test_an_older_classifiers_labels_and_forgetting_stand_until_overwritten(capsys):
    def labels():
        return {each.path: each.label for each in ocl_jax.Classifier.load("classifier").samples()}

    rows = [f"photos/{row}.png,{'abc'[row % 3]}" for row in range(12)]
    Path("again.csv").write_text("\n".join(["path,label", *rows]))
    before, learn = labels(), ["learn", "--workdir=classifier", "--data=again.csv"]
    assert main(learn) == 0 and main(["check", "--workdir=classifier"]) == 0
    assert before.items() <= labels().items() and "corrected 0" in capsys.readouterr().out
    assert main([*learn, "--overwrite"]) == 0
    assert labels() == dict(row.split(",") for row in rows)


@since_version_3
def test_an_adapted_run_goes_on(capsys):
    write_random_vit()
    assert main(ADAPTING.split()) == 0, capsys.readouterr().err
    capsys.readouterr()
    assert main(["export", "--workdir=adapted"]) == 0
    rows, stored = (
        capsys.readouterr().out.splitlines(),
        Path("adapted.csv").read_text().splitlines(),
    )
    assert len(rows) == 1 + 128 and rows[: len(stored)] == stored


@since_version_3
def test_classifiers_keep_their_levels_and_means(capsys):
    picture = Image.fromarray(np.full((5, 10), 7125, np.uint16))
    assert ocl_jax.Classifier.load("of_deep").predict(picture).tolist() == ["b"]
    Path("gap.csv").write_text("x,y\n?,1\n")
    assert main(["predict", "--workdir=of_table", "--data=gap.csv"]) == 0
    assert next(csv.DictReader(capsys.readouterr().out.splitlines()))["label"] == "b"
