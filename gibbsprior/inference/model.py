"""The posterior for NumPyro: as a plain model, and as an MCMC kernel."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.mcmc import MCMCKernel

from gibbsprior.core.precision import Array, to_jax
from gibbsprior.inference.forward import Tangent
from gibbsprior.inference.routes.route import KernelBuilder
from gibbsprior.inference.stack import Block, Stack
from gibbsprior.inference.support import Between
from gibbsprior.inference.terms.parametric import Parametric
from gibbsprior.priors.base import Prior
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.samplers.chains import Kernel, State

_STARTS = 64


class _Bounded(dist.ImproperUniform):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        raise NotImplementedError("A prior with bounds has no direct draws. Give samples of x.")


class _Parts(dist.ImproperUniform):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        raise NotImplementedError("A complex signal has no direct draws here. Use prior.sample.")


class _Flat(dist.ImproperUniform):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        raise NotImplementedError("A baseline's flat prior has no draws. Give samples of it.")


def run_model(prior: Prior, stack: Stack, is_observed: bool) -> None:
    """The sites "x" and "y", which is flat."""
    prior, measurements, target = prior.without_estimated_volume(), stack.measurements, stack.target
    lead = (len(stack),) * measurements.is_stack
    if isinstance(prior, GibbsPrior):
        prior = copy.copy(prior)
        prior.scale = stack.blocks[0].target.prior.scale  # The instrument bounds a vague one.
    if target.space.is_complex:
        # NumPyro's samplers move only real numbers.
        parts = numpyro.sample("x_parts", _Parts(dist.constraints.real, (), (*lead, target.dim)))
        x = numpyro.deterministic("x", target.space.unflatten(parts))
        numpyro.factor("prior", prior.log_prob(x).sum())
    elif target.box.is_everything:
        x = numpyro.sample("x", prior.expand(lead).to_event(len(lead)))
    else:
        sides = map(target.space.unflatten, target.box.about(np.zeros(target.dim)))
        x = numpyro.sample(
            "x", _Bounded(Between(*map(to_jax, sides)), (), lead + prior.event_shape)
        )
        numpyro.factor("prior", prior.log_prob(x).sum())
    prediction = _prediction(
        stack, target.space.flatten(jnp.asarray(x)).reshape(-1, target.dim), lead
    )
    y = measurements.values if is_observed else None
    observed = np.ones(measurements.values.shape, bool) if y is None else ~np.isnan(y)
    observed, prediction = measurements.unstack(observed), measurements.unstack(prediction)
    law = target.data.noise.distribution(prediction, observed)
    values = None if y is None else to_jax(measurements.unstack(np.nan_to_num(y)))
    numpyro.sample("y", law, obs=values)


def _prediction(stack: Stack, x: Array, lead: tuple[int, ...]) -> Array:
    """The noiseless rows of y, with a site for each parameter of f and for a baseline."""
    A, baseline = stack.operator, stack.target.data.baseline
    if isinstance(A, Tangent):
        values = [x[:, :0]]
        for name, law in A.response.parameters.laws.items():
            value = numpyro.sample(name, law.expand(lead + law.batch_shape).to_event())
            values.append(jnp.reshape(value, (len(x), -1)))
        prediction = jax.vmap(A.response.at_values)(x, jnp.hstack(values))
    else:
        prediction = jax.vmap(to_jax(A).apply)(x)
    if baseline is None:
        return prediction
    beta = numpyro.sample("baseline", _Flat(dist.constraints.real, (), (*lead, baseline.size)))
    return prediction + beta @ to_jax(baseline.matrix).T


class KernelState(NamedTuple):
    """What NumPyro's ``MCMC`` carries; ``statistics`` can be collected as an extra field."""

    z: dict[str, Array]
    statistics: State
    inner: State
    time: Array
    warmup: Array
    rng_key: Array


class NumPyroKernel(MCMCKernel):
    """One of the library's kernels, for ``numpyro.infer.MCMC``, in the caller's precision."""

    def __init__(
        self, build: KernelBuilder, block: Block, model: Callable[[], None] | None
    ) -> None:
        self.model = model  # ArviZ reads the observations and the log likelihood from it.
        rng, self._term = np.random.default_rng(0), block.target.data
        kernel, starts, data = build(block.target, block.y, _STARTS, rng)
        self._parts: tuple[Kernel, State, State, Array] = (
            kernel,
            {name: values[:, 0] for name, values in starts.items()},
            {name: np.asarray(values[0]) for name, values in data.items()},
            block.target.center,
        )
        self._space = block.target.space

    @property
    def sample_field(self) -> str:
        return "z"

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> KernelState:
        """A state at one of the library's dispersed starts."""
        if init_params is not None or model_args or model_kwargs:
            raise TypeError("This kernel holds its own data and starts; call run(key) alone.")

        def begin(key: Array) -> KernelState:
            key, choice_key = jax.random.split(key)
            choice = jax.random.randint(choice_key, (), 0, _STARTS)
            inner: State = {
                name: jnp.asarray(a)[choice] for name, a in to_jax(self._parts[1]).items()
            }
            return self._state(inner, jnp.asarray(0), jnp.asarray(num_warmup), key)

        return begin(rng_key) if numpyro.util.is_prng_key(rng_key) else jax.vmap(begin)(rng_key)

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        """The next state."""
        kernel, _, data, _ = to_jax(self._parts)

        def advance(state: KernelState) -> KernelState:
            key, step_key = jax.random.split(state.rng_key)
            inner = kernel.step(step_key, state.inner, data, state.time, state.warmup)
            return self._state(inner, state.time + 1, state.warmup, key)

        return jax.vmap(advance)(state) if state.time.ndim else advance(state)

    def _state(self, inner: State, time: Array, warmup: Array, key: Array) -> KernelState:
        kernel, _, data, center = to_jax(self._parts)
        statistics = kernel.record(inner, data)
        x = self._space.unflatten(center + statistics.pop("x"))
        unknowns = {"x": x}
        if isinstance(self._term, Parametric) and self._term.parameter_count:
            unknowns |= to_jax(self._term).named(statistics.pop("unconstrained"))
        return KernelState(unknowns, statistics, inner, time, warmup, key)
