"""The Flax networks against PyTorch on this machine's CPU. Needs torch and transformers.

    python -m experiments.benchmarks.backbones [--cases=resnet50,dinov2_small,train,live]

Extraction starts from uint8 pixels, and PyTorch gets the best of several batch sizes and memory
layouts. `train` is a step of SGD with momentum on ResNet-18 at 64 px, which is the work of ER.
`live` is one frame at a time through ResNet-50, also against ONNX Runtime (onnx, onnxruntime).
Inputs and PyTorch's weights are random: neither changes the time.
"""

import copy
import functools
import io
import statistics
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
from ocl_jax.models.backbone import load_backbone
from ocl_jax.models.pretrained import load_pretrained

_CASES = flags.DEFINE_list("cases", "resnet50,dinov2_small,train,live", "What to time.")
_ROUNDS = flags.DEFINE_integer("rounds", 7, "Alternating runs; the median is reported.")
_TRAIN_BATCH = flags.DEFINE_integer("train_batch", 128, "Incoming plus replayed images.")
_LIVE_SIDES = flags.DEFINE_list("live_resolutions", "128,224", "Of the `live` case.")

_IMAGES = 16
_FRAMES = 5  # in a row, so that one library's spinning threads do not slow the next
_CLASSES = 100
_LAYOUTS = (torch.contiguous_format, torch.channels_last)
Work = Callable[[], object]


def compare(case: str, images: int, ours: Work, peers: Sequence[Work]) -> None:
    first_call = seconds_of(ours)
    peer = min(peers, key=lambda work: min(seconds_of(work), seconds_of(work)))
    rounds = [(seconds_of(ours), seconds_of(peer)) for _ in range(_ROUNDS.value)]
    our_rate, peer_rate = (images / statistics.median(side) for side in zip(*rounds, strict=True))
    ratios = [theirs / mine for mine, theirs in rounds]
    print(
        f"{case}: {our_rate:.1f} images/s, PyTorch {peer_rate:.1f}; "
        f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}); "
        f"first call {first_call:.1f} s",
        flush=True,
    )


def extraction(name: str) -> None:
    backbone = load_backbone(name)
    images = np.random.default_rng(0).integers(0, 256, (_IMAGES, 224, 224, 3), np.uint8)
    config = {
        "resnet50": transformers.ResNetConfig(),
        "dinov2_small": transformers.Dinov2Config(
            hidden_size=384, num_attention_heads=6, image_size=518
        ),
    }[name]

    def peer(model: Any, layout: torch.memory_format, batch_size: int) -> None:
        with torch.inference_mode():
            for batch in torch.from_numpy(images).permute(0, 3, 1, 2).split(batch_size):
                model((batch.contiguous(memory_format=layout) - 114.0) / 58)

    peers = []
    for layout in _LAYOUTS if name == "resnet50" else _LAYOUTS[:1]:
        model = transformers.AutoModel.from_config(config).eval().to(memory_format=layout)
        peers += [functools.partial(peer, model, layout, size) for size in (2, 8)]
    compare(name, _IMAGES, lambda: backbone(images), peers)


def onnx_session(model: Any, example: torch.Tensor) -> Any:
    import onnxruntime

    file: Any = io.BytesIO()
    torch.onnx.export(model, (example,), file, input_names=["pixels"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cpu_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls only
    return onnxruntime.InferenceSession(file.getvalue(), options)


def live(side: int) -> None:
    backbone = load_backbone("resnet50", resolution=side)
    frame = np.random.default_rng(0).integers(0, 256, (1, side, side, 3), np.uint8)
    pixels = torch.from_numpy(backbone.preprocessing.normalise(frame)).permute(0, 3, 1, 2)
    model: Any = transformers.ResNetModel(transformers.ResNetConfig()).eval()
    planes = pixels.contiguous()
    session = onnx_session(model, planes)
    channels_last = copy.deepcopy(model).to(memory_format=torch.channels_last)
    works = {
        "ocl-jax": lambda: backbone(frame),
        "PyTorch": lambda: model(planes),
        "PyTorch, channels last": lambda: channels_last(pixels),
        "ONNX Runtime": lambda: session.run(None, {"pixels": planes.numpy()}),
    }
    times: dict[str, list[float]] = {name: [] for name in works}
    with torch.inference_mode():
        for _round in range(_ROUNDS.value):
            for name, work in works.items():
                times[name].append(statistics.median(seconds_of(work) for _ in range(_FRAMES)))
    for name, each in times.items():
        ratios = np.divide(each, times["ocl-jax"])
        print(
            f"one frame at {side} px, {name}: {1000 * np.median(each):.1f} ms "
            f"({1000 * min(each):.1f} to {1000 * max(each):.1f}); ratio {np.median(ratios):.2f}",
            flush=True,
        )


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
    ours = flax_step(images, labels)
    for layout in _LAYOUTS:
        compare(f"train, {layout}", batch_size, ours, [torch_step(images, labels, layout)])


def main(_: Sequence[str]) -> None:
    for case in _CASES.value:
        if case == "train":
            training(_TRAIN_BATCH.value)
        elif case == "live":
            for side in _LIVE_SIDES.value:
                live(int(side))
        else:
            extraction(case)


if __name__ == "__main__":
    app.run(main)
