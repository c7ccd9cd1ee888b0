"""Table: the columns of a file or a frame, as Arrow arrays, and where each row came from."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as arrow
from numpy.typing import NDArray
from pyarrow import compute

from jarilo.data.names import folded, listed
from jarilo.errors import JariloValueError

HEAD_ROWS = 200  # that show a file's layout, and what a column holds


@dataclass
class Table:
    """The columns of a CSV file are text. One that has no name has "" among the `headings`.

    `lines` has each row's line, or its number from 1 if the `unit` is "row". `bare` are the columns
    whose text is not in quotes.
    """

    source: object
    headings: list[str]
    columns: list[Any]
    lines: NDArray[Any]
    has_header: bool = True
    separator: str | None = None
    bare: set[int] = field(default_factory=set)
    unit: str = "line"

    def __post_init__(self) -> None:
        self.headings = [" ".join(heading.split()) for heading in self.headings]
        self.names = [name or f"column {n}" for n, name in enumerate(self.headings, 1)]
        if len(set(self.names)) < len(self.names):
            twice = max(self.names, key=self.names.count)
            raise self.error(f"more than one column is named {twice!r}")

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, cause: str, row: Any = None) -> JariloValueError:
        where = "" if row is None else f", {self.unit} {self.lines[row]}"
        return JariloValueError(f"{self.source}{where}: {cause}")

    def bad_cell(self, place: int, is_bad: NDArray[Any], cause: str) -> JariloValueError:
        cell = self.texts(place)[row := int(is_bad.argmax())].as_py()
        return self.error(f"in {self.names[place]!r}, {cell!r} {cause}", row)

    def warn(self, message: str) -> None:
        logging.getLogger("jarilo").warning("%s: %s", self.source, message)

    def find(self, name: str) -> int | None:
        """A name may differ in letter case, and in the # that numpy puts before a header."""
        if name in self.names:
            return self.names.index(name)
        for bare in ("", "# "):
            names = [folded(each).removeprefix(bare) for each in self.names]
            if names.count(wanted := folded(name).removeprefix(bare)) == 1:
                return names.index(wanted)
        return None

    def place_of(self, column: str | int) -> int:
        """A column is known by its name, or else by its number from 1."""
        if (place := self.find(name := str(column).strip())) is not None:
            return place
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise self.error(f"there is no column {column!r}, only {listed(self.names)}")

    def texts(self, place: int, rows: Any = slice(None)) -> Any:
        """The cells as a CSV file would have them."""
        cells = self.columns[place]
        cells = cells[rows] if isinstance(rows, slice) else cells.filter(rows)
        with suppress(arrow.ArrowException):
            texts = cells.cast("string").fill_null("")
            if arrow.types.is_timestamp(cells.type):
                texts = compute.replace_substring_regex(texts, r"( 00:00:00)?(\.0+)?$", "")
            return compute.utf8_trim_whitespace(texts)
        raise self.error(f"{self.names[place]!r} holds {cells.type}: name it in ignore")

    def head(self, place: int) -> list[str]:
        return self.texts(place, slice(HEAD_ROWS)).to_pylist()

    def spellings(self, place: int) -> tuple[list[str], NDArray[Any]]:
        """A column's different cells, and each row's place among them."""
        coded = self.texts(place).dictionary_encode().combine_chunks()
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def converted(cells: Any, kind: Any) -> NDArray[Any] | None:
    """As floats, with NaN for a null, if Arrow can read every cell as that `kind`."""
    with suppress(arrow.ArrowException):
        cells[:HEAD_ROWS].cast(kind)  # To fail on a whole column is slow.
        cells = cells.cast(kind, safe=False)
        cells = cells if kind == "float64" else cells.cast("int64").cast("float64", safe=False)
        return cells.to_numpy()
    return None
