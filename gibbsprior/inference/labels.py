"""The labels of an inverse problem, and the user's arguments put in their order.

The first argument to label the signal's entries sets their order, and so for the measurements'.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import equinox as eqx
import numpy as np

from gibbsprior.core.labels import Axes, Axis, align, axes_of, flattened, is_reordered, rearranged
from gibbsprior.inference.noise.base import NoiseModel
from gibbsprior.inference.noise.gaussian import as_noise
from gibbsprior.operators.convolution import Convolution

_STACK = Axis("stack")


@dataclass(frozen=True)
class Labels:
    """The axes of the signal, of one measurement and of a stack, as far as they are known.

    Attributes:
        is_in_place: Whether A gives a measurement at each entry of the signal.
    """

    signal: Axes = ()
    measurement: Axes = ()
    stack: Axis = _STACK
    is_in_place: bool = False

    @staticmethod
    def of(signal: Axes, rank: int, A: Any) -> tuple["Labels", Any]:
        """The labels that a signal of this rank and A give, and A in their order."""
        if isinstance(A, Convolution) or np.isscalar(A) or getattr(A, "ndim", None) == 0:
            return Labels(signal, signal, is_in_place=True), A
        count = len(axes_of(A))
        if count < 2:
            return Labels(signal), A
        if count <= rank:
            A, (rows, _) = align("A's columns", A, (flattened(signal),), "the prior")
            return Labels(signal, (rows,)), A
        A, axes = align("A's columns", A, signal, "the prior")
        matrix = A.reshape(math.prod(A.shape[:-rank]), -1)
        return Labels(axes[-rank:], (flattened(axes[:-rank]),)), matrix

    def measuring(self, y: Any, shapes: list[tuple[int, ...]]) -> tuple["Labels", Any]:
        """These labels with those of y, and y in their order. One measurement has these shapes."""
        y, axes = align("y", y, self.measurement, "the prior" if self.is_in_place else "A's rows")
        is_stack = bool(axes) and np.shape(y) not in shapes
        own = axes[is_stack:]
        if not self.measurement and any(map(is_reordered, self.signal, own)):
            raise ValueError(
                "y has the prior's labels in another order, and A has none to say which order its "
                "rows are in. Label A, put y in the prior's order, or pass y.to_numpy()."
            )
        is_whole = len(own) >= len(self.measurement)
        measurement = own if is_whole else self.measurement
        signal = (
            own if self.is_in_place and is_whole and np.shape(y)[is_stack:] == shapes[0] else ()
        )
        stack = replace(axes[0], name="stack") if is_stack else _STACK
        return replace(self, signal=signal or self.signal, measurement=measurement, stack=stack), y

    def bounds(self, bounds: Any) -> Any:
        """The user's bounds, in the signal's order."""
        if not isinstance(bounds, tuple | list):
            return bounds
        return [align("the bounds", side, self.signal, "the prior")[0] for side in bounds]

    def baseline(self, curves: Any) -> Any:
        """The user's baseline, whose first axes are the measurement's, in their order."""
        has_curves = len(axes_of(curves)) > len(self.measurement) > 0
        return align("baseline", curves, self.measurement + (Axis(),) * has_curves, "y")[0]

    def noise(self, noise: Any) -> NoiseModel:
        """The user's noise, with its arrays in the measurements' order."""
        model = as_noise(noise)
        for name, axes in model.given_axes:
            values = self._per_measurement(name, getattr(model, name), axes)
            model = eqx.tree_at(attrgetter(name), model, values)
        return model

    def _per_measurement(self, name: str, values: np.ndarray, axes: Axes) -> np.ndarray:
        wanted = (flattened(self.measurement),) * 2 if name == "covariance" else self.measurement
        names, ours = ([axis.name for axis in them] for them in (axes, wanted))
        if (
            name != "covariance"
            and None not in names
            and len(names) == len(ours)
            and set(names) == set(ours)
        ):
            order = [names.index(name) for name in ours]
            values, axes = values.transpose(order), tuple(axes[place] for place in order)
        return rearranged(f"the noise's {name}", values, axes, wanted, "y")[0]


UNLABELLED = Labels()


def dataset(arrays: Mapping[str, tuple], known: Mapping[str, Axis], attributes: dict) -> Any:
    """An ``xarray.Dataset`` of (dimensions, array) pairs, labelled where ``known``."""
    import xarray

    sizes = {dim: n for dims, a in arrays.values() for dim, n in zip(dims, a.shape, strict=True)}
    names, coordinates = dict[str, str](), dict[str, Any]()
    for dim in sorted(sizes, key=lambda dim: not dim.startswith("x_")):
        axis = known.get(dim, Axis())
        name = (axis.name or dim).replace("/", "_")  # NetCDF would take it for a path.
        names[dim] = dim if name in {*sizes, *arrays, *coordinates} else name
        coordinates[names[dim]] = np.arange(sizes[dim]) if axis.labels is None else axis.coordinates
    renamed = {key: ([names[dim] for dim in dims], a) for key, (dims, a) in arrays.items()}
    return xarray.Dataset(renamed, coordinates, attributes)
