"""An orthogonal wavelet with a scale for each band."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from gibbsprior.bodies.wavelet import WaveletBody
from gibbsprior.learning.images.bands import fit_scales
from gibbsprior.learning.images.training import Learned, Training
from gibbsprior.learning.sample import Sample
from gibbsprior.operators.wavelet import Wavelet
from gibbsprior.results.precision import Array

_CANDIDATES = ("haar", "db2", "sym4")


def learn_wavelet(training: Training) -> Learned:
    """The likeliest of a few wavelets, with ``components`` levels."""
    trials = [_fit(training, Wavelet(training.shape, n, training.components)) for n in _CANDIDATES]
    return min(trials, key=lambda trial: trial[0])[1]


def _fit(training: Training, transform: Wavelet) -> tuple[float, Learned]:
    sizes, shares = transform.band_sizes, training.sample.shares
    totals = training.sample.measure_points(Partial(_band_totals, transform))
    scales = fit_scales(training, Sample.held(totals, shares), sizes, power=1)
    gauges = totals @ (1 / scales.values)
    loss = shares @ training.dilation(gauges).energy(gauges, sizes.sum())
    note = f"The likeliest wavelet of {', '.join(_CANDIDATES)} is {transform.name}."
    body = WaveletBody(transform, 1 / scales.values)
    learned = Learned(body, transform.levels, int(scales.steps), bool(scales.converged), (note,))
    return loss + sizes @ np.log(scales.values), learned


def _band_totals(transform: Wavelet, x: Array) -> Array:
    bands = jnp.split(abs(transform.apply(x)), transform.band_sizes.cumsum()[:-1])
    return jnp.stack([band.sum() for band in bands])
