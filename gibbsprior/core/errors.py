"""The library's warnings. Bad input raises ``ValueError`` or ``TypeError``."""

import traceback
import warnings
from itertools import takewhile


class SamplingWarning(UserWarning):
    """Draws or weights failed their diagnostics, so estimates from them are not reliable."""


class MisfitWarning(UserWarning):
    """The model does not explain the measurements, so its error bars are not to be trusted."""


class ConvergenceWarning(UserWarning):
    """An optimiser stopped before it converged."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the caller's own line, however deep in the library this is."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    own = takewhile(lambda name: name.startswith(("gibbsprior.", "contextlib")), modules)
    warnings.warn(message, category, stacklevel=2 + len(list(own)))
