"""Independence Metropolis–Hastings for unions of ellipsoids.

The proposal is the mixture of the components' exact posteriors, so one step can cross modes.
"""

from collections.abc import Sequence

import numpy as np
from jax.tree_util import Partial

from gibbsprior.core.devices import pays_to_shard, shard_rows
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import BLOCK_ENTRIES, CACHED_ENTRIES, Array
from gibbsprior.core.threads import on_all_cores
from gibbsprior.numerics.importance import log_mean
from gibbsprior.samplers.chains import Draws
from gibbsprior.samplers.ellipsoid import EllipsoidPosterior
from gibbsprior.samplers.variance import UnknownLevel
from gibbsprior.structure.scale import ScaleLaw
from gibbsprior.structure.soft_minimum import soft_minimum
from gibbsprior.structure.spectrum import Spectrum
from gibbsprior.structure.unions import EllipsoidUnion

_WIDE_SHARE = 0.05


class UnionProposal:
    """Draws of the components' mixture, with their weights for the union's posterior."""

    def __init__(
        self,
        spectra: Sequence[Spectrum],
        union: EllipsoidUnion,
        scale: ScaleLaw,
        y: np.ndarray,
        level: UnknownLevel | None = None,
    ) -> None:
        parts, _, dim = union.whiteners.shape
        self.whiteners, self.soft, self.scale = union.whiteners, union.soft, scale
        # Only here can the weights grow without bound; components dilated to cover the whole
        # union bound them.
        is_unbounded = union.soft and not scale.is_random
        self.widened = (parts ** (1 / dim), _WIDE_SHARE / parts) if is_unbounded else None
        self.mixture = EllipsoidPosterior(spectra, scale, y, self.widened, level)

    def draw(self, rng: np.random.Generator, count: int) -> Draws:
        """Independent proposals of leading shape (count, stack), with their "log_weight"."""
        draws, dim = self.mixture.draw(rng, count), self.mixture.dim
        squares = self._part_squares(draws["x"].reshape(-1, dim)).T.copy()
        gauges = np.sqrt(squares)
        least = gauges.min(axis=0)
        gauge = soft_minimum(squares, dim)[0] if self.soft else least
        proposal = np.exp(self.scale.energy(gauge, dim) - self.scale.energy(gauges, dim))
        log_proposal = np.log(np.maximum(proposal.sum(axis=0), 1e-300))
        if self.widened is not None:
            dilation, share = self.widened
            wide = np.exp((least - gauges) / dilation).sum(axis=0)
            log_proposal = np.logaddexp(
                log_proposal, np.log(share * wide) + gauge - least / dilation
            )
        shape = draws["gauge"].shape
        return draws | {"gauge": gauge.reshape(shape), "log_weight": -log_proposal.reshape(shape)}

    def log_mass(self, rng: np.random.Generator, count: int) -> Estimate:
        """log ∫ exp(−misfit − energy(gauge)) dx for each row, by importance sampling."""
        size = max(BLOCK_ENTRIES // (self.mixture.log_mass.size * self.mixture.dim), 1)
        log_weights = np.concatenate(
            [
                self.draw(rng, min(size, count - done))["log_weight"]
                for done in range(0, count, size)
            ]
        )
        return log_mean(log_weights, "importance sampling") + self.mixture.log_mass

    def _part_squares(self, x: np.ndarray) -> np.ndarray:
        squares, dim = Partial(_squares_of_products, self.whiteners.mT.copy()), x.shape[1]
        if pays_to_shard(x, len(self.whiteners) * dim):
            return shard_rows(squares, x)
        size = max(CACHED_ENTRIES // (2 * dim), 256)
        return np.concatenate(on_all_cores(squares, np.split(x, range(size, len(x), size))))


def _squares_of_products(matrices: Array, x: Array) -> Array:
    xp, images = x.__array_namespace__(), (x @ matrix for matrix in matrices)
    return xp.stack([xp.vecdot(image, image) for image in images], axis=1)


class IndependenceRun:
    """Chains that accept or reject each proposal by its weight."""

    def __init__(
        self, proposal: UnionProposal, chains: int, rng: np.random.Generator, state: Draws | None
    ) -> None:
        self.proposal, self.chains, self.rng = proposal, chains, rng
        self.state = proposal.draw(rng, chains) if state is None else state

    def advance(self, count: int, thin: int) -> Draws:
        """The next draws, with leading shape (chains, count, stack)."""
        size = -(-count // thin)
        pieces = [self._advance(min(size, count - done), thin) for done in range(0, count, size)]
        return {name: np.concatenate([p[name] for p in pieces], axis=1) for name in pieces[0]}

    def _advance(self, count: int, thin: int) -> Draws:
        steps, lanes = count * thin, self.state["gauge"].shape
        fresh = self.proposal.draw(self.rng, steps * self.chains)
        pool = {
            name: np.concatenate([now[None], fresh[name].reshape(steps, *now.shape)])
            for name, now in self.state.items()
        }
        log_weights = pool["log_weight"]
        bars = log_weights + self.rng.standard_exponential(log_weights.shape)
        accepted, current = np.ones(bars.shape, bool), log_weights[0].copy()
        for step in range(1, steps + 1):
            np.copyto(
                current, log_weights[step], where=np.greater(bars[step], current, accepted[step])
            )
        latest = np.maximum.accumulate(accepted * np.arange(steps + 1)[:, None, None])
        kept = latest[thin::thin].swapaxes(0, 1)
        chain, row = np.arange(lanes[0])[:, None, None], np.arange(lanes[1])
        draws = {name: values[kept, chain, row] for name, values in pool.items()}
        self.state = {name: values[:, -1].copy() for name, values in draws.items()}
        del draws["log_weight"]
        rate = accepted[1:].reshape(count, thin, *lanes).mean(axis=1).swapaxes(0, 1)
        return draws | {"acceptance_rate": rate}
