"""``fit``: the m-projection of examples."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.checks import integer, one_of, real_array
from gibbsprior.core.devices import own_mesh
from gibbsprior.core.errors import ConvergenceWarning
from gibbsprior.core.progress import progress_bar
from gibbsprior.core.threads import one_blas_thread
from gibbsprior.fitting.examples import check_center, check_examples, check_weights
from gibbsprior.fitting.families.analysis import try_analysis
from gibbsprior.fitting.families.dictionary import try_dictionary
from gibbsprior.fitting.families.flow import try_flow
from gibbsprior.fitting.families.given import fit_given_body
from gibbsprior.fitting.families.lp import try_lp
from gibbsprior.fitting.families.schatten import try_schatten
from gibbsprior.fitting.families.union import try_ellipsoid, try_union
from gibbsprior.fitting.images.fitting import fit_image_family
from gibbsprior.fitting.problem import Problem, pose
from gibbsprior.fitting.selection import choose, finish, try_quick_families, try_unions
from gibbsprior.fitting.validation import Trial
from gibbsprior.priors.gibbs import GibbsPrior

_SLOW_FAMILIES: dict[str, Callable[[Problem, Trial, int | None], Trial]] = {
    "analysis": try_analysis,
    "dictionary": try_dictionary,
    "schatten": try_schatten,
    "flow": try_flow,
}
IMAGE_FAMILIES = ("tv", "isotropic_tv", "wavelet", "stationary", "filters")
FAMILIES = ("auto", "ellipsoid", "lp", "union", *_SLOW_FAMILIES, *IMAGE_FAMILIES)

LARGEST_DIMENSION = 2048
"""The limit for the families that keep dense matrices: all but the image families."""

# Below this dimension, threads pay when given blocks of examples but not inside one product.
_THREADED_BLAS_DIMENSION = 512


@own_mesh()
def fit(
    X: Any,
    family: str | StarBody = "auto",
    *,
    convex: bool = False,
    scale: str = "fixed",
    center: Any = "auto",
    components: int | None = None,
    seed: int = 0,
    weights: Any = None,
    shrinkage: float | str = "auto",
    progress: bool | None = None,
) -> GibbsPrior:
    """Learn a normalised Gibbs prior from examples, by maximum likelihood.

    The body K minimises mean ‖x − center‖_K + log vol(K) within its family. ``prior.report``
    says what was compared and how the fit ended.

    Args:
        X: Examples along the first axis. A memory-mapped array is read in blocks.
        family: "ellipsoid", "lp", "union", "analysis", "dictionary", "schatten" or "flow"; for
            whole images, "tv", "isotropic_tv", "wavelet", "stationary" or "filters"; or a body, of
            which only the dilate is fitted. "auto" compares the first three on held-out examples,
            and takes the simplest that is within a standard error of the best.
        convex: Admit only bodies that are convex by construction.
        scale: "random" also learns how the examples' contrast varies, as a ``RandomScale``.
        center: A signal, one number, None for the origin, or "auto": the mean (one constant for
            the image families, the origin for a given body).
        components: The family's size: a union's ellipsoids (by default chosen on held-out
            examples), the rows of an analysis operator or atoms of a dictionary (twice the
            dimension), the side of the Schatten ball's matrices, or a flow's layers.
        seed: Fixes the folds, the starts and the batches.
        weights: One for each example, at least 0.
        shrinkage: Gaussian noise that is taken to lie on the examples, as a part of each column's
            standard deviation. "auto" chooses it on held-out examples, and never below 1e-4.
            0 gives plain maximum likelihood, which is overconfident on few examples.
        progress: Show a bar always, never, or (None) for a long fit on a terminal.

    Warns:
        ConvergenceWarning: If the optimiser ran out of steps.
    """
    examples = check_examples(X)
    shares = check_weights(weights, len(examples))
    name = None if isinstance(family, StarBody) else one_of("family", family, FAMILIES)
    random = one_of("scale", scale, ("fixed", "random")) == "random"
    middle, seed = check_center(center, examples.shape[1:]), integer("seed", seed, 0)
    components = None if components is None else integer("components", components)
    level = _check_shrinkage(shrinkage)
    _check_choices(name, convex, components, level)

    if isinstance(family, StarBody):
        if convex and not (verdict := family.convexity(seed)).holds:
            raise ValueError(f"convex=True needs a convex body. {verdict}")
        return fit_given_body(examples, family, middle, shares, random)
    if family in IMAGE_FAMILIES:
        with progress_bar(None, "Fitting", progress) as bar:
            prior = fit_image_family(
                examples,
                shares,
                middle,
                family,
                random=random,
                components=components,
                seed=seed,
                bar=bar,
            )
    else:
        is_narrow = _check_dimension(examples) <= _THREADED_BLAS_DIMENSION
        with progress_bar(None, "Fitting", progress) as bar, one_blas_thread(is_narrow):
            problem = pose(
                examples, shares, middle, random=random, shrinkage=level, seed=seed, bar=bar
            )
            problem = problem.with_one_fold() if family in _SLOW_FAMILIES else problem
            trials = _try(problem, family, convex, components)
            chosen = choose(problem, [trial for trial in trials if trial.convex or not convex])
            prior = finish(problem, chosen, trials, len(examples))
    if not prior.report.converged:
        warnings.warn(
            f"The {prior.report.family!r} fit did not converge in {prior.report.iterations} steps. "
            "The prior is normalised, but may not be the best of its family. Try fewer components, "
            "more shrinkage or another seed.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return prior


def _try(problem: Problem, family: str, convex: bool, components: int | None) -> list[Trial]:
    """The family's candidates, simplest first."""
    ellipsoid = try_ellipsoid(problem)
    if family in _SLOW_FAMILIES:
        return [_SLOW_FAMILIES[family](problem, ellipsoid, components)]
    if family == "auto":
        return try_quick_families(problem, ellipsoid, components)
    if family == "lp":
        return [try_lp(problem, ellipsoid, convex)]
    if family == "ellipsoid":
        return [ellipsoid]
    if components is None:
        return [ellipsoid, *try_unions(problem, ellipsoid)]
    return [try_union(problem, ellipsoid, components)]


