"""An inverse problem in standard form, for measurements that miss the same entries."""

import equinox as eqx
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.memo import remembered
from gibbsprior.core.precision import Array
from gibbsprior.inference.bounds import Box
from gibbsprior.inference.likelihoods import Likelihood
from gibbsprior.operators.base import Operator
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.structure.scale import ScaleLaw
from gibbsprior.structure.unions import Structure


class Problem(eqx.Module):
    """Everything but y, so that its factorisations serve every y. Vectors are flat.

    The posterior is ∝ exp(−energy(gauge, misfit)) inside the box.
    """

    body: StarBody
    center: Array
    scale: ScaleLaw
    likelihood: Likelihood
    level: ScaleLaw
    box: Box
    forward: Operator
    standardizer: Operator
    observed: Array
    half_count: Array
    log_jacobian: Array

    def __init__(
        self, prior: GibbsPrior, A: Operator, likelihood: Likelihood, box: Box, observed: np.ndarray
    ) -> None:
        self.body, self.center, self.scale = prior.body, prior.center.ravel(), prior.scale
        self.likelihood, self.level, self.box = likelihood, likelihood.level, box
        self.standardizer, log_jacobian = likelihood.standardizer(observed)
        self.forward = self.standardizer.after(A)
        self.observed, self.half_count = observed, np.asarray(observed.sum() / 2)
        self.log_jacobian = np.asarray(log_jacobian)

    @property
    def dim(self) -> int:
        """The number of unknowns."""
        return self.body.dim

    @property
    def is_gaussian(self) -> bool:
        """Whether the likelihood is Gaussian in x, given the noise level, with no bounds."""
        return self.likelihood.is_gaussian and self.box.is_everything

    @property
    def is_plain(self) -> bool:
        """Whether the noise is Gaussian of known size, with no bounds."""
        return self.is_gaussian and not self.level.is_random

    @remembered
    def structure(self) -> Structure | None:
        """What the body declares."""
        return self.body.structure()

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Rows of measurements in the units of ``forward``."""
        return self.standardizer.apply_rows(np.nan_to_num(values))

    def about_center(self, y: np.ndarray) -> np.ndarray:
        """What is left of standardised y for x − center to explain."""
        return y - self.forward.apply_rows(self.center) if self.center.any() else y

    def misfit(self, x: Array, y: Array) -> Array:
        """The misfit of one signal, in JAX."""
        return self.likelihood.misfit(self.forward.apply(x), y, self.observed)

    def misfit_rows(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The misfit along the last axis, in NumPy."""
        return self.likelihood.misfit(self.forward.apply_rows(x), y, self.observed)

    def energy(self, gauge: Array, misfit: Array) -> Array:
        """Minus the log posterior, up to a constant."""
        return self.scale.energy(gauge, self.dim) + self.level.energy(misfit, self.half_count)

    def potential_rows(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The energy along the last axis, in NumPy, ignoring the box."""
        return self.energy(self.body.gauge_rows(x - self.center), self.misfit_rows(x, y))

    def log_constant(self, y: np.ndarray) -> np.ndarray:
        """The log likelihood plus the misfit's energy, for each row of standardised y."""
        return self.likelihood.log_constant(y, self.observed) + self.log_jacobian
