"""Bounds on the entries of the signal."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.checks import numeric_array, real_array
from gibbsprior.core.precision import AnyArray, Array


class Box(eqx.Module):
    """Flat lower and upper bounds, each None where there is none. Entries may be infinite."""

    lower: np.ndarray | None
    upper: np.ndarray | None

    @property
    def is_everything(self) -> bool:
        """Whether there are no bounds."""
        return self.lower is None and self.upper is None

    def about(self, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bounds on x − center, infinite where there are none."""
        lower = -np.inf if self.lower is None else self.lower
        return lower - center, (np.inf if self.upper is None else self.upper) - center

    def holds(self, x: np.ndarray) -> np.ndarray:
        """Whether each point along the last axis is inside."""
        return (self.clip(x) == x).all(axis=-1)

    def within(self, support: tuple[np.ndarray, np.ndarray] | None) -> "Box":
        """The part of this box that lies between these limits."""
        if support is None:
            return self
        lower, upper = self.about(np.zeros(len(support[0])))
        sides = np.maximum(lower, support[0]), np.minimum(upper, support[1])
        return read_bounds(sides, lower.shape)

    def mirror(self, x: np.ndarray) -> np.ndarray:
        """Points outside the box, reflected into it."""
        return self.clip(2 * self.clip(x) - x)

    def clip(self, x: AnyArray) -> AnyArray:
        """The nearest point of the box, in NumPy or JAX."""
        return x if self.is_everything else x.clip(*self.about(np.zeros(())))

    def squash(self, u: Array, width: Array) -> tuple[Array, Array]:
        """A smooth bijection onto the box, near the identity well inside, and its log Jacobian."""
        lower, upper = self.about(np.zeros(()))
        above, below = (u - lower) / width, (upper - u) / width
        x = self.clip(u) + width * (jax.nn.softplus(-abs(above)) - jax.nn.softplus(-abs(below)))
        log_slope = jax.nn.log_sigmoid(above) + jax.nn.log_sigmoid(below)
        return x, (log_slope + jnp.log(-jnp.expm1((lower - upper) / width))).sum()


def read_bounds(bounds: Any, shape: tuple[int, ...]) -> Box:
    """Check the user's ``(lower, upper)``."""
    if bounds is None:
        return Box(None, None)
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeError(f"bounds must be a pair (lower, upper), such as (0, None), not {bounds!r}.")
    lower, upper = (
        _side("lower", bounds[0], -np.inf, shape),
        _side("upper", bounds[1], np.inf, shape),
    )
    if lower is not None and upper is not None and (lower >= upper).any():
        index = np.argmax(lower >= upper)
        raise ValueError(
            f"Each lower bound must be below its upper bound, but got {lower[index]:g} and "
            f"{upper[index]:g}."
        )
    return Box(lower, upper)


def _side(side: str, value: Any, absent: float, shape: tuple[int, ...]) -> np.ndarray | None:
    name = f"The {side} bound"
    if value is None or (numeric_array(name, value) == absent).all():
        return None
    array = numeric_array(name, value)
    real_array(name, np.where(array == absent, 0, array))
    if array.shape not in {(), shape, (math.prod(shape),)}:
        raise ValueError(f"{name} must be one number or have shape {shape}, not {array.shape}.")
    return array.ravel() + np.zeros(math.prod(shape))
