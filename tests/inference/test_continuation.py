"""Runs continue: from files of earlier versions, as summaries, and without copying."""

import pickle

import numpy as np
import pytest
from posterior_checks import assert_chains_agree
from saved_draws import GOLDEN, POSTERIORS, A

import gibbsprior as gp
from gibbsprior.core.precision import to_jax
from gibbsprior.inference.arviz_compat import arviz
from gibbsprior.inference.draws import run_of

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")


def sparse(bounds=None):
    return gp.Posterior(gp.GibbsPrior(gp.LpBall(3, 1)), A, [[2, 1], [0, 1]], 0.5, bounds=bounds)


@pytest.mark.arviz
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "independence")) for n in POSTERIORS]
)
def test_draws_saved_by_a_release_continue(name, x64):
    posterior, saved = POSTERIORS[name](), arviz().from_netcdf(GOLDEN / f"v1-{name}.nc")
    old, longer = saved.posterior["x"].values, posterior.extend(saved, 5)
    np.testing.assert_array_equal(longer.posterior["x"].values[:, :8], old)
    assert longer.log_likelihood["y"].shape == (2, 13, 3)
    run, block = run_of(saved, posterior._stack), posterior._stack.blocks[0]
    if name == "gibbs":
        # Its chains restart from their last draws, and the longer run continues like any other.
        np.testing.assert_array_equal(run.state["last_draw"], old[:, -1])
        assert "last_draw" not in run_of(longer, posterior._stack).state
        x = posterior.extend(longer, 3000).posterior["x"].values[:, 13:, 0]
        assert_chains_agree(x, posterior.draws(1500)[:, :, 0])
    elif run.route.kernel:
        # The saved state still stands for the last draw.
        kernel, _, data = run.route.kernel(block.target, block.y, 1, np.random.default_rng(0))
        state = to_jax({key: np.asarray(values[0, 0]) for key, values in run.state.items()})
        x = to_jax(kernel).record(state, {key: values[0] for key, values in data.items()})["x"]
        np.testing.assert_allclose(x + 0.2, old[0, -1, 0], atol=1e-9)


def test_an_extended_summary_is_that_of_the_longer_run():
    posterior = sparse()
    first = posterior.summarize(300, thin=1)
    longer = posterior.extend(posterior.extend(pickle.loads(pickle.dumps(first)), 130), 570)
    whole = posterior.summarize(1000, thin=1)
    np.testing.assert_allclose([longer.mean, longer.sd], [whole.mean, whole.sd], atol=1e-9)
    np.testing.assert_allclose(longer.upper, whole.upper, atol=0.02 * whole.sd.max())
    # Both are means over the same draws of about 40 batches, which are merely cut differently.
    np.testing.assert_allclose(longer.ess, whole.ess, rtol=4 * np.sqrt(2 / 39))
    np.testing.assert_array_equal(posterior.extend(first, 700).mean.round(9), whole.mean.round(9))


@pytest.mark.arviz
def test_extensions_share_memory_but_never_overwrite():
    posterior = sparse()
    second = posterior.extend(posterior.sample(10, thin=1), 10)
    third = posterior.extend(second, 5)
    x = third.posterior["x"].values
    assert np.shares_memory(x, second.posterior["x"].values)
    before = x.copy()
    other = gp.Posterior(posterior.prior, A, [[2, 1], [0, 1]], 0.5).extend(second, 9)
    assert not np.shares_memory(x, other.posterior["x"].values)
    np.testing.assert_array_equal(x, before)


@pytest.mark.arviz
@pytest.mark.parametrize("call", ["sample", "summarize"])
def test_other_bounds_are_another_posterior(call):
    with pytest.raises(ValueError, match="another posterior"):
        sparse((-1e3, None)).extend(getattr(sparse(), call)(10))
