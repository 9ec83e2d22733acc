"""Checks of user input."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from gibbsprior.core.resources import available_memory


def is_traced(tree: Any) -> bool:
    """Whether any array in ``tree`` belongs to a caller's ``jit``, ``grad`` or ``vmap``."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def numeric_array(name: str, value: Any) -> np.ndarray:
    """A float64 or complex128 copy of ``value``, with masked entries as NaN."""
    try:
        array = np.ma.asanyarray(value)
        return np.asarray(array.astype(complex if np.iscomplexobj(array) else float).filled(np.nan))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be an array of numbers, but got {type(value).__name__}: {error}"
        ) from None


def require_finite(name: str, array: np.ndarray) -> None:
    """Refuse NaN and infinity, naming the first such entry."""
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        place = f" at index {index}" if index else ""
        raise ValueError(f"{name} must be finite, but is {array[index]}{place}.")


def finite_array(name: str, value: Any) -> Any:
    """A finite float64 or complex128 copy of ``value``. A traced value passes."""
    if is_traced(value):
        return value
    require_finite(name, array := numeric_array(name, value))
    return array


def real_array(name: str, value: Any, ndim: int | None = None) -> Any:
    """A finite float64 copy of ``value``. A traced value passes with its rank alone checked."""
    array = value
    if not is_traced(value):
        array = numeric_array(name, value)
        if np.iscomplexobj(array):
            raise TypeError(f"{name} must be real, but is complex.")
        require_finite(name, array)
    if ndim is not None and array.ndim != ndim:
        kind = {0: "one number", 1: "a vector", 2: "a matrix"}.get(ndim, f"{ndim}-dimensional")
        raise ValueError(f"{name} must be {kind}, but has shape {array.shape}.")
    return array


def positive(name: str, value: Any, ndim: int | None = 0) -> Any:
    """As ``real_array``, with every entry above zero."""
    array = real_array(name, value, ndim)
    if not is_traced(array) and not (array > 0).all():
        raise ValueError(f"{name} must be positive, but got {array.min():g}.")
    return array


def probability(name: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    if not 0 < (number := float(real_array(name, value, 0))) < 1:
        raise ValueError(f"{name} must be between 0 and 1, such as 0.9, but got {value}.")
    return number


def integer(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, but got {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, but got {value}.")
    return int(value)


def shape_tuple(name: str, value: Any) -> tuple[int, ...]:
    """A length or a sequence of lengths, as a tuple."""
    return tuple(integer(f"Each length in {name}", n) for n in np.atleast_1d(value).tolist())


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """One of the named choices."""
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}, but got {value!r}.")
    return value


def require_memory(what: str, shape: tuple[int, ...], remedy: str) -> None:
    """Refuse at once a float64 array that would take over half of the available memory."""
    needed, available = 8 * math.prod(shape), available_memory()
    if needed > available / 2:
        raise ValueError(
            f"{what} would take {needed / 2**30:,.1f} GiB, which is over half of the "
            f"{available / 2**30:,.1f} GiB of memory available. {remedy}"
        )
