"""A profile ψ given as a user's function, whose moments come from quadrature."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gibbsprior.learning.sources import panels
from gibbsprior.learning.sources.bare import Potential, as_potential
from gibbsprior.learning.sources.profiles import Profile
from gibbsprior.results.precision import Array, in_float64, map_rows, to_jax, to_numpy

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
        return dim * s - map_rows(potential, np.exp(s)[:, None])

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
    moments = to_numpy(_moments(potential, to_jax(knots[::256]), dim))
    if decay < scan[-1] - scan[-1024] + 1e-3:
        moments[1] = np.inf
    return CustomProfile(dim, potential, moments, knots, np.r_[0, np.cumsum(masses / masses.sum())])


@eqx.filter_jit
def _moments(potential: Potential, edges: Array, dim: int) -> Array:
    log_profile = jax.vmap(lambda s: -potential(jnp.exp(s)[None]))
    mass = panels.integrate(lambda s: dim * s + log_profile(s), edges, 1e-12)
    first = panels.integrate(lambda s: (dim + 1) * s + log_profile(s), edges, 1e-12)
    mean_log = panels.average(
        lambda s: (dim * s + log_profile(s), log_profile(s)[:, None]), mass, 1
    )
    return jnp.stack([mass.logs[1], first.logs[1], mean_log[0]])
