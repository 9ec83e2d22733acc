"""Independent checks of a posterior sampler: quadrature, calibration, and an exact identity."""

import numpy as np
from scipy import stats
from tolerances import FALSE_ALARM, assert_within_errors

from gibbsprior.gauges.rounding import gauges_and_gradients
from gibbsprior.inference import arviz_compat


def chain_mean(values):
    """The mean of each column of a (chain, draw, ...) array, and its Monte Carlo error."""
    columns = np.moveaxis(np.asarray(values, float).reshape(*values.shape[:2], -1), 2, 0)
    errors = [c.std() / np.sqrt(min(arviz_compat.ess(c, "mean"), c.size)) for c in columns]
    return columns.mean(axis=(1, 2)), np.array(errors)


def assert_chain_mean(values, expected):
    mean, error = chain_mean(values)
    assert_within_errors(mean, np.ravel(expected), error)


def assert_chains_agree(first, second):
    """Two runs have the same means and the same mean absolute deviations."""
    middle = first.mean(axis=(0, 1))
    (a, a_error), (b, b_error) = (
        chain_mean(np.concatenate([x, abs(x - middle)], axis=-1)) for x in (first, second)
    )
    assert_within_errors(a, b, np.hypot(a_error, b_error))


class Plane:
    """The midpoint rule for a prior times a likelihood on a box in the plane."""

    def __init__(self, prior, log_likelihood, box, cells=700):
        edges = [np.linspace(low, high, cells + 1) for low, high in box]
        middles = [(edge[1:] + edge[:-1]) / 2 for edge in edges]
        self.points = np.stack(np.meshgrid(*middles), axis=-1).reshape(-1, 2)
        self.log_density = prior.log_density(self.points) + log_likelihood(self.points)
        mass = np.exp(self.log_density) * np.prod([edge[1] - edge[0] for edge in edges])
        self.log_mass, self.weights = np.log(mass.sum()), mass / mass.sum()

    def expect(self, function):
        return self.weights @ function(self.points)

    def assert_matches(self, draws):
        def features(x):
            return np.concatenate([x, np.tanh(x - self.weights @ self.points) ** 2], axis=-1)

        assert_chain_mean(features(draws), self.expect(features))


def assert_calibrated(truths, draws):
    """The ranks of truths (stack, k) among near-independent draws (draw, stack, k) are uniform."""
    bins = 5
    assert (len(draws) + 1) % bins == 0
    ranks = (draws < truths).sum(axis=0) * bins // (len(draws) + 1)
    p_values = [stats.chisquare(np.bincount(r, minlength=bins)).pvalue for r in ranks.T]
    assert min(p_values) > FALSE_ALARM / len(p_values)


def assert_virial(prior, A, y, noise, draws):
    """E[(x − m)·∇U(x)] = d, which holds for the exact posterior exp(−U) and any fixed m."""
    dim = prior.body.dim
    x = draws.reshape(*draws.shape[:2], dim)
    gauges, gradients = gauges_and_gradients(prior.body, x - prior.center.ravel())
    slopes = prior.scale.slope(gauges, dim)[..., None] * gradients + (x @ A.T - y) @ A / noise**2
    # One chain fixes m, so that m is independent of the draws that are averaged.
    assert_chain_mean(((x - x[0].mean(axis=0)) * slopes).sum(axis=-1)[1:], dim)
