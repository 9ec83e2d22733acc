"""What tells whether a result came from a given posterior, so that it may be continued."""

import hashlib
from typing import NamedTuple

import numpy as np

from gibbsprior.inference.box import Box
from gibbsprior.inference.stack import Stack
from gibbsprior.structure.experts import ExpertField

_QUADRATURE_ERROR = 4e-5


class Origin(NamedTuple):
    """The measurements, one draw for the first of them with its log density, and the bounds.

    Results of version 0.2.0 do not name their bounds. ``u`` holds that draw's parameters.
    """

    y: np.ndarray
    x: np.ndarray
    lp: float
    bounds: str | None
    u: np.ndarray | None = None

    def require(self, stack: Stack) -> None:
        """Refuse any other posterior."""
        target, y = stack.blocks[0].target, stack.blocks[0].y[0]
        # The gauge of experts is a quadrature, and the energy takes it to the power d.
        slack = _QUADRATURE_ERROR * target.dim * target.declares(ExpertField)
        if not (
            np.array_equal(self.y.ravel(), stack.measurements.values.ravel(), equal_nan=True)
            and self.x.size == target.dim
            and (0 if self.u is None else self.u.size) == target.data.parameter_count
            and self.bounds in (None, digest(target.box))
            and target.box.holds(self.x)
            and np.isclose(
                -target.energy_rows(self.x, y, self.u), self.lp, rtol=1e-6, atol=1e-3 + slack
            )
        ):
            raise ValueError(
                "These draws come from another posterior: its prior, A, y, noise or bounds differ."
            )


def digest(box: Box) -> str:
    """A short name that differs for different bounds."""
    return hashlib.sha256(np.hstack(box.about(np.zeros(1))).tobytes()).hexdigest()[:16]
