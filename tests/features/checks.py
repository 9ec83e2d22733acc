"""What each call must answer. Each statistical assertion has a false-alarm rate of 1e-4."""

from unittest import mock

import jax
import numpy as np
import pytest
from features.cells import DIM, LEVEL, SHAPE, TRUE_PRIOR, TRUTHS
from features.reference import pool, prior_on_pool
from numpyro.infer.util import log_density, potential_energy
from posterior_checks import chain_mean
from tolerances import assert_within_errors, z_limit

import gibbsprior as gp
from gibbsprior.inference.stack import Stack

DRAWS = 400
# The run that sets the mode's weight has 400 draws or more, and forgets its state in 8 or fewer.
WEIGHT_ESS = 50


def _features(x):
    # Bounded functions have errors that can be estimated under any tails.
    offsets = np.tanh((x - LEVEL) / 1.5)
    return np.concatenate([offsets, offsets**2, offsets * np.roll(offsets, 1, -1)], axis=-1)


def check_log_likelihood(posterior, reference):
    x = pool()[0][:256]
    for y in reference.rows:
        found = posterior.with_measurements(y).log_likelihood(x.reshape(-1, *SHAPE))
        np.testing.assert_allclose(found, reference.log_likelihood(x, y), atol=1e-9)


def check_sample(posterior, reference):
    x = posterior.draws(DRAWS).reshape(4, DRAWS, -1, DIM)
    assert (reference.log_box(x) == 0).all()
    for row, y in enumerate(reference.rows):
        expected, error = reference.weighted(y).expect(_features(pool()[0]))
        mean, mcse = chain_mean(_features(x[:, :, row]))
        assert_within_errors(mean, expected, np.hypot(mcse, error))


def check_map(posterior, reference):
    """No point has a lower w·gauge − log likelihood, with w = E[1/scale]·exp(E[log level]).

    If the mode is exact for an estimate ŵ, a point x can beat it by at most
    |ŵ − w|·|gauge(x) − gauge(mode)|. That is zero at a fixed scale under known noise.
    """
    modes, rng = posterior.map().reshape(-1, DIM), np.random.default_rng(0)
    assert (reference.log_box(modes) == 0).all()
    points = pool()[0]
    inverse_scales = reference.inverse_scale(points)
    for mode, y in zip(modes, reference.rows, strict=True):
        truth = reference.weighted(y)
        factors = np.c_[inverse_scales, reference.log_level(points, y)]
        means = truth.expect(factors)[0]
        weight = means[0] * np.exp(means[1])
        # To first order, the ratio's relative error is that of the mean of these.
        terms = (factors - means) @ [1 / means[0], 1]
        variance = truth.expect(terms**2)[0] / WEIGHT_ESS + truth.expect(terms)[1] ** 2
        weight_error = z_limit() * weight * np.sqrt(variance)

        nearby = mode + np.geomspace(1e-3, 1, 3072)[:, None] * rng.standard_normal((3072, DIM))
        x = np.vstack([mode, nearby, points[rng.choice(len(points), 1023, p=truth.weights)]])
        x = x.clip(reference.lower, reference.upper)
        gauges = reference.gauges(x)
        values = weight * gauges - reference.known_log_likelihood(x, y)
        assert (values[0] - values - weight_error * abs(gauges - gauges[0])).max() < 1e-3


def check_evidence(posterior, reference):
    evidence, inside = posterior.log_evidence(), reference.weighted()
    assert np.max(evidence.stderr) < 0.2
    rows = zip(reference.rows, *np.atleast_1d(evidence.value, evidence.stderr), strict=True)
    for y, value, stderr in rows:
        truth = reference.weighted(y)
        expected, errors = truth.log_mass, [stderr, truth.log_mass_error]
        if reference.bounds:
            expected, errors = expected - inside.log_mass, [*errors, inside.log_mass_error]
        assert_within_errors(value, expected, np.linalg.norm(errors))


def check_log_concavity(posterior, reference):
    def dips(a, b):
        x = np.vstack([a, b, (a + b) / 2])
        logs = reference.log_prior(x) + reference.log_likelihood(x, reference.rows[0])
        logs = (logs + reference.log_box(x)).reshape(3, -1)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((logs[0] + logs[1]) / 2 - logs[2], nan=-np.inf)

    verdict = posterior.log_concavity()
    is_simple = reference.cell.scale == "fixed" and reference.cell.noise != "unknown"
    if is_simple and reference.prior.body.convexity().holds:
        assert verdict.holds
    if verdict.holds:
        pairs = pool()[0][:2048].clip(reference.lower, reference.upper).reshape(2, -1, DIM)
        assert dips(*pairs).max() < 1e-6
    elif verdict.holds is False:
        assert dips(*np.reshape(verdict.witness, (2, 1, DIM))) > 0


