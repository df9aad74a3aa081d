"""The samples and labels in a .csv file. The csv module reads it, and a table with two meanings is refused."""

import array
import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toolchain.data.limits import MOST_LINES, check_file_size
from toolchain.data.table_numbers import (
    Row,
    are_sorted,
    decimal_mark,
    is_like_a_number,
    may_be_a_header,
    numbers_in,
)
from toolchain.spec.errors import DataError
from toolchain.spec.text import decode_text

SUFFIX = ".csv"
_LABEL_NAMES = ("label", "labels", "class")
_INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_MOST_ROWS_ABOVE = 1000


class Table(NamedTuple):
    values: np.ndarray
    header: list[list[str]]
    """The rows that have a word for each column of `values`: its names, and perhaps its units."""
    labels: list[str] | None


def read_table(file: Path) -> Table:
    # A title or a unit in a Windows code page does no harm, so only the labels must be valid text.
    lines = _lines(file, "surrogateescape")
    separator = _separator(lines) or " "
    header, first, width = _top(lines, separator)
    label_at = _label_column(header)
    index = [at for at in range(width - 1) if header and all(_INDEX_NAME.fullmatch(row[at]) for row in header)]
    index = [at for place, at in enumerate(index) if place == at]
    kept = [at for at in range(width) if at != label_at and at not in index]
    if not kept:
        raise DataError("it holds no column of numbers")

    def body() -> Iterator[Row]:
        return itertools.dropwhile(lambda row: row[0] < first, _rows(lines, separator))

    def features(row: Row) -> Row:
        line, cells = row
        if len(cells) != width:
            raise DataError(f"line {line} has {len(cells)} values, but the table has {width} columns")
        if any(re.fullmatch(r"[+-]?\d*[.,]\d+", cells[at]) for at in index):
            raise DataError(f"its first column may be an index or a value, since line {line} has a fraction; name it")
        return line, cells if len(kept) == width else [cells[at] for at in kept]

    mark, numbers, labels = decimal_mark(map(features, body()), separator), array.array("d"), []
    for row in body():
        numbers.extend(numbers_in(features(row), mark))
        if label_at is not None:
            labels.append(_label(row, label_at))
    values = np.frombuffer(numbers).reshape(-1, len(kept))
    header = [[row[at] for at in kept] for row in header]
    if not header:
        _check_without_names(next(body()), values)
    elif header[0][0].lower() == "index" and _counts_rows(values):
        values, header = values[:, 1:], [row[1:] for row in header]
    return Table(values, header, labels or None)


def read_label_lines(file: Path) -> list[str]:
    """The labels of a file that holds nothing else but titles and a header, and in a .csv perhaps pandas' index."""
    lines = _lines(file, "strict")
    if file.suffix.lower() == SUFFIX:
        rows = list(_rows(lines, _separator(lines) or ","))
        if rows and len(rows[0][1]) == 2 and _INDEX_NAME.fullmatch(rows[0][1][0]):
            rows = [(line, cells[1:]) for line, cells in rows[1:]]
        if wrong := next((row for row in rows if len(row[1]) != 1), None):
            raise DataError(f"line {wrong[0]} has {len(wrong[1])} values, but a file of labels has one in each line")
        lines = [cells[0] for _, cells in rows]
    labels = [line.strip() for line in lines if line.strip()]
    headers = [at for at, label in enumerate(labels) if label.lower() in _LABEL_NAMES]
    return labels[headers[0] + 1 :] if len(headers) == 1 else labels


def _lines(file: Path, errors: str) -> list[str]:
    check_file_size(file)
    text = decode_text(file.read_bytes(), str(file), errors)
    if (count := text.count("\n")) > MOST_LINES:
        raise DataError(f"it has {count:,} lines, and the limit is {MOST_LINES:,}; split it, or use .npy")
    return text.split("\n")


