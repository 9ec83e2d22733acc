"""The move that reflects one entry at a time, against quadrature and against a factorisation."""

import numpy as np
import pytest
from posterior_checks import Plane, assert_chains_agree
from scipy import stats

import gibbsprior as gp
from gibbsprior.inference.routes import gibbs, moves, stand_in
from gibbsprior.samplers.gibbs.overrelaxation import Overrelaxation

pytestmark = pytest.mark.filterwarnings(
    "ignore::gibbsprior.SamplingWarning", "ignore::gibbsprior.MisfitWarning"
)


def draws_by(monkeypatch, is_overrelaxed, count, *arguments, **options):
    monkeypatch.setattr(moves, "_beats_factorising", lambda *_: is_overrelaxed)
    monkeypatch.setattr(moves, "_FEW", 0)
    posterior = gp.Posterior(*arguments, **options)
    block = posterior._stack.blocks[0]
    move = gibbs.kernel(block.target, block.y, 1, np.random.default_rng(0))[0].move
    assert isinstance(move, Overrelaxation) == is_overrelaxed
    return posterior.sample(count, thin=2).posterior["x"].values.reshape(4, count, -1)


@pytest.mark.parametrize("bounds", [None, (0, 2.5)])
@pytest.mark.parametrize("body", [gp.LpBall(2, 1), gp.TotalVariation(2, mean_weight=1)])
def test_draws_match_quadrature_in_the_plane(body, bounds, monkeypatch):
    prior, row = gp.GibbsPrior(body, [0.2, -0.1], scale=gp.RandomScale(9, 8)), np.array([1, 0.4])
    x = draws_by(monkeypatch, True, 5000, prior, row[None], [3.0], 0.3, bounds=bounds)
    box = [bounds] * 2 if bounds else [(-12, 14), (-30, 40)]
    Plane(prior, lambda x: stats.norm.logpdf(3, x @ row, 0.3), box, 900).assert_matches(x)


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [None, (0, None)])
@pytest.mark.parametrize(("shape", "isotropic"), [((9, 8), True), ((3, 4, 5), False)])
def test_images_agree_with_a_factorisation(shape, isotropic, bounds, monkeypatch, rng):
    prior = gp.GibbsPrior(gp.TotalVariation(shape, isotropic=isotropic, weight=8))
    blur = gp.operators.Convolution(rng.random((2,) * len(shape)), shape)
    y = blur(1.0 * (np.indices(shape).sum(axis=0) > 5)) + 0.1 * rng.normal(size=shape)
    runs = [draws_by(monkeypatch, way, 2000, prior, blur, y, 0.1, bounds=bounds) for way in (1, 0)]
    assert_chains_agree(*runs)


@pytest.mark.slow
def test_an_unknown_level_agrees_with_the_flow(monkeypatch, rng):
    prior, noise = gp.total_variation_prior((24, 24)), gp.UnknownNoise(0.3)
    blur = gp.operators.Convolution(gp.operators.gaussian_kernel(0.8), (24, 24))
    y = blur(np.kron(rng.random((3, 3)), np.ones((8, 8)))) + 0.05 * rng.normal(size=(24, 24))

    def draws():
        posterior = gp.Posterior(prior, blur, y, noise).sample(1500, thin=2).posterior
        unknowns = [posterior[name].values[..., None] for name in ("scale", "noise")]
        return np.dstack([posterior["x"].values[:, :, 7], *unknowns])

    first = draws()
    monkeypatch.setattr(gibbs, "overrelaxed", lambda target: None)
    assert_chains_agree(first, draws())


@pytest.mark.slow
@pytest.mark.parametrize("family", ["total variation", "experts"])
def test_a_scanner_gives_the_same_posterior_through_a_convolution(family, monkeypatch, rng):
    shape, scanner = (24, 24), gp.operators.ParallelBeam((24, 24), 40)
    y = scanner(np.kron(rng.random((3, 3)), np.ones((8, 8)))) + rng.normal(size=(40, 34))
    prior = (
        gp.image_prior(shape, "piecewise")
        if family == "experts"
        else gp.total_variation_prior(shape)
    )

    def draws(costly):
        monkeypatch.setattr(moves, "_COSTLY", costly)
        monkeypatch.setattr(stand_in, "SVD_LIMIT", 0)
        result = gp.Posterior(prior, scanner, y, gp.UnknownNoise(2), bounds=(0, None)).sample(
            600, thin=2
        )
        assert ("lead" in result.sampler_state) == (costly == 0)
        unknowns = [result.posterior[name].values[..., None] for name in ("scale", "noise")]
        return np.dstack([result.posterior["x"].values[:, :, 7], *unknowns])

    assert_chains_agree(draws(0), draws(np.inf))
