"""JPEG files to ResNet-50 features, and the backbone alone, each beside PyTorch if it is there.

    python -m experiments.benchmarks.photos

The photos are synthetic, 500 by 375 pixels and about 59 KB, and the weights are random. Both
sides use half precision on an accelerator and float32 on a CPU. Compiling is not timed; starting
the loaders' workers is, and so is our hashing and caching, which the peer does not do.
"""

import dataclasses
import importlib.util
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from joblib import cpu_count
from PIL import Image

from data_pipelines.io.images import ImageFiles
from experiments.benchmarks.timing import seconds_of
from ocl_jax.distributed import accelerator
from ocl_jax.features.extraction import Extractor
from ocl_jax.models.backbone import NetworkBackbone
from ocl_jax.models.pretrained import Pretrained, describe

_SIDE, _RESIZE = 224, 235
Work = Callable[[], object]


def print_photo_rates(photos: int = 0) -> None:
    """Print both comparisons, on this many `photos`: by default 40,000, or 256 on a CPU."""
    on_cpu = jax.default_backend() == "cpu"
    photos, calls = photos or (256 if on_cpu else 40_000), 32 if on_cpu else 100
    backbone, peer = random_resnet50("float32" if on_cpu else "half"), Peer.find(on_cpu)
    pixels = np.random.default_rng(0).integers(0, 256, (backbone.chunk, _SIDE, _SIDE, 3), np.uint8)
    on_device = jax.device_put(pixels, backbone.by_image)
    assert np.isfinite(backbone.on_device(on_device)).all()  # or float32 would be timed too

    def ours() -> None:
        jax.block_until_ready([backbone.on_device(on_device) for _ in range(calls)])

    theirs = peer.on_device(pixels, calls) if peer else None
    _compare(
        f"ResNet-50 in {backbone.precision}, images on the device",
        calls * len(pixels),
        ours,
        theirs,
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = write_photos(Path(folder), photos)
        extractor = Extractor(ImageFiles(paths), backbone, folder)
        _compare(
            f"{photos:,} JPEG files to features, {cpu_count()} cores",
            photos,
            lambda: extractor.embed(np.arange(photos)),
            peer.from_files(paths) if peer else None,
        )


def random_resnet50(precision: str) -> NetworkBackbone:
    """Return the backbone with no download. Small weights keep its sums within half's range."""
    module, preprocessing = describe("resnet50")
    variables = jax.jit(module.init)(jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    variables = jax.device_get(variables)
    variables["params"] = jax.tree.map(lambda x: np.float32(0.8) * x, variables["params"])
    return NetworkBackbone(Pretrained(module, variables, preprocessing), precision)


def write_photos(folder: Path, count: int) -> list[str]:
    """Write `count` files to `folder`: a few pictures, told apart by bytes after their end."""
    rng, pictures = np.random.default_rng(0), []
    for _ in range(16):
        shapes = Image.fromarray(rng.integers(0, 256, (15, 20, 3), np.uint8)).resize((500, 375))
        grainy = (np.asarray(shapes) + rng.normal(0, 10, (375, 500, 1))).clip(0, 255)
        Image.fromarray(grainy.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=80)
        pictures.append(file.getvalue())
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(pictures[number % len(pictures)] + path.name.encode())
    return list(map(str, paths))


@dataclasses.dataclass
class Peer:
    """ResNet-50 in PyTorch, channels last, as its users would run it."""

    torch: Any
    model: Any
    device: str

    @classmethod
    def find(cls, on_cpu: bool) -> "Peer | None":
        """Return timm's network or else transformers', or None if PyTorch cannot run here."""
        has = importlib.util.find_spec
        if not has("torch") or not (has("timm") or has("transformers")):
            return None
        import torch

        if not on_cpu and not torch.cuda.is_available():
            return None
        if has("timm"):
            import timm

            model = timm.create_model("resnet50", num_classes=0)
        else:
            import transformers

            model = transformers.ResNetModel(transformers.ResNetConfig())
        torch.backends.cudnn.benchmark = True
        device, dtype = ("cpu", torch.float32) if on_cpu else ("cuda", torch.float16)
        return cls(torch, model.eval().to(device, dtype, memory_format=torch.channels_last), device)

    def features(self, pixels: Any) -> Any:
        """Return the features of a uint8 tensor (n, side, side, 3), on the device."""
        with self.torch.inference_mode():
            x = pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
            output = self.model((x.to(next(self.model.parameters()).dtype) - 114) / 58)
            return getattr(output, "pooler_output", output)

    def on_device(self, pixels: np.ndarray, calls: int) -> Work:
        """Return the work of so many `calls` on `pixels`, warmed up."""
        batch = self.torch.from_numpy(pixels).to(self.device)
        self.features(batch).cpu()
        return lambda: [self.features(batch) for _ in range(calls)][-1].cpu()

    def from_files(self, paths: list[str]) -> Work:
        """Return the work of a `DataLoader` over `paths`, warmed up."""
        on_card = self.device == "cuda"
        size, workers = 128 if on_card else 8, max(cpu_count() - 1, 1)
        # Its workers are forked, as is PyTorch's way. JAX warns of that, but they never use JAX.
        loader = self.torch.utils.data.DataLoader(
            _Photos(paths), size, num_workers=workers, pin_memory=on_card
        )
        for count in (size, len(paths) % size or size):
            self.features(self.torch.zeros((count, _SIDE, _SIDE, 3), dtype=self.torch.uint8)).cpu()
        return lambda: self.torch.cat([self.features(batch) for batch in loader]).cpu()


@dataclasses.dataclass
class _Photos:
    """Decodes as torchvision's Resize and CenterCrop do."""

    paths: list[str]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> np.ndarray:
        image = Image.open(self.paths[row]).convert("RGB")
        width, height = (_RESIZE * side // min(image.size) for side in image.size)
        left, top = (width - _SIDE) // 2, (height - _SIDE) // 2
        resized = image.resize((width, height), Image.Resampling.BICUBIC)
        return np.array(resized.crop((left, top, left + _SIDE, top + _SIDE)))


def _compare(title: str, images: int, ours: Work, theirs: Work | None) -> None:
    def rate(work: Work) -> float:
        return images / seconds_of(work)

    our_rate = rate(ours)
    peer = "no PyTorch here"
    if theirs:
        their_rate = rate(theirs)
        peer = f"PyTorch {their_rate:,.0f}; ratio {our_rate / their_rate:.2f}"
    print(f"{title}: {our_rate:,.0f} images/s; {peer}", flush=True)


if __name__ == "__main__":
    accelerator.set_determinism(True)
    print_photo_rates()
