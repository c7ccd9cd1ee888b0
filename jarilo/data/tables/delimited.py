"""CSV and its dialects, cut into columns of text by Arrow, with no row lost on the way."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as arrow
from numpy.typing import NDArray
from pyarrow import compute, csv

from jarilo.data.names import counted, folded, listed
from jarilo.data.tables.layout import SPACES, Layout, rows_in
from jarilo.data.tables.numbers import is_number
from jarilo.data.tables.table import Table
from jarilo.data.tables.text import MAX_LINE, Parts, fault

_BLOCK_PER_COLUMN = 5000  # bytes. A block that fits the cache is parsed faster.
_QUOTED = '"[^"]*(?:""[^"]*)*"'
_QUOTE_ADVICE = 'a quote must be closed, and doubled inside a quoted cell: "5"" disk"'


def as_buffer(contents: bytes) -> Any:
    """An Arrow thread that lets Python's memory go at exit aborts. A long read leaves it time."""
    is_short = len(contents) < MAX_LINE
    return arrow.scalar(contents).as_buffer() if is_short else arrow.py_buffer(contents)


class _Rows(NamedTuple):
    """A bare NA is null in the `columns`. `odd` has the cells of the rows of another length."""

    columns: list[Any]
    odd: dict[int, list[str]]
    heights: NDArray[Any]  # in lines
    head: bytes


def read_delimited(path: Path, parts: Parts, layout: Layout) -> Table:
    separator = layout.separator if layout.separator.isascii() else "\x1f"
    parts = _whole_rows(path, parts, layout.separator, separator)
    columns, odd, heights, head = _joined(_in_threads(parts, separator, layout), layout.length)
    width = len(layout.headings)
    texts = [place for place, column in enumerate(columns) if column.type == "string"]
    bare = {place for place in texts if not _is_quoted(columns[place], head, separator)}
    for place in texts:  # R quotes all text, but not the NA that it writes for a gap.
        columns[place] = columns[place].fill_null("NA" if place in bare else "<NA>")
    lines = layout.first_line + np.cumsum(heights) - heights
    table = Table(path, layout.headings, columns, lines, layout.has_header, layout.separator, bare)

    unfit = [n for n, cells in odd.items() if 0 < len(cells) < width or "".join(cells[width:])]
    for place in range(width, len(columns)):
        unfit += np.flatnonzero(compute.not_equal(table.texts(place), ""))[:1].tolist()
    if unfit:
        cause = f"this row has {counted(len(odd.get(min(unfit), columns)), 'cell')}, but the table "
        cause += f"has {counted(width, 'column')}, separated by {layout.separator!r}"
        raise table.error(cause, min(unfit))
    _refuse_swallowed_rows(table, np.flatnonzero(heights > 1).tolist(), separator)
    table.columns, is_out = columns[:width], np.ones(len(table), bool)
    for place in sorted(range(width), key=texts.__contains__, reverse=True):  # Blank rows go.
        is_out[is_out] = compute.equal(table.texts(place, is_out), "") if is_out.any() else False
    is_out[_repeated_headers(table)] = True
    if is_out.any():
        table.columns, table.lines = [x.filter(~is_out) for x in table.columns], lines[~is_out]
    return table


def _regular(text: bytes, separator: str, plain: str) -> bytes:
    """As Arrow needs it: one `plain` character between cells, and no space before a quote."""
    if separator == SPACES:
        text = re.sub(b"  +", b" ", text) if b"  " in text else text
        return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").lstrip(b" ")
    if plain != separator or (b'"' in text and b' "' in text):
        mark = re.escape(separator)
        cells = rf"(?<![^{mark}\n]) *({_QUOTED})" + f"|{mark}" * (plain != separator)
        return re.sub(cells, lambda cell: cell[1] or plain, text.decode()).encode()
    return text


def _whole_rows(path: Path, parts: Parts, separator: str, plain: str) -> Parts:
    """No part ends inside quotes. Arrow itself would read "1"2 as 12, and take an open quote."""
    end = rf"\x{ord(plain):02x}\n"
    sound = rf'\A(?:(?:{_QUOTED}|[^"{end}][^{end}]*)?[{end}])*'
    for line, raw in parts:
        while b'"' in (text := _regular(raw, separator, plain)):
            if not (rest := compute.replace_substring_regex(text, sound, "").as_py()):
                break
            is_open = b'"' not in rest.lstrip(b" ")[1:].replace(b'""', b"")
            if not is_open or len(rest) > MAX_LINE or not (more := next(parts, None)):
                line += text.count(b"\n", 0, -len(rest))
                raise fault(path, line, f"this row cannot be read: {_QUOTE_ADVICE}")
            raw += more[1]
        yield line, text


