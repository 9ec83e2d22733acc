"""The integral of any small target, by importance sampling or by annealing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

import equinox as eqx
import jax
import numpy as np
import scipy

from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import Array, map_rows
from gibbsprior.gauges.rounding import DENSE_LIMIT
from gibbsprior.inference.noise.gaussian import GaussianNoise
from gibbsprior.inference.routes.gradient import whiten
from gibbsprior.inference.routes.route import KernelBuilder
from gibbsprior.inference.routes.stand_in import StandIn, covering_factor, has_stand_in
from gibbsprior.inference.stack import data_term
from gibbsprior.inference.target import Target
from gibbsprior.numerics.importance import StudentT, effective_size, importance_sample
from gibbsprior.numerics.running import RunningMoments
from gibbsprior.samplers.annealing import annealed
from gibbsprior.samplers.chains import MarkovRun, State
from gibbsprior.samplers.variance import log_level_density
from gibbsprior.structure.scale import RandomScale

_PARTICLES = 2048
_MOST_RUNS = 6
_NEAR = 2
_WEIGHING_LIMIT = 64
_LARGEST_ERROR = 0.03
_LARGEST_COVER = 256
_FEW_MEASUREMENTS = 8
_CHAINS, _WARMUP = 4, 400


def general_integral(
    target: Target, y: np.ndarray, rng: np.random.Generator, build: KernelBuilder | None = None
) -> Estimate:
    """``build`` gives the sampler that finds a noise level or outliers, which annealing misses."""
    is_unsure = target.data.level.is_random and target.data.half_count > _FEW_MEASUREMENTS / 2
    needs_draws = is_unsure or target.data.has_traps
    if build is None or not needs_draws or target.prior.convexity().holds is False:
        return each_row(_row_integral, target, y, rng)
    return each_row(partial(integral_near_draws, build), target, y, rng)


def integral_near_draws(
    build: KernelBuilder, target: Target, y: np.ndarray, rng: np.random.Generator
) -> Estimate:
    """The integral for one y, from a proposal fitted to a sampler's draws.

    An unknown level is held at its median, and then let go by Bayes' rule (Chib).
    """
    run = MarkovRun(*build(target, y, _CHAINS, rng), int(rng.integers(2**31)), 0, _WARMUP)
    run.advance(1, _WARMUP)
    draws, data = run.advance(_PARTICLES // _CHAINS, 2), target.data
    x, misfits = draws["x"].reshape(-1, target.dim), draws["misfit"][..., 0]
    if not isinstance(data.level, RandomScale):
        return _row_integral(target, y, rng, x)
    shape, rates = data.level.a + data.half_count, data.level.b + misfits
    level = np.median(rates) / shape
    densities, moments = (
        scipy.stats.gamma.pdf(rates / level, shape) * rates / level,
        RunningMoments(len(rates.T)),
    )
    moments.update(densities)
    error = densities.std() / densities.mean() / np.sqrt(moments.effective_size())
    forward, noise = data.forward.scaled(level**-0.5), GaussianNoise(1.0)
    held = replace(target, data=data_term(forward, noise, data.observed))
    near = x[np.argsort(-densities.ravel())[: len(x) // 2]]
    prior = log_level_density(np.log(level), data.level) - data.half_count * np.log(level)
    factor = Estimate(prior - np.log(densities.mean()), np.nan_to_num(error))
    return _row_integral(held, y / level**0.5, rng, near) + factor


def each_row(
    integral: Callable[[Target, np.ndarray, np.random.Generator], Estimate],
    target: Target,
    y: np.ndarray,
    rng: np.random.Generator,
) -> Estimate:
    """The ``integral`` of a small target for each row."""
    if not has_stand_in(target):
        raise ValueError(
            f"Annealing the evidence is limited to {DENSE_LIMIT} unknowns, but there are "
            f'{target.dim}. Compare priors with az.loo, on a crop, or use a "stationary" prior.'
        )
    estimates = [integral(target, row[None], rng) for row in y]
    roughest = max(estimates, key=lambda estimate: estimate.stderr)
    return Estimate([e.value for e in estimates], [e.stderr for e in estimates], roughest.method)


class Density(Protocol):
    """A target in coordinates z where it is roughly standard normal."""

    @property
    def target(self) -> Target: ...

    def potential(self, z: Array, data: State) -> Array: ...


class _Potential(eqx.Module):
    """The whitened target's potential at z = mean + root·w, where the proposal is standard."""

    density: Density
    data: State
    mean: np.ndarray
    root: np.ndarray

    def __call__(self, w: Array) -> Array:
        return self.density.potential(self.mean + self.root @ w, self.data)


