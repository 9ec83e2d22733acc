"""The interface of a data source: the distribution P that is projected."""

from __future__ import annotations

import abc
import math
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import numpy as np

from gibbsprior.bodies.base import StarBody
from gibbsprior.core.estimate import Estimate
from gibbsprior.core.precision import BLOCK_ENTRIES, Array, in_float64, map_rows, to_jax
from gibbsprior.operators.base import Operator

_BLOCK = 256

Box = tuple[np.ndarray, np.ndarray]
"""The lower and upper limits of each coordinate."""


class Projection(NamedTuple):
    """A fitted body, the cross-entropy −E_P log p_K of its density, and the route to it."""

    body: StarBody
    cross_entropy: Estimate
    method: str


class NoProjection(ValueError):
    """A source breaks a condition of Theorem 3."""

    @classmethod
    def for_infinite_mean(cls) -> NoProjection:
        return cls(
            "Theorem 3 needs a finite mean, E‖x‖ < ∞, but this distribution's tails are too heavy "
            "(as a Cauchy's are), so every fixed-scale Gibbs density is infinitely far from it. "
            'Use lighter tails, or fit(draws, scale="random").'
        )


class Rays(eqx.Module):
    """The integrals for n = d − 1, the density of directions, and n = d, which is ρ_P^(d+1)."""

    @abc.abstractmethod
    def log_moments(self, x: Array) -> Array:
        """The two logs, for one x ≠ 0. Only the second may be differentiated."""

    @property
    def are_costly(self) -> bool:
        """Whether each ray takes an adaptive quadrature."""
        return False

    def refined(self) -> Rays:
        """These rays with a far finer search for narrow peaks, where they have such a search."""
        return self

    @in_float64
    def log_moment_rows(self, x: np.ndarray) -> np.ndarray:
        """``log_moments`` of each row, on NumPy float64, in blocks of one compiled size."""
        blocks = np.resize(x, (max(-(-len(x) // _BLOCK), 1), _BLOCK, x.shape[1]))
        rays = to_jax(self)
        return np.concatenate([map_rows(rays.log_moments, block) for block in blocks])[: len(x)]


class Source(eqx.Module):
    """A probability density on signals of ``shape``. Its methods take flat vectors."""

    shape: tuple[int, ...] = eqx.field(static=True)

    tolerance: ClassVar[float] = 1e-7
    """The relative error that integrals along rays are held to."""

    @property
    def dim(self) -> int:
        return math.prod(self.shape)

    @abc.abstractmethod
    def point_log_density(self, x: Array) -> Array:
        """The normalised log density of one point, in JAX; −∞ outside the support."""

    @abc.abstractmethod
    def draw(self, key: Array, count: int) -> Array:
        """Draws of shape (count, dim), in JAX."""

    def known_mean(self) -> np.ndarray | None:
        """Hook: the mean, if it needs no draws; NaN or infinite if there is none."""
        return None

    def location(self) -> np.ndarray:
        """The default centre: the mean, or the point that the density's contours surround."""
        mean = self.known_mean()
        return self.sample(2**16, 0).mean(axis=0) if mean is None else mean

    @property
    def has_mean(self) -> bool:
        """False if E‖x‖ is known to be infinite."""
        mean = self.known_mean()
        return mean is None or bool(np.isfinite(mean).all())

    @property
    def modes_found(self) -> int:
        """Hook: the number of modes that came from a search, which may have missed others."""
        return 0

    @property
    def caveat(self) -> str:
        """The clause that ends the method of any result which rests on a search for modes."""
        modes = "one mode" if self.modes_found == 1 else f"{self.modes_found} modes"
        clause = f", assuming that the log density has only the {modes} that a search found"
        return clause if self.modes_found else ""

    @property
    def is_log_concave(self) -> bool:
        """Hook: True only if that is a theorem."""
        return False

    @property
    def is_continuous(self) -> bool:
        """Hook: True only if the density is known to have no jump inside its box."""
        return False

    @property
    def normalizer_error(self) -> float:
        """Hook: the standard error of the constant in the log density."""
        return 0.0

    def box(self) -> Box | None:
        """Hook: limits outside which the density is zero."""
        return None

    def entropy(self) -> float | None:
        """Hook: −E log p, where there is a formula."""
        return None

    def closed_projection(self, center: np.ndarray, seed: int) -> Projection | None:
        """Hook: the fitted body about ``center``, where there is a formula."""
        return None

    def closed_cross_gauge(self, body: StarBody, center: np.ndarray) -> float | None:
        """Hook: E‖x − center‖ in the gauge of ``body``, where there is a formula."""
        return None

    def closed_log_evidence(self, forward: Operator, y: np.ndarray) -> float | None:
        """Hook: log E exp(−‖forward(x) − y‖²/2), where there is a formula."""
        return None

    def special_rays(self, center: np.ndarray) -> Rays | None:
        """Hook: the integrals along rays from ``center``, if they need no general quadrature."""
        return None

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log density along the last axis, on NumPy float64."""
        return map_rows(self.point_log_density, x)

    @in_float64
    def sample(self, count: int, seed: int) -> np.ndarray:
        """Draws of shape (count, dim), in NumPy float64."""
        size = min(4096, max(BLOCK_ENTRIES // self.dim, 1))
        seeds = np.random.default_rng(seed).integers(2**31, size=-(-count // size))
        source = to_jax(self)
        blocks = [_draw(source, np.asarray(block_seed), size) for block_seed in seeds]
        return np.concatenate(blocks)[:count]


@eqx.filter_jit
def _draw(source: Source, seed: Array, count: int) -> Array:
    return source.draw(jax.random.key(seed), count)


def dilated_to_fit(body: StarBody, mean_gauge: Estimate, method: str) -> Projection:
    """The dilate of a body in which the source's mean gauge is d."""
    dim, ratio = body.dim, mean_gauge.value / body.dim
    constant = dim * (1 + math.log(ratio)) + math.lgamma(dim + 1)
    cross_entropy = Estimate(constant, mean_gauge.stderr / ratio, mean_gauge.method)
    fitted = body if math.isclose(ratio, 1, rel_tol=1e-12) else body.dilate(ratio)
    return Projection(fitted, cross_entropy + body.log_volume(), method)


def dilated_by_volume(
    body: StarBody, log_volume: Estimate, method: str, normalizer_error: float = 0.0
) -> Projection:
    """The fitted body vol(L_P)·L_P, from L_P and its volume.

    The part of the volume's error that is the source's ``normalizer_error`` does not enter the
    dilate, so the cross-entropy has it once and the rest d + 1 times.
    """
    dim = body.dim
    rest = math.sqrt(max(log_volume.stderr**2 - normalizer_error**2, 0))
    cross_entropy = Estimate(
        (dim + 1) * log_volume.value + dim + math.lgamma(dim + 1),
        math.hypot((dim + 1) * rest, normalizer_error),
        log_volume.method,
    )
    return Projection(body.dilate(math.exp(log_volume.value)), cross_entropy, method)
