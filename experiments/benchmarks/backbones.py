"""The Flax networks against PyTorch on this machine's CPU. Needs torch and transformers.

    python -m experiments.benchmarks.backbones [--cases=dinov2_small,train,live]

Extraction starts from uint8 pixels, in the default precision and in float32. PyTorch gets the best
of several batch sizes and memory layouts, and also autocast where the CPU has bfloat16.
`train` is a step of SGD with momentum on ResNet-18 at 64 px, which is the work of ER.
`live` is a default classifier on one frame at a time, against the bare network in PyTorch and ONNX
Runtime (onnx, onnxruntime). Inputs and the peers' weights are random: neither changes the time.
"""

import functools
import io
import itertools
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax
import torch
import transformers
from absl import app, flags
from joblib import cpu_count

from experiments.benchmarks.timing import seconds_of
from ocl_jax import Classifier
from ocl_jax.models.backbone import load_backbone
from ocl_jax.models.pretrained import load_pretrained
from ocl_jax.models.products import cpu_has_bfloat16

_CASES = flags.DEFINE_list("cases", "resnet50,dinov2_small,siglip_base,train,live", "What to time.")
_ROUNDS = flags.DEFINE_integer("rounds", 7, "Alternating runs; the median is reported.")
_TRAIN_BATCH = flags.DEFINE_integer("train_batch", 128, "Incoming plus replayed images.")
_LIVE_BACKBONE = flags.DEFINE_string("live_backbone", "dinov2_small", "Of the `live` case.")
_LIVE_SIDE = flags.DEFINE_integer("live_resolution", 224, "Of the `live` case.")

_IMAGES = 32
_FRAMES = 5  # in a row, so that one library's spinning threads do not slow the next
_CLASSES = 100
_LAYOUTS = (torch.contiguous_format, torch.channels_last)
Work = Callable[[], object]


def race(case: str, images: int, sides: dict[str, Work]) -> None:
    """Time the sides in turns, and print each one's rate beside the first one's."""
    rounds = [[seconds_of(work) for work in sides.values()] for _ in range(1 + _ROUNDS.value)]
    seconds = np.array(rounds[1:])
    for name, column in zip(sides, seconds.T, strict=True):
        ratios = column / seconds[:, 0]
        print(
            f"{case}, {name}: {images / np.median(column):.1f} images/s; the first is "
            f"{np.median(ratios):.2f}x this ({ratios.min():.2f} to {ratios.max():.2f})",
            flush=True,
        )


def fastest(works: Sequence[Work]) -> Work:
    return min(works, key=lambda work: min(seconds_of(work), seconds_of(work)))


def torch_model(name: str) -> Any:
    config = {
        "resnet50": transformers.ResNetConfig(),
        "dinov2_small": transformers.Dinov2Config(
            hidden_size=384, num_attention_heads=6, image_size=518
        ),
        "siglip_base": transformers.SiglipVisionConfig(),
    }[name]
    return transformers.AutoModel.from_config(config).eval()


def torch_works(name: str, images: np.ndarray, sizes: Sequence[int], autocast: bool) -> list[Work]:
    """Return PyTorch's ways to extract the features of uint8 `images`, in batches of `sizes`."""

    def work(model: Any, layout: torch.memory_format, size: int) -> None:
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            for batch in torch.from_numpy(images).permute(0, 3, 1, 2).split(size):
                model((batch.contiguous(memory_format=layout) - 114.0) / 58)

    layouts = _LAYOUTS if name == "resnet50" else _LAYOUTS[:1]
    models = {layout: torch_model(name).to(memory_format=layout) for layout in layouts}
    ways = itertools.product(layouts, sizes)
    return [functools.partial(work, models[layout], layout, size) for layout, size in ways]


