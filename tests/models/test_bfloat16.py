"""Products in bfloat16, where `auto` chooses them, and what happens on a CPU without them."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ocl_jax import Classifier
from ocl_jax.models import backbone, vit
from ocl_jax.models.backbone import load_backbone
from ocl_jax.models.products import cpu_has_bfloat16, product
from ocl_jax.report.series import group
from ocl_jax.runs.results import finished_runs
from tests.adaptation.conftest import TINTS, manifest, tinted  # noqa: F401
from tests.models.quick import jit
from tests.models.test_pretrained import write_case
from tests.runs.conftest import cli, in_a_scratch_folder  # noqa: F401

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (2, 16, 16, 3), np.uint8)


def rounded(array):
    return array.astype(jnp.bfloat16).astype(np.float64)


@pytest.fixture
def cpu(monkeypatch):
    """Say whether the CPU has bfloat16. Even a tiny transformer then counts as gaining from it."""
    monkeypatch.setattr(vit, "_NARROWEST_IN_BFLOAT16", 1)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    return lambda has: monkeypatch.setattr(backbone, "cpu_has_bfloat16", lambda: has)


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_and_its_gradients_round_their_operands_alone(batch, transposed):
    x, y, g = (RNG.normal(size=(*batch, *shape)).astype("f4") for shape in [(5, 7), (7, 4), (5, 4)])
    given = y.mT if transposed else y
    found, pull_back = jax.vjp(lambda x, y: product(x, y, "bfloat16", transposed), x, given)
    dx, dy = pull_back(g)
    x, y, g = map(rounded, (x, y, g))
    np.testing.assert_allclose(found, x @ y, atol=1e-5)
    np.testing.assert_allclose(dx, g @ y.mT, atol=1e-5)
    np.testing.assert_allclose(dy.mT if transposed else dy, x.mT @ g, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["transformers_resnet", "transformers_clip", "transformers_siglip", "timm_xcit"]
)
def test_features_stay_close_to_float32(name, tmp_path):
    write_case(name, tmp_path)
    both = (load_backbone(tmp_path, resolution=16, precision=p) for p in ("float32", "bfloat16"))
    expected, found = (jit(each._forward)(each._device_variables, IMAGES) for each in both)
    assert found.dtype == np.float32
    assert 0 < np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.skipif(not cpu_has_bfloat16(), reason="this CPU has no bfloat16")
def test_xla_does_not_widen_a_blocks_products():
    """It silently does so for some forms of a product, which halves their speed."""
    block, x = vit.Block(3, 768, False, "gelu", 1e-6, "bfloat16"), np.zeros((2 * 257, 192), "f4")
    with jax.default_device(jax.devices("cpu")[0]), jax.default_matmul_precision("default"):
        variables = jax.eval_shape(lambda: block.init(jax.random.key(0), x, 2, False))
        forward = jax.jit(lambda variables, x: block.apply(variables, x, 2, False))
        text = forward.lower(variables, x).compile().as_text()
    types = dict(re.findall(r"%(\S+) = (\w+)\[", text))
    assert [types[name] for name in re.findall(r" dot\(%([^,]+),", text)] == ["bf16"] * 8


@pytest.mark.parametrize(
    ("name", "has_bfloat16", "hosts", "expected"),
    [
        ("transformers_vit", True, 1, "bfloat16"),
        ("transformers_vit", False, 1, "float32"),
        ("transformers_vit", True, 2, "float32"),
        ("transformers_resnet", True, 1, "float32"),
    ],
)
def test_auto_on_a_cpu(name, has_bfloat16, hosts, expected, cpu, tmp_path, monkeypatch):
    write_case(name, tmp_path)
    cpu(has_bfloat16)
    monkeypatch.setattr(jax, "process_count", lambda: hosts)
    assert load_backbone(tmp_path).precision == expected


@pytest.mark.slow
def test_without_bfloat16_a_classifier_computes_in_float32_and_keeps_its_memory(cpu, tmp_path):
    write_case("transformers_vit", tmp_path)
    labels = list(TINTS) * 5
    taught, new = ([tinted(label, RNG) for label in labels] for _ in range(2))
    cpu(True)
    made = Classifier.create("made", str(tmp_path), resolution=12)
    made.learn(taught, labels)
    made.save()
    assert made._encoder.backbone.precision == "bfloat16"

    cpu(False)
    moved = Classifier.load("made", read_only=True)
    plain = Classifier.create("plain", str(tmp_path), resolution=12)
    np.testing.assert_array_equal(moved.encode(new).embeddings, plain.encode(new).embeddings)
    assert list(moved.predict(taught)) == labels
    assert list(moved.predict(new)) == list(made.predict(new))


@pytest.mark.slow
def test_without_bfloat16_a_run_resumes_exactly(cli, cpu, manifest, tmp_path):  # noqa: F811
    write_case("transformers_vit", tmp_path)
    run = f"run --data={manifest()} --backbone={tmp_path} --resolution=12 --method=hybrid"
    cpu(True)
    cli(f"{run} --workdir=whole --cache_dir=first")
    cli(f"{run} --workdir=moved --cache_dir=second --limit=40")
    cpu(False)
    cli(f"{run} --workdir=moved --cache_dir=third")
    assert json.loads((tmp_path / "moved/config.json").read_text())["resolved"]["precision"] == (
        "bfloat16"
    )
    assert cli("export --workdir=moved").out == cli("export --workdir=whole").out


@pytest.mark.slow
def test_a_comparison_that_moves_names_each_methods_precision(cli, cpu, manifest, tmp_path):  # noqa: F811
    write_case("transformers_vit", tmp_path)
    compare = f"compare --data={manifest()} --backbone={tmp_path} --resolution=12 --workdir=w"
    labels = []
    for has_bfloat16, methods in [(True, "ncm"), (False, "ncm,slda")]:
        cpu(has_bfloat16)
        cli(f"{compare} --methods={methods}")
        labels.append([series.label for series in group(finished_runs(["w"])[0])])
    assert labels == [["ncm"], ["ncm precision=bfloat16", "slda precision=float32"]]
