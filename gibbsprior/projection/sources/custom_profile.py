"""A profile ψ given as a user's function, whose moments come from quadrature."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.core.precision import Array, in_float64
from gibbsprior.numerics import panels
from gibbsprior.projection.sources.potential import Potential, as_potential
from gibbsprior.projection.sources.profiles import Profile

_FARTHEST = 60.0
_NEGLIGIBLE = 40.0


class CustomProfile(Profile):
    """ψ = exp(−potential), with a table of the gauge's law over ``knots`` of log t."""

    potential: Potential
    moments: np.ndarray
    knots: np.ndarray
    cumulative: np.ndarray

    is_continuous = False

    def log_value(self, t: Array) -> Array:
        return -self.potential(t[None])

    def log_moments(self) -> tuple[float, float]:
        return float(self.moments[0]), float(self.moments[1])

    def mean_log_value(self) -> float:
        return float(self.moments[2])

    def draw(self, key: Array, count: int) -> Array:
        return jnp.exp(jnp.interp(jax.random.uniform(key, (count,)), self.cumulative, self.knots))


@in_float64
def custom_profile(log_profile: Callable[[Array], Array], dim: int) -> CustomProfile:
    """Integrate a function of one number for a density in ``dim`` dimensions."""
    potential = as_potential(log_profile, ())

    def log_masses(s: np.ndarray) -> np.ndarray:
        return dim * s - potential.rows(np.exp(s)[:, None])

    scan = np.linspace(-_FARTHEST, _FARTHEST, 2**17)
    logs = log_masses(scan)
    decay = logs[-1024] - logs[-1] if logs[-1] > -np.inf else np.inf
    if not (np.isfinite(logs.max()) and decay > 1e-3 and logs[0] < logs.max() - 10):
        raise ValueError(
            f"∫ t^{dim - 1} ψ(t) dt must be positive and finite, but is not for this log_profile."
        )
    matters = (logs > logs.max() - _NEGLIGIBLE) | (logs + scan > (logs + scan).max() - _NEGLIGIBLE)
    first, last = np.flatnonzero(matters)[[0, -1]]
    knots = np.linspace(scan[max(first - 1, 0)], scan[min(last + 1, len(scan) - 1)], 2**16 + 1)
    masses = np.exp(log_masses((knots[1:] + knots[:-1]) / 2) - logs.max())
    moments = _moments(potential, knots[::256], dim, logs.max(), (logs + scan).max())
    if decay < scan[-1] - scan[-1024] + 1e-3:
        moments[1] = np.inf
    return CustomProfile(dim, potential, moments, knots, np.r_[0, np.cumsum(masses / masses.sum())])


def _moments(potential: Potential, edges: np.ndarray, dim: int, *log_units: float) -> np.ndarray:
    """The two log moments and the mean of log ψ, from integrands whose peaks are ``log_units``."""

    def integrands(s: np.ndarray) -> np.ndarray:
        log_values = -potential.rows(np.exp(s)[..., None])
        mass, first = (np.exp((dim + n) * s + log_values - log_units[n]) for n in (0, 1))
        return np.stack([mass, first, mass * np.where(mass > 0, log_values, 0)])

    mass, first, total = panels.integrate_rows(integrands, edges, 1e-13)
    return np.r_[np.log([mass, first]) + log_units, total / mass]
