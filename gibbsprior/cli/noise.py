"""The noise and the baseline that the command line describes."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

import gibbsprior as gp
from gibbsprior.cli.forward import Instrument
from gibbsprior.core.checks import positive
from gibbsprior.io.contents import View
from gibbsprior.io.names import Order
from gibbsprior.io.readers import read

_CAMERA = ("background", "gain", "offset", "read_noise")
_DEGREES = {"constant": 0, "linear": 1, "quadratic": 2, "cubic": 3}


def view_of(options: Namespace) -> View:
    """How images are read. Counts are never scaled."""
    counts = getattr(options, "counts", False) or getattr(options, "flux", None) is not None
    return View(options.raw or counts, options.grey, options.colour, options.volume)


def bounds_of(options: Namespace) -> tuple[float | None, float | None]:
    """The bounds on the signal. A rate of photons is never negative."""
    return 0.0 if options.counts and options.lower is None else options.lower, options.upper


def read_noise(options: Namespace, each_value: Callable[..., Any], guess: float | None) -> Any:
    """The noise model. With no option for it, its level is inferred, starting from ``guess``."""

    def value(name: str) -> Any:
        return each_value(f"--{name.replace('_', '-')}", getattr(options, name), view_of(options))

    camera = [name for name in _CAMERA if getattr(options, name) is not None]
    if camera and not options.counts:
        raise ValueError(f"--{camera[0].replace('_', '-')} describes a camera, so add --counts.")
    if options.robust and (options.counts or options.flux is not None):
        raise ValueError(
            "--robust is for Gaussian noise. With counts, leave outliers out by --mask."
        )
    if options.counts:
        return gp.PoissonCounts(**{name: value(name) for name in camera})
    if options.flux is not None:
        return gp.TransmissionCounts(value("flux"))
    if options.noise is not None:
        sd = positive("--noise", value("noise"), None)
        return gp.RobustNoise(sd) if options.robust else sd
    if guess is None:
        raise ValueError("Give the noise by --noise, --counts or --flux.")
    if options.robust:
        print(f"Taking the noise to be {guess:.3g}, from the differences of neighbours.")
    return gp.RobustNoise(guess) if options.robust else gp.UnknownNoise(guess)


def rough_noise(stack: np.ndarray, axes: tuple[int, ...]) -> float:
    """The noise's size, from fine detail along these axes, where a signal has little of it."""
    detail, variance = np.where(np.isfinite(stack), stack, np.nan).real, 1
    for axis in axes:
        if detail.shape[axis] >= 8:
            order = 1 if len(axes) > 1 else 2
            detail, variance = np.diff(detail, order, axis), variance * (2, 6)[order - 1]
    sizes = abs(detail[np.isfinite(detail)])
    if variance == 1 or not sizes.any():
        # Too low a guess does less harm than too high a one.
        return 0.01 * float(np.nanstd(stack) or np.nanmax(abs(stack)) or 1)
    return float((np.median(sizes) / 0.6745 or np.sqrt(np.mean(sizes**2))) / np.sqrt(variance))


def read_baseline(argument: str | None, instrument: Instrument) -> Any:
    """The curves of the baseline, in columns. A polynomial's are Legendre's."""
    shape = instrument.operator.output_shape
    if argument in (None, "constant"):
        return argument
    if argument not in _DEGREES:
        return read(argument, rows=instrument.order, columns=Order()).values
    if len(shape) > 1:
        raise ValueError(
            f"A {argument} baseline is for 1-D measurements. Give constant, or a file."
        )
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, shape[0]), _DEGREES[argument])


def described(options: Namespace) -> dict[str, str]:
    """The options that define the model, for the report."""
    names = ["blur", *["boundary"] * bool(options.blur), "matrix", "angles", "mask", "baseline"]
    names += ["noise", "robust", "counts", *_CAMERA, "flux", "lower", "upper", "seed"]
    given = {name.replace("_", " "): getattr(options, name, None) for name in names}
    return {
        name: "yes" if value is True else str(value)
        for name, value in given.items()
        if value is not None and value is not False
    }
