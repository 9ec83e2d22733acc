"""What the studies of measured data share. With no truth, they predict measurements held out."""

import numpy as np
from matplotlib.figure import Figure
from scipy import stats


def relative_error(prediction, held_out):
    return np.linalg.norm(prediction - held_out) / np.linalg.norm(held_out)


def score(prediction, noise, held_out):
    """The error of a ``Summary`` of the prediction, and the coverage of its 90% intervals."""
    half_width = stats.norm.ppf(0.95) * np.hypot(prediction.sd, noise)
    return {
        "error": relative_error(prediction.mean, held_out),
        "coverage": np.mean(abs(prediction.mean - held_out) < half_width),
    }


def report(results, summary):
    for name, scores in results.items():
        print(f"{name}: " + ", ".join(f"{key} {value:.2%}" for key, value in scores.items()))
    print(f"{summary}\nNoise {summary.noise:.3g}, {summary.unmixed.mean():.1%} of entries unmixed")


def save_panels(path, images, sd, fit, one_scale=True):
    """The images, the posterior's deviation, and one held-out profile."""
    figure = Figure((3 * len(images) + 7, 3.4), dpi=90, layout="constrained")
    *axes, last = figure.subplots(1, len(images) + 2, width_ratios=[3] * len(images) + [3, 4])
    top = np.quantile(list(images.values())[-1], 0.999)
    grey = {"cmap": "gray"} | ({"vmin": 0, "vmax": top} if one_scale else {})
    styles = [grey] * len(images) + [{"cmap": "magma"}]
    panels = (images | {"Posterior sd": sd}).items()
    for ax, (title, image), style in zip(axes, panels, styles, strict=True):
        shown = ax.imshow(image, interpolation="nearest", **style)
        ax.set(title=title, xticks=[], yticks=[])
        if ax is axes[-1] or not one_scale:
            figure.colorbar(shown, ax=ax, shrink=0.6)
    title, mean, deviation, held_out = fit
    half_width, places = stats.norm.ppf(0.95) * deviation, np.arange(len(mean))
    last.fill_between(places, mean - half_width, mean + half_width, alpha=0.4, label="90% interval")
    last.plot(held_out, "k.", markersize=3, label="measured")
    last.set(title=title)
    last.legend(frameon=False)
    figure.savefig(path)
