"""NUTS and tempering, in unbounded coordinates where any target is roughly standard normal."""

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from gibbsprior.bodies.lp import lp_norm
from gibbsprior.core.precision import Array, in_float64, map_rows, to_jax
from gibbsprior.inference.routes.stand_in import StandIn, covering_factor, prefers_stand_in
from gibbsprior.inference.routes.starts import rough_solution
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import LinearGaussian
from gibbsprior.modes.multipliers import minimize_smooth
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.matrix import Matrix
from gibbsprior.samplers.chains import Draws, Kernel, State
from gibbsprior.samplers.nuts import Nuts
from gibbsprior.samplers.tempering import Tempering, first_ladder

_SOFTNESSES = (1e-1, 1e-3, 1e-6)


class Whitened(eqx.Module):
    """The density of the general samplers: x = squash(center + basis(location + spread·z)).

    ``data`` holds "y", "location", "spread", and the squash's "width". For a small target the
    basis makes the stand-in's ellipsoid the unit ball and its likelihood diagonal.

    Attributes:
        basis: The linear part.
        gains: That diagonal, where it gives the true misfit too; ``data`` then holds "r", "rest".
        covering: For tempering, the dilate of that ellipsoid at the easy end of the ladder.
    """

    target: Target
    basis: Operator
    gains: np.ndarray | None
    covering: np.ndarray = eqx.field(default_factory=lambda: np.ones(()))

    def potential(self, z: Array, data: State) -> Array:
        _, gauge, misfit, log_slope = self.terms(z, data)
        return self.target.energy(gauge, misfit) - log_slope

    def tempered(self, z: Array, data: State) -> tuple[Array, Array]:
        _, gauge, misfit, log_slope = self.terms(z, data)
        target, round_gauge = self.target, lp_norm(self.coordinates(z, data), 2) / self.covering
        easy = target.energy(round_gauge, misfit)
        return easy - log_slope, target.energy(gauge, misfit) - easy

    def record(self, z: Array, data: State) -> State:
        x, gauge, misfit, _ = self.terms(z, data)
        return {"x": x, "gauge": gauge, "misfit": misfit}

    def coordinates(self, z: Array, data: State) -> Array:
        """The point in the basis."""
        return data["location"] + data["spread"] * z

    def terms(self, z: Array, data: State) -> tuple[Array, Array, Array, Array]:
        """x − center, its gauge, its misfit, and the squash's log Jacobian."""
        target, coordinates = self.target, self.coordinates(z, data)
        log_slope: Array = jnp.zeros((), z.dtype)
        x = self.basis.apply(coordinates)
        if not target.box.is_everything:
            x, log_slope = target.box.squash(target.center + x, data["width"])
            x -= target.center
        if self.gains is None:
            misfit = target.data.point_misfit(target.center + x, data["y"])
        else:
            residual = self.gains * coordinates[: len(self.gains)] - data["r"]
            misfit = (residual @ residual + data["rest"]) / 2
        return x, target.prior.point_gauge(x), misfit, log_slope


def whiten(target: Target, stand_in: StandIn, y: np.ndarray) -> tuple[Whitened, Draws]:
    """The density for a small target, and its data for each row of y."""
    location, variances = stand_in.posterior.coordinate_moments()
    basis, posterior = stand_in.spectrum.basis, stand_in.posterior
    data = {"y": y, "location": location, "spread": np.sqrt(variances)}
    if isinstance(target.data, LinearGaussian) and target.box.is_everything:
        data |= {"r": posterior.r[0], "rest": posterior.rest[0]}
        return Whitened(target, Matrix(basis), stand_in.spectrum.gains), data
    data["width"] = _squash_width(target, np.sqrt(variances @ basis.T**2))
    return Whitened(target, Matrix(basis), None), data


def _squash_width(target: Target, sd: np.ndarray) -> np.ndarray:
    lower, upper = target.box.about(target.center)
    return np.minimum(sd / 2, upper - lower)


def _whitened_starts(
    target: Target, y: np.ndarray, count: int, rng: np.random.Generator, dense: bool
) -> tuple[Whitened, np.ndarray, Draws]:
    if dense:
        stand_in = StandIn(target, y)
        density, data = whiten(target, stand_in, y)
        x = target.box.clip(target.center + stand_in.covering_draws(rng, count)) - target.center
        z = (stand_in.coordinates(x) - data["location"]) / data["spread"]
    else:
        x, resolution = rough_solution(target, y)
        location = target.box.clip(target.center + x) - target.center
        spread = resolution + 0 * x
        data = {"y": y, "location": location, "spread": spread}
        data["width"] = _squash_width(target, spread)
        density = Whitened(target, Scaling(1.0, (target.dim,)), None)
        z = rng.standard_normal((count, *x.shape))
    if target.data.noise.is_rate and target.data.positive_share(target.box) < 1 - 1e-12:
        for row in range(len(y)):
            z[:, row] = _possible(density, {name: a[row] for name, a in data.items()}, z[:, row])
    return density, z, data


@in_float64
def _possible(density: Whitened, data: State, z: np.ndarray) -> np.ndarray:
    """The starts, each drawn towards a peak until every count has a positive rate."""

    def is_possible(z: np.ndarray) -> np.ndarray:
        return np.isfinite(map_rows(Partial(_potential, density, data, None), z, 64))

    if is_possible(z).all():
        return z
    peak = np.zeros(z.shape[1])
    for softness in _SOFTNESSES:
        soft = Partial(_potential, *to_jax((density, data, np.asarray(softness))))
        if is_possible(peak := minimize_smooth(soft, peak, None, 500)[0]):
            break
    else:
        raise ValueError(
            "No signal inside the bounds was found that gives each count a positive rate. Check "
            "the signs of A, the bounds and the background."
        )
    for _ in range(50):
        z = np.where(is_possible(z)[:, None], z, (z + peak) / 2)
    return z


def _potential(density: Whitened, data: State, softness: Array | None, z: Array) -> Array:
    """With a ``softness``, a wall to descend stands where a rate is not positive."""
    if softness is None:
        return density.potential(z, data)
    target, (x, gauge, _, log_slope) = density.target, density.terms(z, data)
    prediction = target.data.predict(target.center + x)
    misfit = target.data.noise.finite_misfit(prediction, data["y"], target.data.observed, softness)
    return target.energy(gauge, misfit) - log_slope


def nuts_kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    density, z, data = _whitened_starts(target, y, chains, rng, prefers_stand_in(target))
    return Nuts(density), Nuts.init(z), data


def tempering_kernel(
    target: Target, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    """As ``nuts_kernel``, with a ladder of points in each chain."""
    covering = covering_factor(target)
    ladder = first_ladder(target.dim, covering)
    density, z, data = _whitened_starts(target, y, chains * len(ladder), rng, dense=True)
    state = Tempering.init(z.reshape(chains, len(ladder), *z.shape[1:]).swapaxes(1, 2), ladder)
    return Tempering(replace(density, covering=np.asarray(covering))), state, data
