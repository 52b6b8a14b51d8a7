import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from data_pipelines.base.errors import BrokenImageError
from data_pipelines.base.rules import Rendering
from data_pipelines.io.images import ImageFiles, decode
from data_pipelines.io.rendering import to_rgb
from tests.data.sample import picture, put


def encoded(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_rotation_matches_pillows_and_happens_once(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = picture(0, format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert np.array_equal(decode(data), expected)
    assert np.array_equal(to_rgb(decode(data), Rendering()), expected)


def _palette():
    image = Image.new("P", (4, 4), 1)
    image.putpixel((3, 3), 0)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", quality=100), (255, 0, 0)),
        (encoded(Image.new("L", (4, 4), 77), "PNG"), (77, 77, 77)),
        (encoded(Image.new("I;16", (4, 4), 77 * 257), "PNG"), (77, 77, 77)),
        (encoded(Image.new("F", (4, 4), 0.2), "TIFF"), (51, 51, 51)),
        (encoded(_palette(), "GIF"), (200, 100, 50)),
        (encoded(_palette(), "PNG", transparency=1), (255, 255, 255)),
        (encoded(Image.new("RGBA", (4, 4), (0, 0, 0, 51)), "PNG"), (204, 204, 204)),
        (encoded(Image.new("LA", (4, 4), (0, 51)), "PNG"), (204, 204, 204)),
    ],
    ids=["cmyk", "grey", "16-bit", "float", "palette", "clear palette", "alpha", "grey alpha"],
)
def test_every_mode_gives_the_colour_that_a_viewer_shows(data, colour):
    assert decode(data).getpixel((0, 0)) == colour


@pytest.mark.parametrize(
    ("name", "reference", "most_error"),
    [
        ("video-001-16bit.tiff", "video-001.png", 1),
        ("video-001-gray-16bit.tiff", "video-001-gray.tiff", 1),
        ("video-001.progressive.jpeg", "video-001.png", 3),
        ("video-001.cmyk.jpeg", "video-001.png", 40),  # made for a press; inverted, it is 146
        ("video-001.gif", "video-001.png", 8),
        ("video-001.lossy.webp", "video-001.png", 8),
        ("Landscape_6.jpg", "Landscape_1.jpg", 8),
    ],
)
def test_awkward_photos_match_their_reference(name, reference, most_error, real_data):
    images = ImageFiles([name, reference], real_data / "awkward")
    assert (
        np.abs(np.asarray(images.open(0), float) - np.asarray(images.open(1))).mean() < most_error
    )


@pytest.mark.parametrize(("short_side", "height"), [(None, 800), (201, 800), (200, 400), (40, 100)])
def test_a_large_jpeg_keeps_twice_the_short_side(short_side, height):
    assert decode(encoded(Image.new("RGB", (1600, 800)), "JPEG"), short_side).height == height


@pytest.mark.parametrize(("kind", "offset"), [("u2", 7460), ("u2", 0), ("i4", -1000), ("f4", 3e4)])
def test_narrow_range_in_sixteen_bits(kind, offset):
    grey = np.arange(64 * 64).reshape(64, 64) % 86
    deep = (grey + offset).astype(kind)
    deep[0, 1] = 65535  # a stuck pixel
    data = encoded(Image.fromarray(deep), "TIFF")
    for levels, gain in (("each", 3), (f"{offset},{offset + 255}", 1)):
        decoded = np.asarray(decode(data, rendering=Rendering(levels)))[1:, :, 0]
        assert np.array_equal(decoded, gain * grey[1:])
    with pytest.raises(BrokenImageError, match="--levels=BLACK,WHITE"):
        decode(data)


def test_pages_are_channels_but_previews_and_films_are_not():
    pages = [Image.new("L", (8, 4), grey) for grey in (10, 20, 30, 50)]

    def colour(format, first, *others, **rules):
        data = encoded(first, format, save_all=True, append_images=others)
        return decode(data, rendering=Rendering(**rules)).getpixel((0, 0))

    assert colour("TIFF", *pages[:2]) == (10, 20, 0) and colour("TIFF", *pages[:3]) == (10, 20, 30)
    assert colour("TIFF", *pages) != colour("TIFF", pages[3], *pages[1:3], pages[0])
    assert colour("TIFF", *(page.convert("RGB") for page in pages[:2])) == (15, 15, 15)
    assert colour("TIFF", pages[0], pages[1].reduce(2)) == (10, 10, 10)
    assert colour("TIFF", *pages, rules=2) == colour("GIF", *pages) == (10, 10, 10)
    assert colour("MPO", *(page.convert("RGB") for page in pages)) == (10, 10, 10)


def test_the_background_is_one_that_shows_the_picture():
    def corner_and_shape(colour, alpha=255, **rules):
        image = Image.new("RGBA", (4, 4), (*colour, 0))
        image.putpixel((2, 2), (*colour, alpha))
        found = decode(encoded(image, "PNG"), rendering=Rendering(**rules))
        return found.getpixel((0, 0))[0], found.getpixel((2, 2))[0]

    assert corner_and_shape((0, 0, 0)) == (255, 0) and corner_and_shape((240, 240, 240)) == (0, 240)
    assert corner_and_shape((255, 255, 255), rules=2) == (255, 255)
    assert corner_and_shape((7, 7, 7), alpha=0) == (7, 7)  # the alpha was never filled in


def test_narrow_sixteen_bit_colour_counts_as_broken():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    def png(values):
        header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 2, 1, 16, 2, 0, 0, 0))
        pixels = zlib.compress(b"\0" + np.repeat(values, 3).astype(">u2").tobytes())
        return picture(0, "PNG")[:8] + header + chunk(b"IDAT" + pixels) + chunk(b"IEND")

    assert decode(png([0, 65535])).getpixel((1, 0)) == (255, 255, 255)
    with pytest.raises(BrokenImageError, match="one flat colour"):
        decode(png([7460, 7545]))


