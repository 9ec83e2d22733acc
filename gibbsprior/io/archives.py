"""Arrays from NumPy's and MATLAB's files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gibbsprior.io.contents import reading, times


def read_numpy(path: Path, variable: str | None) -> Any:
    """The array of a .npy file, or the sparse matrix or one array of a .npz file."""
    advice = "It must be a whole NumPy file that holds only arrays of numbers."
    with reading(path, advice), path.open("rb") as file:
        contents = np.load(file, allow_pickle=False)
        arrays = {"": contents} if isinstance(contents, np.ndarray) else dict(contents)
        if {"format", "shape", "data"} <= set(arrays):
            return sparse.load_npz(path)
    if "manifest" in arrays:
        raise ValueError(f"{path} is a saved prior, but an array was expected here.")
    return arrays[_choose(path, arrays, variable, "")]


def read_matlab(path: Path, variable: str | None) -> tuple[Any, bool]:
    """One array of numbers, and whether its first axis counts cells.

    The field A of a struct s is s.A, and the second of the cells c is c.2. Cells that all have one
    shape, such as a set of images, also make one array.
    """
    from scipy.io import loadmat

    with reading(path, "It must be a whole MATLAB file, saved with -v7 rather than -v7.3."):
        contents = {name: value for name, value in loadmat(path).items() if name[:2] != "__"}
    arrays = dict(pair for name, value in contents.items() for pair in _arrays_in(name, value))
    is_nested = any("." in name for name in arrays)
    name = _choose(path, arrays, variable, " A dot leads into a struct or a cell." * is_nested)
    return arrays[name], f"{name}.1" in arrays


def _arrays_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(value, "dtype"):
        return
    if value.dtype.kind in "biufc" and 0 not in value.shape:
        yield name, value
    elif value.dtype.names:
        for field in value.dtype.names:
            own = value[field]
            yield from _arrays_in(f"{name}.{field}", own.item() if own.size == 1 else own)
    elif value.dtype == object:
        cells = enumerate(value.ravel("F"), 1)
        inner = dict(pair for place, cell in cells for pair in _arrays_in(f"{name}.{place}", cell))
        items: list[Any] = [inner.get(f"{name}.{place + 1}") for place in range(value.size)]
        if all(isinstance(a, np.ndarray) for a in items) and len({np.shape(a) for a in items}) == 1:
            yield name, np.stack([np.squeeze(a) for a in items])
        yield from inner.items()


def _choose(path: Path, arrays: Mapping[str, Any], variable: str | None, remark: str) -> str:
    if variable is not None and variable in arrays:
        return variable
    inside = [name for name in arrays if variable is None or name.startswith(f"{variable}.")]
    names = [name for name in inside or arrays if name.rpartition(".")[0] not in arrays or not name]
    if inside and len(names) == 1:
        return names[0]
    if not names:
        raise ValueError(f"{path} holds no array of numbers.")
    listed = ", ".join(f"{name} ({times(arrays[name].shape)})" for name in names[:12])
    more = ", …" * (len(names) > 12)
    raise ValueError(f"{path} holds {listed}{more}. Choose one by writing {path}:NAME.{remark}")
