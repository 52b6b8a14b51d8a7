import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from PIL import Image

from data_pipelines.base.errors import InputError
from ocl_jax.models.backbone import NetworkBackbone, load_backbone
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.models.pretrained import describe, load_pretrained
from tests.models.make_references import FOLDER, write_weights
from tests.models.quick import jit

IMAGES = np.random.default_rng(0).integers(0, 256, (37, 32, 32, 3), np.uint8)


def weights_of(name, folder):
    write_weights(folder, json.loads((FOLDER / f"{name}.json").read_text())["shapes"])
    return str(folder / "model.safetensors")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return weights_of("transformers_resnet", tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="module")
def backbone(weights):
    return load_backbone(weights, resolution=32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameters", "multiply_adds"),
    # DINOv2 does 6.1e9, less most of its last block, of which only the class token is read.
    [("resnet50", 23_508_032, 4.1e9), ("dinov2_small", 22_056_192, 5.7e9)],
)
@pytest.mark.parametrize(("precision", "cosine"), [("float32", 0.9999), ("auto", 0.999)])
def test_real_weights_give_pytorchs_features(
    name, parameters, multiply_adds, precision, cosine, real_data
):
    golden = np.load(real_data / "golden_features.npz")
    backbone = load_backbone(name, precision=precision)
    photos = [Image.open(real_data / "grocery" / path).convert("RGB") for path in golden["path"]]
    found = backbone(np.stack([backbone.preprocessing(photo) for photo in photos]))
    norms = np.linalg.norm(found, axis=1) * np.linalg.norm(golden[name], axis=1)
    assert ((found * golden[name]).sum(1) / norms).min() >= cosine
    assert backbone.parameters == parameters
    assert backbone.flops == pytest.approx(2 * multiply_adds, rel=0.05)


def test_features_depend_on_neither_batch_mates_nor_place(backbone):
    features = backbone(IMAGES)
    assert (features.shape, features.dtype) == ((37, backbone.width), np.float32)
    assert len(np.unique(features, axis=0)) == 37
    np.testing.assert_array_equal(backbone(IMAGES[::-2]), features[::-2])
    np.testing.assert_array_equal(backbone(IMAGES[5:7]), features[5:7])
    np.testing.assert_allclose(backbone(IMAGES[5:6]), features[5:6], rtol=1e-5, atol=1e-5)
    assert backbone(IMAGES[:0]).shape == (0, backbone.width)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transformers_resnet", "transformers_dinov2_swiglu", "timm_xcit"])
def test_half_precision_multiplies_in_float16_and_stays_close(name, tmp_path):
    case = json.loads((FOLDER / f"{name}.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(case["config"]))
    weights = weights_of(name, tmp_path)
    full, half = (load_backbone(weights, resolution=32, precision=p) for p in ("float32", "half"))
    arguments = half._device_variables, IMAGES[:2]
    text = jax.jit(half._forward).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*x(f\d+)>$", text, re.MULTILINE)
    assert products.count("f16") > 5 and products.count("f32") <= 2  # those resize ViT's positions
    expected, found = (
        jit(each._forward)(each._device_variables, IMAGES[:2]) for each in (full, half)
    )
    assert found.dtype == np.float32
    assert 0 < np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def test_an_image_that_overflows_half_gets_float32_features(weights):
    network = load_pretrained(weights)
    network.variables["params"]["stem_conv1"]["kernel"] *= 1e6
    network = dataclasses.replace(network, preprocessing=Preprocessing(32, 32))
    full, half = (NetworkBackbone(network, precision) for precision in ("float32", "half"))
    np.testing.assert_array_equal(half(IMAGES[:1]), full(IMAGES[:1]))


def test_the_first_call_of_a_program_runs_alone(weights):
    backbone, events = load_backbone(weights, resolution=32), []

    def program(variables, images):
        events.append("began")
        time.sleep(0.05)
        events.append("ended")
        return jax.numpy.zeros((len(images), backbone.width))

    backbone._compiled = program
    backbone(np.zeros((3 * backbone.chunk, 32, 32, 3), np.uint8))
    assert events[:2] == ["began", "ended"] and len(events) == 6


def test_a_catalogue_resnet_is_described_without_its_weights():
    shapes = jax.eval_shape(describe("resnet34")[0].init, jax.random.key(0), IMAGES[:1])
    # torchvision gives 21,797,672, with a classifier of 1,000 classes.
    assert sum(x.size for x in jax.tree.leaves(shapes["params"])) == 21_797_672 - 513_000


@pytest.mark.slow
def test_several_devices_agree_with_one_and_need_no_hub_client(backbone, weights, tmp_path):
    script = """
import sys, jax, numpy as np
from ocl_jax.models.backbone import load_backbone
assert not {"huggingface_hub", "safetensors", "torch"} & set(sys.modules)
assert jax.local_device_count() == 2
np.save("features.npy", load_backbone(sys.argv[1], resolution=32)(np.load("images.npy")))
"""
    np.save(tmp_path / "images.npy", IMAGES)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(
        [sys.executable, "-c", script, weights], cwd=tmp_path, env=environment, check=True
    )
    found = np.load(tmp_path / "features.npy")
    np.testing.assert_allclose(found, backbone(IMAGES), rtol=1e-5, atol=1e-5)


def test_the_fingerprint_follows_content_and_preprocessing(backbone, weights, tmp_path):
    copy = shutil.copy(weights, tmp_path / "other.safetensors")
    assert load_backbone(str(copy), resolution=32).fingerprint == backbone.fingerprint
    content = bytearray(copy.read_bytes())
    content[-4] ^= 1
    copy.write_bytes(content)
    others = [
        load_backbone(str(copy), resolution=32),
        load_backbone("pixels"),
        load_backbone("grey_pixels"),
    ]
    for change in ({"resolution": 33}, {"resize": 40}, {"filter": "box"}, {"crop": "whole"}):
        others.append(load_backbone(weights, **{"resolution": 32} | change))
    others.append(load_backbone(weights, resolution=32, precision="half"))
    assert len({other.fingerprint for other in [backbone, *others]}) == 9
    assert backbone.fingerprint[:20] == "8139054d281e6da65327"  # the name of caches that exist


def test_pixels():
    grey = IMAGES[0, :28, :28, 0]
    for name, channels in (("pixels", 3), ("grey_pixels", 1)):
        backbone = load_backbone(name)
        features = backbone(backbone.preprocessing(Image.fromarray(grey).convert("RGB"))[None])
        assert (backbone.width, backbone.parameters) == (784 * channels, 0)
        np.testing.assert_array_equal(features[0], grey.repeat(channels) / np.float32(255))


def test_bad_input(backbone, tmp_path):
    for images in (IMAGES[0], IMAGES / 255, IMAGES[:, :30]):
        with pytest.raises(InputError, match=r"uint8 images of shape \(n, 32, 32, 3\)"):
            backbone(images)
    with pytest.raises(InputError, match="patches of 4 px"):
        load_backbone(weights_of("timm_dinov2_registers", tmp_path), resolution=3)
