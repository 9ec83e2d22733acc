"""The cross of priors with outliers, cameras, X-rays, baselines and forward models."""

from functools import cache
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from features.cells import BOUNDS, DATA, DIM, SCALES, SHAPE, TRUTHS, Cell
from features.checks import CHECKS
from features.reference import BACKGROUND, WEIGHT, Reference, pool
from likelihoods import camera, robust
from numpyro.infer.util import log_density
from posterior_checks import chain_mean
from scipy import special, stats
from tolerances import assert_within_errors

import gibbsprior as gp
from gibbsprior.inference.stack import Stack
from gibbsprior.inference.terms.parametric import Parametric

SHARE, FLUX, GAIN_SD = 0.05, 30, 0.2
CAMERA = (2, 10, 1.5)
NOISES = ("one_sd", "covariance", "unknown", "poisson", "robust", "camera", "transmission")
MODELS = ("linear", "baseline", "gain", "bent")
COUNTED = ("poisson", "camera")

# One for each family in turn, with the calls that it makes besides "sample".
PAIRINGS = [
    ("unknown", "baseline", ["evidence", "map", "model", "log_likelihood", "tv_bound"]),
    ("robust", "linear", ["map", "log_likelihood"]),
    ("robust", "gain", ["evidence", "model"]),
    ("one_sd", "gain", ["map", "tv_bound", "log_likelihood"]),
    ("transmission", "linear", ["log_concavity", "log_likelihood", "model"]),
    ("covariance", "bent", ["log_concavity", "log_likelihood", "map"]),
    ("camera", "linear", ["model", "log_likelihood"]),
    ("robust", "baseline", ["map", "model", "compare"]),
    ("unknown", "gain", ["extend", "compare"]),
    ("poisson", "baseline", ["tv_bound", "log_concavity"]),
    ("camera", "bent", ["map"]),
    ("transmission", "baseline", ["extend", "evidence"]),
    ("covariance", "baseline", ["log_concavity", "log_likelihood"]),
    ("poisson", "gain", ["reweight"]),
]


class Instrument(NamedTuple):
    """A cell, whose A is then given a ``model``."""

    cell: Cell
    model: str

    @staticmethod
    def of(family, noise, model, turn):
        bounds = ("positive", "box") if noise in COUNTED else tuple(BOUNDS)
        operator = ("matrix", "convolution", "sparse")[turn % 3]
        choices = SCALES[turn % 2], noise, operator, DATA[turn % 4], bounds[turn % len(bounds)]
        return Instrument(Cell(family, *choices), model)

    def __str__(self):
        return f"{self.cell}-{self.model}"


