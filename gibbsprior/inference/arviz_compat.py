"""Every difference between ArviZ 0.x and 1.x. ArviZ is slow to import, so it loads on first use."""

import importlib
import os
import warnings
from functools import cache
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np


@cache
def arviz() -> ModuleType:
    """The installed ArviZ."""
    with warnings.catch_warnings():
        # 0.x announces its successor on import.
        warnings.simplefilter("ignore", FutureWarning)
        try:
            return importlib.import_module("arviz")
        except OSError:
            # It also insists on a cache folder, to note the day of that announcement.
            with TemporaryDirectory() as folder, patch.dict(os.environ, XDG_CACHE_HOME=folder):
                return importlib.import_module("arviz")


def _is_legacy() -> bool:
    return arviz().__version__.startswith("0.")


def container(groups: dict[str, Any]) -> Any:
    """ArviZ's own container for these ``xarray.Dataset`` groups."""
    import xarray

    return arviz().InferenceData(**groups) if _is_legacy() else xarray.DataTree.from_dict(groups)


def groups_of(result: Any) -> dict[str, Any]:
    """The ``xarray.Dataset`` of each group of a container."""
    if hasattr(result, "children"):
        return {name: node.to_dataset() for name, node in result.children.items()}
    return {name: result[name] for name in result.groups()}


def ess(draws: np.ndarray, method: str = "bulk") -> float:
    """The "bulk", "tail" or "mean" effective sample size of a (chain, draw) array."""
    if _is_legacy():
        return float(arviz().ess(draws, method=method))
    options = {"prob": (0.05, 0.95)} if method == "tail" else {}
    return float(_array_stats().ess(draws, method=method, **options))


def rhat(draws: np.ndarray) -> float:
    """The rank-normalised split R-hat of a (chain, draw) array."""
    return float((arviz() if _is_legacy() else _array_stats()).rhat(draws))


def psis(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Pareto-smoothed, normalised log weights, and the Pareto k, of flat log weights."""
    smoothed, k = (
        arviz().psislw(log_weights) if _is_legacy() else _array_stats().psislw(-log_weights)
    )
    return np.asarray(smoothed), float(k)


def _array_stats() -> Any:
    from arviz_stats.base import array_stats

    return array_stats
