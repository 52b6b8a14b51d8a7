"""Arrays as data, outliers, and labels that have not been revealed."""

import numpy as np
import pandas as pd
import pytest

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics.inspection import describe
from data_pipelines.io.images import decode
from data_pipelines.load import load
from ocl_jax.evaluation.streams import ArrayStream, RevealedStream
from tests.runs.test_resuming import SMALL, launch
from tests.runs.test_run import LastLabel


def test_arrays_in_memory_are_the_data_of_their_file(table):
    settings = {"method": "ncm", "embedder": {"kind": "none"}}
    first = launch(data=table.arrays, limit=100, **settings)
    assert first["samples"] == 100
    resumed = launch(data="table.npz", **settings)  # which checks that the data is the same
    assert resumed["samples"] == 400
    with pytest.raises(InputError, match="train features"):
        launch(data=table.arrays | {"features": -table.arrays["features"]}, **settings)


def test_tables_and_pictures_in_memory():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 1.5, 2.5], "c": True, "name": list("xyx")})
    dataset = load((frame[["a", "b", "c"]], frame["name"]))
    assert (dataset.classes, dataset.labels.tolist()) == (["x", "y"], [0, 1, 0])
    assert dataset.inputs.read(np.array([1])).tolist() == [[2, 1.5, 1]]
    pictures = np.random.default_rng(0).integers(256, size=(20, 5, 7, 3), dtype=np.uint8)
    images = load({"images": pictures, "labels": np.arange(20) % 2}).inputs
    assert np.array_equal(images.open(3), pictures[3])
    assert np.array_equal(decode(images.read(3)), pictures[3])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((2, 2)), "Give a path"),
        ({"features": np.ones((2, 2))}, "no array named 'labels'"),
        ((np.ones((3, 2)), [0, 1]), "there are 3 rows"),
        ((np.ones((2, 4, 4)), [0, 1]), "uint8 pictures"),
        (([[1, 2], [3]], [0, 1]), "not one array"),
        ((np.ones((2, 2)), ["a", None]), "nothing missing"),
        ((np.ones((2, 2)), [0, None]), "row 1"),
        ((np.ones((0, 2)), []), "no rows"),
    ],
)
def test_bad_arrays(data, message):
    with pytest.raises(InputError, match=message):
        load(data)


def test_outliers_are_named(cli, table, tmp_path):
    assert "none found" in describe(load("table.npz"))
    features = table.arrays["features"]
    features[:, 0] *= 1e6  # so that row 300 is an outlier only column by column
    features[7], features[300, 1:] = 1e12, 1e5
    np.savez("table.npz", **table.arrays)
    said = cli(f"run {table.flags} --workdir=w --method=ncm --limit=1").err
    for text in (said, describe(load("table.npz"))):
        named = [
            line.split("row ")[1].split()[0] for line in text.splitlines() if "100 times" in line
        ]
        assert named == ["7", "300"]
    rows = "\n".join(f"{row % 5},{1e9 if row == 10 else row % 7},a" for row in range(30))
    (tmp_path / "t.csv").write_text(f"x,z,label\n{rows}\n")
    assert "row 12: the features lie" in describe(load("t.csv"))


class Peeking(LastLabel):
    def __init__(self, peek):
        self.peek = peek

    def start(self, task):
        super().start(task)
        self.stream = task.stream

    def score(self, block, horizon):
        if horizon == 0:
            self.peek(self.stream, block.positions)
        return super().score(block, horizon)


@pytest.mark.parametrize(
    "peek",
    [
        lambda stream, now: stream.labels[now],
        lambda stream, now: stream.read(now),
        lambda stream, now: stream.labels[: now[0] + 1],
        lambda stream, now: stream.labels[-1],
        lambda stream, now: np.bincount(stream.labels),
        lambda stream, now: stream.labels == 3,
        lambda stream, now: stream.labels.max(),
    ],
)
def test_reading_an_unrevealed_label_raises(table, peek):
    with pytest.raises(InputError, match="only 0 have been revealed"):
        launch(Peeking(peek), **SMALL)


def test_the_past_can_be_read_also_after_resuming(table):
    def look_back(stream, now):
        past = table.arrays["labels"][100 : 100 + now[0]]
        assert len(stream.labels) == 400 and np.array_equal(stream.labels[: now[0]], past)
        assert np.array_equal(stream.read(np.arange(now[0])[-2:]).labels, past[-2:])
        with pytest.raises(InputError):
            stream.labels[now]

    for limit in (40, 70):
        assert launch(Peeking(look_back), limit=limit, **SMALL)["samples"] == limit


def test_revealed_labels_act_as_an_array():
    labels = np.array([4, 5, 6])
    stream = RevealedStream(ArrayStream(np.ones((3, 2), np.float32), labels))
    stream.reveal(2)
    assert stream.labels[-2] == 5 and stream.labels[labels < 6].tolist() == [4, 5]
    assert stream.read_unlabelled(np.array([2])).labels.tolist() == [-1]
    stream.reveal(3)
    assert list(stream.labels) == [4, 5, 6] and (stream.labels == labels).all()
