"""``fit``: the m-projection of examples."""

from typing import Any

from threadpoolctl import threadpool_limits

from gibbsprior.bodies.base import StarBody
from gibbsprior.learning.examples import check_center, check_examples, check_weights
from gibbsprior.learning.families.given import fit_given_body
from gibbsprior.learning.families.union import try_ellipsoids
from gibbsprior.learning.problem import pose
from gibbsprior.learning.selection import choose, finish, try_unions
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.results.checks import integer, one_of, real_array
from gibbsprior.results.precision import in_float64
from gibbsprior.results.progress import progress_bar

IMAGE_FAMILIES = ("tv", "isotropic_tv", "wavelet", "stationary", "filters")
FAMILIES = ("auto", "ellipsoid", "union", *IMAGE_FAMILIES)


@in_float64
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
    """Learn a normalised Gibbs prior from examples, by maximum likelihood."""
    examples = check_examples(X)
    weights = check_weights(weights, len(examples))
    random = one_of("scale", scale, ("fixed", "random")) == "random"
    seed = integer("seed", seed, 0)
    if isinstance(family, StarBody):
        return fit_given_body(
            examples, family, check_center(center, examples.shape[1:]), weights, random
        )
    if one_of("family", family, FAMILIES) in IMAGE_FAMILIES:
        from gibbsprior.learning.images import fit_image_family

        return fit_image_family(
            examples,
            family,
            scale=scale,
            center=center,
            components=components,
            weights=weights,
            seed=seed,
            progress=progress,
        )
    level = None if shrinkage == "auto" else float(real_array("shrinkage", shrinkage, 0))
    with progress_bar(None, "Fitting", progress) as bar, threadpool_limits(1, "blas"):
        problem = pose(
            examples,
            weights,
            check_center(center, examples.shape[1:]),
            random=random,
            shrinkage=level,
            seed=seed,
            bar=bar,
        )
        trials = [try_ellipsoids(problem, components or 1)]
        if family != "ellipsoid" and components is None and not convex:
            trials += try_unions(problem, trials[0])
        return finish(problem, choose(problem, trials), trials, len(examples))
