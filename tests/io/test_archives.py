from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from gibbsprior.io.contents import View
from gibbsprior.io.readers import as_signals, read

VALUES = np.array([[1.5, -2, 0.25], [4, 0.5, -6e-7]])


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(*items):
    array = np.empty((1, len(items)), object)
    for place, item in enumerate(items):
        array[0, place] = item
    return array


def test_numpy_files():
    np.save("x.npy", VALUES)
    np.savez("x.npz", X=VALUES, other=[1])
    sparse.save_npz("sparse.npz", sparse.csr_array(VALUES))
    for argument in ["x.npy", "x.npz:X", "sparse.npz"]:
        np.testing.assert_array_equal(read(argument).values, VALUES)
    with pytest.raises(ValueError, match=r"X \(2 × 3\), other \(1\).*x.npz:NAME"):
        read("x.npz")


def test_a_damaged_file_is_refused():
    np.save("x.npy", VALUES)
    np.savez("x.npz", X=VALUES)
    savemat("x.mat", {"X": VALUES})
    np.save("objects.npy", np.array([{}]))
    for name in ["x.npy", "x.npz", "x.mat"]:
        Path(name).write_bytes(Path(name).read_bytes()[:50])
    for name in ["x.npy", "x.npz", "x.mat", "objects.npy"]:
        with pytest.raises(ValueError, match=f"Cannot read {name}"):
            read(name)


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        ({"X": VALUES.T, "note": "text is no candidate"}, ":transpose"),
        ({"A": sparse.csc_array(VALUES)}, ""),
        ({"s": {"A": VALUES, "name": "x"}}, ""),
        ({"s": {"A": VALUES, "b": [1, 2]}}, ":s.A"),
        ({"s": {"inner": {"A": VALUES}}, "t": 1}, ":s"),
        ({"c": cells(*VALUES)}, ""),
        ({"c": cells(np.eye(4), VALUES)}, ":c.2"),
        ({"s": np.array([(row,) for row in VALUES], [("spectrum", object)])}, ""),
    ],
)
def test_matlab_arrays_are_found_in_structs_and_cells(contents, options):
    savemat("x.mat", contents)
    np.testing.assert_array_equal(read(f"x.mat{options}").values, VALUES)


@pytest.mark.parametrize(
    ("value", "listed"),
    [
        (cells(np.eye(3), np.eye(5)), r"v.1 \(3 × 3\), v.2 \(5 × 5\).*cell"),
        ({"A": np.eye(2), "b": [1, 2]}, r"v.A \(2 × 2\), v.b \(1 × 2\).*struct"),
        ("text", "no array of numbers"),
    ],
)
def test_a_choice_within_a_matlab_file_is_listed(value, listed):
    savemat("x.mat", {"v": value})
    with pytest.raises(ValueError, match=listed):
        read("x.mat")


def test_matlab_images_are_not_cut_or_folded_by_assumption(rng):
    images = rng.standard_normal((9, 4, 5))
    flat = np.stack([image.ravel("F") for image in images], axis=1)
    savemat("x.mat", {"last": np.moveaxis(images, 0, -1), "flat": flat, "c": cells(*images)})

    def signals(options, shape=None):
        return as_signals([read(f"x.mat:{options}")], View(), shape)

    with pytest.raises(ValueError, match=r"x.mat:last,transpose"):
        signals("last")
    with pytest.raises(ValueError, match=r"x.mat:flat,transpose,by-columns"):
        signals("flat,transpose", (4, 5))
    for arguments in [("last,transpose",), ("flat,transpose,by-columns", (4, 5)), ("c",)]:
        np.testing.assert_array_equal(signals(*arguments), images)
