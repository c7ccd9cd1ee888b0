"""Dates and times, however they are spelt, as seconds since 1970. Without a zone, they are UTC."""

import re
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import pyarrow as arrow
from dateutil import parser
from numpy.typing import NDArray

from jarilo.data.tables.numbers import is_gap, without_gaps
from jarilo.data.tables.table import Table, converted

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(st|nd|rd|th|\.)?", r"\d\d(\d\d)?"
# dateutil alone would make a date of "5", "May" or the version 1.2.3.
_DATE = re.compile(
    rf"""((mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ +)?
    ( \d{{4}}[-/.:]\d\d?[-/.:]\d\d? | \d{{4}}[-/\ ]{_MONTH}[-/\ ]{_DAY}
    | \d{{4}}[-/](0[1-9]|1[0-2]) | \d{{8}}
    | (?P<year_last>\d\d?[-/]\d\d?[-/]{_YEAR} | \d\d?\.\d\d?\.\d{{4}} | \d\d\.\d\d\.\d\d)
    | {_DAY}[-/\ ]?{_MONTH},?[-/\ ]?{_YEAR} | {_MONTH}[-/\ ]+({_DAY},?[-/\ ]+{_YEAR}|\d{{4}}) )""",
    re.VERBOSE | re.IGNORECASE,
)
_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4, "cst": -6}
_HOURS |= {"cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_CLOCK = re.compile(
    rf"""(T|,?\ +|(?<=\d{{4}}):(?=\d\d:\d\d:))
    (?P<time>\d\d?(:\d\d[\d:.,]*)?\s?[ap]m | \d\d?:\d\d[\d:.,]* | (?<=T)\d{{6}})
    \ ?(?P<zone>{"|".join(_HOURS)})?(?P<offset>[-+][\d:]+)?""",
    re.VERBOSE | re.IGNORECASE,
)
_EAST_ASIAN = re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def holds_times(table: Table, place: int) -> bool:
    cells = [x for x in table.texts(place).unique()[:200].to_pylist() if not is_gap(x)]
    return 0 < 2 * len(cells) <= 3 * sum(bool(_readings(cell)) for cell in cells)


def read_times(table: Table, place: int, day_first: bool | None) -> tuple[NDArray[Any], Any]:
    """With NaN for a gap, and whether the day is first. A cell such as 31/01/2024 settles that."""
    texts = without_gaps(table, place)
    for (unit, rate), zone in product({"us": 1e6, "ns": 1e9}.items(), (None, "UTC")):
        if (ticks := converted(texts, arrow.timestamp(unit, zone))) is not None:
            return ticks / rate, day_first
    cells, codes = table.spellings(place)
    readings, seconds = list(map(_readings, cells)), np.full(len(cells), np.nan)
    day_first = next((order for found in readings if len(found) == 1 for order in found), day_first)
    for code, found in enumerate(readings):
        if len(values := {found[order] for order in found if day_first in (order, None)}) == 1:
            seconds[code] = values.pop()
        elif not is_gap(cells[code]):
            cause = "is not a date: mend it, or name the column in categories or ignore"
            if found:
                cause = "leaves in doubt whether the day or the month is first: write dates as "
                cause += "2024-01-31" + ", or train with day_first set" * bool(values)
            raise table.bad_cell(place, codes == code, cause)
    return seconds[codes], day_first


def _readings(cell: str) -> dict[bool, float]:
    """What the cell may say, by whether the day is first. Days and clocks recur, unlike both."""
    clock = _CLOCK.search(cell := _EAST_ASIAN.sub(r"\1-\2-\3", cell))
    if not (date := _DATE.fullmatch(cell.replace(clock[0], " ").strip() if clock else cell)):
        return {}
    days = dict.fromkeys((True, False), date[0].replace(":", "-"))
    if date["year_last"]:  # dateutil would swap a day and a month that do not fit.
        one, two, year = re.findall(r"\d+", date[0])
        year = year if len(year) == 4 else f"{19 if year > '68' else 20}{year}"
        days = {True: f"{year}-{two}-{one}"} | (
            {} if "." in date[0] else {False: f"{year}-{one}-{two}"}
        )
    time = 0.0
    if clock:
        time = _parsed(f"1970-01-01T{clock['time']} {clock['offset'] or ''}")
        time -= 3600 * _HOURS[(clock["zone"] or "z").lower()]
    return {order: x for order, day in days.items() if not np.isnan(x := _parsed(day) + time)}


@lru_cache(1 << 17)
def _parsed(text: str) -> float:
    with suppress(ValueError, OverflowError):
        return (parser.parse(text, default=_EPOCH) - _EPOCH).total_seconds()
    return np.nan
