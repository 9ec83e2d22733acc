"""The sampler for fields of experts, against quadrature, calibration and the virial identity."""

import numpy as np
import pytest
from experts import random_body
from likelihoods import robust
from posterior_checks import Plane, assert_calibrated, assert_chain_mean
from scipy import stats

import gibbsprior as gp
from gibbsprior.bodies.experts import ExpertsBody
from gibbsprior.core.precision import map_rows
from gibbsprior.gauges.rounding import gauges_and_gradients
from gibbsprior.structure.experts import Bank

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::gibbsprior.SamplingWarning", "ignore::gibbsprior.MisfitWarning"
    ),
]

# Sharp wells where the two entries are equal, and where either is zero; and a cap.
CROSS = ExpertsBody(
    [
        Bank(np.array([[[[1.0, -1.0]]]]), np.log([[0.3, 0.7]]), [0.3, 3]),
        Bank(np.ones((1, 1, 1, 1)), np.log([[0.3, 0.7]]), [0.3, 3]),
        Bank(np.array([[[[1.0, -1.0]]]]), np.zeros((1, 1)), [1.0], power=4),
    ],
    2,
)
PRIOR = gp.GibbsPrior(CROSS, [0.2, -0.1], scale=gp.RandomScale(5, 4))
A, Y, COUNTS = np.array([[1, 0.4], [0.1, 0.2]]), np.array([3.0, 0.5]), np.array([4.0, 0.0])
GAINS = np.array([1.0, 0.3])


def gaussian(x):
    return stats.norm.logpdf(Y, x @ A.T, 0.7).sum(axis=1)


PLANE_CASES = {
    "gaussian": ({"noise": 0.7}, gaussian),
    "bounds": ({"noise": 0.7, "bounds": (0, 12)}, gaussian),
    "unknown noise": (
        {"noise": gp.UnknownNoise(0.5, 9), "bounds": (0, 12)},
        lambda x: stats.multivariate_t(Y, 0.25 * np.eye(2), df=9).logpdf(x @ A.T),
    ),
    "counts": (
        {"y": COUNTS, "noise": gp.PoissonCounts(0.2), "bounds": (0, 12)},
        lambda x: stats.poisson.logpmf(COUNTS, x @ A.T + 0.2).sum(axis=1),
    ),
    "outliers": (
        {"A": np.diag(GAINS), "noise": gp.RobustNoise(0.3, 0.1), "bounds": (0, 12)},
        lambda x: robust(Y, GAINS * x, 0.3, 0.1),
    ),
}


@pytest.mark.parametrize("case", PLANE_CASES)
def test_draws_match_quadrature_in_the_plane(case):
    arguments, log_likelihood = PLANE_CASES[case]
    posterior = gp.Posterior(PRIOR, **{"A": A, "y": Y} | arguments)
    assert posterior.choose_sampler() == "experts"
    box = [(0, 12)] * 2 if "bounds" in arguments else [(-6, 12), (-14, 16)]
    draws = posterior.sample(2500, thin=2).posterior["x"].values
    Plane(PRIOR, log_likelihood, box, 200).assert_matches(draws)


def prior_draws(body, scale, rng, count):
    """Exact draws: by rejection from the widest Gaussian, and then moved along their rays."""
    field = body.structure()
    widest = [psi.precisions.min(axis=0) for psi in field.potentials]
    rows = np.sqrt(np.array(field.per_row(widest), float))[:, None] * field.operator.dense()
    normal = rng.normal(size=(400 * count, body.dim))
    x = np.linalg.solve(np.linalg.qr(rows)[1], normal.T).T
    excess = map_rows(field.energy, x) - (normal**2).sum(axis=1) / 2
    x = x[rng.exponential(size=len(x)) > excess][:count]
    assert len(x) == count
    radii = rng.gamma(body.dim, size=count) * scale.b / rng.gamma(scale.a, size=count)
    return x * (radii / body.gauge_rows(x))[:, None]


def test_simulation_based_calibration(rng):
    filters = np.array([[[1, -1], [0, 0]], [[1, 0], [-1, 0]]]).reshape(2, 1, 1, 2, 2)
    # A narrow Gaussian of little weight keeps rejection cheap, and is still 0.8 nats deep.
    bank = Bank(filters, np.log([[0.05, 1]]), [0.2, 1])
    body, scale = ExpertsBody([bank], (3, 3), mean_weight=1), gp.RandomScale(6, 5)
    truths = prior_draws(body, scale, rng, 200)
    blur = gp.operators.Convolution([[0.6, 0.2], [0.1, 0.1]], (3, 3))
    y = blur(truths) + 0.3 * rng.normal(size=(200, 3, 3))
    result = gp.Posterior(gp.GibbsPrior(body, scale=scale), blur, y, 0.3).sample(19, 1, thin=8)
    draws = result.posterior["x"].values[0].reshape(19, 200, 9)

    def features(x):
        extra = [body.gauge_rows(x), abs(x[..., 4] - x[..., 5]), x.std(axis=-1)]
        return np.concatenate([x, np.stack(extra, axis=-1)], axis=-1)

    assert_calibrated(features(truths), features(draws))


