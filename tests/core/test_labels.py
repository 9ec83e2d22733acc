"""The rule by which labels are matched."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gibbsprior.core.labels import Axis, align, axes_of, match


@pytest.mark.parametrize(
    ("wanted", "given"),
    [
        ([400, 500, 600], ["600.0", "4e2", " 500,0"]),
        ([0.1, 0.2, 0.3], [0.1 + 0.2, float(np.float32(0.1)), 0.2]),
        (["Red", "green", "blue"], ["BLUE", "red", "green "]),
        (["a", "A", "b"], ["b", "a", "A"]),
        ([("a", 1), ("a", 2), ("b", 1)], [("b", "1"), ("a", "1.0"), ("A", 2)]),
    ],
)
def test_labels_match_however_they_are_written(wanted, given):
    assert match(wanted, given, "the prior", "A").tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("wanted", "given", "message"),
    [
        ([400, 420, 440], [380, 400, 420], "only the prior has 440, and only A has 380"),
        ([400, 420], [400, 420, 440], "only A has 440"),
        (["a", "b"], ["c", "d"], "only the prior has 'a', 'b'"),
        (["a", "a", "b"], ["b", "a", "a"], "repeated"),
        ([1.7e9, 1.7e9 + 1], [1.7e9 + 1, 1.7e9 + 2], "only A has"),
    ],
)
def test_other_labels_are_refused(wanted, given, message):
    with pytest.raises(ValueError, match=message):
        match(wanted, given, "the prior", "A")


def test_repeated_labels_pass_in_the_same_order():
    assert match(["a", "a", "b"], ["a", "a", "b"], "the prior", "A") == slice(None)


def test_a_default_index_binds_only_to_its_own_numbers():
    counted = pd.Series([10, 20, 30])
    np.testing.assert_array_equal(align("y", counted[::-1], axes_of(counted), "A")[0], counted)
    named = pd.Series([1, 2, 3], list("abc"))
    for value, other in [(counted, named), (named, counted)]:
        array, (axis,) = align("y", value, axes_of(other), "A")
        np.testing.assert_array_equal(array, value)
        assert axis.labels == ("a", "b", "c")


def test_named_axes_are_transposed_and_flat_ones_matched(rng):
    days = pd.date_range("2020-01-01", periods=3)
    cube = xr.DataArray(rng.normal(size=(3, 3, 3)), {"n": [0, 1, 2], "day": days, "z": [5, 6, 7]})
    wanted = axes_of(cube)[1:]
    array, axes = align("x", cube.transpose("z", "n", "day")[::-1, :, ::-1], wanted, "the prior")
    np.testing.assert_array_equal(array, cube)
    np.testing.assert_array_equal(axes[1].coordinates, days)
    plane = cube[:, 0].drop_vars("day")
    flat = align("x", plane.to_series()[::-1], axes_of(plane), "the prior")[0]
    np.testing.assert_array_equal(flat, plane.values.ravel())


def test_texts_that_spell_numbers_become_coordinates():
    assert Axis.of(["400", "410.5"]).coordinates.tolist() == [400, 410.5]
    assert Axis.of(["400", "nan"]).coordinates.tolist() == ["400", "nan"]


@pytest.mark.slow
def test_a_fit_imports_neither_pandas_nor_xarray():
    code = (
        "import sys, numpy, gibbsprior as gp; gp.fit(numpy.eye(5), 'ellipsoid'); gp.Posterior;"
        "assert not {'pandas', 'xarray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
