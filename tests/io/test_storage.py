import importlib
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from saved_priors import BUILDERS, GOLDEN, fingerprint, points_for

import gibbsprior as gp
from gibbsprior.io import tags


def assert_identical(first, second):
    (leaves, form), (other_leaves, other_form) = map(jax.tree.flatten, (first, second))
    assert form == other_form
    for leaf, other in zip(leaves, other_leaves, strict=True):
        np.testing.assert_array_equal(leaf, other, strict=True)


def rewritten(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays["manifest"].tobytes())
    change(manifest, arrays)
    np.savez(path, **arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


@pytest.fixture
def saved(tmp_path):
    gp.save(BUILDERS["ellipsoid"](), tmp_path / "prior.npz")
    return tmp_path / "prior.npz"


@pytest.mark.parametrize("name", BUILDERS)
def test_a_loaded_prior_is_identical(name, tmp_path):
    prior = BUILDERS[name]()
    gp.save(prior, tmp_path / "prior")
    loaded = gp.load(tmp_path / "prior")
    assert_identical(
        (prior.body, prior.center, prior.scale), (loaded.body, loaded.center, loaded.scale)
    )
    assert (loaded.event_shape, loaded.report) == (prior.event_shape, prior.report)
    assert [path.name for path in tmp_path.iterdir()] == ["prior"]


@pytest.mark.parametrize("name", BUILDERS)
def test_files_of_version_1_keep_their_density(name):
    expected = json.loads((GOLDEN / f"v1-{name}.json").read_text())
    np.testing.assert_allclose(fingerprint(gp.load(GOLDEN / f"v1-{name}.npz")), expected, 1e-6)


def test_every_class_that_a_prior_can_hold_is_tagged_or_listed_as_unsavable():
    classes = {
        kind
        for module in pkgutil.walk_packages(gp.__path__, "gibbsprior.")
        if module.name.split(".")[1] in ("operators", "samplers", "bodies", "learning")
        for kind in vars(importlib.import_module(module.name)).values()
        if inspect.isclass(kind) and issubclass(kind, eqx.Module) and kind is not eqx.Module
    }
    held = [
        getattr(inspect.getmodule(base), name, None)
        for tag in tags.TAGS
        for base in tags.class_of(tag).__mro__
        for name in re.findall(r"\w+", str(list(inspect.get_annotations(base).values())))
    ]
    roots = tuple(kind for kind in classes if any(kind is other for other in held))
    assert {gp.StarBody, gp.operators.Operator} <= set(roots)
    bases = {base for kind in classes for base in kind.__bases__}
    paths = {
        f"{kind.__module__}.{kind.__name__}".removeprefix("gibbsprior.")
        for kind in classes - bases
        if issubclass(kind, roots)
    }
    assert paths - set(tags.TAGS.values()) - set(tags.UNSAVABLE) == set()


def test_a_projection_that_keeps_a_numpyro_distribution_is_saved(tmp_path):
    prior = gp.project(dist.LogNormal(np.zeros(1), 0.5))
    gp.save(prior, tmp_path / "prior.npz")
    points = points_for(prior)
    np.testing.assert_allclose(gp.load(tmp_path / "prior.npz").gauges(points), prior.gauges(points))


@pytest.mark.parametrize("x64", ["0", "1"])
def test_a_new_process_reads_the_same_parameters(saved, x64):
    script = "import sys, gibbsprior as gp; gp.save(gp.load(sys.argv[1]), sys.argv[2])"
    copy = saved.with_name("copy.npz")
    environment = os.environ | {"JAX_ENABLE_X64": x64}
    subprocess.run([sys.executable, "-c", script, saved, copy], env=environment, check=True)
    assert_identical(gp.load(saved).body, gp.load(copy).body)


def test_code_is_refused_before_anything_is_written(saved):
    class Mine(gp.LpBall):
        pass

    before = saved.read_bytes()
    custom = gp.CustomBody(lambda x: jnp.abs(x).sum(), 2)
    for body, cause in [(custom.dilate(2), "Python function"), (Mine(2, 1), "Mine")]:
        with pytest.raises(TypeError, match=cause):
            gp.save(gp.GibbsPrior(body), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def fill_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fill_disk)
    with pytest.raises(OSError, match="No space"):
        gp.save(gp.GibbsPrior(gp.LpBall(2, 1)), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_truncated_or_altered_file_is_a_clear_error(saved):
    whole = saved.read_bytes()
    middle = whole.index(b"body.ellipsoid")
    for damaged in [
        b"",
        b"1,2\n",
        whole[:-30],
        whole[:200],
        whole[:middle] + b"B" + whole[middle + 1 :],
    ]:
        saved.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or damaged"):
            gp.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, _: m.update(version=2), "version 2.*Upgrade"),
        (lambda m, _: m["prior"]["body"].update(type="collections.Counter"), "does not know"),
        (lambda m, _: m["prior"]["body"]["fields"].update(tilt=1), "tilt.*Upgrade"),
        (lambda m, _: m["prior"]["body"]["fields"].pop("operator"), "lacks 'operator'"),
        (lambda _, a: a.update(array_0=np.array([{}])), "damaged"),
        (lambda _, a: a.update(array_0=np.eye(7)), "damaged"),
    ],
)
def test_a_file_that_cannot_be_understood_is_refused(saved, change, message):
    rewritten(saved, change)
    with pytest.raises(ValueError, match=message):
        gp.load(saved)
