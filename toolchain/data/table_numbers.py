"""Numbers as tables write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable

import numpy as np

from toolchain.spec.errors import DataError

Row = tuple[int, list[str]]
"""The number of a line, and its cells."""

_THOUSANDS = {".": ",", ",": "."}
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_NUMBER_LIKE = re.compile(r"\W*\d[\W\d]*(e[+-]?\d+)?|[+-]?(nan|inf|infinity)|#?n/a|(?-i:NA)|null|#\S+[!?]", re.I)
_FEWEST_THAT_ARE_NOT_SORTED_BY_CHANCE = 6
_FEWEST_THAT_SHOW_A_RANGE = 8


def is_like_a_number(cell: str) -> bool:
    """True for 12%, 1 250 and n/a too, so that a row of those is refused and not skipped as a header."""
    return _NUMBER_LIKE.fullmatch(cell) is not None


def decimal_mark(rows: Iterable[Row], separator: str) -> str:
    """The mark of the first number that can be read in only one way. A number such as 1,250 can be read in two."""
    unclear = None
    for line, cells in rows:
        if "." not in (joined := "".join(cells)) and "," not in joined:
            continue
        for cell in cells:
            values = {mark: value for mark in ".," if (value := _number(cell, mark)) is not None}
            if len(values) == 1:
                return next(iter(values))
            # Where a thousand is written as 1.000, spreadsheets part cells by semicolons or tabs.
            if values and ("," in cell or ("." in cell and (separator in ";\t" or len(cells) == 1))):
                unclear = unclear or f"line {line} holds {cell!r}, which may be {values[',']:g} or {values['.']:g}"
    if unclear:
        raise DataError(f"{unclear}; save the table without thousands marks, and with other than three decimals")
    return "."


def numbers_in(row: Row, mark: str) -> list[float]:
    line, cells = row
    try:
        if _THOUSANDS[mark] not in "".join(cells):
            return list(map(float, cells if mark == "." else (cell.replace(",", ".") for cell in cells)))
    except ValueError:
        pass
    numbers = []
    for cell in cells:
        if (number := _number(cell, mark)) is None:
            if _number(cell, _THOUSANDS[mark]) is not None:
                raise DataError(f"line {line} holds {cell!r}, but other numbers have {mark!r} as their decimal mark")
            raise DataError(f"line {line} holds {cell!r}, which is no number" if cell else f"line {line} lacks a value")
        numbers.append(number)
    return numbers


def are_sorted(cells: list[str]) -> bool:
    numbers = [_number(cell.replace(",", "."), ".") for cell in cells]
    return None not in numbers and bool(_sorted_rows(np.array([numbers]))[0])


def may_be_a_header(cells: list[str], values: np.ndarray) -> bool:
    """Whether the first row is unlike the others: far from their values, or sorted as wavelengths are."""
    first, rest, width = values[0], values[1:1001], values.shape[1]
    if width > 2 and cells == [str(number) for number in range(width)]:
        return True
    if not len(rest) or not np.isfinite(values[:1001]).all():
        return False
    beyond = np.maximum(first - rest.max(axis=0), rest.min(axis=0) - first)
    if len(rest) >= _FEWEST_THAT_SHOW_A_RANGE and (beyond > 2 * np.ptp(rest, axis=0)).mean() > 0.5:
        return True
    if first.min() < 0:
        return False
    steps, is_sorted = np.diff(values[:1001]), _sorted_rows(values[:1001])
    is_even = np.isclose(steps, steps[:, :1], rtol=0.01, atol=0).all(axis=1)
    is_whole = all(map(str.isdecimal, cells)) and (width > 1 or cells == ["0"])
    fractions = (rest % 1 != 0).any(axis=1) if width > 2 else rest % 1 != 0
    return bool(
        is_sorted[0]
        and (
            (is_whole and fractions.mean() > 0.9)
            or (width > 1 and len(rest) > 1 and first.min() > rest.max() + np.ptp(rest))
            or (width > 2 and is_even[0] and is_even[1:].mean() < 0.5)
            or (width >= _FEWEST_THAT_ARE_NOT_SORTED_BY_CHANCE and is_sorted[1:].mean() < 0.5)
        )
    )


def _sorted_rows(values: np.ndarray) -> np.ndarray:
    steps = np.diff(values)
    return np.asarray((steps > 0).all(axis=1) | (steps < 0).all(axis=1))


def _number(cell: str, mark: str) -> float | None:
    if _THOUSANDS[mark] in cell and not _GROUPED[mark].fullmatch(cell):
        return None
    try:
        return float(cell.replace(_THOUSANDS[mark], "").replace(mark, "."))
    except ValueError:
        return None
