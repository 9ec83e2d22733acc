"""The library's warnings. Bad input raises ``ValueError`` or ``TypeError``."""


class SamplingWarning(UserWarning):
    """Draws or weights failed their diagnostics, so estimates from them are not reliable."""


class ConvergenceWarning(UserWarning):
    """An optimiser stopped before it converged."""
