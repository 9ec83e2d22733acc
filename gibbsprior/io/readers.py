"""Arrays from the files named on the command line."""

import math
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from PIL import Image, ImageOps, ImageSequence
from scipy import sparse

from gibbsprior.core.checks import numeric_array, require_finite
from gibbsprior.io import tables
from gibbsprior.io.names import Names, Order

_TABLES = (".csv", ".tsv", ".txt", ".dat")
_IMAGES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".webp")
_SUFFIXES = (*_TABLES, ".npy", ".npz", ".mat", *_IMAGES)
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, struct.error, LookupError, TypeError)


def split(argument: str) -> tuple[Path, list[str]]:
    """The file and the options of an argument such as ``data.csv:header,transpose``."""
    name, _, options = argument.rpartition(":")
    if Path(name).suffix.lower() in _SUFFIXES and not Path(argument).exists():
        return Path(name), options.replace(":", ",").split(",")
    return Path(argument), []


def is_image(argument: str) -> bool:
    """Whether the argument names an image file."""
    return split(argument)[0].suffix.lower() in _IMAGES


def read_array(
    argument: str,
    *,
    columns: Order | None = None,
    rows: Order | None = None,
    allow_missing: bool = False,
    keep_sparse: bool = False,
) -> Any:
    """The array in a file, as float64 or complex128. It prints what was read.

    Named columns and rows are put in the orders given. Where ``rows`` is None, a table of one
    column is one item, whose labels are matched as ``columns``.
    """
    path, options = split(argument)
    suffix, rest = path.suffix.lower(), [option for option in options if option != "transpose"]
    if not path.is_file():
        raise ValueError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if suffix not in _SUFFIXES:
        raise ValueError(f"Cannot read {path}. Give a file ending in {', '.join(_SUFFIXES)}.")
    is_named = suffix in (".npz", ".mat")
    known = (
        tables.OPTIONS if suffix in _TABLES else re.escape(rest[0]) if is_named and rest else "(?!)"
    )
    if unknown := [option for option in rest if not re.fullmatch(known, option)]:
        raise ValueError(f"{path} has no option {unknown[0]!r}. See --help for those it takes.")
    array: Any
    names: tuple[Names, Names] = (None, None)
    if suffix in _TABLES:
        settings = {option.partition("=")[0]: option.partition("=")[2] for option in options}
        array, names, places = tables.read_table(path, settings, allow_missing)
        remark = f" from {', '.join(places)}"
    elif suffix in _IMAGES:
        array, remark = _read_image(path), " of grey levels"
    else:
        array, remark = _read_binary(path, next(iter(rest), None)), ""
    if not (sparse.issparse(array) and keep_sparse):
        array = numeric_array(str(path), array.toarray() if sparse.issparse(array) else array)
        require_finite(str(path), np.where(allow_missing & np.isnan(array), 0, array))
    if "transpose" in options:
        array = array.T if array.ndim < 3 else np.moveaxis(array, -1, 0)
        names = names[::-1]
    print(f"Read {path}: {' × '.join(map(str, array.shape)) or 1} values{remark}.", flush=True)
    orders = (columns, None) if rows is None and array.shape[1:] == (1,) else (rows, columns)
    for axis, order in enumerate(orders):
        index = slice(None) if order is None else order.match(names[axis], str(path))
        if order is not None and isinstance(index, np.ndarray):
            print(f"Reordered {path} to match the names in {order.origin}.")
            array = array.take(index, axis)
    return array


def read_signals(
    arguments: Sequence[str], shape: Sequence[int] | None = None, order: Order | None = None
) -> np.ndarray:
    """The signals of several files along one first axis. Images are cropped to a common size."""
    order, has_rows = order or Order(), shape is None or math.prod(shape) == 1
    arrays = [read_array(a, columns=order, rows=Order() if has_rows else None) for a in arguments]
    if all(map(is_image, arguments)):
        arrays = [array.reshape(-1, *array.shape[-2:]) for array in arrays]
        if len({array.shape[1:] for array in arrays}) > 1:
            height, width = np.min([array.shape[1:] for array in arrays], axis=0)
            print(f"Cropping the images to their central {height} × {width} pixels.")
            arrays = [
                a[:, (a.shape[1] - height) // 2 :, (a.shape[2] - width) // 2 :][:, :height, :width]
                for a in arrays
            ]
    if shape is not None:
        arrays = [
            as_stack(a, tuple(shape), name) for a, name in zip(arrays, arguments, strict=True)
        ]
    for argument, array in zip(arguments, arrays, strict=True):
        if array.ndim == 0 or array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"{argument} has shape {array.shape}, but every file must hold signals of one "
                f"shape along its first axis, and the first has shape {arrays[0].shape}."
            )
    return np.concatenate(arrays)


def as_stack(array: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    """One item of ``shape``, or several along the first axis, each maybe flat, as a stack."""
    size = math.prod(shape)
    is_single = array.shape in (shape, (size,), (size, 1)) or array.size == size == 1
    if not (is_single or array.shape[1:] in (shape, (size,))):
        is_turned = array.ndim == 2 and len(array) == size
        raise ValueError(
            f"{name} has shape {array.shape}, but each row must have {size} values"
            + (f" (or shape {shape})." if len(shape) > 1 else ".")
            + (f" If each column is one, write {split(name)[0]}:transpose." if is_turned else "")
        )
    return array.reshape(-1, *shape)


@contextmanager
def _reading(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, ValueError, NotImplementedError, scipy.io.matlab.MatReadError) as error:
        cause = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
        raise ValueError(f"Cannot read {path}{cause}. {advice}") from error


def _read_binary(path: Path, variable: str | None) -> Any:
    if path.suffix.lower() == ".mat":
        with _reading(path, "It must be a whole MATLAB file, saved with -v7 rather than -v7.3."):
            contents = scipy.io.loadmat(path)
        return _choose(path, {k: v for k, v in contents.items() if k[:2] != "__"}, variable)
    with _reading(path, "It must be a whole NumPy file that holds only arrays of numbers."):
        with path.open("rb") as file:
            contents = np.load(file, allow_pickle=False)
            contents = {"": contents} if isinstance(contents, np.ndarray) else dict(contents)
        if {"format", "shape", "data"} <= set(contents):
            return sparse.load_npz(path)
    if "manifest" in contents:
        raise ValueError(f"{path} is a saved prior, but an array was expected here.")
    return _choose(path, contents, variable)


def _choose(path: Path, arrays: Mapping[str, Any], variable: str | None) -> Any:
    if variable in arrays or (variable is None and len(arrays) == 1):
        return arrays[next(iter(arrays)) if variable is None else variable]
    raise ValueError(f"{path} holds {list(arrays)}. Choose one by writing {path}:NAME.")


def _read_image(path: Path) -> np.ndarray:
    with _reading(path, "It must be a whole image."), Image.open(path) as image:
        pages = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        frames = np.stack([_grey(ImageOps.exif_transpose(page)) for page in pages])
    return frames[0] if len(frames) == 1 else frames


def _grey(image: Image.Image) -> np.ndarray:
    """Integer levels scaled to run from 0 to 1; floating ones as they are."""
    if image.mode == "F":
        return np.asarray(image, float)
    if image.mode.startswith("I"):
        return np.asarray(image, float) / 65535
    return np.asarray(image.convert("L"), float) / 255
