"""Sampling on several devices and in several processes gives the draws of one device."""

import warnings
from unittest import mock

import jax
import numpy as np
import pytest
from launch import launch

import gibbsprior as gp
from gibbsprior.core import devices
from gibbsprior.samplers import chains

# Short runs, so that differences in rounding have no time to grow.
SHORT = {"draws": 12, "chains": 3, "warmup": 6, "thin": 1}
STACK = 300

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")


def sparse_posterior(stack):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(3, 4))
    return gp.Posterior(gp.GibbsPrior(gp.LpBall(4, 1)), A, rng.normal(size=(stack, 3)), 0.3)


def image_posterior(side, prior):
    blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1), (side, side))
    return gp.Posterior(prior, blur, np.random.default_rng(0).random((side, side)), 0.1)


def union_posterior():
    rng = np.random.default_rng(0)
    parts = [gp.Ellipsoid(np.diag(axes)) for axes in rng.uniform(0.5, 2, (2, 128))]
    A = rng.normal(size=(5, 128))
    return gp.Posterior(gp.GibbsPrior(gp.SoftUnion(parts)), A, rng.normal(size=(2, 5)), 0.3)


def watched(owner, name):
    return mock.patch.object(owner, name, side_effect=getattr(owner, name), autospec=True)


def sampled():
    """Results of each kind of sampler, and into how many shards its output was cut."""
    warnings.simplefilter("ignore", gp.SamplingWarning)
    if jax.device_count() == 4:  # A mesh of the caller's own must make no difference.
        jax.set_mesh(jax.make_mesh((4,), ("user",)))
    round_image = gp.GibbsPrior(gp.LpBall(32**2, 2), shape=(32, 32))
    runs = {
        "gibbs": lambda: sparse_posterior(3).summarize(**SHORT).mean,
        "nuts": lambda: sparse_posterior(3).summarize(**SHORT, sampler="nuts").mean,
        "exact": lambda: image_posterior(32, round_image).summarize(250).mean,
        "independence": lambda: union_posterior().summarize(700, thin=1).mean,
        "long stack": lambda: sparse_posterior(STACK).summarize(**SHORT).mean,
    }
    results = {}
    for name, run in runs.items():
        with watched(devices, "gather") as gather:
            means = run()
        outputs = jax.tree.leaves([call.args for call in gather.call_args_list])
        results[name] = means, {len(a) // a.sharding.shard_shape(a.shape)[0] for a in outputs}
    return results


def cut_as_for_several_devices():
    return mock.patch("gibbsprior.inference.stack.Stack.joins_for_devices", return_value=2)


@pytest.fixture(scope="module")
def alone():
    with cut_as_for_several_devices():
        return sampled()


@pytest.mark.parametrize(("count", "processes"), [(4, 1), (1, 2)])
def test_devices_and_processes_agree_with_one_device(alone, count, processes):
    for results in launch(sampled, devices=count, processes=processes):
        for name, (means, shards) in results.items():
            assert shards == {count * processes}, name
            np.testing.assert_allclose(means, alone[name][0], atol=1e-4, err_msg=name)


def test_an_accelerator_keeps_an_image_run_on_the_device():
    posterior = image_posterior(24, gp.total_variation_prior((24, 24), weight=3.0))
    expected = posterior.summarize(**SHORT).mean
    with mock.patch.object(devices, "is_accelerated", return_value=True):
        np.testing.assert_allclose(posterior.summarize(**SHORT).mean, expected, atol=1e-4)
        with watched(devices, "gather") as gather, watched(devices, "spread") as spread:
            posterior.summarize(draws=200, chains=3, warmup=100, thin=1)
        assert chains.Layout.of(4, 512**2).capacity == 32
    assert spread.call_count == 1
    # Two halves of the warm-up, the draws, and the last state.
    assert gather.call_count == 4


@pytest.mark.arviz
def test_a_run_continues_on_other_devices_as_it_began():
    posterior = sparse_posterior(STACK)
    with cut_as_for_several_devices():
        whole = posterior.sample(**SHORT)
        half = posterior.sample(**SHORT | {"draws": 6})
    np.testing.assert_array_equal(posterior.extend(half, 6).posterior["x"], whole.posterior["x"])


@pytest.mark.arviz
def test_a_result_that_does_not_name_its_joins_ran_each_block_alone():
    posterior = sparse_posterior(STACK)
    whole, half = posterior.sample(**SHORT), posterior.sample(**SHORT | {"draws": 6})
    del half.posterior.attrs["joins"]
    with cut_as_for_several_devices():
        longer = posterior.extend(half, 6)
    np.testing.assert_array_equal(longer.posterior["x"], whole.posterior["x"])
