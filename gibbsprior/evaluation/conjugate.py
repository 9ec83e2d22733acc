"""The exact posterior of a Gaussian mixture prior under Gaussian noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from gibbsprior.projection.sources.gaussian import Gaussian
from gibbsprior.samplers.chains import Draws

_MODE_STARTS = 3
_MODE_STEPS = 200


class ConditionedGaussian:
    """What observing ``forward @ x`` in standard normal noise does to a Gaussian, for any y."""

    def __init__(self, prior: Gaussian, forward: np.ndarray) -> None:
        factor = prior.factor.dense()
        self.left, gains, right = np.linalg.svd(forward @ factor, full_matrices=False)
        self.center, self.prediction = prior.center, forward @ prior.center
        self.shrinkage, seen = 1 / np.hypot(1, gains), factor @ right.T
        self.gain = seen * gains * self.shrinkage**2
        self.root = factor + seen * (self.shrinkage - 1) @ right

    def update(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of y, the posterior mean and the log evidence up to a shared constant."""
        residual = y - self.prediction
        along = residual @ self.left
        across = ((residual - along @ self.left.T) ** 2).sum(axis=1)
        misfit = (across + ((along * self.shrinkage) ** 2).sum(axis=1)) / 2
        return self.center + along @ self.gain.T, np.log(self.shrinkage).sum() - misfit

    @cached_property
    def whitener(self) -> np.ndarray:
        """The inverse of ``root``."""
        return np.linalg.inv(self.root)


class MixturePosterior:
    """The posterior for each row of y, which is again a Gaussian mixture."""

    def __init__(
        self, parts: Sequence[ConditionedGaussian], log_weights: np.ndarray, y: np.ndarray
    ) -> None:
        self.parts = parts
        self.means, evidence = map(np.stack, zip(*(p.update(y) for p in parts), strict=True))
        self.log_weights = special.log_softmax(log_weights[:, None] + evidence, axis=0)

    def draw(self, rng: np.random.Generator, lead: tuple[int, ...]) -> np.ndarray:
        """Independent draws of shape (*lead, rows, dim)."""
        _, rows, dim = self.means.shape
        edges = np.exp(self.log_weights).cumsum(axis=0)[:-1].T
        labels = (rng.random((*lead, rows, 1)) > edges).sum(axis=-1)
        x = rng.standard_normal((*lead, rows, dim))
        for label, part in enumerate(self.parts):
            x[labels == label] = x[labels == label] @ part.root.T
        return x + self.means[labels, np.arange(rows)]

    def modes(self) -> np.ndarray:
        """The highest of the peaks that EM climbs to from the tallest components."""
        if len(self.parts) == 1:
            return self.means[0]
        whiteners = np.stack([part.whitener for part in self.parts])
        heights = self.log_weights + np.linalg.slogdet(whiteners)[1][:, None]
        precisions = whiteners.mT @ whiteners
        pulls, rows = self.means @ precisions, np.arange(self.means.shape[1])

        def log_terms(x: np.ndarray) -> np.ndarray:
            return heights - (((x - self.means) @ whiteners.mT) ** 2).sum(axis=-1) / 2

        def climb(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            height, active = np.full(len(x), -np.inf), rows
            for _ in range(_MODE_STEPS):
                terms, last = log_terms(x), height
                height = special.logsumexp(terms, axis=0)
                if not len(active := rows[height > last + 1e-8]):
                    break
                shares = special.softmax(terms[:, active], axis=0)
                pull = np.einsum("kn,knd->nd", shares, pulls[:, active])[..., None]
                x[active] = np.linalg.solve(np.tensordot(shares.T, precisions, 1), pull)[..., 0]
            return x, height

        starts = self.means[np.argsort(-heights, axis=0)[:_MODE_STARTS], rows]
        peaks, tops = map(np.stack, zip(*map(climb, starts), strict=True))
        return peaks[tops.argmax(axis=0), rows]


@dataclass
class MixtureRun:
    """Independent draws, in the form that the samplers hand on."""

    posterior: MixturePosterior
    chains: int
    rng: np.random.Generator
    state: Draws = field(default_factory=dict)

    def advance(self, count: int, thin: int) -> Draws:
        """The next draws, with leading shape (chains, count, stack)."""
        x = self.posterior.draw(self.rng, (self.chains, count))
        # Energies serve only to tune Markov chains.
        return {"x": x, "gauge": np.zeros(x.shape[:-1]), "misfit": np.zeros(x.shape[:-1])}
