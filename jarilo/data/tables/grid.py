"""Grid: all of a table's cells as one matrix of floats, read a block of lines at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from jarilo.data.names import counted
from jarilo.data.tables.layout import Layout
from jarilo.data.tables.numbers import SWAP_MARKS, BadCellError, NumberReader, are_numbers
from jarilo.data.tables.text import SPACES, Row, fault, opened, rows_in, used_width

_BLOCK_CHARACTERS = 1 << 20
_EMPTY = "+NaN"  # stands for an empty cell, which numpy's parser refuses

_Block = tuple[NDArray[Any], NDArray[Any]]  # values, and the line of each row


class Grid:
    """`values` has NaN for a missing number, and `lines` says where each row is in the file.

    A column that is asked for `as_text`, or that does not start as numbers, holds places in its
    list of `spellings`.
    """

    def __init__(self, layout: Layout, numbers: NumberReader, as_text: Collection[int]) -> None:
        self.layout, self._numbers, self._width = layout, numbers, len(layout.headings)
        head = [row.cells for row in layout.first_rows if len(row.cells) >= self._width]
        columns = [[cells[place] for cells in head] for place in range(self._width)]
        numeric = [place for place, column in enumerate(columns) if are_numbers(column)]
        self._plain = [place for place in numeric if place not in as_text]
        numbers.learn_mark(cell for place in self._plain for cell in columns[place])
        self._codes: dict[int, defaultdict[str, int]] = {
            place: defaultdict(count().__next__)
            for place in range(self._width)
            if place not in self._plain
        }
        # These grow in place, where joining the blocks would take twice the memory.
        values, lines = bytearray(), bytearray()
        with opened(layout.path, layout.encoding) as text:
            for block, block_lines in self._blocks(text):
                values += block.tobytes()
                lines += block_lines.astype(np.int64).tobytes()
        self.values = np.frombuffer(values, np.float64).reshape(-1, self._width)
        self.lines = np.frombuffer(lines, np.int64)
        self.spellings = {place: list(self._codes.pop(place)) for place in list(self._codes)}

    def __len__(self) -> int:
        return len(self.values)

    def codes(self, place: int) -> NDArray[Any]:
        return self.values[:, place].astype(np.intp)

    def holds_numbers(self, place: int) -> bool:
        return place not in self.spellings or are_numbers(self.spellings[place])

    def numbers(self, place: int) -> NDArray[Any]:
        """The column's values. One that was read as text becomes numbers for good."""
        if place in self.spellings:
            codes = self.codes(place)
            first_lines = self.lines[np.unique(codes, return_index=True)[1]]
            self.values[:, place] = self._read(place, self.spellings.pop(place), first_lines)[codes]
        return self.values[:, place]

    def _blocks(self, text: TextIO) -> Iterator[_Block]:
        line = self.layout.first_rows[0].line
        for _ in range(line - 1):
            text.readline()
        while lines := text.readlines(_BLOCK_CHARACTERS):
            end, block, separator = line + len(lines), "".join(lines), self.layout.separator
            values = self._read_quickly(block, len(lines))
            if values is None and separator != SPACES and '"' not in block:
                values = self._read_quickly(_with_gaps_spelt_out(block, separator), len(lines))
            if values is not None:
                yield values, np.arange(line, end)
                line = end
                continue
            # A quoted cell may go on past the block's last line.
            source, rows = chain(lines, iter(text.readline, "")), []
            for row, following in rows_in(self.layout.path, source, separator, first_line=line):
                rows += [row] if used_width(row.cells) else []
                if (line := following) >= end:
                    break
            if rows:
                yield self._read_closely(rows)

    def _read_quickly(self, text: str, lines: int) -> NDArray[Any] | None:
        """By numpy's parser, if each line is a row, each number is plain, and no quote is odd."""
        mark, separator = self._numbers.plain_mark(text), self.layout.separator
        if not mark or not self._plain or text.isspace():
            return None
        if '"' in text and (' "' in text or text.count('"') % 2):
            return None
        if mark == ",":
            text, separator = text.translate(SWAP_MARKS), separator.translate(SWAP_MARKS)
        # Codes of the block's own leave no trace if it has to be read again.
        found = {place: defaultdict[str, int](count().__next__) for place in self._codes}
        try:
            values = np.loadtxt(
                text.split("\n"),
                delimiter=None if separator == SPACES else separator,
                converters={place: codes.__getitem__ for place, codes in found.items()},
                comments=None,
                quotechar='"',
                encoding=None,
                ndmin=2,
            )
        except (ValueError, TypeError):
            return None
        if values.shape != (lines, self._width) or np.isinf(values).any():
            return None
        if np.isnan(values[:, self._plain]).all(1).any():  # It may be a blank row.
            return None
        for place, cells in found.items():
            written = [cell.translate(SWAP_MARKS) for cell in cells] if mark == "," else list(cells)
            written = ["" if cell == _EMPTY else cell for cell in written]
            values[:, place] = self._encode(place, written)[values[:, place].astype(np.intp)]
        return values

    def _read_closely(self, rows: list[Row]) -> _Block:
        for line, cells in rows:
            if len(cells) != self._width and not used_width(cells) <= self._width < len(cells):
                raise fault(
                    self.layout.path,
                    line,
                    f"this row has {counted(len(cells), 'cell')}, but the table has "
                    f"{counted(self._width, 'column')}, separated by {self.layout.separator!r}",
                )
        columns = list(zip(*(row.cells for row in rows), strict=False))
        values, lines = np.empty((len(rows), self._width)), np.array([row.line for row in rows])
        self._numbers.learn_mark(cell for place in self._plain for cell in columns[place])
        for place in self._plain:
            values[:, place] = self._read(place, columns[place], lines)
        for place in self._codes:
            values[:, place] = self._encode(place, columns[place])
        return values, lines

    def _encode(self, place: int, cells: Sequence[str]) -> NDArray[Any]:
        codes = self._codes[place]
        return np.array([codes[cell.strip()] for cell in cells])

    def _read(self, place: int, cells: Sequence[str], lines: NDArray[Any]) -> NDArray[Any]:
        try:
            return self._numbers.read(cells)
        except BadCellError as bad:
            cause = f"in {self.layout.names[place]!r}, {bad.cause}"
            raise fault(self.layout.path, lines[bad.place], cause) from None


def _with_gaps_spelt_out(text: str, separator: str) -> str:
    text = f"\n{text}\n"
    # Twice between separators, since neighbouring gaps share one.
    for pair in ("\n" + separator, separator + "\n", separator * 2, separator * 2):
        text = text.replace(pair, _EMPTY.join(pair))
    return text[1:-1]
