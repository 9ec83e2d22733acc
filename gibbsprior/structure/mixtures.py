"""Finite mixtures: of Gaussians, and of the Gibbs priors of ellipsoids."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from gibbsprior.core.precision import CACHED_ENTRIES, AnyArray
from gibbsprior.core.threads import on_all_cores
from gibbsprior.operators.base import Operator
from gibbsprior.structure.scale import ScaleLaw


class GaussianMixture(NamedTuple):
    """The density Σ w_k N(mean_k, F_k F_kᵀ), where the F_k are the ``factors``."""

    log_weights: np.ndarray
    means: Float[np.ndarray, "parts dim"]
    factors: list[Operator]


class EllipsoidMixture(eqx.Module):
    """The density Σ w_k p_k, where p_k is the Gibbs prior of the gauge ‖W_k (x − c_k)‖₂.

    Attributes:
        log_determinants: log |det W_k|.
        scale: The parts' laws. A random one has an a and a b for each part.
    """

    log_weights: Float[np.ndarray, " parts"]
    centers: Float[np.ndarray, "parts dim"]
    whiteners: Float[np.ndarray, "parts dim dim"]
    log_determinants: Float[np.ndarray, " parts"]
    scale: ScaleLaw

    def __len__(self) -> int:
        return self.centers.shape[-2]

    @property
    def dim(self) -> int:
        """The number of entries in a signal."""
        return self.centers.shape[-1]

    @property
    def log_heights(self) -> np.ndarray:
        """log w_k less the log normaliser of each part."""
        return self.log_weights + self.log_determinants - log_ball_normalizer(self.dim)

    def part_scale(self, part: int) -> ScaleLaw:
        """The law of one part's scale."""
        return jax.tree.map(lambda values: np.asarray(values[part]), self.scale)

    def gauges(self, x: AnyArray) -> AnyArray:
        """The parts' gauges along a new last axis in place of x's, in NumPy or JAX."""
        rows = x.reshape(-1, self.dim)
        if isinstance(rows, np.ndarray):
            size = max(CACHED_ENTRIES // (2 * self.dim), 256)
            blocks = np.split(rows, range(size, len(rows), size))
            gauges = np.sqrt(np.concatenate(on_all_cores(self._squares, blocks, len(blocks) > 2)))
        else:
            squares = (((rows - self.centers[:, None]) @ self.whiteners.mT) ** 2).sum(axis=2).T
            # The square root's slope is infinite at a centre.
            gauges = (squares > 0) * jax.numpy.where(squares > 0, squares, 1) ** 0.5
        return gauges.reshape(*x.shape[:-1], len(self))

    def log_joint(self, gauges: AnyArray) -> AnyArray:
        """log(w_k p_k) at these ``gauges``."""
        return self.log_heights - self.scale.energy(gauges, self.dim)

    def log_density(self, x: AnyArray) -> AnyArray:
        """Along the last axis, in NumPy or JAX."""
        logsumexp: Any = special.logsumexp if isinstance(x, np.ndarray) else jax.nn.logsumexp
        return logsumexp(self.log_joint(self.gauges(x)), axis=-1)

    def own_gauges(self, x: np.ndarray) -> np.ndarray:
        """The gauge of each x in the part that it most probably belongs to."""
        gauges = self.gauges(x)
        return np.take_along_axis(gauges, self.log_joint(gauges).argmax(-1)[..., None], -1)[..., 0]

    def factors(self) -> np.ndarray:
        """For each part, the matrix L of its ellipsoid L·B at its typical scale."""
        typical = 1 / self.scale.slope(np.zeros(len(self)), 0)
        return typical[:, None, None] * np.linalg.inv(self.whiteners)

    def spread(self) -> np.ndarray:
        """A square root of the second moment about the origin, with each scale typical."""
        columns = [math.sqrt(self.dim + 1) * self.factors(), self.centers[..., None]]
        weighted = np.exp(self.log_weights / 2)[:, None, None] * np.concatenate(columns, axis=2)
        return np.transpose(np.linalg.qr(weighted.mT.reshape(-1, self.dim), mode="r"))

    def _squares(self, rows: np.ndarray) -> np.ndarray:
        images = ((rows - c) @ W.T for c, W in zip(self.centers, self.whiteners, strict=True))
        return np.stack([np.vecdot(image, image) for image in images], axis=1)


def log_ball_normalizer(dim: int) -> float:
    """log ∫ exp(−‖x‖₂) dx."""
    return dim / 2 * math.log(math.pi) - math.lgamma(dim / 2 + 1) + math.lgamma(dim + 1)
