"""Numbers from CSV files as spreadsheets save them.

Whatever could be read in two ways is refused, with the option that settles it.
"""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gibbsprior.core.checks import require_memory
from gibbsprior.io.names import Names

OPTIONS = (
    "header",
    "no-header",
    "labels",
    "no-labels",
    "decimal-comma",
    "decimal-point",
    "by-position",
)
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null"}
_NUMBER = re.compile(r"[-+−]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|inf)", re.IGNORECASE)
_QUANTITY = re.compile(rf"[-+]?[($€£]?{_NUMBER.pattern}(\s*[)%€°-]|\s+\w{{1,3}})?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_TOTALS = re.compile(r"(grand )?(totals?|sum|mean|average)\W*", re.IGNORECASE)


class Table(NamedTuple):
    """The numbers of a file, the names of their rows and columns, and the parts skipped."""

    values: np.ndarray
    names: tuple[Names, Names]
    skipped: list[str]


@dataclass
class _Sheet:
    """The cells that are left, with their places in the file."""

    path: Path
    cells: np.ndarray
    lines: np.ndarray
    columns: np.ndarray
    skipped: list[str] = field(default_factory=list)
    headings: list[np.ndarray] = field(default_factory=list)
    labels: Names = None

    def column_names(self) -> Names:
        """The first heading that tells the columns apart (units may not), or else the last."""
        names = None
        for row in self.headings:
            # R leaves out the cell above the labels, so its names start one place early.
            is_shifted = (row != "").sum() == len(self.columns)
            names = list(row[row != ""] if is_shifted else row[self.columns - 1])
            if all(names) and len(set(names)) == len(names):
                break
        return names

    def keep(self, rows: Any = slice(None), columns: Any = slice(None)) -> None:
        self.cells = self.cells[rows][:, columns]
        self.lines, self.columns = self.lines[rows], self.columns[columns]
        if not self.cells.size:
            raise ValueError(f"{self.path} holds no numbers.")

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        """Name the first cell where ``wrong`` holds, if any does."""
        for row, column in np.argwhere(wrong)[:1]:
            place = f"line {self.lines[row]}, column {self.columns[column]}"
            raise ValueError(f"{self.path}, {place}: {self.cells[row, column][:40]!r} {problem}")


def read_table(path: Path, options: Collection[str], allow_missing: bool) -> Table:
    """Read a table with the ``OPTIONS`` that were given."""
    # A cell held as text takes up to about 16 bytes for each byte of the file.
    require_memory(f"Reading {path}", (2, path.stat().st_size), "Save it as .npy instead.")
    sheet = _split(path)
    _skip_header(sheet, options)
    _skip_labels(sheet, options)
    values = _numbers(sheet, options)
    if not allow_missing:
        sheet.refuse(np.isnan(values), "is missing. Fill it in, or delete its row.")
    sheet.refuse(np.isinf(values), "is not finite.")
    for name, place, first, rest in [
        ("header", "row", values[0], values[1:]),
        ("labels", "column", values[:, 0], values[:, 1:]),
    ]:
        if not {name, f"no-{name}"} & {*options, *sheet.skipped} and _is_axis(first, rest):
            raise ValueError(
                f"The first {place} of {path} ({first[0]:g}, {first[1]:g}, …, {first[-1]:g}) looks "
                f"like an axis or a count, not data. Write {path}:{name} to skip it, or "
                f"{path}:no-{name} to keep it; add ,transpose if each column is one signal."
            )
    names = (None, None) if "by-position" in options else (sheet.labels, sheet.column_names())
    return Table(values, names, sheet.skipped)


def _split(path: Path) -> _Sheet:
    # Only labels can hold other bytes than ASCII, and they are skipped.
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    lines = ["" if re.match(r"\s*#(\s|$)", line) else line for line in text.split("\n")]
    numeric = [line for line in lines if re.search(r"\d", line)] or [""]
    # Names may hold any separator, so the data's own rows decide.
    sample = [re.sub(r'"[^"]*"', "", line) for line in numeric[len(numeric) // 2 :][:20]]
    separator = max(";\t|,", key=lambda mark: np.mean([mark in line for line in sample]) > 0.5)
    if not any(separator in line for line in sample):
        separator, lines = " ", [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            if any(row := [cell.strip() for cell in row]):
                rows[reader.line_num] = row
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
    width = max(map(len, rows.values()), default=0)
    cells = np.array([row + [""] * (width - len(row)) for row in rows.values()] or [[]], object)
    sheet = _Sheet(path, cells, np.array(list(rows) or [0]), np.arange(1, width + 1))
    sheet.keep()
    return sheet


def _is_text(cell: str) -> bool:
    return cell.lower() not in _MISSING and not _NUMBER.fullmatch(cell)


def _skip_header(sheet: _Sheet, options: Collection[str]) -> None:
    """Drop the leading rows that hold text and no number, and then empty columns at the sides."""
    first = 0
    for row in sheet.cells:
        if any(map(_NUMBER.fullmatch, row)) or not any(map(_is_text, row)):
            break
        first += 1
    names = sheet.cells[first - 1] if first else None
    if "header" in options and (names is None or (names != "").sum() < sheet.cells.shape[1] / 2):
        names, first = sheet.cells[first : first + 1].ravel(), first + 1
    headings = list(sheet.cells[:first])
    sheet.keep(rows=slice(first, None))
    used = (sheet.cells != "").any(axis=0)
    if names is not None and (names != "").sum() >= used.sum() / 2:
        sheet.skipped.append("header")
        sheet.headings = headings
        if (names != "").sum() < used.sum() - 1 or (
            (names != "").sum() == 1 < used.sum() and names[0]
        ):
            raise ValueError(
                f"The header of {sheet.path} names {(names != '').sum()} columns, but its rows "
                f"have up to {used.sum()}. Use decimal points, and give every row the same length."
            )
        used |= names != ""
    elif first:
        sheet.skipped.append("title")
    left, right = np.flatnonzero(used)[[0, -1]]
    is_index = "header" in sheet.skipped and names is not None and names[left] == ""
    sheet.keep(columns=slice(left, right + 1))
    if is_index and right > left and "no-labels" not in options:
        _drop_column(sheet, 0)


def _skip_labels(sheet: _Sheet, options: Collection[str]) -> None:
    """Drop the columns that hold text and nothing like a number."""
    if "labels" in options and "labels" not in sheet.skipped:
        _drop_column(sheet, 0)
    for index in reversed(range(sheet.cells.shape[1])):
        column = sheet.cells[:, index]
        # In a single row, text is taken for a label only at the start.
        may_label = sheet.cells.shape[1] > 1 and (len(column) > 1 or index == 0)
        if may_label and not any(map(_QUANTITY.fullmatch, column)) and any(map(_is_text, column)):
            _drop_column(sheet, index)


def _drop_column(sheet: _Sheet, index: int) -> None:
    is_label = np.arange(sheet.cells.shape[1]) == index
    totals = np.array([[bool(_TOTALS.fullmatch(label))] for label in sheet.cells[:, index]])
    sheet.refuse(totals & is_label, "labels a row that is not a signal. Delete that row.")
    sheet.labels = list(sheet.cells[:, index])
    sheet.keep(columns=~is_label)
    sheet.skipped += ["labels"] * ("labels" not in sheet.skipped)


def _numbers(sheet: _Sheet, options: Collection[str]) -> np.ndarray:
    mark, other = (",", ".") if _uses_decimal_commas(sheet, options) else (".", ",")

    def parse(cell: str) -> float | None:
        try:
            is_foreign = other in cell or "_" in cell
            return None if is_foreign else float(cell.replace(mark, ".").replace("−", "-"))
        except ValueError:
            return np.nan if cell.lower() in _MISSING else None

    values = np.frompyfunc(parse, 1, 1)(sheet.cells)
    sheet.refuse(
        np.equal(values, None),  # type: ignore[call-overload]
        f"is not a plain number such as -1234{mark}5. Apart from a header and columns of "
        "labels, the table must hold only numbers.",
    )
    return values.astype(float)


def _uses_decimal_commas(sheet: _Sheet, options: Collection[str]) -> bool:
    if {"decimal-comma", "decimal-point"} & set(options):
        return "decimal-comma" in options
    marked = (cell for cell in sheet.cells.flat if "," in cell or "." in cell)
    if clear := next((cell for cell in marked if not _GROUPED.fullmatch(cell)), None):
        return "," in clear and "." not in clear
    if any("," in cell for cell in sheet.cells.flat):
        sheet.refuse(
            np.frompyfunc(lambda cell: "," in cell, 1, 1)(sheet.cells),
            f"may have a decimal comma or a thousands separator. Write {sheet.path}:decimal-comma, "
            "or save the file without thousands separators.",
        )
    return False


def _is_axis(first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether a row or column rises or falls steadily, in a way that the others do not."""
    steps = np.diff(first)
    if (
        len(first) < 3
        or not np.isfinite(rest).any()
        or not ((steps > 0).all() or (steps < 0).all())
    ):
        return False
    is_even = np.allclose(steps, steps[0], rtol=1e-3, atol=0)
    return bool(is_even or np.median(abs(first)) > 10 * np.nanmax(abs(rest)))
