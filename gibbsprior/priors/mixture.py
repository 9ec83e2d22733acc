"""A mixture of Gibbs priors, each with its own centre, as a NumPyro distribution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.bodies.linear import Preimage, ellipsoid_whitener
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.checks import is_traced, positive
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.labels import shared_axes
from gibbsprior.core.precision import Array, to_jax
from gibbsprior.core.space import SignalSpace
from gibbsprior.priors.base import Prior
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.structure.mixtures import EllipsoidMixture


class GibbsMixture(Prior):
    """The density Σ w_k p_k of clusters, each the Gibbs prior of an ellipsoid about its own centre.

    ``fit(X, clusters=...)`` learns one. Its ``center`` is the weighted mean of the clusters'.

    Args:
        parts: The clusters' priors. Their scales are all fixed or all random.
        weights: One for each part, above 0. They need not sum to 1, and by default are equal.
        report: How the prior was obtained; ``fit`` sets it.
        validate_args: As for any NumPyro distribution.

    Example:
        >>> gp.GibbsMixture([gp.GibbsPrior(gp.LpBall(2, 2), c) for c in (-9, 9)], [1, 3])
        GibbsMixture(2 clusters, shape=(2,), fixed scale)
    """

    pytree_data_fields = ("clusters",)

    clusters: EllipsoidMixture  # About ``center``.

    def __init__(
        self,
        parts: Sequence[GibbsPrior],
        weights: Any = None,
        *,
        report: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        whiteners = _whiteners(parts)
        weights = positive("weights", np.ones(len(parts)) if weights is None else weights, 1)
        if len(weights) != len(parts):
            raise ValueError(f"There are {len(parts)} parts, but {len(weights)} weights.")
        weights, centers = weights / weights.sum(), np.stack([p.flat_center for p in parts])
        center = weights @ centers
        scale = jax.tree.map(lambda *values: np.stack(values), *(part.scale for part in parts))
        determinants = np.linalg.slogdet(whiteners)[1]
        self.clusters = EllipsoidMixture(
            np.log(weights), centers - center, whiteners, determinants, scale
        )
        space = replace(
            parts[0].space, axes=shared_axes("The parts", [p.space.axes for p in parts])
        )
        super().__init__(space.unflatten(center), report, validate_args, space)

    @staticmethod
    def _of(
        clusters: EllipsoidMixture,
        center: np.ndarray,
        report: Any,
        space: SignalSpace | None = None,
    ) -> GibbsMixture:
        """The mixture that has these very arrays."""
        mixture = object.__new__(GibbsMixture)
        mixture.clusters = clusters
        Prior.__init__(mixture, center, report, None, space)
        return mixture

    @property
    def weights(self) -> np.ndarray:
        """The clusters' probabilities."""
        return np.exp(self.clusters.log_weights)

    @property
    def parts(self) -> tuple[GibbsPrior, ...]:
        """The clusters' priors."""
        clusters, ball = self.clusters, LpBall(self.dim, 2)
        return tuple(
            GibbsPrior(
                Preimage(ball, clusters.whiteners[k]),
                self.flat_center + clusters.centers[k],
                shape=self.space,
                scale=clusters.part_scale(k),
            )
            for k in range(len(clusters))
        )

    def membership(self, signals: Any) -> np.ndarray:
        """The probability that each signal belongs to each cluster.

        Args:
            signals: Of shape (..., *signal shape).

        Returns:
            Probabilities of shape (..., clusters).

        Example:
            >>> parts = [gp.GibbsPrior(gp.LpBall(2, 2), c) for c in (-9, 9)]
            >>> gp.GibbsMixture(parts, [1, 3]).membership([0, 0]).round(2)
            array([0.25, 0.75])
        """
        gauges = self.clusters.gauges(self._offsets(signals))
        return special.softmax(self.clusters.log_joint(gauges), axis=-1)

    def gauges(self, signals: Any) -> np.ndarray:
        """The gauge of each signal in the cluster that it most probably belongs to.

        Args:
            signals: Of shape (..., *signal shape).

        Returns:
            One number for each signal, in NumPy float64.

        Example:
            >>> parts = [gp.GibbsPrior(gp.LpBall(2, 2), c) for c in (-9, 9)]
            >>> gp.GibbsMixture(parts).gauges([[12, 13]])
            array([5.])
        """
        return self.clusters.own_gauges(self._offsets(signals))

    def energies(self, signals: Any) -> np.ndarray:
        return -self.clusters.log_density(self._offsets(signals))

    def log_normalizer(self) -> Estimate:
        """0, since ``energies`` includes every cluster's normaliser."""
        return Estimate(0.0)

    def _draw(self, key: Array, sample_shape: tuple[int, ...]) -> jax.Array:
        offsets = _draw(to_jax(self.clusters), key, int(np.prod(sample_shape)))
        return self.space.unflatten(
            jnp.add(to_jax(self.flat_center), offsets.reshape(*sample_shape, self.dim))
        )

    def _log_prob(self, offsets: jax.Array) -> jax.Array:
        return to_jax(self.clusters).log_density(offsets)

    def _spread(self) -> np.ndarray:
        return self.clusters.spread()

    def __repr__(self) -> str:
        scale = "random scales" if self.clusters.scale.is_random else "fixed scale"
        return f"GibbsMixture({len(self.clusters)} clusters, shape={self.event_shape}, {scale})"


def _whiteners(parts: Sequence[GibbsPrior]) -> np.ndarray:
    """Those of parts that can be mixed."""
    if not isinstance(parts, Sequence) or {isinstance(p, GibbsPrior) for p in parts} != {True}:
        raise TypeError(f"parts must be a list of one or more GibbsPriors, but got {parts!r}.")
    if is_traced(parts):
        raise TypeError("The parts must have concrete parameters. Mix them outside the model.")
    if len(shapes := {part.event_shape for part in parts}) > 1:
        raise ValueError(f"The parts must describe signals of one shape, not {sorted(shapes)}.")
    if len({part.scale.is_random for part in parts}) > 1:
        raise ValueError("The parts' scales must be all fixed or all random.")
    whiteners = [ellipsoid_whitener(part.body) for part in parts]
    for index, whitener in enumerate(whiteners):
        if whitener is None:
            raise ValueError(
                f"Every part's body must be an ellipsoid, but part {index} is {parts[index]!r}. "
                "compare takes any mixture that gp.sources.mix makes."
            )
    return np.array(whiteners, float)


@eqx.filter_jit
def _draw(clusters: EllipsoidMixture, key: Array, count: int) -> Array:
    keys, dim = jax.random.split(key, 4), clusters.dim
    labels = jax.random.categorical(keys[0], clusters.log_weights, shape=(count,))
    laws = jax.tree.map(lambda values: values[labels], clusters.scale)
    # Under the unit ball's prior, z given v is N(0, vI), and v is χ² with d + 1 degrees.
    sd = jnp.sqrt(jax.random.chisquare(keys[1], dim + 1, (count,)))
    z = jax.random.normal(keys[2], (dim, count)) * sd * laws.draw(keys[3], jnp.zeros(count))

    def place(part: Array, x: Array) -> Array:
        own = clusters.centers[part] + jnp.linalg.solve(clusters.whiteners[part], z).T
        return jnp.where(labels[:, None] == part, own, x)

    return jax.lax.fori_loop(0, len(clusters), place, jnp.zeros((count, dim)))
