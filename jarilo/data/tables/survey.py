"""Inferring what a table's columns are: numbers, times, categories, or of no use."""

import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as arrow
from numpy.typing import NDArray

from jarilo.data.holdout import find_copies
from jarilo.data.names import in_order, listed
from jarilo.data.schema import Column
from jarilo.data.tables.numbers import Numbers, category_key, is_gap
from jarilo.data.tables.table import Table
from jarilo.data.tables.times import holds_times, read_times
from jarilo.data.transforms import is_constant
from jarilo.errors import JariloError

_MOST_CATEGORIES = 100
_CACHED_ROWS = 1 << 15
_FEW = 10  # So few different cells may be categories, or may count up or agree by chance.
_ROW_NAMES = re.compile(r"(?i:#|index|row(.?n\w*)?|n[or]\.?|(.*[ _.-])?id)|.*[a-z]I[dD]")
# What pandas and R's readr call row names that they have read as a column.
_FORMER_ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")
_COUNTS = "it only numbers the rows; name it in keep to use it anyway"


def is_aside(table: Table, place: int) -> bool:
    is_between_names = any(table.headings[: place + 1]) and any(table.headings[place:])
    is_former = bool(_FORMER_ROW_NAMES.fullmatch(table.headings[place]))
    return table.has_header and (not is_between_names or is_former)