def _separator(lines: list[str]) -> str | None:
    """The last lines decide, since a title may hold anything. A comma comes last, since it may be a decimal mark."""
    last = itertools.islice((line.strip() for line in reversed(lines) if line.strip(' \t,;"')), 2)
    unquoted = re.sub(r'"[^"]*"', "", "".join(last))
    return next((separator for separator in "\t;," if separator in unquoted), None)


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not empty, without the empty cells at their ends."""
    lines = (line.strip(" ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if row == [""]:  # pandas writes "" for a missing value in a single column.
                raise DataError(f"line {reader.line_num} lacks a value")
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells and (len(cells) > 1 or cells[0].strip(",;")):
                yield reader.line_num, cells
    except csv.Error as error:
        raise DataError(f"line {reader.line_num} is not valid CSV, perhaps for a stray quote: {error}") from None


def _top(lines: list[str], separator: str) -> tuple[list[list[str]], int, int]:
    """The rows of the header, the line of the first sample, and the number of columns."""
    rows = list(itertools.islice(_rows(lines, separator), _MOST_ROWS_ABOVE))
    if not (numeric := {line: cells for line, cells in rows if any(map(is_like_a_number, cells))}):
        raise DataError("it holds no row of numbers, parted by commas, semicolons, tabs or spaces")
    width = statistics.mode(map(len, reversed(numeric.values())))
    may_have_index = any(cells[0] for cells in numeric.values())
    header: list[list[str]] = []
    titles: list[Row] = []
    for line, cells in rows:
        if is_comment := lines[line - 1].startswith("# "):  # NumPy writes a header so.
            cells = [cells[0][2:], *cells[1:]] if cells[0] != "#" else cells[1:]
        is_text = is_comment or line not in numeric
        if len(cells) == width and (is_text or (not header and _has_names(cells, may_have_index))):
            header.append(cells)
        elif is_text or (not header and len(cells) != width):
            titles += [] if is_comment else [(line, cells)]
        else:
            if not header:
                _check_start(titles, [row for row in rows if row[0] >= line], separator)
            return header, line, width
    raise DataError("it holds no row of numbers below its header")


def _has_names(cells: list[str], may_have_index: bool) -> bool:
    """Numbers are names where they stand beside the name of the labels, or the empty one of pandas' index."""
    if _label_column([cells]) is not None:
        return True
    are_names = are_sorted(cells[1:]) or not all(map(is_like_a_number, cells[1:]))
    return may_have_index and are_names and _INDEX_NAME.fullmatch(cells[0]) is not None


def _check_start(titles: list[Row], rows: list[Row], separator: str) -> None:
    """Where no header was found, a title is skipped only if it can be neither a header nor a sample."""
    line, first = rows[0]
    if word := next((cell for cell in first if cell and not is_like_a_number(cell)), None):
        raise DataError(f"line {line} holds {word!r} among numbers; if it is a header, put a letter in each name")
    for line, cells in titles:
        # Spaces part the words of a title too, so there only a header that lacks the index's name stands out.
        is_wide = len(cells) == len(first) - 1 or (len(cells) > len(first) and separator != " ")
        if is_like_a_number(cells[0]) or (len(cells) > 1 and is_wide):
            found = f"line {line} has {len(cells)} cells, but the rows below it have {len(first)}"
            raise DataError(f"{found}; give each column a name and a value")
    could_be_single = separator == "," and all(re.fullmatch(r"[+-]?\d+,\d+", ",".join(cells)) for _, cells in rows)
    if titles and could_be_single:
        raise DataError(
            f"line {titles[-1][0]} names one column, so {','.join(first)} may be one number or two; "
            "name both columns, or save it with decimal points and no thousands marks"
        )


def _check_without_names(first: Row, values: np.ndarray) -> None:
    if may_be_a_header(first[1], values):
        raise DataError(
            f"line {first[0]} ({', '.join(first[1][:3])}) may be a header of numbers or a sample; "
            "put a row of names, with a letter in each, in its place if it is a header, or above it if not"
        )
    if len(values) > 2 and _counts_rows(values):
        raise DataError("its first column counts the rows, so it may be an index; delete it, or name the columns")


def _counts_rows(values: np.ndarray) -> bool:
    return values.shape[1] > 1 and values[0, 0] in (0, 1) and bool((np.diff(values[:, 0]) == 1).all())


def _label_column(header: list[list[str]]) -> int | None:
    found = {at for row in header for at, name in enumerate(row) if name.lower() in _LABEL_NAMES}
    if len(found) > 1:
        raise DataError(f"it has {len(found)} columns named label or class; keep one")
    return min(found, default=None)


def _label(row: Row, at: int) -> str:
    line, cells = row
    if not cells[at]:
        raise DataError(f"line {line} lacks a label")
    if re.search("[\udc80-\udcff]", cells[at]):
        raise DataError(f"the label in line {line} is not UTF-8 text; save the table as UTF-8")
    return cells[at]
