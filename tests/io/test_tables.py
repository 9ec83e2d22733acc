import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gibbsprior.core.labels import Axis
from gibbsprior.io import readers
from gibbsprior.io.names import Order

VALUES = np.array([[1.5, -2, 0.25], [4, 0.5, -6e-7], [2, 1250, 3]])
ROWS = "1.5,-2,0.25\n4,0.5,-6e-7\n2,1250,3\n"
COLUMNS = "1.5,4,2\n-2,0.5,1250\n0.25,-6e-7,3\n"


def labelled(labels):
    return "".join(f"{a},{row}\n" for a, row in zip(labels, ROWS.split(), strict=True))


def read(folder, text, options="", **keywords):
    (folder / "x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return readers.read(f"{folder / 'x.csv'}{options}", **keywords).values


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
        (ROWS.replace("1250", '"1,250.0"'), ""),
        (ROWS.replace("\n", "\r\r\n"), ""),
        (ROWS.replace(",", ";").replace(".", ",").replace("1250", "1\xa0250,0"), ""),
        ('"a","b","c"\n' + labelled(['"1"', '"2"', '"3"']), ""),
        ("Export of sample 3\nExposure (ms): 20\n--- data ---\n" + ROWS.replace(",", " "), ""),
        ("Exposure,20\nDate,2024-01-02\n\n" + ROWS + ">>> End <<<\n", ""),
        ("a,b,c\n" + ROWS, ":header"),
        ("Exposure,20\nname,a,b,c\n" + labelled("xyz"), ""),
        ("3,3\n" + ROWS + "\nGain,2\n", ":lines=2-4"),
        ("nm,1,2,3\n" + labelled([400, 410, 425]), ":header,labels"),
        ("pixel,nm,a,b,c\n" + labelled(["1,400", "2,410", "3,425"]), ":labels=2"),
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
        ("1,234;5\n7;2,500\n", "decimal mark or a thousands separator"),
        ("height\n1,5\n2,25\n", "x.csv:decimal-comma if so"),
        ("a,b\n1,5,2,25\n7,0,3,5\n", "x.csv:decimal-comma if so"),
        ("a;b;c\n1,5;4 933,948;2\n0,5;5 012,125;7\n", "'4 933,948' is not a plain number"),
        ("4 933,9;1 200,5\n1,5;2,5\n0,5;7\n", "line 1, column 1: '4 933,9'"),
        (labelled(["USD 1.5", "USD 2.5", "USD 0.5"]), "'USD 1.5' is not a plain number"),
        (ROWS.replace("1.5", "n.d."), "line 1.*x.csv:lines="),
        (",a,b,c\n" + labelled([7, 3, 9]), "no name.*x.csv:labels to skip"),
        ("n,a,b,c\nw,1\n" + labelled("xyz"), "line 2.*begins a line with numbers"),
        ('"Leaf\n' + ROWS, "quotation mark.*x.csv:lines="),
        ("0\n5.0\n5.0\n9.0\n", "x.csv:header to skip"),
        ("a,b,c\n400,410,420\n" + ROWS, "x.csv:lines=3- to skip"),
        ("n,id,a,b,c\n" + labelled(["x,1", "y,2", "z,3"]), "x.csv:labels=2 to skip"),
        ("y\n1.5\n\n2.5\n", "line 3.*x.csv:gaps"),
        ("y\nabout 1.5\n2.5\n0.5\n", "line 2.*x.csv:lines="),
        ("1.234,5\n934,25\n", "x.csv:decimal-comma if so"),
        ("a,b\nabout 1.5,2\n", "'about 1.5' is not a plain number"),
        ("y,nm\n0.3,400\n0.1,410\n0.7,420\n", "column 2.*Move it first"),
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
        (",y\n0,7\n1,20\n2,30\n", ""),
        ("c,a,b\n7,20,30\n", ":by-position"),
    ],
)
def test_columns_are_matched_by_name(tmp_path, text, options):
    found = read(tmp_path, text, options, columns=Order(Axis.of("abc"), "first.csv"))
    assert found.ravel()[:3].tolist() == [7, 20, 30]