def check_model(posterior, reference):
    """The density is right up to a constant, and NumPyro can move freely inside the bounds."""
    rows = len(reference.rows)
    lead = (rows,) * reference.is_stack
    extra = {"noise_precision": np.ones(lead)} if reference.cell.noise == "unknown" else {}

    def densities(x, u):
        free = {name: 0 * value for name, value in extra.items()} | {"x": u}
        return (
            log_density(posterior.model, (), {}, extra | {"x": x})[0],
            potential_energy(posterior.model, (), {}, free),
        )

    truth = reference.weighted(reference.rows[0])
    x = truth.points[np.random.default_rng(0).choice(len(truth.points), (4, rows), p=truth.weights)]
    expected = sum(
        reference.log_prior(x[:, row]) + reference.known_log_likelihood(x[:, row], y)
        for row, y in enumerate(reference.rows)
    )
    with jax.enable_x64(True):
        signals = x.reshape(4, *lead, *SHAPE)
        joint, potential = np.array(jax.jit(jax.vmap(densities))(signals, signals - LEVEL))
    assert np.ptp((joint - expected)[np.isfinite(expected)]) < 1e-6
    assert np.isfinite(potential).all()


def check_tv_bound(posterior, reference):
    reports = reference.per_row(posterior.tv_bound(TRUE_PRIOR, draws=DRAWS, level=1 - 1e-4))
    log_true = TRUE_PRIOR.logpdf(pool()[0])
    for report, y in zip(reports, reference.rows, strict=True):
        gibbs, true = reference.weighted(y), reference.weighted(y, log_true)
        ratios = true.weights / np.maximum(gibbs.weights, 1e-300)
        distance, error = gibbs.expect(np.maximum(1 - ratios, 0))
        error = np.hypot(error, gibbs.expect(ratios)[1])
        assert distance - z_limit() * error < report.bound <= 1
        if report.is_estimate_reliable:
            error = np.hypot(error, report.estimate.stderr)
            assert_within_errors(report.estimate.value, distance, error)
        if np.isfinite(report.log_z_gibbs.value):
            log_ratio = report.log_z_true - report.log_z_gibbs
            error = np.linalg.norm([log_ratio.stderr, gibbs.log_mass_error, true.log_mass_error])
            assert_within_errors(log_ratio.value, true.log_mass - gibbs.log_mass, error)


def check_reweight(posterior, reference):
    results = reference.per_row(posterior.reweight(TRUE_PRIOR, draws=DRAWS))
    for result, y in zip(results, reference.rows, strict=True):
        expected, error = reference.weighted(y, TRUE_PRIOR.logpdf(pool()[0])).expect(pool()[0])
        weights = np.exp(result.log_weights)[..., None] * result.log_weights.size
        mcse = chain_mean(weights * (result.draws - result.mean()).reshape(4, -1, DIM))[1]
        assert result.ess > 50
        assert_within_errors(result.mean().ravel(), expected, np.hypot(error, mcse))


def check_compare(posterior, reference, rival=None):
    with mock.patch.object(Stack, "of", wraps=Stack.of) as posed:
        table = gp.compare(
            {"prior": rival or reference.prior},
            reference.A,
            TRUTHS.reshape(-1, *SHAPE),
            reference.noise,
            bounds=reference.bounds,
            draws=DRAWS,
            modes=False,
        )
    row, points = table.loc["prior"], pool()[0]
    log_density = rival.logpdf if rival else reference.log_prior
    assert row["log_likelihood"] == pytest.approx(log_density(TRUTHS).mean())
    rng, scores, variances = np.random.default_rng(0), [], []
    for truth, y in zip(TRUTHS, posed.call_args.args[3].reshape(len(TRUTHS), -1), strict=True):
        weighted = reference.weighted(y, rival and log_density(points))
        others = points[rng.choice(len(points), len(points), p=weighted.weights)]
        terms = (abs(points - truth) - abs(points - others) / 2).mean(axis=1)
        score, error = weighted.expect(terms)
        scores.append(score)
        variances.append(error**2 + weighted.expect((terms - score) ** 2)[0] / row["ess"])
    # Each draw enters the score twice, which can double its variance.
    assert_within_errors(row["crps"], np.mean(scores), np.sqrt(2 * sum(variances)) / len(TRUTHS))


def check_save(posterior, reference):
    gp.save(reference.prior, "prior.npz")
    loaded, x = gp.load("prior.npz"), pool()[0][:4096].reshape(-1, *SHAPE)
    np.testing.assert_allclose(loaded.log_density(x), prior_on_pool(*reference.cell[:2])[:4096])
    y = reference.rows[0]
    again = gp.Posterior(loaded, reference.A, y, reference.noise, bounds=reference.bounds)
    assert again.choose_sampler() == posterior.with_measurements(y).choose_sampler()


CHECKS = {
    name.removeprefix("check_"): check
    for name, check in list(globals().items())
    if name.startswith("check_")
}
