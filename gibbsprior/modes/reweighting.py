"""Local minima of weight·‖z‖_p + ‖Bz − y‖²/2 with p < 1, by reweighted least squares.

Each step minimises a quadratic that majorises the gauge. The cusps are rounded at first, and
sharpen as the steps go on (Chartrand and Yin), which finds sparse minima that a descent misses.
"""

from collections.abc import Callable

import numpy as np

_SHARPENING = np.r_[np.geomspace(1, 1e-3, 30), np.geomspace(1e-3, 1e-12, 16)[1:]]
_MOST_STEPS = 1000


def reweighted_minima(
    B: np.ndarray,
    y: np.ndarray,
    p: float,
    weight: float,
    inside: Callable[[np.ndarray], np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of ``count`` searches, and whether each converged.

    Entries that the map ``inside`` takes to 0, on the way into the bounds, are held there.
    """
    if len(B) > B.shape[1]:
        orthonormal, B = np.linalg.qr(B)
        y = y @ orthonormal

    def ridge(variances: np.ndarray) -> np.ndarray:
        is_live = variances > 1e-16 * variances.max()
        scaled, z = B[:, is_live] * np.sqrt(variances[is_live]), np.zeros_like(variances)
        # The smaller of the two systems is also the one of full rank.
        is_wide = len(scaled) < scaled.shape[1]
        gram = scaled @ scaled.T if is_wide else scaled.T @ scaled
        gram += np.diag(1 + 1e-14 * np.diag(gram))
        solved = np.linalg.solve(gram, y) @ scaled if is_wide else np.linalg.solve(gram, y @ scaled)
        z[is_live] = np.sqrt(variances[is_live]) * solved
        return z

    def search(index: int) -> tuple[np.ndarray, bool]:
        # The first searches begin evenly. The rest favour entries at random, and are sharp sooner.
        is_even, unit = index < 2, (y @ y + 1e-300) / ((B**2).sum() + 1e-300)
        z = ridge(10 * unit * np.exp(3 * (not is_even) * rng.standard_normal(B.shape[1])))
        # A weak prior at first keeps a dense z, whose gauge is huge, from collapsing to 0.
        weakest, size, last = 1.0 if index == 1 else 1e-4, abs(z).max(), np.inf
        for step in range(0 if is_even else 10, _MOST_STEPS):
            held = inside(z)
            if not abs(held).max() > 1e-10 * size:
                return 0 * z, True
            rounding = size * _SHARPENING[min(step, len(_SHARPENING) - 1)]
            rate = weight * weakest ** max(1 - step / 20, 0) * np.linalg.norm(held, p) ** (1 - p)
            z = ridge((held**2 + rounding**2) ** (1 - p / 2) / rate)
            value = weight * np.linalg.norm(z, p) + ((B @ z - y) ** 2).sum() / 2
            if step >= len(_SHARPENING) and abs(last - value) < 1e-11 * (1 + value):
                return z * (abs(z) > 10 * rounding), True
            last = value
        return z, False

    points, converged = zip(*map(search, range(count)), strict=True)
    return np.array(points), np.array(converged)
