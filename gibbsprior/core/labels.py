"""Labels along the axes of an array, and the one rule by which two sets of them are matched.

pandas and xarray are never imported: whoever holds one of their objects has imported them.
"""

from __future__ import annotations

import itertools
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

_RELATIVE_TOLERANCE = 1e-6  # Enough for a grid that was stored in float32.
_REMEDY = "Give both the same labels, or pass .to_numpy() to go by position."


@dataclass(frozen=True)
class Axis:
    """What is known of one axis.

    Attributes:
        name: Its name, if it has one.
        labels: A number, a text or a tuple of those for each entry, if it has them.
        kind: "times" for labels that are ISO dates, "count" for pandas's default 0, 1, 2, ...,
            and otherwise "labels".
    """

    name: str | None = None
    labels: tuple[Any, ...] | None = None
    kind: str = "labels"

    @staticmethod
    def of(labels: Sequence[Any] | np.ndarray, name: Any = None) -> Axis:
        """The axis with these labels. Texts that all spell different numbers become numbers."""
        name = None if name is None else str(name)
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "M":
            return Axis(name, tuple(np.datetime_as_string(labels, "ns").tolist()), "times")
        plain = tuple(map(_plain, labels))
        keys = tuple(map(_key, plain))
        is_numeric = all(map(_is_number, keys)) and len(set(keys)) == len(set(plain))
        return Axis(name, keys if is_numeric else plain)

    @property
    def coordinates(self) -> np.ndarray | None:
        """The labels as numbers, times or texts, as xarray and Matplotlib take them."""
        if self.labels is None:
            return None
        if all(map(_is_number, self.labels)):
            return np.array(self.labels)
        texts = [", ".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in self.labels]
        return np.array(texts, "datetime64[ns]" if self.kind == "times" else str)


Axes: TypeAlias = tuple[Axis, ...]
"""One for each axis of an array, or none at all if it has no labels."""


def axes_of(value: Any) -> Axes:
    """Those of a Series, a DataFrame or a DataArray."""
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if pandas and isinstance(value, pandas.Series | pandas.DataFrame):
        return tuple(_index_axis(index, index.name) for index in value.axes)
    if xarray and isinstance(value, xarray.DataArray):
        names = [None if re.fullmatch(r"dim_\d+", str(dim)) else str(dim) for dim in value.dims]
        return tuple(
            _index_axis(value.indexes[dim], name) if dim in value.indexes else Axis(name)
            for dim, name in zip(value.dims, names, strict=True)
        )
    return ()


def flattened(axes: Axes) -> Axis:
    """The one axis of an array that has been flattened by rows."""
    if len(axes) == 1:
        return axes[0]
    labels = [axis.labels for axis in axes if axis.labels is not None]
    if not axes or len(labels) < len(axes):
        return Axis()
    return Axis(None, tuple(itertools.product(*labels)))


def match(
    wanted: Sequence[Any], given: Sequence[Any], owner: str, name: str, remedy: str = _REMEDY
) -> np.ndarray | slice:
    """The index that puts the entries of ``name``, with the ``given`` labels, in ``owner``'s order.

    Numbers match as numbers however they are written, to six digits, and texts whatever their
    case. Unless the labels are the same and in the same order, they must be distinct.
    """
    index = _places(wanted, given)
    if index is not None:
        return index
    ours, theirs = ([_key(label) for label in labels] for labels in (wanted, given))
    faults = [
        f"only {who} has {', '.join(map(repr, alone[:3]))}{', ...' * (len(alone) > 3)}"
        for who, labels, others in ((owner, wanted, set(theirs)), (name, given, set(ours)))
        if (alone := [label for label in labels if _key(label) not in others])
    ]
    fault = ", and ".join(faults) or "some are repeated"
    raise ValueError(f"The labels of {name} do not match those of {owner}: {fault}. {remedy}")


def align(name: str, value: Any, wanted: Axes, owner: str) -> tuple[Any, Axes]:
    """``value`` with its last axes laid out as ``owner``'s, and the axes that it then has.

    The axes of a DataArray are paired by name where they have the same names, and all others by
    position. Whatever has no labels is returned as it is.
    """
    axes = axes_of(value)
    if not axes:
        return value, ()
    order = _axis_order(axes, wanted, owner, name) if hasattr(value, "dims") else range(len(axes))
    array, axes = unlabelled(value).transpose(*order), tuple(axes[place] for place in order)
    return rearranged(name, array, axes, wanted, owner)


def rearranged(
    name: str, array: np.ndarray, axes: Axes, wanted: Axes, owner: str
) -> tuple[np.ndarray, Axes]:
    """``align`` for an array whose axes are known, and are paired by position."""
    if len(axes) < len(wanted):
        wanted = (flattened(wanted),) if len(axes) == 1 else ()
    found = list(axes)
    for place, ours in enumerate(wanted, len(axes) - len(wanted)):
        index, found[place] = _join(ours, found[place], owner, name)
        array = array[(slice(None),) * place + (index,)]
    return array, tuple(found)


