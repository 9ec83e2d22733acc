"""The interface of a noise model.

Each has the form log p(y | x) = constant − level.energy(misfit, count/2), with a misfit of at
least 0, after a linear map has standardised the measurements and zeroed the missing ones.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from gibbsprior.core.labels import Axes, axes_of
from gibbsprior.core.precision import AnyArray, Array
from gibbsprior.inference.box import Box
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.structure.scale import FixedScale, ScaleLaw

Slope = Callable[[Array], Array]


class NoiseModel(eqx.Module):
    """How measurements scatter around Ax. Arrays are flat, with the measurements last."""

    # The axes of each field that was given with labels. ``flattened`` leaves none.
    given_axes: tuple[tuple[str, Axes], ...] = eqx.field(
        default=(), static=True, repr=False, kw_only=True
    )

    is_log_concave: ClassVar[bool] = False
    """Whether the misfit is known to be convex in Ax."""

    is_rate: ClassVar[bool] = False
    """Whether Ax is a rate, which must be positive where y is."""

    @abc.abstractmethod
    def misfit(self, prediction: AnyArray, y: AnyArray, observed: Array) -> AnyArray:
        """The misfit of standardised values, in NumPy or JAX."""

    @abc.abstractmethod
    def log_constant(self, y: np.ndarray, observed: np.ndarray) -> np.ndarray:
        """The constant, for each row of standardised values."""

    @abc.abstractmethod
    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        """The law of the observed entries, inside a NumPyro model."""

    @abc.abstractmethod
    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: np.ndarray | float
    ) -> np.ndarray:
        """Measurements, where ``level`` is the factor on the noise's variance."""

    @abc.abstractmethod
    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
        """log p(y_i | the other y, x, level), for a y with NaN where it is missing."""

    @abc.abstractmethod
    def scores(self, rng: np.random.Generator, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The residuals of standardised values, as standard normal numbers at a level of 1."""

    @property
    def level(self) -> ScaleLaw:
        """Hook: the law of the factor on the noise's variance."""
        return FixedScale()

    @property
    def unit(self) -> float:
        """Hook: the standard deviation at a ``level`` of 1, if measurements share it."""
        return 1.0

    @property
    def is_log_concave_below_zero(self) -> bool:
        """Hook: whether ``is_log_concave`` holds where Ax can be negative too."""
        return True

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> "NoiseModel":
        """Hook: this model for flat measurements, given the shapes that one may have."""
        return self

    def check(self, y: np.ndarray, box: Box) -> None:
        """Hook: refuse measurements or bounds that this model cannot have."""

    def standardizer(self, observed: np.ndarray) -> tuple[Operator, float]:
        """Hook: the standardising map, and the log of its Jacobian on the observed entries."""
        return diagonal_standardizer(np.asarray(1.0), observed)

    def finite_misfit(
        self, prediction: AnyArray, y: AnyArray, observed: Array, softness: Array | float
    ) -> AnyArray:
        """Hook: the misfit, with a wall to descend where it is infinite, gentler if softer."""
        return self.misfit(prediction, y, observed)

    def slope_near(self, typical: Array, y: Array, observed: Array) -> tuple[Slope, Array]:
        """Hook: the misfit's gradient or a cheap likeness of it, and the curvature at a point."""
        slope = jax.grad(lambda prediction: self.misfit(prediction, y, observed))
        return slope, jax.jvp(slope, (typical,), (jnp.ones_like(typical),))[1]

    def gaussian_stand_in(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Hook: weights w and values t such that the misfit is roughly ‖w·(prediction − t)‖²/2."""
        return np.asarray(1.0), y


def given_axes(**fields: Any) -> tuple[tuple[str, Axes], ...]:
    """``NoiseModel.given_axes``, from what the user gave for each field."""
    return tuple((name, axes) for name, value in fields.items() if (axes := axes_of(value)))


def per_measurement(
    name: str, value: np.ndarray, shapes: list[tuple[int, ...]], parts: int
) -> np.ndarray:
    """A parameter as one number, or as one for each flat real measurement."""
    if value.shape not in [(), *shapes]:
        raise ValueError(
            f"{name} must be one number, or one for each measurement (shape {shapes[0]}), but has "
            f"shape {value.shape}."
        )
    # Equal entries stay one number, which keeps a circulant problem circulant.
    return np.asarray(value.flat[0]) if np.ptp(value) == 0 else np.tile(value.ravel(), parts)


def diagonal_standardizer(sd: np.ndarray, observed: np.ndarray) -> tuple[Operator, float]:
    """``NoiseModel.standardizer`` for independent noise of this size."""
    factor = 1 / sd if observed.all() else observed / sd
    return Scaling(factor, observed.shape), -float((observed * np.log(sd)).sum())
