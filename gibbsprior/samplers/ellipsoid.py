"""The exact posterior under ellipsoid priors and unit Gaussian noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

from gibbsprior.core.devices import pays_to_shard, shard_rows
from gibbsprior.core.precision import CACHED_ENTRIES
from gibbsprior.core.threads import on_all_cores
from gibbsprior.samplers.chains import Draws
from gibbsprior.samplers.variance import log_variance_density, variance_lattice
from gibbsprior.structure.scale import RandomScale, ScaleLaw
from gibbsprior.structure.spectrum import Spectrum


class EllipsoidPosterior:
    """The density ∝ exp(−‖Ax − y‖²/2) Σ_i f(a_i(x)), for each row y of a stack.

    Here a_i is the gauge of the i-th ellipsoid and f is the radial law. With ``widened = (γ, ε)``
    each f(a) gains the term ε·f(a/γ).

    Attributes:
        log_mass: The log of that function's integral, for each row.
    """

    def __init__(
        self,
        spectra: Sequence[Spectrum],
        scale: ScaleLaw,
        y: np.ndarray,
        widened: tuple[float, float] | None = None,
    ) -> None:
        self.spectra, self.scale, self.dim = spectra, scale, spectra[0].dim
        self.gains = np.stack([spectrum.gains for spectrum in spectra])
        self.r, self.rest = map(np.stack, zip(*(s.project(y) for s in spectra), strict=True))
        dim = self.dim

        def log_prior(u: np.ndarray) -> np.ndarray:
            plain = log_variance_density(u, scale, dim)
            if widened is None:
                return plain
            log_dilation, log_share = np.log(widened)
            wide = log_variance_density(u - 2 * log_dilation, scale, dim)
            return np.logaddexp(plain, wide + log_share + dim * log_dilation)

        log_ball = dim / 2 * math.log(math.pi) - math.lgamma(dim / 2 + 1) + math.lgamma(dim + 1)
        offsets = np.array([[s.log_det + log_ball] for s in spectra]) - self.rest / 2
        self.v, log_masses = variance_lattice(self.gains, self.r**2, offsets, log_prior, scale, dim)
        self.log_mass = logsumexp(log_masses, axis=(0, 2))
        self.weights = np.exp(log_masses - self.log_mass[:, None])

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        """Independent draws of leading shape (count, stack), with their own part's gauge."""
        parts, stack, nodes = self.weights.shape
        cumulative = np.cumsum(self.weights.transpose(1, 0, 2).reshape(stack, -1), axis=1)
        rows = np.tile(np.arange(stack), count)
        # Offsetting each row by its index lets one search serve the whole stack.
        edges = cumulative / cumulative[:, -1:] + np.arange(stack)[:, None]
        cells = np.searchsorted(edges.ravel(), rows + rng.random(len(rows))) - rows * parts * nodes
        part, node = np.divmod(np.clip(cells, 0, parts * nodes - 1), nodes)
        draws = {name: np.empty(len(rows)) for name in ("gauge", "misfit")}
        draws["x"] = np.empty((len(rows), self.dim))
        # Pieces stay in the cache, unless that would mean reading a large basis for a few rows.
        size = max(CACHED_ENTRIES // self.dim, 256 if self.dim <= 4096 else 1)
        members = [np.flatnonzero(part == index) for index in np.unique(part)]
        pieces = [m[start : start + size] for m in members for start in range(0, len(m), size)]
        seeds = rng.integers(2**63, size=len(pieces))
        is_sharded = parts == 1 and pays_to_shard(draws["x"], self.dim)

        def fill(index: int) -> None:
            chosen, own_rng = pieces[index], np.random.Generator(np.random.SFC64(seeds[index]))
            own = part[chosen[0]]
            z, draws["misfit"][chosen] = self._given(own_rng, own, rows[chosen], node[chosen])
            draws["gauge"][chosen] = np.sqrt(np.vecdot(z, z))
            draws["x"][chosen] = z if is_sharded else self.spectra[own].to_signal(z)

        on_all_cores(fill, range(len(pieces)), wanted=draws["x"].size > CACHED_ENTRIES)
        if is_sharded:
            draws["x"][:] = shard_rows(self.spectra[0].to_signal, draws["x"])
        return {name: a.reshape(count, stack, *a.shape[1:]) for name, a in draws.items()}

    def _given(
        self, rng: np.random.Generator, part: int, rows: np.ndarray, node: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates given the variance, and their misfit."""
        gains, rank = self.gains[part], self.gains.shape[1]
        r = self.r[part] if self.r.shape[1] == 1 else self.r[part, rows]
        sd = 1 / np.sqrt(1 / self.v[node, None] + gains**2)
        z = rng.standard_normal((len(rows), self.dim))
        informed = z[:, :rank]
        informed += sd * (gains * r)
        informed *= sd
        z[:, rank:] *= np.sqrt(self.v[node, None])
        residual = gains * informed - r
        return z, (np.vecdot(residual, residual) + self.rest[part, rows]) / 2

    def coordinate_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """For one ellipsoid, z's mean and its variance at the typical v, each (stack, dim)."""
        variances, weights = self._variances(self.v), self.weights[0]
        typical = np.exp(weights @ np.log(self.v))
        return (weights @ variances) * self._information(), self._variances(typical)

    def require_moment(self, order: int) -> None:
        """Refuse a moment that is infinite, or that lies in a tail beyond the lattice."""
        rank = np.sum(self.gains[0] > 1e-12 * self.gains.max())
        if isinstance(self.scale, RandomScale) and rank < min(self.dim, order + 1 - self.scale.a):
            raise ValueError(
                f"With {rank} independent measurements and a random scale of a = {self.scale.a:g}, "
                "the posterior's tails are too heavy for this moment. Use quantiles of its draws."
            )

    def mean(self) -> np.ndarray:
        """For one ellipsoid, the mean of x for each row."""
        return self.spectra[0].to_signal(self.coordinate_moments()[0])

    def covariance(self) -> np.ndarray:
        """For one ellipsoid, the covariance of x for each row."""
        to_signal, variances = self.spectra[0].to_signal, self._variances(self.v)
        basis, covariances = to_signal(np.eye(self.dim)), []
        for weights, information in zip(self.weights[0], self._information(), strict=True):
            average = weights @ variances
            shifts = to_signal((variances - average) * information * np.sqrt(weights)[:, None])
            covariances.append(basis.T @ (average[:, None] * basis) + shifts.T @ shifts)
        return np.stack(covariances)

    def _variances(self, v: np.ndarray) -> np.ndarray:
        gains = np.pad(self.gains[0], (0, self.dim - self.gains.shape[1]))
        return 1 / (1 / v[:, None] + gains**2)

    def _information(self) -> np.ndarray:
        """The precision times the mean, which does not depend on v."""
        information = self.gains[0] * self.r[0]
        return np.pad(information, ((0, 0), (0, self.dim - information.shape[1])))


@dataclass
class IndependentRun:
    """Exact draws, in the form of chains."""

    draw: Callable[[np.random.Generator, int], Draws]
    chains: int
    rng: np.random.Generator
    state: Draws = field(default_factory=dict)

    def advance(self, count: int, thin: int) -> Draws:
        """The next draws, with leading shape (chains, count, stack)."""
        draws = self.draw(self.rng, self.chains * count)
        return {name: a.reshape(self.chains, count, *a.shape[1:]) for name, a in draws.items()}
