"""The Gibbs density of a star body, as a NumPyro distribution."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody, draws_of, require_body
from gibbsprior.bodies.resemblance import similar_ellipsoid
from gibbsprior.core.checks import finite_array, real_array, shape_tuple
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.labels import axes_of
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.core.space import SignalSpace
from gibbsprior.priors.base import Prior
from gibbsprior.priors.volume import EstimatedVolume, left_out
from gibbsprior.structure.scale import FixedScale, ScaleLaw


class GibbsPrior(Prior):
    """The density p(x) = exp(−‖x − center‖_K) / (vol(K) Γ(d+1)) of a star body K.

    Args:
        body: K, which takes signals flattened by rows.
        center: A signal or one number. None is the origin. If it is complex, so are the signals,
            and K takes their real parts and then their imaginary parts.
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
        shape: int | tuple[int, ...] | SignalSpace | None = None,
        scale: ScaleLaw | None = None,
        report: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.body = require_body(body)
        axes = axes_of(center)
        center = finite_array("center", 0.0 if center is None else center)
        space = _space_of(body, center, shape)
        if space.dim != body.dim:
            raise ValueError(
                f"A body in {body.dim} dimensions cannot have {'complex ' * space.is_complex}"
                f"signals of shape {space.shape}."
            )
        if axes and center.shape == space.shape:
            space = replace(space, axes=axes)
        if center.shape == (body.dim,) and not np.iscomplexobj(center):
            center = space.unflatten(center)
        if center.shape not in {(), space.shape}:
            raise ValueError(
                f"center must be one number or have shape {space.shape}, not {center.shape}."
            )
        center = center if space.is_complex else real_array("center", center)
        center = center + np.zeros(space.shape, complex if space.is_complex else float)
        if not isinstance(scale, ScaleLaw | None):
            raise TypeError(f"scale must be None or RandomScale(a, b), but got {scale!r}.")
        self.scale = FixedScale() if scale is None else scale
        self._volume = EstimatedVolume(body) if body.closed_log_volume() is None else None
        super().__init__(center, report, validate_args, space)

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
        levels = self.space.planes(self.flat_center).reshape(self.space.plane_count, -1)
        if np.ptp(levels, axis=1).any():
            raise ValueError("Only a prior whose center is one constant in space can be resized.")
        center = body.space.from_planes(np.multiply.outer(levels[:, 0], np.ones(body.space.grid)))
        space = replace(body.space, axes=self.space.unplaced_axes)
        return GibbsPrior(body, center, shape=space, scale=self.scale)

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
        placed = _placed(points, *to_jax((self.flat_center, self.scale)), scale_key)
        return self.space.unflatten(placed.reshape(*sample_shape, self.dim))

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
        axis, name = self.space.channel_axis, type(self.body).__name__
        kind = f", channel_axis={axis}" * (axis is not None) + ", complex" * self.space.is_complex
        return f"GibbsPrior({name}, shape={self.event_shape}{kind}, {scale})"


def _space_of(body: StarBody, center: Array, shape: Any) -> SignalSpace:
    """The body's own space, unless the shape or the centre asks for another."""
    if isinstance(shape, SignalSpace):
        return shape
    is_complex = np.iscomplexobj(center)
    if shape is None:
        shape = center.shape if center.ndim > (not is_complex) else body.space.shape
    space = SignalSpace.of(shape, is_complex=is_complex)
    is_own = space.shape == body.space.shape and (body.space.is_complex or not is_complex)
    return body.space if is_own else space


@eqx.filter_jit
def _placed(points: Array, center: Array, scale: ScaleLaw, key: Array) -> jax.Array:
    return jnp.add(center, points * scale.draw(key, jnp.zeros((len(points), 1))))
