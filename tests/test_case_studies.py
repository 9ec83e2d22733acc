"""Each case study, in its quick mode, supports the claims of its page."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from tolerances import assert_within_errors, z_limit

FOLDER = Path(__file__).parents[1] / "case_studies"

# Quick chains are too short for the diagnostics.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")]


@pytest.fixture
def results(request, tmp_path, monkeypatch):
    """The ``results`` of the study that the test is named after."""
    script = str(FOLDER / f"{request.node.name.removeprefix('test_')}.py")
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [script, "--quick", "--out", str(tmp_path)])
    study = runpy.run_path(script, run_name="__main__")
    pyplot.close("all")
    assert list(tmp_path.glob("*.png"))
    return study["results"]


def assert_beats(table, better, worse):
    # The table's errors are against its first row, so their sum bounds that of this difference.
    error = table.crps_diff_se[[better, worse]].sum()
    assert table.crps[worse] - table.crps[better] > error


def assert_intervals_hold(table, name):
    assert table.coverage[name] > 0.9 - z_limit() * table.coverage_se[name]


def decibels(better_rmse, worse_rmse):
    return 20 * np.log10(worse_rmse / better_rmse)


def test_every_study_has_a_test():
    sources = {path.stem: path.read_text("utf-8") for path in FOLDER.glob("*.py")}
    studies = [name for name, source in sources.items() if "read_options(__doc__)" in source]
    assert [name for name in studies if f"test_{name}" not in globals()] == []


def test_spectra(results):
    # These three rows are at full size, so they are the page's own.
    rows = results.loc[["mixture of 2 Gaussians", "ellipsoid", "Gaussian"]]
    assert_within_errors(rows.crps, [0.0381, 0.0421, 0.0422], rows.crps_diff_se.max())
    assert_within_errors(rows.rmse, [0.092, 0.097, 0.100], rows.rmse_diff_se.max())
    assert_within_errors(rows.coverage, [0.952, 0.952, 0.948], rows.coverage_se)
    assert_beats(results, 'clusters="auto"', "ellipsoid")
    assert results.crps_diff['clusters="auto"'] <= results.crps_diff_se['clusters="auto"']
    assert_intervals_hold(results, 'clusters="auto"')
    assert results.log_likelihood["ellipsoid"] > 100
    assert results.log_likelihood["Gaussian"] < -1000


def test_fermentation(results):
    # The problem is the page's own.
    assert results["rmse"] == pytest.approx(0.0016, rel=0.1)
    assert results["rmse of the prior's centre"] == pytest.approx(0.034, abs=5e-4)
    assert_within_errors(results["coverage"], 0.923, results["coverage_se"])
    assert results["false alarms"] <= 0.02
    assert min(results["y in other units: caught"], results["labels dropped: caught"]) >= 0.95
    assert results["labels dropped: rmse"] == pytest.approx(0.06, rel=0.1)


def test_digits(results):
    mixture, union = "mixture of 8 Gaussians", "union of 8"
    tuned, found = results.loc["tuned mixture (8 Gaussians)"], results.loc['clusters="auto"']
    assert_within_errors(tuned.crps - found.crps, 0.09 * tuned.crps, tuned.crps_diff_se)
    assert_beats(results, mixture, union)
    assert_intervals_hold(results, 'clusters="auto"')
    assert_intervals_hold(results, union)
    for single, crps in {"ellipsoid": 0.0648, "Gaussian": 0.0648}.items():
        assert_beats(results, union, single)
        assert_within_errors(results.crps[single], crps, results.crps_diff_se[single])


def test_patches(results):
    union, mixture = "union of 4, random scale", "mixture of 4 Gaussians"
    for task in ("Denoising", "Inpainting", "Compressed sensing"):
        leaders, everything = results[task, "leaders"], results[task, "every prior"]
        assert_beats(leaders, union, mixture)
        assert_beats(results[task, "clusters"], "4 clusters", mixture)
        assert_beats(leaders, mixture, "Gaussian")
        assert_within_errors(leaders.coverage[union], 0.91, leaders.coverage_se[union])
        assert leaders.coverage[mixture] < leaders.coverage[union]
        # At a fixed scale the union loses, and the random scale matters more than the shape.
        assert_beats(everything, mixture, "union of 4")
        assert_beats(everything, "ellipsoid, random scale", "union of 4")


def test_low_rank(results):
    assert_beats(results, "Gaussian", "nuclear norm")
    assert_beats(results, "nuclear norm", "Frobenius norm")
    assert_intervals_hold(results, "nuclear norm")
    nuclear = results.loc["nuclear norm"]
    # Half of the page's gain, for matrices of half the side.
    assert decibels(nuclear.rmse, results.rmse["Frobenius norm"]) > 4.5 / 2
    assert nuclear.map_rmse < nuclear.rmse


# These two images are smaller than on their pages, so the tests ask for half of the gain in dB.
def test_deblurring(results):
    plain, trained = results["Total variation"], results["Trained prior"]
    assert plain["psnr"] - results["data"] > 3.0 / 2
    assert plain["coverage"] > 0.9
    assert trained["psnr"] > plain["psnr"]
    assert trained["sd"] < plain["sd"]
    for own in (plain, trained):
        assert own["coverage"] > 0.87
        # The standard error of a deviation that is estimated from 64² values.
        assert_within_errors(own["noise"], 0.02, 0.02 / np.sqrt(2 * 64**2))


def test_ct(results):
    for label, gain in {"Total variation": 6.4, "Trained prior": 8.0}.items():
        assert results[label]["psnr"] - results["back-projection"] > gain / 2
        assert results[label]["head"] > 0.85


def test_mri(results):
    stationary, tv = results["stationary"], results["tv"]
    assert results["zero filling"] == pytest.approx(25.1, abs=0.05)
    # The problem is the page's own. The mean of 100 draws adds their Monte Carlo error: about 1%
    # of the variance for exact draws, and several times that for Gibbs, with its wide intervals.
    assert stationary["psnr"] == pytest.approx(26.1, abs=0.2)
    assert tv["psnr"] == pytest.approx(34.5, abs=1)
    assert tv["coverage"] > stationary["coverage"] > 0.9


def test_convergence(results):
    few, many = results["by count"]
    # The exponent is nearer to 1/2 than to 1/4 or 3/4, from 100 examples to 6,400.
    assert np.log(few / many) / np.log(64) == pytest.approx(1 / 2, abs=1 / 8)
    # By the triangle inequality, the two differ by no more than the sampling error.
    np.testing.assert_allclose(results["by noise"], results["noisy projection"], atol=many)
    assert results["by noise"][0] > results["by noise"][1] > many


def test_paper_figures(results):
    assert max(results["errors of the disc"]) < 1e-11
    entropies = results[0.1]
    assert entropies["by rays"] == pytest.approx(entropies["closed form"], abs=1e-9)
    assert entropies["closed form"] == pytest.approx(2.057255419, abs=1e-9)
    assert entropies["best convex"] == pytest.approx(2.09796, abs=1e-5)
    assert entropies["is convex"] is False
    assert results["threshold"] == pytest.approx((3 - np.sqrt(5)) / 2, abs=1e-7)
    distances = results["distances"]
    for report, true, average in zip(
        distances["reports"], distances["true"], distances["true on average"], strict=True
    ):
        assert true < report.sharp < report.proposition7
        assert average < report.on_average
        assert_within_errors(report.estimate.value, true, report.estimate.stderr)
