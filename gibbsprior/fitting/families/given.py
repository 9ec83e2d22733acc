"""The dilate of a body that the caller gives."""

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.problem import Options, Problem
from gibbsprior.fitting.validation import Learned, Trial, try_learner


def propose(problem: Problem, body: StarBody) -> list[Trial]:
    """The body itself, if it suits the call. Its dilate needs no volume."""
    check_body(body, problem.space, problem.options)
    model = Learned(f"the dilate of {type(body).__name__}", body)
    return try_learner(lambda *_: model, problem, problem.options.convex)


def check_body(body: StarBody, space: SignalSpace, options: Options) -> None:
    """Refuse a body that does not suit the call."""
    if options.convex and not (verdict := body.convexity(options.seed)).holds:
        raise ValueError(f"convex=True needs a convex body. {verdict}")
    if space.dim != body.dim:
        raise ValueError(
            f"The body has {body.dim} dimensions, but each example has shape {space.real_shape}. "
            f"Put the examples along the first axis of X, with {body.dim} entries in each."
        )