class _StudentPotential(eqx.Module):
    """Minus the log density of a standard Student t."""

    df: float
    peak: np.ndarray

    def __call__(self, w: Array) -> Array:
        return (self.df + len(w)) / 2 * jax.numpy.log1p(w @ w / self.df) - self.peak


def _row_integral(
    target: Target, y: np.ndarray, rng: np.random.Generator, draws: np.ndarray | None = None
) -> Estimate:
    """From these values of x − center, or from draws of the stand-in."""
    stand_in = StandIn(target, y)
    density, stacked = whiten(target, stand_in, y)
    data: State = {name: np.asarray(values[0]) for name, values in stacked.items()}
    if "width" in data and not target.data.observed.any():
        # A prior's strongly correlated entries would meet a softly rounded wall in a funnel.
        slopes = np.linalg.norm(stand_in.coordinates(np.eye(target.dim)) / data["spread"], axis=1)
        data["width"] = np.minimum(data["width"], 0.5 / slopes)
    x = stand_in.covering_draws(rng, _PARTICLES)[:, 0] if draws is None else draws
    inside = target.box.clip(target.center + x) - target.center
    z, z_inside = (stand_in.coordinates(np.stack([x, inside])) - data["location"]) / data["spread"]
    proposal = StudentT.fitted(z)._replace(mean=z_inside.mean(axis=0))
    log_jacobian = np.log(data["spread"]).sum() + stand_in.spectrum.log_det
    return whitened_integral(density, data, proposal, rng) + log_jacobian


def whitened_integral(
    density: Density, data: State, proposal: StudentT, rng: np.random.Generator
) -> Estimate:
    """Annealing from far off errs low, by more than its error. Such a run only finds the target."""
    dim, covering = len(proposal.mean), covering_factor(density.target)
    standard = StudentT(np.zeros(dim), np.eye(dim))
    reference = _StudentPotential(standard.df, standard.log_density(np.zeros((1, dim))).reshape(()))

    def log_density(z: np.ndarray) -> np.ndarray:
        return -map_rows(_Potential(density, data, standard.mean, standard.root), z)

    def refit(z: np.ndarray, logs: np.ndarray) -> StudentT | None:
        # A proposal may travel from a start that it does not overlap only if there is one mode.
        is_single = covering == 1 and density.target.data.noise.is_log_concave
        may_move = is_single or effective_size(logs) >= max(100, 6 * dim)
        return StudentT.fitted(z, logs) if may_move else None

    for run in range(_MOST_RUNS):
        # Weights cannot see a narrow arm of the body, unless there is little room for one.
        if dim <= _WEIGHING_LIMIT and covering**dim <= _LARGEST_COVER:
            estimate = importance_sample(log_density, proposal, refit, rng)[0]
            if estimate.stderr < _LARGEST_ERROR:
                return estimate
        potential = _Potential(density, data, proposal.mean, proposal.root)
        first, second = rng.integers(2**31, size=2).tolist()
        estimate, w = annealed(reference, potential, standard.sample(_PARTICLES, first), second)
        began_near = np.median(abs(w), axis=0).max() < _NEAR
        if began_near and (run > 0 or (density.target.is_conjugate and covering == 1)):
            return estimate + np.log(np.diag(proposal.root)).sum()
        proposal = StudentT.fitted(proposal.mean + w @ proposal.root.T)
    raise ValueError(
        f"The posterior's mass was still moving after {_MOST_RUNS} runs of annealing, so its "
        "evidence is unknown. Check that the noise and the bounds suit y and the prior."
    )
