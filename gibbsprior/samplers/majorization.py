"""The mode under a union of ellipsoids, by majorising the energy with quadratics."""

import numpy as np

from gibbsprior.results.precision import BLOCK_ENTRIES
from gibbsprior.results.threads import on_all_cores
from gibbsprior.samplers.independence import UnionProposal, soft_minimum
from gibbsprior.samplers.scale import ScaleLaw

_STARTS = 3
_STEPS = 2000


def union_modes(
    proposal: UnionProposal, forward: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best mode found for each row of y, and whether its search converged."""
    mixture = proposal.mixture
    solved = [mixture.mode(part) for part in range(len(mixture.spectra))]
    modes, energies = map(np.stack, zip(*solved, strict=True))
    starts = np.take_along_axis(modes, np.argsort(energies, axis=0)[:_STARTS, :, None], axis=0)
    if not proposal.soft:
        return starts[0], np.ones(len(y), bool)
    # The mixture's mean covers the case where every part alone prefers the centre.
    typical = mixture.draw(np.random.default_rng(0), 16)["x"].mean(axis=0)
    starts = np.concatenate([starts, typical[None]])
    # One part's coordinates keep the normal equations well conditioned.
    basis = mixture.spectra[0].to_signal(np.eye(mixture.dim)).T
    z, ys = (
        np.linalg.solve(basis, starts.reshape(-1, mixture.dim).T).T,
        np.tile(y, (len(starts), 1)),
    )
    descent = _Descent(proposal.whiteners @ basis, forward @ basis, proposal.scale)
    size = max(BLOCK_ENTRIES // (8 * mixture.dim**2), 1)
    pieces = on_all_cores(
        lambda i: descent(z[i : i + size], ys[i : i + size]), range(0, len(z), size)
    )
    z, energy, converged = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    best = energy.reshape(len(starts), -1).argmin(axis=0) * len(y) + np.arange(len(y))
    return z[best] @ basis.T, converged[best]


class _Descent:
    def __init__(self, whiteners: np.ndarray, forward: np.ndarray, scale: ScaleLaw) -> None:
        self.whiteners, self.forward, self.scale = whiteners, forward, scale
        self.grams, self.gram = whiteners.mT @ whiteners, forward.T @ forward

    def __call__(self, z: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        z, dim = z.copy(), z.shape[1]
        energy, active = np.full(len(z), np.inf), abs(z).max(axis=1) > 0
        for _ in range(_STEPS):
            rows = np.flatnonzero(active)
            if not rows.size:
                break
            parts = np.linalg.norm(self.whiteners @ z[rows].T, axis=1).T
            gauge = soft_minimum(parts, dim)
            misfit = ((z[rows] @ self.forward.T - y[rows]) ** 2).sum(axis=1) / 2
            before, energy[rows] = energy[rows], self.scale.energy(gauge, dim) + misfit
            active[rows] = before - energy[rows] > 1e-13 * (1 + abs(energy[rows]))
            # The energy is concave in the squares of the parts' gauges; these are its slopes.
            slopes = self.scale.slope(gauge, dim)[:, None] * (gauge[:, None] / parts) ** (dim + 1)
            precision = self.gram + np.tensordot(slopes / parts, self.grams, 1)
            z[rows] = np.linalg.solve(precision, (y[rows] @ self.forward)[..., None])[..., 0]
            active &= abs(z).max(axis=1) > 1e-100
        return z, energy, ~active
