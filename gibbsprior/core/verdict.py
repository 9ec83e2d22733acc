"""The answer to a yes-or-no question, with its grounds."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether a property holds. It prints as a sentence, and ``bool(verdict)`` is ``holds``.

    Attributes:
        holds: True, False, or None when it is undecided.
        proved: True for a theorem or a witness; False for numerical evidence alone.
        reason: The grounds, as a clause.
        witness: When it fails, two points whose midpoint breaks the property.
        claim: The property, such as "convex".
    """

    holds: bool | None
    proved: bool
    reason: str
    witness: tuple[np.ndarray, np.ndarray] | None = field(default=None, compare=False, repr=False)
    claim: str = "convex"

    def __bool__(self) -> bool:
        if self.holds is None:
            raise ValueError(f"This verdict is neither true nor false; test `.holds`. {self}")
        return self.holds

    def __repr__(self) -> str:
        if self.holds is None:
            return f"Not known to be {self.claim}: {self.reason}."
        answer = self.claim.capitalize() if self.holds else f"Not {self.claim}"
        return f"{answer} ({'proved' if self.proved else 'not proved'}): {self.reason}."
