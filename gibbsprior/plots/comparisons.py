"""Pictures of the table that ``compare`` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gibbsprior.core.checks import one_of
from gibbsprior.plots.axes import axes_or_new

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_SCORES = {"crps": "CRPS", "rmse": "RMSE", "log_likelihood": "log likelihood (nats)"}


def plot_calibration(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """How often each prior's intervals held the truth. Below the diagonal is overconfident.

    Args:
        table: What ``compare`` returned.
        ax: The axes.

    Returns:
        The axes.

    Example:
        >>> priors = {"ball": gp.GibbsPrior(gp.LpBall(2, 2))}
        >>> table = gp.compare(priors, np.eye(2), np.ones((4, 2)), 0.1)
        >>> ax = gp.plots.plot_calibration(table)
    """
    curves = table.attrs.get("calibration")
    if curves is None:
        raise ValueError("table must be the result of compare, which carries the curves.")
    ax = axes_or_new(ax)
    ax.plot([0, 1], [0, 1], "k:", lw=1)
    lines = [ax.plot(np.linspace(0, 1, len(curves[n])), curves[n])[0] for n in table.index]
    ax.legend(lines, [_literal(name) for name in table.index], frameon=False, fontsize="small")
    ax.set(xlabel="probability of the interval", ylabel="coverage", xlim=(0, 1), ylim=(0, 1))
    return ax


def plot_comparison(table: pd.DataFrame, score: str = "crps", *, ax: Axes | None = None) -> Axes:
    """Each prior's score, with two standard errors of its paired difference from the first.

    Args:
        table: What ``compare`` returned.
        score: "crps", "rmse" or "log_likelihood".
        ax: The axes.

    Returns:
        The axes.

    Example:
        >>> priors = {"ball": gp.GibbsPrior(gp.LpBall(2, 2))}
        >>> table = gp.compare(priors, np.eye(2), np.ones((4, 2)), 0.1)
        >>> ax = gp.plots.plot_comparison(table, "rmse")
    """
    label, places = _SCORES[one_of("score", score, _SCORES)], -np.arange(len(table))
    ax = axes_or_new(ax)
    ax.axvline(table[score].iloc[0], color="k", ls=":", lw=1)
    ax.errorbar(table[score], places, xerr=2 * table[f"{score}_diff_se"], fmt="o", capsize=3)
    ax.set_yticks(places, [_literal(name) for name in table.index])
    ax.set(xlabel=label, ylim=(0.5 - len(table), 0.5))
    ax.locator_params(axis="x", nbins=3)
    return ax


def _literal(name: Any) -> str:
    """A name that Matplotlib shows as it is, rather than as a formula."""
    return str(name).replace("$", r"\$")
