"""Densities ψ(‖x − c‖_L), whose projection about c is a dilate of L (Example 2)."""

import math

import jax
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.linear import Ellipsoid, Preimage
from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.operators.base import Scaling
from gibbsprior.projection.sources.base import Box, Projection, Rays, Source, dilated_to_fit
from gibbsprior.projection.sources.profiles import Flat, Profile
from gibbsprior.projection.sources.rays import ContourRays


class Contoured(Source):
    """The density ∝ profile(‖x − center‖), whose contours are the dilates of ``body``."""

    body: StarBody
    profile: Profile
    center: np.ndarray
    log_normalizer: np.ndarray

    def __init__(self, body: StarBody, profile: Profile, center: np.ndarray) -> None:
        self.shape, self.center = center.shape or (1,), center.ravel()
        self.body, self.profile = body, profile
        radial = math.log(body.dim) + profile.log_moments()[0]
        self.log_normalizer = np.asarray(body.log_volume().value + radial)

    def point_log_density(self, x: Array) -> Array:
        return self.profile.log_value(self.body.point_gauge(x - self.center)) - self.log_normalizer

    def draw(self, key: Array, count: int) -> Array:
        direction_key, gauge_key = jax.random.split(key)
        points = self.body.draw(direction_key, count)
        factors = self.profile.draw(gauge_key, count) / jax.vmap(self.body.point_gauge)(points)
        return self.center + factors[:, None] * points

    def location(self) -> np.ndarray:
        return self.center

    @property
    def has_mean(self) -> bool:
        return math.isfinite(self.profile.mean())

    @property
    def is_log_concave(self) -> bool:
        if not self.profile.is_log_concave:
            return False
        verdict = self.body.convexity()
        return bool(verdict.holds and verdict.proved)

    @property
    def is_continuous(self) -> bool:
        return self.profile.is_continuous

    @property
    def normalizer_error(self) -> float:
        return self.body.log_volume().stderr

    def entropy(self) -> float:
        return float(self.log_normalizer) - self.profile.mean_log_value()

    def surrounds(self, center: np.ndarray) -> bool:
        """Whether ``center`` is the contours' own, up to rounding."""
        offset = center - self.center
        return not offset.any() or bool(self.body.gauge_rows(offset) < 1e-9)

    def closed_projection(self, center: np.ndarray, seed: int) -> Projection | None:
        if not self.surrounds(center):
            return None
        method = "closed form, a dilate of the density's contours"
        return dilated_to_fit(self.body, Estimate(self.profile.mean()), method)

    def closed_cross_gauge(self, body: StarBody, center: np.ndarray) -> float | None:
        if not self.surrounds(center):
            return None
        points = self.sample(1024, 0) - self.center
        ratios = body.gauge_rows(points) / self.body.gauge_rows(points)
        is_dilate = np.ptp(ratios) < 1e-9 * ratios.mean()
        return self.profile.mean() * ratios.mean() if is_dilate else None

    def special_rays(self, center: np.ndarray) -> Rays | None:
        if not self.surrounds(center):
            return None
        return ContourRays(self.body, np.array(self.profile.log_moments()) - self.log_normalizer)


class Cuboid(Contoured):
    """The uniform density on a box."""

    half_widths: np.ndarray

    def __init__(self, center: np.ndarray, half_widths: np.ndarray) -> None:
        self.half_widths = half_widths.ravel()
        super().__init__(scaled_ball(half_widths, math.inf), Flat(center.size), center)

    def box(self) -> Box:
        return self.center - self.half_widths, self.center + self.half_widths


def scaled_ball(scales: np.ndarray, p: float) -> StarBody:
    """The ℓp ball with these semi-axes."""
    if p == 2 and scales.size <= DENSE_LIMIT:
        return Ellipsoid(np.diag(scales.ravel()))
    return Preimage(LpBall(scales.size, p), Scaling(1 / scales.ravel(), (scales.size,)))
