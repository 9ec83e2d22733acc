"""What one file holds, and how that is cut into signals."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

TABLES = (".csv", ".tsv", ".txt", ".dat")
TIFFS = (".tif", ".tiff")
IMAGES = (*TIFFS, ".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".webp")


@dataclass(frozen=True)
class View:
    """What the user said of all images.

    Attributes:
        raw: Whole numbers stay as they are stored, and are not scaled to run from 0 to 1.
        grey: Colour becomes grey.
        colour: The last axis of an array holds channels.
        volume: A stack of images is one signal.
    """

    raw: bool = False
    grey: bool = False
    colour: bool = False
    volume: bool = False


@dataclass(frozen=True)
class Contents:
    """The numbers of one file.

    Attributes:
        path: The file.
        options: Those written after its name.
        values: float64 or complex128, with NaN where missing; or a sparse matrix.
        has_channels: Whether the last axis holds channels.
        units: What the values are, in words, if the file says.
        is_picture: Whether they are 8-bit levels from 0 to 1, which a viewer shows as they are.
    """

    path: Path
    options: Mapping[str, str]
    values: Any
    has_channels: bool = False
    units: str = ""
    is_picture: bool = False

    @property
    def is_image(self) -> bool:
        return self.path.suffix.lower() in IMAGES

    @property
    def is_table(self) -> bool:
        return self.path.suffix.lower() in TABLES

    @property
    def is_matlab(self) -> bool:
        return self.path.suffix.lower() == ".mat"

    def flat_order(self, shape: tuple[int, ...]) -> Literal["C", "F"]:
        """The order in which this file lists the entries of an array of ``shape``."""
        is_open = self.is_matlab and not {"by-rows", "by-columns"} & {*self.options}
        if is_open and sum(length > 1 for length in shape) > 1:
            raise ValueError(
                f"{self.path} lists the entries of {times(shape)} arrays in one line, by rows or "
                f"by columns. For MATLAB's X(:), write {self.spelled('by-columns')}; otherwise "
                f"{self.spelled('by-rows')}."
            )
        return "F" if "by-columns" in self.options else "C"

    def spelled(self, option: str) -> str:
        """The argument that names this file with one more option."""
        given = [f"{name}={value}" if value else name for name, value in self.options.items()]
        return f"{self.path}:{','.join([*given, option])}"

    def signal_shape(self, rank: int) -> tuple[int, ...]:
        """The shape of one signal with ``rank`` axes of space, and any channels after them."""
        shape, axes = self.values.shape, rank + self.has_channels
        if len(shape) < axes:
            raise ValueError(
                f"{self.path} holds {times(shape)} values, but a signal has {axes} axes."
            )
        is_open = self.is_matlab and not {"transpose", "no-transpose"} & {*self.options}
        if is_open and len(shape) > max(axes, 2) and not shape[0] != shape[1] == shape[2]:
            raise ValueError(
                f"{self.path} holds {times(shape)} values. If its last axis counts the signals, as "
                f"is usual in MATLAB, write {self.spelled('transpose')}; if its first does, "
                f"{self.spelled('no-transpose')}. For one signal, add --colour or --volume."
            )
        return shape[:1] if axes == 1 and shape[1:] == (1,) else shape[len(shape) - axes :]

    def stack(self, shape: tuple[int, ...]) -> np.ndarray:
        """One item of ``shape`` or several, each maybe flat, along one first axis."""
        given, size = self.values.shape, math.prod(shape)
        if given[len(given) - len(shape) :] == shape or self.values.size == size == 1:
            return self.values.reshape(-1, *shape)
        if given == (size, 1) or (given[-1:] == (size,) and len(given) < 3):
            columns = self.values.reshape(-1, size).T
            return np.moveaxis(columns.reshape(*shape, -1, order=self.flat_order(shape)), -1, 0)
        is_turned = given[:-1] in (shape, (size,))
        raise ValueError(
            f"{self.path} has shape {given}, but each row must have {size} values"
            + (f" (or shape {shape})." if len(shape) > 1 else ".")
            + f" If each column is one, write {self.spelled('transpose')}." * is_turned
        )


def times(shape: tuple[int, ...]) -> str:
    """A shape as people write it."""
    return " × ".join(map(str, shape)) or "1"


@contextmanager
def reading(path: Path, advice: str) -> Iterator[None]:
    """Name the file in whatever a decoder raises. Each has its own errors for damage."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).partition(". ")[0].rstrip(".")
        raise ValueError(f"Cannot read {path} ({cause}). {advice}") from error
