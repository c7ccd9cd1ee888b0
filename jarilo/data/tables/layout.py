"""Finding how a table lies in its text: its separator, its title and its header."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from jarilo import validation
from jarilo.data.names import counted, folded, listed
from jarilo.data.schema import Schema
from jarilo.data.tables.numbers import are_numbers, is_gap, is_number, shown_mark, value_of
from jarilo.data.tables.table import HEAD_ROWS
from jarilo.data.tables.text import fault
from jarilo.errors import JariloValueError

SPACES = " "  # As a separator, this stands for any run of them.
LABEL_NAMES = ("label", "labels", "target", "class")

# Of two that fit equally well the earlier wins, since commas also occur inside numbers.
_SEPARATORS = "\t;|,"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)

logger = logging.getLogger("jarilo")


class Row(NamedTuple):
    """`used` counts the cells without the empty ones at the end."""

    line: int
    cells: list[str]
    used: int


class Layout(NamedTuple):
    """The data start at `first_line`. Most rows have `length` cells, maybe with empty last ones."""

    separator: str
    has_header: bool
    headings: list[str]
    first_line: int
    length: int
    fractions: set[int]  # of decimal points; never the last column, whose text shows a blank row


def find_layout(
    path: Path,
    text: Iterable[bytes],
    separator: str | None = None,
    header: bool | int | None = None,
    schema: Schema | None = None,
) -> Layout:
    """`header` is whether there is one, or its line. A model's `schema` tells one from a sample."""
    if header is not None and not isinstance(header, bool):
        header = validation.integer("header", header)
    lines = [line.decode() for line in islice(text, HEAD_ROWS + (header or 0))]
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        lines[0], separator = "\n", separator or hint[1]
    comments = {number for number, line in enumerate(lines, 1) if line.startswith("#")}
    marked = {number for number in comments if lines[number - 1].startswith("# ")}
    lines = [line.removeprefix("# ") for line in lines]  # as numpy writes a header
    columns = schema.columns if schema else ()
    known = {folded(x.name).removeprefix("# ") for x in columns if schema and schema.has_header}
    if len(known) == 1 and known & set(map(folded, lines)):
        separator = ";"  # It is a lone column, whose commas must be decimal ones.
    separator = _find_separator(lines) if separator is None else separator
    separator = _SEPARATOR_NAMES.get(str(separator), separator)
    if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
        raise JariloValueError(f"separator must be one character, tab or space, not {separator!r}")
    if not (rows := rows_in(lines, separator)):
        raise JariloValueError(f"{path} is empty")
    if header is not False and _lacks_name_of_row_names(rows, lines[rows[0].line - 1][0] == '"'):
        rows[0] = Row(rows[0].line, ["", *rows[0].cells], rows[0].used + 1)
    categories = {folded(text) for x in columns for text in x.categories or () if text}
    if categories & set(map(folded, rows[0].cells)) and not known & set(map(folded, rows[0].cells)):
        header = False

    start, has_header = _find_start(path, rows, comments, header, known)
    first, below = rows[start], rows[start + has_header :]
    if not below:
        raise fault(path, first.line, "there are no rows below this header")
    if start:
        skipped = listed(row.line for row in rows[:start])
        logger.warning("%s: a title above the table is skipped (line %s)", path, skipped)
    width = max(first.used * has_header, min(len(first.cells), _width(below)))
    headings = [cell.strip() if has_header else "" for cell in first.cells[:width]]
    is_numpys = first.line - 1 in comments or all(map(is_number, below[0].cells))
    if has_header and first.line in marked and (not is_numpys or headings[0].startswith("of ")):
        headings[0] = f"# {headings[0]}"
    if (series := _place_of_series(headings)) is not None:
        logger.warning("%s: of the two columns named 0, the one apart is called 'label'", path)
        headings[series] = "label"
    heads = zip(*(row.cells[: width - 1] for row in below if len(row.cells) >= width), strict=False)
    fractions = {n for n, x in enumerate(heads) if len({*x}) > 100 and shown_mark(x[:9]) == "."}
    length = max(_usual(below)[1], width)
    return Layout(separator, has_header, headings, below[0].line, length, fractions)


def rows_in(lines: list[str], separator: str) -> list[Row]:
    """A few lines as rows of any length, without the blank ones."""
    lines = [f"{line.strip()}\n" for line in lines] if separator == SPACES else lines
    reader, rows, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 1
    limit = csv.field_size_limit(2**31 - 1)
    for cells in reader:
        if used := max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0):
            rows.append(Row(line, cells, used))
        line = reader.line_num + 1
    csv.field_size_limit(limit)
    return rows


