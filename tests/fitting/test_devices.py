"""Fits on several devices and in several processes, against the fit on one."""

import functools
from unittest import mock

import numpy as np
import pytest
from launch import launch

import gibbsprior as gp
from gibbsprior.fitting.methods import adam, stochastic

pytestmark = pytest.mark.slow


def examples(dim):
    rng = np.random.default_rng(0)
    sparse = rng.laplace(size=(2003, dim)) * np.exp(0.5 * rng.normal(size=(2003, 1)))
    return sparse @ rng.normal(size=(dim, dim))


# Each fit with its tolerance in the gauges. Other devices give the chains other random numbers.
FITS = {
    "union": (4, {"components": 3, "scale": "random"}, 1e-9),
    "analysis": (4, {"components": 5}, 0.05),
    "schatten": (3, {}, 0.05),
}


def fit(family):
    """The gauges, and the part of each batch and of the chains that each local device held."""
    dim, options, _ = FITS[family]
    with (
        mock.patch.object(stochastic, "_DECAYS", (1, 0.1)),
        mock.patch.object(adam, "_round", wraps=adam._round) as rounds,
    ):
        gauges = gp.fit(examples(dim), family, **options).gauges(examples(dim))
    arrays = [array for call in rounds.call_args_list for array in call.args[-2:]]
    return gauges, {tuple(s.data.size / a.size for s in a.addressable_shards) for a in arrays}


on_one_device = functools.cache(fit)


def all_fits():
    return {family: fit(family) for family in FITS}


@pytest.mark.parametrize(("processes", "devices"), [(1, 4), (2, 1)])
def test_devices_share_adams_steps_and_agree_with_one(processes, devices):
    results = launch(all_fits, processes=processes, devices=devices)
    equal_parts = {(1 / (processes * devices),) * devices}
    for family, (_, _, tolerance) in FITS.items():
        for gauges, parts in (result[family] for result in results):
            assert parts == (set() if family == "union" else equal_parts), family
            np.testing.assert_array_equal(gauges, results[0][family][0])
            error = np.log(gauges / on_one_device(family)[0])
            assert np.sqrt(np.mean(error**2)) < tolerance, family
