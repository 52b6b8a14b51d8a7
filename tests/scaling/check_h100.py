"""Compile the accelerator's programs for an H100, with no card. `make check-gpu` runs this.

It is XLA's whole GPU pipeline, so it finds what lowering cannot: a program that does not compile,
a hidden sort, large temporaries. Nothing is run, so it cannot show a wrong result or a slow one.
"""

import dataclasses
import functools
import importlib.util
import math
import os
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from jax import ShapeDtypeStruct as Shape
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ocl_jax import Hybrid, Task
from ocl_jax.distributed.accelerator import set_determinism
from ocl_jax.evaluation.streams import ArrayStream
from ocl_jax.features.adaptation.settings import AdaptationSettings
from ocl_jax.features.adaptation.training import Training
from ocl_jax.learners.knn import device_pipeline
from ocl_jax.learners.knn.hybrid import decision
from ocl_jax.learners.training import Batch, devices
from ocl_jax.memory.indexes import exact, exact_steps, maxima
from ocl_jax.models.backbone import NetworkBackbone
from ocl_jax.models.preprocessing import Preprocessing
from ocl_jax.models.pretrained import Pretrained
from ocl_jax.models.resnet import ResNet50
from ocl_jax.models.vit import ViT
from tests.replay.learners import make

LARGEST_SORT = 2**25  # values
NETWORKS = {"resnet50": ResNet50(), "dinov2_small": ViT(384, 12, 6, 1536, patch=14, grid=37)}
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module", autouse=True)
def card():
    """The card, with the flags of a default run."""
    (tools,) = importlib.util.find_spec("nvidia.cuda_nvcc").submodule_search_locations
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={tools}"
    set_determinism(True)
    assert "deterministic" in os.environ["XLA_FLAGS"] and jax.default_backend() == "cpu"
    description = Path(__file__).with_name("h100.textproto").read_text()
    topology = topologies.get_topology_desc("", "cuda", target_config=description, topology="1x1x1")
    return topology.devices[0]


