from types import SimpleNamespace

import pytest

from ocl_jax.report import csv_rows, tables, units
from ocl_jax.report.series import Series


class Summary(dict):
    def __missing__(self, key):
        return None


def series(method, steps, updates, **more):
    summary = Summary(cost=Summary(updates=updates), cost_rule=2, **more)
    return Series(method, {"steps": steps}, [SimpleNamespace(summary=summary)])


def test_updates_are_set_against_the_offline_run_of_the_same_setting():
    head, *rows = csv_rows.result_rows(
        [
            series("offline", 2, 100),
            series("offline", 5, 200),
            series("der", 2, 150),
            series("der", 5, 150, pretrained=True),
        ]
    )
    keys = ("updates_over_offline", "above_offline", "pretrained")
    assert [[row[head.index(key)] for key in keys] for row in rows] == [
        [1, False, False],
        [1, False, False],
        [1.5, True, False],
        [0.75, False, True],
    ]


@pytest.mark.parametrize(
    ("runs", "names"),
    [
        ([("acm", 2, 10), ("ncm", 2, 10)], ["embedder"]),
        ([("acm", 2, 10), ("acm", 5, 20)], ["embedder steps=2", "embedder steps=5"]),
        (
            [("ncm", 2, 10), ("hybrid", 2, 20), ("acm", 2, 10)],
            ["embedder: acm, ncm steps=2", "embedder: hybrid steps=2"],
        ),
    ],
)
def test_each_embedder_has_a_name_of_its_own(runs, names):
    def costs(parameters):
        spent = dict.fromkeys(("parameters", "memory_bytes", "updates", "flops", "seconds"), 0)
        return {"backbone": spent, "embedder": spent | {"parameters": parameters}, "learner": spent}

    table = tables.parts(
        [series(method, steps, 0, cost_by_part=costs(size)) for method, steps, size in runs]
    )
    assert [row[0].text for row in table.rows[: -len(runs)]] == names


@pytest.mark.parametrize(
    ("number", "text"), [(0, "0 B"), (999, "999 B"), (999_600, "1 MB"), (2.056e9, "2.06 GB")]
)
def test_sizes_are_decimal(number, text):
    assert units.size(number) == text
