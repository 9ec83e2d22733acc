"""The exact posterior of a Gaussian mixture prior under unit Gaussian noise."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

from gibbsprior.samplers.chains import Draws
from gibbsprior.structure.mixtures import GaussianMixture
from gibbsprior.structure.spectrum import DenseSpectrum

_MODE_STARTS = 3
_MODE_STEPS = 200


class MixturePosterior:
    """The posterior for each row of y, from what each part's mean leaves of y.

    Attributes:
        log_mass: log E exp(−‖Ax − y‖²/2) under the prior, for each row.
    """

    def __init__(
        self,
        prior: GaussianMixture,
        spectra: Sequence[DenseSpectrum],
        residuals: Float[np.ndarray, "parts rows measurements"],
    ) -> None:
        self.roots, shifts, evidence = list[np.ndarray](), [], []
        for spectrum, residual in zip(spectra, residuals, strict=True):
            (r, rest), gains = spectrum.project(residual), spectrum.gains
            sd = 1 / np.hypot(1, gains)
            self.roots.append(spectrum.basis * np.r_[sd, np.ones(spectrum.dim - len(sd))])
            shifts.append(r * gains * sd**2 @ spectrum.basis[:, : len(sd)].T)
            evidence.append(np.log(sd).sum() - (rest + ((r * sd) ** 2).sum(axis=1)) / 2)
        self.means = prior.means[:, None] + np.stack(shifts)
        joint = prior.log_weights[:, None] + np.stack(evidence)
        self.log_mass = special.logsumexp(joint, axis=0)
        self.log_weights = joint - self.log_mass

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        """Independent draws of leading shape (count, stack)."""
        _, rows, dim = self.means.shape
        edges = np.exp(self.log_weights).cumsum(axis=0)[:-1].T
        labels = (rng.random((count, rows, 1)) > edges).sum(axis=-1)
        x = rng.standard_normal((count, rows, dim))
        for label, root in enumerate(self.roots):
            x[labels == label] = x[labels == label] @ root.T
        return {"x": x + self.means[labels, np.arange(rows)]}

    def modes(self) -> np.ndarray:
        """The highest of the peaks that EM climbs to from the tallest components."""
        if len(self.roots) == 1:
            return self.means[0]
        whiteners = np.linalg.inv(np.stack(self.roots))
        heights = self.log_weights + np.linalg.slogdet(whiteners)[1][:, None]
        precisions = whiteners.mT @ whiteners
        informations, rows = self.means @ precisions, np.arange(self.means.shape[1])

        def climb(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            height = np.full(len(x), -np.inf)
            for _ in range(_MODE_STEPS):
                terms = heights - (((x - self.means) @ whiteners.mT) ** 2).sum(axis=-1) / 2
                height, last = special.logsumexp(terms, axis=0), height
                if not len(active := rows[height > last + 1e-8]):
                    break
                shares = special.softmax(terms[:, active], axis=0)
                side = np.einsum("kn,knd->nd", shares, informations[:, active])[..., None]
                x[active] = np.linalg.solve(np.tensordot(shares.T, precisions, 1), side)[..., 0]
            return x, height

        starts = self.means[np.argsort(-heights, axis=0)[:_MODE_STARTS], rows]
        peaks, tops = map(np.stack, zip(*map(climb, starts), strict=True))
        return peaks[tops.argmax(axis=0), rows]
