"""``save`` and ``load``: one NumPy archive, with its structure in JSON and no pickle."""

import json
import math
import os
import weakref
import zipfile
import zlib
from collections import ChainMap
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from gibbsprior.core.labels import Axis
from gibbsprior.core.precision import in_float64
from gibbsprior.io.names import Order
from gibbsprior.io.outputs import staged
from gibbsprior.io.schema import SCHEMA, UNSAVABLE
from gibbsprior.io.summary_schema import SUMMARY_SCHEMA
from gibbsprior.priors.base import Prior

FORMAT = "gibbsprior"
VERSION = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, AttributeError, TypeError)
_ENTRIES = ChainMap(SCHEMA, SUMMARY_SCHEMA)
_TAGS = {f"gibbsprior.{entry.path}": tag for tag, entry in _ENTRIES.items()}
# The projection of a distribution with no closed form keeps that distribution.
_NUMPYRO_KINDS = (dist.Distribution, dist.constraints.Constraint, dist.transforms.Transform)
_NUMPYRO: dict[str, Any] = {
    kind.__name__: kind
    for module in (dist, dist.constraints, dist.transforms)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, _NUMPYRO_KINDS)
}


class _Newer(ValueError):
    """The file holds something that this release does not know."""


def save(prior: Any, path: str | os.PathLike[str]) -> None:
    """Write a prior and its report, or a summary, to one file. A failed save leaves the old file.

    Args:
        prior: A prior; or a ``Summary``, which ``Posterior.extend`` can continue once it is loaded.
        path: The file, to which no suffix is added. One that exists is replaced and keeps its
            permissions, and a symbolic link is followed.

    Returns:
        Nothing.

    Raises:
        TypeError: The prior holds a Python function, or a class of your own.

    Example:
        >>> gp.save(gp.GibbsPrior(gp.LpBall(3, 1)), "prior.npz")
    """
    if not isinstance(prior, (Prior, SUMMARY_SCHEMA["summary"].kind)):
        raise TypeError(
            f"save takes a prior or a Summary and then a path, but got {type(prior).__name__} "
            "first. Save draws with their to_netcdf."
        )
    save_with_names(prior, Path(path), None)


def save_with_names(prior: Any, path: Path, names: Axis | None) -> None:
    """As ``save``, with the names that the examples' file gave to the signal's entries.

    Those of a 1-D signal are its labels. Rows that were folded into images have no such place.
    """
    if names is not None and prior.event_shape == (len(names.labels or ()),):
        prior, names = prior._labelled((names,)), None
    writer = _Writer()
    root = writer.encode(prior)
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": version("gibbsprior"),
        "kind": root["type"],
        root["type"].partition(".")[0]: root["fields"],
    }
    if names is not None and len(names.labels or ()) == prior.dim:
        manifest["names"] = names.labels
    if writer.holds_numpyro:
        manifest["probe"] = _probe(prior)
    text = np.frombuffer(json.dumps(manifest, allow_nan=False).encode(), np.uint8)
    with staged(path) as draft, draft.open("wb") as file:
        np.savez(file, manifest=text, **writer.arrays)


@in_float64
def load(path: str | os.PathLike[str]) -> Any:
    """Read a prior or a summary that ``save`` wrote. Nothing in the file is run as code.

    Args:
        path: The file.

    Returns:
        What was saved, with the very same numbers.

    Raises:
        ValueError: The file is not a saved prior, is damaged, or needs a newer release.

    Example:
        >>> gp.save(gp.GibbsPrior(gp.LpBall(3, 1), center=0.5), "prior.npz")
        >>> gp.load("prior.npz").center
        array([0.5, 0.5, 0.5])
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return _read(archive)
        except _Newer as error:
            raise ValueError(f"{path} {error}. Upgrade gibbsprior to read it.") from None
        except (*_DAMAGE, ValueError, OSError, RuntimeError) as error:
            raise ValueError(
                f"{path} is not a saved prior, or is truncated or damaged ({error}). Give a file "
                "that gibbsprior wrote with save or fit."
            ) from error


def saved_order(priors: Mapping[Path, Prior]) -> Order:
    """The order of the signal's entries in priors that were loaded, which must agree."""
    order = Order()
    for path, prior in priors.items():
        with np.load(path) as archive:
            names = json.loads(archive["manifest"].tobytes()).get("names")
        axes = prior.space.axes
        axis = Axis.of(names) if names else axes[0] if len(axes) == 1 else None
        if isinstance(order.match(axis, str(path)), np.ndarray):
            raise ValueError(
                f"{order.origin} and {path} were fitted to the same columns in different orders. "
                "Fit them to files whose columns are in one order."
            )
    return order


