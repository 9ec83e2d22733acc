"""How well a mixture describes the leading principal coordinates, which instruments mostly see.

The likelihood of whole signals is mostly earned in their fine detail.
"""

import numpy as np
from scipy import linalg, special

from gibbsprior.core.estimate import Estimate
from gibbsprior.fitting.clusters.iteration import Settings
from gibbsprior.fitting.clusters.scales import inverse_trigamma, log_variance_moments
from gibbsprior.fitting.clusters.starts import started
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import weighted_mean
from gibbsprior.fitting.whitening import Frame
from gibbsprior.structure.mixtures import EllipsoidMixture

LEADING = 8

_FEWEST_EXAMPLES, _MOST_EXAMPLES = 40, 1000
_CLEAR_NATS, _CLEAR_ERRORS = 0.25, 3


def leading_axes(frame: Frame) -> np.ndarray:
    """As columns, in standardised coordinates."""
    dim = len(frame.center)
    first = dim - max(min(LEADING, frame.rank), 1)
    return linalg.eigh(frame.inverse_root, subset_by_index=(first, dim - 1))[1]


def leading_scores(mixture: EllipsoidMixture, rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """About the log density of ``rows @ axes``: each part's marginal is near a Student t."""
    mean, variance = log_variance_moments(mixture.scale, mixture.dim)
    shape, half = inverse_trigamma(np.atleast_1d(variance)), axes.shape[1] / 2
    rate = np.exp(mean + special.digamma(shape))
    images = np.stack([linalg.solve_triangular(W.T, axes) for W in mixture.whiteners])
    roots = np.linalg.qr(images, mode="r")
    offsets = rows @ axes - (mixture.centers @ axes)[:, None]
    squares = ((offsets @ np.linalg.inv(roots)) ** 2).sum(axis=2).T
    heights = np.log(special.poch(shape, half)) - half * np.log(2 * np.pi * rate)
    heights = heights + mixture.log_weights - np.linalg.slogdet(roots)[1]
    return special.logsumexp(heights - (shape + half) * np.log1p(squares / (2 * rate)), axis=1)


def gain_of_clusters(problem: DenseProblem, held_out: Estimate | None) -> tuple[str, ...]:
    """A sentence for the report of one star body, if clusters clearly beat parts with one centre.

    Both are fitted to the leading coordinates of a few examples, which costs little.
    """
    if len(problem.pool) < _FEWEST_EXAMPLES:
        return ()
    pool, frame = problem.pool.take(slice(_MOST_EXAMPLES)), problem.frame
    rows = pool.rows @ (frame.inverse_root @ leading_axes(frame))
    count, rng = min(len(rows) // 12, 8), np.random.default_rng(problem.options.seed)
    scores = np.empty((3, len(rows)))
    for is_held_out in np.arange(len(rows)) % 2 == [[0], [1]]:
        training = Sample.held(rows, pool.shares).take(np.flatnonzero(~is_held_out))
        for own, size, is_concentric in zip(scores, (count, count, 1), (0, 1, 1), strict=True):
            fitted = started(training, size, Settings(0.01, 5, True, bool(is_concentric)), rng)
            own[is_held_out] = fitted.mixture.log_density(rows[is_held_out])
    rival = max(scores[1:], key=pool.shares.dot)
    gain = weighted_mean(scores[0] - rival, pool.shares, "paired held-out differences")
    nats = gain.value
    if held_out is not None and rows.shape[1] == problem.dim:
        # Here the fitted body itself can be compared, and it may have corners.
        nats = min(nats, pool.shares @ scores[0] - np.log(frame.spreads).sum() - held_out.value)
    if nats < max(_CLEAR_NATS, _CLEAR_ERRORS * gain.stderr):
        return ()
    return (
        f"Clusters with centres of their own would gain {nats:.2f} ± {gain.stderr:.2f} nats per "
        f'example on the {rows.shape[1]} leading principal axes. Try clusters="auto".',
    )
