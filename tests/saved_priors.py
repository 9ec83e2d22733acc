"""Small priors that between them use every tag of the saved format.

Run this file to add a golden file for each new one. Existing golden files must never change.
"""

import json
from functools import reduce
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import sparse, stats

import gibbsprior as gp
from gibbsprior import operators
from gibbsprior.io.schema import SCHEMA

GOLDEN = Path(__file__).parent / "io" / "golden"


def _normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def _images():
    return _normal(6, 8, 8).cumsum(axis=1).cumsum(axis=2)


def _mixture(loc):
    parts = dist.MultivariateNormal(loc, np.array([np.diag([1, 0.1]), np.diag([0.1, 1])]))
    return dist.MixtureSameFamily(dist.Categorical(np.array([0.25, 0.75])), parts)


def _new(tag, *arguments):
    return SCHEMA[tag].kind(*arguments)


def _through(*steps):
    """A prior whose gauge is the ℓ1 norm after these operators, the last of which acts first."""
    operator = reduce(lambda outer, inner: _new("operator.product", outer, inner), steps)
    return gp.GibbsPrior(_new("body.pullback", gp.LpBall(operator.shape[0], 1), operator))


def _shadow(body):
    return gp.GibbsPrior(gp.LinearImage(body, _normal(2, 4)))


def _contours():
    parts = [stats.uniform([-1, -1], [2, 3]), stats.multivariate_t([0.2, 0], df=5)]
    return gp.sources.mix([0.5, 0.5], parts)


def points_for(prior):
    """Signals around a prior's centre that are the same on every platform."""
    steps = 0.3 * np.sin(np.arange(1.0, 3 * prior.dim + 1)).reshape(3, -1)
    return prior.center + prior.space.unflatten(steps)


BUILDERS = {
    "ellipsoid": lambda: gp.fit(_normal(60, 2, 3), "ellipsoid"),
    "union": lambda: gp.fit(_normal(100, 3) ** 3, "union", components=2, scale="random"),
    "labelled": lambda: gp.fit(
        pd.DataFrame(_normal(9, 2), columns=pd.Index([400.5, 410], name="nm")), gp.LpBall(2, 1)
    ),
    "clusters": lambda: gp.GibbsMixture(
        [
            gp.GibbsPrior(gp.Ellipsoid(_normal(2, 2) ** k), k, scale=gp.RandomScale(k, 2))
            for k in (1, 3)
        ],
        [1, 2],
    ),
    "cube": lambda: gp.GibbsPrior(gp.LpBall(3, np.inf).dilate(2), 0.5),
    "assorted": lambda: gp.GibbsPrior(gp.SoftUnion([gp.LpBall(2, 1), gp.LpBall(2, 0.5)])),
    "schatten": lambda: gp.GibbsPrior(gp.SchattenBall((2, 3), 1), shape=(2, 3)),
    "dictionary": lambda: gp.GibbsPrior(gp.LinearImage(gp.LpBall(4, 1), _normal(2, 4))),
    "analysis": lambda: gp.GibbsPrior(
        gp.Preimage(gp.LpBall(3, 1), sparse.csr_array(_normal(3, 2)))
    ),
    "polytope": lambda: gp.GibbsPrior(gp.Polytope.from_vertices([[1, 0], [-1, 1], [-1, -2]])),
    "groups": lambda: gp.GibbsPrior(gp.GroupBall([[0, 2], [1]])),
    "complex": lambda: gp.GibbsPrior(gp.GroupBall([[0, 2], [1, 3]]), [1j, 2]),
    "channels": lambda: gp.total_variation_prior((3, 2), channel_axis=-1, complex=True),
    "scanners": lambda: _through(
        operators.MultiCoil(np.eye(3) > 0, _normal(2, 3, 3) + 1j),
        operators.Radon((3, 3), 3),
        operators.FanBeam((2, 2), 3, 3, source_distance=5),
    ),
    "tv": lambda: gp.GibbsPrior(gp.TotalVariation(6, weight=2)),
    "wavelet": lambda: gp.fit(_images(), "wavelet"),
    "stationary": lambda: gp.fit(_images(), "stationary"),
    "centered_mixture": lambda: gp.project(_mixture(np.zeros((2, 2)))),
    "shifted_mixture": lambda: gp.project(_mixture(np.array([[1.0, 0], [0, 1]]))),
    "hard_union": lambda: gp.GibbsPrior(
        gp.Union([gp.Ellipsoid(_normal(2, 2)), gp.Preimage(gp.LpBall(3, 1), _normal(3, 2))]),
        report=gp.Verdict(False, True, "a chord leaves the body", tuple(_normal(2, 2))),
    ),
    "isotropic_tv": lambda: gp.GibbsPrior(gp.TotalVariation((2, 2), isotropic=True)),
    "filters": lambda: gp.GibbsPrior(_new("body.filters", _normal(2, 1, 3), 4)),
    "experts": lambda: gp.GibbsPrior(
        _new(
            "body.experts",
            [_new("expert_bank", _normal(2, 3, 2, 3), _normal(3, 2), [1, 9], 2)],
            (5, 2),
            1,
        )
    ),
    "flow": lambda: gp.GibbsPrior(
        gp.HomogeneousFlow(_normal(2, 2, 2), _normal(1, 4, 1), _normal(1, 1, 4) / 2)
    ),
    "group_shadow": lambda: _shadow(gp.GroupBall([[0, 2], [1, 3]])),
    "nuclear_shadow": lambda: _shadow(gp.SchattenBall((2, 2), 1)),
    "lp_shadow": lambda: _shadow(gp.LpBall(4, 1.5)),
    "camera": lambda: _through(
        operators.Mask(np.array([[True, False], [True, True]])),
        operators.Downsampling(2, (4, 4)),
        operators.Convolution(_normal(3, 3), (4, 4), "reflect"),
    ),
    "fourier": lambda: _through(operators.SubsampledFourier(np.array([True, True, False, True]))),
    "beams": lambda: _through(operators.ParallelBeam((3, 3), 2)),
    "matrices": lambda: _through(
        _new("operator.shaped_matrix", _normal(3, 4), (4,), (3,)),
        _new("operator.packed", sparse.csr_array(_normal(4, 4)), (4,), (4,)),
        _new("operator.wavelet_synthesis", operators.Wavelet(4, "haar")),
        _new("operator.running_sum", gp.TotalVariation(4).operator),
        operators.as_operator(_normal(4, 2)),
    ),
    "contours": lambda: gp.project(_contours()),
    "concentric": lambda: gp.project(
        gp.sources.mix([0.5, 0.5], [stats.laplace([0, 0]), stats.norm([1, 0])]), center=None
    ),
    "numpyro": lambda: gp.project(dist.LogNormal(np.zeros(1), 0.5)),
    # The archive of this golden file was compressed afterwards. Its members are as written.
    "tabulated": lambda: gp.project(stats.gamma(3)),
}


def fingerprint(prior):
    """Log densities at fixed points; the gauges, where the volume is only estimated."""
    is_exact = isinstance(prior, gp.GibbsMixture) or prior.body.closed_log_volume() is not None
    return (prior.log_density if is_exact else prior.gauges)(points_for(prior)).tolist()


if __name__ == "__main__":
    for name, build in BUILDERS.items():
        if not (path := GOLDEN / f"v1-{name}.npz").exists():
            gp.save(prior := build(), path)
            path.with_suffix(".json").write_text(json.dumps(fingerprint(prior)) + "\n")
