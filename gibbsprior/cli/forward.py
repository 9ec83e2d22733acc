"""The instrument that the command line describes."""

import math
import re
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

import gibbsprior as gp
from gibbsprior.core.checks import positive
from gibbsprior.core.space import SignalSpace
from gibbsprior.io.contents import Contents, View, times
from gibbsprior.io.names import Order
from gibbsprior.io.readers import read, split
from gibbsprior.operators.base import Operator, Scaling

Blur = tuple[float, ...] | np.ndarray | None
"""A Gaussian's standard deviations, or a kernel."""

_WAYS = {"C": "rows", "F": "columns"}


@dataclass(frozen=True)
class Instrument:
    """A way to measure.

    Attributes:
        operator: The blur, then the matrix or the scanner.
        order: That of a measurement's named entries.
        matrix: The matrix's file, if there is one.
    """

    operator: Operator
    order: Order
    matrix: Contents | None

    def measurements(self, file: Contents) -> np.ndarray:
        """What a file holds for each measured value, as a stack of the operator's outputs."""
        shape, values = self.operator.output_shape, file.values
        if self.matrix and values.size == shape[0] > max(values.shape, default=1):
            # Such as a sinogram, which the matrix's rows list in the order of its columns.
            order = self.matrix.flat_order(values.shape)
            print(f"{file.path} is one measurement, flattened by {_WAYS[order]}.")
            return values.reshape(1, -1, order=order)
        if file.is_image and not file.has_channels and values.shape == shape[:-1]:
            return np.broadcast_to(values[..., None], (1, *shape))
        return file.stack(shape)

    def each_value(self, option: str, argument: str, view: View) -> Any:
        """An option's one number, or its file's number for each measured value."""
        if is_number(option, argument):
            return float(argument)
        stack = self.measurements(read(argument, view, columns=self.order))
        if len(stack) > 1:
            raise ValueError(
                f"{argument} must have one row, for all measurements, but has {len(stack)}."
            )
        return stack[0]


def is_number(option: str, argument: str) -> bool:
    """Whether an option was given a number, and not a file."""
    try:
        float(argument)
    except ValueError:
        if not any(map(str.isalpha, argument)):
            raise ValueError(
                f"{option} takes a number such as 0.05, or a file, but got {argument!r}."
            ) from None
        return False
    return True


def read_blur(argument: str | None) -> Blur:
    """The blur. A kernel is scaled to sum to 1, since a measured one has any brightness."""
    if argument is None:
        return None
    if re.fullmatch(r"[\d.]+(x[\d.]+)+", argument) or is_number("--blur", argument):
        return tuple(float(positive("--blur", float(part))) for part in argument.split("x"))
    file = read(argument, View(raw=True, grey=True))
    kernel = file.values
    if "unscaled" in file.options:
        return kernel
    if not (total := kernel.sum()) > 0.1 * abs(kernel).sum():
        raise ValueError(
            f"The kernel {file.path} sums to {total:.3g}, so it is not a blur that can be scaled "
            f"to sum to 1. To take it as it is, write {file.spelled('unscaled')}."
        )
    print(f"Scaled {file.path} to sum to 1, from {total:.6g}.")
    return kernel / total


def blurs_a_volume(blur: Blur) -> bool:
    """Whether the blur has three axes."""
    return blur is not None and (len(blur) if isinstance(blur, tuple) else blur.ndim) == 3


def read_angles(argument: str) -> np.ndarray:
    """A sinogram's angles in degrees."""
    if found := re.fullmatch(r"(-?\d+\.?\d*):(-?\d+\.?\d*):([1-9]\d*)", argument):
        return np.linspace(float(found[1]), float(found[2]), int(found[3]), endpoint=False)
    if not split(argument)[0].suffix[1:].isalpha():
        raise ValueError(
            f"--angles takes a file, or START:STOP:COUNT such as 0:180:90, but got {argument!r}."
        )
    return read(argument, is_axis=True).values.ravel()


def read_instrument(
    options: Namespace, space: SignalSpace, blur: Blur, angles: Any, signal: Order, own: Order
) -> Instrument:
    """The instrument for signals of this space, with named entries put in the two orders."""
    steps, matrix, axis = list[Operator](), None, space.channel_axis
    if blur is not None:
        kernel = _kernel(blur, len(space.grid))
        steps += [
            gp.operators.Convolution(kernel, space.shape, options.boundary, channel_axis=axis)
        ]
    if angles is not None:
        steps += [gp.operators.Radon(space.shape, angles, channel_axis=axis)]
    if options.matrix is not None:
        matrix = read(options.matrix, columns=signal, rows=own, keep_sparse=True)
        name = f"The matrix {matrix.path}"
        steps += [gp.operators.as_operator(_by_rows(matrix, space.shape), space.shape, name)]
        matrix = replace(matrix, values=None)
    first, *rest = steps or [Scaling(1.0, space.shape)]
    return Instrument(rest[0].after(first) if rest else first, own, matrix)


def read_mask(argument: str, instrument: Instrument) -> np.ndarray:
    """True where a value is measured."""
    levels = np.asarray(instrument.each_value("--mask", argument, View()))
    if not levels.ndim or not levels.max() > 0 or not np.isin(levels, [0, levels.max()]).all():
        raise ValueError(
            f"The mask {argument} must hold only 1 (white) where a value is measured and 0 (black) "
            "where it is not, with at least one 1."
        )
    print(f"The mask keeps {np.count_nonzero(levels):,} of {levels.size:,} values.")
    return levels > 0


def _kernel(blur: Any, rank: int) -> np.ndarray:
    if isinstance(blur, tuple):
        if len(blur) not in (1, rank):
            raise ValueError(f"--blur has {len(blur)} widths, but the signal has {rank} axes.")
        return gp.operators.gaussian_kernel(np.broadcast_to(blur, rank))
    if rank == 1:
        return np.atleast_1d(blur.squeeze())
    return blur[None] if blur.ndim == rank - 1 == 2 else blur


def _by_rows(matrix: Contents, shape: tuple[int, ...]) -> Any:
    """The matrix that acts on the signal flattened by rows."""
    values = matrix.values
    if len(shape) == 1 or values.shape[1:] != (math.prod(shape),):
        return values
    order = matrix.flat_order(shape)
    print(f"{matrix.path} acts on {times(shape)} signals flattened by {_WAYS[order]}.")
    values = sparse.csc_array(values) if sparse.issparse(values) else values
    return values[:, np.arange(values.shape[1]).reshape(shape, order=order).ravel()]
