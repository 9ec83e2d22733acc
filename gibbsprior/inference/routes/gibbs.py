"""Sets up the latent-Gaussian sampler for a sum of group norms."""

import jax
import numpy as np

from gibbsprior.core.memo import remembered
from gibbsprior.inference.routes.data_moves import (
    Coordinates,
    completed_move,
    with_suspects,
)
from gibbsprior.inference.routes.moves import (
    Penalty,
    banded_move,
    factorised,
    has_local_bound,
    is_gaussian_given_latents,
    is_quadratic,
    matrix_free,
    overrelaxed,
)
from gibbsprior.inference.routes.pilot import rough_fits
from gibbsprior.inference.routes.stand_in import is_matrix_free, prefers_stand_in
from gibbsprior.inference.routes.starts import (
    count_starts,
    dispersed_starts,
    possible_starts,
    row_stand_ins,
)
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import LinearGaussian
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.samplers.chains import Draws, Kernel
from gibbsprior.samplers.gibbs.joint import JointSweep
from gibbsprior.samplers.gibbs.latent_gaussian import LatentGaussian
from gibbsprior.samplers.gibbs.norms import NormGibbs
from gibbsprior.samplers.gibbs.residuals import ResidualStretches
from gibbsprior.structure.groups import GroupSum

_LEAST_POSITIVE_SHARE = 0.2


def applies(target: Target) -> bool:
    return target.declares(GroupSum) and has_move(target, target.declared(GroupSum))


def has_move(target: Target, penalty: Penalty) -> bool:
    """Whether a move of the signal given the variances suits this data term and box."""
    # For a small problem that is not Gaussian given its latents, NUTS is the faster.
    is_worth_it = is_gaussian_given_latents(target.data) or is_matrix_free(target)
    return is_worth_it and can_move(target, penalty)


def can_move(target: Target, penalty: Penalty) -> bool:
    """Whether there is such a move at all."""
    is_free = has_local_bound(penalty) or target.box.is_everything
    if is_gaussian_given_latents(target.data):
        return is_free or not is_matrix_free(target)
    return is_free and _has_start(target)


@remembered
def _has_start(target: Target) -> bool:
    """Whether a flat enough signal in the box has positive rates, where those are needed."""
    data = target.data
    if isinstance(data, Parametric) and data.tangent is not None:
        return not (data.noise.is_rate and np.any(target.box.about(np.zeros(()))[0] < 0))
    return not data.noise.is_rate or data.positive_share(target.box) >= _LEAST_POSITIVE_SHARE


def kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    sweep = _quickest_sweep(target, jax.enable_x64.value)
    plain, state, data = started(sweep, target, y, chains, rng)
    whole, own = with_suspects(plain, sweep, target, y)
    return whole, state, data | own


def started(
    sweep: LatentGaussian, target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    """The kernel of a sweep, its chains' first states, and the data for each row."""
    term, data, from_signal = target.data, {"y": y}, sweep.to_signal.inverse()
    assert from_signal is not None
    if term.baseline is not None:
        data["weights"] = row_stand_ins(target, y)[0]
    if isinstance(term, Parametric):
        means, roots = rough_fits(target, y, chains, rng)
        starts, u = np.split(means, [target.dim], axis=-1)
        starts = starts + roots[..., : target.dim] * rng.standard_normal(starts.shape)
        z = from_signal.apply_rows(possible_starts(target, y, starts, u))
        return JointSweep(sweep), JointSweep(sweep).init(z, u), data
    if is_gaussian_given_latents(term):
        centered = target.about_center(y)
        data |= {"y": centered, "backprojection": sweep.forward.adjoint_rows(centered)}
    starts = (count_starts if term.noise.is_rate else dispersed_starts)(target, y, chains, rng)
    return sweep, sweep.init(from_signal.apply_rows(possible_starts(target, y, starts))), data


@remembered
def gibbs_sweep(target: Target, is_float64: bool = True) -> NormGibbs:
    """The kernel for x − center, with a reversible move."""
    penalty, data = target.declared(GroupSum), target.data
    build = factorised if is_quadratic(data) and not is_matrix_free(target) else matrix_free
    # In the band the prior's terms nearly cancel, which float32 cannot bear.
    banded = (
        banded_move(target, penalty) if is_float64 and isinstance(data, LinearGaussian) else None
    )
    return _sweep_of(target, banded or build(target, penalty))


@remembered
def _quickest_sweep(target: Target, is_float64: bool) -> NormGibbs:
    coordinates = overrelaxed(target)
    return _sweep_of(target, coordinates) if coordinates else gibbs_sweep(target, is_float64)


def _sweep_of(target: Target, coordinates: Coordinates) -> NormGibbs:
    (to_signal, forward, rows, _), data = coordinates, target.data
    own, move = (
        GroupSum(rows, target.declared(GroupSum).blocks),
        completed_move(target, coordinates),
    )
    if data.level.is_random and is_quadratic(data) and prefers_stand_in(target):
        move = ResidualStretches(move, forward, rows, data.level, data.half_count)
    return NormGibbs(forward, to_signal, move, data.level, data.half_count, own, target.prior.scale)
