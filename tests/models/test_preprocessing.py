import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_pipelines.base.errors import InputError
from ocl_jax.models.preprocessing import Preprocessing


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["bilinear", "bicubic"]))
def test_equals_resizing_and_then_cropping(width, height, filter):
    image = noise(width, height)
    size = [21 * side // min(image.size) for side in image.size]
    left, top = ((side - 16) // 2 for side in size)
    resized = np.asarray(image.resize(size, Image.Resampling[filter.upper()]), int)
    found = Preprocessing(16, 21, filter)(image)
    assert found.dtype == np.uint8
    assert np.abs(found - resized[top : top + 16, left : left + 16]).max() <= 2


def test_whole_keeps_the_edges_that_centre_drops():
    image = Image.new("RGB", (80, 20))
    image.paste("red", (0, 0, 10, 20))
    assert Preprocessing(8, 8, crop="whole")(image)[:, 0, 0].min() > 200
    assert Preprocessing(8, 8)(image).max() == 0


@pytest.mark.parametrize("size", [(1, 2_000_000), (2_000_000, 1)])
def test_a_very_thin_image_is_not_enlarged_whole(size):
    pixels = Preprocessing()(Image.new("RGB", size, (1, 2, 3)))  # that would take 500 GB
    assert pixels.shape == (224, 224, 3)
    assert (pixels == (1, 2, 3)).all()


def test_resize_follows_the_resolution_unless_given():
    own = Preprocessing(224, 256)
    assert own.adjusted(resolution=112, resize=0, filter="", crop="centre").resize == 128
    changed = own.adjusted(resolution=0, resize=300, filter="box", crop="centre")
    assert changed == Preprocessing(224, 300, "box")


def test_a_resize_asks_for_a_crop():
    own = Preprocessing(224, 224, crop="whole")
    assert own.adjusted(resolution=0, resize=0, filter="", crop="auto") == own
    assert own.adjusted(resolution=0, resize=256, filter="", crop="auto") == Preprocessing(224, 256)


@pytest.mark.parametrize(
    "settings", [{"filter": "cubic"}, {"crop": "left"}, {"resolution": -1}, {"resize": 100}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=str(*settings.values())):
        Preprocessing(**settings)
