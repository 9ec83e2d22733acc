"""The posterior for NumPyro: as a plain model, and as an MCMC kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.mcmc import MCMCKernel

from gibbsprior.core.precision import Array, to_jax
from gibbsprior.inference.blocks import Block
from gibbsprior.inference.dispatch import Sampler
from gibbsprior.inference.support import Between
from gibbsprior.samplers.chains import State

if TYPE_CHECKING:
    from gibbsprior.inference.posterior import Posterior

_STARTS = 64


class _Bounded(dist.ImproperUniform):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        raise NotImplementedError("A prior with bounds has no direct draws. Give samples of x.")


def run_model(posterior: Posterior, y: np.ndarray | None) -> None:
    """The sites "x" and "y". ``y`` has the flat layout of ``Measurements.values``."""
    prior, measurements = posterior.prior.without_estimated_volume(), posterior.measurements
    stack = measurements.values.shape[:1] * measurements.is_stack
    if posterior.box.is_everything:
        x = numpyro.sample("x", prior.expand(stack).to_event(len(stack)))
    else:
        support = Between(*to_jax(posterior.box.about(np.zeros(prior.body.dim))))
        support = jax.tree.map(lambda side: side.reshape(prior.event_shape), support)
        x = numpyro.sample("x", _Bounded(support, (), stack + prior.event_shape))
        numpyro.factor("prior", prior.log_prob(x).sum())
    prediction = jax.vmap(to_jax(posterior.operator).apply)(jnp.reshape(x, (-1, prior.body.dim)))
    observed = np.ones(measurements.values.shape, bool) if y is None else ~np.isnan(y)
    observed, prediction = measurements.unstack(observed), measurements.unstack(prediction)
    law = posterior.likelihood.distribution(prediction, observed)
    values = None if y is None else to_jax(measurements.unstack(np.nan_to_num(y)))
    numpyro.sample("y", law, obs=values)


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

    def __init__(self, sampler: Sampler, block: Block, shape: tuple[int, ...]) -> None:
        assert sampler.chains is not None
        rng = np.random.default_rng(0)
        kernel, starts, data = sampler.chains(block.problem, block.y, _STARTS, rng)
        self._parts = (
            kernel,
            {name: values[:, 0] for name, values in starts.items()},
            {name: np.asarray(values[0]) for name, values in data.items()},
            block.problem.center.reshape(shape),
        )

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
            inner = {name: jnp.asarray(a)[choice] for name, a in to_jax(self._parts[1]).items()}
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
        x = center + statistics.pop("x").reshape(center.shape)
        return KernelState({"x": x}, statistics, inner, time, warmup, key)
