"""A body found by stochastic gradients, and the two rules that end such a search."""

import abc
import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.bodies.base import StarBody, with_gibbs_radii
from gibbsprior.core.checks import require_memory
from gibbsprior.core.precision import Array
from gibbsprior.fitting.dilate import SHAPE_BOUNDS
from gibbsprior.fitting.methods.adam import Descent, Objective, State
from gibbsprior.fitting.methods.ellipsoids import sparing_shrinkage
from gibbsprior.fitting.methods.rounding import Rounding, round_by
from gibbsprior.fitting.methods.scatter import Ellipsoids
from gibbsprior.fitting.sample import Sample
from gibbsprior.fitting.validation import Outcome, Trial
from gibbsprior.structure.scale import FixedScale, RandomScale

_MOST_ROUNDS = 100
_DECAYS = (1, 0.3, 0.1, 0.03)
_ALIGNED = 0.15
_LOG_A_RATE = 0.02
# Float32 cannot resolve the likelihood at a larger a, where it hardly matters.
_LOG_A_BOUNDS = math.log(SHAPE_BOUNDS[0]), math.log(1e3)


class Trainable(StarBody):
    """A body in rounded coordinates, all of whose arrays are free parameters.

    ``point_gauge`` may be a quick approximation, in which case ``has_costly_gauge`` is True.
    """

    @abc.abstractmethod
    def finished(self, to_signals: np.ndarray, from_signals: np.ndarray) -> StarBody:
        """Its image under ``to_signals``, whose inverse is also given, as a library body."""


class _Parameters(NamedTuple):
    body: Trainable
    log_a: Array  # Of the random scale.


class _Likelihood(Objective):
    """That of noisy examples in rounded coordinates."""

    rounding: Array
    noise: Array  # Its factor in those coordinates.
    rate: Array  # The first learning rate.
    random: bool = eqx.field(static=True)

    leapfrog_steps = 3

    def perturbed(self, key: jax.Array, batches: jax.Array) -> jax.Array:
        return batches @ self.rounding.T + jax.random.normal(key, batches.shape) @ self.noise

    def loss(self, parameters: _Parameters, batch: jax.Array, chains: jax.Array) -> Array:
        body, a = parameters.body, jnp.exp(parameters.log_a)
        law = RandomScale(a, a) if self.random else FixedScale()
        log_volume = body.closed_log_volume()
        if log_volume is not None:
            return law.energy(jax.vmap(body.point_gauge)(batch), body.dim).mean() + log_volume
        gauges = jax.vmap(body.point_gauge)(jnp.concatenate([batch, chains]))
        # A chain's gauge has the mean d whatever its direction, so its radius is averaged out.
        log_volume = -body.dim * jnp.log(gauges[len(batch) :]).mean()
        return law.energy(gauges[: len(batch)], body.dim).mean() + log_volume

    def potential(self, parameters: _Parameters, x: Array) -> Array:
        return parameters.body.point_gauge(x)

    def refreshed(self, key: jax.Array, parameters: _Parameters, chains: jax.Array) -> jax.Array:
        return jnp.asarray(with_gibbs_radii(parameters.body, key, chains))

    def moved(self, parameters: _Parameters, change: _Parameters) -> _Parameters:
        body = jax.tree.map(lambda x, dx: x - self.rate * dx, parameters.body, change.body)
        log_a = jnp.clip(parameters.log_a - _LOG_A_RATE * change.log_a, *_LOG_A_BOUNDS)
        return _Parameters(body, log_a)