@pytest.fixture
def check(card, monkeypatch):
    """Compile a jitted function for the card. Of its arrays, only the shapes are taken."""

    def on_card(leaf, mesh):
        if not isinstance(leaf, Shape | np.ndarray | np.generic | jax.Array):
            return leaf
        return Shape(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, PartitionSpec()))

    def compile_and_check(function, *arguments, most_gb):
        mesh = arguments[-1] if isinstance(arguments[-1], Mesh) else Mesh([card], ("rows",))
        monkeypatch.setattr(devices, "_sharding", lambda *x: NamedSharding(mesh, PartitionSpec(*x)))
        compiled = function.lower(*jax.tree.map(lambda x: on_card(x, mesh), arguments)).compile()
        sorted_shapes = re.findall(r"= \(?\w+\[([\d,]+)\].* sort\(", compiled.as_text())
        sort = max((math.prod(map(int, each.split(","))) for each in sorted_shapes), default=0)
        gb = compiled.memory_analysis().temp_size_in_bytes / 1e9
        print(f"largest sort {sort:,}, temporaries {gb:.2f} GB")
        assert sort <= LARGEST_SORT and gb <= most_gb
        return compiled.as_text()

    return compile_and_check


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.mark.parametrize(
    ("samples", "dim", "metric", "queries", "k", "most_gb"),
    [
        (150 * 2**18, 256, "cosine", 8192, 16, 3),  # all of CLOC, with near-future queries
        (150 * 2**18, 256, "cosine", 256, 512, 1),  # the trials of k=auto
        (2**18, 256, "cosine", 4096, 64, 0.5),
        (2**18, 256, "cosine", 1024, 512, 0.5),
        (2**20, 2048, "cosine", 4096, 16, 0.5),
        (2**20, 8, "euclidean", 4096, 16, 1.5),
    ],
)
def test_the_search(samples, dim, metric, queries, k, most_gb, card, check, monkeypatch):
    monkeypatch.setattr(maxima, "fused_is_sound", lambda: True)  # which would run the kernel
    plan, mesh = exact.plan_for(card, dim, metric), Mesh([card], (exact_steps.AXIS,))
    groups = (samples // plan.group, plan.group)
    stored = exact_steps.Stored(Shape((*groups, dim), "f2"), Shape(groups, bool))
    new = Shape((4096, dim), "f2"), Shape((4096,), bool), Shape((2,), "i4")
    check(exact_steps.write, stored, *new, mesh, most_gb=0.1)
    asked = Shape((queries, dim), "f4"), Shape((queries,), "i4")
    text = check(exact_steps.search, stored, *asked, k, plan, mesh, most_gb=most_gb)
    assert ("mosaic_gpu" in text) == (dim == 256)


@pytest.mark.parametrize("scale", [True, False])
def test_the_feeder(scale, check):
    parts = np.zeros((2, 4096, 256), "f4"), np.zeros((3, 256)), np.zeros(3, "i4")
    words, layout = device_pipeline._pack(*parts)
    prepare = jax.jit(functools.partial(device_pipeline._prepare, layout=layout, scale=scale))
    with jax.enable_x64():
        ready = prepare.eval_shape(words, None)
        for sums in (None, ready.sums):
            check(prepare, words, sums, most_gb=0.2)
    check(device_pipeline._pack_on_device, ready.vectors, ready.stored, ready.sums, most_gb=0.1)


def test_hybrids_ranker(check, monkeypatch):
    """A Hybrid on the CPU shows which programs it asks for, before its hand-over and after."""
    plan = dataclasses.replace(exact.CPU_PLAN, lengths=(512,), on_accelerator=True)
    monkeypatch.setattr(exact, "plan_for", lambda *_: plan)
    compiled, calls = decision.compiled, {}

    def recorded(*arguments):
        calls[jax.tree.structure(arguments)] = arguments
        return compiled(*arguments)

    monkeypatch.setattr(decision, "compiled", recorded)
    features, labels = RNG.normal(size=(4700, 256)).astype("f4"), RNG.integers(100, size=4700)
    hybrid = Hybrid(memory="exact")
    for start, stop in ((0, 200), (200, 4650)):
        hybrid.learn(features[start:stop], labels[start:stop])
        hybrid.predict_then_learn(features[stop : stop + 50], labels[stop : stop + 50])
    assert len(calls) >= 2
    with jax.default_matmul_precision("highest"):
        for arguments in calls.values():
            check(compiled, *arguments, most_gb=0.5)


def backbone_of(name, precision):
    shapes = jax.eval_shape(NETWORKS[name].init, jax.random.key(0), np.zeros((1, 224, 224, 3)))
    zeros = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
    return NetworkBackbone(Pretrained(NETWORKS[name], zeros, Preprocessing(224, 256)), precision)


@pytest.mark.parametrize("precision", ["half", "bfloat16", "float32"])
@pytest.mark.parametrize("name", NETWORKS)
def test_extraction(name, precision, check, as_on_a_gpu):
    backbone = backbone_of(name, precision)
    images = Shape((backbone.chunk, 224, 224, 3), "u1")
    check(jax.jit(backbone._forward), backbone._device_variables, images, most_gb=1.5)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_step_of_an_adapter(name, check, as_on_a_gpu):
    backbone, codes = backbone_of(name, "half"), np.arange(32)
    training = Training(backbone, codes.astype("u8"), codes, AdaptationSettings(), 0)
    batch = Batch.of(np.zeros((32, 224, 224, 3), np.uint8), codes, 32, RNG)
    arguments = training._blank_state(), backbone.network.variables, batch, training._rates(0)
    check(jax.jit(training._step.__wrapped__), *arguments, most_gb=2)


def test_the_step_of_replay(check, as_on_a_gpu):
    learner = make("er", data_kind="images", network={"pretrained": False}, batch_size=128)
    side = learner.preprocessing.resolution
    stream = ArrayStream(np.zeros((128, side, side, 3), np.uint8), np.arange(128))
    learner.start(Task(range(128), (side, side, 3), stream))
    arguments = learner.step_arguments(stream.read(np.arange(128)))
    check(jax.jit(learner.train_step.__wrapped__), *arguments, most_gb=15)
