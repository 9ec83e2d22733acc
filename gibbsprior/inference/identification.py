"""Refuses a model in which nothing holds some unknown."""

import numpy as np

from gibbsprior.inference.baseline import Deflation
from gibbsprior.inference.target import Target

_FREE_LEVEL = 1e-4
"""A level is free if its gauge is below this share of that of one entry of its height."""


def require_known_level(target: Target) -> None:
    """Refuse a baseline that can mimic a level which neither the prior nor the bounds hold."""
    baseline, flat = target.data.baseline, np.ones(target.dim)
    if baseline is None or np.isfinite(np.subtract(*target.box.about(target.center))).any():
        return
    noise, spike = np.random.default_rng(0).standard_normal(target.dim), np.eye(1, target.dim)[0]
    if (
        not target.prior.expects_smoothness
        or np.divide(*target.prior.gauge_rows(np.stack([flat, spike]))) > _FREE_LEVEL
    ):
        return
    seen, usual = Deflation(baseline.basis).apply_rows(
        target.data.forward.apply_rows(np.stack([flat, noise]))
    )
    if np.linalg.norm(seen) < 1e-8 * np.linalg.norm(usual):
        raise ValueError(
            "This prior leaves the signal's level free, so nothing tells it from a constant "
            "baseline. Leave the constant out of the baseline, and the signal takes it up; or "
            "give both bounds, or a prior fitted to examples."
        )
