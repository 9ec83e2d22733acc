"""``fit`` as a scikit-learn estimator."""

from __future__ import annotations

from typing import Any

import numpy as np

from gibbsprior.core.checks import integer
from gibbsprior.core.labels import axes_of
from gibbsprior.core.precision import in_float64
from gibbsprior.core.seeds import key_of
from gibbsprior.learning.fit import fit

try:
    from sklearn.base import BaseEstimator, DensityMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    # help(gibbsprior) and a star import load every name, so only making an estimator may fail.

    class BaseEstimator:  # type: ignore[no-redef]
        def __new__(cls, *_: Any, **__: Any) -> Any:
            raise ModuleNotFoundError(
                "GibbsEstimator needs scikit-learn. Install it: pip install scikit-learn"
            )

    class DensityMixin:  # type: ignore[no-redef]
        pass


class GibbsEstimator(DensityMixin, BaseEstimator):
    """A density estimator for pipelines and ``GridSearchCV``.

    Args:
        family: A family's name, or a body of which only the dilate is fitted; see ``fit``.
        convex: Admit only bodies that are convex by construction.
        scale: "fixed", "random" to learn how the examples' contrast varies, or "auto".
        center: A signal, one number, None for the origin, or "auto".
        components: The family's size.
        clusters: The number of clusters in a mixture, or "auto".
        shrinkage: The noise that is taken to lie on the examples, or "auto".
        random_state: Stands for the ``seed`` of ``fit``.

    Attributes:
        prior_: The fitted prior.
        report_: Its report.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(50, 2))
        >>> gp.GibbsEstimator("ellipsoid").fit(X).score_samples(X).shape
        (50,)
    """

    def __init__(
        self,
        family: Any = "auto",
        *,
        convex: bool = False,
        scale: str = "auto",
        center: Any = "auto",
        components: int | None = None,
        clusters: int | str = 1,
        shrinkage: float | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.family = family
        self.convex = convex
        self.scale = scale
        self.center = center
        self.components = components
        self.clusters = clusters
        self.shrinkage = shrinkage
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> GibbsEstimator:
        """Learn the prior from the examples along the first axis of X. ``y`` is ignored."""
        options = self.get_params(deep=False)
        seed = _seed(options.pop("random_state"))
        X = self._validated(X, reset=True)
        self.prior_ = fit(X, **options, seed=seed, weights=sample_weight)
        self.report_ = self.prior_.report
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """The normalised log density of each example."""
        check_is_fitted(self)
        return self.prior_.log_density(self._validated(X, reset=False))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density, in nats per example."""
        return float(np.average(self.score_samples(X), weights=sample_weight))

    @in_float64
    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draws of shape (n_samples, *signal shape), by default under the estimator's own seed."""
        check_is_fitted(self)
        key = key_of(_seed(self.random_state if random_state is None else random_state))
        return np.array(self.prior_.sample(key, (integer("n_samples", n_samples),)))

    def _validated(self, X: Any, reset: bool) -> Any:
        """X after scikit-learn's checks, and still with any labels, which the prior matches."""
        array = validate_data(self, X, allow_nd=True, reset=reset)
        return X if axes_of(X) else array


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))