def test_heic(monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    image = Image.new("RGB", (64, 32), "red")
    image.paste("blue", (32, 0, 64, 32))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    heif.register_heif_opener()
    data = encoded(image, "HEIF", exif=exif.tobytes(), quality=95)
    upright = np.asarray(image.transpose(Image.Transpose.ROTATE_270), float)
    assert np.abs(np.asarray(decode(data)) - upright).mean() < 5
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(BrokenImageError, match="pip install pillow-heif"):
        decode(data)


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16"])
def test_a_huge_picture_is_thinned_before_it_is_converted(mode, monkeypatch):
    monkeypatch.setattr("data_pipelines.io.images._HUGE_PIXELS", 10_000)
    monkeypatch.setattr("data_pipelines.io.images._THINNED_PIXELS", 800)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = encoded(Image.new(mode, (400, 200), 77), "PNG", exif=exif)
    assert [decode(data, side).size for side in (1, 50, None)] == [(20, 40), (100, 200), (200, 400)]
    assert decode(data, 1).getpixel((0, 0)) == decode(data).getpixel((0, 0))


def _png_that_claims(side):
    data = picture(0, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "web page"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (picture(0)[:-60], "damaged"),
        (picture(0, "EPS"), "known format"),
        (_png_that_claims(18_000), "limit"),
        (_png_that_claims(100_000), "limit"),
    ],
    ids=range(7),
)
def test_broken_images_name_their_cause(data, cause):
    with pytest.raises(BrokenImageError, match=f"a.jpg: .*{cause}"):
        decode(data, name="a.jpg")


def test_files(tmp_path):
    put(tmp_path / "a.jpg", b"one")
    images = ImageFiles(["a.jpg", str(tmp_path / "a.jpg"), "absent.jpg", ".", "\0"], tmp_path)
    before = images.stamp(0)
    assert images.stamp(1) == before
    put(tmp_path / "a.jpg", b"other")
    assert images.stamp(0) != before
    for row in (2, 3, 4):
        for method in (images.read, images.stamp, images.open):
            with pytest.raises(BrokenImageError):
                method(row)
