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
import pandas as pd

from gibbsprior.core.labels import Axis

# A figure stands where a number would, readable or not. A quantity has a unit too, as in "5 nm".
_ABSENT, _FIGURE, _GAP, _QUANTITY, _KEY, _TEXT = range(6)
_NO_DATE = r"(?!\d+[-/.]\d\d?[-/.]\d|\d+[- ][a-z]{3}[- ]\d|\d+:\d\d)"
_KIND: Any = re.compile(
    rf"(?is)(-?\d+\.\d+|[-+]?inf|#[a-z/0]+[!?]|{_NO_DATE}\W*\d[\d\W]*(?:[de][-+]?\d+)?)"
    rf"|(|-?nan|na|#?n/a|null)|({_NO_DATE}(?:\W*\d|[a-z]+\W+\d+[.,]\d).*)|(.*[:=])|(.*)"
)
_DECIMALS = re.compile(r"(?:-?\d++[.,]?\d*+(?:[eE][-+]?\d++)?\0)*+")
_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_LINES = "To read only some lines, write FILE:lines=FIRST-LAST."
_PLAIN: Any = {"engine": "python", "dtype": object, "na_filter": False, "skip_blank_lines": False}

Options = Mapping[str, str]
Cells = np.ndarray  # Records of a text, its kind, and its line and column in the file.


def read_table(path: Path, options: Options, has_gaps: bool) -> tuple[np.ndarray, Any, str]:
    """The numbers, the names of their rows and of their columns, and where they stood."""
    cells, separator = _split(path, options)
    above, rows = _find_rows(cells, options, has_gaps)
    header, rows = _find_header(above, rows, options)
    used = np.flatnonzero(rows["text"].astype(bool).any(axis=0) | header.astype(bool))
    # With no header, a measurement's empty first column is a gap rather than a margin.
    span = slice(0 if has_gaps and not any(header) else used[0], used[-1] + 1)
    header, rows = header[span], rows[:, span]
    is_label = _find_labels(header, rows, options)
    labels, rows = rows[:, is_label], rows[:, ~is_label]
    are_pairs = rows.shape[1] == 2 * (np.count_nonzero(above["text"][-1:]) or 1) and len(rows) > 1
    if are_pairs and separator == "," and not labels.size and "decimal-point" not in options:
        is_split = _are(rf"-?\d+(e[-+]?\d+)?|{_GROUPED}", rows).all()
        problem = "may go on after a decimal comma. Write FILE:decimal-comma if so, or else FILE:"
        _refuse(rows, is_split, problem + "decimal-point.")
    values = _numbers(rows, separator, options)
    _refuse_axes(rows, values, any(header), labels, options)
    problem = f"is past the end of its line. If values are missing there, write FILE:gaps. {_LINES}"
    _refuse(rows, rows["kind"] == _ABSENT, problem)
    _refuse(rows, np.isnan(values) & (not has_gaps), "is missing. Fill it in.")
    _refuse(rows, np.isinf(values), "is not finite.")
    k = int(options.get("labels") or 1) - 1
    title = header[is_label][k] if labels.size else ""
    names = _axis(labels["text"][:, k : k + 1].ravel(), title), _axis(header[~is_label], "")
    skipped = "".join(f", without column {column}" for column in labels["column"][0])
    return values, names, f"lines {rows['line'][0, 0]} to {rows['line'][-1, 0]}{skipped}"


def _axis(labels: np.ndarray, title: str) -> Axis | None:
    """None for no labels, or for the count that pandas and R write in their place."""
    count = [str(number) for number in range(len(labels) + 1)]
    is_count = not title and list(labels) in (count[1:], count[:-1])
    return Axis.of(labels, title or None) if any(labels) and not is_count else None


def _are(pattern: str, cells: Cells) -> np.ndarray:
    return np.frompyfunc(re.compile(pattern, re.I).fullmatch, 1, 1)(cells["text"]).astype(bool)


