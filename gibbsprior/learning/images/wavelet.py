"""An orthogonal wavelet with a scale for each band."""

import numpy as np

from gibbsprior.bodies.wavelet import WaveletBody
from gibbsprior.learning.images.training import NOISE_FLOOR, Learned, Training, fixed_point
from gibbsprior.operators.wavelet import Wavelet

_CANDIDATES = ("haar", "db2", "sym4")


def learn_wavelet(training: Training) -> Learned:
    """The likeliest of a few wavelets, with ``components`` levels."""
    trials = [_fit(training, Wavelet(training.shape, n, training.components)) for n in _CANDIDATES]
    return min(trials, key=lambda trial: trial[0])[1]


def _fit(training: Training, transform: Wavelet) -> tuple[float, Learned]:
    sizes = transform.band_sizes
    starts = sizes.cumsum() - sizes
    sums = training.measure(lambda x: np.add.reduceat(abs(transform.apply_rows(x)), starts, axis=1))

    def update(scales: np.ndarray) -> np.ndarray:
        means = training.influences(sums @ (1 / scales)) @ sums / sizes
        return np.maximum(means, NOISE_FLOOR * np.average(means, weights=sizes))

    scales, steps, converged = fixed_point(update, np.ones(len(sizes)))
    gauges = sums @ (1 / scales)
    loss = training.shares @ training.dilation(gauges).energy(gauges, sizes.sum())
    note = f"The likeliest wavelet of {', '.join(_CANDIDATES)} is {transform.name}."
    learned = Learned(
        WaveletBody(transform, 1 / scales), transform.levels, steps, converged, (note,)
    )
    return loss + sizes @ np.log(scales), learned
