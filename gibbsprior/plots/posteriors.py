"""Pictures of a posterior's mean and uncertainty."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gibbsprior.core.checks import one_of, probability, real_array
from gibbsprior.core.labels import Axis, align, axes_of
from gibbsprior.inference.summary import Summary
from gibbsprior.plots.axes import axes_or_new

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAPS = {"mean": "gray", "sd": "magma", "lower": "gray", "upper": "gray"}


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
        x: The horizontal coordinates. By default they are the signal's labels.
        truth: The true signal, drawn dashed.
        level: The band's probability: 0.9 by default, and fixed for a summary.
        color: The colour of the mean and the band.
        ax: The axes.

    Returns:
        The axes.

    Example:
        >>> posterior = gp.Posterior(gp.GibbsPrior(gp.LpBall(4, 2)), np.eye(4), np.ones(4), 0.1)
        >>> ax = gp.plots.plot_band(posterior.summarize())
    """
    found, level = pointwise(result, index, level)
    _require_rank(found["mean"], 1, "plot_band")
    (axis,), ax = _signal_axes(result, 1), axes_or_new(ax)
    if x is None:
        x = np.arange(len(found["mean"])) if axis.labels is None else axis.coordinates
        ax.set_xlabel(axis.name or ax.get_xlabel())
    ax.fill_between(
        x, found["lower"], found["upper"], color=color, alpha=0.3, lw=0, label=f"{level:.0%} band"
    )
    ax.plot(x, found["mean"], color=color, label="posterior mean")
    if truth is not None:
        truth = align("truth", truth, (axis,), "the posterior")[0]
        ax.plot(x, real_array("truth", truth, 1), "k--", lw=1, label="truth")
    return ax


def plot_map(
    result: Any, what: str = "mean", *, index: int | None = None, ax: Axes | None = None
) -> Axes:
    """A picture of an image's posterior mean or uncertainty, with a colour bar.

    A last axis of three is colour. Its mean is drawn in colour, and the rest averaged over it.

    Args:
        result: What ``Posterior.sample`` or ``Posterior.summarize`` returned.
        what: "mean", "sd", or the "lower" or "upper" end of the intervals (90% for draws).
        index: Which measurement of a stack.
        ax: The axes.

    Returns:
        The axes.

    Example:
        >>> prior = gp.GibbsPrior(gp.LpBall(4, 2), shape=(2, 2))
        >>> summary = gp.Posterior(prior, np.eye(4), np.ones(4), 0.1).summarize()
        >>> ax = gp.plots.plot_map(summary, "sd")
    """
    image = pointwise(result, index)[0][one_of("what", what, _MAPS)]
    axes = _signal_axes(result, image.ndim)
    if is_colour := image.shape[2:] == (3,) and axes[0].name != "stack":
        axes = axes[:2]
    else:
        _require_rank(image, 2, "plot_map")
    ax = axes_or_new(ax)
    if is_colour and what == "mean":
        ax.imshow((image / (1 if 0.4 < image.max() < 1.5 else image.max())).clip(0, 1))
    else:
        shown = ax.imshow(image.mean(axis=2) if is_colour else image, cmap=_MAPS[what])
        ax.figure.colorbar(shown, ax=ax, shrink=0.8)
    ax.set(title=f"posterior {what}", xticks=[], yticks=[])
    for axis, drawn in zip(axes, (ax.yaxis, ax.xaxis), strict=True):
        drawn.set_label_text(axis.name or "")
        if axis.kind != "count" and (labels := axis.coordinates) is not None:
            ticks = np.unique(np.linspace(0, len(labels) - 1, 5).round().astype(int))
            drawn.set_ticks(ticks, [_tick(label) for label in labels[ticks]])
    return ax


def pointwise(
    result: Any, index: int | None = None, level: float | None = None
) -> tuple[dict[str, np.ndarray], float]:
    """The mean, sd, lower and upper arrays of draws or of a summary, and the intervals' level."""
    rows = slice(None) if index is None else index
    if isinstance(result, Summary):
        if level not in (None, result.level):
            raise ValueError(f"This summary has intervals at level {result.level}, not {level}.")
        _require_real(result.mean)
        return {name: getattr(result, name)[rows] for name in _MAPS}, result.level
    if not hasattr(result, "posterior"):
        raise TypeError(
            "result must come from Posterior.sample or Posterior.summarize, but got "
            f"{type(result).__name__}."
        )
    level = probability("level", 0.9 if level is None else level)
    x = result.posterior["x"].values[:, :, rows]
    _require_real(x)
    lower, upper = np.quantile(x, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))
    return {"mean": x.mean((0, 1)), "sd": x.std((0, 1)), "lower": lower, "upper": upper}, level


def _signal_axes(result: Any, rank: int) -> tuple[Axis, ...]:
    """The last axes of a result's signal. Those with no labels count their entries."""
    x = result.to_xarray()["mean"] if isinstance(result, Summary) else result.posterior["x"]
    return tuple(
        Axis()
        if dim.startswith("x_dim_") and axis.labels == tuple(range(x.sizes[dim]))
        else replace(axis, name=None if dim.startswith("x_dim_") else dim)
        for dim, axis in zip(x.dims[-rank:], axes_of(x)[-rank:], strict=True)
    )


def _tick(label: Any) -> str:
    if isinstance(label, np.datetime64):
        return np.datetime_as_string(label, "auto")
    return f"{label:g}" if isinstance(label, np.floating) else str(label)


def _require_real(signal: np.ndarray) -> None:
    if np.iscomplexobj(signal):
        raise TypeError(
            'This signal is complex. Call summarize(of={"magnitude": np.abs}), and plot '
            'summary.of["magnitude"].'
        )


def _require_rank(signal: np.ndarray, rank: int, function: str) -> None:
    if signal.ndim != rank:
        raise ValueError(
            f"{function} draws one {rank}-D signal, but got shape {signal.shape}. For a stack of "
            "measurements, choose one with index=; for a single one, leave index out."
        )
