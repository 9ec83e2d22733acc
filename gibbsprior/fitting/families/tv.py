"""The families "tv" and "isotropic_tv": total variation, whose only parameter is its weight."""

from typing import Any

from gibbsprior.bodies.total_variation import TotalVariation
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Learned
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.structure.scale import RandomScale

# Above b the logarithm of the scale is nearly uniform, so no units are preferred.
_VAGUE_SCALE = (0.01, 1e-30)


def total_variation_prior(
    shape: int | tuple[int, ...], *, isotropic: bool = False, weight: Any = None
) -> GibbsPrior:
    """The total-variation prior, for a user with no examples.

    Args:
        shape: The shape of a signal.
        isotropic: Sum the Euclidean norm of each pixel's differences, not their absolute values.
        weight: λ in exp(−λ·TV(x)). By default it is unknown, and a posterior infers it from the
            measurement. That prior is vague, so its own draws and its evidence mean little.

    Returns:
        The prior, centred on zero.

    Example:
        >>> gp.total_variation_prior((8, 8), weight=20.0).event_shape
        (8, 8)
    """
    body = TotalVariation(shape, isotropic=isotropic, weight=1.0 if weight is None else weight)
    scale = RandomScale(*_VAGUE_SCALE) if weight is None else None
    return GibbsPrior(body, shape=shape, scale=scale)


def learn(problem: Problem, sample: Sample, isotropic: bool = False) -> Learned:
    """The body; the dilate then sets the weight."""
    body = TotalVariation(problem.shape, isotropic=isotropic)
    return Learned("isotropic_tv" if isotropic else "tv", body)
