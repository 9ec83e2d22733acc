"""A search for the null space of a map that is too large for its matrix."""

import numpy as np
from scipy.sparse import linalg

from gibbsprior.operators.base import Operator

_ITERATIONS = 2000
_VANISHING = 1e-10


def require_no_null_vector(name: str, operator: Operator) -> None:
    """Refuse a map that is shown to have a null vector. Finding none proves nothing."""
    if _has_null_vector(operator):
        raise ValueError(
            f"{name} must have rank {operator.shape[1]}, but maps some signal to zero, so the body "
            "would be unbounded (a seminorm is not a gauge). Complete it on the missing directions."
        )


def _has_null_vector(operator: Operator) -> bool:
    rows, columns = operator.shape
    if rows < columns:
        return True
    if (spectrum := operator.gram_spectrum()) is not None:
        return bool(spectrum.min() <= _VANISHING**2 * spectrum.max())
    # Columns are balanced first, so that their units do not matter.
    rng = np.random.default_rng(0)
    sizes = np.linalg.norm(operator.adjoint_rows(rng.standard_normal((16, rows))), axis=0)
    if not sizes.all():
        return True
    balanced = linalg.LinearOperator(
        operator.shape,
        lambda x: operator.apply_rows(x / sizes),
        lambda y: operator.adjoint_rows(y) / sizes,
        dtype=float,
    )
    signal = rng.standard_normal(columns)
    image = balanced @ signal
    floor = _VANISHING * np.linalg.norm(image) / np.linalg.norm(signal)

    def vanishes(x: np.ndarray) -> bool:
        return bool(np.linalg.norm(balanced @ x) < floor * np.linalg.norm(x))

    if vanishes(sizes):  # The constants, which iteration finds slowly.
        return True
    # Least squares recovers all of a signal except its part in the null space.
    lost = signal - linalg.lsqr(balanced, image, 0, 1e-15, 1e-15, 0, _ITERATIONS)[0]
    return vanishes(lost)
