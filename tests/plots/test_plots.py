import io

import numpy as np
import numpyro.distributions as dist
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from tolerances import assert_within_errors

import gibbsprior as gp


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.arviz
def test_bands_and_maps_show_the_chosen_measurement(rng, ax):
    y = 5 * rng.standard_normal((2, 6))
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(6, 2)), np.eye(6), y, 0.1)
    for result in (posterior.sample(), posterior.summarize()):
        ax.clear()
        assert gp.plots.plot_band(result, index=1, ax=ax) is ax
        assert_within_errors(ax.lines[0].get_ydata(), posterior.mean()[1], 0.1 / np.sqrt(4000))
        edge = ax.collections[0].get_paths()[0].vertices
        assert np.ptp(edge[edge[:, 0] == 2, 1]) == pytest.approx(2 * 1.645 * 0.1, rel=0.06)
        with pytest.raises(ValueError, match="index="):
            gp.plots.plot_band(result, ax=ax)
    image = gp.Posterior(gp.GibbsPrior(gp.LpBall(6, 2), shape=(2, 3)), np.eye(6), y[0], 0.1)
    drawn = gp.plots.plot_map(image.sample(), "sd")
    np.testing.assert_allclose(drawn.images[0].get_array(), np.full((2, 3), 0.1), rtol=0.05)
    pyplot.close(drawn.figure)


@pytest.mark.parametrize("scale", [None, gp.RandomScale(3, 5)])
def test_the_gauges_of_the_priors_own_draws_follow_the_curve(rng, ax, scale):
    dilates = 1 if scale is None else 5 / rng.gamma(3, size=(4000, 1))
    examples = dilates * rng.laplace(size=(4000, 8))
    gp.plots.plot_gauges(gp.GibbsPrior(gp.LpBall(8, 1), scale=scale), examples, ax=ax)
    counts, edges, _ = ax.patches[0].get_data()
    expected = np.interp(np.sqrt(edges[1:] * edges[:-1]), *ax.lines[0].get_data())
    full = expected > 30
    assert_within_errors(counts[full], expected[full], np.sqrt(expected[full]))


@pytest.mark.parametrize("plot", ["plot_calibration", "plot_comparison"])
def test_names_stay_text(rng, ax, plot, monkeypatch):
    names = [r"$\broken{$", "_hidden"]
    priors = {name: dist.Normal(np.zeros(2), 1.0 + i) for i, name in enumerate(names)}
    table = gp.compare(priors, np.eye(2), rng.standard_normal((9, 2)), 1.0, draws=20)
    monkeypatch.setitem(pyplot.rcParams, "svg.fonttype", "none")
    getattr(gp.plots, plot)(table, ax=ax).figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f">{name}</text>" in svg.getvalue() for name in names)


@pytest.mark.arviz
def test_a_colour_image_is_mapped_in_colour_but_a_stack_is_not(rng, ax):
    y, ball = rng.uniform(0.2, 0.8, (2, 2, 3)), gp.LpBall(12, 2).dilate(0.15)
    colour = gp.Posterior(gp.GibbsPrior(ball, shape=y.shape), np.eye(12), y, 0.02).summarize()
    np.testing.assert_array_equal(
        gp.plots.plot_map(colour, ax=ax).images[0].get_array(), colour.mean
    )
    stack = gp.Posterior(gp.GibbsPrior(gp.LpBall(6, 2), shape=(2, 3)), np.eye(6), y, 0.1)
    for result in (stack.summarize(), stack.sample(10)):
        with pytest.raises(ValueError, match="index="):
            gp.plots.plot_map(result, ax=ax)
