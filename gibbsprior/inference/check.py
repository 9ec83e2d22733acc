"""Whether the model explains the measurements.

At a draw of a right model's posterior, the residuals are independent and standard normal. A fault
must be both beyond chance and large, because no prior is exactly right for real signals.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from gibbsprior.core.errors import MisfitWarning, warn
from gibbsprior.inference.hidden_noise import hidden_noise
from gibbsprior.inference.stack import Block, Stack, in_turn
from gibbsprior.samplers.chains import Draws

DRAWS = 8
"""How many draws a check looks at."""

_CHANCE = 1e-3
_LARGEST_SIZE, _LEAST_SIZE = 1.3, 0.7
_LEAST_OUTLIER = 5.5
_LEAST_CORRELATION = 0.35
_WHITE, _LEAST_GRAIN = 0.8, 2.0
_GAUGE_MARGIN = 2.0
_LEAST_HIDDEN, _LEAST_EVIDENCE = 3.0, 8.0
_GROSS = 2.5
_FALSE_ALARMS = 0.01

_CAUSES = {
    "outliers": "{outliers:.0f} of the measurements lie far from the fit, by up to "
    "{largest_residual:.0f} times the noise. If they are faulty, set them to NaN or use "
    "RobustNoise.",
    "structure": "The residuals are {residual_size:.2g} times the noise, and neighbours are alike "
    "(correlation {correlation:.2f}). A probably does not describe the instrument: check its "
    "units, angles in degrees, blur, edges and any baseline. Otherwise check the units of y, or "
    "give correlated noise its covariance.",
    "large signal": "To fit y, the signal must be {gauge_ratio:.2g} times as large or as rough as "
    "any that the prior expects. Check that y and A are in the units of the prior, that `noise` "
    "is a standard deviation and not a variance, and that y has no outliers (RobustNoise).",
    "large noise": "The residuals are {residual_size:.2g} times the noise. Check that `noise` is a "
    "standard deviation, not a variance, and in the units of y; UnknownNoise infers it. If it is "
    "right, check A, and that y is in the units of the prior.",
    "hidden noise": "y looks like a signal of the prior plus {hidden_noise:.2g} times the stated "
    "noise, which the result has taken for signal. Check that `noise` is a standard deviation, not "
    "a variance, and that y has no outliers; UnknownNoise infers it.",
    "small noise": "The measurements scatter only {residual_size:.2g} times as much as `noise` "
    "says. Check that it is a standard deviation in the units of y; UnknownNoise infers it.",
    "grain": "The restored signal is white noise at its finest scale, {grain:.2g} times as large "
    "as its error bars. Check that `noise` is a standard deviation, not a variance, and in the "
    "units of y.",
    "small signal": "The signal is only {gauge_ratio:.2g} times as large as the smallest that the "
    "prior expects. Check that y and A are in the units of the prior.",
}


@dataclass(frozen=True, repr=False)
class Check:
    """Whether the model explains one y. It prints as a sentence, and ``bool(check)`` is ``ok``.

    Passing is no proof: a flexible signal can absorb a fault when there are few measurements.

    Attributes:
        ok: Whether no fault was found.
        cause: The likeliest fault, or None: "outliers", "structure", "large noise", "small noise",
            "hidden noise", "grain", "large signal" or "small signal".
        sentence: The finding and its remedy.
        residual_size: The root mean square residual, in units of the noise. It should be near 1.
        largest_residual: The largest residual of any one measurement, in those units.
        correlation: That of neighbouring residuals. It should be near 0.
        gauge_ratio: The signal's gauge over the nearer end of its usual range, or 1 inside it.
        residuals: y less the fit, in units of the noise and the shape of y; NaN where missing.

    >>> post.check().ok
    True
    """

    ok: bool
    cause: str | None
    sentence: str
    residual_size: float
    largest_residual: float
    correlation: float
    gauge_ratio: float
    residuals: np.ndarray = field(compare=False)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.sentence


def some_draws(draws: Draws) -> Draws:
    """A few of the draws led by (chain, draw), from the ends of the chains and their middles."""
    chains, count = draws["x"].shape[:2]
    picks = np.arange(min(DRAWS, chains * count))
    times = count - 1 - picks // chains * count // math.ceil(len(picks) / chains)
    return {name: values[picks % chains, times] for name, values in draws.items()}


@np.errstate(invalid="ignore", divide="ignore")
def measure(block: Block, draws: Draws, shape: tuple[int, ...]) -> Draws:
    """The statistics of each row, from draws led by (draw, row). One y has this ``shape``.

    "excess" has a column for each cause: how many times its limit the statistic is.
    """
    data, prior = block.target.data, block.target.prior
    count = max(int(data.observed.sum()), 1)
    scores = data.scores(np.random.default_rng(0), draws, block.y) * data.observed
    residuals, squares = scores.mean(axis=0), (scores**2).sum(axis=2).mean(axis=0)
    size, largest = np.sqrt(squares / count), abs(residuals).max(axis=1)
    far = max(_LEAST_OUTLIER, -special.ndtri(_CHANCE / (2 * count)))
    high, low = np.sqrt(special.chdtri(count, np.array([_CHANCE, 1 - _CHANCE])) / count)
    # Outliers are few, and stand out from the others however large those are.
    inner = np.sort(residuals**2)[:, : -max(count // 8, 1)]
    bulk = np.sqrt(np.maximum(inner.sum(axis=1) / max(count - count // 8 - 1, 1), 1))
    correlation = _correlation(scores.reshape(*scores.shape[:2], *shape)) / squares
    least, most = prior.usual_gauges
    gauge, grain = prior.sizes(draws).mean(axis=0), _grain(block, draws["x"])
    scatter = np.minimum(size, data.most_scatter(block.y))
    hidden, evidence = hidden_noise(block)
    is_measured = count >= 8 and not data.level.is_random
    excess = {
        "outliers": largest / (far * bulk),
        "structure": correlation / max(_LEAST_CORRELATION, 3.5 / math.sqrt(count)),
        "large noise": size / max(high, _LARGEST_SIZE),
        "hidden noise": np.minimum(evidence / _LEAST_EVIDENCE, hidden / _LEAST_HIDDEN),
        "small noise": is_measured * min(low, _LEAST_SIZE) / scatter,
        "grain": grain / _LEAST_GRAIN,
        "large signal": gauge / (_GAUGE_MARGIN * most),
        "small signal": least / (_GAUGE_MARGIN * gauge),
    }
    return {
        "excess": np.nan_to_num(np.stack([excess[cause] for cause in _CAUSES], axis=1)),
        "residual_size": np.where(excess["small noise"] > 1, scatter, size),
        "largest_residual": largest,
        "outliers": (abs(residuals) > (far * bulk)[:, None]).sum(axis=1),
        "correlation": np.nan_to_num(correlation),
        "gauge_ratio": gauge / gauge.clip(least, most),
        "hidden_noise": hidden,
        "grain": grain,
        "residuals": np.where(data.observed, residuals, np.nan).astype(np.float32),
    }


def measure_stack(stack: Stack, draws: Draws) -> Draws:
    """``measure`` for draws led by (chain, draw, stack)."""
    few, shape = some_draws(draws), stack.measurements.shape
    own = ((b, {name: a[:, b.rows] for name, a in few.items()}) for b in in_turn(stack.blocks))
    return stack.merged([measure(block, draws, shape) for block, draws in own])


def check_of(statistics: Draws, row: int, shape: tuple[int, ...]) -> Check:
    """The finding for one row."""
    found = {name: values[row] for name, values in statistics.items()}
    cause = next(
        (c for c, excess in zip(_CAUSES, found["excess"], strict=True) if excess > 1), None
    )
    sentence = (
        f"The model does not explain y. {_CAUSES[cause].format(**found)}"
        if cause
        else f"No misfit was found: the residuals are {found['residual_size']:.2f} times the noise."
    )
    names = ("residual_size", "largest_residual", "correlation", "gauge_ratio")
    figures = {name: float(found[name]) for name in names}
    return Check(not cause, cause, sentence, residuals=found["residuals"].reshape(shape), **figures)


def warn_of_misfit(statistics: Draws, shape: tuple[int, ...]) -> None:
    """One warning if a row fails grossly, or more rows fail than chance allows."""
    excess = statistics["excess"].max(axis=1)
    failed, rows, worst = int(np.sum(excess > 1)), len(excess), int(excess.argmax())
    if failed and (excess[worst] > _GROSS or special.bdtrc(failed - 1, rows, _FALSE_ALARMS) < 0.03):
        which = f"For {failed} of {rows} measurements, such as row {worst}: " * (rows > 1)
        warn(which + check_of(statistics, worst, shape).sentence, MisfitWarning)


def _correlation(scores: np.ndarray) -> np.ndarray:
    """The mean sum of products of neighbours, along the axis of y where it is largest."""
    sums = [np.zeros(scores.shape[1])]
    for axis in range(2, scores.ndim):
        along = np.moveaxis(scores, axis, -1)
        products = along[..., 1:] * along[..., :-1]
        sums.append(products.reshape(*scores.shape[:2], -1).sum(axis=2).mean(axis=0))
    return np.max(sums, axis=0)


def _grain(block: Block, x: np.ndarray) -> np.ndarray:
    """The size of white noise in a signal that should be smooth, over its error bars; else 0.

    In real signals, second differences grow with their spacing. In white noise they do not.
    """
    space = block.target.space
    axes = [2 + axis for axis, length in enumerate(space.grid) if length >= 16][-2:]
    if not block.target.prior.expects_smoothness or space.dim < 256 or not axes:
        return np.zeros(x.shape[1])

    def roughness(spacing: int) -> np.ndarray:
        bends = space.planes(x.mean(axis=0))
        for axis in axes:
            along = np.moveaxis(bends, axis, 0)
            along = along[2 * spacing :] - 2 * along[spacing:-spacing] + along[: -2 * spacing]
            bends = np.moveaxis(along, 0, axis) / math.sqrt(6)
        return np.median(abs(bends).reshape(len(bends), -1), axis=1) / special.ndtri(0.75)

    near = roughness(1)
    return (near > _WHITE * roughness(2)) * near / np.median(x.std(axis=0), axis=1)
