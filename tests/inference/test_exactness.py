"""Every sampler against quadrature, simulation-based calibration and the virial identity."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from posterior_checks import Plane, assert_calibrated, assert_virial
from scipy import stats
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.inference.routes import gibbs
from gibbsprior.samplers import independence

pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")

RANDOM = gp.RandomScale(9, 8)
CROSS = [gp.Ellipsoid(np.diag([1, 0.06])), gp.Ellipsoid(np.diag([0.06, 1.6]))]
A_PLANE, Y_PLANE = np.array([[1, 0.4]]), np.array([3.0])
PLANE_CASES = {
    "ellipsoid": (gp.Ellipsoid([[1, 0.5], [0, 2]]), "exact"),
    "soft union": (gp.SoftUnion(CROSS), "independence"),
    "plain union": (gp.Union(CROSS), "independence"),
    "l1": (gp.LpBall(2, 1), "gibbs"),
    "hexagon": (gp.Preimage(gp.LpBall(3, 1), [[1, 0], [0, 0.5], [0.3, 0.3]]), "gibbs"),
    "l3": (gp.LpBall(2, 3), "nuts"),
    "l0.6": (gp.LpBall(2, 0.6), "bridge"),
    "custom l0.6": (gp.CustomBody(gp.LpBall(2, 0.6).point_gauge, 2), "tempering"),
}


def plane_problem(body, scale=None):
    prior = gp.GibbsPrior(body, [0.2, -0.1], scale=scale)
    truth = Plane(
        prior, lambda x: stats.norm.logpdf(3, x @ A_PLANE[0], 0.3), [(-12, 14), (-30, 40)], 900
    )
    return gp.Posterior(prior, A_PLANE, Y_PLANE, 0.3), truth


@pytest.mark.parametrize("scale", [None, RANDOM], ids=["fixed", "random"])
@pytest.mark.parametrize("case", PLANE_CASES)
def test_draws_match_quadrature_in_the_plane(case, scale):
    body, sampler = PLANE_CASES[case]
    posterior, truth = plane_problem(body, scale)
    assert posterior.choose_sampler() == sampler
    truth.assert_matches(posterior.draws(2500))


@pytest.mark.parametrize("case", ["ellipsoid", "soft union", "plain union", "l0.6"])
def test_evidence_and_mode_match_quadrature_in_the_plane(case):
    posterior, truth = plane_problem(PLANE_CASES[case][0])
    evidence = posterior.log_evidence()
    assert (evidence.stderr == 0) == (case == "ellipsoid")
    # The grid itself is good to about 1e-3 at the cusps.
    assert_within_errors(evidence.value, truth.log_mass, np.hypot(evidence.stderr, 1e-3))
    mode = posterior.map()
    peak = posterior.prior.log_density(mode) + posterior.log_likelihood(mode)
    assert peak >= truth.log_density.max() - 1e-6


@pytest.mark.parametrize("sampler", ["independence", "tempering"])
def test_separate_modes_get_their_unequal_weights(sampler):
    posterior, truth = plane_problem(gp.SoftUnion(CROSS))
    weight = truth.expect(lambda x: x[:, 1] > 2)
    gap = truth.expect(lambda x: abs(x[:, 1] - 2) < 0.5)
    assert gap < 1e-3 < 0.1 < weight < 0.45
    for seed in (0, 1):
        draws = posterior.sample(2500, sampler=sampler, seed=seed).posterior["x"].values
        truth.assert_matches(draws)


def test_annealed_evidence_finds_a_mode_far_along_an_arm():
    union = gp.SoftUnion(CROSS)
    posterior, truth = plane_problem(gp.CustomBody(lambda x: union.point_gauge(x), 2))
    evidence = posterior.log_evidence()
    assert_within_errors(evidence.value, truth.log_mass, np.hypot(evidence.stderr, 1e-3))


def overlapping_union(dim, rng):
    return [gp.Ellipsoid(np.diag(np.exp(0.4 * rng.normal(size=dim)))) for _ in range(4)]


def space_problem(case, scale, rng):
    dim = 6
    body = {
        "exact": gp.Ellipsoid(np.eye(dim) + 0.4 * rng.normal(size=(dim, dim))),
        "independence": gp.SoftUnion(overlapping_union(dim, rng)),
        "gibbs": gp.GroupBall([[0, 3], [1], [2, 4, 5]]),
        "nuts": gp.LpBall(dim, 3),
        "tempering": gp.LpBall(dim, 0.8),
        "bridge": gp.LpBall(dim, 0.5),
    }[case]
    return gp.GibbsPrior(body, np.arange(dim), scale=scale), rng.normal(size=(3, dim))


def calibrate(prior, A, rng, sampler_prior=None, stack=400, sampler="auto"):
    truths = np.asarray(prior.sample(jax.random.key(0), (stack,)), float)
    y = truths @ A.T + 0.7 * rng.standard_normal((stack, len(A)))
    posterior = gp.Posterior(sampler_prior or prior, A, y, 0.7)
    draws = posterior.sample(19, 1, warmup=80, thin=6, sampler=sampler).posterior["x"].values[0]

    def features(x):
        misfit = ((x @ A.T - y) ** 2).sum(axis=-1)
        return np.concatenate([x, np.stack([prior.gauges(x), misfit], axis=-1)], axis=-1)

    assert_calibrated(features(truths), features(draws))


SAMPLERS = ["exact", "independence", "gibbs", "nuts", "tempering", "bridge"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_simulation_based_calibration(sampler, rng):
    for scale in [None, RANDOM] if sampler not in ("nuts", "tempering") else [None]:
        calibrate(*space_problem(sampler, scale, rng), rng, sampler=sampler)


@pytest.mark.parametrize("sampler", SAMPLERS[:4])
def test_virial_identity(sampler, rng):
    prior, A = space_problem(sampler, None, rng)
    y = A @ (prior.center + 3)
    posterior = gp.Posterior(prior, A, y, 0.7)
    assert posterior.choose_sampler() == sampler
    assert_virial(prior, A, y, 0.7, posterior.draws(3000))


def test_virial_identity_for_tempering():
    # A cusp would give the identity's terms infinite variance, so this body is a smooth one.
    posterior, _ = plane_problem(gp.SoftUnion(CROSS))
    draws = posterior.sample(2500, sampler="tempering").posterior["x"].values
    assert_virial(posterior.prior, A_PLANE, Y_PLANE, 0.3, draws)


@pytest.mark.parametrize("body", ["total variation", "wavelet", "ellipsoid"])
def test_matrix_free_gibbs_satisfies_the_virial_identity(body, rng):
    shape = (24, 24)
    blur = gp.operators.Convolution(gp.operators.gaussian_kernel(1.0, ndim=2), shape, "periodic")
    A = blur if body == "total variation" else gp.operators.Mask(rng.random(shape) < 0.6) @ blur
    prior = gp.GibbsPrior(
        {
            "total variation": lambda: gp.TotalVariation(shape, isotropic=True, weight=10.0),
            "wavelet": lambda: gp.Preimage(gp.LpBall(576, 1), gp.operators.Wavelet(shape)).dilate(
                0.2
            ),
            "ellipsoid": lambda: gp.LpBall(576, 2).dilate(0.01),
        }[body](),
        shape=shape,
    )
    y = A(np.kron(rng.random((3, 3)), np.ones((8, 8)))).ravel()
    posterior = gp.Posterior(prior, A, y + 0.05 * rng.standard_normal(y.shape), 0.05)
    move = gibbs.kernel(posterior._stack.target, y[None], 1, rng)[0].move
    assert type(move).__name__ == ("HamiltonianFlow" if body == "ellipsoid" else "Overrelaxation")
    draws = posterior.sample(300, sampler="gibbs", warmup=100, thin=1).posterior["x"].values
    assert_virial(prior, A.dense(), posterior._stack.measurements.values[0], 0.05, draws)


def test_the_checks_fail_for_an_uncorrected_union_proposal(monkeypatch, rng):
    exact = independence.UnionProposal.draw

    def uncorrected(self, rng, count):
        draws = exact(self, rng, count)
        return draws | {"log_weight": 0 * draws["log_weight"]}

    monkeypatch.setattr(independence.UnionProposal, "draw", uncorrected)
    parts = [gp.Ellipsoid(np.diag([1, 0.1]))] * 6 + [gp.Ellipsoid(np.diag([1, 1]))]
    posterior, truth = plane_problem(gp.Union(parts))
    draws = posterior.draws(2500)
    with pytest.raises(AssertionError):
        truth.assert_matches(draws)
    with pytest.raises(AssertionError):
        assert_virial(posterior.prior, A_PLANE, Y_PLANE, 0.3, draws)


def test_the_checks_fail_for_a_sampler_of_a_narrower_prior(rng):
    prior, A = space_problem("exact", None, rng)
    narrow = gp.GibbsPrior(prior.body.dilate(0.8), prior.center)
    with pytest.raises(AssertionError):
        calibrate(prior, A, rng, narrow)
    y = A @ prior.center
    with pytest.raises(AssertionError):
        assert_virial(prior, A, y, 0.7, gp.Posterior(narrow, A, y, 0.7).draws(3000))


def test_a_projection_by_ray_integrals_has_an_exact_posterior():
    prior = gp.project(dist.Gumbel(np.zeros(2), np.array([1.0, 2.0])))
    posterior = gp.Posterior(prior, np.eye(2), [1.0, -1.0], 0.7)
    truth = Plane(prior, posterior.log_likelihood, [(-4, 6), (-6, 4)], 100)
    truth.assert_matches(posterior.sample(500, 2, warmup=150).posterior["x"].values)


def test_a_gap_in_nearly_noiseless_data_is_filled_from_its_posterior(rng):
    y = np.kron(rng.random((3, 3)), np.ones((8, 8)))
    y[4:12, 4:12] = np.nan
    prior = gp.GibbsPrior(gp.TotalVariation(y.shape, weight=10.0))
    x = gp.Posterior(prior, 1.0, y, 1e-7).draws(300)
    seen = ~np.isnan(y.ravel())
    assert_virial(prior, np.eye(y.size)[seen], y.ravel()[seen], 1e-7, x)
    assert (x[:, :, 4:12, 4:12].std(axis=1) > 0.03).all()
