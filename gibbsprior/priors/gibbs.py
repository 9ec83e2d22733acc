"""The Gibbs density of a star body, as a NumPyro distribution."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody, draws_of, require_body
from gibbsprior.bodies.resemblance import similar_ellipsoid
from gibbsprior.core.checks import real_array, shape_tuple
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.priors.base import Prior
from gibbsprior.priors.volume import EstimatedVolume, left_out
from gibbsprior.structure.scale import FixedScale, ScaleLaw


class GibbsPrior(Prior):
    """The density p(x) = exp(−‖x − center‖_K) / (vol(K) Γ(d+1)) of a star body K.

    Args:
        body: K, which takes signals flattened by rows.
        center: A signal or one number. None is the origin.
        shape: The shape of a signal. By default it is the centre's, or flat.
        scale: A ``RandomScale`` to mix the density over the dilates of K.
        report: How the prior was obtained; ``fit`` and ``project`` set it.
        validate_args: As for any NumPyro distribution.

    Example:
        >>> gp.GibbsPrior(gp.LpBall(6, 1), shape=(2, 3))
        GibbsPrior(LpBall, shape=(2, 3), fixed scale)
    """

    pytree_data_fields = ("body", "scale")
    pytree_aux_fields = ("_volume",)

    _volume: Callable[[StarBody], Array | float] | None

    def __init__(
        self,
        body: StarBody,
        center: Any = None,
        *,
        shape: int | tuple[int, ...] | None = None,
        scale: ScaleLaw | None = None,
        report: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.body = require_body(body)
        center = real_array("center", 0.0 if center is None else center)
        if shape is None:
            shape = center.shape if center.ndim > 1 else body.signal_shape
        shape = shape_tuple("shape", shape)
        if math.prod(shape) != body.dim:
            raise ValueError(
                f"A body in {body.dim} dimensions cannot have signals of shape {shape}."
            )
        if center.shape not in {(), shape, (body.dim,)}:
            raise ValueError(
                f"center must be one number or have shape {shape}, not {center.shape}."
            )
        center = center.reshape(shape) if center.ndim else center + np.zeros(shape)
        if not isinstance(scale, ScaleLaw | None):
            raise TypeError(f"scale must be None or RandomScale(a, b), but got {scale!r}.")
        self.scale = FixedScale() if scale is None else scale
        self._volume = EstimatedVolume(body) if body.closed_log_volume() is None else None
        super().__init__(center, report, validate_args)

    @property
    def has_independent_draws(self) -> bool:
        """Whether ``sample`` is exact."""
        return self.body.has_independent_draws

    def log_normalizer(self) -> Estimate:
        """log(vol(K) Γ(d+1)).

        Returns:
            The value, with the standard error that ``log_prob`` inherits.

        Example:
            >>> print(gp.GibbsPrior(gp.LpBall(2, 1)).log_normalizer())
            1.38629 (closed form)
        """
        return self.body.log_volume() + math.lgamma(self.body.dim + 1)

    def gauges(self, signals: Any) -> np.ndarray:
        """‖x − center‖_K.

        Args:
            signals: Of shape (..., *signal shape).

        Returns:
            One number for each signal, in NumPy float64 whatever JAX's precision.

        Example:
            >>> gp.GibbsPrior(gp.LpBall(2, 1)).gauges([[3, -4]])
            array([7.])
        """
        return self.body.gauge_rows(self._offsets(signals))

    def energies(self, signals: Any) -> np.ndarray:
        return self.scale.energy(self.gauges(signals), self.dim)

    def resized(self, shape: tuple[int, ...]) -> GibbsPrior:
        """Carry an image prior to another size.

        Args:
            shape: The new shape, with as many axes as the old.

        Returns:
            The same regulariser for signals of that shape.

        Example:
            >>> larger = gp.GibbsPrior(gp.TotalVariation((4, 4))).resized((8, 6))
        """
        shape = shape_tuple("shape", shape)
        if shape == self.event_shape:
            return self
        body = self.body.resized(shape)
        if np.ptp(self.center) > 0:
            raise ValueError("Only a prior whose center is one constant can be resized.")
        return GibbsPrior(body, self.center.flat[0], shape=shape, scale=self.scale)

    def without_estimated_volume(self) -> GibbsPrior:
        """Skip a constant that MCMC does not need.

        Returns:
            A copy whose ``log_prob`` leaves out the volume if that would have to be estimated.

        Example:
            >>> prior = gp.GibbsPrior(gp.TotalVariation((4, 4))).without_estimated_volume()
        """
        prior = copy.copy(self)
        if self._volume is not None:
            prior._volume = left_out
        return prior

    def _draw(self, key: Array, sample_shape: tuple[int, ...]) -> jax.Array:
        body_key, scale_key = jax.random.split(key) if self.scale.is_random else (key, key)
        points = draws_of(self.body, body_key, math.prod(sample_shape))
        return _placed(points, *to_jax((self.center, self.scale)), scale_key, sample_shape)

    def _log_prob(self, offsets: jax.Array) -> jax.Array:
        log_volume = (
            self.body.closed_log_volume() if self._volume is None else self._volume(self.body)
        )
        assert log_volume is not None
        log_normalizer = jnp.asarray(log_volume + math.lgamma(self.dim + 1), dtype=float)
        energy = to_jax(self.scale).energy(self.body.gauge(offsets), self.dim)
        return -jnp.add(energy, log_normalizer)

    def _spread(self) -> np.ndarray:
        return self.scale.typical * similar_ellipsoid(self.body) * math.sqrt(self.dim + 1)

    def __repr__(self) -> str:
        scale = f"{self.scale!r}" if self.scale.is_random else "fixed scale"
        return f"GibbsPrior({type(self.body).__name__}, shape={self.event_shape}, {scale})"


@eqx.filter_jit
def _placed(
    points: Array, center: Array, scale: ScaleLaw, key: Array, sample_shape: tuple[int, ...]
) -> jax.Array:
    points *= scale.draw(key, jnp.zeros((len(points), 1)))
    return jnp.add(center, points.reshape(sample_shape + center.shape))
