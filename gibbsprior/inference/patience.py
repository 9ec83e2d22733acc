"""How long a default run goes on when its diagnostics fail."""

import math

from gibbsprior.inference.diagnostics import Diagnosis
from gibbsprior.inference.run import Run
from gibbsprior.inference.stack import Stack

MOST_STEPS = 16
"""The cap on work: this many times the steps of the draws asked for, or else of 100 to 1,000."""

_USUAL_ENTRIES = 2**24
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 4.0


class Patience:
    """The rule, for a run that returns ``count`` draws, or with None as many as it needs."""

    def __init__(self, run: Run, stack: Stack, count: int | None) -> None:
        self.usual = count or min(max(_USUAL_ENTRIES // stack.target.dim, 100), 1000)
        self.count, self.is_fixed = count, count is not None and run.thin is not None
        self.last_step, self.shortfall, self.has_stalled = 0, math.inf, False

    def factor(self, run: Run, diagnosis: Diagnosis) -> float:
        """How many times as long the next try should be, or 0 to stop."""
        if diagnosis.shortfall <= 1 or self.is_fixed or run.is_interrupted:
            return 0
        # Thinning cannot make draws better than independent ones.
        if self.count and run.chains * self.count < 1.5 * diagnosis.ess_limit:
            return 0
        thin, before = run.thin or 1, self.shortfall
        self.last_step = self.last_step or run.warmup + MOST_STEPS * thin * self.usual
        self.shortfall = diagnosis.shortfall
        self.has_stalled = diagnosis.is_severe and self.shortfall >= 0.75 * before
        room = (self.last_step - run.time) // (run.kept * thin)
        if self.has_stalled or room < 2:
            return 0
        return min(max(1.2 * self.shortfall, _LEAST_GROWTH), _MOST_GROWTH, room)