class InstrumentReference(Reference):
    """A gain or a baseline is integrated out on a grid."""

    def __init__(self, instrument):
        cell, self.model = instrument
        is_new = cell.noise in ("robust", "camera", "transmission")
        super().__init__(cell._replace(noise="many_sd") if is_new else cell)
        self.cell, matrix = cell, self.matrix
        self.curve = np.linspace(1, 0.4, len(matrix))
        self.extra = self.model if self.model in ("baseline", "gain") else None
        self.is_deflated = self.extra == "baseline" and cell.noise in NOISES[:3]
        if cell.noise == "robust":
            self.noise, self.rows = (
                gp.RobustNoise(self.sd, SHARE),
                self.rows + 3 * np.eye(1, len(matrix)),
            )
        elif cell.noise == "camera":
            self.noise, self.rows = gp.PoissonCounts(BACKGROUND, *CAMERA), 2 * self.rows + 10
        elif cell.noise == "transmission":
            self.noise, self.rows = gp.TransmissionCounts(FLUX), (FLUX * np.exp(-self.rows)).round()
        if self.model == "gain":
            law = dist.LogNormal(0.0, GAIN_SD)
            self.A = gp.Forward(lambda x, gain: gain * (matrix @ x.ravel()), gain=law)
        elif self.model == "bent":
            self.A = gp.Forward(lambda x: 6 * jnp.tanh(matrix @ x.ravel() / 5))
        self.baseline = self.curve if self.extra == "baseline" else None
        self.held = {}
        self._on_pool = cache(lambda y, is_known: self._terms(pool()[0], np.array(y), is_known))

    def posterior(self):
        y = self.rows if self.is_stack else self.rows[0]
        extras = {"bounds": self.bounds, "baseline": self.baseline}
        return gp.Posterior(self.prior, self.A, y, self.noise, **extras)

    def given(self, x, y, value, is_known):
        """The log likelihood at a value of the gain or baseline, and the mean log level."""
        mean, value, seen = x @ self.matrix.T, np.reshape(value, (-1, 1)), ~np.isnan(y)
        mean = {
            "linear": mean,
            "baseline": mean + value * self.curve,
            "gain": value * mean,
            "bent": 6 * np.tanh(mean / 5),
        }[self.model][:, seen]
        y, noise, level = y[seen], self.cell.noise, np.zeros(len(x))
        if noise == "robust":
            return robust(y, mean, self.sd[seen], SHARE), level
        if noise == "camera":
            return camera(y, mean + BACKGROUND, *CAMERA), level
        if noise in ("poisson", "transmission"):
            rate = mean + BACKGROUND if noise == "poisson" else FLUX * np.exp(-mean.clip(-50))
            terms = special.xlogy(y, rate.clip(0)) - rate.clip(0) - special.gammaln(y + 1)
            return terms.sum(axis=1), level
        covariance = self.covariance[seen][:, seen]
        if noise != "unknown" or is_known:
            return stats.multivariate_normal(y, covariance).logpdf(mean), level
        rate = (WEIGHT + (mean - y) ** 2 @ (1 / np.diag(covariance))) / 2
        level = np.log(rate) - special.digamma((WEIGHT + len(y)) / 2)
        return stats.multivariate_t(y, covariance, df=WEIGHT).logpdf(mean), level

    def terms(self, x, y, is_known=False):
        """For each node and each x: the extra unknown, the log of its term, and the log level."""
        if x is pool()[0]:
            return self._on_pool(tuple(np.where(np.isnan(y), np.inf, y)), is_known)
        return self._terms(x, y, is_known)

    def _terms(self, x, y, is_known):
        y = np.where(np.isfinite(y), y, np.nan)
        values, weights = np.zeros((1, len(x))), np.zeros(1)
        if self.extra == "gain":
            t, step = np.linspace(-5, 5, 31, retstep=True)
            values, weights = (
                values + np.exp(GAIN_SD * t)[:, None],
                stats.norm.logpdf(t) + np.log(step),
            )
        elif self.extra == "baseline":
            t, step = np.linspace(-4, 4, 65, retstep=True)
            rough = {"camera": (y - 10) / 2, "transmission": np.log(FLUX / (y + 0.5))}
            gaps = (rough.get(self.cell.noise, y) - x @ self.matrix.T) / self.curve
            values = np.median(gaps[:, ~np.isnan(y)], axis=1) + np.sinh(t)[:, None]
            weights = np.log(np.cosh(t) * step)
        logs, levels = np.stack([self.given(x, y, value, is_known) for value in values], axis=1)
        return values, logs + weights[:, None], levels

    def log_likelihood(self, x, y):
        return special.logsumexp(self.terms(x, y)[1], axis=0)

    def known_log_likelihood(self, x, y):
        if y.tobytes() in self.held:
            return self.given(x, y, self.held[y.tobytes()], True)[0]
        return special.logsumexp(self.terms(x, y, True)[1], axis=0)

    def log_level(self, x, y):
        return self.averaged(self.terms(x, y)[2], x, y)

    def averaged(self, values, x, y):
        """The mean over the extra unknown, given each x."""
        return (special.softmax(self.terms(x, y)[1].clip(-1e300), axis=0) * values).sum(axis=0)

    def extra_mean(self, function, y):
        """The posterior mean of a function of the extra unknown, and its standard error."""
        x = pool()[0]
        return self.weighted(y).expect(self.averaged(function(self.terms(x, y)[0]), x, y))


def check_sample(posterior, reference):
    result = posterior.sample(800, thin=2, log_likelihood=True)
    x = result.posterior["x"].values.reshape(4, 800, -1, DIM)
    extra = result.posterior[reference.extra].values if reference.extra else x[..., 0]
    extra = extra.reshape(x.shape[:3])
    for row, y in enumerate(reference.rows):
        expected, error = reference.weighted(y).expect(np.tanh(pool()[0] / 2 - 1))
        mean, mcse = chain_mean(np.tanh(x[:, :, row] / 2 - 1))
        assert_within_errors(mean, expected, np.hypot(mcse, error))
        if reference.extra:
            (expected, error), (mean, mcse) = (
                reference.extra_mean(np.tanh, y),
                chain_mean(np.tanh(extra[:, :, row])),
            )
            assert_within_errors(mean, expected, np.hypot(mcse, error))
    if reference.cell.noise not in ("covariance", "unknown"):
        rows = enumerate(reference.rows)
        expected = sum(reference.given(x[0, :, i], y, extra[0, :, i], True)[0] for i, y in rows)
        found = result.log_likelihood["y"].values[0].reshape(800, -1).sum(axis=1)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def check_log_likelihood(posterior, reference):
    x = reference.weighted(reference.rows[0]).points[:4096].clip(0.5, 3)
    for y in reference.rows:
        found = posterior.with_measurements(y).log_likelihood(x.reshape(-1, *SHAPE))
        np.testing.assert_allclose(found, reference.log_likelihood(x, y), atol=1e-4)