def _read(archive: Mapping[str, np.ndarray]) -> Any:
    manifest = json.loads(archive["manifest"].tobytes())
    if manifest["format"] != FORMAT:
        raise ValueError("it has another format's manifest")
    if manifest["version"] > VERSION:
        raise _Newer(f"has format version {manifest['version']}, but this release reads {VERSION}")
    kind = manifest.get("kind", "prior.gibbs")
    prior = _decode({"type": kind, "fields": manifest[kind.partition(".")[0]]}, archive)
    if kind == "summary":
        return prior
    # No constructor has checked the parts, so make sure that their shapes fit together.
    point = jax.ShapeDtypeStruct(prior.event_shape, np.float64)
    jax.eval_shape(prior.without_estimated_volume().log_prob, point)
    if "names" in manifest and len(prior.event_shape) == 1:
        prior = prior._labelled((Axis.of(manifest["names"]),))
    if "probe" in manifest and not math.isclose(_probe(prior), manifest["probe"], rel_tol=1e-5):
        raise ValueError("the installed NumPyro gives its distribution another density")
    return prior


def _probe(prior: Any) -> float:
    """One gauge, which shows whether NumPyro's classes still mean what they did."""
    return float(prior.body.gauge_rows(np.sqrt(np.arange(1.0, prior.body.dim + 1))))


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.holds_numpyro = False

    def encode(self, value: Any) -> Any:
        match value:
            case np.generic():
                return {"scalar": self._store(value)}
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray() | jax.Array():
                return {"array": self._store(value)}
            case tuple() | list() if type(value) in (tuple, list):
                return [self.encode(item) for item in value]
            case dict() if all(isinstance(key, str) for key in value):
                return {"dict": {key: self.encode(item) for key, item in value.items()}}
        if _NUMPYRO.get(name := type(value).__name__) is type(value):
            self.holds_numpyro = True
            state = {
                key: None if isinstance(item, weakref.ref) else self.encode(item)
                for key, item in vars(value).items()
            }
            return {"numpyro": name, "fields": state}
        tag = _TAGS.get(path := f"{type(value).__module__}.{type(value).__qualname__}")
        if tag is None:
            what = UNSAVABLE.get(name) if path.startswith("gibbsprior.") else None
            raise TypeError(
                f"This prior cannot be saved, because it holds {what or f'a {path}'}, and a saved "
                "file holds no code. Rebuild it from your script, or use the library's own bodies "
                "and matrices."
            )
        attributes = _ENTRIES[tag].attributes
        fields = {name: self.encode(getattr(value, attributes[name])) for name in attributes}
        return {"type": tag, "fields": fields}

    def _store(self, value: Any) -> str:
        array, name = np.asarray(value), f"array_{len(self.arrays)}"
        if array.dtype.kind not in "biufc":
            raise TypeError(f"Only arrays of numbers can be saved, but one has type {array.dtype}.")
        self.arrays[name] = array
        return name


def _decode(node: Any, archive: Mapping[str, np.ndarray]) -> Any:
    match node:
        case list():
            return tuple(_decode(item, archive) for item in node)
        case {"float": text}:
            return float(text)
        case {"array": name}:
            return archive[name]
        case {"scalar": name}:
            return archive[name][()]
        case {"dict": items}:
            return {key: _decode(item, archive) for key, item in items.items()}
        case {"type": tag, "fields": fields}:
            return _build(tag, {name: _decode(item, archive) for name, item in fields.items()})
        case {"numpyro": name, "fields": fields}:
            instance = _NUMPYRO[name].__new__(_NUMPYRO[name])
            vars(instance).update({key: _decode(item, archive) for key, item in fields.items()})
            return instance
        case dict():
            raise ValueError(f"its manifest has an entry with the keys {list(node)}")
    return node


def _build(tag: str, values: dict[str, Any]) -> Any:
    if tag not in _ENTRIES:
        raise _Newer(f"holds a {tag!r}, which this release does not know")
    entry = _ENTRIES[tag]
    values = {**entry.defaults, **values}
    if unknown := sorted(values.keys() - entry.attributes):
        raise _Newer(f"holds a {tag!r} with {unknown}, which this release does not know")
    if absent := entry.attributes.keys() - values:
        raise ValueError(f"its {tag!r} lacks {min(absent)!r}")
    return entry.read(values)
