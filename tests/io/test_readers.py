import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from scipy import sparse

from gibbsprior.io.names import Order
from gibbsprior.io.readers import read_array, read_signals

VALUES = np.array([[1.5, -2, 0.25], [4, 0.5, -6e-7], [2, 1250, 3]])
ROWS = "1.5,-2,0.25\n4,0.5,-6e-7\n2,1250,3\n"
COLUMNS = "1.5,4,2\n-2,0.5,1250\n0.25,-6e-7,3\n"


def labelled(labels):
    return "".join(f"{a},{row}\n" for a, row in zip(labels, ROWS.split(), strict=True))


def read(folder, text, options="", **keywords):
    (folder / "x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_array(f"{folder / 'x.csv'}{options}", **keywords)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ROWS, ""),
        ("\ufeff" + ROWS.replace("\n", "\r\n"), ""),
        ("a,b,c\n" + ROWS, ""),
        (("µ,b,c\n" + ROWS).encode("latin-1"), ""),
        ("My data,,\n,,\na,b,c\n" + ROWS.replace("\n", "\n,,\n\n"), ""),
        ("sep=;\n" + ROWS.replace(",", ";").replace(".", ","), ""),
        ("# 1 2 3\n" + ROWS.replace(",", "   "), ""),
        (ROWS.replace(",", "\t").replace("\n", "\t\n"), ""),
        (",a,b,c\n" + labelled("012"), ""),
        ("day,a,b,c\n" + labelled(["2024-01-02", "2024-01-03", "2024-01-04"]), ""),
        ("a,b,c,remark\n" + ROWS.replace("\n", ',"fine; good, even"\n'), ""),
        ("400,410,420\n" + ROWS, ":header"),
        (",0,1,2\n" + labelled("012"), ":header"),
        ("name,400,410,420\n" + labelled("xyz"), ":header"),
        ("id,a,b,c\n" + labelled("123"), ":labels"),
        (COLUMNS, ":transpose"),
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_clean_result(tmp_path, text, options):
    np.testing.assert_array_equal(read(tmp_path, text, options), VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no numbers"),
        ("a,b\n", "holds no numbers"),
        ("400,410,420\n" + ROWS, r"x.csv:header to skip"),
        ("name,400,410,420\n" + labelled("xyz"), r"x.csv:header to skip"),
        ("id,a,b,c\n" + labelled("123"), r"x.csv:labels to skip"),
        (ROWS.replace("1.5", "#DIV/0!"), "line 1, column 1: '#DIV/0!'"),
        ("a,b,c\n\n" + ROWS.replace("0.5", ""), "line 4, column 2: '' is missing"),
        (ROWS + "1,2\n", "line 4, column 3"),
        (labelled(["5%", "7%", "6%"]), "'5%' is not a plain number"),
        (labelled(["a", "b", "Total"]), "line 3.*not a signal"),
        ("1,234;5\n7;2,500\n", "decimal comma or a thousands separator"),
        ("height\n1,5\n2,25\n", "names 1 columns"),
        (ROWS.encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("C,a,B\n30,7,20\n", ""),
        ("Title\nc,a,b\nm,m,m\n30,7,20\n", ""),
        ("c,a,b\nfirst,30,7,20\n", ""),
        ("name,c,a,b,remark\nx,30,7,20,fine\ny,30,7,20,good\n", ""),
        ("c,30\na,7\nb,20\n", ""),
        ("c,30,30\na,7,7\nb,20,20\n", ":transpose"),
        ("x,y,z\n7,20,30\n", ""),
        ("a,other,c\n7,20,30\n", ""),
        ("c,a,b\n7,20,30\n", ":by-position"),
    ],
)
def test_columns_are_matched_by_name(tmp_path, text, options):
    found = read(tmp_path, text, options, columns=Order(["a", "b", "c"], "first.csv"))
    assert found.ravel()[:3].tolist() == [7, 20, 30]


@pytest.mark.parametrize("header", ["b,a,other", "b,a,a"])
def test_names_that_moved_and_cannot_be_matched_are_refused(tmp_path, header):
    with pytest.raises(ValueError, match=r"'a' is name 1 of first.csv but name \d of .*x.csv"):
        read(tmp_path, f"{header}\n{ROWS}", columns=Order(["a", "b", "c"], "first.csv"))


def test_measurements_may_have_gaps(tmp_path):
    found = read(tmp_path, "a,b,c\n1,NA,\n,2.5,\n", allow_missing=True)
    np.testing.assert_array_equal(found, [[1, np.nan, np.nan], [np.nan, 2.5, np.nan]])


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e30, 1e30)),
    st.sampled_from(",;\t "),
)
def test_every_digit_survives(tmp_path_factory, values, separator):
    path = tmp_path_factory.mktemp("table") / "x.txt"
    np.savetxt(path, values, delimiter=separator)
    np.testing.assert_array_equal(read_array(f"{path}:no-header,no-labels"), values)


def test_binary_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", VALUES)
    np.savez("x.npz", X=VALUES, other=[1])
    sparse.save_npz("sparse.npz", sparse.csr_array(VALUES))
    scipy.io.savemat("x.mat", {"X": VALUES.T})
    for argument in ["x.npy", "x.npz:X", "sparse.npz", "x.mat:transpose"]:
        np.testing.assert_array_equal(read_array(argument), VALUES)
    with pytest.raises(ValueError, match=r"\['X', 'other'\].*x.npz:NAME"):
        read_array("x.npz")
    np.save("objects.npy", np.array([{}]))
    Image.new("L", (64, 64)).save("x.png")
    for name in ["x.npy", "x.npz", "x.mat", "x.png"]:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50])
    for name in ["x.npy", "x.npz", "x.mat", "x.png", "objects.npy"]:
        with pytest.raises(ValueError, match=f"Cannot read {name}"):
            read_array(name)


def test_images_are_grey_from_0_to_1_and_cropped_to_one_size(tmp_path):
    levels = np.arange(20, dtype=np.uint8).reshape(4, 5) * 12
    Image.fromarray(np.pad(levels, 1)).convert("RGB").save(tmp_path / "colour.png")
    Image.fromarray(levels.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    found = read_signals([str(tmp_path / "colour.png"), str(tmp_path / "deep.png")])
    np.testing.assert_allclose(found, [levels / 255] * 2)
