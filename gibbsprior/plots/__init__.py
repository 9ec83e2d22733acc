"""Plots. Each draws on ``ax``, or on a new figure, and returns the axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gibbsprior.core.checks import one_of, probability, real_array
from gibbsprior.inference.summary import Summary
from gibbsprior.plots.bodies import gauge_law, plot_body
from gibbsprior.priors.gibbs import GibbsPrior

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

__all__ = [
    "plot_band",
    "plot_body",
    "plot_calibration",
    "plot_comparison",
    "plot_gauges",
    "plot_map",
]

_MAPS = {"mean": "gray", "sd": "magma", "lower": "gray", "upper": "gray"}
_SCORES = {"crps": "CRPS", "rmse": "RMSE", "log_likelihood": "log likelihood (nats)"}


def plot_band(
    result: Any,
    *,
    index: int | None = None,
    x: Any = None,
    truth: Any = None,
    level: float | None = None,
    color: Any = "C0",
    ax: Axes | None = None,
) -> Axes:
    """The posterior mean of a 1-D signal, with its pointwise credible band.

    Args:
        result: What ``Posterior.sample`` or ``Posterior.summarize`` returned.
        index: Which measurement of a stack.
        x: The horizontal coordinates.
        truth: The true signal, drawn dashed.
        level: The band's probability: 0.9 by default, and fixed for a summary.
        color: The colour of the mean and the band.
        ax: The axes.
    """
    found, level = pointwise(result, index, level)
    _require_rank(found["mean"], 1, "plot_band")
    x = np.arange(len(found["mean"])) if x is None else x
    ax = _axes(ax)
    ax.fill_between(
        x, found["lower"], found["upper"], color=color, alpha=0.3, lw=0, label=f"{level:.0%} band"
    )
    ax.plot(x, found["mean"], color=color, label="posterior mean")
    if truth is not None:
        ax.plot(x, real_array("truth", truth, 1), "k--", lw=1, label="truth")
    return ax


def plot_map(
    result: Any, what: str = "mean", *, index: int | None = None, ax: Axes | None = None
) -> Axes:
    """An image's posterior "mean", "sd", or the "lower" or "upper" end of its 90% intervals.

    ``result`` and ``index`` are as in ``plot_band``.
    """
    image = pointwise(result, index)[0][one_of("what", what, _MAPS)]
    _require_rank(image, 2, "plot_map")
    ax = _axes(ax)
    ax.figure.colorbar(ax.imshow(image, cmap=_MAPS[what]), ax=ax, shrink=0.8)
    ax.set(title=f"posterior {what}", xticks=[], yticks=[])
    return ax


def plot_gauges(prior: GibbsPrior, examples: Any, *, ax: Axes | None = None) -> Axes:
    """The gauges of examples against their law under the prior: Gamma(d, 1) for a fixed scale.

    A histogram much wider than the curve calls for ``scale="random"``.
    """
    gauges, law = prior.gauges(examples).ravel(), gauge_law(prior)
    name = "the prior's law" if prior.scale.is_random else f"Gamma({prior.body.dim}, 1)"
    low, high = law.ppf([0.001, 0.99])
    low, high = gauges[gauges > 0].min(initial=low), gauges.max(initial=high)
    edges, grid = np.geomspace(low, high, 41), np.geomspace(low, high, 1000)
    counts = np.histogram(gauges.clip(edges[0], edges[-1]), edges)[0]
    ax = _axes(ax)
    ax.stairs(counts, edges, fill=True, alpha=0.5, label="examples")
    per_bin = len(gauges) * np.log(edges[1] / edges[0])
    ax.plot(grid, per_bin * grid * law.pdf(grid), "k", lw=1.2, label=name)
    ax.set_xscale("log" if high > 10 * low else "linear")
    ax.set(xlabel="gauge ‖x − center‖", ylabel="examples")
    ax.legend(frameon=False)
    return ax


def plot_calibration(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """How often the central intervals of each prior in a table of ``compare`` held the truth.

    A curve below the diagonal is overconfident.
    """
    curves = table.attrs.get("calibration")
    if curves is None:
        raise ValueError("table must be the result of compare, which carries the curves.")
    ax = _axes(ax)
    ax.plot([0, 1], [0, 1], "k:", lw=1)
    lines = [ax.plot(np.linspace(0, 1, len(curves[n])), curves[n])[0] for n in table.index]
    ax.legend(lines, [literal(name) for name in table.index], frameon=False, fontsize="small")
    ax.set(xlabel="probability of the interval", ylabel="coverage", xlim=(0, 1), ylim=(0, 1))
    return ax


def plot_comparison(table: pd.DataFrame, score: str = "crps", *, ax: Axes | None = None) -> Axes:
    """The "crps", "rmse" or "log_likelihood" in a table of ``compare``.

    The bars reach two standard errors of the paired difference from the first prior.
    """
    label, places = _SCORES[one_of("score", score, _SCORES)], -np.arange(len(table))
    ax = _axes(ax)
    ax.axvline(table[score].iloc[0], color="k", ls=":", lw=1)
    ax.errorbar(table[score], places, xerr=2 * table[f"{score}_diff_se"], fmt="o", capsize=3)
    ax.set_yticks(places, [literal(name) for name in table.index])
    ax.set(xlabel=label, ylim=(0.5 - len(table), 0.5))
    ax.locator_params(axis="x", nbins=3)
    return ax


def pointwise(
    result: Any, index: int | None = None, level: float | None = None
) -> tuple[dict[str, np.ndarray], float]:
    """The mean, sd, lower and upper arrays of draws or of a summary, and the intervals' level."""
    rows = slice(None) if index is None else index
    if isinstance(result, Summary):
        if level not in (None, result.level):
            raise ValueError(f"This summary has intervals at level {result.level}, not {level}.")
        return {name: getattr(result, name)[rows] for name in _MAPS}, result.level
    if not hasattr(result, "posterior"):
        raise TypeError(
            "result must come from Posterior.sample or Posterior.summarize, but got "
            f"{type(result).__name__}."
        )
    level = probability("level", 0.9 if level is None else level)
    x = result.posterior["x"].values[:, :, rows]
    lower, upper = np.quantile(x, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))
    return {"mean": x.mean((0, 1)), "sd": x.std((0, 1)), "lower": lower, "upper": upper}, level


def literal(name: Any) -> str:
    """A name that Matplotlib shows as it is, rather than as a formula."""
    return str(name).replace("$", r"\$")


def _require_rank(signal: np.ndarray, rank: int, function: str) -> None:
    if signal.ndim != rank:
        raise ValueError(
            f"{function} draws one {rank}-D signal, but got shape {signal.shape}. For a stack of "
            "measurements, choose one with index=; for a single one, leave index out."
        )


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
