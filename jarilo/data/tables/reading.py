"""A table as a Dataset, with the schema by which a model reads later tables."""

import logging
import re
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import validation as checked
from jarilo.data.dataset import SPLIT_NAMES, Dataset, Split
from jarilo.data.files import as_path, is_frame
from jarilo.data.holdout import hold_out
from jarilo.data.lazy import subset
from jarilo.data.names import counted, listed
from jarilo.data.schema import Column, Schema
from jarilo.data.tables import labels, released, text
from jarilo.data.tables.inputs import as_inputs
from jarilo.data.tables.numbers import Numbers, are_numbers, holds_numbers, read_numbers
from jarilo.data.tables.sources import open_table
from jarilo.data.tables.survey import Survey, is_aside
from jarilo.data.tables.table import HEAD_ROWS, Table

Columns = str | int | Iterable[str | int]

_TOTAL = re.compile(r"(grand )?(tota+l[es]?|sum(me|a)?|gesamt\w*|ergebnis):?", re.IGNORECASE)

logger = logging.getLogger("jarilo")


def read_table(
    path: Any,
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
    keep: Columns = (),
    day_first: bool | None = None,
) -> Dataset:
    """The rows of a CSV, JSON Lines or Parquet file, or of a frame, with a column as their targets.

    Text and the columns in `categories` become an input for each category, and a missing number
    becomes the training median. Columns that only count the rows are left out, except those in
    `keep`. The table shows the other settings unless they are given. What is assumed is logged.
    """
    again = partial(read_table, **locals())
    checked.switch("keep_case", keep_case)
    checked.switch("day_first", False if day_first is None else day_first)
    checked.choice("task", "regression" if task is None else task, ("classification", "regression"))
    checked.choice("decimal", "." if decimal is None else decimal, (".", ","))
    table = open_table(path, encoding, separator=separator, header=header)
    if len(names := table.names) < 2:
        raise table.error("it has one column, and no label beside it: set separator")
    if not table.has_header:
        table.warn("it has no header, so its columns go by their numbers, from 1")
    ignored, texts, kept = (_places(table, x) for x in (ignore, categories, keep))
    model, columns, chosen_task = released.resumed_model.get(), None, task
    if model and model.schema and [*map(table.find, model.schema.names)] == [*range(len(names))]:
        known = {name: place for place, name in enumerate(model.schema.names)}
        columns = {known[x.name]: x for x in model.schema.columns if known[x.name] not in ignored}
        label = names[known[model.schema.label]] if label is None else label
        chosen_task = task or ("regression" if model.classes is None else "classification")
    target = labels.default_label(table, ignored) if label is None else table.place_of(label)
    if target in ignored:
        raise table.error(f"{names[target]!r} is both the label and ignored: set label")
    chosen_task = chosen_task or labels.guess_task(table, target)
    places = [x for x in range(len(names)) if x not in {target, *ignored}]
    numeric = [x for x in places if x not in texts and (x in kept or not is_aside(table, x))]
    numeric = [x for x in numeric if holds_numbers(table, x)]
    numbers, mark = read_numbers(table, numeric + [target] * (chosen_task == "regression"), decimal)
    _refuse_totals(table, numbers)
    if columns:
        _round_as_released(table, numbers, target, len(places) + 1, encoding)

    rows, targets, classes = labels.read_targets(table, target, numbers.get(target), keep_case)
    if classes is not None and len(classes) == len(rows) > 2 and not task:
        raise table.error(f"every row has another {names[target]!r}: set label to another")
    split = partial(hold_out, len(rows), None if classes is None else targets, seed=seed)
    if columns:
        splits = split(validation=validation, test=test)
    else:
        survey = Survey(table, numbers, texts, kept, keep_case, day_first)
        columns = survey.useful(places, numbers.get(target))
        copies = survey.copies(columns, rows) if validation or test else None
        splits = split(validation=validation, test=test, copies=copies)
        columns = survey.fitted(columns, rows[splits["train"]])
    form = table.has_header, keep_case, table.separator, mark, encoding
    schema = Schema(tuple(names), names[target], tuple(columns.values()), *form)
    inputs = as_inputs(table, columns, numbers, schema)
    logger.info(
        "%s: %s rows, with %s. %r is the target of %s%s%s",
        *(table.source, ", ".join(f"{len(splits[x]):,} {x}" for x in SPLIT_NAMES if x in splits)),
        *(counted(inputs.shape[1], "input"), names[target], chosen_task),
        "" if classes is None else f" into {listed(classes)}",
        "" if task else " (label and task change that)",
    )
    targets = targets if classes is None else classes[targets]
    parts: Any = {name: Split(subset(inputs, rows[x]), targets[x]) for name, x in splits.items()}
    return Dataset(**parts, schema=schema, former=None if is_frame(path) else again)


def infer_schema(
    frame: Any,
    label: str,
    trend: NDArray[Any] | None,
    width: int,
    texts: Collection[int] = (),
    *,
    keep_numbers: bool = False,
    keep_case: bool = False,
) -> Schema:
    """For a net with `width` inputs. If it has one for each column, those of no use stay at 0.

    The columns at the places in `texts` are categories, whatever they hold. With `keep_numbers`,
    no column of numbers passes for a counter of the rows.
    """
    table = open_table(frame)
    places = list(range(len(table.names)))
    numeric = [x for x in places if x not in texts and holds_numbers(table, x)]
    numbers, mark = read_numbers(table, numeric)
    survey = Survey(table, numbers, texts, numeric if keep_numbers else (), keep_case)
    columns = survey.fitted(survey.useful(places, trend), np.arange(len(table)))
    if sum(len(x.input_names) for x in columns.values()) != width == len(places):
        columns = {x: columns.get(x, Column(table.names[x], is_constant=True)) for x in places}
        columns |= {x: Column(table.names[x]) for x in places if table.columns[x].type == "bool"}
    names = (*table.names, label)
    return Schema(names, label, tuple(columns.values()), keep_case=keep_case, decimal=mark)


def _places(table: Table, names: Columns) -> set[int]:
    if isinstance(names, str) and table.find(names) is None:
        names = names.split(",")  # as a command line gives several
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return set(map(table.place_of, [names] if is_one else names))  # type: ignore[arg-type]


def _round_as_released(
    table: Table, numbers: Numbers, target: int, width: int, encoding: str | None
) -> None:
    if len(table) * width <= released.MOST_EXACT_CELLS:
        return
    parts = text.parts_of(as_path(table.source), encoding)
    ends = released.block_ends(b"".join(part for _, part in parts), table.lines)
    for place in numbers:  # It read as text what did not start as amounts.
        head = table.head(place)[: HEAD_ROWS + 1 - table.lines[0]]
        if are_numbers(head) and (place != target or len(set(head)) > 80):
            numbers[place] = released.rounded(numbers[place], ends, width)


def _refuse_totals(table: Table, numbers: Numbers) -> None:
    """A last row that is named as a total, and has one, would pass for a sample."""
    is_named = len(table) > 2 and any(_TOTAL.fullmatch(str(x[-1]).strip()) for x in table.columns)
    sums = (np.isclose(x[-1], np.nansum(x[:-1]), 1e-3, 0) for x in numbers.values() if x[-1])
    if is_named and any(sums):
        raise table.error("this row holds totals: delete it", -1)
