"""CSV and its dialects, cut into columns of text by Arrow, with no row lost on the way."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as arrow
from pyarrow import compute, csv

from jarilo.data.names import counted, folded, listed
from jarilo.data.tables.layout import MAX_LINE, SPACES, Layout, fault, rows_in
from jarilo.data.tables.numbers import is_number
from jarilo.data.tables.table import Table

_PART_BYTES = 1 << 22
_POOL = arrow.system_memory_pool()  # Arrow's own is slow to grow, and keeps much that is freed.
_QUOTED = '"[^"]*(?:""[^"]*)*"'
_QUOTE_ADVICE = 'a quote must be closed, and doubled inside a quoted cell: "5"" disk"'


def as_buffer(contents: bytes) -> Any:
    """An Arrow thread that lets Python's memory go at exit aborts. A long read leaves it time."""
    is_short = len(contents) < MAX_LINE
    return arrow.scalar(contents).as_buffer() if is_short else arrow.py_buffer(contents)


def _regular(text: bytes, separator: str) -> tuple[bytes, str]:
    """As Arrow needs it: one ASCII character between cells, and no space before a quote."""
    text = text if text.endswith(b"\n") else text + b"\n"
    if separator == SPACES:
        text = re.sub(b"  +", b" ", text) if b"  " in text else text
        return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").lstrip(b" "), separator
    if not separator.isascii() or (b'"' in text and b' "' in text):
        plain, mark = separator if separator.isascii() else "\x1f", re.escape(separator)
        cells = rf"(?<![^{mark}\n]) *({_QUOTED})" + f"|{mark}" * (plain != separator)
        return re.sub(cells, lambda cell: cell[1] or plain, text.decode()).encode(), plain
    return text, separator


def read_delimited(path: Path, text: bytes, layout: Layout) -> Table:
    text, separator = _regular(text, layout.separator)
    if has_quotes := b'"' in text:  # Arrow would read "1"2 as 12, and take an open quote.
        end, above = rf"\x{ord(separator):02x}\n", r".*\n" * (layout.first_line - 1)
        sound = rf'\A{above}(?:(?:{_QUOTED}|[^"{end}][^{end}]*)?[{end}])*'
        parts = [None, arrow.py_buffer(np.array([0, len(text)])), as_buffer(text)]
        whole = arrow.Array.from_buffers(arrow.large_binary(), 1, parts)
        if rest := compute.replace_substring_regex(whole, sound, "")[0].as_py():
            line = text.count(b"\n", 0, -len(rest)) + 1
            raise fault(path, line, f"this row cannot be read: {_QUOTE_ADVICE}")
    columns, odd = _parse(text, separator, layout)
    head, width = text[: 1 << 20], len(layout.headings)
    texts = [place for place, column in enumerate(columns) if column.type == "string"]
    bare = {place for place in texts if not _is_quoted(columns[place], head, separator)}
    for place in texts:  # R quotes all text, but not the NA that it writes for a gap.
        columns[place] = columns[place].fill_null("NA" if place in bare else "<NA>")
    heights = np.ones(len(columns[0]), int)
    if has_quotes and text.count(b"\n") >= layout.first_line + len(heights):
        heights += sum(compute.count_substring(columns[x], "\n").to_numpy() for x in texts)
    lines = layout.first_line + np.cumsum(heights) - heights
    table = Table(path, layout.headings, columns, lines, layout.has_header, layout.separator, bare)

    unfit = [n for n, cells in odd.items() if 0 < len(cells) < width or "".join(cells[width:])]
    for place in range(width, len(columns)):
        unfit += np.flatnonzero(compute.not_equal(table.texts(place), ""))[:1].tolist()
    if unfit:
        cause = f"this row has {counted(len(odd.get(min(unfit), columns)), 'cell')}, but the table "
        cause += f"has {counted(width, 'column')}, separated by {layout.separator!r}"
        raise table.error(cause, min(unfit))
    tall = np.flatnonzero(heights > 1).tolist()
    if tall and all(_holds_rows([str(x[row]) for x in columns], separator) for row in tall):
        raise table.error(f"rows below have become one cell: {_QUOTE_ADVICE}", tall[0])
    table.columns, is_out = columns[:width], np.ones(len(table), bool)
    for place in sorted(range(width), key=texts.__contains__, reverse=True):  # Blank rows go.
        is_out[is_out] = compute.equal(table.texts(place, is_out), "") if is_out.any() else False
    is_out[_repeated_headers(table)] = True
    if is_out.any():
        table.columns, table.lines = [x.filter(~is_out) for x in table.columns], lines[~is_out]
    return table


