import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy import stats

import gibbsprior as gp
from gibbsprior.plots import plot_body


@pytest.fixture
def ax():
    return Figure().subplots()


def test_a_section_lies_on_the_boundary(ax):
    assert plot_body(gp.Ellipsoid(np.diag([1.0, 2, 3, 50])), plane=(1, 3), ax=ax) is ax
    np.testing.assert_allclose(np.linalg.norm(ax.lines[0].get_xydata() / [2, 50], axis=1), 1)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x[1]", "x[3]")


@pytest.mark.parametrize("dim", [2, 5])
def test_a_prior_surrounds_nine_tenths_of_the_plotted_data(dim, ax, rng):
    P = stats.norm(np.arange(dim) + 5.0, np.arange(dim) + 1.0)
    plot_body(gp.project(P), P.rvs((500, dim), random_state=rng), ax=ax)
    inside = Path(ax.lines[0].get_xydata()).contains_points(ax.collections[0].get_offsets())
    assert inside.mean() == pytest.approx(0.9, abs=0.005)


def test_three_dimensions_give_a_surface():
    ax = plot_body(gp.Ellipsoid(np.diag([1.0, 2, 3])), ax=Figure().add_subplot(projection="3d"))
    assert ax.zz_dataLim.intervalx == pytest.approx([-3, 3], rel=0.1)


@pytest.mark.parametrize(
    "options", [{"plane": (1, 1)}, {"plane": (0, 9)}, {"data": np.ones((5, 3))}]
)
def test_bad_input(options, ax):
    with pytest.raises(ValueError, match=next(iter(options))):
        plot_body(gp.LpBall(4, 1), ax=ax, **options)


@pytest.mark.parametrize(
    ("scale", "law"),
    [(None, stats.gamma(5)), (gp.RandomScale(3, 2), stats.betaprime(5, 3, scale=2))],
)
def test_the_curve_over_the_gauges_is_their_law(scale, law, ax):
    gp.plots.plot_gauges(gp.GibbsPrior(gp.LpBall(5, 1), scale=scale), np.ones((2, 5)), ax=ax)
    gauges, heights = ax.lines[0].get_data()
    np.testing.assert_allclose(gauges[[0, -1]], law.ppf([0.001, 0.99]))
    per_bin = 2 * np.log(gauges[-1] / gauges[0]) / 40
    np.testing.assert_allclose(heights, per_bin * gauges * law.pdf(gauges))