class Survey(NamedTuple):
    """Finds what a table's columns are. Times join the `numbers`. The rest is `read_table`'s."""

    table: Table
    numbers: Numbers
    categories: Collection[int] = ()
    keep: Collection[int] = ()
    keep_case: bool = False
    day_first: bool | None = None

    def useful(self, places: list[int], trend: NDArray[Any] | None) -> dict[int, Column]:
        """The columns that say something of a row. A counter does if no other column can."""
        found = {place: self._column(place) for place in places}
        columns = {place: x for place, x in found.items() if isinstance(x, Column)}
        varying = [place for place, column in columns.items() if not column.is_constant]
        free = [x for x in varying if x in self.numbers and not columns[x].is_time]
        counters = [x for x in free if x not in self.keep and _counts_rows(self.numbers[x], trend)]
        for place, column in found.items():
            if isinstance(column, str) or (place in counters and counters != varying):
                cause = _COUNTS if columns.pop(place, None) else column
                self.table.warn(f"left out the column {self.table.names[place]!r} ({cause})")
        if not columns:
            raise self.table.error("there is no column to learn from")
        return columns

    def copies(self, columns: dict[int, Column], rows: NDArray[Any]) -> NDArray[Any] | None:
        """As `find_copies`. A copy of a row may differ in the columns that are left out."""
        places = [place for place in columns if not columns[place].is_constant] or columns
        codes = {x: self.table.spellings(x)[1] for x in places if columns[x].categories}
        parts, keys = [(self.numbers | codes)[x] for x in places], np.zeros(len(self.table), "u8")

        def mix(rows: slice) -> None:
            some = keys[rows]
            for values in parts:  # Hashing by columns is several times as fast as by rows.
                some ^= (values[rows] + 0.0).view("u8")
                some *= 0x9E3779B97F4A7C15
                some ^= some >> 32

        with ThreadPoolExecutor(arrow.cpu_count()) as threads:
            starts = range(0, len(keys), _CACHED_ROWS)
            list(threads.map(mix, (slice(x, x + _CACHED_ROWS) for x in starts)))
        groups = arrow.array(keys[rows]).dictionary_encode().indices.to_numpy()
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
        if len(firsts) <= _MOST_CATEGORIES:  # So few may recur by chance.
            return find_copies(np.column_stack(parts)[rows])
        return None if len(firsts) == len(rows) else firsts[groups]

    def fitted(self, columns: dict[int, Column], train: NDArray[Any]) -> dict[int, Column]:
        """With the medians and the categories of the `train` rows."""
        with ThreadPoolExecutor(arrow.cpu_count()) as threads:
            fitted = threads.map(partial(self._fitted, train), columns, columns.values())
            columns = dict(zip(columns, fitted, strict=True))
        if texts := [f"{x.name!r} ({len(x.categories)})" for x in columns.values() if x.categories]:
            self.table.warn(f"text becomes an input for each category in {listed(texts)}")
        return columns

    def _fitted(self, train: NDArray[Any], place: int, column: Column) -> Column:
        if column.categories:
            cells, codes = self.table.spellings(place)
            seen = [cells[code] for code in np.unique(codes[train])]
            return replace(column, categories=self._categories(seen))
        values = self.numbers[place][train]
        if not (known := len(values) - np.count_nonzero(np.isnan(values))):
            return replace(column, is_constant=True)
        values.partition(half := known // 2)  # Far faster than numpy's median
        return replace(column, fill=float(values[: known - half].max() / 2 + values[half] / 2))

    def _column(self, place: int) -> Column | str:
        """The column, or why it is of no use."""
        table, name = self.table, self.table.names[place]
        is_wanted = place in self.categories or place in self.keep
        if not is_wanted and is_aside(table, place):
            return "with no name of its own, it counts as row names or remarks"
        if (values := self.numbers.get(place)) is not None:
            low, high = float(np.nanmin(values)), float(np.nanmax(values))
            if 1900_01_01 <= low < high <= 2099_12_31 and holds_times(table, place):
                with suppress(JariloError):  # Then they are only numbers.
                    self.numbers[place], _ = read_times(table, place, None)
                    return Column(name, is_time=True)
            is_named = not is_wanted and _ROW_NAMES.fullmatch(name)
            if is_named and np.diff(np.sort(values)).all() and not (values % 1 > 0).any():
                return _COUNTS
            return Column(name, is_constant=len(values) > _FEW and is_constant(low, high))
        if place not in self.categories and holds_times(table, place):
            self.numbers[place], day_first = read_times(table, place, self.day_first)
            return Column(name, is_time=True, day_first=day_first)
        if all(map(is_gap, cells := table.spellings(place)[0])):
            return "it has no values to train on"
        most = len(cells) if is_wanted else min(_MOST_CATEGORIES, max(len(table) // 2, _FEW))
        if len(categories := self._categories(cells[: _FEW * most])) <= most:
            return Column(name, categories=categories)
        return (
            f"{len(cells):,} different texts, such as {cells[0][:40]!r}, are too many for "
            "categories; name it in categories to use it anyway"
        )

    def _categories(self, cells: list[str]) -> tuple[str, ...]:
        found = {category_key(cell, keep_case=self.keep_case): cell for cell in reversed(cells)}
        return tuple(in_order(key and cell for key, cell in found.items()))


def _counts_rows(values: NDArray[Any], trend: NDArray[Any] | None) -> bool:
    """Whether whole numbers step evenly, or follow the rows more closely than measurements would.

    They still mean something if numeric targets have a `trend` with them that sorting did not make.
    """
    if (values[:_FEW] % 1 > 0).any() or (values % 1 > 0).any():
        return False
    is_known = ~np.isnan(values if trend is None else values + trend)
    steps, moves = np.diff(np.unique(values[is_known])), np.diff(values[~np.isnan(values)])
    if len(steps) < max(_FEW, len(moves) / 2 - 1):
        return False
    is_even = moves.all() and len(steps) == len(moves) and steps.min() == steps.max()
    is_dense = steps.mean() < min(_FEW, len(moves) / 16) and abs(np.sign(moves).mean()) == 1
    if not (is_even or is_dense or np.mean(moves[moves != 0] == 1) > 0.9):
        return False
    if trend is None or not np.ptp(targets := trend[is_known][np.argsort(values[is_known])]):
        return True
    fit, rises = abs(np.corrcoef(np.sort(values[is_known]), targets)[0, 1]), np.diff(targets)
    return fit < (1 - 1e-9 if (rises >= 0).all() or (rises <= 0).all() else 0.5)