def _refuse(cells: Cells, wrong: Any, problem: str) -> None:
    for text, _, line, column in cells[wrong].flat[:1]:
        raise ValueError(f"line {line}, column {column}: {text[:40]!r} {problem}")


def _split(path: Path, options: Options) -> tuple[Cells, str]:
    text = path.read_bytes().decode("utf-8-sig", errors="replace").replace("−", "-")
    if "\0" in text:
        raise ValueError("which is not UTF-8 text, must be saved as 'CSV UTF-8'.")
    text = re.sub(r"[\xa0\u202f’](?<=\d.)(?=\d{3})", "", text)  # These only ever group thousands.
    lines = pd.Series(["", *text.replace("\r\r\n", "\n").splitlines()], dtype=object)
    first, last = options.get("lines", "1-").split("-")
    lines = lines[int(first) : int(last or len(lines)) + 1]
    lines = lines[~lines.str.match(r"\s*#(\s|$)")]
    if (sample := lines[lines.str.contains(r"\d")]).empty:
        raise ValueError("as far as it was read, holds no numbers.")
    # Names may hold any separator, so the last rows decide.
    sample = sample.iloc[len(sample) // 2 :].tail(20).str.replace(r'"[^"]*"', "", regex=True)
    marks = ";\t|" if "decimal-comma" in options else ";\t|,"
    mark = next((m for m in marks if sample.str.contains(m, regex=False).mean() >= 0.5), " ")
    lines = lines.str.split().str.join(" ") if mark == " " else lines.str.strip(" ")
    source, names = io.StringIO("\n".join(lines)), range(max(s.count(mark) for s in lines) + 1)
    try:
        texts = pd.read_csv(source, sep=mark, names=names, skipinitialspace=True, **_PLAIN).values
    except pd.errors.ParserError as error:
        raise ValueError(f"at a quotation mark, cannot be split ({error}). {_LINES}") from None
    cells = np.zeros(texts.shape, [("text", "O"), ("kind", "i1"), ("line", "i4"), ("column", "i4")])
    cells["text"], cells["kind"] = np.where(is_absent := pd.isna(texts), "", texts), _FIGURE
    for row in cells:
        if not _DECIMALS.fullmatch("\0".join(row["text"]) + "\0"):
            row["text"] = [text.strip() for text in row["text"]]
            row["kind"] = [_KIND.fullmatch(text).lastindex for text in row["text"]]
    cells["kind"][is_absent & ("gaps" not in options)] = _ABSENT
    cells["line"], cells["column"] = np.c_[lines.index[: len(cells)]], np.add(names, 1)
    return cells, mark


def _find_rows(cells: Cells, options: Options, has_gaps: bool) -> tuple[Cells, Cells]:
    """The lines above the data, and the data's own. The last lines show what a row is like."""
    kind, filled, place = cells["kind"], cells["text"].astype(bool), np.arange(len(cells))
    figure, words, lengths = kind == _FIGURE, kind >= _QUANTITY, np.count_nonzero(kind, axis=1)
    last = np.array_split(place[figure.any(axis=1)][::-1], 2)[0]
    is_numeric = (figure[last].sum(axis=0) >= words[last].sum(axis=0)) & kind[last].any(axis=0)
    is_numeric &= figure.any(axis=0)
    figures, is_plain = figure[:, is_numeric].sum(axis=1), ~words[:, is_numeric].any(axis=1)
    is_row = is_plain & (figure[:, 0] | (lengths >= lengths[last].min(initial=2**30)))
    if not (is_row & (figures > 0)).any():
        _refuse(cells, figure, f"is in no row that holds only numbers. {_LINES}")
        raise ValueError("as far as it was read, holds no numbers.")
    # Where rows are the entries of a signal, an empty one is a gap. Elsewhere it is spacing.
    are_entries = is_numeric.sum() == 1 or (has_gaps and "transpose" in options)
    is_kept = filled.any(axis=1) | are_entries & (is_row | (filled[last].sum(axis=1) == 1).all())
    first = (is_row & (figures > 0)).argmax()
    start = place[:first][~(is_row & is_kept & ~words.any(axis=1))[:first]].max(initial=-1) + 1
    # Figures above the data may be a damaged row, unless they are set apart or follow "name:".
    has_figure = figure[:, is_numeric | (is_numeric.sum() == 1)].any(axis=1)
    is_near = place > place[:start][~has_figure[:start]].max(initial=-1)
    is_like = (figures > 1) & (2 * figures > is_numeric.sum())
    is_doubtful = (is_like | is_near & has_figure) & ~(kind == _KEY).any(axis=1)
    start -= "header" in options and start > 0 and is_doubtful[start - 1]
    problem = f"begins a line with numbers. If it names the columns, write FILE:header. {_LINES}"
    _refuse(cells, is_doubtful & (place < start), problem)
    may_be_gap = has_gaps & are_entries & is_kept & (is_row | ~filled.any(axis=1))
    problem = f"may be a missing value. If so, write NaN in it. {_LINES}"
    _refuse(cells, may_be_gap & (place == start - 1), problem)
    end = place[figure.any(axis=1) | is_row & is_kept].max() + 1
    return cells[:start][filled[:start].any(axis=1)], cells[start:end][is_kept[start:end]]


def _find_header(above: Cells, rows: Cells, options: Options) -> tuple[np.ndarray, Cells]:
    """The name of each column, or "" for all; and the rows under them."""
    used = np.flatnonzero(rows["text"].astype(bool).any(axis=0))

    def names(line: Cells) -> np.ndarray:
        # R leaves out the cell above the labels, so its names start one place early.
        is_short = np.count_nonzero(line["kind"]) == used[-1] > 1
        text = np.roll(line["text"], int(is_short and line[0]["line"] >= rows[0, 0]["line"] - 1))
        covers = 2 * np.count_nonzero(text[used]) + bool(text[used[-1]]) > len(used)
        return text * bool(covers and not any(text[~rows["kind"].any(axis=0)]))

    found = [np.full(rows.shape[1], "", object)]
    found += [names(line) * (_FIGURE not in line["kind"]) for line in above]
    if "header" in options and not any(found[-1]):
        _refuse(rows, len(rows) == 1, "is in the header, and no line of numbers follows.")
        return names(rows[0]), rows[1:]
    # Units may repeat, so the first line that best tells the columns apart has the names.
    return max(found, key=lambda text: len(set(text) - {""})), rows


def _find_labels(header: np.ndarray, rows: Cells, options: Options) -> np.ndarray:
    """Which columns hold labels: those of text alone, and those that the user names."""
    is_label: Any = (rows["kind"] >= _KEY).any(axis=0)
    is_label &= ~np.isin(rows["kind"], (_FIGURE, _QUANTITY)).any(axis=0)
    is_label[1:] &= len(rows) > 1
    is_label[: int(options.get("labels", 0) or "labels" in options)] = True
    if any(header) and not header[0] and not {"labels", "no-labels"} & {*options}:
        is_label[0] |= _axis(rows["text"][:, 0], "") is None and all(rows["text"][:, 0])
        advice = "Write FILE:labels to skip it, or FILE:no-labels to keep it."
        _refuse(rows, not is_label[0], f"is in a column that has no name. {advice}")
    _refuse(rows, is_label.all(), "is a label, and no column of numbers is left.")
    totals = _are(r"(grand )?(totals?|sum|mean|average)\W*", labels := rows[:, is_label])
    _refuse(labels, totals, f"labels a row that is not a signal. Delete that row. {_LINES}")
    return is_label


def _numbers(rows: Cells, separator: str, options: Options) -> np.ndarray:
    mark = "," if "decimal-comma" in options else "."
    if not {"decimal-comma", "decimal-point"} & {*options}:
        marked = (text for text in rows["text"].flat if "," in text or "." in text)
        clear = next((text for text in marked if not re.fullmatch(_GROUPED, text)), "")
        mark = "," if clear.rfind(",") > clear.rfind(".") else "."
        problem = "may have a decimal mark or a thousands separator. Name the file's decimal mark: "
        is_doubtful = not clear and _are(_GROUPED if separator == ";" else ".*,.*", rows)
        _refuse(rows, is_doubtful, problem + "FILE:decimal-comma or FILE:decimal-point.")
    other = ".,".replace(mark, "")
    texts = np.where(np.isin(rows["kind"], (_ABSENT, _GAP)), "nan", rows["text"])
    if not re.search(f"[_{other}]", "".join(texts.flat)):
        with suppress(ValueError):
            return texts.astype(float)
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?")

    def parse(text: str) -> float | None:
        try:
            is_plain = "_" not in text and (other not in text or grouped.fullmatch(text))
            return float(text.replace(other, "").replace(mark, ".")) if is_plain else None
        except ValueError:
            return None

    values: Any = np.frompyfunc(parse, 1, 1)(texts)
    advice = f"To skip the first N columns, write FILE:labels=N. {_LINES}"
    _refuse(rows, values == None, f"is not a plain number such as -1234{mark}5. {advice}")  # noqa: E711
    return values.astype(float)


def _refuse_axes(
    rows: Cells, x: np.ndarray, is_named: bool, labels: Cells, options: Options
) -> None:
    """Stop at a first row or column that looks like wavelengths, times or a count."""
    # pandas names unnamed columns 0, 1, …
    is_count = list(rows["text"][0]) == [str(number) for number in range(rows.shape[1])]
    is_count &= len(rows) > 1 and not is_named and not np.isin(x, [0, 1]).all()
    skip = f"lines={rows['line'][0, 0] + 1}-" if is_named else "header"
    advice = f"an axis, not data. Write FILE:{skip} to skip it, or FILE:no-header to keep it."
    is_axis = "no-header" not in options and (is_count or _is_axis(x, is_named))
    _refuse(rows, is_axis, f"begins a row that looks like {advice}")
    if "no-labels" not in options and not options.get("labels"):
        n = np.sum(labels["column"][0] < rows["column"][0, 0])
        skip, keep = (f"labels={n + 1}", f"labels={n}") if n else ("labels", "no-labels")
        advice = f"Write FILE:{skip} to skip it, or FILE:{keep} to keep it; add ,transpose if each"
        problem = f"begins a column that looks like an axis, not data. {advice} column is a signal."
        _refuse(rows, _is_axis(x.T, "labels" in options), problem)
        problem = f"begins a column that looks like an axis. Move it first, or write FILE:{keep}."
        _refuse(rows[:, -1], _is_axis(x.T[::-1], True), problem)
        is_again = labels.size > 0 and (rows["text"] == labels["text"][:, :1]).all(axis=0)
        _refuse(rows.T, is_again, "begins a column that repeats the labels. Delete that column.")


def _is_axis(x: np.ndarray, must_be_even: bool) -> bool:
    """Whether the first row rises or falls more steadily than chance would have it."""
    first, rest = x[0][np.isfinite(x[0])], x[1:][np.isfinite(x[1:])]
    steps, is_long = np.diff(first), len(first) >= 6
    # Where the ranges of two detectors overlap, a few steps go back.
    if len(first) < 3 or not rest.size or max(np.mean(steps > 0), np.mean(steps < 0)) < 0.9:
        return False
    is_even = np.allclose(steps, np.median(steps), rtol=0.3 if is_long else 1e-3, atol=0)
    is_apart = np.median(abs(first)) > 10 * abs(rest).max()
    # An instrument's first response also falls: it peaks as the others do, and then dies away.
    is_response = abs(first[-1]) * 1e3 < first.max() <= 1 and rest.max() < 2 * first.max()
    return bool(is_even or is_apart or (is_long and not must_be_even and not is_response))
