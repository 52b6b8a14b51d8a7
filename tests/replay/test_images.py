import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from ocl_jax.evaluation.conformance import check_learner
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.learners.base import Task
from ocl_jax.learners.registry import REPLAY
from ocl_jax.learners.training import augment
from ocl_jax.learners.training.batches import Batch
from tests.replay.learners import OFTEN, make

pytestmark = pytest.mark.slow

LIKE_ER = ("finetune", "er", "ace", "lwf", "rwalk", "er_ring", "cbrs", "infors", "adrep")
TINY = {
    "network": {"kind": "small_resnet", "widths": "4", "blocks": 1},
    "data_kind": "images",
    "resolution": 8,
    "batch_size": 6,
}


def on_noise(learner, samples=27):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(samples, 8, 8, 3), dtype=np.uint8)
    inputs = images if learner.inputs == "images" else images[:, 0, :, 0] / np.float32(255)
    stream = ArrayStream(inputs, rng.integers(7, size=samples))
    learner.start(Task(range(7), inputs.shape[1:], stream))
    return stream


def losses():
    """Batches of 6 leave padding on 8 devices. The other methods' steps are like these."""
    found, small = [], {"batch_size": 6, "stream": "slow", "capacity": 14}
    names = [name for name in REPLAY if name not in LIKE_ER]
    for learner in make("er", **TINY), *(make(n, **small, **OFTEN.get(n, {})) for n in names):
        stream = on_noise(learner)
        for batch in np.split(np.arange(27), [6, 12, 18, 24]):
            learner.observe(stream.read(batch))
            found.append(learner.diagnostics()["loss"])
        found.append(learner.buffer.slots["position"].sum().item())
    return found


def test_eight_devices_give_the_losses_of_one():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=8", "JAX_PLATFORMS": "cpu"}
    child = subprocess.run(
        [sys.executable, "-m", "tests.replay.test_images"],
        cwd=Path(__file__).parents[2],
        env=os.environ | flags,
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    devices, theirs = json.loads(child.stdout)
    assert devices == 8
    np.testing.assert_allclose(
        theirs, losses(), rtol=1e-4 if jax.default_backend() == "cpu" else 0.1
    )


def test_conformance_with_batch_norm_and_augmentation():
    check_learner(make("er", **TINY), samples=40)


@pytest.mark.parametrize("method", [name for name in REPLAY if name not in LIKE_ER])
def test_the_step_takes_images(method):
    learner = make(method, **TINY)
    arguments = learner.step_arguments(on_noise(learner).read(np.arange(6)))
    assert jax.eval_shape(learner.train_step, *arguments)[1]["loss"].shape == ()
    if scoring := learner.policy.scoring:
        state, batch, _, settings = arguments
        compared = Batch.of(batch.inputs, batch.labels, scoring.compared(learner.settings))
        measure = functools.partial(scoring.measure, learner.network)
        assert set(jax.eval_shape(measure, state, batch, compared, settings)) == {*scoring.reports}


def test_training_records_statistics_of_real_rows_and_scoring_uses_them():
    learner = make("er", **TINY)
    stream = on_noise(learner)
    block = stream.read(np.arange(6))
    view = learner.network.view(learner.step_arguments(block)[1], True)
    kernel = np.array(learner.train_state.params["body"]["stem_conv1"]["kernel"])
    layout = ("NHWC", "HWIO", "NHWC")
    stem = jax.lax.conv_general_dilated(view[:6], kernel, (1, 1), "SAME", dimension_numbers=layout)
    learner.observe(block)
    recorded = learner.train_state.stats["stem_bn1"]["mean"]
    np.testing.assert_allclose(recorded, 0.1 * np.mean(stem, (0, 1, 2)), atol=5e-4)
    alone, together = learner.score(block[:1], 0), learner.score(block, 0)
    np.testing.assert_allclose(alone.scores, together.scores[:1], rtol=1e-5)


@pytest.mark.parametrize("rows", [0, 1])
def test_padding_stays_small_in_training(rows):
    """An empty replay batch, or one sample on 1 x 1 maps, has no variance to normalise by."""
    learner = make("er", **TINY | {"resolution": 1})
    params, stats = learner.architecture.first_body(0, (1, 1, 3))
    batch = Batch.of(np.full((rows, 1, 1, 3), 200, np.uint8), np.zeros(rows), 6)
    features, recorded = jax.jit(learner.network.train_features)({"body": params}, stats, batch)
    assert np.abs(features).max() < 10
    assert np.any(recorded["stem_bn1"]["mean"]) == bool(rows)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_bfloat16_step_lowers_for_accelerators(platform):
    learner = make("er", **TINY | {"network": TINY["network"] | {"dtype": "bfloat16"}})
    stream = on_noise(learner, 6)
    arguments = learner.step_arguments(stream.read(np.arange(6)))
    exported = jax.export.export(learner.train_step, platforms=[platform])(*arguments)
    assert "bf16" in exported.mlir_module()
    assert {result.dtype.name for result in exported.out_avals} == {"float32", "bool"}


def test_a_backbone_keeps_a_margin_to_crop_from():
    learner = make("er", backbone="resnet50_ig1b", network={}, data_kind="images")
    assert (learner.inputs, learner.pretrained) == ("images", True)
    assert (learner.preprocessing.resolution, learner.network.preprocessing.resolution) == (
        256,
        224,
    )
    assert make("er", backbone="resnet34", data_kind="images").network.body.blocks == 16
    assert make("er", backbone="grey_pixels", data_kind="images").inputs == "features"


def test_crops_and_flips_are_slices():
    images = np.arange(2 * 6 * 6, dtype=np.float32).reshape(2, 6, 6, 1)
    draws = np.array([[0, 0.99, 0, 0.5, 0, 0, 0], [0.5, 0, 1, 0.5, 0.9, 0, 0]], np.float32)
    resized_crop = jax.jit(augment.resized_crop, static_argnums=2)
    shifted = jax.jit(augment.shifted_crop, static_argnums=2)(images, draws, 4)
    np.testing.assert_array_equal(shifted, [images[0, :4, 2:], images[1, 1:5, :4]])
    np.testing.assert_array_equal(augment.flip(images, draws), [images[0], images[1, :, ::-1]])
    draws[0, 1] = 1
    resized = resized_crop(images, draws, 3, least_area=0.25)
    np.testing.assert_allclose(resized[0], images[0, :3, 3:], atol=1e-4)
    np.testing.assert_allclose(resized_crop(images, draws, 6, 0.25)[1], images[1], atol=1e-4)


if __name__ == "__main__":
    print(json.dumps([jax.device_count(), losses()]))
