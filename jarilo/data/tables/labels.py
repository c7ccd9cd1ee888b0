"""A table's label: which column it is, and whether it holds classes or numbers to predict."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.names import counted, folded, listed
from jarilo.data.tables.layout import LABEL_NAMES
from jarilo.data.tables.numbers import category_key, holds_numbers, is_gap, shortened, value_of
from jarilo.data.tables.table import Table

_FEW_CLASSES, _MOST_CODES = 20, 10_000
_FEWEST_IN_CLASS = 10  # for a word such as null to be a class, and not a gap
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_NAME_OF_CODES = re.compile(r"(.*[ _.-])?((class|category|label)(es|s|.?id)?|code|species|type)")
_NAME_OF_AMOUNTS = re.compile(r"\bage|count\b|cost|day|hour|num|price|quantity|score|size|year")


def named_as_labels(table: Table) -> list[int]:
    return [place for place, name in enumerate(table.names) if folded(name) in LABEL_NAMES]


def default_label(table: Table, ignored: Collection[int]) -> int:
    """The column that is named so, or the last. Remarks beside it, under no name, do not count."""
    last = len(table.names) - 1
    while last > 1 and table.has_header and not table.headings[last]:
        if 2 * sum(map(bool, head := table.head(last))) > len(head):
            break
        last -= 1
    named = [place for place in named_as_labels(table) if place not in ignored]
    sure = [place for place in named if folded(table.names[place]) != "class"]  # as of a ticket
    if len(sure) == 1 and (last not in named or last in sure):
        return sure[0]
    if len(candidates := [repr(table.names[place]) for place in sorted({*named, last})]) > 1:
        raise table.error(f"the label may be {' or '.join(candidates)}: set label to one of them")
    return last


def guess_task(table: Table, place: int) -> str:
    """Classes are text, a few whole numbers that recur, or codes under a name such as class."""
    if not holds_numbers(table, place):
        return "classification"
    spellings, codes = table.spellings(place)
    if len(spellings) > _MOST_CODES:
        return "regression"
    sizes = Counter[float]()
    for cell, count in zip(spellings, np.bincount(codes), strict=True):
        if readings := [value for mark in ".," if (value := value_of(cell, mark)) is not None]:
            sizes[min(readings, key=abs)] += count
    name, recur = folded(table.names[place]), 2 * len(sizes) <= len(table)
    if not sizes or any(value % 1 for value in sizes):
        return "regression"
    are_codes = min(sizes) in (0, 1) and max(sizes) < 1.25 * len(sizes)
    # Amounts are called labels too, and then few rows share one.
    may_be_codes = "label" not in name or (recur if are_codes else 5 * len(sizes) <= len(table))
    is_named = _NAME_OF_CODES.fullmatch(name) and may_be_codes
    if (recur and len(sizes) <= _FEW_CLASSES) or (is_named and are_codes):
        return "classification"
    are_even = max(sizes.values()) < 5 * min(sizes.values()) and 3 * len(sizes) < len(table)
    if is_named or (are_codes and are_even and not _NAME_OF_AMOUNTS.search(name)):
        cause = f"the {len(sizes)} whole numbers in {table.names[place]!r} may be codes or amounts"
        raise table.error(f"{cause}: set task to classification or regression")
    return "regression"


def read_targets(
    table: Table, place: int, values: NDArray[Any] | None, keep_case: bool
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]:
    """The rows that have a target, and their `values`, or else their places among the classes."""
    classes, name = None, table.names[place]
    if values is None:
        classes, values = _read_classes(table, place, keep_case)
    if not len(rows := np.flatnonzero(~np.isnan(values))):
        raise table.error(f"the label {name!r} is empty: set label to another")
    if len(lines := np.delete(table.lines, rows)):
        where = f"{table.unit} {listed(lines)}"
        table.warn(f"left out {counted(len(lines), 'row')} with no {name!r} ({where})")
    if classes is not None and len(classes) < 2:
        raise table.error(f"every {name!r} is {classes[0]}: set label to another")
    return rows, values[rows] if classes is None else values[rows].astype(int), classes


def _read_classes(table: Table, place: int, keep_case: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """The classes, each in its commonest spelling, and each row's place among them, or NaN."""
    cells, codes = table.spellings(place)
    cells, counts = list(map(shortened, cells)), np.bincount(codes)
    is_numeric = holds_numbers(table, place)
    keys = ["" if is_numeric and is_gap(x) else category_key(x, keep_case=keep_case) for x in cells]
    keys = [key.removesuffix(".") or key for key in keys]
    for code, cell in enumerate(cells):
        if keys[code] or is_numeric or cell in ("", "<NA>") or counts[code] < _FEWEST_IN_CLASS:
            continue
        if place not in table.bare and 2 * counts[code] * len(set(keys)) >= len(table):
            keys[code] = cell
        elif place in table.bare and 4 * counts[code] > len(table):
            cause = "may be a class or a gap: put the labels in quotes, or empty these cells"
            raise table.bad_cell(place, codes == code, cause)
    commonest = {keys[code]: cells[code] for code in np.argsort(-counts, kind="stable")[::-1]}
    spelt = {x: commonest[key] for x, key in zip(cells, keys, strict=True) if key}
    if merged := [f"{cell!r} as {name!r}" for cell, name in spelt.items() if cell != name]:
        advice = "" if keep_case else " (keep_case tells letter cases apart)"
        table.warn(f"reading the label {listed(merged)}{advice}")
    names = [spelt[cell] for cell in cells if cell in spelt]
    kind = int if all(map(_PLAIN_INTEGER.fullmatch, names)) else str
    classes, found = np.unique(np.array(names).astype(kind), return_inverse=True)
    places, has_label = np.full(len(cells), np.nan), np.array(keys) != ""
    places[has_label] = found
    if len(lone := classes[np.bincount(found, counts[has_label]) == 1]):
        table.warn(f"only one row has the label {listed(map(repr, lone.tolist()))}")
    return classes, places[codes]


def places_among(table: Table, place: int, classes: NDArray[Any], keep_case: bool) -> NDArray[Any]:
    """Each row's place among a trained model's `classes`, or NaN if it has no label."""

    def key_of(cell: str) -> str:
        key = category_key(cell, keep_case=keep_case)
        return key.removesuffix(".") or key

    names = [str(label) for label in classes.tolist()]
    known = {"": np.nan} | {key_of(name) or name: number for number, name in enumerate(names)}
    cells, codes = table.spellings(place)
    found = np.array([known.get(cell, known.get(key_of(cell), -1)) for cell in cells])[codes]
    if (found < 0).any():
        raise table.bad_cell(place, found < 0, f"is none of the classes {listed(names)}")
    return found
