import jax
import jax.numpy as jnp
import numpy as np

import gibbsprior as gp
from gibbsprior.core.lapack import must_run_alone


def test_a_custom_gauge_runs_alone_only_when_its_svd_is_batched():
    body = gp.CustomBody(lambda x: jnp.linalg.svd(x.reshape(2, 2), compute_uv=False).sum(), 4)
    slope = jax.jit(jax.grad(body.point_gauge))
    assert must_run_alone(jax.make_jaxpr(jax.vmap(slope))(np.ones((3, 4))).jaxpr)
    assert not must_run_alone(jax.make_jaxpr(slope)(np.ones(4)).jaxpr)