def _check_shrinkage(shrinkage: Any) -> float | None:
    """The level that was asked for, or None for "auto"."""
    if isinstance(shrinkage, str) and shrinkage == "auto":
        return None
    if isinstance(shrinkage, str | None) or real_array("shrinkage", shrinkage, 0) < 0:
        raise ValueError(f"shrinkage must be 'auto' or a number from 0 up, but got {shrinkage!r}.")
    return float(shrinkage)


def _check_choices(
    family: str | None, convex: Any, components: int | None, shrinkage: float | None
) -> None:
    """Refuse an argument that this family (None for a given body) cannot honour."""
    label = "A given body" if family is None else f"The family {family!r}"
    if not isinstance(convex, bool | np.bool_):
        raise TypeError(f"convex must be True or False, but got {convex!r}.")
    if convex and (family == "flow" or (family == "union" and components != 1)):
        raise ValueError(
            f"{label} is not convex by construction. Drop convex=True, or use 'auto', "
            "'ellipsoid', 'lp', 'analysis', 'dictionary' or 'schatten'."
        )
    if components is not None and family in (
        None,
        "ellipsoid",
        "lp",
        "tv",
        "isotropic_tv",
        "stationary",
    ):
        raise ValueError(f"{label} has no components. Leave that argument out.")
    if shrinkage and (family is None or family in IMAGE_FAMILIES):
        raise ValueError(f"{label} takes no shrinkage. Leave that argument out.")


def _check_dimension(examples: np.ndarray) -> int:
    dim = math.prod(examples.shape[1:])
    if dim > LARGEST_DIMENSION:
        raise ValueError(
            f"This family keeps dense matrices, so it takes signals of up to {LARGEST_DIMENSION:,} "
            f"entries, but these have shape {examples.shape[1:]}. Use a family for whole signals "
            f"and images ({', '.join(map(repr, IMAGE_FAMILIES))}), or fit to patches."
        )
    return dim
