"""Mixtures, whose ray integrals are sums over the components (Example 4)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.radial import RadialMean
from gibbsprior.core.precision import Array
from gibbsprior.operators.base import Operator
from gibbsprior.projection.sources.base import Projection, Rays, Source, dilated_by_volume
from gibbsprior.projection.sources.quadrature import rays_of
from gibbsprior.projection.sources.rays import MixedRays, over_parts


class Mixture(Source):
    """The density Σ w_i p_i."""

    parts: tuple[Source, ...]
    log_weights: np.ndarray

    def point_log_density(self, x: Array) -> Array:
        logs = over_parts(lambda part, _: part.point_log_density(x), self.parts)
        return jax.nn.logsumexp(self.log_weights + logs)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        logs = np.stack([part.log_density(x) for part in self.parts], axis=-1)
        return special.logsumexp(self.log_weights + logs, axis=-1)

    def draw(self, key: Array, count: int) -> Array:
        label_key, part_key = jax.random.split(key)
        labels = jax.random.categorical(label_key, self.log_weights, shape=(count,))
        draws = over_parts(
            lambda part, index: part.draw(jax.random.fold_in(part_key, index), count), self.parts
        )
        return draws[labels, jnp.arange(count)]

    def sample(self, count: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        counts = rng.multinomial(count, special.softmax(self.log_weights))
        seeds = rng.integers(2**31, size=len(counts)).tolist()
        draws = [p.sample(n, s) for p, n, s in zip(self.parts, counts, seeds, strict=True) if n]
        return rng.permutation(np.concatenate(draws))

    def location(self) -> np.ndarray:
        locations = np.stack([part.location() for part in self.parts])
        # Written so that equal locations give that very location.
        return locations[0] + np.exp(self.log_weights) @ (locations - locations[0])

    @property
    def has_mean(self) -> bool:
        return all(part.has_mean for part in self.parts)

    @property
    def modes_found(self) -> int:
        return sum(part.modes_found for part in self.parts)

    @property
    def normalizer_error(self) -> float:
        return float(np.exp(self.log_weights) @ [part.normalizer_error for part in self.parts])

    @property
    def is_continuous(self) -> bool:
        return all(part.is_continuous and part.box() is None for part in self.parts)

    def closed_projection(self, center: np.ndarray, seed: int) -> Projection | None:
        fitted = []
        for part in self.parts:
            if (projection := part.closed_projection(center, seed)) is None:
                return None
            fitted.append(projection.body)
        log_volumes = np.array([body.log_volume(seed).value for body in fitted])
        body = RadialMean(fitted, self.log_weights - log_volumes, self.dim + 1)
        method = "closed form, the harmonic Blaschke combination of the components' bodies"
        return dilated_by_volume(body, body.log_volume(seed), method)

    def closed_cross_gauge(self, body: StarBody, center: np.ndarray) -> float | None:
        means = [part.closed_cross_gauge(body, center) for part in self.parts]
        return None if None in means else float(np.exp(self.log_weights) @ means)

    def closed_log_evidence(self, forward: Operator, y: np.ndarray) -> float | None:
        logs = [part.closed_log_evidence(forward, y) for part in self.parts]
        return None if None in logs else special.logsumexp(self.log_weights + logs)

    def special_rays(self, center: np.ndarray) -> Rays:
        return MixedRays(tuple(rays_of(part, center) for part in self.parts), self.log_weights)


def mixture_of(weights: np.ndarray, parts: Sequence[Source]) -> Source:
    """The mixture of the parts whose weight is positive."""
    kept = tuple(part for part, weight in zip(parts, weights, strict=True) if weight > 0)
    if len(kept) == 1:
        return kept[0]
    return Mixture(kept[0].shape, kept, np.log(weights[weights > 0] / weights.sum()))
