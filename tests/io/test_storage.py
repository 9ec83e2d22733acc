import dataclasses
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
import pytest
from saved_priors import BUILDERS, GOLDEN, fingerprint

import gibbsprior as gp
from gibbsprior.io.schema import SCHEMA, UNSAVABLE, Entry
from gibbsprior.io.summary_schema import SUMMARY_SCHEMA


def assert_identical(first, second):
    (leaves, form), (other_leaves, other_form) = map(jax.tree.flatten, (first, second))
    assert form == other_form
    for leaf, other in zip(leaves, other_leaves, strict=True):
        np.testing.assert_array_equal(leaf, other, strict=True)


def contents(path):
    """Every value in a file, by its place in the manifest."""

    def walk(node, place):
        if isinstance(node, dict | list):
            for key, item in node.items() if isinstance(node, dict) else enumerate(node):
                yield from walk(item, (*place, key))
        else:
            yield place, archive[node] if place[-1] in ("array", "scalar") else node

    with np.load(path) as archive:
        return dict(walk(json.loads(archive["manifest"].tobytes())["prior"], ()))


def rewritten(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays["manifest"].tobytes())
    change(manifest, arrays)
    np.savez(path, **arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


@pytest.fixture
def saved(tmp_path):
    gp.save(gp.GibbsPrior(gp.Ellipsoid([[2, 1], [0, 3]])), tmp_path / "prior.npz")
    return tmp_path / "prior.npz"


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in BUILDERS if name != "numpyro"])
def test_a_loaded_prior_is_identical(name, tmp_path):
    prior = BUILDERS[name]()
    gp.save(prior, tmp_path / "prior")
    loaded = gp.load(tmp_path / "prior")
    for field in ("center", "body", "scale", "clusters"):
        assert_identical(getattr(prior, field, None), getattr(loaded, field, None))
    assert (loaded.event_shape, repr(loaded.report)) == (prior.event_shape, repr(prior.report))
    assert [path.name for path in tmp_path.iterdir()] == ["prior"]


@pytest.mark.parametrize("name", BUILDERS)
def test_files_of_version_1_keep_their_density(name):
    expected = json.loads((GOLDEN / f"v1-{name}.json").read_text())
    np.testing.assert_allclose(fingerprint(gp.load(GOLDEN / f"v1-{name}.npz")), expected, 1e-6)


@pytest.mark.parametrize("name", BUILDERS)
def test_files_of_version_1_are_read_whole(name, tmp_path):
    gp.save(gp.load(GOLDEN / f"v1-{name}.npz"), tmp_path / "copy.npz")
    copy = contents(tmp_path / "copy.npz")
    for place, value in contents(GOLDEN / f"v1-{name}.npz").items():
        np.testing.assert_array_equal(copy[place], value, str(place), strict=True)


def test_the_golden_files_hold_every_tag():
    files = [contents(GOLDEN / f"v1-{name}.npz") for name in BUILDERS]
    tags = {value for file in files for place, value in file.items() if place[-1] == "type"}
    assert tags | {"prior.gibbs", "prior.mixture"} == set(SCHEMA)


def test_the_schema_accounts_for_every_field():
    for tag, entry in SCHEMA.items():
        assert entry.defaults.keys() <= entry.attributes.keys(), tag
        if entry.build is None:
            fields = {field.name for field in dataclasses.fields(entry.kind)}
            assert set(entry.attributes.values()) == fields, tag


def test_a_name_in_the_file_may_differ_from_its_field_or_be_absent(saved, monkeypatch):
    body = gp.load(saved).body
    entry = Entry(SCHEMA["body.lp"].path, "size:dim p", defaults={"p": 2.0})
    monkeypatch.setitem(SCHEMA, "body.lp", entry)
    gp.save(gp.GibbsPrior(body), saved)
    assert contents(saved)["body", "fields", "body", "fields", "size"] == 2
    rewritten(saved, lambda m, _: m["prior"]["body"]["fields"]["body"]["fields"].pop("p"))
    assert_identical(gp.load(saved).body, body)


def test_every_class_that_a_prior_can_hold_is_tagged_or_listed_as_unsavable():
    classes = {
        kind
        for module in pkgutil.walk_packages(gp.__path__, "gibbsprior.")
        if module.name.split(".")[1] in ("operators", "structure", "bodies", "projection")
        for kind in vars(importlib.import_module(module.name)).values()
        if inspect.isclass(kind) and issubclass(kind, eqx.Module) and kind is not eqx.Module
    }
    held = [
        getattr(inspect.getmodule(base), name, None)
        for entry in SCHEMA.values()
        for base in entry.kind.__mro__
        for name in re.findall(r"\w+", str(list(inspect.get_annotations(base).values())))
    ]
    roots = tuple(kind for kind in classes if any(kind is other for other in held))
    assert {gp.StarBody, gp.operators.Operator} <= set(roots)
    bases = {base for kind in classes for base in kind.__bases__}
    final = {kind for kind in classes - bases if issubclass(kind, roots)}
    untagged = final - {entry.kind for entry in SCHEMA.values()}
    assert {kind.__name__ for kind in untagged if kind.__name__[0] != "_"} == set(UNSAVABLE)


@pytest.mark.slow
def test_a_projection_that_keeps_a_numpyro_distribution_is_saved(tmp_path):
    # NumPyro's lists come back as tuples, so the two trees differ in form.
    gp.save(prior := BUILDERS["numpyro"](), tmp_path / "prior.npz")
    assert fingerprint(gp.load(tmp_path / "prior.npz")) == fingerprint(prior)


@pytest.mark.slow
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


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_save_follows_a_link_and_keeps_the_permissions(saved, mode):
    (link := saved.parent / "elsewhere" / "link").parent.mkdir()
    link.symlink_to("../prior.npz")
    saved.chmod(mode)
    gp.save(gp.GibbsPrior(gp.LpBall(5, 1)), link)
    assert link.is_symlink()
    assert (gp.load(saved).body.dim, saved.stat().st_mode & 0o777) == (5, mode)
    with pytest.raises(OSError, match="not an ordinary file"):
        gp.save(gp.load(saved), link.parent)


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
        (lambda m, _: m.update(kind="prior.unheard_of"), "unheard_of.*Upgrade"),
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


@pytest.mark.parametrize("p", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_a_loaded_summary_goes_on_as_the_one_that_was_saved(p, tmp_path):
    prior = gp.GibbsPrior(gp.LpBall(3, p), scale=gp.RandomScale(3, 2))
    post = gp.Posterior(prior, np.eye(3), [[1, 2, 0], [0, np.nan, 1]], 0.5)
    of = {"total": np.sum}
    gp.save(summary := post.summarize(400, thin=3, of=of), tmp_path / "summary.npz")
    loaded = gp.load(tmp_path / "summary.npz")
    assert post.check(loaded) == post.check(summary)
    first, second = (post.extend(own, 100, of=of) for own in (summary, loaded))
    for name in ("mean", "upper", "rhat", "scale", "draws"):
        np.testing.assert_array_equal(getattr(second, name), getattr(first, name))
    np.testing.assert_array_equal(second.of["total"].lower, first.of["total"].lower)


def test_the_schema_of_a_summary_accounts_for_every_field():
    for tag in ("summary", "checkpoint", "run", "origin"):
        entry = SUMMARY_SCHEMA[tag]
        assert set(entry.attributes.values()) == set(inspect.signature(entry.kind).parameters), tag