def _parse(text: bytes, separator: str, layout: Layout) -> tuple[list[Any], dict[int, list[str]]]:
    """The columns, with null for a bare NA, and the cells of the rows that have another length."""
    names, odd = list(map(str, range(layout.length))), {}
    buffer, has_quotes = as_buffer(text), b'"' in text
    read = partial(csv.ReadOptions, column_names=names, use_threads=False)
    parse = partial(csv.ParseOptions, delimiter=separator, ignore_empty_lines=False)
    parse = partial(parse, newlines_in_values=has_quotes)
    nulls = {"strings_can_be_null": True, "quoted_strings_can_be_null": False}
    kinds = dict.fromkeys(names, "string")
    convert, typed = (
        csv.ConvertOptions(
            check_utf8=False, column_types=kinds | floats, null_values=["NA"], **nulls
        )
        for floats in ({}, {names[place]: "float64" for place in layout.fractions})
    )

    def read_part(start: int, end: int) -> list[Any]:
        with suppress(arrow.ArrowInvalid):
            return csv.read_csv(buffer[start:end], read(), parse(), typed, _POOL).columns
        part = csv.read_csv(buffer[start:end], read(), parse(), convert, _POOL)
        return [_as_floats(x) if n in layout.fractions else x for n, x in enumerate(part.columns)]

    def set_aside(row: Any) -> str:
        cells = [x.strip() for found in rows_in([row.text], separator) for x in found.cells]
        odd[row.number - 1] = cells
        return "skip"

    # Arrow's own threads would hold every cell as text, in twice the memory and time.
    ends = [sum(map(len, islice(io.BytesIO(text), layout.first_line - 1)))]
    for start in range(ends[0] + _PART_BYTES, len(text), _PART_BYTES):
        end = text.index(b"\n", start) + 1
        is_in_cell = has_quotes and text.count(b'"', ends[-1], end) % 2
        ends += [end] * (ends[-1] < end < len(text) and not is_in_cell)
    with suppress(arrow.ArrowInvalid), ThreadPoolExecutor(arrow.cpu_count()) as threads:
        parts = threads.map(read_part, ends, [*ends[1:], len(text)])
        return list(map(_joined, zip(*parts, strict=True))), {}
    lenient = parse(invalid_row_handler=set_aside)
    table = csv.read_csv(buffer[ends[0] :], read(block_size=MAX_LINE), lenient, convert)
    rows = [dict(zip(names, cells + [""] * len(names), strict=False)) for cells in odd.values()]
    table = arrow.concat_tables([table, arrow.Table.from_pylist(rows, table.schema)])
    return table.take(np.argsort([*np.delete(np.arange(len(table)), [*odd]), *odd])).columns, odd


def _as_floats(cells: Any) -> Any:
    with suppress(arrow.ArrowInvalid):
        return compute.if_else(compute.equal(cells, ""), None, cells).cast("float64")
    return cells


def _joined(parts: tuple[Any, ...]) -> Any:
    kind = "float64" if all(part.type == "float64" for part in parts) else "string"
    return arrow.chunked_array([chunk for part in parts for chunk in part.cast(kind).chunks], kind)


def _is_quoted(column: Any, head: bytes, separator: str) -> bool:
    """Whether its words are in quotes even where they need none."""
    cells = column.drop_null()[:99].unique()[:9].to_pylist() if b'"' in head else ()
    words = [cell for cell in cells if cell and not {*cell} & {separator, '"', "\n"}]
    return bool(words) and all(f'"{word}"'.encode() in head for word in words)


def _holds_rows(cells: list[str], separator: str) -> bool:
    """Between two stray quotes, each line is a row. Prose has a space after its commas."""
    lines, is_padded = separator.join(cells).split("\n"), cells[-1].startswith(" ")
    counts = [line.count(separator) for line in lines if is_padded or f"{separator} " not in line]
    is_alone = not any(separator in cell for cell in cells if "\n" not in cell)
    return is_alone and 4 * counts.count(len(cells) - 1) > 3 * max(sum(map(bool, lines)), 2)


def _repeated_headers(table: Table) -> list[int]:
    """The rows at which joining files has left the header of each."""
    names, rows = [folded(x).removeprefix("# ") for x in table.headings], []
    words = arrow.array([x.lower() for x in table.headings if x and not is_number(x)], "string")
    lowered = compute.utf8_lower(table.texts(int(max(np.flatnonzero(names), default=0))))
    for row in np.flatnonzero(compute.is_in(lowered, words)).tolist():
        cells = [folded(str(column[row])).removeprefix("# ") for column in table.columns]
        if cells != names and sorted(cells) == sorted(names):
            raise table.error("this is the header again, in another order: make them agree", row)
        rows += [row] * (cells == names)
    if lines := listed(table.lines[rows]):
        table.warn(f"the header comes again, and is skipped (line {lines})")
    return rows
