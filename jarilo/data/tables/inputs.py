"""Making a net's inputs of a table's rows, by a schema, in training and for a trained model."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.lazy import LazySamples, Samples
from jarilo.data.names import counted, listed
from jarilo.data.schema import Schema
from jarilo.data.tables.labels import named_as_labels
from jarilo.data.tables.numbers import TRUTHS, Numbers, category_key, read_numbers, value_of
from jarilo.data.tables.sources import open_table
from jarilo.data.tables.table import Table
from jarilo.data.tables.times import read_times

_MOST_VALUES_COPIED = 1 << 22  # More inputs are made as they are read, which saves a copy.


def read_inputs(source: Any, schema: Schema | None, width: int) -> Samples:
    """The `width` inputs of each row, for a model that was trained on a table or on arrays."""
    if schema is None:
        return _plain_inputs(open_table(source), width)
    table = open_table(source, None, schema.encoding or "cp1252", schema=schema)
    columns = dict(zip(_find_columns(table, schema), schema.columns, strict=True))
    varying = {place: column for place, column in columns.items() if not column.is_constant}
    numeric = [place for place, x in varying.items() if not x.categories and not x.is_time]
    # A file with another separator comes from another program or country.
    is_alike = table.separator in (schema.separator, None) or len(table.names) == 1
    numbers, _ = read_numbers(table, numeric, usual=schema.decimal if is_alike else None)
    numbers |= {x: read_times(table, x, it.day_first)[0] for x, it in varying.items() if it.is_time}
    return as_inputs(table, columns, numbers, schema)


def as_inputs(table: Table, places: Iterable[int], numbers: Numbers, schema: Schema) -> Samples:
    """The schema's columns are at `places`. What is made up is logged."""
    parts, filled = [], []
    for place, column in zip(places, schema.columns, strict=True):
        if column.categories:
            values = _category_numbers(table, place, column.categories, schema.keep_case)
        elif column.is_constant:
            values = np.full(len(table), column.fill)
        elif gaps := np.count_nonzero(np.isnan(values := numbers[place])):
            filled.append(f"{gaps:,} in {column.name!r} with {column.fill:g}")
            values = np.nan_to_num(values, nan=column.fill)
        parts.append((values, column.categories))
    if filled:
        table.warn(f"gaps are filled with the training median: {listed(filled)}")
    *starts, width = accumulate((len(x.input_names) for x in schema.columns), initial=0)

    def read(rows: NDArray[Any]) -> NDArray[Any]:
        inputs = np.zeros((width, len(rows)))
        for start, (values, categories) in zip(starts, parts, strict=True):
            if categories:
                hot = values[rows]
                inputs[start + hot[hot >= 0], hot >= 0] = 1
            else:
                inputs[start] = values[rows]
        return np.ascontiguousarray(inputs.T)

    samples = LazySamples(read, np.arange(len(table)), (width,), np.float64)
    return samples if samples.size > _MOST_VALUES_COPIED else samples[:]


def _category_numbers(
    table: Table, place: int, categories: tuple[str, ...], keep_case: bool
) -> NDArray[Any]:
    """Each row's place among the `categories`, or -1."""
    known = {category_key(name, keep_case=keep_case): n for n, name in enumerate(categories)}
    alike = {"NA": known.get("", -1)} | {_meaning(name): n for n, name in enumerate(categories)}
    cells, codes = table.spellings(place)
    if "NA" in categories and "NA" not in cells:  # The model knows better than the file's quotes.
        cells = ["NA" if cell == "<NA>" else cell for cell in cells]
    keys = [category_key(cell, keep_case=keep_case) for cell in cells]
    found = [known.get(k, alike.get(_meaning(x), -1)) for k, x in zip(keys, cells, strict=True)]
    if len(rows := table.lines[(places := np.array(found, np.int32)[codes]) < 0]):
        new = listed(repr(cell) for cell, number in zip(cells, found, strict=True) if number < 0)
        cause = f"in {table.names[place]!r}, the training rows lack {new}"
        table.warn(f"{cause}, so no category is set ({table.unit} {listed(rows)})")
    return places


def _meaning(cell: str) -> object:
    """Another program may have made 7 of 007, or 1 of True."""
    value = TRUTHS.get(cell.lower(), value_of(cell, "."))
    return cell if value is None or abs(value) > 2**53 else value


def _find_columns(table: Table, schema: Schema) -> list[int]:
    wanted = [column.name for column in schema.columns]
    missing = [repr(name) for name in wanted if table.find(name) is None]
    is_named = table.has_header and table.names != list(map(str, range(len(table.names))))
    if table.has_header and schema.has_header and not missing:
        return list(map(table.place_of, wanted))
    if is_named and schema.has_header:
        raise table.error(f"it lacks the column {listed(missing)}, and has {listed(table.names)}")
    names = _names_by_place(table, schema)
    if table.has_header or schema.has_header:
        lacking = "it has" if schema.has_header else "the training file had"
        table.warn(f"{lacking} no header, so its columns count as {listed(names)}")
    return list(map(names.index, wanted))


def _names_by_place(table: Table, schema: Schema) -> list[str]:
    """The training file's columns, with or without the label and those that training left out."""
    wanted, count = {column.name for column in schema.columns}, len(table.names)
    kept = (set(schema.names), set(schema.names) - {schema.label}, wanted | {schema.label}, wanted)
    orders = [[name for name in schema.names if name in names] for names in kept]
    if not (fitting := [order for order in orders if len(order) == count]):
        cause = f"the model needs {counted(len(orders[1]), 'column')}, or {len(schema.names)} with "
        cause += f"the label, but there are {count}"
    elif schema.has_header and len({tuple(map(x.index, wanted)) for x in fitting}) > 1:
        (left_out,) = set(schema.names) - wanted - {schema.label}
        cause = f"one column may be {left_out!r} or {schema.label!r}: add a header"
    else:
        return fitting[0]
    raise table.error(cause, 0)


def _plain_inputs(table: Table, width: int) -> Samples:
    places = list(range(len(table.names)))
    extra = named_as_labels(table) + [0] * (table.has_header and not table.headings[0])  # an index
    if len(places) != width and len(places := [x for x in places if x not in extra]) != width:
        cause = f"the model takes {counted(width, 'number')} for a sample, not {len(table.names)}"
        raise table.error(f"{cause}; a column that is named label would be passed over", 0)
    numbers, _ = read_numbers(table, places)
    inputs = np.column_stack([numbers[place] for place in places])
    if len(gaps := np.flatnonzero(np.isnan(inputs).any(1))):
        cause = "a number is missing, and a model that was trained on arrays cannot fill it in"
        raise table.error(cause, gaps[0])
    return inputs