def _usual(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number. One cell is no table."""
    lengths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, length) for length, count in lengths.items()), default=(0, 1))


def _width(rows: list[Row]) -> int:
    """The number of columns, without those that a separator at the end of each line makes."""
    length = _usual(rows)[1]
    return max(row.used for row in rows if len(row.cells) == length)


def _lacks_name_of_row_names(rows: list[Row], is_quoted: bool) -> bool:
    """R's write.table starts each row but the header with a name: its number, or quoted text."""
    header, *below = (row.cells for row in rows)
    if len(below) < 2 or len(header) < 2 or any(map(is_number, header)):
        return False
    if any(len(cells) != len(header) + 1 or not cells[-1] for cells in below):
        return False
    names = [cells[0] for cells in below]
    has_names = len(set(names)) == len(names) and (is_quoted or _count_up(names))
    return has_names and any(map(is_number, below[0]))


def _find_separator(lines: list[str]) -> str:
    rows = {each: rows_in(lines, each) for each in _SEPARATORS}
    counts = {each: _usual(found)[0] for each, found in rows.items()}
    # A wrong separator makes a row of each line in a quoted cell, or one row of all lines.
    best = max(rows, key=lambda x: (counts[x] > 1, counts[x] / max(len(rows[x]), 1), counts[x]))
    fits, spaced = counts[best], rows_in(lines, SPACES)
    if 2 * (count := _usual(spaced)[0]) > len(spaced):
        is_numeric = all(is_number(cell) and cell[-1] != "," for cell in spaced[-1].cells)
        if min(count, len(rows[best])) > min(2 * fits, fits + 2) or (is_numeric and count >= fits):
            return SPACES
    return best if fits else ","


def _find_start(
    path: Path, rows: list[Row], comments: set[int], header: bool | int | None, known: set[str]
) -> tuple[int, bool]:
    """Which row is the table's first, and whether that is a header."""
    if header is not None and not isinstance(header, bool):
        if header not in (numbers := [row.line for row in rows]):
            raise fault(path, header, "there is no header here")
        return numbers.index(header), True
    width = _width(rows)
    start = next((place for place, row in enumerate(rows) if not _is_title(row, width)), 0)
    for place, row in enumerate(rows[: start + 1]):
        names = known.intersection(map(folded, row.cells))
        if 2 * len(names) > len(known) and len(names) >= min(width, len(known)) - 1:
            return place, True
    while (
        rows[start + 2 :]
        and (rows[start].line in comments or _is_above_fuller_words(*rows[start : start + 2]))
        and _is_header(path, rows[start + 1 :])
        and (rows[start].line in comments or any(map(is_number, rows[start + 2].cells)))
    ):
        start += 1
    if header is not None or _is_header(path, rows[start:]):
        return start, header is not False
    for line, cells, used in rows[:start]:  # It may be a header or a sample with a fault.
        if line not in comments and (used > 1 or is_number(cells[0])):
            cause = f"this row has {counted(used, 'cell')}, and those below have {width}"
            raise fault(path, line, f"{cause}: mend it, or set header to false if it is a title")
    return start, False


def _is_title(row: Row, width: int) -> bool:
    """A spreadsheet pads a title with empty cells to the table's width."""
    is_padded = 2 * row.used <= width and not is_number(row.cells[0])
    return is_padded or len(row.cells) < width or row.used > width


def _is_above_fuller_words(row: Row, below: Row) -> bool:
    ours, theirs = ([cell for cell in x.cells if not is_gap(cell)] for x in (row, below))
    is_row_of_names = not row.cells[0] and len(ours) == len(row.cells) - 1  # as pandas has it
    return len(ours) < len(theirs) and not is_row_of_names and not any(map(is_number, theirs))


def _is_header(path: Path, rows: list[Row]) -> bool:
    """Whether the first row stands out from the columns below it."""
    line, cells, width = rows[0]
    below = [row.cells for row in rows[1:] if len(row.cells) >= width]
    if not below:
        return not any(map(is_number, cells))
    columns = list(zip(cells, zip(*below, strict=False), strict=False))
    numeric = [(top, column) for top, column in columns if are_numbers(column) and not is_gap(top)]
    if len(numeric) < width - (not cells[0]) and _count_up(cells[not cells[0] : width]):
        return True
    if not numeric:
        return _heads_text(cells[:width], below)
    words = [top for top, _ in numeric if not is_number(top)]
    numbers = [top.strip() for top, _ in numeric if is_number(top)]
    if (series := _place_of_series(numbers)) is not None:
        del numbers[series]
    if _count_up(numbers):  # as years do, and the names that pandas gives
        entries = (value_of(cell, ".") for _, column in numeric for cell in column)
        if words or any(value is None or value % 1 for value in entries):
            return True
        # Above whole numbers, pandas' names show by its index, or by being too many for chance.
        goes_on = below[0][0] == str(len(numbers))
        if numbers[0] == "0" and (not cells[0] or (len(numbers) > 3 and not goes_on)):
            logger.warning("%s, line %d: 0, 1, 2 and so on are taken for a header", path, line)
            return True
    if not cells[0] and numbers == ["0", "1"][: width - 1] and below[0][0] == "0":
        return True
    if words and len(words) < len(numbers):
        cause = f"{words[0].strip()!r} is not a number, but most of this row are"
        raise fault(path, line, f"{cause}: mend it, or set header to {line} if it is the header")
    return bool(words)


def _heads_text(cells: list[str], below: list[list[str]]) -> bool:
    """No name recurs below, except in the few whole copies that joining files leaves."""
    names, rows = list(map(folded, cells)), [list(map(folded, row[: len(cells)])) for row in below]
    others = [row for row in rows if sorted(row) != sorted(names)]
    copies, classes = len(rows) - len(others), len({row[-1] for row in others})
    if copies and 2 * (copies + 1) * classes > len(others) and not {*names} & {*LABEL_NAMES}:
        return False
    recurs = any(
        name == cell for row in others for name, cell in zip(names, row, strict=True) if name
    )
    return not recurs and not any(map(is_number, names))


def _count_up(cells: list[str]) -> bool:
    if len(cells) < 3 or not cells[0].isdecimal():
        return False
    return cells == [str(int(cells[0]) + place) for place in range(len(cells))]


def _place_of_series(names: list[str]) -> int | None:
    """Joined to either end of columns 0, 1, 2, 3, a nameless Series of pandas is another 0."""
    start = int(names[:1] == [""])  # past the index
    for place in (len(names) - 1, start):
        others = names[start:place] + names[place + 1 :]
        if len(others) > 3 and names[place] == others[0] == "0" and _count_up(others):
            return place
    return None
