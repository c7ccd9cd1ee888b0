"""How a table's columns become a net's inputs."""

import logging
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.lazy import LazySamples, Samples
from jarilo.data.names import counted, in_order, listed
from jarilo.data.schema import Column
from jarilo.data.tables.grid import Grid
from jarilo.data.tables.layout import Layout
from jarilo.data.tables.numbers import category_key, is_gap

MOST_CATEGORIES = 100
_FEW_CATEGORIES = 10  # More than these are names or dates, unless they recur.
_ROW_NAMES = re.compile(r"(?i:#|index|row|n[or]\.?|(.*[ _.-])?id)|.*[a-z]I[dD]")
# What pandas and R's readr call row names that they have read as a column.
_FORMER_ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1")
# More inputs than these are made from the grid when they are read, which saves a copy of it.
_MOST_VALUES_COPIED = 1 << 22

logger = logging.getLogger("jarilo")


def choose_columns(
    grid: Grid,
    places: list[int],
    train: NDArray[Any],
    *,
    categories: Collection[int],
    keep_case: bool,
) -> dict[int, Column]:
    """What to make of the columns at `places`, judging by the `train` rows alone."""
    chosen, left_out = {}, []
    for place in places:
        name = grid.layout.names[place]
        column: Column | str
        if place not in categories and _is_beside_table(grid.layout, place):
            column = "with no name of its own, it counts as row names or remarks"
        elif place not in categories and grid.holds_numbers(place):
            column = _numeric(grid, place, train)
        else:
            column = _categorical(grid, place, train, place in categories, keep_case)
        if isinstance(column, Column):
            chosen[place] = column
        else:
            left_out.append(f"{name!r} ({column})")
    for each in left_out:
        logger.warning("%s: left out the column %s", grid.layout.path, each)
    if texts := [f"{x.name!r} ({len(x.categories)})" for x in chosen.values() if x.categories]:
        logger.warning(
            "%s: text becomes an input for each category in %s", grid.layout.path, listed(texts)
        )
    return chosen


def _is_beside_table(layout: Layout, place: int) -> bool:
    headings = layout.headings
    is_between_names = any(headings[: place + 1]) and any(headings[place:])
    return layout.has_header and (
        not is_between_names or bool(_FORMER_ROW_NAMES.fullmatch(headings[place]))
    )


def _numeric(grid: Grid, place: int, train: NDArray[Any]) -> Column | str:
    """The column, or why it is of no use."""
    values, layout = grid.numbers(place)[train], grid.layout
    values = values[~np.isnan(values)]
    if not len(values):
        return "it has no values to train on"
    is_named_so = _ROW_NAMES.fullmatch(layout.headings[place])
    values.sort()  # Far faster than numpy's median, where it has vector instructions for that.
    if is_named_so and not (values % 1).any() and np.diff(values).all():
        return "it only numbers the rows"
    if not place and len(grid) > _FEW_CATEGORIES and (np.diff(grid.numbers(0)) == 1).all():
        logger.warning(
            "%s: %r counts the rows, and is an input unless you name it in ignore",
            *(layout.path, layout.names[0]),
        )
    lower, upper = values[[(len(values) - 1) // 2, len(values) // 2]].tolist()
    return Column(layout.names[place], fill=lower / 2 + upper / 2)


def _categorical(
    grid: Grid, place: int, train: NDArray[Any], is_wanted: bool, keep_case: bool
) -> Column | str:
    spellings = [grid.spellings[place][code] for code in np.unique(grid.codes(place)[train])]
    if all(map(is_gap, spellings)):
        return "it has no values to train on"
    found = {category_key(name, keep_case=keep_case): name for name in reversed(spellings)}
    most = min(MOST_CATEGORIES, max(len(train) // 2, _FEW_CATEGORIES))
    if len(found) > most and not is_wanted:
        return (
            f"{len(found):,} different texts, such as {spellings[0][:40]!r}, are too many for "
            "categories; name it in categories to use it anyway"
        )
    return Column(grid.layout.names[place], categories=tuple(in_order(found.values())))


class Features:
    """Makes the inputs of any rows from `columns`, by their places, and says what it makes up."""

    def __init__(self, grid: Grid, columns: Mapping[int, Column], *, keep_case: bool) -> None:
        self._grid, self.width = grid, 0
        self._numbers: list[tuple[int, NDArray[Any], float | None]] = []  # input, values, fill
        self._categories: list[tuple[int, NDArray[Any]]] = []
        filled = []
        for place, column in columns.items():
            if column.categories is not None:
                self._categories.append((place, self._input_by_code(place, column, keep_case)))
            else:
                if gaps := np.count_nonzero(np.isnan(grid.numbers(place))):
                    filled.append(f"{gaps:,} in {column.name!r} with {column.fill:g}")
                self._numbers.append(
                    (self.width, grid.numbers(place), column.fill if gaps else None)
                )
            self.width += len(column.input_names)
        if filled:
            logger.warning(
                "%s: empty cells are filled with the training median: %s",
                *(grid.layout.path, listed(filled)),
            )

    def of(self, rows: NDArray[Any]) -> Samples:
        samples = LazySamples(self._read, rows, (self.width,), np.float64)
        return samples if len(self._grid) * self.width > _MOST_VALUES_COPIED else samples[:]

    def _read(self, rows: NDArray[Any]) -> NDArray[Any]:
        inputs = np.zeros((self.width, len(rows)))
        for index, values, fill in self._numbers:
            inputs[index] = values[rows]
            if fill is not None:
                inputs[index, np.isnan(inputs[index])] = fill
        for place, input_by_code in self._categories:
            hot = input_by_code[self._grid.codes(place)[rows]]
            inputs[hot[hot >= 0], hot >= 0] = 1
        return np.ascontiguousarray(inputs.T)

    def _input_by_code(self, place: int, column: Column, keep_case: bool) -> NDArray[Any]:
        """The input that each spelling turns on, or -1."""
        grid, categories = self._grid, enumerate(column.categories or (), self.width)
        known = {category_key(name, keep_case=keep_case): index for index, name in categories}
        spellings = grid.spellings[place]
        inputs = np.array([known.get(category_key(x, keep_case=keep_case), -1) for x in spellings])
        if len(unknown := np.flatnonzero(inputs[grid.codes(place)] < 0)):
            logger.warning(
                "%s, line %d: in %r, the training rows lack %s, so no category is set in %s",
                *(grid.layout.path, grid.lines[unknown[0]], column.name),
                listed(repr(spellings[code]) for code in np.flatnonzero(inputs < 0)),
                counted(len(unknown), "row"),
            )
        return inputs
