"""The family "union": a soft union of ellipsoids."""

from gibbsprior.core.checks import require_memory
from gibbsprior.fitting.families.ellipsoid import try_ellipsoid
from gibbsprior.fitting.methods.ellipsoids import resume, train_on_folds
from gibbsprior.fitting.methods.scatter import Ellipsoids
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.validation import Trial, most_likely

_SIZES = (2, 4, 8, 16, 32)


def propose(problem: DenseProblem) -> list[Trial]:
    """The union of ``components`` ellipsoids, or by default of each size that is worth trying."""
    ellipsoid = try_ellipsoid(problem)
    unions = try_unions(problem, ellipsoid)
    return unions if unions and problem.options.components else [ellipsoid, *unions]


def try_unions(problem: DenseProblem, ellipsoid: Trial) -> list[Trial]:
    """Unions of 2 or more: of the caller's size, or of doubling sizes for as long as they gain."""
    if components := problem.options.components:
        return [_try_union(problem, components, ellipsoid.shrinkage)] if components > 1 else []
    trials = [ellipsoid]
    for size in _SIZES:
        if len(problem.pool) < size * max(problem.dim / 2, 5):
            break
        trials.append(_try_union(problem, size, ellipsoid.shrinkage))
        if not trials[-1].beats(trials[-2]):
            break
    return trials[1:]


def _try_union(problem: DenseProblem, components: int, shrinkage: float) -> Trial:
    if components > len(problem.pool):
        raise ValueError(
            f"A union of {components} needs at least as many different examples, but X has "
            f"{len(problem.pool)}. Lower components."
        )
    require_memory("The union", (8 * components, problem.dim, problem.dim), "Lower components.")
    models, shrinkage = train_on_folds(problem, components, shrinkage)

    def refit() -> Ellipsoids:
        best = most_likely(problem, problem.pool, models, shrinkage)
        return resume(problem, problem.everything, best, shrinkage)

    return Trial(problem, "union", components, False, shrinkage, models, refit)
