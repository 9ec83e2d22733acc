import itertools
import os

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from gibbsprior.io.contents import View
from gibbsprior.io.images import write_tiff
from gibbsprior.io.names import Order
from gibbsprior.io.readers import as_signals, read, read_files

RAW = View(raw=True)
TYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
# Each layout: the shape that is written, tifffile's options, and the axis of its channels.
LAYOUTS = [
    ((18, 21), {}, None),
    ((18, 21), {"rowsperstrip": 5}, None),
    ((18, 21), {"tile": (16, 16)}, None),
    ((18, 21), {"bigtiff": True}, None),
    ((5, 18, 21), {}, None),
    ((5, 18, 21), {"metadata": None}, None),
    ((2, 5, 18, 21), {}, None),
    ((5, 18, 21), {"volumetric": True, "tile": (16, 16, 16)}, None),
    ((18, 21, 3), {"photometric": "rgb"}, 2),
    ((3, 18, 21), {"photometric": "rgb", "planarconfig": "separate"}, 0),
    ((5, 18, 21, 3), {"photometric": "rgb", "tile": (16, 16)}, 3),
    ((18, 21, 5), {"photometric": "minisblack", "planarconfig": "contig"}, 2),
]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values_of(kind, shape, rng):
    """Values over the whole range of a type."""
    kind = np.dtype(kind)
    if kind.kind in "iu":
        return rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, shape, kind, endpoint=True)
    real, imaginary = 1000 * rng.standard_normal((2, *shape))
    return {"b": real > 0, "f": real, "c": real + 1j * imaginary}[kind.kind].astype(kind)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize(
    "compression",
    [None, "zlib", pytest.param("lzma", marks=pytest.mark.slow), "lzw", "packbits", "zstd"],
)
def test_every_tiff_is_read_as_it_was_written(kind, compression, rng):
    for order, (shape, layout, axis) in itertools.product("<>", LAYOUTS):
        if kind == "?" and (axis is not None or "volumetric" in layout):
            continue  # TIFF has no such bilevel images.
        stored = values_of(kind, shape, rng)
        predictor = compression in ("zlib", "lzw") and kind in ("u1", "u2", "i2", "i4", "f4", "f8")
        tifffile.imwrite(
            "x.tif", stored, byteorder=order, compression=compression, predictor=predictor, **layout
        )
        found, expected = (
            read("x.tif", RAW),
            stored if axis is None else np.moveaxis(stored, axis, -1),
        )
        np.testing.assert_array_equal(
            found.values, expected.astype(found.values.dtype), strict=True
        )
        assert found.has_channels == (axis is not None)
        assert np.iscomplexobj(found.values) == np.iscomplexobj(stored)


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_a_hyperstack_keeps_its_channels_apart_from_its_slices(flavour, rng):
    stored = values_of("u2", (4, 2, 6, 7), rng)
    tifffile.imwrite("x.tif", stored, metadata={"axes": "ZCYX"}, **{flavour: True})
    np.testing.assert_array_equal(read("x.tif", RAW).values, np.moveaxis(stored, 1, -1))


def test_pages_written_one_by_one_are_a_stack_and_others_must_be_chosen(rng):
    stored = values_of("f4", (3, 6, 7), rng)
    for page in stored:
        tifffile.imwrite("x.tif", page, append=True)
    np.testing.assert_array_equal(read("x.tif").values, stored)
    tifffile.imwrite("x.tif", stored[0, :2], append=True)
    with pytest.raises(ValueError, match=r"x.tif:series=N"):
        read("x.tif")
    np.testing.assert_array_equal(read("x.tif:series=2").values, stored[1])


@pytest.mark.parametrize(
    ("kind", "divisor"), [("u1", 255), ("u2", 65535), ("i2", 65535), ("i4", 1), ("f8", 1)]
)
def test_the_units_are_printed(kind, divisor, rng, capsys):
    tifffile.imwrite("x.tif", stored := values_of(kind, (6, 7), rng))
    np.testing.assert_array_equal(read("x.tif").values, stored / divisor)
    assert (f"÷ {divisor}" if divisor > 1 else "as stored") in capsys.readouterr().out


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_image_is_read_upright(orientation, rng):
    image = Image.fromarray(stored := values_of("u1", (4, 6, 3), rng))
    image.getexif()[274] = orientation
    image.save("x.png", exif=image.getexif())
    tifffile.imwrite("x.tif", stored, extratags=[(274, "H", 1, orientation)], compression="zlib")
    for name in ("x.png", "x.tif"):
        np.testing.assert_array_equal(read(name, RAW).values, ImageOps.exif_transpose(image))


