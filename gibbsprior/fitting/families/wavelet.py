"""The family "wavelet": an orthogonal wavelet with a scale for each band."""

from dataclasses import replace

import numpy as np

from gibbsprior.bodies.wavelet import WaveletBody
from gibbsprior.fitting.methods.bands import fit_scales
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Learned
from gibbsprior.operators.wavelet import Wavelet

_CANDIDATES = ("haar", "db2", "sym4")


def learn(problem: Problem, sample: Sample) -> Learned:
    """The likeliest of a few wavelets, with ``components`` levels."""
    transforms = [Wavelet(problem.shape, name, problem.options.components) for name in _CANDIDATES]
    return min((_fit(problem, sample, t) for t in transforms), key=lambda fitted: fitted[0])[1]


def _fit(problem: Problem, sample: Sample, transform: Wavelet) -> tuple[float, Learned]:
    """The loss and the model for one wavelet."""
    sizes, shares = transform.band_sizes, sample.shares
    starts = sizes.cumsum() - sizes
    totals = sample.measure_in_turn(
        lambda rows: np.add.reduceat(abs(transform.apply_rows(rows)), starts, axis=1)
    )
    scales, outcome = fit_scales(problem, Sample.held(totals, shares), sizes, 1)
    gauges = totals @ (1 / scales)
    energy = shares @ problem.dilation(gauges, shares).energy(gauges, problem.dim)
    note = f"The likeliest wavelet of {', '.join(_CANDIDATES)} is {transform.name}."
    body, outcome = WaveletBody(transform, 1 / scales), replace(outcome, notes=(note,))
    return energy + sizes @ np.log(scales), Learned("wavelet", body, transform.levels, outcome)
