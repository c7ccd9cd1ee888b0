"""Reading a table to learn from, and a later one in the same way to predict from."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jarilo import validation as checked
from jarilo.data.dataset import Dataset, Split
from jarilo.data.files import as_path
from jarilo.data.holdout import hold_out
from jarilo.data.lazy import Samples
from jarilo.data.names import counted, folded, listed
from jarilo.data.schema import Schema
from jarilo.data.tables.features import Features, choose_columns
from jarilo.data.tables.grid import Grid
from jarilo.data.tables.labels import TASKS, guess_task, last_column, read_labels, starts_as_values
from jarilo.data.tables.layout import Layout, find_layout
from jarilo.data.tables.numbers import MARKS, NumberReader, are_numbers
from jarilo.data.tables.text import fault, find_encoding
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

Columns = str | int | Iterable[str | int]

_LABEL_NAMES = ("label", "target", "class")
_TOTAL = re.compile(r"(grand )?(tota+l[es]?|sum(me|a)?|gesamt\w*|ergebnis):?", re.IGNORECASE)

logger = logging.getLogger("jarilo")


def read_table(
    path: PathLike,
    *,
    label: str | int | None = None,
    task: str | None = None,
    ignore: Columns = (),
    categories: Columns = (),
    keep_case: bool = False,
    validation: float = 0.0,
    test: float = 0.0,
    seed: int = 0,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | int | None = None,
) -> Dataset:
    """A CSV file's rows, with the `label` column (by default the last) as their targets.

    Text columns and those in `categories` become an input for each category, and a missing number
    becomes the training median. The file itself shows `task`, `separator`, `decimal`, `encoding`
    and `header` unless they are given. Whatever is left out or filled in is logged.
    """
    path, keep_case = as_path(path), checked.switch("keep_case", keep_case)
    for name, value, options in (("task", task, TASKS), ("decimal", decimal, MARKS)):
        if value is not None:
            checked.choice(name, value, options)
    layout = find_layout(path, find_encoding(path, encoding), separator, header)
    if len(names := layout.names) < 2:
        raise JariloValueError(
            f"{path} has one column, and training needs inputs and a label: is the separator "
            f"something other than {layout.separator!r}? Then set separator"
        )
    if not layout.has_header:
        logger.warning("%s has no header, so its columns go by their numbers, from 1", path)
    ignored, as_text = _places(layout, ignore), _places(layout, categories)
    target = _default_label(layout, ignored) if label is None else layout.place_of(label)
    if target in ignored:
        raise JariloValueError(f"{names[target]!r} is both the label and ignored: set label")
    numbers = _number_reader(layout, decimal)
    heads = (layout.head_of(x) for x in range(len(names)) if x not in ignored | as_text)
    numbers.learn_mark(cell for head in heads if are_numbers(head) for cell in head)
    may_be_classes = task == "classification" or not starts_as_values(layout, target)
    texts = as_text | {target} if may_be_classes else as_text - {target}
    grid = Grid(layout, numbers, as_text=texts, unused=ignored)
    _refuse_totals(grid, [x for x in range(len(names)) if x not in ignored])

    labels = read_labels(grid, target, task or guess_task(grid, target), keep_case=keep_case)
    rows, strata = labels.rows, None if labels.classes is None else labels.values
    splits = hold_out(len(rows), strata, validation=validation, test=test, seed=seed)
    places = [place for place in range(len(names)) if place not in {target, *ignored}]
    train = rows[splits["train"]]
    columns = choose_columns(grid, places, train, categories=as_text, keep_case=keep_case)
    if not columns:
        raise JariloValueError(f"{path} has no column to learn {names[target]!r} from")
    features = Features(grid, columns, keep_case=keep_case)
    schema = Schema(
        *(tuple(names), names[target], tuple(columns.values()), layout.has_header, keep_case),
        separator=layout.separator,
        decimal=numbers.mark,
        encoding=encoding,
    )
    parts: dict[str, Any] = {
        n: Split(features.of(rows[x]), labels.at(x)) for n, x in splits.items()
    }
    data = Dataset(**parts, schema=schema)
    _check_and_announce(path, data, names[target], is_guess=task is None)
    return data


def _default_label(layout: Layout, ignored: set[int]) -> int:
    names, last = layout.names, last_column(layout)
    named = [place for place in _named_as_labels(layout) if place not in ignored]
    if named and last not in named:
        logger.warning(
            "%s: the last column, %r, is learnt, and %r is only an input: to learn that, set "
            "label=%s",
            *(layout.path, names[last], names[named[0]], names[named[0]]),
        )
    return last


def _named_as_labels(layout: Layout) -> list[int]:
    return [place for place, name in enumerate(layout.names) if folded(name) in _LABEL_NAMES]


def _places(layout: Layout, columns: Columns) -> set[int]:
    if isinstance(columns, str) and folded(columns) not in map(folded, layout.names):
        columns = columns.split(",")  # as a command line gives several
    is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
    return set(map(layout.place_of, [columns] if is_one else columns))  # type: ignore[arg-type]


def _number_reader(layout: Layout, mark: str | None, usual: str | None = None) -> NumberReader:
    """Semicolons are the sign of a country where 1.234 may be over a thousand."""
    return NumberReader(mark, usual or (None if layout.separator == ";" else "."))


def _refuse_totals(grid: Grid, places: list[int]) -> None:
    """A last row that is named as a total, and has one, would pass for a sample."""
    texts = (spellings[grid.codes(place)[-1]] for place, spellings in grid.spellings.items())
    if len(grid) < 3 or not any(map(_TOTAL.fullmatch, texts)):
        return
    columns = (grid.numbers(place) for place in places if place not in grid.spellings)
    if any(x[-1] and np.isclose(x[-1], np.nansum(x[:-1], dtype=float), 1e-3, 0) for x in columns):
        raise fault(grid.layout.path, grid.lines[-1], "this row holds totals: delete it")


def _check_and_announce(path: Path, data: Dataset, label: str, *, is_guess: bool) -> None:
    classes, task = data.classes, "regression"
    if classes is not None:
        task = f"classification into {listed(classes)}"
        if len(classes) < 2:
            raise JariloValueError(f"{path}: every {label!r} is {classes[0]}: set label to another")
        if is_guess and len(classes) == sum(map(len, data.splits.values())) > 2:
            raise JariloValueError(
                f"{path}: every row has another {label!r} ({listed(classes)}): set label to another"
            )
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    logger.info(
        "%s: %s rows, with %s. %r is learnt by %s%s",
        *(path, sizes, counted(data.input_shape[0], "input"), label, task),
        " (label and task change that)" * is_guess,
    )


# For a trained model


def read_inputs(path: Path, schema: Schema | None, width: int) -> Samples:
    """The `width` inputs of each row, for a model that has learnt from a table or from arrays."""
    if schema is None:
        return _read_plain_inputs(path, width)
    known = [column.name for column in schema.columns] if schema.has_header else []
    layout = find_layout(path, find_encoding(path, None, schema.encoding), known_names=known)
    columns = dict(zip(_find_columns(layout, schema), schema.columns, strict=True))
    texts = {place for place, column in columns.items() if column.categories is not None}
    # A file with another separator comes from another program or country.
    is_alike = layout.separator == schema.separator or len(layout.names) == 1
    numbers = _number_reader(layout, None, schema.decimal if is_alike else None)
    grid = Grid(layout, numbers, as_text=texts, unused=set(range(len(layout.names))) - set(columns))
    return Features(grid, columns, keep_case=schema.keep_case).of(np.arange(len(grid)))


def _find_columns(layout: Layout, schema: Schema) -> list[int]:
    wanted = [column.name for column in schema.columns]
    if layout.has_header and schema.has_header:
        present = set(map(folded, layout.names))
        if missing := [name for name in wanted if folded(name) not in present]:
            raise JariloValueError(
                f"{layout.path} lacks the column {listed(map(repr, missing))}, which the model "
                f"needs; it has {listed(layout.names)}"
            )
        return list(map(layout.place_of, wanted))
    names = _names_by_place(layout, schema)
    if layout.has_header or schema.has_header:
        lacking = "the training file had" if layout.has_header else "it has"
        logger.warning(
            "%s: %s no header, so its columns count as %s", layout.path, lacking, listed(names)
        )
    return list(map(names.index, wanted))


def _names_by_place(layout: Layout, schema: Schema) -> list[str]:
    """The training file's columns, with or without the label and those that training left out."""
    wanted, count = {column.name for column in schema.columns}, len(layout.names)
    kept = (set(schema.names), set(schema.names) - {schema.label}, wanted | {schema.label}, wanted)
    orders = [[name for name in schema.names if name in names] for names in kept]
    fitting = [order for order in orders if len(order) == count]
    if not fitting:
        cause = f"the model needs {counted(len(orders[1]), 'column')}, or {len(schema.names)} with "
        cause += f"the label, but there are {count}"
    elif schema.has_header and len({tuple(map(x.index, wanted)) for x in fitting}) > 1:
        (left_out,) = set(schema.names) - wanted - {schema.label}
        cause = f"one column may be {left_out!r} or {schema.label!r}: add a header"
    else:
        return fitting[0]
    raise fault(layout.path, layout.first_rows[0].line, cause)


def _read_plain_inputs(path: Path, width: int) -> Samples:
    layout = find_layout(path, find_encoding(path, None))
    places = list(range(len(layout.names)))
    extra = _named_as_labels(layout)
    extra += [0] * (layout.has_header and not layout.headings[0])  # pandas' index
    unused = extra if len(places) - len(extra) == width else []
    if len(places) - len(unused) != width:
        raise fault(
            path,
            layout.first_rows[0].line,
            f"the model takes {counted(width, 'number')} for a sample, but there are {len(places)} "
            "columns; one that is named label would be passed over",
        )
    grid = Grid(layout, _number_reader(layout, None), unused=unused)
    inputs = np.column_stack([grid.numbers(place) for place in places if place not in unused])
    if len(gaps := np.flatnonzero(np.isnan(inputs).any(1))):
        cause = "a number is missing, and a model that has learnt from arrays cannot fill it in"
        raise fault(path, grid.lines[gaps[0]], cause)
    return inputs
