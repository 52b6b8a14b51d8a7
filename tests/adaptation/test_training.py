"""Adapters and their training, on tiny networks with random weights."""

import jax
import numpy as np
import optax
import pytest
from flax import traverse_util

from data_pipelines.base.errors import InputError
from ocl_jax.features.adaptation import step
from ocl_jax.features.adaptation.settings import AdaptationSettings
from ocl_jax.features.adaptation.training import Training
from ocl_jax.learners.training import Batch, Network
from ocl_jax.models import adapters
from ocl_jax.models.backbone import load_backbone
from tests.adaptation.conftest import TINTS, tinted
from tests.helpers import flip
from tests.models.test_pretrained import write_case

RNG = np.random.default_rng(0)
CODES = np.arange(40) % 4
PIXELS = np.array([tinted(list(TINTS)[code], RNG) for code in CODES])
HASHES = np.arange(2, 42, dtype=np.uint64)


def training(backbone, **settings):
    return Training(backbone, HASHES, CODES, AdaptationSettings(**{"steps": 4} | settings), 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("transformers_clip", "up"),
        ("transformers_siglip", "up"),
        ("timm_dinov2_registers", "up"),
        ("timm_xcit", "up"),
        ("transformers_resnet", "shift"),
    ],
)
def test_each_kind_of_network_adapts_at_no_cost_to_predictions(name, part, tmp_path):
    write_case(name, tmp_path)
    frozen = load_backbone(tmp_path, resolution=16)
    pixels = np.pad(PIXELS, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge")
    adapter = training(frozen).run(lambda: pixels, tmp_path, 60)
    trained = [tensor for key, tensor in adapter.tensors.items() if key.endswith(part)]
    assert trained and np.mean([tensor.any() for tensor in trained]) > 0.8

    adapted = frozen.with_adapter(adapters.Adapter.from_bytes(adapter.to_bytes()))
    assert (adapted.flops, adapted.parameters) == (frozen.flops, frozen.parameters)
    assert adapted.fingerprint != frozen.fingerprint == adapted.with_adapter(None).fingerprint
    assert np.abs(adapted(pixels) - frozen(pixels)).max() > 1e-4


def test_merging_adds_the_low_rank_product_to_query_value_and_output(vit):
    params = load_backbone(vit, resolution=12).network.variables["params"]
    tensors = adapters.new_tensors(params, 2, RNG)
    before = traverse_util.flatten_dict(params, sep="/")
    jax.tree.map(np.testing.assert_array_equal, adapters.merged(params, tensors), params)

    tensors = {key: RNG.normal(size=tensor.shape) for key, tensor in tensors.items()}
    after = traverse_util.flatten_dict(adapters.merged(params, tensors), sep="/")
    changed = [path for path in before if (after[path] != before[path]).any()]
    assert {path.split("/", 1)[1] for path in changed} == {
        f"attn/{name}/kernel" for name in ("q", "v", "proj")
    }
    for path in changed:
        x = RNG.normal(size=len(before[path]))
        beside = x @ before[path] + (x @ tensors[f"{path}.down"]) @ tensors[f"{path}.up"]
        np.testing.assert_allclose(x @ after[path], beside, atol=1e-5)


def test_a_step_in_pieces_is_adamw_on_the_whole_batch(vit):
    backbone = load_backbone(vit, resolution=12)
    module, variables = backbone.network.module, backbone.network.variables
    tensors = adapters.new_tensors(variables["params"], 2, RNG)
    tensors = {key: np.float32(RNG.normal(0, 0.1, each.shape)) for key, each in tensors.items()}
    state = step.first_state(tensors, backbone(PIXELS), CODES)

    def loss(params):
        weights = {"params": adapters.merged(variables["params"], params["adapter"])}
        features = module.apply(weights, backbone.preprocessing.normalise(PIXELS[:13]))
        features -= backbone(PIXELS).mean(axis=0)
        cosines = features / jax.numpy.linalg.norm(features, axis=1)[:, None] @ params["head"]
        return optax.softmax_cross_entropy_with_integer_labels(16 * cosines, CODES[:13]).mean()

    expected, gradients = jax.jit(jax.value_and_grad(loss))(state.params)
    rates = {"learning_rate": 0.01, "momentum": 0.9, "weight_decay": 0.0}
    network, batch = Network(module, backbone.preprocessing), Batch.of(PIXELS[:13], CODES[:13], 16)
    after, found = jax.jit(step.step, static_argnums=(0, 1))(
        network, 4, state, variables, batch, rates
    )
    assert float(found) == pytest.approx(float(expected), rel=1e-4)
    first_moments = optax.tree.get(after.opt_state, "mu")
    jax.tree.map(
        lambda moment, gradient: np.testing.assert_allclose(10 * moment, gradient, atol=1e-4),
        first_moments,
        gradients,
    )


@pytest.mark.parametrize("name", ["transformers_siglip", "transformers_resnet"])
@pytest.mark.parametrize("precision", ["half", "bfloat16"])
def test_below_float32_the_products_are_in_bfloat16(name, precision, tmp_path):
    write_case(name, tmp_path)
    frozen = load_backbone(tmp_path, resolution=12, precision=precision)
    features = frozen(PIXELS)
    half = training(frozen)
    batch = Batch.of(PIXELS[:32], CODES[:32], 32)
    traced = half._step.trace(half._blank_state(), frozen.network.variables, batch, half._rates(0))
    lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line or "convolution" in line]
    assert np.mean(["bf16" in line for line in products]) > 0.5
    assert half.flops() == training(load_backbone(tmp_path, resolution=12)).flops()
    adapter = half.run(lambda: PIXELS, tmp_path, 60, features)
    assert all(tensor.dtype == np.float32 for tensor in adapter.tensors.values())


def test_a_finished_training_is_not_done_again_unless_its_file_is_damaged(vit, tmp_path):
    backbone = load_backbone(vit, resolution=12)
    first = training(backbone).run(lambda: PIXELS, tmp_path / "saved", 60)
    assert training(backbone).run(pytest.fail, tmp_path / "saved", 60).digest == first.digest
    flip(*(tmp_path / "saved").iterdir(), offset=-30)
    assert training(backbone).run(lambda: PIXELS, tmp_path / "saved", 60).digest == first.digest
    other = training(backbone, learning_rate=0.1).run(lambda: PIXELS, tmp_path / "saved", 60)
    assert other.digest != first.digest


def test_a_training_that_diverges_says_so_and_saves_nothing(vit, tmp_path):
    with pytest.raises(InputError, match=r"Lower adaptation\.learning_rate"):
        training(load_backbone(vit, resolution=12), learning_rate=1e30).run(
            lambda: PIXELS, tmp_path / "saved", 60
        )
    assert not (tmp_path / "saved").exists()


def test_training_costs_a_few_forward_passes_an_image(vit):
    backbone = load_backbone(vit, resolution=12)
    short, long = (training(backbone, steps=steps).flops() for steps in (1, 11))
    assert short - (long - short) / 10 == pytest.approx(len(PIXELS) * backbone.flops)
    assert 2 < (long - short) / (10 * 32 * backbone.flops) < 4


def test_a_sample_takes_small_classes_whole_and_shares_the_rest():
    labels = RNG.permutation(np.repeat([0, 1, 2, 3], [3, 5, 100, 900]))
    chosen = AdaptationSettings(photos=48).balanced_sample(labels, seed=0)
    assert np.bincount(labels[chosen]).tolist() == [3, 5, 20, 20] and len(set(chosen)) == 48
    assert len(AdaptationSettings().balanced_sample(labels, seed=0)) == len(labels)
