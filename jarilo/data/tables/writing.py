"""CSV that a spreadsheet shows as it was meant."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TextIO

_MONTH = (
    "(?:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})([.,]\d+(e[-+]\d+)?)?")
_NEEDS_QUOTES = re.compile(r'[,;\t\r\n"]')
# What a spreadsheet would run or rewrite. Our own apostrophe is among it, so that one can always
# be taken off again.
_NOT_TEXT = re.compile(
    rf"""\s*[-+=@\uff0b\uff0d\uff1d\uff20].* | ['\t\r\n].*  # a formula
    | 0\d+ | \d{{16,}} | \d+e[-+]?\d+ | \d+([.,]\d+)?%       # digits that would change
    | \d+([-/:]\d+){{1,2}}                                   # a date or a time
    | {_MONTH}[-\ ]?\d{{1,2}} | \d{{1,2}}[-\ ]?{_MONTH}
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def write_csv(stream: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would take for a formula, a date or another number gets a ' first."""
    for row in rows:
        cells = (_as_text(str(cell)) if isinstance(cell, str) else str(cell) for cell in row)
        stream.write(",".join(cells) + "\n")


@lru_cache(maxsize=4096)
def _as_text(cell: str) -> str:
    if _NOT_TEXT.fullmatch(cell) and not _PLAIN_NUMBER.fullmatch(cell):
        cell = f"'{cell}"
    # Some spreadsheets split at a semicolon or a tab, and what follows might be a formula.
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
