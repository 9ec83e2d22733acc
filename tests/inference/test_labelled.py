"""Labelled arguments, in any order, give the posterior of the plain arrays in the right one."""

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gibbsprior as gp

RNG = np.random.default_rng(0)
GRID, FILTERS = pd.Index([400, 500, 600, 700], name="nm"), pd.Index(list("bgr"), name="filter")
X = pd.DataFrame(RNG.normal(size=(80, 4)).cumsum(axis=1) + 5, columns=GRID)
A = pd.DataFrame(RNG.uniform(size=(3, 4)), FILTERS, GRID)
Y = A @ X.iloc[0]
SD = pd.Series([0.1, 0.3, 0.9], FILTERS)
COVARIANCE = pd.DataFrame(np.diag(SD**2) + 0.005, FILTERS, FILTERS)


@pytest.fixture(scope="module")
def prior():
    return gp.fit(X, "ellipsoid")


def turned(table):
    """The same table, with every axis in another order."""
    for axis in range(table.ndim):
        table = table.take(np.roll(np.arange(table.shape[axis]), 1), axis)
    return table


@pytest.mark.parametrize(
    "noise",
    [
        lambda form: form(SD),
        lambda form: gp.GaussianNoise(covariance=form(COVARIANCE)),
        lambda form: gp.UnknownNoise(form(SD)),
        lambda form: gp.RobustNoise(form(SD)),
        lambda form: gp.PoissonCounts(form(SD), form(SD + 1), form(-SD), form(2 * SD)),
    ],
)
def test_a_y_and_the_noise_are_matched_by_label(prior, noise):
    plain = gp.Posterior(prior, A.values, Y.values, noise(np.asarray), bounds=(0, None))
    written = A[GRID[::-1]].rename(columns=lambda nm: f"{nm}.0")
    labelled = gp.Posterior(prior, written, Y[::-1], noise(turned), bounds=(0, None))
    expected = plain.log_likelihood(X.values[:5])
    np.testing.assert_allclose(labelled.log_likelihood(X[:5][GRID[::-1]]), expected)
    again = labelled.with_measurements(turned(Y).to_xarray())
    np.testing.assert_allclose(again.log_likelihood(X.values[:5]), expected)


def test_bounds_and_a_baseline_are_matched_by_label(prior):
    lower = pd.Series([0.0, 1, 2, 3], GRID)
    posterior = gp.Posterior(prior, A, Y, 0.1, bounds=(turned(lower), None))
    np.testing.assert_array_equal(posterior.bounds[0], lower)
    means = [
        gp.Posterior(prior, A, Y, 0.1, baseline=curves).mean()
        for curves in (SD.values, turned(SD), turned(SD).to_frame())
    ]
    np.testing.assert_allclose(means[1:], [means[0]] * 2)


def test_the_arguments_of_fit_and_of_the_prior_are_matched_by_label(prior):
    center, weights = X.median(), pd.Series(np.linspace(0, 1, 80))
    plain = gp.fit(X.values, "ellipsoid", center=center.values, weights=weights.values)
    labelled = gp.fit(X, "ellipsoid", center=turned(center), weights=turned(weights))
    np.testing.assert_allclose(labelled.log_density(X[GRID[::-1]]), plain.log_density(X.values))
    estimator = gp.GibbsEstimator("ellipsoid").fit(X)
    np.testing.assert_allclose(estimator.score_samples(X[GRID[::-1]]), prior.log_density(X.values))
    np.testing.assert_array_equal(prior.log_prob(X[GRID[::-1]]), prior.log_prob(X.values))


def test_labels_that_cannot_be_matched_are_refused(prior):
    for arguments, message in [
        ((A.rename(columns=lambda nm: nm + 100), Y), "only the prior has 400"),
        ((A, Y.rename({"b": "k"})), "only A's rows has 'b'"),
        ((np.eye(4), turned(X.iloc[0])), "A has none to say which order"),
        ((1.0, X.iloc[0].rename({400: 390})), "only y has 390"),
    ]:
        with pytest.raises(ValueError, match=message):
            gp.Posterior(prior, *arguments, 0.1)


