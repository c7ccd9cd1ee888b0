"""Tables: from a file or a frame to typed columns, from those to a net's inputs, and back to text.

Arrow takes long to import, so the modules that need it are imported when a table is read.
"""

from collections.abc import Iterable
from typing import Any

from jarilo import validation as checked
from jarilo.data.dataset import Dataset

Columns = str | int | Iterable[str | int]


def is_frame(value: object) -> bool:
    """Whether it is a table in memory: of pandas, of Arrow, or one that Arrow takes."""
    return hasattr(value, "columns")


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
    settings = dict(locals())
    from jarilo.data.tables.learning import read_labelled

    checked.switch("keep_case", keep_case)
    checked.switch("day_first", False if day_first is None else day_first)
    checked.choice("task", "regression" if task is None else task, ("classification", "regression"))
    checked.choice("decimal", "." if decimal is None else decimal, (".", ","))
    return read_labelled(**settings)
