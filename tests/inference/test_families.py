"""Laws that every family keeps at 20 to 100 unknowns, with thin and unequal axes."""

import numpy as np
import numpyro.distributions as dist
import pytest
from posterior_checks import assert_chains_agree

import gibbsprior as gp
from gibbsprior.bodies.filters import FilterBody
from gibbsprior.bodies.stationary import StationaryBody

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning"),
    pytest.mark.filterwarnings("ignore::gibbsprior.MisfitWarning"),
]


def thin(rng, rows, columns=None):
    """A matrix whose singular values run from 1 to 0.01."""
    left, _, right = np.linalg.svd(rng.normal(size=(rows, columns or rows)), full_matrices=False)
    return left * np.geomspace(1, 0.01, len(right)) @ right


def flow(rng):
    couplings = 0.1 * rng.normal(size=(1, 8, 10)), 0.1 * rng.normal(size=(1, 10, 8))
    return gp.HomogeneousFlow([np.linalg.inv(thin(rng, 20)), np.eye(20)], *couplings)


def projected_mixture(rng):
    factors = np.stack([thin(rng, 24), 0.3 * np.eye(24)])
    parts = dist.MultivariateNormal(np.zeros(24), factors @ factors.mT + 1e-4 * np.eye(24))
    return gp.project(dist.MixtureSameFamily(dist.Categorical(np.array([0.1, 0.9])), parts)).body


# Each body, its plain sampler, and the sampler once there are bounds and the noise is unknown.
FAMILIES = {
    "ellipsoid": (lambda rng: gp.Ellipsoid(thin(rng, 100)), "exact", "gibbs"),
    "stationary": (lambda rng: StationaryBody(0.8 ** np.arange(48)), "exact", "nuts"),
    "l0.6": (lambda rng: gp.LinearImage(gp.LpBall(40, 0.6), thin(rng, 40)), "bridge", "bridge"),
    "analysis": (lambda rng: gp.Preimage(gp.LpBall(60, 1), thin(rng, 60, 40)), "gibbs", "nuts"),
    "tv": (lambda rng: gp.TotalVariation((6, 6), isotropic=True), "gibbs", "gibbs"),
    "filters": (lambda rng: FilterBody(rng.normal(size=(2, 2, 3)), 30), "gibbs", "gibbs"),
    "wavelet": (
        lambda rng: gp.Preimage(gp.LpBall(64, 1), gp.operators.Wavelet((64,))),
        "gibbs",
        "gibbs",
    ),
    "schatten": (
        lambda rng: gp.LinearImage(gp.SchattenBall((4, 5), 1), thin(rng, 20)),
        "nuts",
        "nuts",
    ),
    "dictionary": (lambda rng: gp.LinearImage(gp.LpBall(24, 1), thin(rng, 20, 24)), "nuts", "nuts"),
    "flow": (flow, "nuts", "tempering"),
    "projected": (projected_mixture, "parts", "parts"),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_far_bound_and_a_sharp_guess_change_nothing(family, rng):
    build, plain, other = FAMILIES[family]
    prior = gp.GibbsPrior(build(rng))
    dim = prior.body.dim
    A, signal = rng.normal(size=(dim // 2, dim)), thin(rng, dim) @ rng.normal(size=dim)
    clean = A @ signal * dim / prior.body.gauge_rows(signal)
    noise = 0.1 * clean.std()
    y = clean + noise * rng.normal(size=len(A))
    # So weighty a guess moves the posterior by far less than these runs can see.
    sharp, far = gp.UnknownNoise(noise, weight=1e6), (-1e5 * noise, None)
    count, warmup = (250, 150) if prior.body.has_costly_gauge else (1000, 400)
    runs = (
        gp.Posterior(prior, A, y, noise).sample(count, 2, warmup=warmup, sampler=plain, thin=1),
        gp.Posterior(prior, A, y, sharp, bounds=far).sample(
            count, 2, warmup=warmup, sampler=other, thin=1
        ),
    )
    assert min(run.attrs["worst_ess"] for run in runs) > 20
    assert_chains_agree(*(run.posterior["x"].values.reshape(2, count, dim) for run in runs))
