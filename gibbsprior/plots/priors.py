"""Pictures of a body or a prior, against the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from gibbsprior.bodies.base import StarBody, require_body
from gibbsprior.core.checks import real_array
from gibbsprior.plots.axes import axes_or_new
from gibbsprior.priors.gibbs import GibbsPrior
from gibbsprior.priors.mixture import GibbsMixture

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHARE = 0.9
_MOST_POINTS = 3000
_DOTS: dict[str, Any] = {"s": 4, "color": "0.45", "alpha": 0.5, "lw": 0}


def plot_body(
    body_or_prior: StarBody | GibbsPrior | GibbsMixture,
    data: Any = None,
    *,
    ax: Axes | None = None,
    plane: Any = None,
    color: Any = "C0",
    label: str | None = None,
) -> Axes:
    """A body's boundary in two or three dimensions, and a planar section of it above that.

    A body is drawn at its own size. A prior is drawn as the contour of its density that holds 90%
    of the plotted data, or without data, of its own mass. A mixture is drawn cluster by cluster.

    Args:
        body_or_prior: What to draw.
        data: Signals along the first axis. In a section they are projected onto the plane.
        ax: The axes. A three-dimensional body on plain axes is drawn as a section.
        plane: The section through the centre: two coordinates, such as (0, 3), or two signals that
            span it. By default, the data's two principal axes, or else the first two coordinates.
        color: The boundary's colour.
        label: The boundary's name in a legend.

    Returns:
        The axes.

    Example:
        >>> ax = gp.plots.plot_body(gp.LpBall(2, 1))
    """
    if isinstance(body_or_prior, GibbsMixture):
        return _plot_clusters(body_or_prior, data, ax, plane, color, label)
    prior = body_or_prior if isinstance(body_or_prior, GibbsPrior) else None
    body = require_body(body_or_prior if prior is None else prior.body, "body_or_prior")
    if body.dim < 2:
        raise ValueError("plot_body needs at least two dimensions, but this body has one.")
    center = np.zeros(body.dim) if prior is None else prior.center.ravel()
    offsets = None if data is None else _rows("data", data, body.dim) - center
    is_solid = body.dim == 3 and plane is None and (ax is None or ax.name == "3d")
    basis, names = _coordinates(range(3), 3) if is_solid else _plane(plane, body.dim, offsets)
    size = 1.0 if prior is None else _contour(prior, basis, offsets)
    axes = axes_or_new(ax, "3d" if is_solid else None)
    if offsets is not None:
        shown = (center + offsets[:: -(-len(offsets) // _MOST_POINTS)]) @ basis.T
        axes.scatter(*shown.T, **_DOTS)
    directions = _sphere() if is_solid else _circle()
    edge = np.moveaxis(size * _boundary(body, basis, directions) + basis @ center, -1, 0)
    if is_solid:
        axes.plot_surface(*edge, color=color, alpha=0.5, lw=0, label=label, rcount=65, ccount=129)
    else:
        axes.plot(*edge, color=color, label=label)
    axes.set(aspect="equal", **dict(zip(("xlabel", "ylabel", "zlabel"), names, strict=False)))
    return axes


def plot_gauges(prior: GibbsPrior | GibbsMixture, examples: Any, *, ax: Axes | None = None) -> Axes:
    """The gauges of examples against their law under the prior: Gamma(d, 1) for a fixed scale.

    A histogram much wider than the curve calls for ``scale="random"``.

    Args:
        prior: The prior to check.
        examples: Signals along the first axis.
        ax: The axes.

    Returns:
        The axes.

    Example:
        >>> examples = np.random.default_rng(0).laplace(size=(200, 2))
        >>> ax = gp.plots.plot_gauges(gp.GibbsPrior(gp.LpBall(2, 1)), examples)
    """
    parts, weights = (
        ([prior], [1]) if isinstance(prior, GibbsPrior) else (prior.parts, prior.weights)
    )
    gauges = prior.gauges(examples).ravel()
    name = "the prior's law" if parts[0].scale.is_random else f"Gamma({prior.dim}, 1)"
    low = min(_gauge_quantile(part, 0.001) for part in parts)
    high = max(_gauge_quantile(part, 0.99) for part in parts)
    low, high = gauges[gauges > 0].min(initial=low), gauges.max(initial=high)
    edges, grid = np.geomspace(low, high, 41), np.geomspace(low, high, 1000)
    counts = np.histogram(gauges.clip(edges[0], edges[-1]), edges)[0]
    ax = axes_or_new(ax)
    ax.stairs(counts, edges, fill=True, alpha=0.5, label="examples")
    per_bin = len(gauges) * np.log(edges[1] / edges[0])
    density = np.dot(weights, [_gauge_density(part, grid) for part in parts])
    ax.plot(grid, per_bin * grid * density, "k", lw=1.2, label=name)
    ax.set_xscale("log" if high > 10 * low else "linear")
    ax.set(xlabel="gauge ‖x − center‖", ylabel="examples")
    ax.legend(frameon=False)
    return ax


def _plot_clusters(
    mixture: GibbsMixture, data: Any, ax: Axes | None, plane: Any, color: Any, label: str | None
) -> Axes:
    """Every cluster with its own data, in parallel planes."""
    rows = np.empty((0, mixture.dim)) if data is None else _rows("data", data, mixture.dim)
    owners = mixture.membership(rows.reshape(-1, *mixture.event_shape)).argmax(axis=1)
    is_solid = mixture.dim == 3 and plane is None and (ax is None or ax.name == "3d")
    names = {}
    if mixture.dim > 1 and not is_solid:
        plane, titles = _plane(plane, mixture.dim, rows - mixture.center.ravel())
        names = dict(zip(("xlabel", "ylabel"), titles, strict=True))
    for index, part in enumerate(mixture.parts):
        own = rows[owners == index] if index in owners else None
        ax = plot_body(part, own, ax=ax, plane=plane, color=color, label=None if index else label)
    assert ax is not None
    ax.set(**names)
    return ax


def _rows(name: str, signals: Any, dim: int) -> np.ndarray:
    array = real_array(name, signals)
    if array.ndim < 2 or not len(array) or array[0].size != dim:
        raise ValueError(
            f"{name} must be signals of {dim} entries, one to a row, not shape {array.shape}."
        )
    return array.reshape(-1, dim)


def _coordinates(indices: Any, dim: int) -> tuple[np.ndarray, list[str]]:
    basis = np.array([np.arange(dim) == index for index in indices], float)
    return basis, [f"x[{index}]" for index in indices]


def _plane(plane: Any, dim: int, offsets: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    """Two orthonormal rows, and their names."""
    if plane is None and dim > 2 and offsets is not None and len(offsets) > 1:
        axes = np.linalg.svd(offsets[:_MOST_POINTS], full_matrices=False)[2]
        return axes[:2], ["first principal axis", "second principal axis"]
    if np.ndim(plane) < 2:
        rows, names = _coordinates((0, 1) if plane is None else np.atleast_1d(plane), dim)
    else:
        rows, names = _rows("plane", plane, dim), ["along the first signal", "across it"]
    if len(rows) != 2 or np.linalg.matrix_rank(rows) < 2:
        raise ValueError(
            f"plane must be two different coordinates from 0 to {dim - 1}, or two independent "
            f"signals, but got {plane!r}."
        )
    Q, R = np.linalg.qr(rows.T)
    return (Q * np.sign(np.diag(R))).T, names


def _contour(prior: GibbsPrior, basis: np.ndarray, offsets: np.ndarray | None) -> float:
    """The gauge on the contour to draw."""
    if offsets is not None:
        return np.quantile(prior.body.gauge_rows(offsets @ basis.T @ basis), _SHARE)
    return _gauge_quantile(prior, _SHARE)


def _gauge_quantile(prior: GibbsPrior, level: float) -> float:
    """Gauges of draws are gamma or beta prime. scipy.stats has both, but is slow to import."""
    scale: Any = prior.scale
    if not scale.is_random:
        return special.gammaincinv(prior.body.dim, level)
    return scale.b * (1 / special.betaincinv(scale.a, prior.body.dim, 1 - level) - 1)


def _gauge_density(prior: GibbsPrior, gauges: np.ndarray) -> np.ndarray:
    scale: Any = prior.scale
    dim = prior.body.dim
    if not scale.is_random:
        return np.exp((dim - 1) * np.log(gauges) - gauges - special.gammaln(dim))
    logs = -dim * np.log1p(scale.b / gauges) - scale.a * np.log1p(gauges / scale.b)
    return np.exp(logs - special.betaln(dim, scale.a)) / gauges


def _circle() -> np.ndarray:
    turn = np.linspace(0, 2 * np.pi, 1025)
    return np.stack([np.cos(turn), np.sin(turn)], -1)


def _sphere() -> np.ndarray:
    turn, tilt = np.meshgrid(np.linspace(0, 2 * np.pi, 129), np.linspace(0, np.pi, 65))
    return np.stack([np.sin(tilt) * np.cos(turn), np.sin(tilt) * np.sin(turn), np.cos(tilt)], -1)


def _boundary(body: StarBody, basis: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Boundary points in the basis, spread by the body's own shape so that its tips are sharp."""
    points = directions / body.gauge_rows(directions @ basis)[..., None]
    rows = points.reshape(-1, len(basis))
    _, spreads, axes = np.linalg.svd(rows, full_matrices=False)
    if spreads[0] < 3 * spreads[-1]:
        return points
    stretched = directions @ (spreads[:, None] * axes)
    return stretched / body.gauge_rows(stretched @ basis)[..., None]
