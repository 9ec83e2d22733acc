"""Whether a posterior is log-concave."""

import numpy as np

from gibbsprior.core.verdict import Verdict
from gibbsprior.inference.ellipsoids import dense_forward, has_stand_in
from gibbsprior.inference.problem import Problem
from gibbsprior.inference.starts import rough_solution

_CLAIM = "log-concave"


def log_concavity(problem: Problem, y: np.ndarray, shape: tuple[int, ...]) -> Verdict:
    """The verdict for one standardised measurement y, with a witness shaped like the signal."""
    body = problem.body.convexity()
    causes = [
        cause
        for cause, applies in [
            (f"the prior's body is not convex ({body.reason})", body.holds is False),
            ("the prior has a random scale", problem.scale.is_random),
            ("the noise level is unknown", problem.level.is_random and problem.observed.any()),
        ]
        if applies
    ]
    if not causes and body.holds is None:
        reason = f"it is exactly when the prior's body is convex, and {body.reason}"
        return Verdict(None, False, reason, claim=_CLAIM)
    if not causes:
        reason = f"the prior's body is convex ({body.reason}), and so is the likelihood's misfit"
        return Verdict(True, body.proved, reason + _modulus(problem), claim=_CLAIM)
    pairs = problem.box.clip(problem.center + _candidate_pairs(problem, y, body))
    points = np.concatenate([pairs, pairs.mean(axis=1, keepdims=True)], axis=1)
    energies = problem.scale.energy(problem.body.gauge_rows(points - problem.center), problem.dim)
    if problem.likelihood.is_gaussian and not problem.level.is_random:
        # A quadratic's dip has a closed form, which a large misfit cannot drown in rounding.
        excess = -(problem.forward.apply_rows(pairs[:, 0] - pairs[:, 1]) ** 2).sum(axis=1) / 8
    else:
        excess = np.zeros(len(pairs))
        energies += problem.level.energy(problem.misfit_rows(points, y), problem.half_count)
    # The second term is the rounding of the points themselves.
    rounding = 1e-12 * abs(energies).max(axis=1) + 1e-14 * _energy_of_center(problem)
    with np.errstate(invalid="ignore"):
        excess += energies @ [-0.5, -0.5, 1] - rounding
    best = np.argmax(np.where(np.isfinite(excess), excess, -np.inf))
    a, b = pairs[best].reshape(2, *shape)
    cause = " and ".join(causes)
    if 0 < excess[best] < np.inf:
        reason = f"{cause}; midway between the witnesses, the log density dips below its chord"
        return Verdict(False, True, reason, (a, b), _CLAIM)
    if body.holds is False and problem.is_gaussian:
        reason = f"{cause}, and near its centre the prior outweighs any Gaussian likelihood"
        return Verdict(False, body.proved, reason, (a, b), _CLAIM)
    reason = f"{cause}, which voids the proof, but a search found no witness against it"
    return Verdict(None, False, reason, claim=_CLAIM)


def _energy_of_center(problem: Problem) -> float:
    return problem.body.gauge_rows(problem.center) * problem.scale.slope(0.0, problem.dim)


def _modulus(problem: Problem) -> str:
    if not (problem.likelihood.is_gaussian and has_stand_in(problem)):
        return ""
    gains = np.linalg.svd(dense_forward(problem), compute_uv=False)
    if len(gains) < problem.dim or gains[-1] <= 1e-12 * gains[0]:
        return ""
    return f"; its modulus of strong log-concavity is at least {gains[-1] ** 2:.3g}"


def _candidate_pairs(problem: Problem, y: np.ndarray, body: Verdict) -> np.ndarray:
    """Pairs around the centre, at every size: the body's witness, and chords along rays."""
    rays = [rough_solution(problem, y[None])[0][0], np.ones(problem.dim)]
    rays.append(np.random.default_rng(0).standard_normal(problem.dim))
    if has_stand_in(problem):
        # A random scale shows first where the data say least.
        forward = dense_forward(problem)
        rays.append(np.linalg.svd(forward, full_matrices=len(forward) < problem.dim)[2][-1])
    shapes = [
        np.outer([near, 1], sign * ray) for ray in rays for sign in (1, -1) for near in (0, 0.3)
    ]
    if body.witness is not None:
        # Of the reflections, some may lie inside the bounds.
        witness = np.stack(body.witness)
        shapes = [
            witness,
            -witness,
            abs(witness),
            *shapes * (not problem.is_plain or problem.scale.is_random),
        ]
    pairs = np.stack(shapes)
    gauges = problem.body.gauge_rows(pairs).max(axis=1)
    pairs = pairs[gauges > 0] / gauges[gauges > 0, None, None] / problem.scale.slope(0.0, 0)
    sizes = 2.0 ** np.arange(-40, 41, 2 if problem.dim <= 4096 else 8)
    return (sizes[:, None, None, None] * pairs).reshape(-1, 2, problem.dim)
