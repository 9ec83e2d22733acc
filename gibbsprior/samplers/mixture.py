"""The exact posterior under a mixture of ellipsoid priors and unit Gaussian noise."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

from gibbsprior.samplers.chains import Draws
from gibbsprior.samplers.ellipsoid import EllipsoidPosterior
from gibbsprior.structure.mixtures import EllipsoidMixture
from gibbsprior.structure.spectrum import Spectrum


class EllipsoidMixturePosterior:
    """The parts' posteriors, weighted by their evidence, from what each centre leaves of y.

    Attributes:
        log_mass: log E exp(−‖Ax − y‖²/2) under the prior, for each row.
        weights: The posterior probability of each part, of shape (parts, rows).
    """

    def __init__(
        self,
        prior: EllipsoidMixture,
        spectra: Sequence[Spectrum],
        residuals: Float[np.ndarray, "parts rows measurements"],
    ) -> None:
        self.prior = prior
        self.parts = [
            EllipsoidPosterior([spectrum], prior.part_scale(k), residuals[k])
            for k, spectrum in enumerate(spectra)
        ]
        joint = prior.log_heights[:, None] + np.stack([part.log_mass for part in self.parts])
        self.log_mass = special.logsumexp(joint, axis=0)
        self.weights = np.exp(joint - self.log_mass)

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        """Independent draws of leading shape (count, stack). The "gauge" is −log prior."""
        edges = self.weights.cumsum(axis=0)[:-1].T
        labels = (rng.random((count, len(edges), 1)) > edges).sum(axis=-1)
        x, misfit = np.empty((*labels.shape, self.prior.dim)), np.empty(labels.shape)
        for label in np.unique(labels):
            is_own = labels == label
            own = self.parts[label].draw_rows(rng, np.nonzero(is_own)[1])
            x[is_own], misfit[is_own] = self.prior.centers[label] + own["x"], own["misfit"]
        return {"x": x, "gauge": -self.prior.log_density(x), "misfit": misfit, "cluster": labels}

    def require_moment(self, order: int) -> None:
        """Refuse a moment that is infinite."""
        for part in self.parts:
            part.require_moment(order)

    def mean(self) -> np.ndarray:
        """The mean of x for each row."""
        return np.einsum("kn,knd->nd", self.weights, self._means())

    def covariance(self) -> np.ndarray:
        """The covariance of x for each row."""
        shifts = (np.sqrt(self.weights)[..., None] * (self._means() - self.mean())).swapaxes(0, 1)
        total = shifts.mT @ shifts
        for weights, part in zip(self.weights, self.parts, strict=True):
            total += weights[:, None, None] * part.covariance()
        return total

    def _means(self) -> np.ndarray:
        return self.prior.centers[:, None] + np.stack([part.mean() for part in self.parts])
