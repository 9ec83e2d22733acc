"""The exact posterior under ellipsoid priors and Gaussian noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logsumexp

from gibbsprior.core.devices import pays_to_shard, shard_rows
from gibbsprior.core.precision import CACHED_ENTRIES
from gibbsprior.core.threads import on_all_cores
from gibbsprior.samplers.chains import Draws
from gibbsprior.samplers.variance import (
    UnknownLevel,
    level_lattice,
    log_variance_density,
    variance_lattice,
)
from gibbsprior.structure.mixtures import log_ball_normalizer
from gibbsprior.structure.scale import RandomScale, ScaleLaw
from gibbsprior.structure.spectrum import Spectrum


class EllipsoidPosterior:
    """The density ∝ exp(−‖Ax − y‖²/2) Σ_i f(a_i(x)), for each row y of a stack.

    Here a_i is the gauge of the i-th ellipsoid and f is the radial law. With ``widened = (γ, ε)``
    each f(a) gains the term ε·f(a/γ). With a ``level``, the noise's variance is integrated out.

    Attributes:
        v: The nodes of the prior's variance, in units of the noise's.
        weights: Their probabilities, of shape (parts, stack, nodes).
        log_mass: The log of that function's integral, for each row.
    """

    def __init__(
        self,
        spectra: Sequence[Spectrum],
        scale: ScaleLaw,
        y: np.ndarray,
        widened: tuple[float, float] | None = None,
        level: UnknownLevel | None = None,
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

        log_ball = log_ball_normalizer(dim)
        offsets, squares = np.array([s.log_det + log_ball for s in spectra]), self.r**2
        prior, self.levels = (log_prior, scale, dim), None
        if level is None:
            offsets = offsets[:, None] - self.rest / 2
            self.v, log_masses = variance_lattice(self.gains, squares, offsets, *prior)
        else:
            rows = zip(squares.swapaxes(0, 1), self.rest.T, strict=True)
            self.levels = _Levels(
                [level_lattice(self.gains, r, rest, offsets, *prior, level) for r, rest in rows]
            )
            self.v, log_masses = self.levels.ratios, self.levels.log_masses
        self.log_mass = logsumexp(log_masses, axis=(0, 2))
        self.weights = np.exp(log_masses - self.log_mass[:, None])

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        """Independent draws of leading shape (count, stack), with their own part's gauge."""
        stack = self.weights.shape[1]
        draws = self.draw_rows(rng, np.tile(np.arange(stack), count))
        return {name: a.reshape(count, stack, *a.shape[1:]) for name, a in draws.items()}

    def draw_rows(self, rng: np.random.Generator, rows: np.ndarray) -> Draws:
        """One draw for each entry of ``rows``, which index the stack."""
        parts, stack, nodes = self.weights.shape
        cumulative = np.cumsum(self.weights.transpose(1, 0, 2).reshape(stack, -1), axis=1)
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
        return draws

    def _given(
        self, rng: np.random.Generator, part: int, rows: np.ndarray, node: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates given the variance, and their misfit."""
        gains, rank = self.gains[part], self.gains.shape[1]
        r = self.r[part] if self.r.shape[1] == 1 else self.r[part, rows]
        sd = 1 / np.sqrt(1 / self.v[node, None] + gains**2)
        z = rng.standard_normal((len(rows), self.dim))
        if self.levels is not None:
            z *= np.sqrt(self.levels.draw(rng, part, rows, node))[:, None]
        informed = z[:, :rank]
        informed += sd * (gains * r)
        informed *= sd
        z[:, rank:] *= np.sqrt(self.v[node, None])
        residual = gains * informed - r
        return z, (np.vecdot(residual, residual) + self.rest[part, rows]) / 2

    def coordinate_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """For one ellipsoid, z's mean and its variance at the typical v, each (stack, dim)."""
        v, level = self.typical()
        mean = (self.weights[0] @ self.variances(self.v)) * self.information()
        return mean, level[:, None] * self.variances(v / level)

    def typical(self) -> tuple[np.ndarray, np.ndarray]:
        """For one ellipsoid, the geometric means of the prior's variance and of the noise's."""
        weights = self.weights[0]
        logs = 0 * weights if self.levels is None else self.levels.mean_logs[0]
        level = np.exp(np.vecdot(weights, logs))
        return level * np.exp(weights @ np.log(self.v)), level

    @property
    def rank(self) -> int:
        """For one ellipsoid, the number of independent measurements."""
        return int(np.sum(self.gains[0] > 1e-12 * self.gains.max()))

    def has_moment(self, order: int) -> bool:
        """Whether it is finite, and does not lie in a tail beyond the lattice."""
        # Known noise bounds the tails once every direction is measured.
        enough = self.dim if self.levels is None else np.inf
        is_heavy = isinstance(self.scale, RandomScale) and self.rank < order + 1 - self.scale.a
        return not is_heavy or self.rank >= enough

    def require_moment(self, order: int) -> None:
        """Refuse a moment that it lacks."""
        if not self.has_moment(order):
            raise ValueError(
                f"With {self.rank} independent measurements and {self.scale}, the posterior's "
                "tails are too heavy for this moment. Use quantiles of its draws."
            )

    def mean(self) -> np.ndarray:
        """For one ellipsoid, the mean of x for each row."""
        return self.spectra[0].to_signal(self.coordinate_moments()[0])

    def covariance(self) -> np.ndarray:
        """For one ellipsoid, the covariance of x for each row."""
        to_signal, variances = self.spectra[0].to_signal, self.variances(self.v)
        basis, covariances = to_signal(np.eye(self.dim)), []
        scaled = self.weights * (1 if self.levels is None else self.levels.means)
        rows = zip(self.weights[0], scaled[0] @ variances, self.information(), strict=True)
        for weights, average, information in rows:
            excess = variances - weights @ variances
            shifts = to_signal(excess * information * np.sqrt(weights)[:, None])
            covariances.append(basis.T @ (average[:, None] * basis) + shifts.T @ shifts)
        return np.stack(covariances)

    def variances(self, v: np.ndarray) -> np.ndarray:
        """For one ellipsoid, those of z at each of these v."""
        gains = np.pad(self.gains[0], (0, self.dim - self.gains.shape[1]))
        return 1 / (1 / v[:, None] + gains**2)

    def information(self) -> np.ndarray:
        """The precision times the mean, which does not depend on v."""
        information = self.gains[0] * self.r[0]
        return np.pad(information, ((0, 0), (0, self.dim - information.shape[1])))


class _Levels:
    """The law of the noise's variance in each cell: a part, a row, and a node of the ratio.

    Attributes:
        ratios: The nodes, which the rows share.
        log_masses: Those of the cells.
        means: The mean level in each cell.
        mean_logs: The mean of its logarithm.
    """

    def __init__(self, lattices: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> None:
        log_ratios, logs, log_masses = (np.hstack(each) for each in zip(*lattices, strict=True))
        rows = np.repeat(np.arange(len(lattices)), [len(lattice[0]) for lattice in lattices])
        peaks = np.array([lattice[2].max() for lattice in lattices])
        distinct, nodes = np.unique(log_ratios, return_inverse=True)
        self.ratios, shape = np.exp(distinct), (len(log_masses), len(lattices), len(distinct))
        masses = np.exp(log_masses - peaks[rows])
        parts, points = np.nonzero(masses > 1e-30)
        cells = np.ravel_multi_index((parts, rows[points], nodes[points]), shape)
        order = np.argsort(cells, kind="stable")
        self.cells, self.values = cells[order], np.exp(logs[points[order]])
        masses = masses[parts, points][order]

        def sums(terms: np.ndarray) -> np.ndarray:
            return np.bincount(self.cells, terms, math.prod(shape)).reshape(shape)

        totals = sums(masses)
        shares = masses / totals.flat[self.cells]
        self.means, self.mean_logs = sums(shares * self.values), sums(shares * np.log(self.values))
        self.edges = np.r_[0, np.cumsum(shares)]
        with np.errstate(divide="ignore"):
            self.log_masses = np.log(totals) + peaks[:, None]

    def draw(
        self, rng: np.random.Generator, part: int, rows: np.ndarray, nodes: np.ndarray
    ) -> np.ndarray:
        cells = np.ravel_multi_index((part, rows, nodes), self.means.shape)
        first, end = np.searchsorted(self.cells, [cells, cells + 1])
        chosen = np.searchsorted(self.edges, self.edges[first] + rng.random(len(cells))) - 1
        return self.values[np.clip(chosen, first, end - 1)]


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