def check_map(posterior, reference):
    """As for any cell, at the value that was held, which must be near the posterior's median."""
    with mock.patch.object(Parametric, "at", autospec=True, side_effect=Parametric.at) as held:
        modes = posterior.map()
    if reference.extra and not reference.is_deflated:
        for (term, _, u), y in zip(
            (c.args for c in held.call_args_list), reference.rows, strict=True
        ):
            with jax.enable_x64(True):
                reference.held[y.tobytes()] = value = np.asarray(
                    term.named(jnp.asarray(u))[reference.extra]
                )
            assert 0.2 < reference.extra_mean(lambda values, v=value: values < v, y)[0] < 0.8
    CHECKS["map"](mock.Mock(map=lambda: modes), reference)
    reference.held.clear()


def check_model(posterior, reference):
    rng, rows = np.random.default_rng(0), len(reference.rows)
    lead, gaps = (rows,) * reference.is_stack, []
    for x, values in zip(
        rng.uniform(1.5, 2, (4, rows, DIM)), rng.uniform(0.8, 1.2, (4, rows)), strict=True
    ):
        sites = {"x": x.reshape(*lead, *SHAPE), "noise_precision": np.ones(lead)}
        sites |= {"gain": values.reshape(lead), "baseline": values.reshape(*lead, 1)}
        with jax.enable_x64(True):
            found = float(log_density(posterior.model, (), {}, sites)[0])
        rest = stats.lognorm.logpdf(values, GAIN_SD).sum() * (reference.extra == "gain")
        for one, y, value in zip(x[:, None], reference.rows, values, strict=True):
            rest += np.sum(reference.log_prior(one) + reference.given(one, y, value, True)[0])
        gaps.append(found - rest)
    assert np.ptp(gaps) < 1e-4


def check_log_concavity(posterior, reference):
    verdict, cell = posterior.log_concavity(), reference.cell
    is_simple = cell.scale == "fixed" and reference.prior.body.convexity().holds
    if reference.model in ("gain", "bent") or cell.noise in ("robust", "unknown"):
        assert not verdict.holds
    elif is_simple and (cell.noise, reference.model) != ("camera", "baseline"):
        assert verdict.holds
    if verdict.holds is False and verdict.proved and not reference.extra:
        a, b = np.reshape(verdict.witness, (2, DIM))
        x = np.stack([a, b, (a + b) / 2])
        logs = reference.log_prior(x) + reference.log_likelihood(x, reference.rows[0])
        assert logs @ [0.5, 0.5, -1] > 0


def check_extend(posterior, reference):
    """A continued run is the longer run."""
    first, whole = (posterior.sample(count, 2, thin=1, warmup=40) for count in (10, 20))
    longer = posterior.extend(first, 10)
    for name in ["x", *[reference.extra] * (reference.extra and not reference.is_deflated)]:
        np.testing.assert_allclose(longer.posterior[name], whole.posterior[name], rtol=1e-6)


def check_compare(posterior, reference):
    """The table's error is that of the posterior mean for the measurements that it simulated."""
    with mock.patch.object(Stack, "of", wraps=Stack.of) as posed:
        extras = {"bounds": reference.bounds, "baseline": reference.baseline, "modes": False}
        signals = TRUTHS.reshape(-1, *SHAPE)
        table = gp.compare({"p": reference.prior}, reference.A, signals, reference.noise, **extras)
    squares, variance = [], 0
    for truth, y in zip(TRUTHS, posed.call_args.args[3].reshape(len(TRUTHS), -1), strict=True):
        weighted = reference.weighted(y)
        mean, error = weighted.expect(weighted.points)
        squares.append((mean - truth) ** 2)
        variance += (
            error**2 + weighted.expect((weighted.points - mean) ** 2)[0] / table["ess"].item()
        ).max()
    assert_within_errors(table["rmse"].item(), np.sqrt(np.mean(squares)), np.sqrt(variance))


INSTRUMENT_CHECKS = CHECKS | {
    name.removeprefix("check_"): check
    for name, check in list(globals().items())
    if name.startswith("check_")
}
del INSTRUMENT_CHECKS["save"]