def test_a_stack_of_images_is_matched_by_the_names_of_its_axes():
    coordinates = {"row": [3, 1], "column": ["u", "v"]}
    images = xr.DataArray(X.values.reshape(80, 2, 2), coordinates, ["n", "row", "column"])
    prior = gp.fit(images, "ellipsoid")
    shuffled = images[:3].transpose("column", "n", "row")[::-1]
    expected = gp.Posterior(prior, 1.0, images.values[:3], 1.0).mean()
    np.testing.assert_allclose(gp.Posterior(prior, 1.0, shuffled, 1.0).mean(), expected)
    expected = gp.Posterior(prior, X.values[:3], Y.values, 1.0).mean()
    np.testing.assert_allclose(gp.Posterior(prior, shuffled, Y.values, 1.0).mean(), expected)


def test_an_image_prior_keeps_the_labels_of_its_channels_but_not_of_places(rng):
    coordinates = {"n": range(3), "y": range(8), "x": range(8), "band": ["red", "infrared"]}
    scenes = xr.DataArray(rng.normal(size=(3, 8, 8, 2)) * [1, 9], coordinates)
    prior = gp.fit(scenes, "tv", channel_axis=-1)
    elsewhere = scenes.assign_coords(x=np.arange(8) + 100)[..., ::-1]
    for each, part in [(prior, slice(8)), (prior.resized((5, 8, 2)), slice(5))]:
        np.testing.assert_allclose(
            each.gauges(elsewhere[:, part]), each.gauges(scenes.values[:, part])
        )


def test_compare_matches_its_signals_and_a(prior):
    plain = gp.compare({"p": prior}, A.values, X.values[:5], SD.values, draws=10)
    labelled = gp.compare(
        {"p": prior}, A[GRID[::-1]], turned(X[:5].T)[range(5)].T, turned(SD), draws=10
    )
    assert labelled.crps["p"] == pytest.approx(plain.crps["p"])
    with pytest.raises(ValueError, match="different orders"):
        gp.compare({"p": prior, "q": gp.fit(X[GRID[::-1]], "ellipsoid")}, A, X[:5], 0.1)


@pytest.mark.arviz
def test_labels_are_saved_and_reach_draws_summaries_and_plots(prior, tmp_path):
    gp.save(prior, tmp_path / "prior.npz")
    stack = (X[:2] @ A.T).set_axis(pd.to_datetime(["2024-01-01", "2024-01-02"]))
    posterior = gp.Posterior(gp.load(tmp_path / "prior.npz"), A[GRID[::-1]], stack, 0.1)
    result, summary = posterior.extend(posterior.sample(20), 5), posterior.summarize(20)
    result.to_netcdf(tmp_path / "draws.nc")
    for x in (result.posterior["x"], summary.to_xarray()["mean"]):
        assert x.dims[-2:] == ("stack", "nm")
        np.testing.assert_array_equal(x["nm"], GRID)
        np.testing.assert_array_equal(x["stack"], stack.index)
    np.testing.assert_array_equal(result.observed_data["y"].sel(filter="g"), stack["g"])
    for found in (result, summary):
        ax = gp.plots.plot_band(found, index=1, truth=turned(X.iloc[1]))
        assert ax.get_xlabel() == "nm"
        np.testing.assert_array_equal(ax.lines[1].get_xydata().T, [GRID, X.iloc[1]])


def test_other_labels_compile_nothing_new(prior):
    traces = []
    density = jax.jit(lambda prior: traces.append(1) or prior.log_prob(X.values))
    for each in (prior, gp.fit(X.rename(columns=lambda nm: 2 * nm), "ellipsoid")):
        density(each)
    assert len(traces) == 1
