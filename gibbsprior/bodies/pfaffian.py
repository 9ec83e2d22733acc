"""The integral over singular values that gives the volume of a Schatten ball.

∫ exp(−Σσ^p) Πσ^(long−short) Π(σ_j² − σ_i²) over ordered σ has a determinant for its last product.
By de Bruijn's formula it is the Pfaffian of the matrix ∫∫ sign(y − x) f_i(x) f_k(y), where
f_i(σ) = σ^(long−short+2i) exp(−σ^p).
"""

import functools
import math

import numpy as np
from scipy import fft, special

SINGULAR_LIMIT = 128
"""The most singular values of a ball whose volume is integrated, or whose draws are made."""


@functools.cache
def log_ordered_integral(short: int, long: int, p: float) -> float | None:
    """Its log, if float64 can give that to about eight digits."""
    if short > SINGULAR_LIMIT:
        return None
    shapes = (long - short + 1 + 2 * np.arange(short)) / p
    skew = 2 * special.betainc(shapes[:, None], shapes, 0.5) - 1
    if (log_pfaffian := _log_pfaffian(skew, np.ones(short))) is not None:
        return log_pfaffian + (special.gammaln(shapes) - math.log(p)).sum()
    last = None
    for points in (2**power for power in range(11, 16)):
        with np.errstate(all="ignore"):
            value = _by_orthogonal_polynomials(short, long - short, p, points)
        if value and last and abs(value - last) < 1e-8 + 1e-13 * abs(value):
            return value
        last = value
    return None


def _by_orthogonal_polynomials(short: int, excess: int, p: float, points: int) -> float | None:
    """The f_i are nearly dependent, so make them orthonormal on a grid of t = p·log σ."""
    shape, depth = (excess + 1) / p, min(60 + 6 * min(excess, short), 700)
    # The grid is centred on the peak of f_0, and ends where that has fallen by e^depth and e^700.
    left = depth / shape + math.sqrt(2 * depth / shape)
    right = math.log1p(700 / shape + math.sqrt(1400 / shape))
    t, step = np.linspace(-left, right, points, retstep=True)
    rows, row = np.empty((short, points)), np.exp(shape * (t - np.expm1(t)))
    log_size, log_sizes = shape * (math.log(shape) - 1) + math.log(step / p), 0.0
    alive = np.flatnonzero(row > 1e-300)[[0, -1]]
    for index in range(short):
        for _ in range(2):
            row -= rows[:index] @ row @ rows[:index]
        log_size += np.log(length := np.linalg.norm(row))
        log_sizes += log_size + 2 * index * math.log(shape) / p
        rows[index] = row / length
        row = rows[index] * np.exp(2 * t / p)
    if not abs(rows[:, alive]).max() < 1e-12:
        return None
    # These weights integrate the sinc interpolant against the sign exactly.
    signs = special.sici(np.pi * np.arange(1 - points, points))[0] * 2 / np.pi
    signed = fft.irfft(fft.rfft(rows, 2 * points) * fft.rfft(signs, 2 * points))
    skew = signed[:, points - 1 : -1] @ rows.T
    log_pfaffian = _log_pfaffian(skew, rows.sum(axis=1))
    return None if log_pfaffian is None else log_pfaffian + log_sizes


def _log_pfaffian(skew: np.ndarray, integrals: np.ndarray) -> float | None:
    """From the upper triangle, bordered by the integrals of the f_i if they are odd in number."""
    size = len(skew) + len(skew) % 2
    upper = np.triu(np.pad(np.column_stack([skew, integrals]), ((0, 1), (0, 0))), 1)[:size, :size]
    matrix = upper - upper.T
    return None if np.linalg.cond(matrix) > 1e8 else np.linalg.slogdet(matrix)[1] / 2
