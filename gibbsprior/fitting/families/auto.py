"""The family "auto": the quick families, in order of how quickly their posteriors are drawn."""

from gibbsprior.fitting.families.ellipsoid import try_ellipsoid
from gibbsprior.fitting.families.lp import try_lp
from gibbsprior.fitting.families.union import try_unions
from gibbsprior.fitting.problem import DenseProblem
from gibbsprior.fitting.validation import Trial

_EXAMPLES_PER_AXIS = 10


def propose(problem: DenseProblem) -> list[Trial]:
    """The ellipsoid, unions and, given enough examples, images of convex ℓp balls."""
    ellipsoid = try_ellipsoid(problem)
    trials: list[Trial] = [ellipsoid, *try_unions(problem, ellipsoid)]
    if problem.dim > 1 and len(problem.pool) >= _EXAMPLES_PER_AXIS * problem.dim:
        # Below p = 1 a posterior has many modes, and chains cannot be relied on to mix.
        trials.append(try_lp(ellipsoid, convex=True))
    return trials
