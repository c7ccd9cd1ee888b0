"""Cutting a block of well-behaved lines into columns, through Arrow's fast parser."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.data.tables.numbers import USUAL_GAPS

_QUOTE, _LINE_END = b'"\n'
_BYTES_FOR_THREAD = 1 << 18


class Texts(NamedTuple):
    """A column's different cells, and each row's place among them."""

    cells: list[str]
    places: NDArray[Any]


class Columns(NamedTuple):
    """By their places in a row. `lines` has the line of each row, from 0."""

    numbers: dict[int, NDArray[Any]]
    texts: dict[int, Texts]
    lines: NDArray[Any]


def parse(
    text: str, separator: str, mark: str, width: int, numeric: Collection[int]
) -> Columns | None:
    """None if a row is not `width` cells, a quote is odd, or a `numeric` cell is not plain."""
    import pyarrow as arrow
    from pyarrow import csv

    data = (text if text.endswith("\n") else f"{text}\n").encode()
    # Arrow would drop a byte order mark, such as joining two files leaves.
    if text.startswith("\ufeff") or (lines := _row_lines(data, ord(separator))) is None:
        return None
    names, coded = list(map(str, range(width))), arrow.dictionary(arrow.int32(), arrow.string())
    types = {name: arrow.float64() if int(name) in numeric else coded for name in names}
    pool = arrow.system_memory_pool()  # Its own keeps much that is freed.
    # Arrow's threads may outlive this call, so they must not hold memory of Python's.
    copy = arrow.allocate_buffer(len(data), pool)
    arrow.FixedSizeBufferWriter(copy).write(data)
    try:
        table = csv.read_csv(
            copy,
            csv.ReadOptions(column_names=names, block_size=_BYTES_FOR_THREAD),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            csv.ConvertOptions(column_types=types, null_values=[*USUAL_GAPS], decimal_point=mark),
            memory_pool=pool,
        )
    except arrow.ArrowInvalid:
        return None
    if not 0 < len(table) == len(lines):
        return None
    columns = Columns({}, {}, lines)
    for place, column in enumerate(table.combine_chunks(pool).to_batches()[0].columns):
        if place in numeric:
            columns.numbers[place] = _values(column, np.float64)
        else:
            places = _values(column.indices, np.int32)
            columns.texts[place] = Texts(column.dictionary.to_pylist(), places)
    return columns


def _values(column: Any, dtype: type[np.generic]) -> NDArray[Any]:
    """With NaN for a null. Arrow's own `to_numpy` would import pandas."""
    validity, contents = column.buffers()
    values = np.frombuffer(contents, dtype, len(column))
    if not column.null_count:
        return values
    bits = np.unpackbits(np.frombuffer(validity, np.uint8), count=len(column), bitorder="little")
    return np.where(bits, values, np.nan)


def _row_lines(data: bytes, separator: int) -> NDArray[Any] | None:
    """The line at which each row starts, if all quotes enclose whole cells."""
    octets = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(octets == _LINE_END)
    starts_row = np.diff(ends, prepend=-1) > 1
    if _QUOTE in data:
        quotes = np.flatnonzero(octets == _QUOTE)
        if len(quotes) % 2:
            return None
        for beside in (octets[quotes[::2] - 1], octets[quotes[1::2] + 1]):
            if ((beside != separator) & (beside != _LINE_END) & (beside != _QUOTE)).any():
                return None
        starts_row[1:] &= np.searchsorted(quotes, ends[:-1]) % 2 == 0
    return np.flatnonzero(starts_row)
