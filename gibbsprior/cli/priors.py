"""The priors that the command line names, at the size of the signals."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gibbsprior as gp
from gibbsprior.cli.parser import SHIPPED
from gibbsprior.io.contents import Contents, View


def saved_path(name: str) -> Path | None:
    """The file of a prior, or None for a shipped one."""
    if name in SHIPPED and not Path(name).is_file():
        return None
    if not Path(name).suffix and not Path(name).exists():
        raise ValueError(f"{name} is neither a file nor one of the priors {', '.join(SHIPPED)}.")
    return Path(name)


def load_prior(path: Path) -> Any:
    """A saved prior."""
    if not hasattr(prior := gp.load(path), "event_shape"):
        raise ValueError(f"{path} is a saved summary, but a prior was expected here.")
    return prior


def shipped(name: str, shape: tuple[int, ...], has_channels: bool) -> Any:
    """A prior that needs no examples."""
    axis = -1 if has_channels else None
    if name == "tv":
        return gp.total_variation_prior(shape, isotropic=True, channel_axis=axis)
    return gp.image_prior(shape, name, channel_axis=axis)


def given_shape(options: Namespace, has_channels: bool = False) -> tuple[int, ...] | None:
    """The shape of ``--shape``, which may leave out the three colours."""
    if options.shape is None:
        return None
    return (
        *options.shape,
        *[3] * (has_channels and len(options.shape) == 2 and not options.colour),
    )


def own_shape(name: str, file: Contents, view: View) -> tuple[int, ...]:
    """The shape of the signals in a file, where no saved prior tells."""
    shape = file.values.shape
    if view.volume:
        return file.signal_shape(3)
    if file.is_image or name == "photograph":
        return file.signal_shape(2)
    if not file.has_channels and shape[2:] == (3,):
        raise ValueError(
            f"{file.path} may hold one colour image. If so, add --colour; if not, --shape "
            f"{shape[1]} 3."
        )
    is_line = sum(length > 1 for length in shape) - file.has_channels < 2
    return file.signal_shape(1 if file.is_table or is_line else 2)


def fitted_to(prior: Any, file: Contents) -> tuple[Any, Contents, bool]:
    """A saved prior, resized to a file's signals if it can be; and the file as it sees it.

    A prior for grey images takes each channel of a colour one as a signal, and the flag says so.
    """
    shape, values, axis = prior.event_shape, file.values, prior.space.channel_axis
    if by_channel := file.has_channels and axis is None and values.shape[-len(shape) :] != shape:
        print(f"The prior is for grey images, so each channel of {file.path} is one.")
        values = np.moveaxis(values, -1, 0)
    if file.is_image and axis is not None and not file.has_channels:
        raise ValueError(f"The prior is for colour images, but {file.path} is grey.")
    file = replace(file, values=values, has_channels=False)
    if by_channel:
        file = replace(file, options={"no-transpose": ""})
    is_flat = values.shape[-1:] == (prior.center.size,) or values.shape == (prior.center.size, 1)
    fits = values.shape[-len(shape) :] == shape or (is_flat and not file.is_image)
    if not fits and values.ndim >= len(shape) and hasattr(prior, "resized"):
        wanted = file.signal_shape(len(shape))
        # A prior of fixed size stays, and the file is then refused for its shape.
        with suppress(ValueError):
            prior = prior.resized(wanted)
    return prior, file, by_channel
