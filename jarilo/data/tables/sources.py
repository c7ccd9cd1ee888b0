"""The one way in: CSV, JSON Lines, Parquet and frames in memory all become a Table."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as arrow
from pyarrow.json import read_json
from pyarrow.parquet import ParquetFile

from jarilo.data.files import as_path, first_bytes, is_frame
from jarilo.data.tables.delimited import as_buffer, read_delimited
from jarilo.data.tables.layout import find_layout
from jarilo.data.tables.table import HEAD_ROWS, Table
from jarilo.data.tables.text import Parts, chunks_of, fault, parts_of
from jarilo.errors import JariloValueError

_USUAL_TYPES = dict.fromkeys((arrow.large_string(), arrow.string_view()), "string")
_USUAL_TYPES |= {arrow.duration(unit): "duration[us]" for unit in ("s", "ms", "ns")}
_JSON = re.compile(rb'\s*((\[\s*)?\{\s*"|\[[^]\n]*,[^]\n]*\]\s*\n)')


def open_table(
    source: Any,
    encoding: str | None = None,
    code_page: str = "cp1252",
    *,
    as_written: bool = False,
    **hints: Any,
) -> Table:
    """Text that is not Unicode is in `code_page`. The `hints` are for `find_layout`.

    Unless cells are wanted `as_written`, a column of fractions becomes floats at once.
    """
    if is_frame(source):
        return _typed("the table", source)
    start = first_bytes(path := as_path(source))
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise JariloValueError(f"{path} is an Excel workbook or an archive: save the table as CSV")
    try:
        if start.startswith(b"PAR1\x15"):
            return _typed(path, ParquetFile(as_buffer(b"".join(chunks_of(path)))).read())
        parts = parts_of(path, encoding, code_page)
        head = [next(parts, (1, b""))]
        if _JSON.match(head[0][1]) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            return _json(path, b"".join(part for _, part in chain(head, parts)))
        layout = find_layout(path, _lines(head, parts), **hints)
        layout = layout._replace(fractions=set()) if as_written else layout
        below = b"".join(islice(_lines(head, iter(())), layout.first_line - 1, None))
        return read_delimited(path, chain([(layout.first_line, below)], parts), layout)
    except (arrow.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise JariloValueError(f"{path} cannot be read as a table: {error}") from None


def _lines(head: list[tuple[int, bytes]], parts: Parts) -> Iterator[bytes]:
    """The `parts` that are read for them join the `head`."""
    for _, part in head:
        yield from io.BytesIO(part)
        head += islice(parts, 1)


def _json(path: Path, text: bytes) -> Table:
    texts = [text] if text.lstrip().startswith(b"[") else text.split(b"\n")
    lines = {number: line for number, line in enumerate(texts, 1) if line.strip()}
    try:
        table = read_json(as_buffer(text))
    except arrow.ArrowInvalid:  # It names no line, and takes no NaN, nor "n/a" among numbers.
        records = _records(path, lines.items())
        keys = {key: None for record in records for key in record}
        table = arrow.table({key: _array([record.get(key) for record in records]) for key in keys})
    # A key that the first row lacks must not come last, where it would be the label.
    fullest = max(_records(path, islice(lines.items(), HEAD_ROWS)), key=len, default={})
    table = table.select([*(name for name in table.column_names if name not in fullest), *fullest])
    return _typed(path, table, [*lines] if len(lines) == len(table) else None)


def _records(path: Path, lines: Iterable[tuple[int, bytes]]) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    for number, line in lines:
        try:
            found = json.loads(line)
            records += map(dict.copy, found if isinstance(found, list) else [found])
        except (ValueError, TypeError, RecursionError) as error:
            number += getattr(error, "lineno", 1) - 1
            raise fault(path, number, "each row must be a JSON object, on a line") from None
    return records


def _array(values: Any) -> Any:
    """Values of several types, and those of pandas' own, become text as in a CSV file."""
    with suppress(arrow.ArrowException, OverflowError):
        if "extension" not in str((array := arrow.array(values, from_pandas=True)).type):
            return array
    return arrow.array(["" if value is None else str(value) for value in values])


def _typed(source: object, frame: Any, lines: list[int] | None = None) -> Table:
    """The index of a DataFrame is no column, also where it has been stored as one."""
    if hasattr(frame, "iloc"):
        arrays = [_array(column) for _, column in frame.items()]
        frame = arrow.table(arrays, names=list(map(str, frame.columns)))
    if not (table := arrow.table(frame)).num_columns:
        raise JariloValueError(f"{source} is empty")
    table.validate(full=True)
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    table = table.drop_columns([name for name in index if name in table.column_names])
    while any(map(arrow.types.is_struct, table.schema.types)):
        table = table.flatten()
    columns = [x.cast(x.type.value_type) if arrow.types.is_dictionary(x.type) else x for x in table]
    columns = [x.cast(_USUAL_TYPES.get(x.type, x.type), safe=False) for x in columns]
    numbers = np.array(lines) if lines else np.arange(1, len(table) + 1)
    return Table(source, table.column_names, columns, numbers, unit="line" if lines else "row")
