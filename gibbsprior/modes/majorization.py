"""The mode under a union of ellipsoids, by majorising the gauge with quadratics."""

from collections.abc import Sequence

import numpy as np

from gibbsprior.core.precision import BLOCK_ENTRIES
from gibbsprior.core.threads import on_all_cores
from gibbsprior.modes.ridge import ellipsoid_mode
from gibbsprior.structure.soft_minimum import soft_minimum
from gibbsprior.structure.spectrum import Spectrum
from gibbsprior.structure.unions import EllipsoidUnion

_STARTS = 3
_STEPS = 2000


def union_modes(
    spectra: Sequence[Spectrum],
    union: EllipsoidUnion,
    forward: np.ndarray,
    y: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The best minimiser of gauge + ‖Ax − y‖²/2 found for each row, and whether it converged."""
    modes, energies = map(np.stack, zip(*(ellipsoid_mode(s, y) for s in spectra), strict=True))
    starts = np.take_along_axis(modes, np.argsort(energies, axis=0)[:_STARTS, :, None], axis=0)
    if not union.soft:
        return starts[0], np.ones(len(y), bool)
    # One part's coordinates keep the normal equations well conditioned.
    dim = forward.shape[1]
    basis = spectra[0].to_signal(np.eye(dim)).T
    descent = _Descent(union.whiteners @ basis, forward @ basis)
    z = np.linalg.solve(basis, starts.reshape(-1, dim).T).T
    # The steepest direction covers the case where every part alone prefers the centre.
    z, ys = np.vstack([z, y @ descent.forward]), np.tile(y, (len(starts) + 1, 1))
    size = max(BLOCK_ENTRIES // (8 * dim**2), 1)
    pieces = on_all_cores(
        lambda i: descent(z[i : i + size], ys[i : i + size]), range(0, len(z), size)
    )
    z, energy, converged = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    best = energy.reshape(-1, len(y)).argmin(axis=0) * len(y) + np.arange(len(y))
    return z[best] @ basis.T, converged[best]


class _Descent:
    def __init__(self, whiteners: np.ndarray, forward: np.ndarray) -> None:
        self.whiteners, self.forward = whiteners, forward
        self.grams, self.gram = whiteners.mT @ whiteners, forward.T @ forward

    def __call__(self, z: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        z, dim = z.copy(), z.shape[1]
        energy, active = np.full(len(z), np.inf), abs(z).max(axis=1) > 0
        for _ in range(_STEPS):
            rows = np.flatnonzero(active)
            if not rows.size:
                break
            squares = np.square(self.whiteners @ z[rows].T).sum(axis=1)
            gauge, shares = soft_minimum(squares, dim)
            misfit = ((z[rows] @ self.forward.T - y[rows]) ** 2).sum(axis=1) / 2
            before, energy[rows] = energy[rows], gauge + misfit
            active[rows] = before - energy[rows] > 1e-13 * (1 + energy[rows])
            # The gauge is concave in the squares of the parts' gauges; these are its slopes.
            precision = self.gram + np.tensordot((gauge * shares / squares).T, self.grams, 1)
            z[rows] = np.linalg.solve(precision, (y[rows] @ self.forward)[..., None])[..., 0]
            active &= abs(z).max(axis=1) > 1e-100
        return z, energy, ~active
