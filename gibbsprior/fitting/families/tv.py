"""The families "tv" and "isotropic_tv": total variation, whose only parameter is its weight."""

from typing import Any

from gibbsprior.bodies.channels import on_space
from gibbsprior.bodies.total_variation import TotalVariation
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.problem import Problem
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Learned
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.structure.scale import VagueScale

# The mean shares the unknown scale, so it must weigh nothing beside the differences at any offset.
_FREE_MEAN = 1e-10


def total_variation_prior(
    shape: int | tuple[int, ...],
    *,
    isotropic: bool = False,
    weight: Any = None,
    channel_axis: int | None = None,
    complex: bool = False,
) -> GibbsPrior:
    """The total-variation prior, for a user with no examples.

    Args:
        shape: The shape of a signal.
        isotropic: Sum the Euclidean norm of each pixel's differences, not their absolute values.
        weight: λ in exp(−λ·TV(x)). By default it is unknown, and a posterior infers it from the
            measurement. That prior is vague, so its own draws and its evidence mean little.
        channel_axis: The axis of ``shape`` that holds channels. A difference then counts by its
            Euclidean norm over the channels, so that they share their edges.
        complex: The signal is complex. A difference counts by its modulus, so that the result
            follows any global change of phase.

    Returns:
        The prior, centred on zero.

    Example:
        >>> gp.total_variation_prior((8, 8), weight=20.0).event_shape
        (8, 8)
    """
    space = SignalSpace.of(shape, channel_axis, complex)
    if weight is None:
        grey = TotalVariation(space.grid, isotropic=isotropic, mean_weight=_FREE_MEAN)
        return GibbsPrior(on_space(grey, space), scale=VagueScale())
    return GibbsPrior(
        on_space(TotalVariation(space.grid, isotropic=isotropic, weight=weight), space)
    )


def learn(problem: Problem, sample: Sample, isotropic: bool = False) -> Learned:
    """The body; the dilate then sets the weight."""
    body = TotalVariation(problem.shape, isotropic=isotropic)
    return Learned("isotropic_tv" if isotropic else "tv", body)
