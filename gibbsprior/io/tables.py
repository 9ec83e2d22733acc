"""Numbers from text tables, as spreadsheets and instruments write them.

No number is dropped, and no label or axis becomes data, unless the user says so. Whatever could be
read in two ways is refused, with the option that settles it.
"""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame, Series, errors, read_csv

from gibbsprior.core.checks import require_memory
from gibbsprior.io.names import Names

OPTIONS = (
    r"(no-)?(header|labels)|labels=\d+|lines=[1-9]\d*-\d*|decimal-(comma|point)|gaps|by-position"
)
_MISSING = r"|-?nan|na|#?n/a|null"
_NO_DATE = r"(?!\d+([-/.])\d\d?\1\d|\d+[- ][a-z]{3}[- ]\d|\d+:\d\d)"
# A figure stands where a number would, readable or not, so it is never taken for a name.
_FIGURE = rf"-?\d+\.\d+|[-+]?inf|#[a-z/0]+[!?]|{_NO_DATE}\W*\d[\d\W]*([de][-+]?\d+)?"
_QUANTITY = rf"{_NO_DATE}(\W*\d|[a-z]{{1,3}}\W+\d+[.,]\d).*|[-+]?inf|#[a-z/0]+[!?]"
_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_GAPS = "If values are missing there, write FILE:gaps."
_LINES = "To read only some lines, write FILE:lines=FIRST-LAST."

Options = Mapping[str, str]


def read_table(
    path: Path, options: Options, allow_missing: bool
) -> tuple[np.ndarray, tuple[Names, Names], list[str]]:
    """The numbers, the names of their rows and columns, and which lines and columns they fill."""
    # A cell held as text takes up to about 16 bytes for each byte of the file.
    require_memory(f"Reading {path}", (2, path.stat().st_size), "Save it as .npy instead.")
    try:
        cells, separator = _read_cells(path, options)
        above, rows = _find_rows(cells, options, allow_missing)
        header, rows = _find_header(above, rows, separator, options)
        labels, rows = _find_labels(header, rows, options, allow_missing)
        values = _numbers(rows, separator, options)
        _refuse_axes(rows, values, header is not None or "header" in options, labels, options)
        _refuse(rows, rows.isna(), f"is past the end of its line. {_GAPS} {_LINES}")
        _refuse(rows, np.isnan(values) & (not allow_missing), "is missing. Fill it in.")
        _refuse(rows, np.isinf(values), "is not finite.")
    except ValueError as error:
        quotes = f"at a quotation mark, cannot be split ({error}). {_LINES}"
        problem = quotes if isinstance(error, errors.ParserError) else str(error)
        raise ValueError(f"{path}, {problem.replace('FILE:', f'{path}:')}") from None
    names = (
        list(labels.iloc[:, int(options.get("labels") or 1) - 1]) if labels.size else None,
        None if header is None else list(header[rows.columns]),
    )
    places = [f"lines {rows.index[0]} to {rows.index[-1]}"]
    places += [f"without column {column}" for column in labels]
    return values, (None, None) if "by-position" in options else names, places


def _are(pattern: str, cells: DataFrame, where: Any = True) -> np.ndarray:
    """Which cells match, among those that are filled and for which ``where`` holds."""
    found, match = _filled(cells) & where, re.compile(pattern, re.IGNORECASE | re.DOTALL).fullmatch
    found[found] = np.fromiter(map(bool, map(match, cells.to_numpy()[found])), bool)
    return found


def _filled(cells: DataFrame) -> np.ndarray:
    return cells.to_numpy().astype(bool)


def _refuse(cells: DataFrame, wrong: Any, problem: str) -> None:
    """Name the first cell where ``wrong`` holds, if any does."""
    for row, column in np.argwhere(np.broadcast_to(wrong, cells.shape))[:1]:
        place = f"line {cells.index[row]}, column {cells.columns[column]}"
        raise ValueError(f"{place}: {cells.fillna('').iat[row, column][:40]!r} {problem}")


