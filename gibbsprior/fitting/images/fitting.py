"""The steps that all image families share."""

import functools
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from gibbsprior.fitting.blocks import flat_rows, reduce_blocks
from gibbsprior.fitting.images.filters import learn_filters
from gibbsprior.fitting.images.stationary import learn_stationary
from gibbsprior.fitting.images.training import Learned, Training
from gibbsprior.fitting.images.tv import learn_total_variation
from gibbsprior.fitting.images.wavelet import learn_wavelet
from gibbsprior.fitting.report import FitReport, random_scale_gain
from gibbsprior.fitting.sample import Sample
from gibbsprior.priors.gibbs import GibbsPrior

_LEARNERS: dict[str, Callable[[Training], Learned]] = {
    "tv": functools.partial(learn_total_variation, isotropic=False),
    "isotropic_tv": functools.partial(learn_total_variation, isotropic=True),
    "wavelet": learn_wavelet,
    "stationary": learn_stationary,
    "filters": learn_filters,
}


def fit_image_family(
    examples: np.ndarray,
    shares: np.ndarray,
    center: np.ndarray | None,
    family: str,
    *,
    random: bool,
    components: int | None,
    seed: int,
    bar: tqdm,
) -> GibbsPrior:
    """Fit an image family to checked examples. ``center=None`` takes their mean entry."""
    count, shape, dim = len(examples), examples.shape[1:], examples[0].size

    def level_and_range(part: slice) -> np.ndarray:
        rows = flat_rows(examples, part) - (0 if center is None else center)
        return np.stack([rows.mean(axis=1), np.ptp(rows, axis=1)]) @ shares[part]

    level, variation = reduce_blocks(level_and_range, count, dim)
    if not variation > 0:
        raise ValueError(
            f"Every example of shape {shape} is constant about the center, so there is no "
            "variation to learn. Give examples whose entries differ, or another family."
        )

    middle = np.full(dim, level) if center is None else center
    sample = Sample.streamed(examples, shares, lambda rows: rows - middle)
    training = Training(examples, middle, sample, random, components, seed, bar)
    learned = _LEARNERS[family](training)
    gauges = sample.gauges(learned.body)
    dilation = training.dilation(gauges)
    report = FitReport(
        family,
        count,
        dim,
        components=learned.components,
        converged=learned.converged,
        iterations=learned.iterations,
        scale_gain=random_scale_gain(gauges, dim, shares) if count > 1 else None,
        notes=learned.notes + dilation.limits,
    )
    body = learned.body.dilate(dilation.factor)
    return GibbsPrior(body, middle, shape=shape, scale=dilation.law, report=report)
