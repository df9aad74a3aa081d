"""Keeps the columns of all the tables of a case in one order, by their names."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from toolchain.data.tables import Table
from toolchain.spec.errors import DataError

Header = list[list[str]]
_MOST_NAMED = 8


class ColumnOrder:
    def __init__(self, of_calibration: Callable[[], tuple[Path, Header] | None]) -> None:
        """The order is that of the first calibration file if it has a header, and else that of the first with one."""
        self._of_calibration = of_calibration
        self._first: tuple[Path, Header] | None = None
        self._without_names: Path | None = None
        self._reordered: Path | None = None

    def arranged(self, file: Path, table: Table) -> np.ndarray:
        values = table.values
        if not table.header:
            self._without_names = file
        elif values.shape[1] > 1:
            self._first = self._first or self._of_calibration() or (file, table.header)
            if (order := _order(file, table.header, *self._first)) != sorted(order):
                self._reordered, values = file, values[:, order]
        if self._first and self._without_names and self._reordered:
            raise DataError(
                f"{self._first[0]} and {self._reordered} have their columns in different orders, "
                f"so the order in {self._without_names} is unknown; give it a header"
            )
        return values


def _order(file: Path, header: Header, first_file: Path, first_header: Header) -> list[int]:
    """Any row of a header may be the one with the names, so all the rows that match must agree."""
    orders = set()
    for names in map(_comparable, header):
        places = {name: at for at, name in enumerate(names)}
        for wanted in map(_comparable, first_header):
            if len(places) == len(names) == len(wanted) and places.keys() == set(wanted):
                orders.add(tuple(places[name] for name in wanted))
    if len(orders) == 1:
        return list(orders.pop())
    if list(map(_comparable, header)) == list(map(_comparable, first_header)):
        return list(range(len(header[0])))
    raise DataError(
        f"{file}: its columns are {_listed(header, first_header)}, but those of {first_file} are "
        f"{_listed(first_header, header)}; give each column a name of its own, the same in every table"
    )


def _comparable(names: list[str]) -> list[str]:
    """Letter case counts only where it tells two columns apart."""
    folded = [" ".join(name.casefold().split()) for name in names]
    return folded if len(set(folded)) == len(set(names)) else names


def _listed(header: Header, other_header: Header) -> str:
    """A long list starts with the names that the other header lacks."""
    names, shared = header[0], set(other_header[0])
    if len(names) <= _MOST_NAMED:
        return ", ".join(names)
    return f"{', '.join(sorted(names, key=shared.__contains__)[:_MOST_NAMED])} and {len(names) - _MOST_NAMED} more"
