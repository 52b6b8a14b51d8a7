"""From a picture of any size to the square that a network takes."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from data_pipelines.base.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

# In the order of Pillow's codes, so that the networks need no Pillow until a picture comes.
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
CROPS = ("centre", "whole")


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Scale the short side to `resize` and keep the central square, or squeeze the whole picture.

    The network's input is (pixels / 255 - mean) / std, which `normalise` computes on the device.
    """

    resolution: int = 224
    resize: int = 256
    filter: str = "bicubic"
    crop: str = "centre"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        if self.filter not in FILTERS:
            raise InputError(f"Unknown filter {self.filter!r}. Use one of: {', '.join(FILTERS)}.")
        if self.crop not in CROPS:
            raise InputError(f"Unknown crop {self.crop!r}. Use one of: {', '.join(CROPS)}.")
        if self.resolution < 1:
            raise InputError(f"The resolution is {self.resolution}. Give a positive number.")
        if self.resize < self.resolution:
            raise InputError(
                f"Cannot crop {self.resolution} px from an image resized to {self.resize} px. "
                "Raise the resize or lower the resolution."
            )

    def adjusted(
        self,
        *,
        resolution: int = 0,
        resize: int = 0,
        filter: str = "",
        crop: str = "auto",
        normalise: bool = True,
    ) -> "Preprocessing":
        """Return these settings with a user's changes; the defaults change nothing.

        Only a crop has a use for a `resize`, so giving one asks for the centre.
        """
        resolution = resolution or self.resolution
        if crop in ("", "auto"):
            crop = "centre" if resize else self.crop
        if crop == "whole":
            resize = resolution
        return dataclasses.replace(
            self,
            resolution=resolution,
            resize=resize or round(self.resize * resolution / self.resolution),
            filter=filter or self.filter,
            crop=crop,
            mean=self.mean if normalise else (0.0,) * 3,
            std=self.std if normalise else (1.0,) * 3,
        )

    def settings(self) -> dict[str, Any]:
        """Return the arguments of `adjusted` that give these settings."""
        given = {key: getattr(self, key) for key in ("resolution", "resize", "filter", "crop")}
        return given | {"normalise": (set(self.mean), set(self.std)) != ({0}, {1})}

    def __call__(self, image: "Image.Image") -> np.ndarray:
        """Return uint8 (resolution, resolution, 3) for an RGB picture."""
        box = None
        if self.crop == "centre":
            left, right = self._central_span(image.width, min(image.size))
            top, bottom = self._central_span(image.height, min(image.size))
            box = (left, top, right, bottom)
        # Resampling only the kept box is quicker, and never enlarges all of a very thin picture.
        return np.asarray(image.resize((self.resolution,) * 2, FILTERS.index(self.filter), box))

    def normalise(self, pixels: Any) -> Any:
        """Return the network's float32 input for NumPy or JAX pixels in 0..255, channels last."""
        scale = 1 / (255 * np.array(self.std, np.float32))
        return (pixels.astype(np.float32) - 255 * np.array(self.mean, np.float32)) * scale

    def _central_span(self, side: int, short_side: int) -> tuple[float, float]:
        """The interval of the source that a resize and then a crop would keep.

        An odd margin rounds down, as in transformers. torchvision's crop can lie one pixel further.
        """
        resized = self.resize * side // short_side
        start = (resized - self.resolution) // 2
        return start * side / resized, (start + self.resolution) * side / resized
