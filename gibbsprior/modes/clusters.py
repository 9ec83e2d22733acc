"""The mode under a mixture of ellipsoid priors, by majorising its energy with quadratics."""

import numpy as np
from jaxtyping import Float
from scipy import special

from gibbsprior.structure.mixtures import EllipsoidMixture

_STARTS = 3
_STEPS = 2000


def highest_peaks(
    mixture: EllipsoidMixture,
    forward: np.ndarray,
    y: np.ndarray,
    starts: Float[np.ndarray, "parts rows dim"],
) -> tuple[np.ndarray, np.ndarray]:
    """The best minimiser of ‖Ax − y‖²/2 − log p(x) reached from the best ``starts`` of each row.

    It comes with whether its search converged. The scale must be fixed.
    """

    def energy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((x @ forward.T - y) ** 2).sum(axis=-1) / 2 - mixture.log_density(x)

    # Round coordinates keep the normal equations well conditioned.
    basis = mixture.spread()
    whiteners, gains = mixture.whiteners @ basis, forward @ basis

    def descend(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, bool, np.ndarray]:
        lowest = energy(x, y)
        for _ in range(_STEPS):
            gauges = mixture.gauges(x)
            if not gauges.all():
                return lowest, True, x
            slopes = special.softmax(mixture.log_joint(gauges)) / gauges
            near = slopes > 1e-14 * slopes.max()
            roots = np.sqrt(slopes[near])[:, None, None]
            offsets = roots * mixture.whiteners[near] @ (mixture.centers[near] - x)[..., None]
            design = np.vstack([gains, *(roots * whiteners[near])])
            side = design.T @ np.r_[y - forward @ x, offsets.ravel()]
            x = x + basis @ np.linalg.solve(design.T @ design, side)
            before, lowest = lowest, energy(x, y)
            if before - lowest < 1e-13 * (1 + abs(lowest)):
                return lowest, True, x
        return lowest, False, x

    order = np.argsort(energy(starts, y), axis=0)[:_STARTS].T
    found = [
        min((descend(starts[part, row], y[row]) for part in parts), key=lambda peak: peak[0])
        for row, parts in enumerate(order)
    ]
    return np.array([x for _, _, x in found]), np.array([ok for _, ok, _ in found])