def _read_cells(path: Path, options: Options) -> tuple[DataFrame, str]:
    """The text by line and column, which is None past the end of a line; and the separator."""
    text = path.read_bytes().decode("utf-8-sig", errors="replace").replace("−", "-")
    if "\0" in text:
        raise ValueError("which is not UTF-8 text, must be saved as 'CSV UTF-8'.")
    text = re.sub(r"[\xa0\u202f’](?<=\d.)(?=\d{3})", "", text)  # These only ever group thousands.
    text = re.sub(r" +(?=[,;\t|\r\n]|$)", "", text)
    first, last = options.get("lines", "1-").split("-")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    lines = Series(["", *text.split("\n")], dtype=object)
    lines = lines[int(first) : int(last or len(lines)) + 1]
    lines = lines[~lines.str.match(r"\s*#(\s|$)")]
    # Names may hold any separator, so the last rows decide.
    sample = lines[lines.str.contains(r"\d")]
    if sample.empty:
        raise ValueError("as far as it was read, holds no numbers.")
    sample = sample.iloc[len(sample) // 2 :].tail(20).str.replace(r'"[^"]*"', "", regex=True)
    marks = ";\t|" if "decimal-comma" in options else ";\t|,"
    separator = next((m for m in marks if sample.str.contains(m, regex=False).mean() >= 0.5), " ")
    if separator == " ":
        lines = lines.str.strip().str.replace(r"[ \t]+", " ", regex=True)
    cells = read_csv(
        io.StringIO("\n".join(lines)),
        sep=separator,
        names=range(1, max(line.count(separator) for line in lines) + 2),
        dtype=object,
        engine="python",
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    texts = cells.to_numpy(object, na_value="" if "gaps" in options else None)
    return DataFrame(texts, lines.index[: len(cells)], cells.columns, object), separator


def _find_rows(
    cells: DataFrame, options: Options, allow_missing: bool
) -> tuple[DataFrame, DataFrame]:
    """The lines above the data, and the data's own. A footer without figures is left out."""
    figure, filled = _are(_FIGURE, cells), _filled(cells)
    is_numeric = 2 * figure.sum(axis=0) >= figure.sum(axis=0).max()
    last, width = cells.columns[is_numeric][-1], is_numeric.sum()
    figures, entries = figure[:, is_numeric].sum(axis=1), filled[:, is_numeric].sum(axis=1)
    has_text = (filled & ~figure & ~_are(_MISSING, cells, ~figure))[:, is_numeric].any(axis=1)
    is_whole, is_blank = cells[last].notna().to_numpy(), ~filled.any(axis=1)
    is_single = filled[figures > 0].any(axis=0).sum() == 1
    is_data = ~has_text & ((entries > 0) | is_single) & (is_whole | figure[:, 0])
    if not (is_data & (figures > 0)).any():
        _refuse(cells, figure, f"is in no row that holds only numbers. {_LINES}")
        raise ValueError("as far as it was read, holds no numbers.")
    is_row = figure.any(axis=1) | is_whole & (is_single | ~has_text & ~is_blank)
    place, first = np.arange(len(cells)), (is_data & (figures > 0)).argmax()
    start = place[:first][~is_data[:first]].max(initial=-1) + 1
    # Figures above the data may be a damaged row of them, unless they are plainly a setting.
    is_setting = (figures == 1) & (place < place[:start][figures[:start] == 0].max(initial=0))
    is_setting |= _are(r".*[:=]", cells.iloc[:, :3], ~figure[:, :3]).any(axis=1)
    has_figure = figure[:, is_numeric | is_single].any(axis=1)
    is_doubtful = (place < start) & has_figure & (2 * entries > width) & ~is_setting
    if "header" in options and is_doubtful[start - 1]:
        start -= 1
    advice = f"begins a line with numbers. If it names the columns, write FILE:header. {_LINES}"
    _refuse(cells[:start], is_doubtful[:start, None], advice)
    # Where rows are the entries of a signal, an empty one is a gap.
    has_gaps = width == 1 or (allow_missing and "transpose" in options)
    is_gap = allow_missing & has_gaps & ~has_text & (is_single | is_whole) & (place == start - 1)
    _refuse(cells, is_gap[:, None], f"may be a missing value. If so, write NaN in it. {_LINES}")
    is_kept = (place <= place[is_row].max()) & (~is_blank | is_single | has_gaps & is_whole)
    return cells[(place < start) & ~is_blank], cells[(place >= start) & is_kept]


def _find_header(
    above: DataFrame, rows: DataFrame, separator: str, options: Options
) -> tuple[Any, DataFrame]:
    """The names of the columns, or None; and the rows under them."""
    used = rows.columns[_filled(rows).any(axis=0)]

    def heading(row: Series) -> Any:
        # R leaves out the cell above the labels, so its names start one place early.
        is_short = row.count() == used[-1] - 1 > 1 and row.name >= rows.index[0] - 1
        names = (row.shift() if is_short else row).fillna("")
        is_named = names[used] != ""
        covers = 2 * is_named.sum() + is_named.iloc[-1] > len(used)
        return names if covers and not (names.ne("") & rows.isna().all()).any() else None

    headings = [heading(row) for _, row in above[~_are(_FIGURE, above).any(axis=1)].iterrows()]
    if "header" in options and (not headings or headings[-1] is None):
        _refuse(rows, len(rows) == 1, "is in the header, and no line of numbers follows.")
        headings, rows = [heading(rows.iloc[0])], rows[1:]
    # Units may repeat, so the first line that best tells the columns apart has the names.
    found = [names for names in headings if names is not None]
    header = max(found, key=lambda names: len(set(names) - {""}), default=None)
    if header is not None and len(used) > 2:
        between = above[above.index > header.name]
        _refuse(between, _are(_FIGURE, between), f"is in a line that is not whole. {_LINES}")
    pairs = max(_filled(above[-1:]).sum(), 1)
    if separator == "," and len(used) == 2 * pairs and not {"decimal-point", "labels"} & {*options}:
        advice = "Write FILE:decimal-comma if so, or else FILE:decimal-point."
        is_split = len(rows) > 1 and _are(rf"-?\d+(e[-+]?\d+)?|{_GROUPED}", rows[used]).all()
        _refuse(rows, is_split, f"may go on after a decimal comma. {advice}")
    return header, rows


def _find_labels(
    header: Any, rows: DataFrame, options: Options, keeps_gaps: bool
) -> tuple[DataFrame, DataFrame]:
    """The columns of labels, and those of numbers."""
    used = rows.columns[_filled(rows).any(axis=0) | (header is not None and header != "")]
    # With no header, a measurement's empty first column is a gap rather than a margin.
    rows = rows.loc[:, 1 if keeps_gaps and header is None else used[0] : used[-1]]
    is_label = np.arange(rows.shape[1]) < int(options.get("labels", 0) or "labels" in options)
    for index in np.flatnonzero(~_are(_QUANTITY, rows[:1])[0]):
        column = rows.iloc[:, [index]]
        # In a single row, text is taken for a label only at the start.
        has_text = (len(rows) > 1 or index == 0) and (
            _filled(column) & ~_are(_MISSING, column)
        ).any()
        is_label[index] |= has_text and not _are(_QUANTITY, column).any()
    if header is not None and not header[used[0]] and not {"labels", "no-labels"} & {*options}:
        count = [str(number) for number in range(len(rows) + 1)]
        is_label[0] |= list(rows[used[0]]) in (count[1:], count[:-1])
        advice = "Write FILE:labels to skip it, or FILE:no-labels to keep it."
        _refuse(rows, not is_label[0], f"is in a column that has no name. {advice}")
    labels = rows.loc[:, is_label]
    _refuse(labels, is_label.all(), "is a label, and no column of numbers is left.")
    totals = _are(r"(grand )?(totals?|sum|mean|average)\W*", labels)
    _refuse(labels, totals, f"labels a row that is not a signal. Delete that row. {_LINES}")
    return labels, rows.loc[:, ~is_label]


def _numbers(rows: DataFrame, separator: str, options: Options) -> np.ndarray:
    cells, mark = rows.to_numpy(object, na_value=""), "," if "decimal-comma" in options else "."
    if not {"decimal-comma", "decimal-point"} & {*options}:
        marked = (cell for cell in cells.flat if "," in cell or "." in cell)
        if clear := next((cell for cell in marked if not re.fullmatch(_GROUPED, cell)), ""):
            mark = "," if clear.rfind(",") > clear.rfind(".") else "."
        else:
            advice = "For a decimal mark, write FILE:decimal-comma or FILE:decimal-point."
            doubt = _are(_GROUPED if separator == ";" else ".*,.*", rows)
            _refuse(rows, doubt, f"may have a decimal mark or a thousands separator. {advice}")

    other = ".,".replace(mark, "")
    if "_" not in (text := "".join(cells.flat)) and other not in text:
        with suppress(ValueError):
            return cells.astype(float)
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?")

    def parse(cell: str) -> float | None:
        if "_" in cell or (other in cell and not grouped.fullmatch(cell)):
            return None
        try:
            return float(cell.replace(other, "").replace(mark, "."))
        except ValueError:
            return np.nan if re.fullmatch(_MISSING, cell.lower()) else None

    values = np.frompyfunc(parse, 1, 1)(cells)
    advice = f"To skip the first N columns, write FILE:labels=N. {_LINES}"
    _refuse(rows, values == None, f"is not a plain number such as -1234{mark}5. {advice}")  # noqa: E711
    return values.astype(float)


def _refuse_axes(
    rows: DataFrame, values: np.ndarray, has_header: bool, labels: DataFrame, options: Options
) -> None:
    """Stop at a first row or column that looks like wavelengths, times or a count."""
    # pandas names unnamed columns 0, 1, …
    is_count = list(rows.iloc[0]) == [str(number) for number in range(rows.shape[1])]
    is_count &= len(rows) > 1 and not has_header and not np.isin(values, [0, 1]).all()
    if "no-header" not in options:
        skip = f"lines={rows.index[0] + 1}-" if has_header else "header"
        advice = f"Write FILE:{skip} to skip it, or FILE:no-header to keep it."
        is_axis = is_count or _is_axis(values, has_header)
        _refuse(rows, is_axis, f"begins a row that looks like an axis, not data. {advice}")
    if "no-labels" not in options and not options.get("labels"):
        count = (labels.columns < rows.columns[0]).sum()
        skip, keep = f"labels={count + 1}", f"labels={count}"
        skip, keep = (skip, keep) if count else ("labels", "no-labels")
        advice = f"Write FILE:{skip} to skip it, or FILE:{keep} to keep it; add ,transpose if each"
        problem = f"begins a column that looks like an axis, not data. {advice} column is a signal."
        _refuse(rows, _is_axis(values.T, "labels" in options), problem)
        is_again = labels.size and rows.eq(labels.iloc[:, 0], axis=0).all().to_numpy()
        _refuse(rows, is_again, "begins a column that repeats the labels. Delete that column.")


def _is_axis(values: np.ndarray, must_be_even: bool) -> bool:
    """Whether the first row rises or falls more steadily than chance would have it."""
    first, rest = values[0][np.isfinite(values[0])], values[1:][np.isfinite(values[1:])]
    steps = np.diff(first)
    # Where the ranges of two detectors overlap, a few steps go back.
    if len(first) < 3 or not rest.size or max(np.mean(steps > 0), np.mean(steps < 0)) < 0.9:
        return False
    is_long = len(first) >= 6
    is_even = np.allclose(steps, np.median(steps), rtol=0.3 if is_long else 1e-3, atol=0)
    is_apart = np.median(abs(first)) > 10 * abs(rest).max()
    return bool(is_even or is_apart or (is_long and not must_be_even))
