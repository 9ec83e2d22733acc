"""What every prior is: a NumPyro distribution of signals, with a centre and a report."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.batch_util import promote_batch_shape

from gibbsprior.core.checks import shape_tuple
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.labels import Axes
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.core.space import SignalSpace
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.priors.whitening import Whitened


class Prior(Distribution):
    """The calls that ``GibbsPrior`` and ``GibbsMixture`` share."""

    pytree_data_fields: tuple[str, ...] = ("center", "_whitened")
    pytree_aux_fields: tuple[str, ...] = ("space",)

    report: Any = None

    def __init__(
        self,
        center: np.ndarray,
        report: Any,
        validate_args: bool | None,
        space: SignalSpace | None = None,
    ) -> None:
        self.center, self.report = center, report
        self.space = space or SignalSpace(center.shape, is_complex=np.iscomplexobj(center))
        super().__init__(event_shape=center.shape, validate_args=validate_args)

    @property
    def dim(self) -> int:
        """The number of real unknowns in a signal."""
        return self.space.dim

    @property
    def flat_center(self) -> np.ndarray:
        """The centre, as a flat real vector."""
        return self.space.flatten(self.center)

    @property
    def has_independent_draws(self) -> bool:
        """Whether ``sample`` is exact."""
        return True

    @property
    def support(self) -> constraints.Constraint:
        entry = constraints.complex if self.space.is_complex else constraints.real
        return self._whitened or constraints.independent(entry, len(self.event_shape))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Draw signals: exactly if ``has_independent_draws``, else each by a Markov chain.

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
        return self._draw(key, tuple(sample_shape))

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
        value = self.space.aligned("value", value)
        value = jnp.asarray(value, dtype=complex if self.space.is_complex else float)
        if self._lead:
            return _batched_log_prob(self, value)
        return self._log_prob(jnp.subtract(self.space.flatten(value), to_jax(self.flat_center)))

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
        return -self.energies(signals) - self.log_normalizer().value

    def gauges(self, signals: Any) -> np.ndarray:
        """How large or rough each signal is, as the prior measures it."""
        raise NotImplementedError

    def energies(self, signals: Any) -> np.ndarray:
        """Minus ``log_density``, but for ``log_normalizer``."""
        raise NotImplementedError

    def log_normalizer(self) -> Estimate:
        """The log of the integral of exp(−``energies``)."""
        raise NotImplementedError

    def resized(self, shape: tuple[int, ...]) -> Self:
        """The prior for signals of this shape. Only image priors can change theirs."""
        if shape_tuple("shape", shape) != self.event_shape:
            raise ValueError(f"{self!r} cannot be resized to signals of shape {shape}.")
        return self

    def _labelled(self, axes: Axes) -> Self:
        """The same prior, for signals with these axes."""
        prior = copy.copy(self)
        prior.space = replace(self.space, axes=axes)
        return prior

    def without_estimated_volume(self) -> Self:
        """A prior whose ``log_prob`` leaves out any constant that would have to be estimated."""
        return self

    def tree_flatten(self) -> Any:
        self.__dict__["_whitened"] = self._whitened
        return super().tree_flatten()

    def _draw(self, key: Array, sample_shape: tuple[int, ...]) -> jax.Array:
        raise NotImplementedError

    def _log_prob(self, offsets: jax.Array) -> jax.Array:
        """The log density at flat values of x − center."""
        raise NotImplementedError

    def _spread(self) -> np.ndarray:
        """About a square root of the covariance."""
        raise NotImplementedError

    def _offsets(self, signals: Any) -> np.ndarray:
        return self.space.read("signals", signals) - self.flat_center

    @cached_property
    def _whitened(self) -> Whitened | None:
        # NumPyro takes a support to be constant, so a prior built inside a model must not whiten.
        if self.report is None or self.dim > DENSE_LIMIT or self.space.is_complex:
            return None
        with jax.core.eval_context():
            return Whitened.of(self.center.ravel(), self._spread(), self.event_shape)

    @property
    def _lead(self) -> tuple[int, ...]:
        """The axes that ``vmap`` or ``scan`` has put before every array."""
        return self.center.shape[: self.center.ndim - len(self.event_shape)]


@promote_batch_shape.register
def _promoted(prior: Prior) -> Prior:
    promoted = copy.copy(prior)
    promoted._batch_shape = prior._lead
    return promoted


def _batched_log_prob(prior: Prior, value: jax.Array) -> jax.Array:
    """``log_prob`` along the prior's first leading axis, which broadcasts with the value's."""
    batch = jnp.broadcast_shapes(value.shape[: -len(prior.event_shape)], prior._lead)
    value, axis = jnp.broadcast_to(value, batch + prior.event_shape), len(batch) - len(prior._lead)
    if prior._lead[0] == 1:
        return jax.tree.map(lambda leaf: leaf[0], prior).log_prob(value)
    return jax.vmap(Prior.log_prob, (0, axis), axis)(prior, value)