def blocks(side):
    return np.outer(np.arange(side) > side // 3, np.arange(side) % 20 > 7).astype(float)


def test_the_virial_identity_on_a_photograph_prior(rng):
    """E[(x − m)·∇U(x)] is the number of entries, under the exact posterior exp(−U)."""
    truth, scale = blocks(64) + np.linspace(0, 1, 64), gp.RandomScale(3, 1)
    prior = gp.GibbsPrior(gp.image_prior(truth.shape).body, scale=scale)
    y = truth + 0.1 * rng.normal(size=truth.shape)
    x = gp.Posterior(prior, 1.0, y, 0.1).sample(150, 2, thin=1).posterior["x"].values
    x = x.reshape(2, 150, -1)
    gauges, gradients = gauges_and_gradients(prior.body, x, 4)
    slopes = scale.slope(gauges, 64**2)[..., None] * gradients + (x - y.ravel()) / 0.1**2
    # Each chain takes m from the other, so that m is independent of its draws.
    terms = (x - x.mean(axis=1, keepdims=True)[::-1]) * slopes
    assert_chain_mean(np.stack([terms.mean(axis=-1), (x * slopes).mean(axis=-1)], axis=-1), 1)


def test_units_offsets_and_pauses_change_nothing(rng):
    prior, y = gp.image_prior((12, 16), "piecewise"), blocks(16)[:12] + rng.normal(0, 0.1, (12, 16))

    def sample(unit, offset, draws=60):
        posterior = gp.Posterior(prior, 1.0, unit * (y + offset), 0.1 * unit)
        return posterior, posterior.sample(draws, 2, warmup=40, thin=1)

    plain = sample(1, 0)[1].posterior["x"].values
    posterior, first = sample(1, 0, 20)
    np.testing.assert_allclose(posterior.extend(first, 40).posterior["x"].values, plain)
    means, spread = plain.mean(axis=(0, 1)), plain.std(axis=(0, 1))
    for unit, offset in [(1e-15, 0), (1e15, 1e3)]:
        x = sample(unit, offset)[1].posterior["x"].values / unit - offset
        assert np.mean(((x.mean(axis=(0, 1)) - means) / spread) ** 2) < 0.3**2
        assert x.std(axis=(0, 1)).mean() == pytest.approx(spread.mean(), rel=0.2)


def test_the_mode_is_stationary_and_removes_the_noise(rng):
    truth = blocks(24)
    prior, y = gp.image_prior((24, 24), "piecewise"), truth + rng.normal(0, 0.1, truth.shape)
    mode = gp.Posterior(prior, 1.0, y, 0.1).map()
    assert np.sqrt(np.mean((mode - truth) ** 2)) < 0.1 / 2
    # At a stationary point the residual is parallel to the gauge's gradient.
    gradient = gauges_and_gradients(prior.body, mode.ravel())[1]
    assert np.corrcoef(gradient, (y - mode).ravel())[0, 1] > 0.99


def test_no_size_or_scale_is_refused():
    body = random_body((40, 40))
    for scale, sampler in [(gp.RandomScale(2, 2), "experts"), (None, "nuts")]:
        posterior = gp.Posterior(gp.GibbsPrior(body, scale=scale), 1.0, np.ones((40, 40)), 0.1)
        assert posterior.choose_sampler() == sampler


def test_only_a_prior_that_sees_brightness_takes_a_constant_baseline():
    y = np.ones((8, 8))
    with pytest.raises(ValueError, match="level free"):
        gp.Posterior(gp.image_prior(y.shape, "piecewise"), 1.0, y, 0.1, baseline="constant")
    spots = gp.Posterior(gp.image_prior(y.shape, "spots"), 1.0, y, 0.1, baseline="constant")
    assert spots.choose_sampler() == "experts"


def test_a_variance_given_as_the_noise_is_caught(rng):
    y = np.kron(rng.random((4, 4)), np.ones((8, 8))) + 0.1 * rng.normal(size=(32, 32))
    for noise, cause in [(0.1, None), (0.1**2, "grain")]:
        posterior = gp.Posterior(gp.image_prior(y.shape), 1.0, y, noise)
        assert posterior.check(posterior.summarize(40, 2, thin=1)).cause == cause
