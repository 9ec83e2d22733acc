"""The forward map, the noise and the bounds that the command line describes."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np

from gibbsprior.core.checks import positive
from gibbsprior.io.names import Order
from gibbsprior.io.readers import as_stack, read_array
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.convert import as_operator
from gibbsprior.operators.convolution import Convolution, gaussian_kernel
from gibbsprior.operators.sampling import Mask


@dataclass(frozen=True)
class Forward:
    """A way to measure.

    Attributes:
        operator: The blur, then the matrix, then the mask.
        shape: The shape of a measurement before the mask.
        mask: True where a value is measured, or None.
        noise: Its standard deviation: one number, or one for each value that is measured.
        bounds: On the signal.
        settings: The options, in words.
    """

    operator: Operator
    shape: tuple[int, ...]
    mask: np.ndarray | None
    noise: Any
    bounds: tuple[float | None, float | None]
    settings: dict[str, str]


def measurement_order(options: Namespace, signal: Order) -> Order:
    """Without a matrix, a measurement has the entries of the signal."""
    return signal if options.matrix is None else Order()


def read_forward(
    options: Namespace, signal_shape: tuple[int, ...], signal: Order, measurement: Order
) -> Forward:
    """The measurement of signals of this shape, with named entries put in the two orders."""
    operator: Operator = Scaling(1.0, signal_shape)
    if options.blur is not None:
        kernel = _number_or_file("--blur", options.blur)
        if isinstance(kernel, float):
            kernel = gaussian_kernel(kernel, len(signal_shape))
        kernel = np.atleast_1d(kernel.squeeze()) if len(signal_shape) == 1 else kernel
        operator = Convolution(kernel, signal_shape, options.boundary)
    if options.matrix is not None:
        matrix = read_array(options.matrix, columns=signal, rows=measurement, keep_sparse=True)
        matrix = as_operator(matrix, signal_shape, f"The matrix {options.matrix}")
        operator = matrix if options.blur is None else matrix.after(operator)
    shape, mask = operator.output_shape, None
    noise = _number_or_file("--noise", options.noise, measurement)
    if not isinstance(noise, float):
        noise = _single(noise, shape, options.noise)
    if options.mask is not None:
        levels = _single(read_array(options.mask, columns=measurement), shape, options.mask)
        if not np.isin(levels, [0, 1]).all() or not levels.any():
            raise ValueError(
                f"The mask {options.mask} must hold only 1 (white) where a value is measured and "
                "0 (black) where it is not, with at least one 1."
            )
        mask = levels == 1
        is_bare = options.blur is None and options.matrix is None
        operator = Mask(mask) if is_bare else Mask(mask).after(operator)
        noise = noise if isinstance(noise, float) else noise[mask]
    names = ["noise", "matrix", "blur", "mask", "lower", "upper", "seed"]
    names += ["boundary"] * (options.blur is not None)
    settings = {name: str(value) for name in names if (value := getattr(options, name)) is not None}
    return Forward(operator, shape, mask, noise, (options.lower, options.upper), settings)


def _number_or_file(option: str, argument: str, order: Order | None = None) -> Any:
    try:
        number = float(argument)
    except ValueError:
        if not any(map(str.isalpha, argument)):
            raise ValueError(
                f"{option} takes a number such as 0.05, or a file, but got {argument!r}."
            ) from None
        return read_array(argument, columns=order)
    return float(positive(option, number))


def _single(array: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    stack = as_stack(array, shape, name)
    if len(stack) > 1:
        raise ValueError(f"{name} must have one row, for all measurements, but has {len(stack)}.")
    return stack[0]
