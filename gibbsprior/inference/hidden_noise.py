"""Noise in y that a flexible signal would absorb, so that no residual shows it.

Under an ellipsoid prior the components of y are Gaussian with variances k²(1 + ρ·gain²), where k
is the noise over its stated size. For each ρ, the best k is their standardised root mean square.
"""

import math

import numpy as np

from gibbsprior.inference.routes.table import route_for
from gibbsprior.inference.stack import Block

_TOLERATED = 2.0
_SPACING = 1.0
_MOST_NODES = 48


def hidden_noise(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the best k, and the nats by which it beats every k up to 2."""
    target, count = block.target, 2 * float(block.target.data.half_count)
    find = route_for(target).spectra
    profiles = []
    for spectrum, y in find(target, block.y) if find and not target.data.level.is_random else []:
        if (top := spectrum.gains.max()) > 0:
            (r, rest), gains = spectrum.project(y), spectrum.gains / top
            span = 2 - 2 * math.log(gains[gains > 1e-9].min())
            ratios = np.exp(np.linspace(-2, span + 4, min(int(span / _SPACING) + 6, _MOST_NODES)))
            variances = 1 + np.outer(gains**2, ratios)
            squares = (r**2 @ (1 / variances) + rest[:, None]) / max(count, 1)
            profiles.append((squares, np.log(variances).sum(axis=0) + 0 * squares))
    if not profiles:
        return np.ones(len(block.y)), np.zeros(len(block.y))
    squares, log_dets = np.concatenate(profiles, axis=2)
    free, held = (
        count * (np.log(k2) + squares / k2) + log_dets
        for k2 in (np.maximum(squares, 1e-12), squares.clip(1e-12, _TOLERATED**2))
    )
    best = np.take_along_axis(squares, free.argmin(axis=1)[:, None], axis=1)[:, 0]
    return np.sqrt(best), (held.min(axis=1) - free.min(axis=1)) / 2
