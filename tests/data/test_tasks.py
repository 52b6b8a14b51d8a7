import numpy as np
import pytest

from data_pipelines.base.errors import InputError
from data_pipelines.load import load
from data_pipelines.options import DataOptions
from data_pipelines.readers import feature_files
from tests.data.sample import put


def table(folder, name, values):
    lines = [f"c{row % 2},{row}.5,{value},{9 - row}\n" for row, value in enumerate(values)]
    return put(folder / "a.csv", f"label,x,{name},timestamp\n" + "".join(lines))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["s10", "s10", "s9", "s9"], [1, 1, 0, 0]),
        (["s9", "s9", "s10", "s10"], [0, 0, 1, 1]),
        (["art", "art", "photo", "photo"], [1, 1, 0, 0]),  # time runs backwards
    ],
)
def test_tasks_come_by_their_numbers_or_else_as_they_appear(values, expected, tmp_path):
    dataset = load(table(tmp_path, "Domain", values))
    feature_files.write(tmp_path / "out.npz", dataset)
    assert dataset.tasks.tolist() == load(tmp_path / "out.npz").tasks.tolist() == expected
    assert load(tmp_path / "a.csv", DataOptions(task_column="none")).tasks is None


def test_a_numeric_task_column_is_a_feature_until_the_flag_names_it(tmp_path):
    path = table(tmp_path, "task", [3, 3, 7, 7])
    for flag, first_row in (("", [0.5, 3]), ("task", [0.5])):
        dataset = load(path, DataOptions(task_column=flag))
        assert dataset.inputs.read(np.array([0])).tolist() == [first_row]
        assert dataset.tasks.tolist() == [0, 0, 1, 1]
    assert "a feature too" in " ".join(load(path).notes)


def test_gaps_are_refused_only_in_a_column_that_was_named(tmp_path):
    path = table(tmp_path, "task", ["a", "a", "", "a"])
    assert load(path).tasks is None
    with pytest.raises(InputError, match="row 4: the task is empty"):
        load(path, DataOptions(task_column="task"))


def test_a_level_of_folders_gives_the_tasks(tmp_path):
    for name in ("s2/cat/1.jpg", "s2/dog/1.jpg", "s10/cat/1.jpg", "s10/dog/1.jpg"):
        put(tmp_path / name, b"")
    dataset = load(tmp_path, DataOptions(class_level=2))
    assert (dataset.classes, dataset.tasks.tolist()) == (["cat", "dog"], [0, 0, 1, 1])
    dataset = load(tmp_path, DataOptions(class_level=1, task_level=2))
    assert (dataset.classes, dataset.tasks.tolist()) == (["s10", "s2"], [0, 1, 0, 1])
