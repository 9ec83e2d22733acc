"""NumPyro's NUTS in float64, with the reference's variances as its diagonal metric."""

import harness
import jax
import jax.numpy as jnp
from numpyro.infer import NUTS
from potentials import potential_of

jax.config.update("jax_enable_x64", True)
WARM_UP, ACCEPTANCE = 40, 0.8

reference = harness.load("reference-0")
mean = reference["mean"]
kernel = NUTS(
    potential_fn=potential_of(harness.load("problem"), mean),
    step_size=0.02,
    inverse_mass_matrix=jnp.asarray(reference["sd"].ravel() ** 2),
    adapt_mass_matrix=False,
    target_accept_prob=ACCEPTANCE,
)
state = kernel.init(jax.random.key(harness.WORKER), WARM_UP, harness.starts(1)[0] - mean)
advance = jax.jit(lambda state: kernel.sample(state, (), {}))


def step():
    global state
    state = advance(state)
    return mean + jax.device_get(state.z)[None]


for _ in range(WARM_UP):
    step()
harness.run(step)
