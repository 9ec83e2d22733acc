"""How far apart two posteriors can be, given how far apart their priors are (Proposition 7)."""

import math
import textwrap
from dataclasses import dataclass

from gibbsprior.core.estimate import Estimate


@dataclass(frozen=True, repr=False)
class TVBound:
    """Bounds on the total variation between the posteriors under P and under a Gibbs prior.

    Attributes:
        proposition7: √(2·KL)/Z_P, uncapped.
        sharp: b/max(Z_P, Z_K), uncapped, where b bounds the distance between the priors.
        on_average: A bound on the mean distance over measurements of signals from P. It is no
            bound for one given y.
        estimate: The distance for this y, from posterior draws. It is not a bound.
        kl: KL(P‖p_K).
        log_z_true: log Z_P, for the likelihood scaled to be at most 1.
        log_z_gibbs: log Z_K, likewise.
        level: The confidence with which the bounds hold together; 1 if nothing was estimated.
        pareto_k: The diagnostic of the weights behind ``estimate``.
        is_estimate_reliable: False if the weights failed it, and the distance may be larger.
        name: What P is called in the printed report.
    """

    proposition7: float
    sharp: float
    on_average: float
    estimate: Estimate | None = None
    kl: Estimate | None = None
    log_z_true: Estimate | None = None
    log_z_gibbs: Estimate | None = None
    level: float = 1.0
    pareto_k: float | None = None
    is_estimate_reliable: bool = True
    name: str = "the given distribution"

    @property
    def bound(self) -> float:
        """The best bound for this y, at most 1."""
        return min(self.proposition7, self.sharp, 1.0)

    @property
    def vacuous(self) -> bool:
        """Whether the bound for this y says nothing."""
        return self.bound >= 1

    def __repr__(self) -> str:
        if self.vacuous:
            for_this_y = "nothing is guaranteed. The bound is vacuous, as no distance exceeds 1"
        else:
            for_this_y = f"the distance is at most {_rounded_up(self.bound)}"
        average = f"at most {_rounded_up(self.on_average)}"
        points = [
            f"For this measurement: {for_this_y} (Proposition 7 gives "
            f"{_rounded_up(self.proposition7)}, the sharp form {_rounded_up(self.sharp)}).",
            "On average over measurements of signals from that distribution: "
            f"{average if self.on_average < 1 - 1e-3 else 'nothing useful is guaranteed'}.",
        ]
        if self.estimate is not None:
            caveat = "An estimate is not a guarantee."
            if not self.is_estimate_reliable:
                caveat = (
                    f"Do not rely on it (Pareto k = {self.pareto_k:.2f}): the distance may be "
                    "much larger."
                )
            value, stderr = self.estimate.value, self.estimate.stderr
            points.append(f"Estimated for this measurement: {value:.3f} ± {stderr:.3f}. {caveat}")
        opening = (
            f"Total variation between this posterior and the posterior under {self.name}: the most "
            "by which they disagree on the probability of any event, from 0 to 1."
        )
        lines = [textwrap.fill(opening, 96)]
        lines += [textwrap.fill(p, 96, initial_indent="- ", subsequent_indent="  ") for p in points]
        if self.kl is not None:
            lines.append(f"KL divergence between the priors, in nats: {self.kl}.")
        if self.level < 1:
            lines.append(
                f"The bounds rest on estimates, and hold with {100 * self.level:g}% confidence."
            )
        return "\n".join(lines)


def _rounded_up(bound: float) -> str:
    """Three digits that are still a bound."""
    if not 1e-300 < bound < 1e300:
        return "0" if bound < 1 else "infinity"
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2)
    return f"{math.ceil(bound / unit - 1e-9) * unit:.3g}"


def prior_tv_bound(kl: float) -> float:
    """b = min(√(KL/2), √(1 − e^(−KL))), which bounds TV(P, p_K).

    It also bounds the mean distance between the posteriors, over measurements of signals from P.

    Args:
        kl: KL(P‖p_K), or an upper limit on it.

    Returns:
        b, from 0 to 1.

    Example:
        >>> gp.guarantees.prior_tv_bound(0.5)
        0.5
    """
    if not float(kl) >= 0:
        raise ValueError(f"kl must be at least 0, but got {kl}.")
    return math.sqrt(min(float(kl) / 2, -math.expm1(-float(kl))))


def posterior_tv_bound(kl: float, log_z_true: float, log_z_gibbs: float = -math.inf) -> TVBound:
    """Proposition 7 and its sharp form, from an upper limit on KL and lower limits on the Z.

    Args:
        kl: KL(P‖p_K).
        log_z_true: log Z_P = log ∫ exp(−Φ) dP, for a Φ that is never negative.
        log_z_gibbs: The same under p_K, if it is known.

    Returns:
        The bounds, which print as sentences.

    Example:
        >>> bounds = gp.guarantees.posterior_tv_bound(0.02, log_z_true=-1.0)
    """
    distance, logs = prior_tv_bound(kl), (float(log_z_true), float(log_z_gibbs))
    if not all(log <= 0 for log in logs):
        raise ValueError(
            f"Proposition 7 needs Φ ≥ 0, so that each log Z is at most 0, but got {logs}. Divide "
            "the likelihood by its largest value."
        )
    return TVBound(
        _over_exp(math.sqrt(2 * float(kl)), logs[0]), _over_exp(distance, max(logs)), distance
    )


def _over_exp(value: float, log: float) -> float:
    return 0.0 if value == 0 else value * math.exp(-log) if log > -690 else math.inf