def _in_threads(parts: Parts, separator: str, layout: Layout) -> Iterator[_Rows]:
    """Arrow's own threads, like `Executor.map`, would hold all the text at once."""
    with ThreadPoolExecutor(arrow.cpu_count()) as threads:
        waiting = []
        for _, text in parts:
            waiting.append(threads.submit(_parse, text, separator, layout))
            if len(waiting) > arrow.cpu_count():
                yield waiting.pop(0).result()
        yield from (job.result() for job in waiting)


def _parse(text: bytes, separator: str, layout: Layout) -> _Rows:
    names, odd = list(map(str, range(layout.length))), {}

    def set_aside(row: Any) -> str:
        cells = [x.strip() for found in rows_in([row.text], separator) for x in found.cells]
        odd[row.number - 1] = cells
        return "skip"

    def read(floats: set[int], block_size: int, on_odd_row: Any = None) -> Any:
        kinds = {name: "float64" if int(name) in floats else "string" for name in names}
        nulls = {"strings_can_be_null": True, "quoted_strings_can_be_null": False}
        return csv.read_csv(
            as_buffer(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
            csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=kinds, null_values=["NA"], **nulls),
        )

    try:
        columns = read(layout.fractions, _BLOCK_PER_COLUMN * len(names)).combine_chunks().columns
    except arrow.ArrowInvalid:
        table = read(set(), len(text) + 1, set_aside)
        if odd:
            rows = [dict(zip(names, x + [""] * len(names), strict=False)) for x in odd.values()]
            table = arrow.concat_tables([table, arrow.Table.from_pylist(rows, table.schema)])
            table = table.take(np.argsort([*np.delete(np.arange(len(table)), [*odd]), *odd]))
        columns = [_as_floats(x) if n in layout.fractions else x for n, x in enumerate(table)]
    heights = np.broadcast_to(1, len(columns[0]))
    if b'"' in text and text.count(b"\n") > len(heights):
        texts = (x.fill_null("") for x in columns if x.type == "string")
        heights = sum((compute.count_substring(x, "\n").to_numpy() for x in texts), heights)
    return _Rows(columns, odd, heights, text[: 1 << 20])


def _as_floats(cells: Any) -> Any:
    with suppress(arrow.ArrowInvalid):
        return compute.if_else(compute.equal(cells, ""), None, cells).cast("float64")
    return cells


def _joined(parts: Iterator[_Rows], length: int) -> _Rows:
    """A column of floats grows in place, where joining its pieces would take twice the memory."""
    floats, texts = [bytearray() for _ in range(length)], [list[Any]() for _ in range(length)]
    odd, heights, head = dict[int, list[str]](), list[Any](), b""
    for part in parts:
        odd |= {sum(map(len, heights)) + row: cells for row, cells in part.odd.items()}
        heights.append(part.heights)
        head = head or part.head
        for place, cells in enumerate(part.columns):
            if texts[place] or not arrow.types.is_floating(cells.type):
                texts[place] += cells.cast("string").chunks
            else:
                floats[place] += cells.to_numpy().data
    firsts = (arrow.array(np.frombuffer(x), from_pandas=True) for x in floats)
    columns = [
        arrow.chunked_array([first.cast("string"), *rest] if rest else [first])
        for first, rest in zip(firsts, texts, strict=True)
    ]
    return _Rows(columns, odd, np.concatenate(heights), head)


def _is_quoted(column: Any, head: bytes, separator: str) -> bool:
    """Whether its words are in quotes even where they need none."""
    cells = column.drop_null()[:99].unique()[:9].to_pylist() if b'"' in head else ()
    words = [cell for cell in cells if cell and not {*cell} & {separator, '"', "\n"}]
    return bool(words) and all(f'"{word}"'.encode() in head for word in words)


def _refuse_swallowed_rows(table: Table, tall: list[int], separator: str) -> None:
    """If other cells truly have several lines, the lines must also start or end as rows do."""
    rows = {row: [str(column[row]) for column in table.columns] for row in tall}
    suspects = [row for row in tall if _holds_rows(rows[row], separator)]
    for row in suspects:
        place = 0 if "\n" in rows[row][-1] else -1
        ends = {x.split(separator)[place] for x in separator.join(rows[row]).split("\n")}
        if suspects == tall or all(map(is_number, ends - {*table.head(place)})):
            raise table.error(f"rows below have become one cell: {_QUOTE_ADVICE}", row)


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
    for row in compute.indices_nonzero(compute.is_in(lowered, words)).to_pylist():
        cells = [folded(str(column[row])).removeprefix("# ") for column in table.columns]
        if cells != names and sorted(cells) == sorted(names):
            raise table.error("this is the header again, in another order: make them agree", row)
        rows += [row] * (cells == names)
    if lines := listed(table.lines[rows]):
        table.warn(f"the header comes again, and is skipped (line {lines})")
    return rows
