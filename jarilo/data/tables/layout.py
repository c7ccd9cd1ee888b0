"""Finding how a table lies in its file: its separator, its title and its header."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from jarilo import validation
from jarilo.data.names import counted, folded, listed
from jarilo.data.tables.numbers import SURE_GAPS, are_numbers, is_gap, is_number, value_of
from jarilo.data.tables.text import SPACES, Row, fault, opened, rows_in, used_width
from jarilo.errors import JariloValueError

# Of two that fit equally well the earlier wins, since commas also occur inside numbers.
_SEPARATORS = "\t;|,"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_HEAD_LINES = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)

logger = logging.getLogger("jarilo")


@dataclass(frozen=True)
class Layout:
    """A column that has no name in the file has "" among the `headings`."""

    path: Path
    encoding: str
    separator: str
    has_header: bool
    headings: list[str]
    first_rows: list[Row]  # some, from the start of the data
    text_gaps: frozenset[str]  # what stands for an empty cell even among words, in lower case

    @property
    def names(self) -> list[str]:
        return [name or f"column {number}" for number, name in enumerate(self.headings, 1)]

    def head_of(self, place: int) -> list[str]:
        """A column's first cells."""
        return [row.cells[place] for row in self.first_rows if len(row.cells) >= len(self.headings)]

    def place_of(self, column: str | int) -> int:
        """A column is known by its name in any letter case, or else by its number from 1."""
        names, wanted = [folded(name) for name in self.names], folded(str(column))
        if str(column) in self.names:
            return self.names.index(str(column))
        if names.count(wanted) == 1:
            return names.index(wanted)
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return int(wanted) - 1
        raise JariloValueError(f"{self.path} has no column {column!r}, only {listed(self.names)}")


def find_layout(
    path: Path,
    encoding: str,
    separator: str | None = None,
    header: bool | int | None = None,
    known_names: Collection[str] = (),
) -> Layout:
    """`header` is whether there is one, or its line. A row with the `known_names` is one."""
    if header is not None and not isinstance(header, bool):
        header = validation.integer("header", header)
    with opened(path, encoding) as text:
        lines = list(islice(text, _HEAD_LINES + (header or 0)))
    known = set(map(folded, known_names))
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        lines[0], separator = "\n", separator or hint[1]
    comments = {number for number, line in enumerate(lines, 1) if line.startswith("#")}
    lines = [line.removeprefix("# ") for line in lines]  # as numpy writes a header
    if len(known) == 1 and known & set(map(folded, lines)):
        separator = ";"  # It is a lone column, whose commas must be decimal ones.
    separator = _find_separator(path, lines) if separator is None else _checked(separator)
    rows = _rows(path, lines, separator)
    if not rows:
        raise JariloValueError(f"{path} is empty")

    is_quoted = lines[rows[0].line - 1].startswith('"')
    if header is not False and _lacks_name_of_row_names(rows, is_quoted):
        rows[0].cells.insert(0, "")
    # R quotes all text, but not the NA that it writes for a gap.
    has_bare_na = is_quoted and not any('"NA"' in line for line in lines)
    text_gaps = SURE_GAPS | {"na"} if has_bare_na else SURE_GAPS

    start, has_header = _find_start(path, rows, comments, header, known)
    title, first, below = rows[:start], rows[start], rows[start + has_header :]
    if not below:
        raise fault(path, first.line, "there are no rows below this header")
    if title:
        skipped = listed(row.line for row in title)
        logger.warning("%s: a title above the table is skipped (line %s)", path, skipped)
    width = used_width(first.cells) if has_header else 0
    width = max(width, min(len(first.cells), _width(below)))
    headings = [" ".join(cell.split()) if has_header else "" for cell in first.cells[:width]]
    if (series := _place_of_series(headings)) is not None:
        logger.warning("%s: of the two columns named 0, the one apart is called 'label'", path)
        headings[series] = "label"
    layout = Layout(path, encoding, separator, has_header, headings, below, text_gaps)
    if twice := [name for name, count in Counter(layout.names).items() if count > 1]:
        raise fault(path, first.line, f"more than one column is named {twice[0]!r}")
    return layout


def _checked(separator: str) -> str:
    separator = _SEPARATOR_NAMES.get(str(separator), separator)
    if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
        raise JariloValueError(f"separator must be one character, tab or space, not {separator!r}")
    return separator


def _rows(path: Path, lines: list[str], separator: str) -> list[Row]:
    rows = [row for row, _ in rows_in(path, lines, separator, strict=False)]
    return [row for row in rows if used_width(row.cells)]


def _usual_length(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number. One cell is no table."""
    lengths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, length) for length, count in lengths.items()), default=(0, 1))


def _width(rows: list[Row]) -> int:
    """The number of columns, without those that a separator at the end of each line makes."""
    length = _usual_length(rows)[1]
    return max(used_width(row.cells) for row in rows if len(row.cells) == length)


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


def _find_separator(path: Path, lines: list[str]) -> str:
    fits = {each: _usual_length(_rows(path, lines, each))[0] for each in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    spaced = _rows(path, lines, SPACES)
    count = _usual_length(spaced)[0]
    if 2 * count > len(spaced):
        is_numeric = all(is_number(cell) and cell[-1] != "," for cell in spaced[-1].cells)
        if count > 2 * fits[best] or (is_numeric and count >= fits[best]):
            return SPACES
    return best if fits[best] else ","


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
    if header is not None:
        return start, header
    if _is_header(path, rows[start:]):
        return start, True
    for line, cells in rows[:start]:  # It may be a header or a sample with a fault.
        if line not in comments and (used_width(cells) > 1 or is_number(cells[0])):
            raise fault(
                path,
                line,
                f"this row has {counted(used_width(cells), 'cell')}, and those below have {width}: "
                "mend it, or set header to false if it is a title",
            )
    return start, False


def _is_title(row: Row, width: int) -> bool:
    """A spreadsheet pads a title with empty cells to the table's width."""
    used = used_width(row.cells)
    is_padded = 2 * used <= width and not is_number(row.cells[0])
    return is_padded or len(row.cells) < width or used > width


def _is_above_fuller_words(row: Row, below: Row) -> bool:
    ours, theirs = ([cell for cell in x.cells if not is_gap(cell)] for x in (row, below))
    is_row_of_names = not row.cells[0] and len(ours) == len(row.cells) - 1  # as pandas has it
    return len(ours) < len(theirs) and not is_row_of_names and not any(map(is_number, theirs))


def _is_header(path: Path, rows: list[Row]) -> bool:
    """Whether the first row stands out from the columns below it."""
    (line, cells), width = rows[0], used_width(rows[0].cells)
    below = [row.cells for row in rows[1:] if len(row.cells) >= width]
    if not below:
        return not any(map(is_number, cells))
    columns = list(zip(cells, zip(*below, strict=False), strict=False))
    numeric = [(top, column) for top, column in columns if are_numbers(column) and not is_gap(top)]
    if not numeric:
        return not any(is_number(top) or folded(top) in map(folded, x) for top, x in columns if top)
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
        raise fault(
            path,
            line,
            f"{words[0].strip()!r} is not a number, but most of this row are: "
            f"mend it, or set header to {line} if the row is the header",
        )
    return bool(words)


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
