"""Counts of photons or other events, as a counter or a camera reports them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

from gibbsprior.core.checks import positive, real_array
from gibbsprior.core.precision import AnyArray, Array, to_jax
from gibbsprior.inference.box import Box
from gibbsprior.inference.noise.base import NoiseModel, Slope, given_axes, per_measurement
from gibbsprior.inference.noise.read_noise import count_terms, log_sum

_ROUNDING = 1e-9


class PoissonCounts(NoiseModel):
    """y = gain·Poisson(Ax + background) + offset + Gaussian read noise. It needs a lower bound.

    Ax and the background are in photons, and a negative rate counts as 0. Each argument is one
    number, or one for each measurement.

    Args:
        background: The expected count with no signal.
        gain: The units of y for each photon.
        offset: What y reads in the dark.
        read_noise: The standard deviation of y in the dark, in the units of y.

    >>> camera = gp.PoissonCounts(background=2, gain=2.2, offset=100, read_noise=3.5)
    """

    background: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    read_noise: np.ndarray
    _has_read_noise: bool = eqx.field(static=True, repr=False)

    is_log_concave = True
    is_rate = True

    def __init__(
        self, background: Any = 0.0, gain: Any = 1.0, offset: Any = 0.0, read_noise: Any = 0.0
    ) -> None:
        self.given_axes = given_axes(
            background=background, gain=gain, offset=offset, read_noise=read_noise
        )
        self.background = _not_negative("background", background)
        self.gain, self.offset = positive("gain", gain, None), real_array("offset", offset)
        self.read_noise = _not_negative("read_noise", read_noise)
        self._has_read_noise = bool(self.read_noise.any())
        if self._has_read_noise:
            positive("read_noise, unless it is 0 for every measurement,", read_noise, None)

    @property
    def is_log_concave_below_zero(self) -> bool:
        return not self._has_read_noise

    def flattened(self, shapes: list[tuple[int, ...]], parts: int) -> NoiseModel:
        if parts > 1:
            raise TypeError("Poisson counts need a real A, but this one is complex.")
        names = ("background", "gain", "offset", "read_noise")
        return PoissonCounts(*(per_measurement(n, getattr(self, n), shapes, parts) for n in names))

    def check(self, y: np.ndarray, box: Box) -> None:
        if self._is_plain and (wrong := (y < 0) | (y % 1 > 0)).any():
            raise ValueError(
                f"Poisson counts must be whole numbers from 0, but y has {y[wrong][0]:g}. For a "
                "camera, give its gain, offset and read_noise."
            )
        if not self._has_read_noise and (wrong := y < self.offset - _ROUNDING * self.gain).any():
            raise ValueError(
                f"y has {y[wrong][0]:g}, which is below the offset. Give the camera's read_noise."
            )
        if box.lower is None:
            raise ValueError("Poisson rates cannot be negative, so pass bounds=(0, None) too.")

    def misfit(self, prediction: AnyArray, y: AnyArray, observed: Array) -> AnyArray:
        rate = self._rate(prediction, observed)
        return self._misfits(rate, self._counts(y, observed)).sum(axis=-1)

    def finite_misfit(
        self, prediction: AnyArray, y: AnyArray, observed: Array, softness: Array | float
    ) -> AnyArray:
        xp, counts = prediction.__array_namespace__(), self._counts(y, observed)
        floor = softness * xp.maximum(counts, 0) - observed * self.background
        short = xp.where(prediction < floor, floor - prediction, 0)
        # One term continues the logarithm's slope, and the other rounds the kink at a rate of 0.
        wall, near = short * (1 / softness - 1) + short**2 / softness, xp.minimum(short, softness)
        added = xp.where(counts > 0, wall, near**2 / (2 * softness) - near)
        rate = xp.where(short > 0, floor, prediction) + observed * self.background
        return (self._misfits(rate, counts) + added).sum(axis=-1)

    def slope_near(self, typical: Array, y: Array, observed: Array) -> tuple[Slope, Array]:
        if not self._has_read_noise:
            return super().slope_near(typical, y, observed)
        # The sum is costly, so a shifted Poisson law with its slope and curvature stands in.
        usual = jnp.maximum(self._rate(typical, observed), _ROUNDING)
        n, logs = count_terms(usual, self._counts(y, observed), self._variance)
        weights = jax.nn.softmax(logs, axis=0)
        mean = (weights * n).sum(axis=0) + 1e-30
        bend = (1 - (weights * (n - mean) ** 2).sum(axis=0) / mean).clip(0, 1)

        def slope(prediction: Array) -> Array:
            rate = self._rate(prediction, observed)
            return jnp.where(rate > 0, 1 - mean / (usual + bend * (rate - usual)), 0)

        return slope, observed * mean * bend / usual**2

    def log_constant(self, y: np.ndarray, observed: np.ndarray) -> np.ndarray:
        return (observed * self._log_peaks(self._counts(y, observed))).sum(axis=-1)

    def scores(self, rng: np.random.Generator, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
        rate = np.maximum(prediction + self.background, 1e-12)
        counts = self._counts(y, np.asarray(True))
        if not self._has_read_noise:
            return poisson_scores(rng, rate, counts.round())
        # At a draw of the true count, its score and the read noise are independent.
        n, logs = count_terms(rate, counts, self._variance)
        chosen = np.argmax(np.asarray(logs) + rng.gumbel(size=n.shape), axis=0)
        true = np.take_along_axis(np.asarray(n), chosen[None], 0)[0]
        total = np.sqrt(rate) * poisson_scores(rng, rate, true) + counts - true
        return total / np.sqrt(rate + self._variance)

    def gaussian_stand_in(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = ((y - self.offset) / self.gain).clip(0)
        # The noisiest row sets the weights, so that the stand-in is never the narrower.
        return (counts.max(axis=0) + 1 + self._variance) ** -0.5, counts + 0.5 - self.background

    def distribution(self, prediction: Array, observed: np.ndarray) -> dist.Distribution:
        rate = jnp.maximum(prediction + to_jax(self.background), jnp.finfo(prediction.dtype).tiny)
        return (dist.Poisson(rate) if self._is_plain else _Camera(rate, self)).mask(observed)

    def simulate(
        self, rng: np.random.Generator, prediction: np.ndarray, level: np.ndarray | float
    ) -> np.ndarray:
        y = self.gain * rng.poisson(np.maximum(prediction + self.background, 0)) + self.offset
        return y + self.read_noise * rng.standard_normal(y.shape) if self._has_read_noise else y

    def pointwise(self, prediction: np.ndarray, y: np.ndarray, level: np.ndarray) -> np.ndarray:
        seen = ~np.isnan(y)
        logs = self.log_densities(
            self._rate(prediction, seen), self._counts(np.nan_to_num(y), seen)
        )
        return np.where(seen, logs, np.nan)

    def log_densities(self, rate: Array, counts: Array) -> Array:
        """log p(y_i) at these rates, for y in photons."""
        return self._log_peaks(counts) - self._misfits(rate, counts)

    @property
    def _is_plain(self) -> bool:
        return not self._has_read_noise and (self.gain == 1).all() and not self.offset.any()

    @property
    def _variance(self) -> np.ndarray:
        return (self.read_noise / self.gain) ** 2

    def _rate(self, prediction: AnyArray, observed: Array) -> AnyArray:
        rate = prediction + observed * self.background
        return prediction.__array_namespace__().where(rate < 0, 0, rate)

    def _counts(self, y: AnyArray, observed: Array) -> AnyArray:
        counts = observed * (y - self.offset) / self.gain
        return counts if self._has_read_noise else counts * (counts > _ROUNDING)

    def _misfits(self, rate: Any, counts: Any) -> Any:
        if self._has_read_noise:
            return -log_sum(rate, counts, self._variance)
        xp, usable = rate.__array_namespace__(), (counts > 0) & (rate > 0)
        ratio = xp.where(usable, rate, 1) / xp.where(usable, counts, 1)
        return xp.where((counts > 0) & ~usable, xp.inf, rate - counts - counts * xp.log(ratio))

    def _log_peaks(self, counts: Array) -> Array:
        if self._has_read_noise:
            return 0 * counts - np.log(np.sqrt(2 * np.pi) * self.read_noise)
        functions = jax.scipy.special if isinstance(counts, jax.Array) else special
        return functions.xlogy(counts, counts) - counts - functions.gammaln(counts + 1)


class _Camera(dist.Distribution):
    """The law of ``PoissonCounts`` with a gain, an offset or read noise."""

    support = dist.constraints.real
    pytree_data_fields = ("rate", "noise")

    def __init__(self, rate: Array, noise: PoissonCounts) -> None:
        self.rate, self.noise = rate, noise
        super().__init__(rate.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        noise, shape, keys = to_jax(self.noise), sample_shape + self.shape(), jax.random.split(key)
        y = noise.gain * jax.random.poisson(keys[0], self.rate, shape) + noise.offset
        return y + noise.read_noise * jax.random.normal(keys[1], shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        counts = self.noise._counts(jnp.asarray(value), np.asarray(True))
        return self.noise.log_densities(self.rate, counts)


def poisson_scores(rng: np.random.Generator, rate: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Counts at positive rates, as standard normal numbers."""
    # The deviance takes over where the randomised quantile would round to 0 or 1.
    below = np.where(y > 0, special.pdtr(y - 1, rate), 0)
    level = below + rng.random(rate.shape) * (special.pdtr(y, rate) - below)
    deviance = np.sign(y - rate) * np.sqrt(2 * special.kl_div(y, rate).clip(0))
    return np.where(abs(level - 0.5) < 0.5 - 1e-12, special.ndtri(level), deviance)


def _not_negative(name: str, value: Any) -> np.ndarray:
    array = real_array(name, value)
    if (array < 0).any():
        raise ValueError(f"{name} must not be negative, but got {array.min():g}.")
    return array