@pytest.mark.parametrize("header", ["b,a,other", "b,a,a", "x,y,z"])
def test_names_that_cannot_be_matched_are_refused(tmp_path, header):
    with pytest.raises(ValueError, match=r"only first.csv has .*x.csv:by-position"):
        read(tmp_path, f"{header}\n{ROWS}", columns=Order(Axis.of("abc"), "first.csv"))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a,b,c\n1,NA,\n,2.5,\n", "", [[1, np.nan, np.nan], [np.nan, 2.5, np.nan]]),
        (",2.5,1\n", "", [[np.nan, 2.5, 1]]),
        ('y\n""\n5.5\n""\n9\n""\n', "", [[np.nan], [5.5], [np.nan], [9], [np.nan]]),
        ("y\n\n5.5\n\n9\n", ":gaps", [[np.nan], [5.5], [np.nan], [9]]),
        ('Title\n""\ny\n5.5\n9\n\n\n', "", [[5.5], [9]]),
        ("3\n1.5,2\n", ":gaps", [[3, np.nan], [1.5, 2]]),
        ("NaN\n5.5\n", "", [[np.nan], [5.5]]),
        ("a,1.5\nb,\nc,2\nd,\n", "", [[1.5], [np.nan], [2], [np.nan]]),
        ("1.5,2\n,\n3,1\n", ":transpose", [[1.5, np.nan, 3], [2, np.nan, 1]]),
    ],
)
def test_measurements_keep_their_gaps(tmp_path, text, options, expected):
    np.testing.assert_array_equal(read(tmp_path, text, options, allow_missing=True), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y\n\n5.5\n9\n", "line 2.*may be a missing value"),
        ("name,y\na,\nb,2.5\nc,1\n", "line 2.*may be a missing value"),
        ("1024\n" + ROWS, "line 1, column 2.*past the end"),
    ],
)
def test_what_may_not_be_a_gap_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, allow_missing=True)


@pytest.mark.parametrize(
    "head", ["", "Leaf reflectance\n", "Export of sample 3\nExposure (ms): 20\nAverages: 5\n"]
)
@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize(
    "axis", [400 + 21 * np.arange(16) - 0.06 * np.arange(16) ** 2, [443, 490, 560, 665, 705, 842]]
)
def test_an_uneven_axis_is_skipped_only_when_asked(tmp_path, rng, head, separator, axis):
    spectrum = rng.uniform(20, 100, len(axis))
    text = head + "".join(f"{a}{separator}{b}\n" for a, b in zip(axis, spectrum, strict=True))
    with pytest.raises(ValueError, match=r"axis.*x.csv:labels to skip"):
        read(tmp_path, text)
    np.testing.assert_array_equal(read(tmp_path, text, ":labels,transpose"), [spectrum])
    np.testing.assert_array_equal(read(tmp_path, text, ":no-labels").T, [axis, spectrum])


def test_a_header_alone_is_not_data(tmp_path):
    with pytest.raises(ValueError, match="no line of numbers follows"):
        read(tmp_path, "400,410\n", ":header")


def test_an_axis_that_comes_again_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"column 3.*repeats the labels"):
        read(tmp_path, "400,0.3,400,0.1\n410,0.5,410,0.7\n420,0.2,420,0.4\n", ":labels")


def test_wavelengths_match_as_numbers(tmp_path):
    order = Order(Axis.of([400, 410, 420]), "first.csv")
    found = read(tmp_path, "420.0,410.0,400.0\n30,20,7\n", ":header", columns=order)
    assert found.tolist() == [[7, 20, 30]]


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e30, 1e30)),
    st.sampled_from(",;\t "),
)
def test_every_digit_survives(tmp_path_factory, values, separator):
    path = tmp_path_factory.mktemp("table") / "x.txt"
    np.savetxt(path, values, delimiter=separator)
    np.testing.assert_array_equal(readers.read(f"{path}:no-header,no-labels").values, values)


def test_a_matrix_of_responses_is_not_taken_for_an_axis(tmp_path):
    A = np.exp(-((np.arange(400, 700, 10) - np.linspace(420, 680, 8)[:, None]) ** 2) / 800)
    np.savetxt(tmp_path / "A.csv", A, delimiter=",")
    np.testing.assert_array_equal(readers.read(str(tmp_path / "A.csv")).values, A)
