"""Any posterior, in unbounded coordinates where it is roughly standard normal."""

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.lp import lp_norm
from gibbsprior.core.precision import Array
from gibbsprior.inference.ellipsoids import StandIn, covering_factor, prefers_stand_in
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.starts import rough_solution
from gibbsprior.operators.base import Operator, Scaling
from gibbsprior.operators.matrix import Matrix
from gibbsprior.samplers.chains import Draws, Kernel, State
from gibbsprior.samplers.nuts import Nuts
from gibbsprior.samplers.tempering import Tempering, first_ladder


class Whitened(eqx.Module):
    """The target of the general samplers: x = squash(center + basis(location + spread·z)).

    ``data`` holds "y", "location", "spread", and the squash's "width". For a small problem the
    basis makes the stand-in's ellipsoid the unit ball and its likelihood diagonal.

    Attributes:
        problem: The problem.
        basis: The linear part.
        gains: That diagonal, where it gives the true misfit too; ``data`` then holds "r", "rest".
        covering: For tempering, the dilate of that ellipsoid at the easy end of the ladder.
    """

    problem: Problem
    basis: Operator
    gains: Array | None
    covering: Array = None

    def potential(self, z: Array, data: State) -> Array:
        _, gauge, misfit, log_slope = self._terms(z, data)
        return self.problem.energy(gauge, misfit) - log_slope

    def tempered(self, z: Array, data: State) -> tuple[Array, Array]:
        _, gauge, misfit, log_slope = self._terms(z, data)
        problem, round_gauge = self.problem, lp_norm(self.coordinates(z, data), 2) / self.covering
        easy = problem.energy(round_gauge, misfit)
        return easy - log_slope, problem.energy(gauge, misfit) - easy

    def record(self, z: Array, data: State) -> State:
        x, gauge, misfit, _ = self._terms(z, data)
        return {"x": x, "gauge": gauge, "misfit": misfit}

    def coordinates(self, z: Array, data: State) -> Array:
        """The point in the basis."""
        return data["location"] + data["spread"] * z

    def _terms(self, z: Array, data: State) -> tuple[Array, Array, Array, Array]:
        problem, coordinates = self.problem, self.coordinates(z, data)
        x, log_slope = self.basis.apply(coordinates), jnp.zeros((), z.dtype)
        if not problem.box.is_everything:
            x, log_slope = problem.box.squash(problem.center + x, data["width"])
            x -= problem.center
        if self.gains is None:
            misfit = problem.misfit(problem.center + x, data["y"])
        else:
            residual = self.gains * coordinates[: len(self.gains)] - data["r"]
            misfit = (residual @ residual + data["rest"]) / 2
        return x, problem.body.point_gauge(x), misfit, log_slope


def whiten(problem: Problem, stand_in: StandIn, y: np.ndarray) -> tuple[Whitened, Draws]:
    """The target for a small problem, and its data for each row of y."""
    location, variances = stand_in.posterior.coordinate_moments()
    basis, posterior = stand_in.spectrum.basis, stand_in.posterior
    data = {"y": y, "location": location, "spread": np.sqrt(variances)}
    if problem.is_gaussian:
        data |= {"r": posterior.r[0], "rest": posterior.rest[0]}
        return Whitened(problem, Matrix(basis), stand_in.spectrum.gains), data
    data["width"] = _squash_width(problem, np.sqrt(variances @ basis.T**2))
    return Whitened(problem, Matrix(basis), None), data


def _squash_width(problem: Problem, sd: np.ndarray) -> np.ndarray:
    lower, upper = problem.box.about(problem.center)
    return np.minimum(sd / 2, upper - lower)


def _whitened_starts(
    problem: Problem, y: np.ndarray, count: int, rng: np.random.Generator, dense: bool
) -> tuple[Whitened, np.ndarray, Draws]:
    if not dense:
        x, resolution = rough_solution(problem, y)
        location = problem.box.clip(problem.center + x) - problem.center
        spread = resolution + 0 * x
        data = {"y": y, "location": location, "spread": spread}
        data["width"] = _squash_width(problem, spread)
        target = Whitened(problem, Scaling(1.0, (problem.dim,)), None)
        return target, rng.standard_normal((count, *x.shape)), data
    stand_in = StandIn(problem, y)
    target, data = whiten(problem, stand_in, y)
    x = problem.box.clip(problem.center + stand_in.covering_draws(rng, count)) - problem.center
    return target, (stand_in.coordinates(x) - data["location"]) / data["spread"], data


def nuts_chains(
    problem: Problem, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    """The kernel, the chains' first states, and the data for each row of y."""
    target, z, data = _whitened_starts(problem, y, chains, rng, prefers_stand_in(problem))
    return Nuts(target), Nuts.init(z), data


def tempering_chains(
    problem: Problem, y: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[Kernel, Draws, Draws]:
    """As ``nuts_chains``, with a ladder of points in each chain."""
    covering = covering_factor(problem)
    ladder = first_ladder(problem.dim, covering)
    target, z, data = _whitened_starts(problem, y, chains * len(ladder), rng, dense=True)
    state = Tempering.init(z.reshape(chains, len(ladder), *z.shape[1:]).swapaxes(1, 2), ladder)
    return Tempering(replace(target, covering=np.asarray(covering))), state, data
