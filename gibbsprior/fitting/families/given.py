"""The dilate of a body that the caller gives."""

from gibbsprior.bodies.base import StarBody
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.validation import Learned, Trial, try_learner


def propose(problem: Problem, body: StarBody) -> list[Trial]:
    """The body itself, if it suits the call. Its dilate needs no volume."""
    if problem.options.convex and not (verdict := body.convexity(problem.options.seed)).holds:
        raise ValueError(f"convex=True needs a convex body. {verdict}")
    if problem.dim != body.dim:
        raise ValueError(
            f"The body has {body.dim} dimensions, but each example has shape {problem.shape}. Put "
            f"the examples along the first axis of X, with {body.dim} entries in each."
        )
    model = Learned(f"the dilate of {type(body).__name__}", body)
    return try_learner(lambda *_: model, problem, problem.options.convex)
