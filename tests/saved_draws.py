"""Posteriors whose draws each released version has saved, in tests/inference/golden.

Run this file at a release to add the missing ones. Existing golden files must never change.
"""

from pathlib import Path

import numpy as np

import gibbsprior as gp

GOLDEN = Path(__file__).parent / "inference" / "golden"
A, Y = np.array([[1, 0.4, 0], [-0.3, 1, 0.5]]), np.array([[2.0, 1.0], [np.nan, 0.5]])
UNION = gp.SoftUnion([gp.Ellipsoid(np.diag(axes)) for axes in ([2, 0.4, 1], [0.3, 1, 2])])


def _posterior(body, noise=0.5, scale=None, bounds=None):
    return gp.Posterior(gp.GibbsPrior(body, 0.2, scale=scale), A, Y, noise, bounds=bounds)


POSTERIORS = {
    "exact": lambda: _posterior(gp.LpBall(3, 2)),
    "independence": lambda: _posterior(UNION),
    "gibbs": lambda: _posterior(gp.TotalVariation(3), gp.UnknownNoise(0.5), gp.RandomScale(3, 2)),
    "nuts": lambda: _posterior(gp.LpBall(3, 3), bounds=(0, None)),
    "tempering": lambda: _posterior(UNION, bounds=(-9, None)),
}

if __name__ == "__main__":
    for name, posterior in POSTERIORS.items():
        if not (path := GOLDEN / f"v1-{name}.nc").exists():
            posterior().sample(8, 2, warmup=20, sampler=name, log_likelihood=True).to_netcdf(path)
