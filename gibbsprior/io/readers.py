"""The files named on the command line. Each kind's library is imported only for such a file."""

import glob
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gibbsprior.core.checks import numeric_array, require_finite, require_memory
from gibbsprior.io.archives import read_matlab, read_numpy
from gibbsprior.io.contents import IMAGES, TABLES, Contents, View, times
from gibbsprior.io.names import Order

_SUFFIXES = (*TABLES, ".npy", ".npz", ".mat", *IMAGES)
_ANY = r"(no-)?transpose|by-(rows|columns|position)|unscaled"
_OF_TABLES = r"(no-)?(header|labels)|labels=\d+|lines=[1-9]\d*-\d*|decimal-(comma|point)|gaps"
_OF_IMAGES = r"no-alpha|series=[1-9]\d*"
_PLAIN = View()


def split(argument: str) -> tuple[Path, dict[str, str]]:
    """The file and the options of an argument such as ``data.csv:labels=2,transpose``."""
    found = re.fullmatch(rf"(?is)(.+(?:{'|'.join(map(re.escape, _SUFFIXES))})):([^/\\]+)", argument)
    if not found or Path(argument).exists():
        return Path(argument), {}
    return Path(found[1]), dict(word.partition("=")[::2] for word in re.split("[,:]", found[2]))


def read(
    argument: str,
    view: View = _PLAIN,
    *,
    columns: Order | None = None,
    rows: Order | None = None,
    allow_missing: bool = False,
    keep_sparse: bool = False,
    is_axis: bool = False,
) -> Contents:
    """What a file holds. It prints what was read.

    Named columns and rows are put in the orders given. Where ``rows`` is None, a table of one
    column is one item, whose labels are matched as ``columns``. With ``is_axis``, numbers that
    rise steadily are expected, as angles are.
    """
    path, options = split(argument)
    if is_axis and path.suffix.lower() in TABLES and not {"header", "labels"} & {*options}:
        options |= {"no-header": "", "no-labels": ""}
    contents, names, remark = _open(path, options, view, allow_missing)
    array = contents.values
    if not (sparse.issparse(array) and keep_sparse):
        array = numeric_array(str(path), array.toarray() if sparse.issparse(array) else array)
        missing = np.isnan(array)
        if contents.is_image and missing.any() and not allow_missing:
            raise ValueError(f"{path} has transparent or NaN pixels, but none may be missing here.")
        if missing.all():
            raise ValueError(f"{path} holds no values that are not missing.")
        require_finite(str(path), np.where(allow_missing & missing, 0, array))
        remark += f", {missing.sum():,} of them missing" * bool(missing.any())
    if "transpose" in options:
        # In an image file, rows and columns change places.
        axes = (-2 - contents.has_channels, -1 - contents.has_channels)
        array = array.swapaxes(*axes) if contents.is_image else _last_axis_first(array)
        names = names[::-1]
    print(f"Read {path}: {times(array.shape)} {remark}.", flush=True)
    orders = (columns, None) if rows is None and array.shape[1:] == (1,) else (rows, columns)
    for axis, order in enumerate(orders):
        if order is not None and "by-position" not in options:
            index = order.match(names[axis], str(path))
            if isinstance(index, np.ndarray):
                print(f"Reordered {path} to match the names in {order.origin}.")
                array = array.take(index, axis)
    return replace(contents, values=array)


def _last_axis_first(array: Any) -> Any:
    return array.T if array.ndim < 3 else np.moveaxis(array, -1, 0)


