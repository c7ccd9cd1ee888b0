"""A table's label column: classes as they are written, or numbers to predict."""

import logging
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.data.names import counted, listed
from jarilo.data.tables.grid import Grid
from jarilo.data.tables.layout import Layout
from jarilo.data.tables.numbers import MARKS, are_numbers, category_key, is_gap, shortened, value_of
from jarilo.errors import JariloValueError

TASKS = ("classification", "regression")
MOST_NUMBERED_CLASSES = 20

_MOST_SPELLINGS = 4 * MOST_NUMBERED_CLASSES  # Each may be spelt in a few ways.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")

logger = logging.getLogger("jarilo")


def last_column(layout: Layout) -> int:
    """The usual place of the label. Remarks beside the table, under no name, do not count."""
    for place in range(len(layout.headings) - 1, 0, -1):
        head = layout.head_of(place)
        if layout.headings[place] or 2 * sum(map(bool, head)) > len(head) or not layout.has_header:
            return place
    return len(layout.headings) - 1


def starts_as_values(layout: Layout, place: int) -> bool:
    """Whether a column's first cells are already too many different numbers for classes."""
    head = layout.head_of(place)
    return len(set(head)) > _MOST_SPELLINGS and are_numbers(head)


def guess_task(grid: Grid, place: int) -> str:
    """Classes are text, or a few whole numbers that recur."""
    if not grid.holds_numbers(place):
        return "classification"
    spellings = grid.spellings.get(place)
    if spellings is None or len(spellings) > _MOST_SPELLINGS:
        return "regression"
    values = {_smallest_reading(cell) for cell in spellings} - {None}
    are_few = len(values) <= min(MOST_NUMBERED_CLASSES, len(grid) // 2)
    return "classification" if are_few and not any(x and x % 1 for x in values) else "regression"


def _smallest_reading(cell: str) -> float | None:
    readings = [value for mark in MARKS if (value := value_of(cell, mark)) is not None]
    return min(readings, key=abs, default=None)


class Labels(NamedTuple):
    """The `rows` that have one, with their `values`: numbers to predict, or places in `classes`."""

    rows: NDArray[Any]
    values: NDArray[Any]
    classes: NDArray[Any] | None

    def at(self, chosen: NDArray[Any]) -> NDArray[Any]:
        values = self.values[chosen]
        return values.astype(np.float64) if self.classes is None else self.classes[values]


def read_labels(grid: Grid, place: int, task: str, *, keep_case: bool) -> Labels:
    path, name = grid.layout.path, grid.layout.names[place]
    if task == "regression":
        labels, classes = grid.numbers(place), None
        is_missing = np.isnan(labels)
    else:
        spellings, codes = grid.spellings[place], grid.codes(place)
        is_numeric = grid.holds_numbers(place)
        gaps = np.array([is_gap(cell) if is_numeric else not cell for cell in spellings])
        if doubtful := [repr(x) for x in spellings if x and is_gap(x) and not is_numeric]:
            logger.warning(
                "%s: the label %s counts as a class: empty those cells to leave their rows out",
                *(path, listed(doubtful)),
            )
        classes, places = np.unique(_class_names(grid, place, gaps, keep_case), return_inverse=True)
        labels, is_missing = places[codes], gaps[codes]
    if is_missing.all():
        raise JariloValueError(f"{path}: the label column {name!r} is empty: set label to another")
    if len(lines := grid.lines[is_missing]):
        logger.warning(
            "%s: left out %s with no %r (line %s)",
            *(path, counted(len(lines), "row"), name, listed(lines)),
        )
    return Labels(np.flatnonzero(~is_missing), labels[~is_missing], classes)


def _class_names(grid: Grid, place: int, gaps: NDArray[Any], keep_case: bool) -> NDArray[Any]:
    """For each spelling, the commonest one of its class."""
    spellings, counts = list(map(shortened, grid.spellings[place])), np.bincount(grid.codes(place))
    keys = [category_key(cell, keep_case=keep_case) for cell in spellings]
    commonest = {keys[code]: spellings[code] for code in np.argsort(-counts, kind="stable")[::-1]}
    names = [commonest[key] for key in keys]
    if merged := [f"{a!r} as {b!r}" for a, b in zip(spellings, names, strict=True) if a != b]:
        advice = "" if keep_case else " (keep_case tells letter cases apart)"
        logger.warning("%s: reading the label %s%s", grid.layout.path, listed(merged), advice)
    sizes = Counter[str]()
    for name, count in zip(names, counts * ~gaps, strict=True):
        sizes[name] += count
    if lone := [repr(name) for name, size in sizes.items() if size == 1]:
        logger.warning("%s: only one row has the label %s", grid.layout.path, listed(lone))
    numbers = ["0" if gap else name for name, gap in zip(names, gaps, strict=True)]
    if all(map(_PLAIN_INTEGER.fullmatch, numbers)):
        return np.array(numbers).astype(np.int64)
    return np.array(names)
