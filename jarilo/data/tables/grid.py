"""Grid: a table's cells as columns of floats, read a block of lines at a time."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from jarilo.data.names import counted
from jarilo.data.tables import bulk
from jarilo.data.tables.column import GrowingColumn
from jarilo.data.tables.layout import Layout
from jarilo.data.tables.numbers import BadCellError, NumberReader, are_numbers, are_plain, is_number
from jarilo.data.tables.text import SPACES, Row, fault, opened, rows_in, single_spaced, used_width

_BLOCK_CHARACTERS = 1 << 21
_FEWEST_IN_BULK = 1 << 20  # characters, for which it pays to import Arrow
_MOST_LINES_IN_CELL = 100  # A longer cell may only cost time.
_MOST_EXACT_CELLS = 1 << 22  # A larger table is rounded to float32.

_Block = tuple[dict[int, NDArray[Any]], NDArray[Any]]  # columns, and the line of each row


class Grid:
    """The columns that are not `unused`, by their places. `lines` says where each row is.

    A missing number is NaN. A column that is asked for `as_text`, or that does not start as
    numbers, holds places in its list of `spellings`.
    """

    def __init__(
        self,
        layout: Layout,
        numbers: NumberReader,
        *,
        as_text: Collection[int] = (),
        unused: Collection[int] = (),
    ) -> None:
        self.layout, self._numbers, self._width = layout, numbers, len(layout.headings)
        heads = {x: layout.head_of(x) for x in range(self._width) if x not in unused}
        self._numeric = [x for x, head in heads.items() if x not in as_text and are_numbers(head)]
        numbers.learn_mark(cell for place in self._numeric for cell in heads[place])
        self._plain = {place for place in self._numeric if are_plain(heads[place], numbers.mark)}
        assumed = numbers.mark or numbers.usual
        self._fill(heads)
        if assumed and numbers.mark not in (None, assumed):  # Then 1.200 has been misread.
            self._fill(heads)

    def _fill(self, places: Collection[int]) -> None:
        self._codes: dict[int, defaultdict[str, int]] = {
            place: defaultdict(count().__next__) for place in places if place not in self._numeric
        }
        columns, lines = {place: GrowingColumn() for place in places}, bytearray()
        cells, roundable = 0, self._numeric.copy()
        with opened(self.layout.path, self.layout.encoding) as text:
            for block, block_lines in self._blocks(text):
                for place, values in block.items():
                    columns[place].extend(values)
                lines += block_lines.astype(np.int64).tobytes()
                cells += len(block_lines) * len(columns)
                while roundable and cells > _MOST_EXACT_CELLS:
                    columns[roundable.pop()].shrink()
        self._columns = {place: column.values for place, column in columns.items()}
        self.lines = np.frombuffer(lines, np.int64)
        self.spellings = {place: list(self._codes.pop(place)) for place in list(self._codes)}
        for place, spellings in self.spellings.items():
            self._columns[place] = self._columns[place].astype(np.min_scalar_type(-len(spellings)))

    def __len__(self) -> int:
        return len(self.lines)

    def codes(self, place: int) -> NDArray[Any]:
        return self._columns[place]

    def holds_numbers(self, place: int) -> bool:
        return place not in self.spellings or are_numbers(self.spellings[place])

    def numbers(self, place: int) -> NDArray[Any]:
        """The column's values. One that was read as text becomes numbers for good."""
        if place in self.spellings:
            codes = self.codes(place)
            first_lines = self.lines[np.unique(codes, return_index=True)[1]]
            self._columns[place] = self._read(place, self.spellings.pop(place), first_lines)[codes]
        return self._columns[place]

    def _blocks(self, text: TextIO) -> Iterator[_Block]:
        line = self.layout.first_rows[0].line
        for _ in range(line - 1):
            text.readline()
        while block := _whole_rows(text):
            if found := self._read_in_bulk(block, line):
                yield found
                line += block.count("\n")
                continue
            # A quoted cell may go on past the block's last line.
            lines, rows = io.StringIO(block).readlines(), []
            source, end = chain(lines, iter(text.readline, "")), line + len(lines)
            path, separator = self.layout.path, self.layout.separator
            for row, following in rows_in(path, source, separator, first_line=line):
                rows += [row] if used_width(row.cells) else []
                if (line := following) >= end:
                    break
            if rows:
                yield self._read_closely(rows)

    def _read_in_bulk(self, text: str, line: int) -> _Block | None:
        """None if anything needs a closer look, which alone reports faults."""
        mark, separator = self._numbers.plain_mark(text), self.layout.separator
        if len(text) < _FEWEST_IN_BULK or not separator.isascii():
            return None
        if separator == SPACES:
            if '"' in text:
                return None
            text = single_spaced(text)
        width = max(len(self.layout.first_rows[0].cells), self._width)
        found = bulk.parse(text, separator, mark or ".", width, self._plain if mark else ())
        if found is None or any(np.isinf(values).any() for values in found.numbers.values()):
            return None
        columns, texts, lines = found
        if any(used_width(texts[place].cells) for place in range(self._width, width)):
            return None
        if _may_have_blank_row(found):
            return None
        try:
            for place in self._numeric:
                if place in texts:
                    columns[place] = self._numbers.read(texts[place].cells)[texts[place].places]
        except BadCellError:
            return None
        for place in self._codes:
            columns[place] = self._encode(place, texts[place].cells)[texts[place].places]
        return columns, line + lines

    def _read_closely(self, rows: list[Row]) -> _Block:
        for line, cells in rows:
            if len(cells) != self._width and not used_width(cells) <= self._width < len(cells):
                raise fault(
                    self.layout.path,
                    line,
                    f"this row has {counted(len(cells), 'cell')}, but the table has "
                    f"{counted(self._width, 'column')}, separated by {self.layout.separator!r}",
                )
        texts = list(zip(*(row.cells for row in rows), strict=False))
        lines = np.array([row.line for row in rows])
        self._numbers.learn_mark(cell for place in self._numeric for cell in texts[place])
        columns = {place: self._read(place, texts[place], lines) for place in self._numeric}
        return columns | {place: self._encode(place, texts[place]) for place in self._codes}, lines

    def _encode(self, place: int, cells: Sequence[str]) -> NDArray[Any]:
        codes, gaps = self._codes[place], self.layout.text_gaps
        return np.array([codes["" if x.lower() in gaps else x] for x in map(str.strip, cells)])

    def _read(self, place: int, cells: Sequence[str], lines: NDArray[Any]) -> NDArray[Any]:
        try:
            return self._numbers.read(cells)
        except BadCellError as bad:
            cause = f"in {self.layout.names[place]!r}, {bad.cause}"
            line, first = lines[bad.place], self.layout.first_rows[0]
            if line == first.line and not any(map(is_number, first.cells)):
                cause += f"; or set header to {line} if this row is the header"
            raise fault(self.layout.path, line, cause) from None


def _whole_rows(text: TextIO) -> str:
    """The next block of lines, which ends outside of quotes if it can."""
    block = text.read(_BLOCK_CHARACTERS) + text.readline()
    is_open = '"' in block and block.count('"') % 2
    more: list[str] = []
    while is_open and len(more) < _MOST_LINES_IN_CELL:
        more.append(text.readline())
        is_open ^= more[-1].count('"') % 2
    return "".join([block, *more])


def _may_have_blank_row(columns: bulk.Columns) -> bool:
    gaps = chain(
        map(np.isnan, columns.numbers.values()),
        (np.array([not x.strip() for x in cells])[rows] for cells, rows in columns.texts.values()),
    )
    is_blank = np.ones(len(columns.lines), bool)
    return all(np.logical_and(is_blank, each, out=is_blank).any() for each in gaps)
