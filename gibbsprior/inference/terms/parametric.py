"""The data term of a ``Forward``, or of a baseline that cannot be integrated out."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array, map_rows
from gibbsprior.inference.box import Box
from gibbsprior.inference.forward import Parameters, Tangent
from gibbsprior.inference.noise.base import NoiseModel
from gibbsprior.inference.terms.data import DataTerm, chord_excess
from gibbsprior.operators.base import Operator
from gibbsprior.samplers.chains import Draws


class Parametric(DataTerm):
    """The samplers move a vector u along with x: f's parameters, then the baseline's c.

    ``forward`` is only the derivative in x, at a typical point. Draws hold u as "unconstrained".

    Attributes:
        tangent: The ``Forward``, if there is one.
        held: The u at which the methods that take x alone work.
    """

    tangent: Tangent | None
    held: np.ndarray

    def __init__(
        self,
        A: Operator,
        noise: NoiseModel,
        observed: np.ndarray,
        baseline: np.ndarray | None = None,
    ) -> None:
        super().__init__(A, noise, observed, baseline)
        self.tangent = A if isinstance(A, Tangent) else None
        own = np.zeros(0) if self.tangent is None else self.tangent.u
        self.held = np.r_[own, np.zeros(self.flat_count)]

    @property
    def parameters(self) -> Parameters | None:
        """Those of f."""
        return None if self.tangent is None else self.tangent.response.parameters

    @property
    def own_count(self) -> int:
        """How many entries of u belong to f."""
        return 0 if self.parameters is None else self.parameters.size

    @property
    def flat_count(self) -> int:
        """How many entries of u belong to the baseline."""
        return 0 if self.baseline is None or self.is_deflated else self.baseline.size

    @property
    def is_affine(self) -> bool:
        """Whether the prediction seems to be affine in x."""
        return self.tangent is None or self.tangent.is_affine

    @property
    def curvatures(self) -> np.ndarray:
        """About the curvature of ``parameter_energy`` along each entry of u."""
        return np.repeat([1.0, 0.0], [self.own_count, self.flat_count])

    @property
    def parameter_count(self) -> int:
        return len(self.held)

    @property
    def has_traps(self) -> bool:
        return True

    @property
    def unknowns(self) -> tuple[str, ...]:
        return (*super().unknowns, *(self.parameters.laws if self.parameters else ()))

    def predict(self, x: Array, u: Array | None = None) -> Array:
        u = self.held if u is None else u
        if self.tangent is None:
            prediction = self.forward.apply(x)
        else:
            prediction = self.standardizer.apply(self.tangent.response(x, u[: self.own_count]))
        if self.baseline is not None and self.flat_count:
            prediction += self.baseline.basis @ u[self.own_count :]
        return prediction

    def predict_rows(self, x: np.ndarray, u: np.ndarray | None = None) -> np.ndarray:
        u = np.broadcast_to(self.held if u is None else u, (*x.shape[:-1], len(self.held)))
        return map_rows(self._predict, np.concatenate([x, u], axis=-1))

    def parameter_energy(self, u: Array) -> Array:
        """Minus the log prior density of u."""
        if self.parameters is None or not self.own_count:
            return jnp.zeros((), u.dtype)
        return self.parameters.energy(u[: self.own_count])

    def parameter_energies(self, u: np.ndarray | None) -> np.ndarray | float:
        return map_rows(self.parameter_energy, u) if self.own_count and u is not None else 0.0

    def draw_parameters(self, rng: np.random.Generator, count: int) -> np.ndarray:
        own = np.zeros((count, 0)) if self.parameters is None else self.parameters.draw(rng, count)
        return np.hstack([own, np.zeros((count, self.flat_count))])

    def named(self, u: Array) -> dict[str, Array]:
        """What u stands for, in JAX."""
        found = {}
        if self.parameters is not None:
            found = self.parameters.named(self.parameters.values(u[: self.own_count]))
        if self.baseline is not None and self.flat_count:
            found["baseline"] = self.baseline.to_coefficients @ u[self.own_count :]
        return found

    def inferred(
        self, rng: np.random.Generator, draws: Draws, A: Operator, values: np.ndarray
    ) -> Draws:
        named = map_rows(self.named, draws["unconstrained"]) if len(self.held) else {}
        return named | super().inferred(rng, draws | named, A, values)

    def response_rows(self, A: Operator, draws: Draws) -> np.ndarray:
        if self.tangent is None:
            return super().response_rows(A, draws)
        u = draws.get("unconstrained", draws["x"][..., :0])
        return self.tangent.measure_rows(draws["x"], u[..., : self.own_count])

    def log_likelihood(
        self, x: np.ndarray, y: np.ndarray, u: np.ndarray | None = None
    ) -> np.ndarray:
        if u is None and len(self.held):
            raise ValueError(
                "p(y | x) has no formula while a parameter of f or the baseline is unknown. Use "
                "sample(log_likelihood=True), which gives it at each draw."
            )
        return super().log_likelihood(x, y, u)

    def require_ceiling(self) -> None:
        if self.flat_count:
            raise ValueError(
                "The bound needs the likelihood's largest value, which is not known for a "
                "baseline unless the noise is Gaussian. reweight() needs no such value."
            )

    def concavity_faults(self, box: Box) -> list[str]:
        if self.tangent is None:
            # Integrating variables out of a log-concave density leaves one (Prékopa).
            return super().concavity_faults(box)
        fault = "has unknown parameters" if self.own_count else "is not linear"
        return [f"the forward model {fault}", *super().concavity_faults(box)]

    def midpoint_excess(self, points: np.ndarray, y: np.ndarray) -> np.ndarray:
        if len(self.held):
            return np.full(len(points), -np.inf)
        return chord_excess(self.energy(self.misfit_rows(points, y)))

    def at(self, x: np.ndarray, u: np.ndarray | None) -> DataTerm:
        u = self.held if u is None else u
        term = eqx.tree_at(lambda term: term.held, self, u)
        if self.tangent is None:
            return term
        tangent = eqx.tree_at(lambda A: (A.x, A.u), self.tangent, (x, u[: self.own_count]))
        return eqx.tree_at(lambda term: term.forward, term, self.standardizer.after(tangent))

    def _predict(self, both: Array) -> Array:
        dim = self.forward.shape[1]
        return self.predict(both[:dim], both[dim:])
