"""The Gibbs density of a star body, as a NumPyro distribution."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from gibbsprior.bodies.base import StarBody, draws_of, require_body
from gibbsprior.bodies.resemblance import similar_ellipsoid
from gibbsprior.core.checks import real_array, shape_tuple
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.priors.volume import EstimatedVolume, left_out
from gibbsprior.priors.whitening import Whitened
from gibbsprior.structure.scale import FixedScale, ScaleLaw


class GibbsPrior(Distribution):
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

    pytree_data_fields = ("body", "center", "scale", "_whitened")
    pytree_aux_fields = ("_volume",)

    report: Any = None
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
        self.center = center.reshape(shape) if center.ndim else center + np.zeros(shape)
        if not isinstance(scale, ScaleLaw | None):
            raise TypeError(f"scale must be None or RandomScale(a, b), but got {scale!r}.")
        self.scale = FixedScale() if scale is None else scale
        self.report = report
        self._volume = EstimatedVolume(body) if body.closed_log_volume() is None else None
        super().__init__(event_shape=shape, validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return self._whitened or constraints.independent(constraints.real, len(self.event_shape))

    @cached_property
    def _whitened(self) -> Whitened | None:
        # NumPyro takes a support to be constant, so a prior built inside a model must not whiten.
        if self.report is None or self.body.dim > DENSE_LIMIT:
            return None
        with jax.core.eval_context():
            factor = similar_ellipsoid(self.body) * math.sqrt(self.body.dim + 1)
        return Whitened.of(self.center.ravel(), self.scale.typical * factor, self.event_shape)

    @property
    def _lead(self) -> tuple[int, ...]:
        """The axes that ``vmap`` or ``scan`` has put before every array."""
        return self.center.shape[: self.center.ndim - len(self.event_shape)]

    def tree_flatten(self) -> Any:
        self.__dict__["_whitened"] = self._whitened
        return super().tree_flatten()

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Draw signals: exactly if ``body.has_independent_draws``, else each by a Markov chain.

        Args:
            key: A JAX random key.
            sample_shape: How many.

        Returns:
            Draws of shape (*sample_shape, *signal shape).

        Example:
            >>> import jax
            >>> draws = gp.GibbsPrior(gp.LpBall(2, 1)).sample(jax.random.key(0), (5,))
        """
        if self._lead:
            each = jax.vmap(
                lambda prior, key: prior.sample(key, sample_shape), 0, len(sample_shape)
            )
            return each(self, jax.random.split(key, self._lead[0]))
        body_key, scale_key = jax.random.split(key) if self.scale.is_random else (key, key)
        points = draws_of(self.body, body_key, math.prod(sample_shape))
        return _placed(points, *to_jax((self.center, self.scale)), scale_key, tuple(sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        """The normalised log density. On first use it estimates a volume that has no formula.

        Args:
            value: Signals, of shape (..., *signal shape).
            intermediates: Unused; NumPyro passes it.

        Returns:
            One number for each signal, in the caller's precision.

        Example:
            >>> logs = gp.GibbsPrior(gp.LpBall(2, 1)).log_prob(np.zeros((5, 2)))
        """
        value = jnp.asarray(value, dtype=float)
        if self._lead:
            return _batched_log_prob(self, value)
        center, scale = to_jax((self.center, self.scale))
        gauge = self.body.gauge(self.flatten(value) - center.ravel())
        log_volume = (
            self.body.closed_log_volume() if self._volume is None else self._volume(self.body)
        )
        assert log_volume is not None
        log_normalizer = jnp.asarray(log_volume + math.lgamma(self.body.dim + 1), dtype=float)
        return -jnp.add(scale.energy(gauge, self.body.dim), log_normalizer)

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
        flat = self.flatten(real_array("signals", signals))
        return self.body.gauge_rows(flat - self.center.ravel())

    def log_density(self, signals: Any) -> np.ndarray:
        """``log_prob`` in NumPy float64 whatever JAX's precision.

        Args:
            signals: Of shape (..., *signal shape).

        Returns:
            One number for each signal.

        Example:
            >>> gp.GibbsPrior(gp.LpBall(2, 1)).log_density([[0, 0]])
            array([-1.38629436])
        """
        return -self.scale.energy(self.gauges(signals), self.body.dim) - self.log_normalizer().value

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

    def flatten(self, signals: Array) -> Array:
        """Lay signals out as the body takes them, refusing any other shape.

        Args:
            signals: Of shape (..., *signal shape).

        Returns:
            Flat vectors, of shape (..., dim).

        Example:
            >>> flat = gp.GibbsPrior(gp.TotalVariation((4, 4))).flatten(np.ones((5, 4, 4)))
        """
        shape, rank = signals.shape, len(self.event_shape)
        if shape[-rank:] != self.event_shape:
            raise ValueError(
                f"This prior describes signals of shape {self.event_shape}, but got shape {shape}."
            )
        return signals.reshape(*shape[:-rank], self.body.dim)

    def __repr__(self) -> str:
        scale = f"{self.scale!r}" if self.scale.is_random else "fixed scale"
        return f"GibbsPrior({type(self.body).__name__}, shape={self.event_shape}, {scale})"


@promote_batch_shape.register
def _promoted(prior: GibbsPrior) -> GibbsPrior:
    promoted = copy.copy(prior)
    promoted._batch_shape = prior._lead
    return promoted


def _batched_log_prob(prior: GibbsPrior, value: jax.Array) -> jax.Array:
    """``log_prob`` along the prior's first leading axis, which broadcasts with the value's."""
    batch = jnp.broadcast_shapes(value.shape[: -len(prior.event_shape)], prior._lead)
    value, axis = jnp.broadcast_to(value, batch + prior.event_shape), len(batch) - len(prior._lead)
    if prior._lead[0] == 1:
        return jax.tree.map(lambda leaf: leaf[0], prior).log_prob(value)
    return jax.vmap(GibbsPrior.log_prob, (0, axis), axis)(prior, value)


@eqx.filter_jit
def _placed(
    points: Array, center: Array, scale: ScaleLaw, key: Array, sample_shape: tuple[int, ...]
) -> jax.Array:
    points *= scale.draw(key, jnp.zeros((len(points), 1)))
    return jnp.add(center, points.reshape(sample_shape + center.shape))
