"""Fits on several devices and in several processes, against the fit on one."""

import contextlib
import functools
from unittest import mock

import jax
import numpy as np
import pytest
from launch import launch

import gibbsprior as gp
from gibbsprior.fitting import blocks, descent, problem, sample, shards
from gibbsprior.fitting.families import descended, ellipsoids

COUNT = 2003  # A prime, so that every run of examples is padded.


def examples(count=COUNT, dim=4):
    rng = np.random.default_rng(0)
    sparse = rng.laplace(size=(count, dim)) * np.exp(0.5 * rng.normal(size=(count, 1)))
    return sparse @ rng.normal(size=(dim, dim))


def images(count=5):
    return np.random.default_rng(0).laplace(size=(count, 16, 32)).cumsum(1).cumsum(2)


WEIGHTS = np.arange(COUNT) % 3

# Each fit with its tolerance in the gauges. Float32 sums and the end of a search set it for the
# exact families, and other random numbers set it for those that use chains.
FITS = {
    "ellipsoid": (examples, "ellipsoid", {"scale": "random", "weights": WEIGHTS}, 1e-6),
    "union": (examples, "union", {"components": 3}, 1e-4),
    "lp": (examples, "lp", {"convex": True}, 5e-3),
    "analysis": (examples, "analysis", {"components": 5}, 0.05),
    "schatten": (examples, "schatten", {"shrinkage": 0}, 5e-3),
    "body": (examples, gp.SchattenBall((2, 2), 1), {"scale": "random"}, 1e-9),
    "stationary": (lambda: images(67), "stationary", {"scale": "random"}, 1e-6),
    "tv": (images, "tv", {}, 1e-9),
}
IN_PROCESSES = ("ellipsoid", "analysis", "tv")


@contextlib.contextmanager
def small_thresholds():
    """Let few examples stand for many: they are sharded, in several blocks, and not all pooled."""
    with (
        mock.patch.object(blocks, "SMALL_ENTRIES", 2500),
        mock.patch.object(blocks, "_BLOCK_ROWS", 200),
        mock.patch.object(problem, "POOL_ROWS", 600),
        mock.patch.object(descended, "_SLOWINGS", (1, 0.1)),
    ):
        yield


def fit(name):
    make, family, options, _ = FITS[name]
    with small_thresholds():
        return gp.fit(make(), family, **options).gauges(make())


fitted = functools.cache(fit)


def watched(name):
    """The gauges, and the rows that each local device held of each array that was worked on."""
    with (
        mock.patch.object(sample, "_compiled", wraps=sample._compiled) as sweeps,
        mock.patch.object(descent, "_round", wraps=descent._round) as rounds,
    ):
        gauges = fit(name)
    arrays = [call.args[1].rows for call in sweeps.call_args_list]
    arrays += [array for call in rounds.call_args_list for array in call.args[-2:]]
    return gauges, {tuple(s.data.size / a.size for s in a.addressable_shards) for a in arrays}


def transfers(steps):
    """How often a union's fit of exactly so many steps sends examples, and reads a result."""
    with (
        mock.patch.object(ellipsoids, "_MOST_STEPS", steps),
        mock.patch("gibbsprior.fitting.families.union._tolerance", return_value=-np.inf),
        mock.patch.object(sample, "Shards", wraps=sample.Shards) as sent,
        mock.patch.object(sample, "gather", wraps=sample.gather) as read,
        mock.patch.object(ellipsoids, "_step", wraps=ellipsoids._step) as step,
        small_thresholds(),
        pytest.warns(gp.ConvergenceWarning, match=f"in {steps} steps"),
    ):
        gp.fit(examples(), "union", components=3, shrinkage=0)
    traced = sum(isinstance(call.args[2].steps, jax.Array) for call in step.call_args_list)
    return sent.call_count, read.call_count, traced


def on_four_devices():
    results = {name: watched(name) for name in FITS}
    with jax.default_device(jax.devices()[2]):
        results["one CPU"] = watched("ellipsoid")
        with mock.patch.object(shards, "is_one_cpu", return_value=False):
            results["as on a GPU"] = watched("union")
    with mock.patch.object(sample, "Shards") as sent:
        gp.fit(examples(), "ellipsoid")
    return results | {"transfers": [transfers(5), transfers(50)], "small": sent.call_count}


def in_two_processes():
    results, X = {name: watched(name) for name in IN_PROCESSES}, examples(20_003)
    seen = np.zeros(len(X), bool)

    def spy(array, index):
        seen[index] = True
        return flat_rows(array, index)

    flat_rows = blocks.flat_rows
    with (
        mock.patch.object(sample, "flat_rows", spy),
        mock.patch.object(problem, "flat_rows", spy),
        mock.patch("gibbsprior.fitting.whitening.flat_rows", spy),
        small_thresholds(),
    ):
        gp.fit(X, "ellipsoid")
        X[-1, 2] = np.nan
        with pytest.raises(ValueError, match="row 20002, column 2"):
            gp.fit(X)
    return results | {"seen": seen}


def assert_same_fit(name, gauges):
    assert np.sqrt(np.mean(np.log(gauges / fitted(name)) ** 2)) < FITS[name][-1], name


def test_four_devices_share_the_examples_and_agree_with_one():
    (results,) = launch(on_four_devices, devices=4)
    for name in FITS:
        gauges, parts = results[name]
        assert parts == {(0.25,) * 4}, name
        assert_same_fit(name, gauges)
    # One CPU needs no shards, and neither do few examples.
    assert results["one CPU"][1] == set()
    assert results["small"] == 0
    assert results["as on a GPU"][1] == {(1,)}
    assert_same_fit("union", results["as on a GPU"][0])
    # Ten times the steps cost no more transfers, and Python sees the step only to trace it.
    assert results["transfers"][0] == results["transfers"][1]
    assert results["transfers"][0][::2] == (1, 1)


def test_two_processes_read_their_own_examples_and_get_the_same_prior():
    first, second = launch(in_two_processes, processes=2)
    for name in IN_PROCESSES:
        assert first[name][1] == second[name][1] == {(0.5,)}, name
        np.testing.assert_array_equal(first[name][0], second[name][0])
        assert_same_fit(name, first[name][0])
    assert (first["seen"] | second["seen"]).all()
    assert max(first["seen"].mean(), second["seen"].mean()) < 0.55
