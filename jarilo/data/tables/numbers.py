"""Numbers as people and spreadsheets write them."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as arrow
from numpy.typing import NDArray
from pyarrow import compute

from jarilo.data.names import folded
from jarilo.data.tables.table import Table, converted

Numbers = dict[int, NDArray[Any]]  # columns by their places, with NaN for a gap

MARKS = {".": "point", ",": "comma"}
TRUTHS = {"false": 0.0, "true": 1.0}
# The second line is Excel's #N/A in other languages.
SURE_GAPS = frozenset(
    {"", "n/a", "<na>", "nan", "-nan", "null", "?"}
    | {"#n/a", "#nv", "#n/d", "#n/b", "#n/v", "#\u043d/\u0434"}
)
GAPS = SURE_GAPS | {"na", "n.a.", "none", "nat", "-"}  # Among words, these may be words.

_USUAL_GAPS = arrow.array({case(gap) for gap in GAPS for case in (str, str.upper, str.title)})
_SWAP_MARKS = str.maketrans(".,", ",.")
_PLAIN = str.maketrans("\u2212\u2013\u2014\u00a0\u202f\u2009\u2019", "---   '")
_PLAIN |= {0xFEE0 + code: code for code in range(ord("!"), ord("A"))}  # full-width digits and signs
_INFINITE = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_MONEY = r"(?:R?\$|[£¥\u20a0-\u20bf]|kr|zł|Kč|Ft|CHF|EUR|USD|GBP)"
_NUMBER = re.compile(
    rf"""(?P<sign>[-+]?)(?:{_MONEY}\ *(?P<inner_sign>-?))?
    (?=\.?\d)(?P<whole>\d*|[1-9]\d{{0,2}}(?:[,'\ ]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})
    (?P<rest>(?:\.\d*)?(?:[eE][-+]?\d+)?)
    \ ?(?P<unit>%|{_MONEY})?""",
    re.VERBOSE,
)
_SIMPLE = re.compile(r"-?[0-9]+([.,][0-9]+)?")
# As accountants write a loss, and nothing.
_LOSS = re.compile(rf"({_MONEY}? *)(?:\((.*)\)|(.*\d)-)")
_NO_MONEY = re.compile(rf"{_MONEY} *-|- *{_MONEY}")
_WHOLE = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:[.,](?:00?|0{4,}))?")  # 1.000 may be a thousand.
_SAVED_BY_NUMPY = re.compile(r"-?\d\.\d{18}e[-+]\d\d")
_ENOUGH_CELLS = 1000  # to judge a column, or a file's decimal mark


def is_gap(cell: str) -> bool:
    return cell.strip().translate(_PLAIN).lower() in GAPS


def value_of(cell: str, mark: str) -> float | None:
    """What the cell says if `mark` is the decimal one. The other may then group thousands."""
    text = cell.strip().translate(_PLAIN)
    if loss := _LOSS.fullmatch(text):
        text = f"-{loss[1]}{loss[2] or loss[3]}"
    if _NO_MONEY.fullmatch(text):
        return 0.0
    if _INFINITE.fullmatch(text):
        return float(text)
    if not (parts := _NUMBER.fullmatch(text.translate(_SWAP_MARKS) if mark == "," else text)):
        return None
    value = float(re.sub(r"\D", "", parts["whole"]) + parts["rest"])
    value = -value if "-" in (parts["sign"], parts["inner_sign"]) else value
    return value / 100 if parts["unit"] == "%" else value


def is_number(cell: str) -> bool:
    return bool(_SIMPLE.fullmatch(cell)) or any(value_of(cell, x) is not None for x in MARKS)


def shortened(cell: str) -> str:
    """A number to which numpy has given 18 decimals, as a person would write it."""
    return repr(float(cell)).removesuffix(".0") if _SAVED_BY_NUMPY.fullmatch(cell) else cell


def category_key(cell: str, *, keep_case: bool) -> str:
    """What all spellings of a class or a category share, such as 1, +1 and 1.0."""
    key = folded(shortened(cell), keep_case=keep_case)
    if key.lower() in SURE_GAPS:
        return ""
    return whole[1] if (whole := _WHOLE.fullmatch(key)) else key


def are_numbers(cells: Iterable[str]) -> bool:
    """Whether a column is meant to hold numbers: at least half of its distinct entries are."""
    entries = {cell for cell in islice(cells, _ENOUGH_CELLS) if not is_gap(cell)}
    return 0 < len(entries) <= 2 * sum(map(is_number, entries))


def holds_numbers(table: Table, place: int) -> bool:
    return are_numbers(table.head(place)) or are_numbers(table.spellings(place)[0])


def read_numbers(
    table: Table, places: list[int], mark: str | None = None, usual: str | None = None
) -> tuple[Numbers, str | None]:
    """Those columns, and the decimal mark, which 1,5 would show.

    If no cell does, 1.234 or 1,234 is a fraction if it has the `usual` mark, and else ambiguous.
    """
    texts = [x for x in places if table.separator or table.columns[x].type == "string"]
    mark = mark or shown_mark(cell for place in texts for cell in table.head(place))
    # Semicolons are the sign of a country where 1.234 may be over a thousand.
    usual = mark or usual or (None if table.separator == ";" else ".")
    with ThreadPoolExecutor(arrow.cpu_count()) as threads:
        plain = threads.map(partial(_read_plainly, table, usual), places)
        columns = dict(zip(places, plain, strict=True))
    left = [place for place in places if columns[place] is None]
    if not mark and (shown := shown_mark(cell for x in left for cell in table.spellings(x)[0])):
        return read_numbers(table, places, shown)
    columns |= {place: _read_closely(table, place, mark, usual) for place in left}
    for place, values in columns.items():
        if (is_infinite := np.isinf(values)).any():
            raise table.bad_cell(place, is_infinite, "is not a finite number: mend it")
    return columns, mark


def without_gaps(table: Table, place: int) -> Any:
    is_gap = compute.is_in(cells := table.texts(place), _USUAL_GAPS)
    return compute.if_else(is_gap, None, cells) if compute.any(is_gap).as_py() else cells


def _read_plainly(table: Table, mark: str | None, place: int) -> Any:
    """None if Arrow cannot, as with money or grouped thousands. Its only mark is the point."""
    for is_raw in (True, False):
        cells = table.columns[place] if is_raw else without_gaps(table, place)
        if (is_text := cells.type == "string") and mark == ",":
            cells = arrow.chunked_array(map(_with_points, cells.chunks), "string")
        if (values := converted(cells, "int64" if is_text and not mark else "float64")) is not None:
            return values
    return None


def _with_points(cells: Any) -> Any:
    """Several times as fast as Arrow's replace_substring."""
    *others, text = cells.buffers()
    swapped = arrow.py_buffer(bytes(text).translate(bytes.maketrans(b".,", b",.")))
    return arrow.Array.from_buffers(cells.type, len(cells), [*others, swapped], offset=cells.offset)


def shown_mark(cells: Iterable[str]) -> str | None:
    marked = (cell for cell in cells if "." in cell or "," in cell)
    readable = ([mark for mark in MARKS if value_of(cell, mark) is not None] for cell in marked)
    votes = Counter(islice((marks[0] for marks in readable if len(marks) == 1), _ENOUGH_CELLS))
    return max(votes, key=votes.__getitem__, default=None)


def _read_closely(table: Table, place: int, mark: str | None, usual: str | None) -> NDArray[Any]:
    spellings, codes = table.spellings(place)
    numbers = np.empty(len(spellings))
    for code, cell in enumerate(spellings):
        marks = mark or (usual if usual and usual in cell else MARKS)
        values = sorted({value for each in marks if (value := value_of(cell, each)) is not None})
        if len(values) == 1 or is_gap(cell) or cell.lower() in TRUTHS:
            numbers[code] = values[0] if values else TRUTHS.get(cell.lower(), math.nan)
            continue
        cause = "is not a number: mend it, or name the column in categories or ignore"
        if values:
            cause = f"may be {values[0]:g} or {values[1]:g}: set decimal to '.' or ',', or save "
            cause += "the numbers with four decimals"
        elif mark and is_number(cell):
            cause = f"is not a number with a decimal {MARKS[mark]}, as the file's others are"
        elif not any(is_number(table.head(x)[0]) for x in range(len(table.names))) and not code:
            cause += f"; or set header to {table.lines[0]} if this row is the header"
        raise table.bad_cell(place, codes == code, cause)
    return numbers[codes]