def extraction(name: str) -> None:
    images = np.random.default_rng(0).integers(0, 256, (_IMAGES, 224, 224, 3), np.uint8)
    backbones = (load_backbone(name, precision=each) for each in ("auto", "float32"))
    sides: dict[str, Work] = {each.precision: functools.partial(each, images) for each in backbones}
    sides["PyTorch"] = fastest(torch_works(name, images, (2, 8), autocast=False))
    if cpu_has_bfloat16():
        sides["PyTorch, autocast"] = fastest(torch_works(name, images, (2, 8), autocast=True))
    race(name, _IMAGES, sides)


def onnx_session(model: Any, example: torch.Tensor) -> Any:
    import onnxruntime

    file: Any = io.BytesIO()
    torch.onnx.export(model, (example,), file, input_names=["pixels"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cpu_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls only
    return onnxruntime.InferenceSession(file.getvalue(), options)


def live(name: str, side: int) -> None:
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 256, (100 + _FRAMES, 480, 640, 3), np.uint8)
    pixels = rng.integers(0, 256, (_FRAMES, side, side, 3), np.uint8)
    planes = np.zeros((_FRAMES, 1, 3, side, side), np.float32)
    session = onnx_session(torch_model(name), torch.from_numpy(planes[0]))
    with tempfile.TemporaryDirectory() as folder:
        classifier = Classifier.create(folder, name, side)
        classifier.learn(list(frames[_FRAMES:]), np.arange(100) % 10)
        sides = {
            "Classifier.predict": lambda: [classifier.predict(each) for each in frames[:_FRAMES]],
            "PyTorch": fastest(torch_works(name, pixels, (1,), autocast=False)),
            "ONNX Runtime": lambda: [session.run(None, {"pixels": each}) for each in planes],
        }
        race(f"one frame, {name} at {side} px", _FRAMES, sides)


def flax_step(images: np.ndarray, labels: np.ndarray) -> Work:
    network = load_pretrained("resnet18")
    optimiser = optax.chain(optax.add_decayed_weights(1e-4), optax.sgd(0.005, momentum=0.9))
    params = network.variables["params"], np.zeros((network.module.width, _CLASSES), np.float32)
    state = jax.device_put((params, network.variables["batch_stats"], optimiser.init(params)))

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state: Any, images: jax.Array, labels: jax.Array) -> Any:
        params, batch_stats, momentum = state

        def loss(params: Any) -> tuple[jax.Array, Any]:
            variables = {"params": params[0], "batch_stats": batch_stats}
            features, changed = network.module.apply(variables, images, True, mutable="batch_stats")
            losses = optax.softmax_cross_entropy_with_integer_labels(features @ params[1], labels)
            return losses.mean(), changed["batch_stats"]

        gradients, batch_stats = jax.grad(loss, has_aux=True)(params)
        updates, momentum = optimiser.update(gradients, momentum, params)
        return optax.apply_updates(params, updates), batch_stats, momentum

    def work() -> None:
        nonlocal state
        state = jax.block_until_ready(step(state, images, labels))

    return work


def torch_step(images: np.ndarray, labels: np.ndarray, layout: torch.memory_format) -> Work:
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
    )
    config.num_labels = _CLASSES
    model: Any = transformers.ResNetForImageClassification(config)
    model.train().to(memory_format=layout)
    optimiser = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9, weight_decay=1e-4)
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous(memory_format=layout)

    def work() -> None:
        optimiser.zero_grad()
        model(inputs, labels=torch.from_numpy(labels)).loss.backward()
        optimiser.step()

    return work


def training(batch_size: int) -> None:
    rng = np.random.default_rng(0)
    images = rng.standard_normal((batch_size, 64, 64, 3), np.float32)
    labels = rng.integers(_CLASSES, size=batch_size)
    peers = {f"PyTorch, {layout}": torch_step(images, labels, layout) for layout in _LAYOUTS}
    race("train", batch_size, {"ocl-jax": flax_step(images, labels)} | peers)


def main(_: Sequence[str]) -> None:
    for case in _CASES.value:
        if case == "train":
            training(_TRAIN_BATCH.value)
        elif case == "live":
            live(_LIVE_BACKBONE.value, _LIVE_SIDE.value)
        else:
            extraction(case)


if __name__ == "__main__":
    app.run(main)
