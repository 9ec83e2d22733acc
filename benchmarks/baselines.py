"""NumPyro's and BlackJAX's NUTS at their default settings, given every advantage that we have.

They run in float64, compiled once for any y, with their chains on one thread for each core.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

CHAINS, WARMUP, SEGMENT = 4, 1000, 1000


def numpyro_nuts(potential, dense):
    from numpyro.infer import NUTS

    def advance(kernel, state, steps):
        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, state.z

        return jax.lax.scan(step, state, length=steps)

    def kernel_and_state(key, start, y):
        kernel = NUTS(potential_fn=lambda x: potential(x, y), dense_mass=dense)
        return kernel, kernel.init(key, WARMUP, start)

    def init(key, start, y):
        return kernel_and_state(key, start, y)[1]

    def segment(key, state, y):
        # One compiled loop serves both stages: the kernel adapts for its first WARMUP steps.
        return advance(kernel_and_state(key, state.z, y)[0], state, SEGMENT)

    return init, segment, WARMUP // SEGMENT


def blackjax_nuts(potential, dense):
    import blackjax

    def init(key, start, y):
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, lambda x: -potential(x, y), is_mass_matrix_diagonal=not dense
        )
        return adaptation.run(key, start, WARMUP)[0]

    def segment(key, tuned, y):
        kernel = blackjax.nuts(lambda x: -potential(x, y), **tuned.parameters)

        def step(state, key):
            state, _ = kernel.step(key, state)
            return state, state.position

        state, draws = jax.lax.scan(step, tuned.state, jax.random.split(key, SEGMENT))
        return tuned._replace(state=state), draws

    return init, segment, 0


BASELINES = {
    "NumPyro, diagonal": (numpyro_nuts, False),
    "NumPyro, dense": (numpyro_nuts, True),
    "BlackJAX, diagonal": (blackjax_nuts, False),
    "BlackJAX, dense": (blackjax_nuts, True),
}


def run_baseline(name, prior, A, y, noise, is_enough, limit):
    """Sample until ``is_enough(draws)`` or ``limit`` seconds; return the draws and two times."""
    jax.config.update("jax_enable_x64", True)
    prior = prior.without_estimated_volume()

    def potential(x, y):
        return jnp.sum(((A @ x - y) / noise) ** 2) / 2 - prior.log_prob(x)

    build, dense = BASELINES[name]
    init, segment, discarded = build(potential, dense)
    keys = jax.random.split(jax.random.key(0), (1000, CHAINS))
    # NumPyro's default starts, at the prior's own scale.
    rng = np.random.default_rng(0)
    starts = rng.uniform(-2, 2, (CHAINS, A.shape[1]))
    starts *= A.shape[1] / prior.gauges(starts)[:, None]

    began = time.perf_counter()
    init = jax.jit(init).lower(keys[0, 0], starts[0], y)
    segment = jax.jit(segment).lower(keys[0, 0], init.out_info, y).compile()
    init = init.compile()
    compiling = time.perf_counter() - began

    def on_all_cores(function, keys, states):
        began = time.perf_counter()
        with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(
                pool.map(lambda k, s: jax.block_until_ready(function(k, s, y)), keys, states)
            )
        return results, time.perf_counter() - began

    states, running = on_all_cores(init, keys[0], starts)
    pieces = []
    for index in range(1, len(keys)):
        results, seconds = on_all_cores(segment, keys[index], states)
        states, running = [state for state, _ in results], running + seconds
        if index > discarded:
            pieces.append(np.stack([draws for _, draws in results]))
            if running > limit or is_enough(np.hstack(pieces)):
                break
    return np.hstack(pieces), compiling, running
