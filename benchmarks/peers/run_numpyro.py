"""NumPyro's NUTS in float64, with the reference's variances as its diagonal metric."""

import harness
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from numpyro.infer import NUTS

jax.config.update("jax_enable_x64", True)
WARM_UP, ACCEPTANCE = 40, 0.8

problem = harness.load("problem")
shape, transfer, variance = problem["y"].shape, problem["transfer"], problem["noise"] ** 2
pull = jnp.fft.irfft2(transfer * jnp.fft.rfft2(problem["y"]), shape) / variance


def potential(x):
    # Written so that the value and the gradient share one pair of FFTs.
    curved = stop_gradient(jnp.fft.irfft2(transfer**2 / variance * jnp.fft.rfft2(x), shape))
    misfit = jnp.vdot(x, curved - pull) - stop_gradient(jnp.vdot(x, curved)) / 2
    return misfit + problem["weight"] * sum(abs(jnp.diff(x, axis=axis)).sum() for axis in (0, 1))


kernel = NUTS(
    potential_fn=potential,
    step_size=0.02,
    inverse_mass_matrix=jnp.asarray(harness.load("reference-0")["sd"].ravel() ** 2),
    adapt_mass_matrix=False,
    target_accept_prob=ACCEPTANCE,
)
state = kernel.init(jax.random.key(harness.WORKER), WARM_UP, harness.starts(1)[0].astype(float))
advance = jax.jit(lambda state: kernel.sample(state, (), {}))


def step():
    global state
    state = advance(state)
    return jax.device_get(state.z)[None]


for _ in range(WARM_UP):
    step()
harness.run(step)
