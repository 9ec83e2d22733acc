"""A cell's posterior by plain importance sampling, with its likelihood written out."""

from functools import cache

import numpy as np
from features.cells import BOUNDS, DIM, LEVEL, OPERATORS, SHAPE, TRUTHS, prior_of
from scipy import special, stats

import gibbsprior as gp

COUNT = 2**16
SD, WEIGHT, BACKGROUND = 0.7, 6, 0.2


@cache
def pool():
    """Heavy-tailed points, and their log density. Some reach far along the constant signals,
    to which total variation and filters are nearly blind."""
    shares = {0: 12 / 16, 10: 1 / 16, 100: 1 / 16, 1000: 2 / 16}
    parts = [
        stats.multivariate_t(np.full(DIM, LEVEL), 0.8 * np.eye(DIM) + stretch**2, df=3, seed=seed)
        for seed, stretch in enumerate(shares)
    ]
    weights = np.array([*shares.values()])
    points = np.vstack([part.rvs(int(COUNT * w)) for part, w in zip(parts, weights, strict=True)])
    return points, special.logsumexp([part.logpdf(points) for part in parts], 0, weights[:, None])


@cache
def prior_on_pool(family, scale):
    return prior_of(family, scale).log_density(pool()[0].reshape(-1, *SHAPE))


class Weighted:
    """The pool, weighted to an unnormalised log density."""

    def __init__(self, log_density):
        self.points, logs = pool()[0], log_density - pool()[1]
        self.weights = special.softmax(logs)
        self.log_mass = special.logsumexp(logs) - np.log(COUNT)
        self.log_mass_error = np.sqrt(self.weights @ self.weights - 1 / COUNT)

    def expect(self, values):
        """The mean of values at the points, and its standard error."""
        mean = self.weights @ values
        return mean, np.sqrt(self.weights**2 @ (values - mean) ** 2)


class Reference:
    """The arguments of ``Posterior`` for a cell, and the same problem in plain NumPy."""

    def __init__(self, cell):
        self.cell, self.prior = cell, prior_of(cell.family, cell.scale)
        self.A, self.bounds = OPERATORS[cell.operator](), BOUNDS[cell.bounds]
        self.matrix = gp.operators.as_operator(self.A, SHAPE)(np.eye(DIM)).reshape(DIM, -1).T
        count = len(self.matrix)
        self.sd = SD * (np.ones(count) if cell.noise == "one_sd" else np.linspace(0.8, 1.3, count))
        correlation = 0.5 ** abs(np.subtract.outer(range(count), range(count)))
        self.covariance = np.outer(self.sd, self.sd)
        self.covariance *= correlation if cell.noise == "covariance" else np.eye(count)
        self.noise = {
            "one_sd": SD,
            "many_sd": self.sd,
            "covariance": gp.GaussianNoise(covariance=self.covariance),
            "unknown": gp.UnknownNoise(self.sd, WEIGHT),
            "poisson": gp.PoissonCounts(BACKGROUND),
        }[cell.noise]
        self.is_stack = cell.data in ("stack", "ragged")
        rows = TRUTHS[: 1 + self.is_stack] @ self.matrix.T + 0.4 * np.cos(np.arange(count))
        self.rows = abs(rows).round() if cell.noise == "poisson" else rows
        if cell.data in ("missing", "ragged"):
            self.rows[-1, -1] = np.nan
        lower, upper = self.bounds or (None, None)
        self.lower = np.ravel(-np.inf if lower is None else lower)
        self.upper = np.ravel(np.inf if upper is None else upper)

    def posterior(self):
        y = self.rows if self.is_stack else self.rows[0]
        return gp.Posterior(self.prior, self.A, y, self.noise, bounds=self.bounds)

    def per_row(self, result):
        """A result with a leading axis for the rows, whether or not y is a stack."""
        return result if self.is_stack else [result]

    def log_prior(self, x):
        return self.prior.log_density(x.reshape(-1, *SHAPE))

    def gauges(self, x):
        return self.prior.gauges(x.reshape(-1, *SHAPE))

    def log_box(self, x):
        return np.where(((x >= self.lower) & (x <= self.upper)).all(axis=-1), 0, -np.inf)

    def residuals(self, x, y):
        """The real residuals of the measurements that are present, and their covariance."""
        seen = ~np.isnan(y)
        residuals, covariance = (x @ self.matrix.T - y)[:, seen], self.covariance[seen][:, seen]
        if np.iscomplexobj(self.matrix):
            return np.hstack([residuals.real, residuals.imag]), np.kron(np.eye(2), covariance)
        return residuals, covariance

    def known_log_likelihood(self, x, y):
        """With an unknown noise level held at its guess."""
        if self.cell.noise != "poisson":
            residuals, covariance = self.residuals(x, y)
            return stats.multivariate_normal(cov=covariance).logpdf(residuals)
        rates = (x @ self.matrix.T + BACKGROUND)[:, ~np.isnan(y)]
        terms = stats.poisson.logpmf(y[~np.isnan(y)], rates.clip(0))
        return np.where(rates < -1e-5, -np.inf, terms).sum(axis=1)

    def log_likelihood(self, x, y):
        if self.cell.noise != "unknown":
            return self.known_log_likelihood(x, y)
        residuals, covariance = self.residuals(x, y)
        return stats.multivariate_t(shape=covariance, df=WEIGHT).logpdf(residuals)

    def inverse_scale(self, x):
        """The mean of 1/scale given x, which is Gamma(a + d, rate b + gauge)."""
        if self.cell.scale == "fixed":
            return np.ones(len(x))
        return (self.prior.scale.a + DIM) / (self.prior.scale.b + self.gauges(x))

    def log_level(self, x, y):
        """The mean logarithm of the factor on the noise's variance, given x."""
        if self.cell.noise != "unknown":
            return np.zeros(len(x))
        residuals, covariance = self.residuals(x, y)
        rate = (WEIGHT + residuals**2 @ (1 / np.diag(covariance))) / 2
        return np.log(rate) - special.digamma((WEIGHT + len(covariance)) / 2)

    def weighted(self, y=None, log_prior=None):
        """The truncated prior, times the likelihood of y if there is one."""
        x = pool()[0]
        log_prior = prior_on_pool(*self.cell[:2]) if log_prior is None else log_prior
        log_likelihood = 0 if y is None else self.log_likelihood(x, y)
        return Weighted(log_prior + self.log_box(x) + log_likelihood)
