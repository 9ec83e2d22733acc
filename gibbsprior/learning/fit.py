"""``fit``: the m-projection of examples."""

import warnings
from typing import Any

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.checks import integer, one_of, real_array
from gibbsprior.core.devices import own_mesh
from gibbsprior.core.errors import ConvergenceWarning
from gibbsprior.core.progress import progress_bar
from gibbsprior.core.threads import one_blas_thread
from gibbsprior.fitting.clusters.search import check_clusters
from gibbsprior.fitting.examples import check_examples
from gibbsprior.fitting.pipeline import Request, fit_examples
from gibbsprior.fitting.problem import Options
from gibbsprior.learning.deconvolution import fit_measured
from gibbsprior.learning.measured import has_gaps, read_measured

# Below this dimension, threads pay when given blocks of examples but not inside one product.
_THREADED_BLAS_DIMENSION = 512


@own_mesh()
def fit(
    X: Any,
    family: str | StarBody = "auto",
    *,
    convex: bool = False,
    scale: str = "auto",
    center: Any = "auto",
    components: int | None = None,
    clusters: int | str = 1,
    noise: Any = None,
    A: Any = None,
    seed: int = 0,
    weights: Any = None,
    shrinkage: float | str = "auto",
    channel_axis: int | None = None,
    progress: bool | None = None,
) -> Any:
    """Learn a normalised Gibbs prior from examples, by maximum likelihood.

    The body K minimises mean ‖x − center‖_K + log vol(K) within its family. ``prior.report``
    says what was compared and how the fit ended.

    Args:
        X: Real or complex examples along the first axis. A memory-mapped array is read in blocks.
            NaN and masked entries are missing.
            The labels of a DataFrame or a DataArray stay with the prior.
        family: "ellipsoid", "lp", "union", "analysis", "dictionary", "schatten" or "flow"; for
            whole images, "tv", "isotropic_tv", "wavelet", "stationary", "filters" or "experts";
            or a body, of which only the dilate is fitted.
            "auto" compares the first three on held-out examples
            (ℓp only with p ≥ 1), or above 2,048 entries the image families, and takes the simplest
            that is within a standard error of the best.
        convex: Admit only bodies that are convex by construction.
        scale: "fixed" is the paper's density. "random" also learns how the examples' contrast
            varies, as a ``RandomScale``. "auto" lets held-out examples choose, or tiles of them if
            they are a few images; with ``convex=True`` or a given body it means "fixed".
        center: A signal, one number, None for the origin, or "auto": the mean (one constant for
            the image families, the origin for a given body).
        components: The family's size: a union's ellipsoids (by default chosen on held-out
            examples), the rows of an analysis operator or atoms of a dictionary (twice the
            dimension), the side of the Schatten ball's matrices, or a flow's layers.
        clusters: More than 1 gives a ``GibbsMixture`` of so many ellipsoids, each with its own
            scale law and, unless ``center`` is given, its own centre. "auto" chooses how many.
        noise: The standard deviation of Gaussian noise on X: one number, one for each entry of an
            example, or an array like X. The prior is then that of the clean signals. It needs a
            given body, "tv", "isotropic_tv", "union", clusters, or "ellipsoid", which "auto" means.
        A: Makes X measurements, A·signal + noise. It is a forward map as for ``Posterior``, or a
            list or 3-D array of them, one for each example.
        seed: Fixes the folds, the starts and the batches.
        weights: One for each example, at least 0.
        shrinkage: Gaussian noise that is taken to lie on the examples, as a part of each column's
            standard deviation. "auto" chooses it on held-out examples, and never below 1e-4.
            0 gives plain maximum likelihood, which is overconfident on few examples.
        channel_axis: The axis of one example that holds channels. An image family then learns how
            the channels vary together, and lets them share their edges.
        progress: Show a bar always, never, or (None) for a long fit on a terminal.

    Returns:
        A ``GibbsPrior``, or a ``GibbsMixture``, for signals of the examples' shape.

    Warns:
        ConvergenceWarning: If the optimiser ran out of steps.

    Example:
        >>> X = np.random.default_rng(0).laplace(size=(200, 3))
        >>> prior = gp.fit(X, "ellipsoid")
        >>> prior.log_density(X[:5]).shape
        (5,)
    """
    is_clean = A is None and noise is None and not has_gaps(X)
    examples = (
        check_examples(X, weights, center, channel_axis)
        if is_clean
        else read_measured(X, A, noise, weights, center, channel_axis, family)
    )
    if not isinstance(convex, bool | np.bool_):
        raise TypeError(f"convex must be True or False, but got {convex!r}.")
    scale = one_of("scale", scale, ("auto", "fixed", "random"))
    if scale == "auto" and (convex or isinstance(family, StarBody)):
        scale = "fixed"
    options = Options(
        convex=bool(convex),
        random=scale != "fixed",
        components=None if components is None else integer("components", components),
        shrinkage=_check_shrinkage(shrinkage),
        seed=integer("seed", seed, 0),
    )
    request = Request(family, options, check_clusters(clusters, family, options), scale == "auto")
    is_narrow = examples.space.dim <= _THREADED_BLAS_DIMENSION
    with progress_bar(None, "Fitting", progress) as bar, one_blas_thread(is_narrow):
        learn: Any = fit_examples if is_clean else fit_measured
        prior = learn(examples, request, bar)
    if not prior.report.converged:
        warnings.warn(
            f"The {prior.report.family!r} fit did not converge in {prior.report.iterations} steps. "
            "The prior is normalised, but may not be the best of its family. Try fewer components, "
            "more shrinkage or another seed.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return prior


def _check_shrinkage(shrinkage: Any) -> float | None:
    """The level that was asked for, or None for "auto"."""
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return None
    if isinstance(shrinkage, str | None) or real_array("shrinkage", shrinkage, 0) < 0:
        raise ValueError(f"shrinkage must be 'auto' or a number from 0 up, but got {shrinkage!r}.")
    return float(shrinkage)