@dataclass(frozen=True)
class Trained:
    """The dilate by ``size`` of a trained body in rounded coordinates."""

    trained: Trainable
    rounding: Rounding
    outcome: Outcome
    size: float = 1.0

    @functools.cached_property
    def exact(self) -> StarBody:
        """The undilated body in rounded coordinates."""
        identity = np.eye(self.trained.dim)
        return self.trained.finished(identity, identity)

    @property
    def log_volume(self) -> float | None:
        closed = self.exact.closed_log_volume()
        if closed is None:
            return None
        log_size = self.trained.dim * math.log(self.size)
        return float(closed) + log_size - self.rounding.log_determinant

    def gauges(self, sample: Sample, shrinkage: float) -> np.ndarray:
        rounded = self.rounding.noisy(sample, shrinkage)
        if not self.trained.has_costly_gauge:
            return rounded.measure_in_turn(self.trained.gauge_rows) / self.size
        # The exact program is solved for a few examples, to correct the quick one's mean.
        count = min(max(2**18 // sample.dim**3, 128), 4096)
        if len(sample) <= count:
            return rounded.measure_in_turn(self.exact.gauge_rows) / self.size
        index = np.searchsorted(sample.shares.cumsum(), (np.arange(count) + 0.5) / count)
        few = self.rounding.noisy(sample.take(index), shrinkage).rows
        exact, quick = (body.gauge_rows(few).sum() + 1e-30 for body in (self.exact, self.trained))
        return rounded.measure_in_turn(self.trained.gauge_rows) * (exact / quick / self.size)

    def body(self, factor: float) -> StarBody:
        size, rounding = factor * self.size, self.rounding
        return self.trained.finished(size * rounding.to_signals, rounding.from_signals / size)


class Training:
    """A descent in the fitted ellipsoid's coordinates, and the two rules that end it."""

    def __init__(
        self, ellipsoid: Trial[Ellipsoids], start: Trainable, rate: float, batch: int, steps: int
    ) -> None:
        self.problem, options = ellipsoid.problem, ellipsoid.problem.options
        self.rounding = round_by(ellipsoid.models[0], options.seed)
        self.shrinkage = sparing_shrinkage(ellipsoid)
        noise, rng = self.shrinkage * self.rounding.noise, np.random.default_rng(options.seed)
        objective = _Likelihood(self.rounding.matrix, noise, np.array(rate), options.random)
        self.descent = Descent(objective, batch, steps, rng, self.problem.bar)
        parameters = _Parameters(start, np.array(math.log(min(ellipsoid.models[0].a, 100))))
        chains = batch // 2 if start.closed_log_volume() is None else 0
        self.first = self.descent.start(parameters, chains, start.dim, 0.2)

    def until_still(self, family: str, components: int) -> Trial[Trained]:
        """Fit a convex body, lowering the rate whenever two rounds stop moving the same way."""

        def settle(sample: Sample, state: State, decays: tuple) -> tuple[State, Trained]:
            stage, last, rounds = 0, None, 0
            while stage < len(decays) and rounds < _MOST_ROUNDS:
                before, state = _flat(state), self.descent.round(sample, state, decays[stage])
                move, rounds = _flat(state) - before, rounds + 1
                is_still = last is not None and move @ last <= _ALIGNED * (move @ move)
                stage, last = (stage + 1, None) if is_still else (stage, move)
            return state, self._model(sample, state, stage == len(decays), rounds)

        def refit() -> Trained:
            return settle(self.problem.everything, state, _DECAYS[1:])[1]

        state, model = settle(self.problem.folds[0].training, self.first, _DECAYS[:-1])
        return Trial(self.problem, family, components, True, self.shrinkage, [model], refit)

    def until_overfit(self, family: str, components: int) -> Trial[Trained]:
        """Fit a body of known volume, lowering the rate whenever held-out examples stop gaining.

        The refit repeats the rounds that helped, from the start.
        """
        problem, (fold,) = self.problem, self.problem.folds
        check, schedule = fold.training.take(slice(4096)), list[float]()

        def refit() -> Trained:
            state = self.first
            for decay in schedule:
                state = self.descent.round(problem.everything, state, decay)
            return self._model(problem.everything, state, rounds < _MOST_ROUNDS, len(schedule))

        def trial(sample: Sample, state: State) -> Trial[Trained]:
            model = self._model(sample, state, True, len(schedule))
            return Trial(problem, family, components, False, self.shrinkage, [model], refit)

        best, highest, rounds = self.first, trial(check, self.first).held_out.value, 0
        for decay in _DECAYS[:-1]:
            state, pending = best, 0
            while pending < 3 and rounds < _MOST_ROUNDS:
                state = self.descent.round(fold.training, state, decay)
                rounds, pending = rounds + 1, pending + 1
                if (score := trial(check, state).held_out.value) > highest + 5e-4 * problem.dim:
                    schedule += pending * [decay]
                    best, highest, pending = state, score, 0
        return trial(fold.training, best)

    def _model(self, sample: Sample, state: State, converged: bool, rounds: int) -> Trained:
        """The last round's mean body, dilated to fit ``sample``."""
        outcome = Outcome(converged, rounds * self.descent.steps)
        model = Trained(state.mean.body, self.rounding, outcome)
        dilation = self.problem.dilation(model.gauges(sample, self.shrinkage), sample.shares)
        return replace(model, size=dilation.factor)


def spread_directions(count: int, dim: int, seed: int) -> np.ndarray:
    """Unit rows that point well apart: random ones, pushed towards an incoherent tight frame."""
    require_memory(f"A start of {count:,} directions", (3, count, count), "Lower components.")
    rows = np.random.default_rng(seed).standard_normal((count, dim))
    for _ in range(30):
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        rows -= 0.3 * dim / count * ((rows @ rows.T) ** 3 - np.eye(count)) @ rows
    left, _, right = np.linalg.svd(rows, full_matrices=False)
    return left @ right / np.linalg.norm(left, axis=1, keepdims=True)


def _flat(state: State) -> np.ndarray:
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(state.parameters.body)])
