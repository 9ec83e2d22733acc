"""The posterior that ``gibbsprior sample`` is asked for."""

from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import gibbsprior as gp
from gibbsprior.cli import forward, noise, priors
from gibbsprior.io.contents import Contents, View, times
from gibbsprior.io.names import Order
from gibbsprior.io.readers import read
from gibbsprior.io.storage import saved_order


@dataclass(frozen=True)
class Problem:
    """A posterior, and how its data came.

    Attributes:
        posterior: For one measurement, or a stack of them.
        file: The measurements' file.
        stack: The measurements along a first axis, with NaN where masked.
        signal: The names of the signal's entries.
        measurement: Those of a measurement's.
        has_same_units: Whether a measurement can be drawn over the signal.
        by_channel: Whether the stack is the channels of colour images, under a grey prior.
    """

    posterior: Any
    file: Contents
    stack: np.ndarray
    signal: Order
    measurement: Order
    has_same_units: bool
    by_channel: bool

    @property
    def is_alike(self) -> bool:
        """Whether a measurement has the entries of the signal."""
        return self.measurement is self.signal

    @property
    def has_channels(self) -> bool:
        """Whether the signals that ``as_given`` returns have channels."""
        return self.by_channel or self.posterior.prior.space.channel_axis is not None

    def as_given(self, stack: np.ndarray, is_signal: bool = True) -> np.ndarray:
        """A stack of signals or of measurements, with any channels last."""
        if self.by_channel:
            parts = stack.reshape(self.file.values.shape[-1], -1, *stack.shape[1:])
            return np.moveaxis(parts, 0, -1)
        axis = self.posterior.prior.space.channel_axis if is_signal or self.is_alike else None
        return stack if axis is None else np.moveaxis(stack, 1 + axis, -1)


def pose(options: Namespace, reference: Any) -> Problem:
    """Read every file, and say what was made of it."""
    path = priors.saved_path(options.prior)
    saved = path and priors.load_prior(path)
    loaded = {path: saved, options.reference: reference}
    signal = saved_order({name: prior for name, prior in loaded.items() if name})
    measurement = signal if options.matrix is None and options.angles is None else Order()
    blur, view = forward.read_blur(options.blur), noise.view_of(options)
    view = replace(view, volume=view.volume or forward.blurs_a_volume(blur))
    angles = None if options.angles is None else forward.read_angles(options.angles)
    file = read(options.measurements, view, columns=measurement, allow_missing=True)
    prior, seen, by_channel = _sized(options, saved, file, view, angles)
    instrument = forward.read_instrument(options, prior.space, blur, angles, signal, measurement)
    try:
        stack = instrument.measurements(seen)
    except ValueError as error:
        why = "Without --matrix, a measurement has the shape of the prior's signals."
        why = why if options.matrix is None else "That is one for each row of the matrix."
        raise ValueError(f"{error} {why}") from None
    if options.mask is not None:
        stack = np.where(forward.read_mask(options.mask, instrument), stack, np.nan)
    _say(options, prior, len(stack), may_be_volume=file.is_image and not (saved or view.volume))
    axes = (0,) if angles is not None else () if options.matrix else prior.space.spatial_axes
    if options.robust and options.noise is None and not axes:
        raise ValueError("With --matrix, --robust needs --noise, the size of the ordinary noise.")
    guess = noise.rough_noise(stack, tuple(1 + axis for axis in axes[-2:]))
    posterior = gp.Posterior(
        prior,
        instrument.operator,
        stack[0] if len(stack) == 1 else stack,
        noise.read_noise(options, instrument.each_value, guess),
        bounds=noise.bounds_of(options),
        baseline=noise.read_baseline(options.baseline, instrument),
    )
    has_same_units = measurement is signal and not (options.flux or options.gain or options.offset)
    return Problem(posterior, file, stack, signal, measurement, has_same_units, by_channel)


def _sized(
    options: Namespace, saved: Any, file: Contents, view: View, angles: np.ndarray | None
) -> tuple[Any, Contents, bool]:
    """As ``priors.fitted_to``, for any prior and any instrument."""
    shape = priors.given_shape(options, file.has_channels)
    if angles is not None:
        detectors, count, *channels = file.signal_shape(2)
        if count != len(angles):
            raise ValueError(
                f"{file.path} has {count} columns, but there are {len(angles)} angles."
                + f" If each row is one, write {file.spelled('transpose')}."
                * (detectors == len(angles))
            )
        shape = shape or (detectors, detectors, *channels)
    if saved and shape is None and options.matrix is None:
        return priors.fitted_to(saved, file)
    if saved:
        return saved if shape in (None, saved.event_shape) else saved.resized(shape), file, False
    if shape is None and options.matrix is not None:
        raise ValueError("With --matrix, a shipped prior needs --shape, such as --shape 64 64.")
    shape = shape or priors.own_shape(options.prior, file, view)
    return priors.shipped(options.prior, shape, file.has_channels or view.colour), file, False


def _say(options: Namespace, prior: Any, count: int, may_be_volume: bool) -> None:
    signals = "one signal" if count == 1 else f"{count} signals, each"
    has_slices = may_be_volume and (count > 1 or prior.space.channels > 3)
    hint = " If the file holds the slices of one volume, add --volume." * has_slices
    print(f"Recovering {signals} of {times(prior.event_shape)} under {options.prior}.{hint}")
