"""Outliers, a measured point spread function and an unknown width, on whole images."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from posterior_checks import assert_chain_mean

import gibbsprior as gp

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::gibbsprior.SamplingWarning", "ignore::gibbsprior.MisfitWarning"
    ),
]

BLOCKS = np.kron(np.eye(3), np.ones((8, 8)))
KERNEL = gp.operators.gaussian_kernel(1.0)
PRIOR = gp.GibbsPrior(gp.TotalVariation(BLOCKS.shape, weight=10.0))


def test_hot_pixels_are_marked_and_cost_little(rng):
    blur = gp.operators.Convolution(KERNEL, BLOCKS.shape)
    y = blur(BLOCKS) + 0.02 * rng.standard_normal(BLOCKS.shape)
    is_hot = rng.permutation(y.size).reshape(y.shape) < 6
    spoiled = y + is_hot * 10 ** rng.uniform(0, 5, y.shape)
    clean, robust = (
        gp.Posterior(PRIOR, blur, *given).summarize(200, 2, thin=1, warmup=200)
        for given in [(np.where(is_hot, np.nan, y), 0.02), (spoiled, gp.RobustNoise(0.02))]
    )
    assert ((robust.of["outlier"].mean > 0.5) == is_hot).all()
    errors = [np.mean((summary.mean - BLOCKS) ** 2) for summary in (clean, robust)]
    assert 10 * np.log10(errors[1] / errors[0]) < 0.5


def test_a_kernel_with_negative_entries_keeps_the_gibbs_sampler_exact(rng):
    kernel = np.pad(KERNEL, 1) + 2e-3 * rng.standard_normal((11, 11))
    blur = gp.operators.Convolution(8 * kernel, BLOCKS.shape)
    y = rng.poisson(blur(BLOCKS).clip(0))
    posterior = gp.Posterior(PRIOR, blur, y, gp.PoissonCounts(), bounds=(0, None))
    assert posterior.choose_sampler() == "gibbs"
    x = posterior.sample(300, thin=1, warmup=150).posterior["x"].values
    # x·∇U is the gauge plus Σ(rate − y), and the walls at 0 add no boundary term.
    assert_chain_mean(PRIOR.gauges(x) + (blur(x).clip(0) - y).sum(axis=(2, 3)), BLOCKS.size)


def test_an_unknown_width_satisfies_the_virial_identity(rng):
    squares = 2 * np.pi**2 * np.add.outer(np.fft.fftfreq(24) ** 2, np.fft.rfftfreq(24) ** 2)

    def blurred(x, spread, xp=jnp):
        return xp.fft.irfft2(xp.fft.rfft2(x) * xp.exp(-spread * squares))

    y = blurred(BLOCKS, 1.0, np) + 0.05 * rng.standard_normal(BLOCKS.shape)
    posterior = gp.Posterior(PRIOR, gp.Forward(blurred, spread=dist.Gamma(8.0, 4.0)), y, 0.05)
    assert posterior.choose_sampler() == "gibbs"
    result = posterior.sample(400, thin=1, warmup=200).posterior
    x, spread = result["x"].values, result["spread"].values
    fit = blurred(x, spread[..., None, None], np)
    change = np.fft.irfft2(-squares * np.fft.rfft2(fit))
    slope = ((fit - y) * change).sum(axis=(2, 3)) / 0.05**2 + 4 - 7 / spread
    # One chain fixes the origin, so that it is independent of the draws that are averaged.
    assert_chain_mean(np.dstack([slope, (spread - spread[0].mean()) * slope])[1:], [0, 1])
