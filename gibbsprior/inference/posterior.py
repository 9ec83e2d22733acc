"""The posterior of a linear inverse problem."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gibbsprior.core.checks import integer, probability, real_array, require_memory
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.memo import remembered
from gibbsprior.core.verdict import Verdict
from gibbsprior.inference import collect, ellipsoids
from gibbsprior.inference.blocks import Block, cut, in_turn
from gibbsprior.inference.bounds import read_bounds
from gibbsprior.inference.concavity import log_concavity
from gibbsprior.inference.dispatch import Sampler, choose_sampler
from gibbsprior.inference.evidence import log_energy_integral
from gibbsprior.inference.likelihoods import GaussianNoise, Likelihood, as_likelihood
from gibbsprior.inference.measurements import layouts, read_measurements
from gibbsprior.inference.mode import find_modes
from gibbsprior.inference.model import NumPyroKernel, run_model
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.runs import Plan
from gibbsprior.inference.summary import Summary, summarize
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convert import as_operator
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.samplers.ellipsoid import EllipsoidPosterior

_OWN_DATA: Any = object()


class Posterior:
    """The posterior of x given y = Ax + noise, under a Gibbs prior.

    Args:
        prior: From ``fit``, ``project`` or ``GibbsPrior``. An image prior is resized to A's input.
        A: A matrix on the signal flattened by rows, or whatever ``as_operator`` takes.
        y: One measurement, or a stack of them along the first axis, each with its own x. NaN and
            masked entries are left out, and ``missing`` counts them.
        noise: A standard deviation, one for each measurement, or ``GaussianNoise``,
            ``UnknownNoise`` or ``PoissonCounts``. For complex y it is that of each part.
        bounds: ``(lower, upper)``, each None, a number or a signal. The prior is truncated to them.
    """

    def __init__(
        self, prior: GibbsPrior, A: Any, y: Any, noise: Any, *, bounds: Any = None
    ) -> None:
        if not isinstance(prior, GibbsPrior):
            raise TypeError(
                f"prior must be a GibbsPrior, but got {type(prior).__name__}. Make one with "
                "fit(examples), project(distribution) or GibbsPrior(body)."
            )
        if isinstance(A, Operator) and len(A.input_shape) == len(prior.event_shape):
            prior = prior.resized(A.input_shape)
        self.prior, self.operator = prior, as_operator(A, prior.event_shape)
        shapes = layouts(self.operator, prior.event_shape)
        self.likelihood: Likelihood = as_likelihood(noise).flattened(
            shapes, 1 + self.operator.is_complex
        )
        self.box = read_bounds(bounds, prior.event_shape)
        self._complete = self._problem(np.ones(self.operator.shape[0], bool))
        self._set_measurements(y)

    def with_measurements(self, y: Any) -> Posterior:
        """The posterior for another y, sharing this one's factorisations."""
        posterior = copy.copy(self)
        posterior._set_measurements(y)
        return posterior

    @property
    def stack_size(self) -> int | None:
        """The number of measurements in the stack, or None for a single one."""
        return len(self.measurements.values) if self.measurements.is_stack else None

    @property
    def missing(self) -> int:
        """How many entries of y are missing."""
        return self.measurements.missing

    @property
    def bounds(self) -> tuple[np.ndarray | None, np.ndarray | None] | None:
        """The flat lower and upper bounds, or None."""
        return None if self.box.is_everything else (self.box.lower, self.box.upper)

    def choose_sampler(self) -> str:
        """The name of the sampler that ``sampler="auto"`` takes."""
        return self._sampler("auto").name

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        *,
        seed: int = 0,
        sampler: str = "auto",
        progress: bool | None = None,
        warmup: int | None = None,
        thin: int | None = None,
        log_likelihood: bool = False,
        predictive: bool = False,
    ) -> Any:
        """Draws of the exact posterior, in the installed ArviZ's own container.

        ``posterior["x"]`` has shape (chain, draw, *signal), or (chain, draw, stack, *signal). A
        Markov run that fails its diagnostics gives one ``SamplingWarning``.

        Args:
            draws: The draws kept from each chain.
            chains: The number of chains.
            seed: The same seed gives the same draws.
            sampler: "auto", "exact", "independence", "gibbs", "nuts" or "tempering".
            progress: Whether to show a bar. By default, long runs on a terminal do.
            warmup: The steps that a Markov chain discards first.
            thin: The steps taken for each draw kept. By default the warm-up chooses it.
            log_likelihood: Add the pointwise log likelihood, for ``az.loo``.
            predictive: Add draws of the posterior predictive.
        """
        plan = self._plan(draws, chains, seed, sampler, warmup, thin)
        kept = collect.collect(self, plan, progress, log_likelihood + predictive)
        return collect.to_arviz(self, plan, kept, None, log_likelihood, predictive)

    def extend(self, result: Any, draws: int = 1000, *, progress: bool | None = None) -> Any:
        """Continue the chains of a result of ``sample``, even one read from a file.

        Returns a new container with the old draws, and ``draws`` more in each chain.
        """
        plan = collect.continuation(self, result, integer("draws", draws))
        wanted = [hasattr(result, group) for group in ("log_likelihood", "posterior_predictive")]
        return collect.to_arviz(
            self, plan, collect.collect(self, plan, progress, sum(wanted)), result, *wanted
        )

    def summarize(
        self,
        draws: int = 1000,
        chains: int = 4,
        *,
        level: float = 0.9,
        seed: int = 0,
        sampler: str = "auto",
        progress: bool | None = None,
        warmup: int | None = None,
        thin: int | None = None,
    ) -> Summary:
        """As ``sample``, but keep only running moments, intervals at ``level`` and diagnostics."""
        plan = self._plan(integer("draws", draws, 4), chains, seed, sampler, warmup, thin)
        return summarize(self, plan, probability("level", level), progress)

    def draws(self, count: int = 1000, seed: int = 0) -> np.ndarray:
        """The array ``sample(count, seed=seed).posterior["x"]``, without the container."""
        plan = self._plan(count, 4, seed, "auto", None, None)
        kept = collect.collect(self, plan, None)
        collect.check(kept, plan)
        x = kept["x"].reshape(kept["x"].shape[:3] + self.prior.event_shape)
        return self.measurements.unstack(x, axis=2)

    def model(self, y: Any = _OWN_DATA) -> None:
        """A plain NumPyro model with the sites "x" and "y" (flat). ``y=None`` leaves y unobserved.

        Its density leaves out a volume that would have to be estimated.
        """
        posterior = self if y is _OWN_DATA or y is None else self.with_measurements(y)
        run_model(posterior, None if y is None else posterior.measurements.values)

    def kernel(self, sampler: str = "auto") -> NumPyroKernel:
        """The "gibbs", "nuts" or "tempering" kernel, for ``numpyro.infer.MCMC``."""
        block = self._single("kernel")
        chosen = choose_sampler(block.problem, sampler, as_kernel=True)
        return NumPyroKernel(chosen, block, self.prior.event_shape)

    def map(self, seed: int = 0) -> np.ndarray:
        """The posterior's mode, with a random scale or noise level held at its posterior mean.

        For a body that is not convex, it is the best of several local searches.
        """
        return self._signals(lambda block: find_modes(block, integer("seed", seed, 0)))

    def mean(self) -> np.ndarray:
        """The exact posterior mean, where the "exact" sampler applies."""
        return self._signals(lambda block: self._exact(block, 1).mean() + block.problem.center)

    def covariance(self) -> np.ndarray:
        """The exact covariance of the flattened signal, where the "exact" sampler applies."""
        size = (4 * len(self.measurements.values), self.prior.body.dim**2)
        require_memory("The covariance", size, "Use summarize() for standard deviations.")
        return self._gather(lambda block: self._exact(block, 2).covariance())

    def log_evidence(self, seed: int = 0) -> Estimate:
        """log p(y): exact for an ellipsoid prior, otherwise with a standard error."""
        if self.box.is_everything:
            return self.log_mass(seed)
        nothing = np.zeros(self.operator.shape[0], bool)
        problem = Problem(self.prior, self.operator, GaussianNoise(1.0), self.box, nothing)
        inside = log_energy_integral(problem, np.zeros((1, len(nothing))), seed + 1)
        return self._log_integral(seed) - Estimate(inside.value[0], inside.stderr[0], inside.method)

    def log_mass(self, seed: int = 0) -> Estimate:
        """log ∫ p(y | x) p(x) dx over the bounds, with the prior not renormalised to them."""
        if ellipsoids.has_stand_in(self._complete):
            self.prior.log_normalizer()  # A volume out of reach is refused before any annealing.
        return self._log_integral(seed) - self.prior.log_normalizer()

    def log_likelihood(self, x: Any) -> np.ndarray:
        """log p(y | x) of signals, batched over leading axes, for a single y."""
        block, x = self._single("log_likelihood"), real_array("x", x)
        problem, flat = block.problem, self.prior.flatten(x)
        misfit = problem.misfit_rows(flat, block.y[0])
        return problem.log_constant(block.y)[0] - problem.level.energy(misfit, problem.half_count)

    def log_likelihood_ceiling(self) -> float:
        """An upper bound on log p(y | x) over x; the least one for a small Gaussian problem."""
        block = self._single("log_likelihood_ceiling")
        problem, least = block.problem, 0.0
        if problem.likelihood.is_gaussian and ellipsoids.has_stand_in(problem):
            # Even a rank-deficient A has its range inside the span of Q, so this errs low.
            basis = np.linalg.qr(ellipsoids.dense_forward(problem))[0]
            least = ((block.y - block.y @ basis @ basis.T) ** 2).sum() / 2
        return float(
            problem.log_constant(block.y)[0] - problem.level.energy(least, problem.half_count)
        )

    def log_concavity(self) -> Verdict:
        """Whether the posterior is log-concave. A stack's witness is for its first measurement."""
        block = self.blocks()[0]
        return log_concavity(block.problem, block.y[0], self.prior.event_shape)

    def tv_bound(self, P: Any, **options: Any) -> Any:
        """Bounds on the distance to the posterior under the true prior P; a list for a stack."""
        from gibbsprior.inference.distance import tv_bound

        return tv_bound(self, P, **options)

    def reweight(self, P: Any, **options: Any) -> Any:
        """Draws with Pareto-smoothed weights that turn them into the posterior under P."""
        from gibbsprior.inference.reweighting import reweight

        return reweight(self, P, **options)

    def blocks(self) -> list[Block]:
        """The stack, cut into pieces of bounded size that each share one problem."""
        return self._blocks

    def __repr__(self) -> str:
        stack = f"a stack of {self.stack_size} × " if self.measurements.is_stack else ""
        missing = f" ({self.missing} missing)" if self.missing else ""
        count = math.prod(self.operator.output_shape)
        noise = type(self.likelihood).__name__
        return f"Posterior({self.prior!r}, {stack}{count} measurements{missing}, {noise})"

    def _problem(self, observed: np.ndarray) -> Problem:
        return Problem(self.prior, self.operator, self.likelihood, self.box, observed)

    def _set_measurements(self, y: Any) -> None:
        self.measurements = measurements = read_measurements(
            y, self.operator, self.prior.event_shape
        )
        self.likelihood.check(measurements.values, self.box)
        self._blocks: list[Block] = []
        for group in measurements.groups():
            observed = ~np.isnan(measurements.values[group[0]])
            problem = self._complete if observed.all() else self._problem(observed)
            self._blocks += cut(problem, group, measurements.values)

    def _sampler(self, name: str) -> Sampler:
        if not self.likelihood.is_gaussian:
            # For counts the choice rests on A's signs, which missing entries could hide.
            return choose_sampler(self._complete, name)
        # Missing entries can only take options away, so such a problem decides for the stack.
        problems = (block.problem for block in self.blocks())
        return choose_sampler(min(problems, key=lambda problem: problem.half_count), name)

    def _plan(
        self, draws: int, chains: int, seed: int, name: str, warmup: int | None, thin: int | None
    ) -> Plan:
        sizes = integer("draws", draws), integer("chains", chains), integer("seed", seed, 0)
        thin = None if thin is None else integer("thin", thin)
        sampler = self._sampler(name)
        warmup = sampler.warmup if warmup is None else integer("warmup", warmup, 0)
        return Plan(sampler, *sizes, *((warmup, thin) if sampler.warmup else (0, 1)))

    def _single(self, method: str) -> Block:
        if self.measurements.is_stack:
            raise ValueError(
                f"{method} is for a single y, but this is a stack of {self.stack_size}. Take one "
                "with with_measurements(y[i])."
            )
        return self.blocks()[0]

    def _exact(self, block: Block, moment: int) -> EllipsoidPosterior:
        if ellipsoids.exact_spectrum(block.problem) is None:
            raise ValueError('Exact moments need the "exact" sampler to apply. Use summarize().')
        posterior = ellipsoids.exact_posterior(block.problem, block.y)
        posterior.require_moment(moment)
        return posterior

    def _gather(self, solve: Callable[[Block], np.ndarray]) -> np.ndarray:
        order = np.argsort(np.concatenate([block.rows for block in self.blocks()]))
        return self.measurements.unstack(
            np.concatenate([solve(b) for b in in_turn(self.blocks())])[order]
        )

    def _signals(self, solve: Callable[[Block], np.ndarray]) -> np.ndarray:
        return self._gather(lambda block: solve(block).reshape(-1, *self.prior.event_shape))

    @remembered
    def _log_integral(self, seed: int) -> Estimate:
        methods = []

        def integrate(block: Block) -> np.ndarray:
            estimate = log_energy_integral(block.problem, block.y, integer("seed", seed, 0))
            methods.append(estimate.method)
            return np.c_[estimate.value + block.problem.log_constant(block.y), estimate.stderr]

        value, stderr = self._gather(integrate).T
        return Estimate(value, stderr, methods[0])
