"""Whether a posterior is log-concave."""

import numpy as np

from gibbsprior.core.verdict import Verdict
from gibbsprior.inference.routes.stand_in import has_stand_in
from gibbsprior.inference.routes.starts import rough_solution
from gibbsprior.inference.target import Target
from gibbsprior.inference.terms.data import chord_excess
from gibbsprior.inference.terms.parametric import Parametric

_CLAIM = "log-concave"
_RANDOM_SCALE = "the prior has a random scale"


def log_concavity(target: Target, y: np.ndarray) -> Verdict:
    """The verdict for one standardised measurement y, with a witness shaped like the signal."""
    body, has_body = target.prior.convexity(), target.prior.is_homogeneous
    flaw = f"the prior's body is not convex ({body.reason})" if has_body else body.reason
    causes = [
        cause
        for cause, applies in [
            (flaw, body.holds is False),
            (_RANDOM_SCALE, target.prior.scale.is_random),
        ]
        if applies
    ] + target.data.concavity_faults(target.box)
    if not causes and body.holds is None:
        reason = f"it is exactly when the prior's body is convex, and {body.reason}"
        return Verdict(None, False, reason, claim=_CLAIM)
    if not causes:
        reason = f"the prior's body is convex ({body.reason}), and so is the likelihood's misfit"
        if modulus := target.data.least_curvature():
            reason += f"; its modulus of strong log-concavity is at least {modulus:.3g}"
        return Verdict(True, body.proved, reason, claim=_CLAIM)
    pairs = target.box.clip(target.center + _candidate_pairs(target, y, body))
    points = np.concatenate([pairs, pairs.mean(axis=1, keepdims=True)], axis=1)
    energies = target.prior.energy(target.prior.gauge_rows(points - target.center))
    with np.errstate(invalid="ignore"):
        excess = chord_excess(energies) + target.data.midpoint_excess(points, y)
    # This is the rounding of the points themselves.
    excess -= 1e-14 * abs(target.prior.gauge_rows(target.center)) / target.prior.scale.typical
    best = np.argmax(np.where(np.isfinite(excess), excess, -np.inf))
    a, b = target.space.unflatten(pairs[best])
    cause = " and ".join(causes)
    if body.holds and causes == [_RANDOM_SCALE]:
        cause = f"it is log-concave given the scale, as the prior's body is convex, but {cause}"
    if 0 < excess[best] < np.inf:
        reason = f"{cause}; midway between the witnesses, the log density dips below its chord"
        return Verdict(False, True, reason, (a, b), _CLAIM)
    is_smooth = has_body and not isinstance(target.data, Parametric)
    if body.holds is False and is_smooth and target.box.is_everything:
        reason = f"{cause}, and near its centre the prior outweighs any smooth likelihood"
        return Verdict(False, body.proved, reason, (a, b), _CLAIM)
    reason = f"{cause}, which voids the proof, but a search found no witness against it"
    return Verdict(None, False, reason, claim=_CLAIM)


def _candidate_pairs(target: Target, y: np.ndarray, body: Verdict) -> np.ndarray:
    """Pairs around the centre, at every size: the body's witness, and chords along rays."""
    if len(chords := target.prior.chords()):
        return chords
    rays = [rough_solution(target, y[None])[0][0], np.ones(target.dim)]
    rays.append(np.random.default_rng(0).standard_normal(target.dim))
    if has_stand_in(target):
        # A random scale shows first where the data say least.
        forward = target.data.matrix()
        rays.append(np.linalg.svd(forward, full_matrices=len(forward) < target.dim)[2][-1])
    shapes = [
        np.outer([near, 1], sign * ray) for ray in rays for sign in (1, -1) for near in (0, 0.3)
    ]
    if body.witness is not None:
        # Of the reflections, some may lie inside the bounds.
        witness = np.stack(body.witness)
        shapes += [witness, -witness, abs(witness)]
    pairs = np.stack(shapes)
    gauges = target.prior.gauge_rows(pairs).max(axis=1)
    pairs = pairs[gauges > 0] / gauges[gauges > 0, None, None] * target.prior.scale.typical
    sizes = 2.0 ** np.arange(-40, 41, 2 if target.dim <= 4096 else 8)
    return (sizes[:, None, None, None] * pairs).reshape(-1, 2, target.dim)
