"""The steps that all image families share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gibbsprior.learning.examples import check_center
from gibbsprior.learning.images.filters import learn_filters
from gibbsprior.learning.images.stationary import learn_stationary
from gibbsprior.learning.images.training import Learned, Training
from gibbsprior.learning.images.tv import learn_total_variation
from gibbsprior.learning.images.wavelet import learn_wavelet
from gibbsprior.learning.report import FitReport, random_scale_gain
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.results.checks import integer

_LEARNERS: dict[str, Callable[[Training], Learned]] = {
    "tv": functools.partial(learn_total_variation, isotropic=False),
    "isotropic_tv": functools.partial(learn_total_variation, isotropic=True),
    "wavelet": learn_wavelet,
    "stationary": learn_stationary,
    "filters": learn_filters,
}
_SIZED = ("wavelet", "filters")


def fit_image_family(
    examples: np.ndarray,
    family: str,
    *,
    scale: str,
    center: Any,
    components: int | None,
    weights: np.ndarray | None,
    seed: int,
    progress: bool | None,
) -> GibbsPrior:
    """Fit an image family to checked examples of shape (n, *signal shape), as ``fit`` describes."""
    count, shape = len(examples), examples.shape[1:]
    if components is not None:
        components = integer("components", components)
        if family not in _SIZED:
            raise ValueError(f"The {family!r} family has no components. Leave that argument out.")
    shares = np.full(count, 1 / count) if weights is None else weights / weights.sum()
    middle = check_center(center, shape)
    if middle is None:
        means = examples.mean(axis=tuple(range(1, examples.ndim)), dtype=float)
        middle = np.full(examples[0].size, shares @ means)
    training = Training(examples, middle, shares, scale == "random", components, seed, progress)
    if not shares @ training.measure(lambda rows: np.ptp(rows, axis=1)) > 0:
        raise ValueError(
            f"Every example of shape {shape} is constant about the center, so there is no "
            "variation to learn. Give examples whose entries differ, or another family."
        )

    learned = _LEARNERS[family](training)
    gauges = training.measure(learned.body.gauge_rows)
    dilation = training.dilation(gauges)
    report = FitReport(
        family,
        count,
        middle.size,
        components=learned.components,
        converged=learned.converged,
        iterations=learned.iterations,
        scale_gain=random_scale_gain(gauges, middle.size, shares) if count > 1 else None,
        notes=learned.notes + dilation.limits,
    )
    body = learned.body.dilate(dilation.factor)
    return GibbsPrior(body, middle, shape=shape, scale=dilation.law, report=report)
