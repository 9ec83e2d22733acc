"""The prior term of a mixture of Gibbs priors."""

import math

import numpy as np

from gibbsprior.core.precision import Array, to_jax
from gibbsprior.core.verdict import Verdict
from gibbsprior.inference.terms.prior import GibbsTerm, PriorTerm, usual_gauges
from gibbsprior.priors.base import Prior
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.priors.mixture import GibbsMixture
from gibbsprior.samplers.chains import Draws
from gibbsprior.structure.mixtures import EllipsoidMixture
from gibbsprior.structure.scale import FixedScale

_MOST_LINES = 8


class MixtureTerm(PriorTerm):
    """The term of a ``GibbsMixture``. Its "gauge" is minus the log density."""

    clusters: EllipsoidMixture
    gauge_range: np.ndarray

    is_homogeneous = False

    @staticmethod
    def of(prior: GibbsMixture) -> "MixtureTerm":
        clusters = prior.clusters
        laws = [clusters.part_scale(part) for part in range(len(clusters))]
        return MixtureTerm(prior.flat_center, FixedScale(), clusters, usual_gauges(prior, laws))

    def point_gauge(self, offset: Array) -> Array:
        return -to_jax(self.clusters).log_density(to_jax(offset))

    def gauge_rows(self, offsets: np.ndarray) -> np.ndarray:
        return -self.clusters.log_density(offsets)

    def structure(self) -> EllipsoidMixture:
        return self.clusters

    def convexity(self) -> Verdict:
        return Verdict(False, False, "the prior is a mixture of clusters")

    def chords(self) -> np.ndarray:
        """Short and long pieces of the lines between heavy clusters, which cross their gaps."""
        centers = self.clusters.centers[np.argsort(-self.clusters.log_weights)[:_MOST_LINES]]
        lines = centers + np.linspace(-1, 2, 193)[:, None, None] * np.diff(
            centers, axis=0, append=centers[:1]
        )
        pieces = [np.stack([lines[:-step], lines[step:]], axis=2) for step in (1, 8, 64)]
        return np.concatenate(pieces).reshape(-1, 2, len(self.center))

    def rounding(self) -> np.ndarray:
        return self.clusters.spread() / math.sqrt(len(self.center) + 1)

    def reach(self) -> float:
        widths = np.linalg.solve(self.rounding(), self.clusters.factors())
        offsets = np.linalg.solve(self.rounding(), self.clusters.centers.T) / len(self.center)
        return max(np.linalg.norm(widths, 2, (1, 2)).max(), np.linalg.norm(offsets, axis=0).max())

    @property
    def usual_gauges(self) -> tuple[float, float]:
        return tuple(self.gauge_range)

    def sizes(self, draws: Draws) -> np.ndarray:
        return self.clusters.own_gauges(draws["x"] - self.center)


def prior_term(prior: Prior) -> PriorTerm:
    """The term of either kind of prior."""
    if isinstance(prior, GibbsMixture):
        return MixtureTerm.of(prior)
    assert isinstance(prior, GibbsPrior)
    return GibbsTerm.of(prior)