def test_a_jpeg_in_a_tiff_is_read_as_red_green_and_blue():
    tifffile.imwrite("x.tif", np.full((16, 16, 3), [200, 90, 30], "u1"), compression="jpeg")
    np.testing.assert_allclose(read("x.tif", RAW).values[8, 8], [200, 90, 30], atol=3)


def test_colour_keeps_sixteen_bits(rng):
    imagecodecs.imwrite("x.png", stored := values_of("u2", (4, 6, 3), rng))
    np.testing.assert_array_equal(read("x.png").values, stored / 65535)
    grey = read("x.png", View(grey=True)).values
    np.testing.assert_allclose(grey, stored @ [0.299, 0.587, 0.114] / 65535)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
def test_a_picture_has_the_colours_that_a_viewer_shows(suffix, mode, rng):
    image = Image.fromarray(values_of("u1", (4, 6, 3), rng)).convert(mode)
    image.save(f"x.{suffix}")
    shown = np.asarray(image.convert("RGB" if mode in ("P", "RGB") else "L")) / 255
    np.testing.assert_allclose(read(f"x.{suffix}").values, shown, atol=1 / 255)


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
@pytest.mark.parametrize("channels", [1, 3])
def test_transparent_pixels_are_missing(name, channels, rng):
    stored = values_of("u1", (4, 6, channels + 1), rng)
    stored[..., -1], stored[1, 2:4, -1] = 255, 0
    Image.fromarray(stored).save(name)
    expected = np.where(stored[..., -1:], stored[..., :-1], np.nan).squeeze()
    np.testing.assert_array_equal(read(name, RAW, allow_missing=True).values, expected)
    with pytest.raises(ValueError, match="transparent"):
        read(name)


def test_four_slices_that_are_labelled_as_colour_are_not_taken_for_opacity(rng):
    stored = values_of("u2", (4, 6, 7), rng)
    tifffile.imwrite("x.tif", stored, photometric="rgb", planarconfig="separate")
    with pytest.raises(ValueError, match=r"x.tif:no-alpha"):
        read("x.tif")
    found = read("x.tif:no-alpha", View(raw=True, volume=True))
    np.testing.assert_array_equal(found.values, stored)


def test_a_damaged_or_foreign_image_is_refused(rng):
    image = Image.fromarray(values_of("u1", (64, 64, 3), rng))
    for name in ("x.png", "x.tif", "x.jpg"):
        image.save(name)
        with open(name, "rb+") as file:
            file.truncate(900)
        with pytest.raises(ValueError, match=f"Cannot read {name}"):
            read(name)
    image.convert("CMYK").save("x.tif")
    with pytest.raises(ValueError, match="grey or RGB"):
        read("x.tif")


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"compression": "zlib"}])
def test_a_stack_that_was_cut_short_is_refused(flavour, rng):
    tifffile.imwrite("x.tif", values_of("u2", (6, 32, 32), rng), **flavour)
    os.truncate("x.tif", 6000)
    with pytest.raises(ValueError, match="pages are missing"):
        read("x.tif")


def test_images_are_cropped_to_one_size():
    levels = np.arange(20, dtype=np.uint8).reshape(4, 5) * 12
    Image.fromarray(np.pad(levels, 1)).convert("RGB").save("a.png")
    Image.fromarray(levels.astype(np.uint16) * 257).save("b.png")
    found = as_signals(read_files(["*.png"], View(), Order()), View())
    np.testing.assert_allclose(found, [levels / 255] * 2)


@pytest.mark.parametrize(
    ("shape", "has_channels"),
    [((3, 6, 7), False), ((5, 6, 3), False), ((6, 7, 3), True), ((4, 6, 7, 4), True)],
)
def test_results_are_read_back_as_they_were(shape, has_channels, rng):
    write_tiff("x.tif", stored := values_of("f4", shape, rng), has_channels)
    np.testing.assert_array_equal(read("x.tif").values, stored)
    assert read("x.tif").has_channels == has_channels
