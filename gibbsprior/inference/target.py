"""What every algorithm is given: a prior term, a data term, a signal space and a box."""

from typing import TypeVar

import equinox as eqx
import numpy as np

from gibbsprior.core.precision import AnyArray
from gibbsprior.core.space import SignalSpace
from gibbsprior.inference.box import Box
from gibbsprior.inference.terms.data import DataTerm, LinearGaussian
from gibbsprior.inference.terms.prior import PriorTerm

Form = TypeVar("Form")


class Target(eqx.Module):
    """The density ∝ exp(−prior energy − data energy) inside the box, for any standardised y."""

    prior: PriorTerm
    data: DataTerm
    space: SignalSpace = eqx.field(static=True)
    box: Box

    @property
    def dim(self) -> int:
        """The number of unknowns."""
        return self.space.dim

    @property
    def center(self) -> np.ndarray:
        """The prior's centre. Samplers work on x − center."""
        return self.prior.center

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The names in a draw that belong to the posterior. The rest are statistics."""
        return ("x", *self.prior.unknowns, *self.data.unknowns)

    @property
    def watched(self) -> tuple[str, ...]:
        """What the diagnostics judge. The chance of an outlier follows x, and is seldom not 0."""
        return (*(name for name in self.unknowns if name != "outlier"), "lp")

    @property
    def is_conjugate(self) -> bool:
        """Whether a Gaussian prior would give a Gaussian posterior."""
        is_known = not self.data.level.is_random
        return isinstance(self.data, LinearGaussian) and is_known and self.box.is_everything

    def declares(self, form: type[Form]) -> bool:
        """Whether the prior has this structure."""
        return isinstance(self.prior.structure(), form)

    def declared(self, form: type[Form]) -> Form:
        """The prior's structure, for a route that needs this one."""
        structure = self.prior.structure()
        assert isinstance(structure, form)
        return structure

    def about_center(self, y: np.ndarray) -> np.ndarray:
        """What is left of standardised y for x − center to explain."""
        return y - self.data.forward.apply_rows(self.center) if self.center.any() else y

    def energy(self, gauge: AnyArray, misfit: AnyArray) -> AnyArray:
        """Minus the log posterior, up to a constant."""
        return self.prior.energy(gauge) + self.data.energy(misfit)

    def energy_rows(self, x: np.ndarray, y: np.ndarray, u: np.ndarray | None = None) -> np.ndarray:
        """The energy of signals and any parameters along the last axis, ignoring the box."""
        gauge, misfit = self.prior.gauge_rows(x - self.center), self.data.misfit_rows(x, y, u)
        return self.energy(gauge, misfit) + self.data.parameter_energies(u)
