"""The fields of experts that come already trained. scripts/train_image_priors.py makes them."""

from pathlib import Path

import numpy as np

from gibbsprior.bodies.experts import ExpertsBody
from gibbsprior.core.checks import one_of
from gibbsprior.core.space import SignalSpace
from gibbsprior.fitting.experts.banks import banks_of
from gibbsprior.fitting.experts.chains import Field
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.structure.scale import VagueScale

WEIGHTS = Path(__file__).with_name("weights")

_RANKS = {"photograph": (2,), "piecewise": (1, 2, 3), "spots": (1, 2, 3)}


def image_prior(
    shape: int | tuple[int, ...],
    kind: str = "photograph",
    *,
    channel_axis: int | None = None,
    complex: bool = False,
) -> GibbsPrior:
    """A trained non-convex prior for whole images, for a user with no examples.

    It works in any units: a posterior infers the contrast from the measurement. That makes the
    prior vague, so its own draws and its evidence mean little.

    Args:
        shape: The shape of a signal, with its channel axis if it has one.
        kind: "photograph" for natural images; "piecewise" for regions with sharp edges, as in CT,
            MRI and materials; "spots" for bright things on a background near zero, such as
            fluorescence, stars and spectral peaks. The last two take 1 to 3 spatial axes.
        channel_axis: The axis of channels, whose edges then tend to coincide. A photograph's three
            channels are taken to be red, green and blue, in that order.
        complex: The signal is complex, and the result follows any global change of phase.

    Returns:
        The prior, centred on zero.

    Example:
        >>> gp.image_prior((8, 8), "piecewise").event_shape
        (8, 8)
    """
    space, ranks = (
        SignalSpace.of(shape, channel_axis, complex),
        _RANKS[one_of("kind", kind, tuple(_RANKS))],
    )
    rank = len(space.grid)
    if rank not in ranks:
        raise ValueError(
            f"The {kind!r} prior is for signals with {' or '.join(map(str, ranks))} spatial axes, "
            f"but shape {shape} has {rank}. If an axis holds channels, name it as channel_axis. "
            "Otherwise try another kind, or total_variation_prior."
        )
    name = "colour" if kind == "photograph" and space.channels == 3 else kind
    with np.load(WEIGHTS / f"{name}_{rank}.npz") as stored:
        field = Field(**stored)
    banks = banks_of(field, space.plane_count // field.filters.shape[2])
    body = ExpertsBody(banks, shape, channel_axis, is_complex=space.is_complex)
    return GibbsPrior(body, scale=VagueScale())