def _open(
    path: Path, options: dict[str, str], view: View, allow_missing: bool
) -> tuple[Contents, Any, str]:
    """The contents as stored, the names of their rows and columns, and a remark on them."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ValueError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if suffix not in _SUFFIXES:
        raise ValueError(f"Cannot read {path}. Give a file ending in {', '.join(_SUFFIXES)}.")
    known = _ANY + f"|{_OF_TABLES}" * (suffix in TABLES) + f"|{_OF_IMAGES}" * (suffix in IMAGES)
    words = [f"{name}={value}" if value else name for name, value in options.items()]
    others = [word for word in words if not re.fullmatch(known, word)]
    variable = others.pop(0) if others and suffix in (".npz", ".mat") else None
    if others:
        raise ValueError(f"{path} has no option {others[0]!r}. See --help for those it takes.")
    if suffix in IMAGES:
        from gibbsprior.io.images import read_image

        image = read_image(path, options, view)
        return image, (None, None), image.units + ", the last axis in channels" * image.has_channels
    if suffix in TABLES:
        from gibbsprior.io.tables import read_table

        require_memory(f"Reading {path}", (4, path.stat().st_size), "Save it as .npy instead.")
        try:
            values, names, place = read_table(path, options, allow_missing)
        except ValueError as error:
            spelled = Contents(path, options, None).spelled("")
            raise ValueError(f"{path}, {str(error).replace('FILE:', spelled)}") from None
        return Contents(path, options, values), names, f"values from {place}"
    if suffix == ".mat":
        values, are_cells = read_matlab(path, variable)
        options = options | {"no-transpose": ""} if are_cells else options
    else:
        values = read_numpy(path, variable)
    return Contents(path, options, values, view.colour and values.ndim > 1), (None, None), "values"


def read_files(
    arguments: Sequence[str], view: View, order: Order, allow_missing: bool = False
) -> list[Contents]:
    """Files of signals, with their named entries in one order. A name may hold * and ?."""
    files = []
    for argument in arguments:
        path = split(argument)[0]
        matches = [] if path.exists() else sorted(glob.glob(str(path)))
        options = argument[argument.rindex(path.name) + len(path.name) :]
        for name in [match + options for match in matches] or [argument]:
            files.append(read(name, view, columns=order, allow_missing=allow_missing))
    return files


def as_signals(
    files: Sequence[Contents], view: View, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """The signals of several files along one first axis. Images are cropped to a common size."""
    if len({file.has_channels for file in files}) > 1:
        raise ValueError("Some of the images are in colour and some in grey. Add --grey.")
    stacks = [file.stack(shape or _example_shape(file, view, len(files))) for file in files]
    shapes = {stack.shape[1:] for stack in stacks}
    if len(shapes) > 1 and all(file.is_image for file in files):
        least = np.min(list(shapes), axis=0)[: 2 + view.volume]
        print(f"Cropping the images to their central {times(tuple(least))} pixels.")
        stacks = [_middle(stack, least) for stack in stacks]
    for file, stack in zip(files, stacks, strict=True):
        if stack.shape[1:] != stacks[0].shape[1:]:
            raise ValueError(
                f"{file.path} has signals of shape {stack.shape[1:]}, but every file must hold "
                f"signals of one shape, and those of the first have shape {stacks[0].shape[1:]}."
            )
    return np.concatenate(stacks)


def _example_shape(file: Contents, view: View, files: int) -> tuple[int, ...]:
    """Unless the user says otherwise, an array's first axis counts the examples."""
    shape = file.values.shape
    if view.volume or file.is_image or (file.has_channels and len(shape) > 2):
        return file.signal_shape(2 + view.volume)
    if len(shape) > 2:
        return file.signal_shape(len(shape) - 1)
    if files > 1 and math.prod(shape[1:]) == 1:
        raise ValueError(
            f"{file.path} is one list of {file.values.size} values. If that is one signal, add "
            f"--shape {file.values.size}; if each value is a signal, --shape 1."
        )
    return shape[1:] or (1,)


def _middle(stack: np.ndarray, shape: np.ndarray) -> np.ndarray:
    starts = (stack.shape[1 : 1 + len(shape)] - shape) // 2
    return stack[:, *(slice(a, a + n) for a, n in zip(starts, shape, strict=True))]
