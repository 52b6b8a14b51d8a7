import dataclasses

import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics.inspection import describe
from data_pipelines.load import load, load_unlabelled
from data_pipelines.options import DataOptions
from data_pipelines.readers import feature_files

FEATURES = np.random.default_rng(0).random((60, 4), np.float32)
LABELS = np.array(["007", "NA", "Åsa"] * 20)
TIMES = 1.7e9 + np.random.default_rng(0).integers(0, 20, 60) / 8


def seen(dataset):
    return {
        split: (
            dataset.inputs.read(rows).tolist(),
            [dataset.classes[label] for label in dataset.labels[rows]],
            dataset.timestamps is None or dataset.timestamps[rows].tolist(),
        )
        for split, rows in dataset.splits.items()
    }


@pytest.fixture
def saved(tmp_path):
    def save(save=np.savez, **arrays):
        save(tmp_path / "in.npz", **{"features": FEATURES, "labels": LABELS, **arrays})
        return tmp_path / "in.npz"

    return save


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "features", [FEATURES, np.asfortranarray(FEATURES), FEATURES.astype(">f8")]
)
def test_arrays_are_read_as_numpy_reads_them(save, features, saved):
    dataset = load(saved(save, features=features, timestamps=TIMES))
    order = sorted(range(60), key=TIMES.__getitem__)
    assert seen(dataset)["train"] == tuple(a[order].tolist() for a in (FEATURES, LABELS, TIMES))


@pytest.mark.parametrize("name", ["out.npz", "shards"])
@pytest.mark.parametrize("order", ["time", "blurred"])
@pytest.mark.parametrize("arrays", [{"timestamps": TIMES}, {"labels": np.arange(60) % 4 * 5}])
def test_a_written_file_gives_the_same_dataset(name, order, arrays, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_files, "SHARD_BYTES", 4 * 4 * 4)
    dataset = load(saved(**arrays), DataOptions(split="paper", order=order))
    feature_files.write(tmp_path / name, dataset)
    fewer = {split: rows[1:] for split, rows in dataset.splits.items()}
    dataset = dataclasses.replace(dataset, splits=fewer)
    feature_files.write(tmp_path / name, dataset)
    assert seen(load(tmp_path / name)) == seen(dataset)
    if name == "out.npz":
        rows = np.sort(np.concatenate(list(fewer.values())))
        assert np.array_equal(np.load(tmp_path / name)["features"], FEATURES[rows])


def test_a_failed_write_loses_nothing(saved, tmp_path):
    feature_files.write(tmp_path / "shards", load(saved()))
    with pytest.raises(InputError, match="not a feature file"):
        feature_files.write(tmp_path, load(saved()))
    with pytest.raises(InputError, match="NaN"):
        feature_files.write(tmp_path / "shards", load(saved(features=FEATURES * np.nan)))
    assert seen(load(tmp_path / "shards")) == seen(load(saved()))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npz", "shards"]


def test_values_that_are_not_finite_are_found_by_row(saved):
    features = FEATURES.astype(np.float64)
    features[7, 1], features[41, 0] = np.nan, 1e300
    report = describe(load(saved(features=features)))
    assert [line.split(", ")[1][:6] for line in report.splitlines() if "NaN" in line] == [
        "row 7 ",
        "row 41",
    ]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": LABELS.astype(object)}, "pickled"),
        ({"labels": LABELS[1:]}, "60 rows of features"),
        ({"labels": np.arange(60) - 1}, "row 0.*the label -1"),
        ({"labels": np.arange(60) / 2}, "row 1.*the label 0.5"),
        ({"features": FEATURES[:, 0]}, r"shape \(60,\)"),
        ({"features": np.zeros((1, 300_000), np.uint8)}, "past the limit"),
        ({"features": FEATURES[:0], "labels": LABELS[:0]}, "no rows"),
    ],
)
def test_faults(save, arrays, message, saved):
    with pytest.raises(InputError, match=message):
        load(saved(save, **arrays))


def test_damaged_files_and_uneven_shards(saved, tmp_path):
    np.savez(tmp_path / "more.npz", features=FEATURES[:, :3], labels=LABELS)
    path = saved()
    with pytest.raises(InputError, match="3 wide"):
        load(tmp_path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="not a whole NumPy file"):
        load(path)


def test_labels_are_needed_only_to_learn(tmp_path):
    np.savez(tmp_path / "in.npz", features=FEATURES)
    with pytest.raises(InputError, match="no array named 'labels'"):
        load(tmp_path / "in.npz")
    features, rows = load_unlabelled(tmp_path / "in.npz")
    assert np.array_equal(features.read(rows), FEATURES)
