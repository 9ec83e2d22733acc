"""An orthogonal wavelet with a scale for each band."""

import jax
import numpy as np

from gibbsprior.bodies.wavelet import WaveletBody
from gibbsprior.core.precision import Array
from gibbsprior.fitting.arrays import namespace
from gibbsprior.fitting.images.bands import fit_scales
from gibbsprior.fitting.images.training import Learned, Training
from gibbsprior.fitting.sample import Sample
from gibbsprior.operators.wavelet import Wavelet

_CANDIDATES = ("haar", "db2", "sym4")


def learn_wavelet(training: Training) -> Learned:
    """The likeliest of a few wavelets, with ``components`` levels."""
    trials = [_fit(training, Wavelet(training.shape, n, training.components)) for n in _CANDIDATES]
    return min(trials, key=lambda trial: trial[0])[1]


def _fit(training: Training, transform: Wavelet) -> tuple[float, Learned]:
    sizes, shares = transform.band_sizes, training.sample.shares
    totals = training.sample.measure_either(
        lambda rows: _totals(transform.apply_rows(rows), transform), _compiled_totals, transform
    )
    scales = fit_scales(training, Sample.held(totals, shares), sizes, power=1)
    gauges = totals @ (1 / scales.values)
    loss = shares @ training.dilation(gauges).energy(gauges, sizes.sum())
    note = f"The likeliest wavelet of {', '.join(_CANDIDATES)} is {transform.name}."
    body = WaveletBody(transform, 1 / scales.values)
    learned = Learned(body, transform.levels, int(scales.steps), bool(scales.converged), (note,))
    return loss + sizes @ np.log(scales.values), learned


def _compiled_totals(rows: Array, transform: Wavelet) -> Array:
    return _totals(jax.vmap(transform.apply)(rows), transform)


def _totals(coefficients: Array, transform: Wavelet) -> Array:
    xp, ends = namespace(coefficients), transform.band_sizes.cumsum()[:-1]
    return xp.stack([band.sum(axis=1) for band in xp.split(abs(coefficients), ends, 1)], 1)
