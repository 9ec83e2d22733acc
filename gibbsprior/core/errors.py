"""The library's warnings. Bad input raises ``ValueError`` or ``TypeError``."""

import inspect
import warnings


class SamplingWarning(UserWarning):
    """Draws or weights failed their diagnostics, so estimates from them are not reliable."""


class MisfitWarning(UserWarning):
    """The model does not explain the measurements, so its error bars are not to be trusted."""


class ConvergenceWarning(UserWarning):
    """An optimiser stopped before it converged."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's own line, however deep in the library this is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("gibbsprior.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
