"""First assignments of examples to clusters."""

import numpy as np

from gibbsprior.fitting.clusters.iteration import Assignment, Settings, Step, iterate
from gibbsprior.fitting.sample import Sample

_LLOYD_STEPS = 10
TRIAL_STEPS = 6
_AMPLE = 5  # Examples for each part and dimension.


def started(sample: Sample, count: int, settings: Settings, rng: np.random.Generator) -> Step:
    """A few steps from the best of several groupings."""
    rows = sample.rows
    is_ample = len(rows) >= _AMPLE * count * sample.dim
    precisions = 1 / (np.vecdot(rows, rows)[:, None] + 0.1 * np.mean(rows**2) * sample.dim)
    starts = []
    for labels in groupings(rows, sample.shares, count, settings.is_concentric, is_ample, rng):
        owned = 1.0 * (labels[:, None] == np.arange(count))
        start = Assignment(owned, precisions + 0 * owned, owned + 1e-3)
        starts.append(iterate(sample, start, settings, TRIAL_STEPS))
    return max(starts, key=lambda start: start.score)


def groupings(
    rows: np.ndarray,
    shares: np.ndarray,
    count: int,
    is_concentric: bool,
    is_ample: bool,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Labels by position or by direction, and with ample examples, in other ways too."""
    if count == 1:
        return [np.zeros(len(rows), int)]
    # A column that is seldom off its usual value has a tiny standard deviation, but a full range.
    ranges = np.ptp(rows, axis=0)
    views = [rows / np.where(ranges > 1e-6, ranges, np.inf)]
    if is_ample:
        values, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        views.append(rows @ axes / np.sqrt(abs(values) + 1e-6 * values[-1]))
    found = [_k_means(_tamed(view, is_concentric), shares, count, rng) for view in views]
    # Random groups part by shape rather than by position.
    return found + [rng.permutation(len(rows)) % count] * is_ample


def _tamed(rows: np.ndarray, is_concentric: bool) -> np.ndarray:
    """Outliers drawn in, lest each take a cluster; or directions, with one sign for each line."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True) + 1e-30
    if is_concentric:
        leading = np.linalg.eigh((rows / lengths).T @ (rows / lengths))[1][:, -1:]
        return rows / lengths * np.sign(rows @ leading)
    return rows * np.minimum(2 * np.quantile(lengths, 0.9) / lengths, 1)


def _k_means(
    rows: np.ndarray, shares: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Lloyd's algorithm from greedy k-means++."""
    squares = np.vecdot(rows, rows)

    def distances(centers: np.ndarray) -> np.ndarray:
        return (squares - 2 * centers @ rows.T + np.vecdot(centers, centers)[:, None]).clip(1e-30)

    nearest, centers = np.full(len(rows), 4 * squares.max() + 1e-30), np.empty((count, len(rows.T)))
    for center in centers:
        picks = rows[rng.choice(len(rows), 6, p=shares * nearest / (shares @ nearest))]
        options = np.minimum(distances(picks), nearest)
        best = (options @ shares).argmin()
        center[:], nearest = picks[best], options[best]
    for _ in range(_LLOYD_STEPS):
        labels = distances(centers).argmin(axis=0)
        owned = shares * (labels == np.arange(count)[:, None])
        centers = owned @ rows / (owned.sum(axis=1, keepdims=True) + 1e-300)
    return labels
