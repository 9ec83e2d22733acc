"""Default runs go on until they pass, say how far off they are, and survive Ctrl-C."""

import signal
import warnings

import numpy as np
import pytest
from scipy import signal as filters
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.inference import run as runs
from gibbsprior.inference.diagnostics import diagnose
from gibbsprior.inference.patience import MOST_STEPS
from gibbsprior.inference.routes.route import Route
from gibbsprior.inference.routes.table import ROUTES

pytestmark = [pytest.mark.arviz, pytest.mark.filterwarnings("ignore::gibbsprior.MisfitWarning")]


class Autoregression:
    """Chains of known mixing for the standard normal, or held ``apart`` in different modes."""

    steps = 0

    def __init__(self, start, rows, memory, apart):
        self.rng, self.memory = start.rng, memory
        self.state = start.state or {"z": self.rng.normal(size=(start.chains, rows, 3))}
        self.offsets = apart * np.arange(start.chains)[:, None, None, None]

    def advance(self, count, thin):
        Autoregression.steps += count * thin
        z, memory = self.state["z"], self.memory**thin
        noise = np.sqrt(1 - memory**2) * self.rng.normal(size=(len(z), count, *z.shape[1:]))
        z = filters.lfilter([1], [1, -memory], noise, 1, memory * z[:, None])[0]
        self.state = {"z": z[:, -1].copy()}
        return {"x": z + self.offsets, "gauge": abs(z[..., 0]), "misfit": 0 * z[..., 0]}


@pytest.fixture
def slow_sampler(monkeypatch):
    def install(memory, apart=0):
        def chains(target, y, start):
            return Autoregression(start, len(y), memory, apart)

        monkeypatch.setitem(ROUTES, "exact", Route("exact", "", bool, None, None, chains, None, 50))
        Autoregression.steps = 0
        return gp.Posterior(gp.GibbsPrior(gp.LpBall(3, 2)), 1.0, np.zeros(3), 1.0)

    return install


@pytest.mark.filterwarnings("error::gibbsprior.SamplingWarning")
def test_a_run_goes_on_until_it_passes_and_returns_the_draws_asked_for(slow_sampler):
    posterior = slow_sampler(0.93)
    result = posterior.sample()
    assert result.posterior["x"].shape == (4, 1000, 3)
    assert result.attrs["thin"] > 1
    assert not result.diagnostics["unmixed"].any()
    assert posterior.summarize(1000).draws == 1000
    summary = posterior.summarize()
    assert summary.draws > 1000
    assert_within_errors(summary.mean, 0, summary.mcse)
    with pytest.warns(gp.SamplingWarning, match=r"usable.*extend\(result, \d+\)"):
        assert posterior.summarize(1000, thin=1).unmixed.any()


def test_a_summary_stops_as_soon_as_it_passes(slow_sampler):
    assert slow_sampler(0.0).summarize().draws == 250


@pytest.mark.parametrize("call", ["sample", "summarize"])
def test_work_is_capped_and_a_stall_is_named(call, slow_sampler):
    with pytest.warns(gp.SamplingWarning, match="Do not rely.*different modes") as caught:
        getattr(slow_sampler(0.5, apart=5), call)()
    assert sum(warning.category is gp.SamplingWarning for warning in caught) == 1
    assert Autoregression.steps < 6000
    with pytest.warns(gp.SamplingWarning):
        getattr(slow_sampler(0.997), call)()
    assert Autoregression.steps <= 50 + MOST_STEPS * 1000


def test_many_well_mixed_coordinates_pass(rng):
    draws = filters.lfilter([1], [1, -0.6], rng.normal(size=(4, 650, 5000)), 1)[:, 50:]
    diagnosis = diagnose({"x": draws}, 0)
    assert diagnosis.rhat > 1.01
    assert diagnosis.shortfall < 1


def test_a_few_stuck_entries_are_named_but_do_not_prolong_a_run(rng):
    draws = rng.normal(size=(4, 300, 5000))
    draws[0, :, :5] += 9
    with pytest.warns(gp.SamplingWarning, match="usable: 5 of 5,000"):
        (diagnosis := diagnose({"x": draws}, 0)).warn()
    assert diagnosis.shortfall < 1
    assert diagnose({"x": draws, "noise": draws[..., 0]}, 0).shortfall > 1
    draws[0, :, 5] += 9
    assert diagnose({"x": draws}, 0).shortfall > 1


def press_ctrl_c(monkeypatch, piece):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    completed, calls = runs._completed, []

    def pressing(*arguments):
        calls.append(None)
        if len(calls) == piece:
            signal.raise_signal(signal.SIGINT)
        return completed(*arguments)

    monkeypatch.setattr(runs, "_completed", pressing)


@pytest.mark.parametrize("call", ["sample", "summarize"])
def test_an_interrupted_run_resumes_as_if_it_never_stopped(call, monkeypatch):
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(3, 1)), np.eye(2, 3), [[2, 1], [0, 1]], 0.5)
    whole = getattr(posterior, call)(1000, thin=1)
    press_ctrl_c(monkeypatch, 2)
    with pytest.warns(gp.SamplingWarning, match="Interrupted after 500 draws"):
        part = getattr(posterior, call)(10**5, thin=1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    resumed = posterior.extend(part, 500)
    if call == "sample":
        np.testing.assert_array_equal(resumed.posterior["x"], whole.posterior["x"])
    else:
        np.testing.assert_allclose(resumed.mean, whole.mean, atol=1e-9)


@pytest.mark.parametrize("call", ["sample", "summarize"])
def test_an_interrupted_stack_keeps_its_finished_rows(call, monkeypatch, rng):
    posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(2, 2)), 1.0, rng.normal(size=(600, 2)), 1.0)

    def means():
        result = getattr(posterior, call)(20)
        return result.mean if call == "summarize" else result.posterior["x"].values.mean((0, 1))

    whole = means()
    press_ctrl_c(monkeypatch, 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        part = means()
    assert [str(w.message)[:30] for w in caught] == ["Interrupted after 400 of 600 m"]
    np.testing.assert_array_equal(part[:400], whole[:400])
    assert np.isnan(part[400:]).all()