def unlabelled(value: Any) -> np.ndarray:
    """The array in a labelled value, with NaN for pandas's own mark of a missing number."""
    array = np.asarray(value)
    if array.dtype == object and hasattr(value, "isna"):
        return np.array(np.where(np.asarray(value.isna()), np.nan, array).tolist())
    return array


def shared_axes(name: str, each: Sequence[Axes]) -> Axes:
    """The axes of several things, which must agree wherever they have labels."""
    known = [axes for axes in each if axes]
    for axes in known[1:]:
        for ours, theirs in zip(known[0], axes, strict=False):
            _join(ours, theirs, "the first", f"one of {name.lower()}")
            if is_reordered(ours, theirs):
                raise ValueError(
                    f"{name} have the same labels in different orders. Fit them to examples whose "
                    "columns are in one order."
                )
    return known[0] if known else ()


def is_reordered(ours: Axis, theirs: Axis) -> bool:
    """Whether two axes have the same labels in different orders."""
    if ours.labels is None or theirs.labels is None or "count" in (ours.kind, theirs.kind):
        return False
    index = _places(ours.labels, theirs.labels)
    return isinstance(index, np.ndarray) and bool((np.diff(index) != 1).any())


def _join(ours: Axis, theirs: Axis, owner: str, name: str) -> tuple[np.ndarray | slice, Axis]:
    """The index that puts their entries in our order, and all that the two know of the axis."""
    index: np.ndarray | slice | None = None
    if ours.labels is not None and theirs.labels is not None:
        if "count" in (ours.kind, theirs.kind):
            # Nobody chose such labels, so they bind only where they are the other's too.
            index = _places(ours.labels, theirs.labels)
        else:
            index = match(ours.labels, theirs.labels, owner, name)
    is_ours = ours.labels is not None and (index is not None or ours.kind != "count")
    known = ours if is_ours or theirs.labels is None else theirs
    joined = Axis(ours.name or theirs.name, known.labels, known.kind)
    return slice(None) if index is None else index, joined


def _axis_order(axes: Axes, wanted: Axes, owner: str, name: str) -> list[int]:
    """The transposition that puts each wanted axis where it belongs, at the end."""
    names, first = [axis.name for axis in axes], len(axes) - len(wanted)
    moves = {
        place: names.index(axis.name)
        for place, axis in enumerate(wanted, first)
        if axis.name is not None and axis.name in names and first >= 0
    }
    if len(set(moves.values())) < len(moves):
        raise ValueError(f"Two axes of {owner} have one name, so {name} cannot be matched by it.")
    others = (place for place in range(len(axes)) if place not in moves.values())
    return [moves[place] if place in moves else next(others) for place in range(len(axes))]


def _places(wanted: Sequence[Any], given: Sequence[Any]) -> np.ndarray | slice | None:
    """Where each wanted label is among the given ones, or None if they are not the same labels."""
    if len(wanted) != len(given):
        return None
    ours, theirs = ([_key(label) for label in labels] for labels in (wanted, given))
    if len(set(ours)) < len(set(wanted)):
        ours, theirs = list(wanted), list(given)  # Only their spelling tells some apart.
    if ours == theirs:
        return slice(None)
    if len(set(ours)) < len(ours):
        return None
    if set(ours) == set(theirs):
        places = {key: place for place, key in enumerate(theirs)}
        return np.array([places[key] for key in ours])
    if not all(map(_is_number, ours + theirs)):
        return None
    a, b = np.sort(np.array([ours, theirs], float))
    # A tolerance near the spacing would let a shifted grid pass.
    tolerance = np.minimum(_RELATIVE_TOLERANCE * abs(a).max(), np.diff(a).min(initial=np.inf) / 100)
    is_close = (abs(a - b) <= tolerance).all()
    return np.argsort(theirs)[np.argsort(np.argsort(ours))] if is_close else None


def _index_axis(index: Any, name: Any) -> Axis:
    axis = Axis.of(np.asarray(index), name)
    is_count = (
        isinstance(index, sys.modules["pandas"].RangeIndex) and index.step == 1 and not index.start
    )
    return Axis(axis.name, axis.labels, "count") if is_count else axis


def _plain(label: Any) -> Any:
    """A label in the types that a file can hold."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    if isinstance(label, np.floating):
        label = float(str(label))  # The digits that a float32 was written with.
    elif isinstance(label, np.integer):
        label = int(label)
    return label if _is_number(label) else str(label)


def _key(label: Any) -> Any:
    """A text without its letter case, or the number that it spells, so that "400.0" is 400."""
    if isinstance(label, tuple):
        return tuple(map(_key, label))
    if not isinstance(label, str):
        return label
    text = label.strip().casefold()
    if re.fullmatch(r"[-+]?\d{1,18}", text):
        return int(text)
    is_number = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", text)
    return float(text.replace(",", ".")) if is_number else text


def _is_number(label: Any) -> bool:
    return type(label) is int or (type(label) is float and math.isfinite(label))
