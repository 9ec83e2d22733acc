"""Every prior with every feature: a right answer, or a refusal that is written down here.

With the slow cells it makes about 200 statistical assertions, so new seeds would fail it wrongly
about one time in fifty. CROSS=first:last runs every call in that slice of the full cross instead.
"""

import os
import re
from contextlib import nullcontext

import numpy as np
import pytest
from features import cells
from features.checks import CHECKS
from features.reference import Reference, Weighted, prior_on_pool
from tolerances import assert_within_errors

import gibbsprior as gp

# The runs are short, and the checks allow for their effective size.
pytestmark = pytest.mark.filterwarnings("ignore::gibbsprior.SamplingWarning")


def plans():
    """For each test, its cells with the calls to make in each."""
    if chosen := os.environ.get("CROSS"):
        part = slice(*(int(end) if end else None for end in chosen.split(":")))
        return {str(cell): [(cell, [*CHECKS])] for cell in cells.every_cell()[part]}
    # Compilation takes seconds for a sampler and one for the evidence, so not every cell has them.
    cheap = ["log_likelihood"]
    calls = [[*CHECKS], [*cheap, "evidence"], cheap, [*cheap, "log_concavity"], cheap]
    return {own[0].family: list(zip(own, calls, strict=True)) for own in cells.covering_cells()}


PLANS = plans()
QUICK = ("ellipsoid",)


def refusal(cell, call):
    """What this call does in this cell: it works, or is refused in these words."""
    is_large = cell.route == "large"
    samples = call in ("sample", "tv_bound", "reweight", "compare", "save") or (
        call == "map" and (cell.scale == "random" or cell.noise == "unknown")
    )
    is_concave = is_large and cells.prior_of(*cell[:2]).body.convexity().holds is False
    is_diagonal = (
        cell.family == "stationary"
        and cell.operator in ("number", "convolution", "fourier", "wavelet")
        and (cell.noise, cell.bounds) == ("one_sd", "free")
        and cell.data in ("whole", "stack")
    )
    applies = {
        "Poisson counts need a real A": cell.noise == "poisson"
        and cell.operator in ("fourier", "complex", "coils"),
        "Poisson rates cannot be negative": cell.noise == "poisson" and cell.bounds == "free",
        "cannot be saved": call == "save" and cell.family == "custom",
        "tempering needs": is_concave and samples,
        "Annealing the evidence is limited": is_large and call == "evidence" and not is_diagonal,
    }
    words = next((words for words in applies if applies[words]), None)
    return (
        pytest.raises((ValueError, TypeError), match=re.escape(words)) if words else nullcontext()
    )


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in PLANS]
)
def test_each_call_is_right_or_refused(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for cell, calls in PLANS[name]:
        if cell.route == "large":
            monkeypatch.setattr(
                "gibbsprior.inference.terms.data.DataTerm.fits_densely", lambda *_: False
            )
        reference, posterior = Reference(cell), None
        whole = Weighted(prior_on_pool(*cell[:2]))
        error = np.hypot(whole.log_mass_error, reference.prior.log_normalizer().stderr)
        assert_within_errors(whole.log_mass, 0, error)
        for call in calls:
            print(cell, call)  # Pytest shows this on a failure.
            with refusal(cell, call):
                posterior = posterior or reference.posterior()
                CHECKS[call](posterior, reference)


@pytest.mark.parametrize(
    ("noise", "operator", "bounds"),
    [("covariance", "complex", "free"), ("unknown", "mask", "some_free")],
)
def test_a_rival_in_a_comparison_has_its_own_posterior(noise, operator, bounds):
    cell = cells.Cell("ellipsoid", "fixed", noise, operator, "stack", bounds)
    CHECKS["compare"](None, Reference(cell), cells.TRUE_PRIOR)


@pytest.mark.parametrize("family", ["ellipsoid", "union"])
@pytest.mark.parametrize(("scale", "factor"), [("fixed", 1.03), ("random", 1.3)])
def test_the_check_of_the_mode_tells_a_wrong_weight_from_the_right_one(family, scale, factor):
    reference = Reference(cells.Cell(family, scale, "one_sd", "number", "stack", "free"))
    CHECKS["map"](reference.posterior(), reference)
    wrong = gp.Posterior(reference.prior, reference.A, reference.rows, factor * reference.noise)
    with pytest.raises(AssertionError):
        CHECKS["map"](wrong, reference)


@pytest.mark.slow
def test_the_evidence_where_bounds_hold_little_of_a_long_thin_prior():
    reference = Reference(cells.Cell("tv", "random", "many_sd", "mask", "missing", "partial"))
    CHECKS["evidence"](reference.posterior(), reference)


def test_the_default_cells_cover_every_family_and_feature():
    with pytest.raises(ValueError, match="family must be one of") as unknown:
        gp.fit(cells.examples(), "?")
    named = set(re.findall(r"'(\w+)'", str(unknown.value)))
    # "experts" learns from long signals, which have no reference by quadrature.
    assert named ^ set(cells.FAMILIES) == {"auto", "experts", "projected", "custom"}
    families = list(cells.covering_cells())
    axes = {
        "scale": cells.SCALES,
        "noise": cells.NOISES,
        "data": cells.DATA,
        "bounds": cells.BOUNDS,
    }
    # Each family has every feature, and so do the cells with every call between them.
    for group in [*families, [own[0] for own in families]]:
        for axis, choices in axes.items():
            assert {getattr(cell, axis) for cell in group} == set(choices)
    assert {cell.operator for own in families for cell in own} >= set(cells.OPERATORS) - {"wavelet"}
