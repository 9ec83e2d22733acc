"""The dilate of a body that the caller gives."""

import math

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.fitting.dilate import fit_dilate
from gibbsprior.fitting.report import FitReport, random_scale_gain
from gibbsprior.fitting.sample import Sample
from gibbsprior.priors.gibbs import GibbsPrior


def fit_given_body(
    examples: np.ndarray,
    body: StarBody,
    center: np.ndarray | None,
    shares: np.ndarray,
    random: bool,
) -> GibbsPrior:
    """The best dilate about ``center``, by default the origin. It needs no volume."""
    count, shape = len(examples), examples.shape[1:]
    if math.prod(shape) != body.dim:
        raise ValueError(
            f"The body has {body.dim} dimensions, but each example has shape {shape}. Put the "
            f"examples along the first axis of X, with {body.dim} entries in each."
        )
    center = np.zeros(body.dim) if center is None else center
    gauges = Sample.streamed(examples, shares, lambda rows: rows - center).gauges(body)
    dilation = fit_dilate(gauges, body.dim, random=random, weights=shares)
    report = FitReport(
        f"the dilate of {type(body).__name__}",
        count,
        body.dim,
        scale_gain=random_scale_gain(gauges, body.dim, shares) if count > 1 else None,
        notes=dilation.limits,
    )
    return GibbsPrior(
        body.dilate(dilation.factor), center, shape=shape, scale=dilation.law, report=report
    )
