"""BlackJAX's microcanonical samplers in float32, with the reference's variances as their metric.

"mclmc" has no Metropolis test, and "mclmc-adjusted" has. Short trials choose the step and the
length that mix best, among those whose median deviation stays within 5% of the reference's.
"""

import itertools
import time
from functools import partial

import blackjax
import harness
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import integrators
from mixing import least_ess
from potentials import potential_of

problem, reference = harness.load("problem"), harness.load("reference-0")
mean, sd = (np.float32(reference[name]) for name in ("mean", "sd"))
potential, side = potential_of(problem, mean), len(mean)
IS_ADJUSTED = harness.SAMPLER == "mclmc-adjusted"
# As multiples of the side. The step shrinks until that no longer pays.
STEPS = 0.02 * 1.35 ** np.arange(15)
LENGTHS, BATCH = (1, 2, 4), 8


def log_density(u):
    return -potential(sd * u.reshape(mean.shape))


@partial(jax.jit, static_argnums=0)
def draws(count, state, key, step, length):
    """``count`` draws, each about half a side further along the path."""
    leaps = jnp.ceil((length if IS_ADJUSTED else side / 2) / step).astype(int)
    scheme = integrators.isokinetic_mclachlan

    def advance(state, key):
        if IS_ADJUSTED:
            key, jitter = jax.random.split(key)
            own = jax.random.randint(jitter, (), leaps // 2 + 1, 3 * leaps // 2 + 1)
            sampler = blackjax.adjusted_mclmc(
                log_density, step, integrator=scheme, integration_steps_params=(own,)
            )
            state = sampler.step(key, state)[0]
        else:
            sampler = blackjax.mclmc(log_density, length, step, scheme)
            state = jax.lax.fori_loop(
                0, leaps, lambda i, state: sampler.step(jax.random.fold_in(key, i), state)[0], state
            )
        return state, state.position

    return jax.lax.scan(advance, state, jax.random.split(key, count))


def started():
    u = jnp.asarray((harness.starts(1)[0] - mean) / sd, np.float32).ravel()
    if IS_ADJUSTED:
        return blackjax.mcmc.adjusted_mclmc.init(u, log_density)
    return blackjax.mcmc.mclmc.init(u, log_density, jax.random.key(0))


def trial(step, length):
    """Effective draws a second, or 0 if the deviations are off or nothing is accepted."""
    start = time.perf_counter()
    u = np.asarray(draws(BATCH * 12, started(), jax.random.key(1), step * side, length * side)[1])
    seconds, u = time.perf_counter() - start, u[len(u) // 6 :, ::7]
    if not abs(np.sqrt(np.median((u**2).mean(axis=0))) - 1) < 0.05 or not np.ptp(u[:, 0]):
        return 0
    # A short trial measures the slowest tenth well enough, but not the first percentile.
    return np.percentile(least_ess(u[None]), 10) / seconds


def tuned():
    """The settings for this size. They are tuned once, on the smallest size."""
    path = harness.FOLDER.parent / f"{harness.SAMPLER}-{harness.WORKER}.npy"
    if path.exists():
        step, length, first_side = np.load(path)
        step *= (first_side / side) ** (0.5 * IS_ADJUSTED)
        return step, length
    speeds = {(0, 0): 0 * trial(STEPS[-1], LENGTHS[0])}  # That one compiles.
    for step in STEPS[::-1]:
        speeds[step, 2] = trial(step, 2)
        if speeds[step, 2] < max(speeds.values()):
            break
    step = max(speeds, key=speeds.get)[0]
    near = itertools.product((step, 1.16 * step), LENGTHS)
    speeds |= {pair: trial(*pair) for pair in near if pair not in speeds}
    np.save(path, [*max(speeds, key=speeds.get), side])
    return max(speeds, key=speeds.get)


settings, state, keys = tuned(), started(), map(jax.random.key, itertools.count(harness.WORKER, 2))
print(harness.SAMPLER, "step and length, in sides:", np.round(settings, 3))


def step():
    global state
    state, u = draws(BATCH, state, next(keys), *(side * value for value in settings))
    return (mean + sd * np.asarray(u).reshape(-1, *mean.shape))[:, None]


harness.run(step, in_batches=True)
