"""What `auto` comes to depends on the data alone, and ties no method to the order."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import ocl_jax
from ocl_jax import functional, replay
from ocl_jax.config import complete
from ocl_jax.learners.replay import er
from ocl_jax.runs import plan
from ocl_jax.runs.results import Results
from ocl_jax.runs.run import run_method

RNG = np.random.default_rng(0)
LABELS = RNG.integers(6, size=500)
SPLIT = np.repeat(["pretrain", "train", "test"], [100, 300, 100])


def synthetic(width):
    """Like a network's features: not negative, and of one unit."""
    rng = np.random.default_rng(width)
    rows = rng.normal(size=(6, width))[LABELS] + width**0.3 * rng.normal(size=(500, width))
    return np.maximum(rows, 0).astype(np.float32)


def data(features, has_pretrain=True):
    split = SPLIT if has_pretrain else np.where(SPLIT == "test", "test", "train")
    return {"features": features, "labels": LABELS, "split": split}


def run(workdir, learner=None, **config):
    run_method(complete({"workdir": workdir, "memory": "scan"} | config), learner)
    return Results(workdir)


DENSE = synthetic(160) + RNG.normal(size=(500, 160))
CASES = {
    "a network's": (synthetic(160), "stretch", False),
    "columns of one unit": (synthetic(40) + RNG.normal(0, 2, (500, 40)), "stretch", False),
    "units a little apart": (synthetic(40) * np.repeat([5, 1], [30, 10]), "standard", True),
    "a faint fifth": (DENSE * np.repeat([8, 1], [128, 32]), "standard", True),
    "a few columns": (synthetic(6), "standard", True),
    "one huge column": (synthetic(160) * np.r_[1e3, np.ones(159)], "standard", True),
    "two units": (synthetic(160) * np.repeat([1e3, 1], 80), "standard", True),
    "one faint column": (synthetic(40) * np.r_[1e-3, np.ones(39)], "standard", True),
    "far from zero": (synthetic(160) + 100, "standard", True),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("method", ["acm", "hybrid", "er"])
def test_only_measurements_with_no_pretrain_split_get_the_online_scaler(case, method):
    features, embedder, is_measured = CASES[case]
    for has_pretrain, expected in ((True, (embedder, False)), (False, ("none", is_measured))):
        config = complete({"data": data(features, has_pretrain), "method": method})
        resolved = plan.resolve(config, plan.load_dataset(config))
        assert (resolved.embedder, resolved.scale) == expected


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_column_that_is_idle_in_the_pretrain_split_is_not_scaled_by_it(noise):
    features = np.c_[synthetic(6), 1e3 * np.random.default_rng(1).normal(size=500)]
    features[:100, -1] *= noise
    config = complete({"data": data(features)})
    resolved = plan.resolve(config, plan.load_dataset(config))
    assert (resolved.embedder, resolved.scale) == ("none", True)


def test_extracted_pixels_run_as_their_pictures_do(cli):
    pixels = np.random.default_rng(0).integers(256, size=(500, 6, 6), dtype=np.uint8)
    pixels[:, 0] //= 64
    np.savez("pictures.npz", images=pixels, labels=LABELS, split=SPLIT)
    cli("extract --data=pictures.npz --backbone=grey_pixels --resolution=6 --out=features.npz")
    direct = run("direct", data="pictures.npz", method="ncm", backbone="grey_pixels", resolution=6)
    extracted = run("extracted", data="features.npz", method="ncm")
    assert direct.test["prediction"].tolist() == extracted.test["prediction"].tolist()
    assert (extracted.resolved.embedder, extracted.resolved.scale) == ("none", False)
    reloaded = ocl_jax.load_learner("direct").predict(pixels[400:])
    assert reloaded.tolist() == direct.test["prediction"].tolist()


def test_the_best_of_an_embedders_sweep_names_that_embedder(cli):
    np.savez("a.npz", **data(synthetic(160)))
    out = cli("tune --data=a.npz --methods=ncm --sweep=embedder.width=256 --workdir=w").out
    assert "Best for ncm: --config.embedder.width=256 --config.embedder.kind=mlp" in out


def test_a_sweep_of_the_mlps_settings_gets_an_mlp_at_their_defaults_too():
    config = complete({"data": data(synthetic(160)), "compare.sweep.embedder.width": "64,256"})
    assert plan.resolve(config, plan.load_dataset(config)).embedder == "mlp"


@pytest.mark.parametrize("method", ["ncm", "slda", "ranpac", "randumb", "acm"])
@pytest.mark.parametrize(("width", "has_pretrain"), [(160, True), (160, False), (6, True)])
def test_class_by_class_ends_as_shuffled_does(method, width, has_pretrain):
    config = {"data": data(synthetic(width), has_pretrain), "method": method, "k": 1, "shift": 0}
    config |= {"ranpac.width": 64, "randumb.width": 64, "slda.period": 4}
    shuffled, by_class = (
        run(order, **config, **{"dataset.order": order}).test["prediction"]
        for order in ("iid", "class_incremental")
    )
    assert shuffled.tolist() == by_class.tolist()


def test_the_standard_embedder_is_scikit_learns_scaler_and_survives_an_outlier():
    features = synthetic(6) * [1, 10, 100, 1e3, 1e4, 1e-3] + 7
    features[200, 0] = 1e12
    scaled = StandardScaler().fit(features[:100]).transform(features)
    nearest = KNeighborsClassifier(1).fit(scaled[100:400], LABELS[100:400])
    found = run("w", data=data(features), k=1).test["prediction"]
    assert (found == nearest.predict(scaled[400:])).mean() > 0.97  # the log is in half precision


@pytest.mark.parametrize("width", [6, 160])
@pytest.mark.parametrize(
    ("named", "make"),
    [
        ({"method": "acm"}, lambda: ocl_jax.ACM(memory="scan")),
        ({"method": "acm", "scale": True}, lambda: ocl_jax.ACM(memory="scan", scale=True)),
        ({"method": "hybrid"}, lambda: ocl_jax.Hybrid(memory="scan")),
        ({"method": "slda"}, lambda: functional.as_learner(functional.slda)),
        (
            {"method": "ranpac", "ranpac.width": 64},
            lambda: functional.as_learner(functional.ranpac, width=64),
        ),
        (
            {"method": "er", "er.learning_rate": 0.1},
            lambda: replay.learner(
                replay.ReplayMethod(update=er.update, settings={"learning_rate": 0.1})
            ),
        ),
    ],
)
def test_an_object_gives_the_run_of_its_name(named, make, width):
    config = {"data": data(synthetic(width)), "seed": 3}
    by_name, by_object = run("name", **config, **named), run("object", make(), **config)
    assert by_name.records.tobytes() == by_object.records.tobytes()
    assert by_name.test.tobytes() == by_object.test.tobytes()
    for key in ("cost", "embedder", "scale", "label_lag"):
        assert by_name.summary[key] == by_object.summary[key]


def test_the_report_names_the_inputs_and_shows_where_they_differ(tmp_path):
    config = {"data": data(synthetic(160)), "compare": {"methods": "ncm,slda"}}
    ocl_jax.compare(config | {"workdir": "same"})
    text = (tmp_path / "same/report_tables.md").read_text()
    assert "Inputs: embedder stretch, no online scaler." in text
    ocl_jax.compare(config | {"workdir": "other", "compare.overrides.ncm.scale": True})
    assert "embedder stretch, online scaler |" in (tmp_path / "other/report_tables.md").read_text()


def test_the_preset_is_its_flags_and_yields_to_others(cli, table, summary):
    flags = "--protocol=incremental --order=tasks --config.scale=false --config.embedder.kind=none"
    cli(f"run --data=table.npz --method=ncm --steps=2 --workdir=w {flags}")
    again = cli(
        "run --data=table.npz --method=ncm --steps=2 --workdir=w --preset=class_incremental"
    )
    assert "already finished" in again.err
    cli("run --data=table.npz --workdir=online --preset=class_incremental --protocol=online")
    assert summary("online")["protocol"] == "online" and len(summary("online")["task_ends"]) == 5
    config = ocl_jax.default_config()
    config.preset, config.scale = "class_incremental", True
    assert (complete(config).protocol, complete(config).scale) == ("incremental", True)
    assert "class_incremental" in cli("run --data=x --workdir=x --preset=split", status=2).err
