"""The pictures in the report of ``gibbsprior sample``, each with its caption."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gibbsprior.cli.problem import Problem
from gibbsprior.cli.report import panels
from gibbsprior.cli.results import Results, busiest_slices, visible
from gibbsprior.io.images import shades
from gibbsprior.io.names import Order

_SHOWN_BANDS, _SHOWN_IMAGES = 4, 3
_MOST_TICKS, _RESIDUAL_RANGE = 24, 4


def signals(problem: Problem, found: Results) -> tuple[Figure, str]:
    """The measurements, beside what was recovered and its uncertainty."""
    total = len(found.arrays["mean"])
    count = min(total, {1: _SHOWN_BANDS, 2: _SHOWN_IMAGES}.get(found.rank, 1))
    figure, caption = (_bands if found.rank == 1 else _images)(problem, found, count)
    return figure, caption + f" Shown: the first {count} of {total}." * (count < total)


def residuals(problem: Problem, found: Results) -> tuple[Figure, str]:
    """What the model leaves unexplained, for the measurement that it explains least."""
    ranks = [(not check.ok, check.residual_size) for check in found.checks]
    row = ranks.index(max(ranks))
    values = found.checks[row].residuals
    figure, ((left, right),) = panels(1, 2, 3.2)
    if values.ndim == 1:
        left.axhspan(-2, 2, color="0.92", lw=0)
        left.plot(_axis(left, problem.measurement, len(values)), values, ".", ms=4)
        left.set(ylabel="residual ÷ noise")
    else:
        image = values.squeeze()
        # Sums over √n keep the scale of pure noise.
        while image.ndim > 2:
            axis = int(np.argmin(image.shape))
            image = np.nansum(image, axis) / math.sqrt(image.shape[axis])
        limits = {"vmin": -_RESIDUAL_RANGE, "vmax": _RESIDUAL_RANGE}
        _show(left, np.atleast_2d(image), "residual ÷ noise", cmap="RdBu_r", **limits)
    kept = values[np.isfinite(values)]
    reach = max(_RESIDUAL_RANGE, abs(kept).max(initial=0))
    right.hist(kept, np.linspace(-reach, reach, 41), color="C0", alpha=0.6)
    z = np.linspace(-_RESIDUAL_RANGE, _RESIDUAL_RANGE, 101)
    expected = kept.size * reach / 20 * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    right.plot(z, expected, "k--", lw=1, label="pure noise")
    right.set(xlabel="residual ÷ noise", ylabel="count")
    right.legend(frameon=False)
    return figure, (
        "The measurements less the fit. Under a right model they show no pattern, and spread no "
        "wider than pure noise; the fit absorbs some noise, so narrower is usual."
        + " The picture adds up the slices or channels." * (values.squeeze().ndim > 2)
        + f" This is measurement {row + 1}, which fits least well." * (len(ranks) > 1)
    )


def _bands(problem: Problem, found: Results, count: int) -> tuple[Figure, str]:
    figure, axes = panels(math.ceil(count / 2), min(count, 2), 3.8 if count == 1 else 3)
    figure.set_figwidth(10)
    measured = problem.as_given(problem.stack, is_signal=False)
    for row, ax in enumerate(axes.flat[:count]):
        mean, lower, upper = (np.c_[found.arrays[n][row].real] for n in ("mean", "lower", "upper"))
        x = _axis(ax, problem.signal, len(mean))
        if problem.has_same_units:
            ax.plot(x, measured[row].real, ".", color="0.55", ms=3, label="measured")
        for channel, color in zip(range(mean.shape[1]), "0123456789", strict=False):
            band = {"color": f"C{color}", "alpha": 0.3, "lw": 0, "label": f"{found.level:.0%} band"}
            ax.fill_between(x, lower[:, channel], upper[:, channel], **band)
            ax.plot(x, mean[:, channel], color=f"C{color}", lw=1.2, label="posterior mean")
        ax.set_title(f"measurement {row + 1}" * (len(measured) > 1), fontsize="medium")
    for ax in axes.flat[count:]:
        ax.remove()
    axes[0, 0].legend(frameon=False, fontsize="small")
    return (
        figure,
        f"The recovered signal. Each value lies in the band with probability {found.level:.0%}.",
    )


def _axis(ax: Any, order: Order, size: int) -> np.ndarray:
    """Label the horizontal axis as the file does, and return each entry's place on it."""
    labels = order.coordinates(size)
    if labels is None or order.axis is None:
        ax.set_xlabel("coordinate")
        return np.arange(size)
    ax.set_xlabel(order.axis.name or "", parse_math=False)
    if labels.dtype.kind != "U":
        return labels
    ticks = range(0, size, math.ceil(size / _MOST_TICKS))
    texts = [labels[tick][:20] for tick in ticks]
    ax.set_xticks(ticks, texts, rotation=45, ha="right", parse_math=False)
    return np.arange(size)


