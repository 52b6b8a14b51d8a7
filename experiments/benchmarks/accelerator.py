"""What this machine's devices can do, beside PyTorch where it is installed.

    python -m experiments.benchmarks.accelerator            on a GPU or TPU
    python -m experiments.benchmarks.accelerator --small    sizes that a CPU can take

Vectors and photos are synthetic, and weights random, except that `repeat` runs `--backbone` on the
digits. The memory's log takes 532 bytes of RAM a sample. `--parts=memory` needs only JAX, Flax,
optax, Orbax and NumPy.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
from absl import app, flags

from experiments.benchmarks import device_memory
from ocl_jax.distributed.accelerator import set_determinism

_PARTS = flags.DEFINE_list("parts", ["run", "repeat", "memory", "photos", "er"], "What to measure.")
_SMALL = flags.DEFINE_bool("small", False, "Use sizes that a CPU can take.")
_SIZES = flags.DEFINE_list("sizes", None, "Samples stored; by default 1M, 10M and 39M.")
_BACKBONE = flags.DEFINE_string("backbone", "resnet18", "For `repeat`: a name or a weights file.")
_COMMAND = [sys.executable, "-m", "ocl_jax.cli.main"]


def launch(arguments: str, workdir: Path) -> subprocess.Popen[bytes]:
    places = [f"--workdir={workdir}", f"--cache_dir={workdir}-cache"]
    with Path(f"{workdir}.log").open("w") as log:
        return subprocess.Popen(
            [*_COMMAND, "run", *arguments.split(), *places], stdout=log, stderr=log
        )


def run_to_end(arguments: str, workdir: Path) -> None:
    if launch(arguments, workdir).wait():
        raise SystemExit(Path(f"{workdir}.log").read_text())


def whole_run(folder: Path) -> None:
    data = "synthetic:10000:200" if _SMALL.value else "synthetic"
    run_to_end(f"--data={data} --memory=exact", folder / "synthetic")
    summary = json.loads((folder / "synthetic/summary.json").read_text())
    print(
        f"run --data={data}: {summary['seconds']:.1f} s in the learner for {summary['samples']:,} "
        f"samples, {summary['learner']['search']} search"
    )


def repeat(folder: Path) -> None:
    """Two launches with one seed and a cache each, of which the second is killed and resumed."""
    common = f"--data=digits --backbone={_BACKBONE.value} --resolution=32"
    common += f" --config.checkpoint.every_seconds=0 --limit={320 if _SMALL.value else 0}"
    for method in ("acm", "er"):
        arguments = f"{common} --method={method} --config.network.pretrained=false"
        whole, broken = folder / f"{method}-whole", folder / f"{method}-broken"
        run_to_end(arguments, whole)
        process = launch(arguments, broken)
        while process.poll() is None and not any(broken.glob("checkpoints/ocl-00000[3-9]")):
            time.sleep(0.002)
        process.kill()
        state = "killed and resumed" if process.wait() else "finished before it could be killed"
        run_to_end(arguments, broken)
        exports = (
            subprocess.check_output([*_COMMAND, "export", f"--workdir={each}"]).splitlines()
            for each in (whole, broken)
        )
        differ = [first != second for first, second in zip(*exports, strict=True)][1:]
        print(f"{method} twice, one {state}: {sum(differ)} of {len(differ):,} rows differ")


def memory(folder: Path) -> None:
    usual = [131_072] if _SMALL.value else [1_000_000, 10_000_000, 39_000_000]
    device_memory.print_memory_rates(sorted(map(int, _SIZES.value or usual)))


def photos(folder: Path) -> None:
    from experiments.benchmarks.photos import print_photo_rates

    print_photo_rates(32 if _SMALL.value else 0)


def er(folder: Path) -> None:
    from experiments.benchmarks.er_step import er_steps_a_second

    side, batch, steps = (64, 8, 2) if _SMALL.value else (224, 128, 10)
    rate = er_steps_a_second("resnet50", side, batch, steps)
    line = f"ER on ResNet-50 at {side} px, {batch} + {batch} images: {rate:.2f} steps/s"
    if importlib.util.find_spec("torch"):
        peer = torch_steps_a_second(side, 2 * batch, steps)
        line += f", {rate / peer:.2f}x PyTorch's bare step, {peer:.2f}"
    print(line)


def torch_steps_a_second(side: int, batch: int, steps: int) -> float:
    """Channels last, and bfloat16 on a card. The images are already there."""
    import torch

    if importlib.util.find_spec("timm"):
        model = importlib.import_module("timm").create_model("resnet50")
    else:
        from transformers import ResNetConfig, ResNetForImageClassification

        model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device, memory_format=torch.channels_last).train()
    sgd = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9, weight_decay=1e-4)
    images = torch.randn(batch, 3, side, side).to(device, memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,), device=device)

    def train() -> None:
        for _ in range(steps):
            sgd.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                output = model(images)
                loss = torch.nn.functional.cross_entropy(getattr(output, "logits", output), labels)
            loss.backward()
            sgd.step()
        loss.item()

    return steps / device_memory.seconds_a_call(train, 1)


def main(_: list[str]) -> None:
    parts = {"run": whole_run, "repeat": repeat, "memory": memory, "photos": photos, "er": er}
    if unknown := set(_PARTS.value) - set(parts):
        raise app.UsageError(f"Unknown part {unknown.pop()!r}. Choose from: {', '.join(parts)}.")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # others share the card
    set_determinism(True)
    with tempfile.TemporaryDirectory() as folder:
        for name in parts:  # launches first, since a TPU serves one process at a time
            if name in _PARTS.value:
                parts[name](Path(folder))
    print(f"On {jax.device_count()} x {jax.devices()[0].device_kind}, with JAX {jax.__version__}.")


if __name__ == "__main__":
    app.run(main)
