"""The interface of a prior term, and the term of a Gibbs prior."""

import abc
import math
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.bodies.channels import CoupledBody
from gibbsprior.bodies.experts import ExpertsBody
from gibbsprior.bodies.image import ImageBody
from gibbsprior.bodies.resemblance import similar_ellipsoid
from gibbsprior.bodies.stationary import StationaryBody
from gibbsprior.bodies.wavelet import WaveletBody
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import AnyArray, Array, map_rows
from gibbsprior.core.verdict import Verdict
from gibbsprior.fitting.report import FitReport
from gibbsprior.gauges.rounding import longest_reach
from gibbsprior.priors.base import Prior
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.samplers.chains import Draws
from gibbsprior.structure.scale import ScaleLaw

_FEWEST_EXAMPLES = 20
_SPECTRAL = (StationaryBody, WaveletBody)


class PriorTerm(eqx.Module):
    """The energy ``scale.energy(gauge(x − center), dim)`` of flat signals.

    For a prior with no body the scale is fixed, and the gauge is simply minus the log density.
    """

    center: np.ndarray
    scale: ScaleLaw

    is_homogeneous: ClassVar[bool] = True
    """Whether a gauge that is not convex is that of a star body."""

    @abc.abstractmethod
    def point_gauge(self, offset: Array) -> Array:
        """The gauge of one x − center, in JAX."""

    @abc.abstractmethod
    def rounding(self) -> np.ndarray:
        """A matrix L for which the Gibbs prior of the ellipsoid L·B resembles this prior."""

    def structure(self) -> object:
        """Hook: a form from ``gibbsprior.structure``, which picks the route."""
        return None

    def convexity(self) -> Verdict:
        """Hook: whether the gauge is convex."""
        return Verdict(None, False, "nothing is known of the prior's shape")

    def chords(self) -> np.ndarray:
        """Hook: pairs of offsets between which the log density may dip."""
        return np.empty((0, 2, len(self.center)))

    def reach(self) -> float:
        """Hook: the dilate of the ellipsoid of ``rounding`` that holds all of the prior's modes."""
        return 1.0

    def typical_size(self) -> float:
        """Hook: about how large an entry of x − center is. Override it to avoid the matrix."""
        return float(np.linalg.norm(self.rounding()))

    def log_normalizer(self) -> Estimate:
        """Hook: log ∫ exp(−energy) dx."""
        return Estimate(0.0)

    @property
    def has_quick_normalizer(self) -> bool:
        """Hook: whether ``log_normalizer`` needs no long estimate."""
        return True

    def gauge_rows(self, offsets: np.ndarray) -> np.ndarray:
        """Hook: the gauge along the last axis, in NumPy."""
        return map_rows(self.point_gauge, offsets)

    def energy(self, gauge: AnyArray) -> AnyArray:
        """Minus the log density at this gauge, but for ``log_normalizer``."""
        return self.scale.energy(gauge, len(self.center))

    @property
    def usual_gauges(self) -> tuple[float, float]:
        """Hook: the range that the gauges of real signals are expected in."""
        return 0.0, np.inf

    def sizes(self, draws: Draws) -> np.ndarray:
        """Hook: the gauges of posterior draws that ``usual_gauges`` is about. Ones pass."""
        return np.ones(draws["x"].shape[:-1])

    @property
    def is_learned(self) -> bool:
        """Hook: whether it came from real signals, so that ``rounding`` has their covariance."""
        return False

    @property
    def expects_smoothness(self) -> bool:
        """Hook: whether neighbouring entries should be alike."""
        return False

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The names of the ``latents``."""
        return ("scale",) * self.scale.is_random

    def latents(self, rng: np.random.Generator, gauge: np.ndarray) -> dict[str, np.ndarray]:
        """Draws, given x, of the variables that the energy integrates out."""
        if not self.scale.is_random:
            return {}
        return {"scale": self.scale.draw(rng, gauge, len(self.center))}


class GibbsTerm(PriorTerm):
    """The term of a ``GibbsPrior``."""

    body: StarBody
    gauge_range: np.ndarray | None = None
    learned: np.ndarray | None = None

    @staticmethod
    def of(prior: GibbsPrior) -> "GibbsTerm":
        usual = usual_gauges(prior, [prior.scale])
        return GibbsTerm(
            prior.flat_center, prior.scale, prior.body, usual, np.array(prior.report is not None)
        )

    @property
    def is_learned(self) -> bool:
        return bool(self.learned)

    @property
    def usual_gauges(self) -> tuple[float, float]:
        return super().usual_gauges if self.gauge_range is None else tuple(self.gauge_range)

    def sizes(self, draws: Draws) -> np.ndarray:
        return draws["gauge"]

    @property
    def expects_smoothness(self) -> bool:
        # Bodies with a square transform learn a spectrum, which may well be white.
        body = self.body.grey if isinstance(self.body, CoupledBody) else self.body
        return isinstance(body, ImageBody | ExpertsBody) and not isinstance(body, _SPECTRAL)

    def point_gauge(self, offset: Array) -> Array:
        return self.body.point_gauge(offset)

    def gauge_rows(self, offsets: np.ndarray) -> np.ndarray:
        return self.body.gauge_rows(offsets)

    @remembered
    def structure(self) -> object:
        return self.body.structure()

    def convexity(self) -> Verdict:
        return self.body.convexity()

    def rounding(self) -> np.ndarray:
        return similar_ellipsoid(self.body)

    def reach(self) -> float:
        if self.convexity().holds is not False:
            return 1.0
        return longest_reach(self.body) * math.sqrt(self.body.dim + 1)

    def typical_size(self) -> float:
        probe = np.random.default_rng(0).standard_normal((1, self.body.dim))
        return self.scale.typical * self.body.dim / self.gauge_rows(probe)[0]

    def log_normalizer(self) -> Estimate:
        return self.body.log_volume() + math.lgamma(self.body.dim + 1)

    @property
    def has_quick_normalizer(self) -> bool:
        return self.body.closed_log_volume() is not None


def usual_gauges(prior: Prior, laws: Sequence[ScaleLaw]) -> np.ndarray:
    """The range of the examples' gauges if they were many, and else that under these laws."""
    known = prior.report.gauge_range if isinstance(prior.report, FitReport) else None
    if known is not None and prior.report.examples >= _FEWEST_EXAMPLES:
        return np.array(known)
    ends = np.array([law.gauge_quantiles(1e-3, prior.dim) for law in laws])
    return np.array([ends.min(), ends.max()])