def _images(problem: Problem, found: Results, count: int) -> tuple[Figure, str]:
    measured = problem.as_given(problem.stack, is_signal=False)
    mean, sd = visible(found.arrays["mean"]), visible(found.arrays["sd"])
    sd = np.sqrt(np.mean(sd**2, axis=-1)) if problem.has_channels else sd
    places: list[tuple[Any, ...]] = [(row,) for row in range(count)]
    names = [f"measurement {row + 1}" * (len(mean) > 1) for row in range(count)]
    caption = "Each pixel's posterior mean, and its standard deviation in the same units."
    if found.rank > 2:
        lead = (0,) * (found.rank - 2)
        slices = busiest_slices(mean[lead])
        places = [(*lead, *[slice(None)] * axis, index) for axis, index in enumerate(slices)]
        names = [f"{axis} = {index}" for axis, index in zip("zyx", slices, strict=True)]
        caption += " The three slices are those that vary most, counted from 0."
    has_dots = bool(0 < found.unmixed.mean() < 0.1)  # More would hide the picture.
    is_shown = problem.is_alike or (measured.ndim == mean.ndim and found.rank == 2)
    ratios = [np.clip(sd[place].shape[0] / sd[place].shape[1], 0.3, 1.5) for place in places]
    figure = Figure((10, sum(ratios) * 8 / (2 + is_shown) + 0.5), layout="constrained")
    axes = figure.subplots(len(places), 2 + is_shown, squeeze=False, height_ratios=ratios)
    for place, name, row in zip(places, names, axes, strict=True):
        black, white = found.shades(mean[place[:1]])
        if is_shown:
            image = visible(measured[place])
            own = found.shades(visible(measured[place[:1]]))
            _show(row[0], image, "measured", cmap="gray", vmin=own[0], vmax=own[1])
        _show(row[-2], mean[place], "recovered", cmap="gray", vmin=black, vmax=white)
        _show(
            row[-1], sd[place], "uncertainty (sd)", cmap="magma", vmin=0, vmax=sd[place[:1]].max()
        )
        unmixed = found.unmixed[place].reshape(*sd[place].shape, -1).any(axis=-1) & has_dots
        row[-1].plot(*np.nonzero(unmixed)[::-1], ".", color="cyan", ms=2, rasterized=True)
        row[0].set_ylabel(name)
    for ax in axes[1:].flat:
        ax.set_title("")
    return figure, caption + " Cyan dots mark pixels that have not mixed." * has_dots


def _show(ax: Any, image: np.ndarray, title: str, cmap: str, vmin: float, vmax: float) -> None:
    aspect = "equal" if max(image.shape[:2]) < 8 * min(image.shape[:2]) else "auto"
    if image.ndim == 3:
        ax.imshow(shades(image, vmin, vmax), aspect=aspect)
    else:
        drawn = ax.imshow(image, cmap, vmin=vmin, vmax=vmax, aspect=aspect)
        ax.figure.colorbar(drawn, cax=ax.inset_axes([1.03, 0, 0.04, 1]))
    ax.set(xticks=[], yticks=[], facecolor="tab:blue")
    ax.set_title(title, fontsize="medium")
