"""Images and stacks of them. tifffile reads and writes TIFF, and Pillow the other pictures."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

from gibbsprior.core.checks import require_memory
from gibbsprior.io.contents import TIFFS, Contents, View, reading, times

_LUMA = (0.299, 0.587, 0.114)
_ORIENTATION = 274  # The tag, in TIFF and in Exif alike.
_KINDS = tifffile.PHOTOMETRIC


class _Stored(NamedTuple):
    """Pixels of shape (..., rows, columns, channels), and what the file says of them."""

    pixels: np.ndarray
    bits: int
    orientation: int
    alpha: int | None


def read_image(path: Path, options: Mapping[str, str], view: View) -> Contents:
    """The image upright, with NaN where it is transparent, and any channels last."""
    is_tiff = path.suffix.lower() in TIFFS
    pixels, bits, orientation, alpha = _tiff(path, options, view) if is_tiff else _picture(path)
    white = 2**bits - 1 if pixels.dtype.kind in "biu" else 1
    values = pixels.astype(np.result_type(pixels, float))
    if alpha is not None and "no-alpha" not in options:
        opacity = pixels[..., alpha]
        if np.mean((opacity != 0) & (opacity != white)) > 0.5:
            raise ValueError(
                f"Most of {path} is partly transparent. If its channel {alpha + 1} holds data and "
                f"not opacity, write {path}:no-alpha."
            )
        values = np.delete(values, alpha, -1)
        values[opacity != white] = np.nan
    if orientation in range(2, 9):
        flips = [(), (-2,), (-3, -2), (-3,)][(orientation - 1) % 4]
        values = np.flip(values.swapaxes(-3, -2) if orientation > 4 else values, flips)
    # No instrument's white is 2³², so deeper whole numbers are counts.
    is_scaled = white > 1 and bits <= 16 and not view.raw
    units = f"{pixels.dtype} values as stored"
    if is_scaled:
        values, units = values / white, f"levels from 0 to 1 (the stored values ÷ {white})"
    count = values.shape[-1]
    if view.volume and values.ndim == 3 and count > 1:
        # tifffile labels a stack of three or four slices as colour.
        values, count = np.moveaxis(values, -1, 0), 1
    elif count == 1 or (count == 3 and not np.any(abs(np.diff(values)) > 0)):
        values, count = values[..., 0], 1
    elif view.grey:
        values, count = values @ (_LUMA if count == 3 else np.full(count, 1 / count)), 1
        units += ", made grey"
    return Contents(path, options, values, count > 1, units, is_scaled and bits <= 8)


def _tiff(path: Path, options: Mapping[str, str], view: View) -> _Stored:
    advice = "It must be a whole TIFF file."
    with reading(path, advice):
        file = tifffile.TiffFile(path)
    with file:
        with reading(path, advice), _refusing_lost_pages():
            series = [own for own in file.series if not own.keyframe.is_reduced]
            series = [series[int(options["series"]) - 1]] if "series" in options else series
            page, axes = series[0].keyframe, series[0].axes
        if len({(own.shape, own.dtype) for own in series}) > 1:
            raise ValueError(
                f"{path} holds images of {', '.join(times(own.shape) for own in series[:5])}. "
                f"Choose one by writing {path}:series=N, counted from 1."
            )
        is_decoded = (
            page.photometric == _KINDS.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
        )
        if page.photometric > _KINDS.MASK and page.photometric != _KINDS.CFA and not is_decoded:
            raise ValueError(f"{path} is not in grey or RGB. Save it as one of those.")
        require_memory(f"Reading {path}", (2, len(series), *series[0].shape), "Crop it.")
        with reading(path, advice), _refusing_lost_pages():
            pixels = np.stack([own.asarray() for own in series])
            orientation = int(page.tags.valueof(_ORIENTATION, 1))
            # ImageJ's palettes only say how to show the measured values.
            is_indexed = page.photometric == _KINDS.PALETTE and not (file.is_imagej or view.raw)
            palette = page.colormap if is_indexed else None
    channels = [1 + axes.index(name) for name in "CS" if name in axes]
    pixels = np.moveaxis(pixels, channels, range(-len(channels), 0))
    *pages, rows, columns = (1, *pixels.shape[: pixels.ndim - len(channels)])
    pixels = pixels.reshape(*(n for n in pages if n > 1), rows, columns, -1)
    if palette is not None:
        return _Stored(palette.T[pixels[..., 0].astype(int)], 16, orientation, None)
    extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
    alpha = next((index for index, kind in extras if kind), None)
    return _Stored(pixels, page.bitspersample, orientation, alpha)


@contextmanager
def _refusing_lost_pages() -> Iterator[None]:
    """tifffile only logs that a stack has fewer pages than its header says, and reads the rest."""

    def refuse(record: logging.LogRecord) -> bool:
        if re.search(
            "failed to reshape|corrupted file|is missing \\d+ frames", record.getMessage()
        ):
            raise OSError("some of its pages are missing")
        return True

    tifffile.logger().addFilter(refuse)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(refuse)


def _picture(path: Path) -> _Stored:
    with reading(path, "It must be a whole image."), Image.open(path) as image:
        if image.format == "PNG":
            import imagecodecs

            # Pillow would cut 16-bit colour to 8 bits.
            pixels = imagecodecs.png_decode(path.read_bytes())
        elif image.mode == "I":
            pixels = np.asarray(image, np.uint16)
        else:
            pixels = np.asarray(image.convert("RGBA"))
        orientation = image.getexif().get(_ORIENTATION, 1)
    pixels = np.atleast_3d(pixels)
    return _Stored(pixels, 8 * pixels.itemsize, orientation, {2: 1, 4: 3}.get(pixels.shape[-1]))


def write_tiff(path: Path, values: np.ndarray, has_channels: bool) -> None:
    """The values unscaled, as float32, which every viewer opens."""
    tifffile.imwrite(
        path,
        values.astype(np.complex64 if np.iscomplexobj(values) else np.float32),
        photometric="rgb" if has_channels and values.shape[-1] == 3 else "minisblack",
        planarconfig="contig" if has_channels else None,
    )


def shades(image: np.ndarray, black: float, white: float) -> np.ndarray:
    """An image as 8-bit grey, or as the colours of up to three channels."""
    levels = np.nan_to_num((image - black) / ((white - black) or 1)).clip(0, 1)
    if levels.ndim == 3:
        levels = np.pad(levels, [(0, 0), (0, 0), (0, 1)])[..., :3]
    return np.round(255 * levels).astype(np.uint8)


def write_preview(path: Path, image: np.ndarray, black: float, white: float) -> None:
    """A PNG picture of the values from ``black`` to ``white``."""
    Image.fromarray(shades(image, black, white)).save(path)
