"""Numbers as people and spreadsheets write them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.names import folded

MARKS = {".": "point", ",": "comma"}
# The second line is Excel's #N/A in other languages.
SURE_GAPS = frozenset(
    {"", "n/a", "<na>", "nan", "-nan", "null", "?"}
    | {"#n/a", "#nv", "#n/d", "#n/b", "#n/v", "#\u043d/\u0434"}
)
GAPS = SURE_GAPS | {"na", "n.a.", "none", "-"}  # Among words, these may be words.
USUAL_GAPS = {"NaN", *(spelling for gap in GAPS for spelling in (gap, gap.upper(), gap.title()))}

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
_LOSS = re.compile(rf"({_MONEY}? *)\((.*)\)")
_NO_MONEY = re.compile(rf"{_MONEY} *-|- *{_MONEY}")
_WHOLE = re.compile(r"\+?(-?(?:0|[1-9]\d*))(?:[.,](?:00?|0{4,}))?")  # 1.000 may be a thousand.
_SAVED_BY_NUMPY = re.compile(r"-?\d\.\d{18}e[-+]\d\d")
_ENOUGH_CELLS = 1000  # to judge a column, or a file's decimal mark


class BadCellError(Exception):
    def __init__(self, place: int, cause: str) -> None:
        self.place, self.cause = place, cause


def is_gap(cell: str) -> bool:
    return cell.strip().translate(_PLAIN).lower() in GAPS


def value_of(cell: str, mark: str) -> float | None:
    """What the cell says if `mark` is the decimal one. The other may then group thousands."""
    text = cell.strip().translate(_PLAIN)
    if loss := _LOSS.fullmatch(text):
        text = f"-{loss[1]}{loss[2]}"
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
    return whole[1] if (whole := _WHOLE.fullmatch(key)) else key


def are_numbers(cells: Iterable[str]) -> bool:
    """Whether a column is meant to hold numbers: at least half of its distinct entries are."""
    entries = {cell for cell in islice(cells, _ENOUGH_CELLS) if not is_gap(cell)}
    return 0 < len(entries) <= 2 * sum(map(is_number, entries))


def are_plain(cells: Iterable[str], mark: str | None) -> bool:
    """Whether the numbers have no units and no grouped thousands."""
    plain = re.compile(rf" *[-+]?[0-9]*[{mark or '.'}]?[0-9]+([eE][-+]?[0-9]+)? *")
    return all(cell in USUAL_GAPS or plain.fullmatch(cell) for cell in cells)


@dataclass
class NumberReader:
    """Reads one file's numbers. Its decimal `mark` is unknown until a cell such as 1,5 shows it.

    Until then, a cell such as 1.234 or 1,234 is a fraction if it has the `usual` mark, and else
    ambiguous.
    """

    mark: str | None = None
    usual: str | None = None

    def learn_mark(self, cells: Iterable[str]) -> None:
        if self.mark is None:
            marked = (cell for cell in cells if "." in cell or "," in cell)
            readable = ([m for m in MARKS if value_of(cell, m) is not None] for cell in marked)
            votes = Counter(islice((x[0] for x in readable if len(x) == 1), _ENOUGH_CELLS))
            self.mark = max(votes, key=votes.__getitem__, default=None)

    def plain_mark(self, text: str) -> str | None:
        """The mark with which any plain number in `text` can be read without a closer look."""
        return self.mark or ("." if self.usual == "." or "." not in text else None)

    def read(self, cells: Sequence[str]) -> NDArray[Any]:
        """A float for each cell, and NaN for a gap."""
        text = "\0".join(cells)
        if (mark := self.plain_mark(text)) and "_" not in text:  # Python reads 1_0 as ten.
            plain = text.translate(_SWAP_MARKS).split("\0") if mark == "," else cells
            with suppress(ValueError):
                values = np.array(["nan" if x in USUAL_GAPS else x for x in plain], np.float64)
                if len(values) == len(cells) and not np.isinf(values).any():
                    return values
        self.learn_mark(cells)
        return np.array([self._read_one(place, cell) for place, cell in enumerate(cells)])

    def _read_one(self, place: int, cell: str) -> float:
        if is_gap(cell):
            return math.nan
        usual = self.usual if self.usual and self.usual in cell else None
        marks = [mark] if (mark := self.mark or usual) else list(MARKS)
        values = sorted({value for each in marks if (value := value_of(cell, each)) is not None})
        if len(values) == 1 and math.isfinite(values[0]):
            return values[0]
        if len(values) == 2:
            cause = (
                f"may be {values[0]:g} or {values[1]:g}: set decimal to '.' or ',', "
                "or save the numbers with four decimals"
            )
        elif values:
            cause = "is not a finite number: mend it, or empty the cell"
        elif mark and is_number(cell):
            cause = f"is not a number with a decimal {MARKS[mark]}, as the file's others are"
        else:
            cause = "is not a number: mend it, or name the column in categories or ignore"
        raise BadCellError(place, f"{cell.strip()!r} {cause}")
