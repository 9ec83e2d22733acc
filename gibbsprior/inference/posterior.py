"""The posterior of an inverse problem: the calls that users make."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from gibbsprior.core.checks import integer, probability, require_memory
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import in_float64
from gibbsprior.core.verdict import Verdict
from gibbsprior.guarantees.total_variation import TVBound
from gibbsprior.inference import evidence
from gibbsprior.inference.box import read_bounds
from gibbsprior.inference.check import Check, check_of, measure_stack
from gibbsprior.inference.concavity import log_concavity
from gibbsprior.inference.distance import tv_bounds
from gibbsprior.inference.draws import draws_of, keep, keep_mixed, run_of, sample
from gibbsprior.inference.forward import read_forward, typical_signal
from gibbsprior.inference.labels import Labels
from gibbsprior.inference.mode import find_modes
from gibbsprior.inference.model import NumPyroKernel, run_model
from gibbsprior.inference.reweighting import Reweighted, reweight
from gibbsprior.inference.routes.table import choose_sampler, exact_moments
from gibbsprior.inference.run import begin
from gibbsprior.inference.stack import Block, Stack
from gibbsprior.inference.summary import Functions, Summary, checkpoint_of, continued, summarize
from gibbsprior.inference.terms.mixture import prior_term
from gibbsprior.operators.base import Operator
from gibbsprior.operators.convert import shaped_operator
from gibbsprior.priors.base import Prior
from gibbsprior.projection.divergence import kl_divergence, source_for

_OWN_DATA: Any = object()


class Posterior:
    """The posterior of x given y = Ax + noise, under a Gibbs prior.

    pandas and xarray arguments are matched by their labels, and refused if those differ.

    Args:
        prior: From ``fit``, ``project`` or ``GibbsPrior``. An image prior is resized to A's input.
        A: A matrix on the signal flattened by rows, whatever ``as_operator`` takes, or a
            ``Forward`` for a model that is not linear or has unknown parameters.
        y: One measurement, or a stack of them along the first axis, each with its own x. NaN and
            masked entries are left out, and ``missing`` counts them.
        noise: A standard deviation, one for each measurement, or ``GaussianNoise``,
            ``UnknownNoise``, ``RobustNoise``, ``PoissonCounts`` or ``TransmissionCounts``. For
            complex y it is that of each part.
        bounds: ``(lower, upper)``, each None, a number or a signal. The prior is truncated to them.
        baseline: A matrix B with a curve in each column, or "constant". Then Ax + Bβ takes the
            place of Ax, and the result reports the unknown β as "baseline".

    The examples of the methods use this ``post``:

    >>> post = gp.Posterior(gp.GibbsPrior(gp.LpBall(2, 2)), np.eye(2), [3.0, 4.0], noise=1.0)
    """

    def __init__(
        self, prior: Prior, A: Any, y: Any, noise: Any, *, bounds: Any = None, baseline: Any = None
    ) -> None:
        if not isinstance(prior, Prior):
            raise TypeError(
                f"prior must be a GibbsPrior or a GibbsMixture, but got {type(prior).__name__}. "
                "Make one with fit(examples), project(distribution) or GibbsPrior(body)."
            )
        A = shaped_operator(A)
        if isinstance(A, Operator) and len(A.input_shape) == len(prior.event_shape):
            prior = prior.resized(A.input_shape)
        self.prior, self._space = prior, prior.space
        labels, A = Labels.of(prior.space.axes, len(prior.event_shape), A)
        term, box = prior_term(prior), read_bounds(labels.bounds(bounds), self._space.shape)
        self.operator = read_forward(
            A, self._space, lambda: typical_signal(term.center, term.typical_size(), box)
        )
        self._stack = Stack.of(term, self._space, self.operator, y, noise, box, baseline, labels)

    def with_measurements(self, y: Any) -> "Posterior":
        """The posterior for another ``y``, sharing this one's factorisations.

        >>> post.with_measurements([[0, 1], [1, 0]]).stack_size
        2
        """
        posterior = copy.copy(self)
        posterior._stack = Stack(self._stack.target, self.operator, y, self._stack.labels)
        return posterior

    @property
    def stack_size(self) -> int | None:
        """The number of measurements in the stack, or None for a single one."""
        return len(self._stack) if self._stack.measurements.is_stack else None

    @property
    def missing(self) -> int:
        """How many entries of y are missing."""
        return self._stack.measurements.missing

    @property
    def bounds(self) -> tuple[np.ndarray | None, np.ndarray | None] | None:
        """The flat lower and upper bounds, or None."""
        box = self._stack.target.box
        return None if box.is_everything else (box.lower, box.upper)

    def choose_sampler(self) -> str:
        """The name of the sampler that ``sampler="auto"`` takes.

        >>> post.choose_sampler()
        'exact'
        """
        return choose_sampler(self._stack.hardest_targets()).name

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
        """Draws of the exact posterior.

        Unless ``thin`` is given, a Markov run goes on until its diagnostics pass, up to a cap, and
        otherwise gives one ``SamplingWarning``. A failed ``check`` gives a ``MisfitWarning``.
        Ctrl-C returns what has been drawn.

        Args:
            draws: The draws kept from each chain.
            chains: The number of chains.
            seed: The same seed gives the same draws.
            sampler: "auto", "exact", "mixture", "independence", "parts", "gibbs", "bridge",
                "experts", "nuts" or "tempering".
            progress: Whether to show a bar. By default, long runs on a terminal do.
            warmup: The steps that a Markov chain discards first.
            thin: The steps taken for each draw kept. By default the run chooses it.
            log_likelihood: Add the pointwise log likelihood, for ``az.loo``.
            predictive: Add draws of the posterior predictive.

        Returns:
            The installed ArviZ's own container. ``posterior["x"]`` has shape
            (chain, draw, *signal), or (chain, draw, stack, *signal).

        >>> post.sample(100).posterior["x"].shape
        (4, 100, 2)
        """
        run, draws = (
            begin(self._stack, chains, seed, sampler, warmup, thin),
            integer("draws", draws),
        )
        return sample(run, self._stack, draws, progress, log_likelihood, predictive)

    def summarize(
        self,
        draws: int | None = None,
        chains: int = 4,
        *,
        level: float = 0.9,
        of: Functions | None = None,
        seed: int = 0,
        sampler: str = "auto",
        progress: bool | None = None,
        warmup: int | None = None,
        thin: int | None = None,
    ) -> Summary:
        """As ``sample``, with its arguments, in memory that does not grow with the draws.

        Args:
            draws: By default, as few as pass the diagnostics, or 1,000 independent ones. Under an
                ellipsoid the default figures of x are exact, unless ``of`` is given.
            level: The probability of the intervals.
            of: Named functions of one signal, such as a region's mean, to summarize too.

        Returns:
            Means, standard deviations, intervals and diagnostics.

        >>> post.summarize(level=0.95).upper.shape
        (2,)
        """
        run = begin(self._stack, chains, seed, sampler, warmup, thin)
        draws = None if draws is None else integer("draws", draws, 4)
        return summarize(run, self._stack, draws, probability("level", level), of or {}, progress)

    def extend(
        self,
        result: Any,
        draws: int = 1000,
        *,
        of: Functions | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Continue the chains of an earlier result, which stays as it is.

        Args:
            result: From ``sample`` or ``summarize``, even one read from a file.
            draws: How many to add to each chain.
            of: For a summary, the functions that it was made with.
            progress: As for ``sample``.

        Returns:
            A result of the same kind, for the old draws and the new.

        >>> post.extend(post.sample(100), 50).posterior["x"].shape
        (4, 150, 2)
        """
        stack, draws = self._stack, integer("draws", draws)
        if isinstance(result, Summary):
            return continued(result, stack, draws, of or {}, progress)
        wanted = hasattr(result, "log_likelihood"), hasattr(result, "posterior_predictive")
        return sample(run_of(result, stack), stack, draws, progress, *wanted, result)

    def draws(self, count: int = 1000, seed: int = 0) -> np.ndarray:
        """The array ``sample(count, seed=seed).posterior["x"]``, without the container.

        >>> post.draws(100).shape
        (4, 100, 2)
        """
        stack = self._stack
        kept = keep_mixed(begin(stack, 4, seed), stack, integer("draws", count), None)[1]
        return self._signals(kept["x"], axis=2)

    def check(self, result: Any = None) -> Check | list[Check]:
        """Whether the model explains y. ``sample`` and ``summarize`` run it, and warn if not.

        Args:
            result: From ``sample`` or ``summarize``. Without one, it makes a short run.

        Returns:
            The finding with its statistics, or for a stack a list of them.

        >>> post.with_measurements([300, 400]).check().cause
        'large signal'
        """
        stack = self._stack
        if isinstance(result, Summary):
            statistics = checkpoint_of(result, stack).misfit
        elif result is None:
            statistics = keep(begin(stack, 2, 0, thin=10), stack, 4, None)[2]
        else:
            statistics = measure_stack(stack, draws_of(result, stack))
        checks = [check_of(statistics, row, stack.measurements.shape) for row in range(len(stack))]
        return checks if self.stack_size else checks[0]

    def model(self, y: Any = _OWN_DATA) -> None:
        """A plain NumPyro model with the sites "x" and "y" (flat).

        Its density leaves out a volume that would have to be estimated.

        Args:
            y: Other measurements, or None to leave y unobserved.

        >>> import numpyro
        >>> kernel = numpyro.infer.NUTS(post.model)
        """
        posterior = self if y is _OWN_DATA or y is None else self.with_measurements(y)
        run_model(self.prior, posterior._stack, is_observed=y is not None)

    def kernel(self, sampler: str = "auto") -> NumPyroKernel:
        """Any ``sampler`` that runs in JAX, such as "gibbs", as a kernel for NumPyro's ``MCMC``.

        >>> import numpyro
        >>> mcmc = numpyro.infer.MCMC(post.kernel(), num_warmup=400, num_samples=1000)
        """
        block = self._single("kernel")
        build = choose_sampler([block.target], sampler, as_kernel=True).kernel
        assert build is not None
        # The model serves only if x is all of its unknowns, and it can start one at little cost.
        can_start = self.prior.has_independent_draws or self.bounds is not None
        is_whole = can_start and not block.target.data.unknowns
        return NumPyroKernel(build, block, self.model if is_whole else None)

    def map(self, seed: int = 0) -> np.ndarray:
        """The posterior's mode, with a random scale or noise level held at a typical value.

        For a body that is not convex, it is the best of several local searches that ``seed`` fixes.
        A mixture with random scales is held at its most probable cluster.

        >>> post.map().round(2)
        array([2.4, 3.2])
        """
        return self._signals(find_modes(self._stack, integer("seed", seed, 0)))

    def mean(self) -> np.ndarray:
        """The exact posterior mean, where the sampler is "exact" or "mixture".

        >>> post.mean().round(1)
        array([2.4, 3.2])
        """
        offsets = self._stack.solve(lambda block: exact_moments(block.target, block.y, 1).mean())
        return self._signals(self._stack.target.center + offsets)

    def covariance(self) -> np.ndarray:
        """The exact covariance of the flat signal, where the sampler is "exact" or "mixture".

        >>> post.covariance().shape
        (2, 2)
        """
        size = (4 * len(self._stack), self._space.dim**2)
        require_memory("The covariance", size, "Use summarize() for standard deviations.")
        matrices = self._stack.solve(lambda b: exact_moments(b.target, b.y, 2).covariance())
        return self._stack.measurements.unstack(matrices)

    def log_evidence(self, seed: int = 0) -> Estimate:
        """log p(y): exact for an ellipsoid or a mixture, otherwise an estimate that ``seed`` fixes.

        >>> post.log_evidence().stderr
        0.0
        """
        return evidence.log_evidence(self._stack, integer("seed", seed, 0))

    def log_mass(self, seed: int = 0) -> Estimate:
        """As ``log_evidence``, with the prior cut off at the bounds but not renormalised.

        >>> post.log_mass().value == post.log_evidence().value
        True
        """
        return evidence.log_mass(self._stack, integer("seed", seed, 0))

    def log_likelihood(self, x: Any) -> np.ndarray:
        """log p(y | x) of the signals ``x``, batched over leading axes, for a single y.

        >>> post.log_likelihood([[3, 4], [3, 5]]).round(2)
        array([-1.84, -2.34])
        """
        block = self._single("log_likelihood")
        space = replace(self._space, axes=self._stack.labels.signal)
        return block.target.data.log_likelihood(space.read("x", x), block.y)

    def log_concavity(self) -> Verdict:
        """Whether the posterior is log-concave. A stack's witness is for its first measurement.

        >>> post.log_concavity().holds
        True
        """
        return log_concavity(self._stack.blocks[0].target, self._stack.blocks[0].y[0])

    @in_float64
    def tv_bound(
        self,
        P: Any,
        *,
        dim: Any = None,
        level: float = 0.99,
        seed: int = 0,
        name: str | None = None,
        draws: int = 1000,
    ) -> TVBound | list[TVBound]:
        """Bounds on the total variation to the posterior that the true prior would give.

        Args:
            P: The true prior: anything that ``project`` takes. Bounds on x truncate both priors.
            dim: The shape of the argument of a log density. By default it is the prior's.
            level: The confidence with which the bounds hold together, if they rest on estimates.
            seed: Seeds the estimates.
            name: What to call P in the printed report.
            draws: The posterior draws in each of four chains, for the estimate.

        Returns:
            A report, or for a stack a list of them.

        >>> post.tv_bound(post.prior, draws=100).bound < 0.01
        True
        """
        level, seed = probability("level", level), integer("seed", seed, 0)
        source = source_for(P, self.prior, dim, seed)
        kl = kl_divergence(source, self.prior, seed=seed)
        reports = tv_bounds(self._stack, source, kl, level, draws, seed)
        reports = [replace(report, name=name or report.name) for report in reports]
        return reports if self.stack_size else reports[0]

    @in_float64
    def reweight(
        self, P: Any, *, draws: int = 1000, dim: Any = None, seed: int = 0
    ) -> Reweighted | list[Reweighted]:
        """Draws with Pareto-smoothed weights that turn them into the posterior under P.

        The arguments are those of ``tv_bound``, and a stack again gives a list.

        >>> post.reweight(post.prior, draws=100).is_reliable
        True
        """
        source = source_for(P, self.prior, dim, integer("seed", seed, 0))
        results = reweight(self._stack, source, draws, seed)
        return results if self.stack_size else results[0]

    def __repr__(self) -> str:
        stack = f"a stack of {self.stack_size} × " if self.stack_size else ""
        missing = f" ({self.missing} missing)" if self.missing else ""
        count = math.prod(self.operator.output_shape)
        noise = type(self._stack.target.data.noise).__name__
        return f"Posterior({self.prior!r}, {stack}{count} measurements{missing}, {noise})"

    def _single(self, method: str) -> Block:
        if self.stack_size:
            raise ValueError(
                f"{method} is for a single y, but this is a stack of {self.stack_size}. Take one "
                "with with_measurements(y[i])."
            )
        return self._stack.blocks[0]

    def _signals(self, vectors: np.ndarray, axis: int = 0) -> np.ndarray:
        return self._stack.measurements.unstack(self._space.unflatten(vectors), axis)
