"""A number with its standard error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri


@dataclass(frozen=True)
class Estimate:
    """A number that may be estimated. ``float(estimate)`` is its value.

    Attributes:
        value: A float, or an array with one entry for each measurement of a stack.
        stderr: Its standard error, 0 when it is exact.
        method: How it was computed.
    """

    value: Any
    stderr: Any = 0.0
    method: str = "closed form"

    def __post_init__(self) -> None:
        value, stderr = np.broadcast_arrays(np.array(self.value, float), self.stderr)
        object.__setattr__(self, "value", value.copy() if value.ndim else float(value))
        object.__setattr__(self, "stderr", stderr.astype(float) if value.ndim else float(stderr))

    def __float__(self) -> float:
        return float(self.value)

    def __add__(self, other: Estimate | Any) -> Estimate:
        """Add a constant, or an estimate whose error is independent of this one's."""
        if not isinstance(other, Estimate):
            return replace(self, value=self.value + other)
        rougher = other if np.max(other.stderr) > np.max(self.stderr) else self
        return Estimate(
            self.value + other.value, np.hypot(self.stderr, other.stderr), rougher.method
        )

    def __mul__(self, factor: float) -> Estimate:
        return Estimate(self.value * factor, self.stderr * abs(factor), self.method)

    def __sub__(self, other: Estimate | Any) -> Estimate:
        return self + other * -1

    def upper(self, level: float) -> Any:
        """The one-sided upper confidence limit at ``level``, such as 0.99."""
        return self.value + ndtri(level) * self.stderr

    def lower(self, level: float) -> Any:
        """The one-sided lower confidence limit at ``level``."""
        return self.value - ndtri(level) * self.stderr

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else str(self)

    def __str__(self) -> str:
        value = np.array2string(np.asarray(self.value), formatter={"all": "{:.6g}".format})
        stderr = np.array2string(np.asarray(self.stderr), formatter={"all": "{:.2g}".format})
        error = f" ± {stderr}" if np.any(self.stderr) else ""
        return f"{value}{error} ({self.method})"
