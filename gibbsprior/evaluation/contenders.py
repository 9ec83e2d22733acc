"""The priors of a comparison, each with the best route to its posterior."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gibbsprior.bodies.lp import LpBall
from gibbsprior.core.estimate import Estimate
from gibbsprior.evaluation.conjugate import ConditionedGaussian, MixturePosterior, MixtureRun
from gibbsprior.evaluation.general import GeneralPosterior
from gibbsprior.inference import ellipsoids
from gibbsprior.inference.blocks import Block
from gibbsprior.inference.dispatch import SAMPLERS, Run, Sampler, Start
from gibbsprior.inference.posterior import Posterior
from gibbsprior.inference.problem import Problem
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.projection.sources.base import Source
from gibbsprior.projection.sources.contoured import Contoured
from gibbsprior.projection.sources.convert import as_source
from gibbsprior.projection.sources.gaussian import Gaussian
from gibbsprior.projection.sources.mixture import Mixture
from gibbsprior.projection.sources.profiles import Stretched

VOLUME_LIMIT = 128
"""The largest dimension in which a comparison waits for an estimated volume."""

Pose = Callable[[GibbsPrior], Posterior]


@dataclass(frozen=True)
class Contender:
    """A prior with the measurements.

    Attributes:
        blocks: The measurements.
        sampler: Draws from their posteriors.
        modes: Finds their modes, one flat row for each.
        log_density: The prior's, of flat signals, with the error of its normaliser. None if
            that is out of reach.
        log_concave: Whether the posterior is; None where that is not known.
    """

    blocks: list[Block]
    sampler: Sampler
    modes: Callable[[], np.ndarray]
    log_density: Callable[[np.ndarray], Estimate | None]
    log_concave: bool | None


def contender(prior: Any, shape: tuple[int, ...], pose: Pose, seed: int) -> Contender:
    """``prior`` on signals of ``shape``. ``pose`` gives the posterior of a Gibbs prior."""
    if isinstance(prior, GibbsPrior):
        fits = prior.event_shape in (shape, (math.prod(shape),)) or shape == (prior.body.dim,)
        return _gibbs(pose(prior if fits else prior.resized(shape)), seed)
    source = as_source(prior, shape, seed)
    if isinstance(source, Contoured) and source.profile == Stretched(source.dim, 1.0):
        # Independent Laplace coordinates are the Gibbs prior of a weighted ℓ1 ball.
        return _gibbs(pose(GibbsPrior(source.body, source.center, shape=shape)), seed)
    # Only the likelihood and the bounds of this posterior are used.
    blocks = pose(GibbsPrior(LpBall(source.dim, 2), shape=shape)).blocks()
    problem, mixture = blocks[0].problem, source
    if not isinstance(mixture, Mixture):
        mixture = Mixture(source.shape, (source,), np.zeros(1))
    gaussians = [part for part in mixture.parts if isinstance(part, Gaussian)]
    is_small = problem.is_plain and ellipsoids.fits_densely(problem, ellipsoids.SVD_LIMIT)
    if is_small and len(gaussians) == len(mixture.parts):
        sampler, modes = _conjugate(gaussians, mixture.log_weights, problem)
    else:
        sampler, modes = _general(source, blocks, seed)
    return Contender(
        blocks,
        sampler,
        lambda: np.concatenate([modes(block.y) for block in blocks]),
        lambda x: Estimate(source.log_density(x), source.normalizer_error),
        True if source.is_log_concave and not problem.level.is_random else None,
    )


def _gibbs(posterior: Posterior, seed: int) -> Contender:
    prior, body = posterior.prior, posterior.prior.body

    def log_density(x: np.ndarray) -> Estimate | None:
        if body.dim > VOLUME_LIMIT and body.closed_log_volume() is None:
            return None
        values = prior.log_density(x.reshape(-1, *prior.event_shape))
        return Estimate(values, prior.log_normalizer().stderr)

    return Contender(
        posterior.blocks(),
        SAMPLERS[posterior.choose_sampler()],
        lambda: posterior.map(seed).reshape(-1, body.dim),
        log_density,
        posterior.log_concavity().holds,
    )


Route = tuple[Sampler, Callable[[np.ndarray], np.ndarray]]


def _conjugate(gaussians: list[Gaussian], log_weights: np.ndarray, problem: Problem) -> Route:
    parts = [ConditionedGaussian(part, ellipsoids.dense_forward(problem)) for part in gaussians]

    def start(problem: Problem, y: np.ndarray, start: Start) -> Run:
        return MixtureRun(MixturePosterior(parts, log_weights, y), start.chains, start.rng)

    sampler = Sampler("conjugate", "a Gaussian mixture", lambda _: True, start)
    return sampler, lambda y: MixturePosterior(parts, log_weights, y).modes()


def _general(source: Source, blocks: list[Block], seed: int) -> Route:
    y = np.concatenate([block.y for block in blocks])
    posterior, nuts = GeneralPosterior(source, blocks[0].problem, y, seed), SAMPLERS["nuts"]

    def start(problem: Problem, y: np.ndarray, start: Start) -> Run:
        return posterior.start(y, start)

    sampler = Sampler("nuts", nuts.needs, nuts.applies, start, nuts.warmup, nuts.most_thinning)
    return sampler, posterior.modes
