"""Tables of texts: which columns hold the text and its label, and the texts as they are written."""

import csv
import io
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as arrow
from numpy.typing import NDArray

from jarilo import validation as checked
from jarilo.data.corpus import read_text
from jarilo.data.dataset import SPLIT_ALIASES, SPLIT_NAMES, Dataset, Split
from jarilo.data.files import as_path, first_bytes, is_frame
from jarilo.data.names import counted, folded, listed
from jarilo.data.schema import Column, Schema
from jarilo.data.tables import labels
from jarilo.data.tables.numbers import holds_numbers
from jarilo.data.tables.sources import open_table
from jarilo.data.tables.table import Table
from jarilo.data.tokenizer import Tokenizer
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

Name = str | int | None

_SPLITS = SPLIT_ALIASES | {"dev": "validation"}
_TABLES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet"}
_LEAST_PROSE = 0.5  # of a column's cells that have several words
_FEW_CLASSES = 20
_HEAD = 1000  # characters, within which a header lies

logger = logging.getLogger("jarilo")


@dataclass(frozen=True)
class LabelledTexts:
    """The texts and the labels of each split that has a table."""

    splits: Mapping[str, tuple[list[str], NDArray[Any]]]
    classes: NDArray[Any]
    schema: Schema

    def tokenized(
        self, tokenizer: Tokenizer, *, validation: float = 0.0, test: float = 0.0, seed: int = 0
    ) -> Dataset:
        """A data set, with these shares of the training texts held out."""
        parts: Any = {x: Split(tokenizer.encode(texts), y) for x, (texts, y) in self.splits.items()}
        return Dataset(**parts, schema=self.schema).split(
            validation=validation, test=test, seed=seed
        )


def read_texts(
    path: Any,
    *,
    text: Name = None,
    label: Name = None,
    keep_case: bool = False,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | int | None = None,
) -> LabelledTexts:
    """A table, or a folder with tables named train, and maybe validation and test.

    `text` and `label` name columns, which the table shows where it leaves no doubt. The other
    settings are those of `read_table`, and `keep_case` is for the labels.
    """
    checked.switch("keep_case", keep_case)
    sources = {"train": path} if is_frame(path) else tables_in(as_path(path))
    if "train" not in sources:
        raise JariloValueError(f"{path} has no table named train, such as train.csv")
    how: dict[str, Any] = {"separator": separator, "header": header, "as_written": True}
    table = open_table(sources.pop("train"), encoding, **how)
    text_place, label_place = _columns(table, text, label)
    rows, places, classes = labels.read_targets(table, label_place, None, keep_case)
    assert classes is not None
    names = table.names[text_place], table.names[label_place]
    are_amounts = holds_numbers(table, label_place) and 2 * len(classes) > len(rows)
    if len(classes) == len(rows) > 2 or (are_amounts and len(classes) > _FEW_CLASSES):
        cause = f"{names[1]!r} has {len(classes):,} values in {len(rows):,} rows"
        raise table.error(f"{cause}, so those are no classes: set label to another column")
    form = table.has_header, keep_case, table.separator, None, encoding
    schema = Schema(tuple(table.names), names[1], (Column(names[0]),), *form)
    splits = {"train": (_cells(table, text_place, rows), classes[places])}
    if not any(map(str.strip, splits["train"][0])):
        raise table.error(f"the text {names[0]!r} is empty: set text to another column")
    for name, source in sources.items():
        splits[name] = _labelled(open_table(source, encoding, **how), schema, classes)
    logger.info(
        "%s: %s rows. %r is the text, and %r its label, with %s classes",
        "The table" if is_frame(path) else path,
        ", ".join(f"{len(texts):,} {name}" for name, (texts, _) in splits.items()),
        *(*names, f"{len(classes):,}"),
    )
    return LabelledTexts(splits, classes, schema)


def tables_in(path: Path) -> dict[str, Path]:
    """By their splits. A lone file is for training."""
    if not path.is_dir():
        return {"train": path}
    found: dict[str, Path] = {}
    for file in sorted(path.iterdir()):
        words = re.split("[^a-z]+", file.name.lower())
        is_table = _TABLES & {x.lower() for x in file.suffixes} and file.name[0] not in ".~"
        for split in {_SPLITS[word] for word in words if word in _SPLITS and is_table}:
            if found.setdefault(split, file) != file:
                raise JariloValueError(
                    f"{path} has two {split} tables, {found[split].name} and {file.name}: keep one"
                )
    if len(set(found.values())) < len(found):
        raise JariloValueError(f"in {path}, a table has the names of two splits: rename it")
    return {name: found[name] for name in SPLIT_NAMES if name in found}


# For a model that has been made


def has_texts(frame: Any) -> bool:
    return any(column.type == "string" for column in open_table(frame).columns)


def schema_of(frame: Any, label: object) -> Schema:
    """For the first fit on a frame. `label` is the name of its targets, if they have one."""
    table = open_table(frame)
    text = table.names[_text_place(table, table.find(str(label)))]
    label = "label" if label is None or label == text else label
    return Schema(tuple(dict.fromkeys([*table.names, str(label)])), str(label), (Column(text),))


def texts_in(source: Any, schema: Schema | None) -> list[str]:
    """Those of a frame, of a table, or of a .txt file with one on each line."""
    if not is_frame(source) and (lone := _lone_column(as_path(source), schema)) is not None:
        return lone
    table = _opened(source, schema)
    place = _text_place(table) if schema is None else _known(table, schema, schema.input_names[0])
    return _cells(table, place)


def labelled_texts_in(
    path: PathLike, schema: Schema | None, classes: NDArray[Any]
) -> tuple[list[str], NDArray[Any]]:
    """Those of a table, or of the last split in a folder."""
    if not (tables := tables_in(as_path(path))):
        raise JariloValueError(f"{path} has no table named test, validation or train")
    return _labelled(_opened([*tables.values()][-1], schema), schema, classes)


def _opened(source: Any, schema: Schema | None) -> Table:
    return open_table(source, code_page=_code_page(schema), as_written=True)


def _code_page(schema: Schema | None) -> str:
    return (schema.encoding if schema else None) or "cp1252"


def _lone_column(path: Path, schema: Schema | None) -> list[str] | None:
    """One column shows no separator, and its commas and empty cells are part of the texts."""
    if first_bytes(path).startswith((b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return None
    name = folded(schema.input_names[0] if schema else "text")
    heading, _, rest = (whole := read_text(path, None, _code_page(schema))).partition("\n")
    if folded(heading.strip('" ')) == name:
        limit = csv.field_size_limit(2**31 - 1)
        try:
            return [
                row[0]
                for row in csv.reader(io.StringIO(rest), delimiter="\x1f", strict=True)
                if row
            ]
        except csv.Error:
            raise JariloValueError(
                f"{path} has a quote that is not closed, or not doubled inside a quoted cell"
            ) from None
        finally:
            csv.field_size_limit(limit)
    cells = {folded(cell.strip('" ')) for cell in re.split("[,;|\t]", heading)}
    lines = whole.removesuffix("\n").split("\n")
    if name in cells or all("\t" in line for line in lines if line):
        return None
    if ".txt" in path.suffixes:
        return lines
    if len(cells) == 1 and name not in folded(whole[:_HEAD]):
        raise JariloValueError(
            f"{path}: there is no column {name!r}: make that its header, or for a text on each "
            "line, have the file's name end in .txt"
        )
    return None


def _labelled(
    table: Table, schema: Schema | None, classes: NDArray[Any]
) -> tuple[list[str], NDArray[Any]]:
    if schema is None:
        text, label = _columns(table, None, None)
    else:
        text, label = (_known(table, schema, x) for x in (schema.input_names[0], schema.label))
    places = labels.places_among(table, label, classes, bool(schema and schema.keep_case))
    rows, targets, _ = labels.read_targets(table, label, places, False)
    return _cells(table, text, rows), classes[targets.astype(int)]


# Columns


def _known(table: Table, schema: Schema, name: str) -> int:
    """The place of a column that the training table had. Without headers, it goes by its number."""
    if not (table.has_header and schema.has_header) and len(table.names) == len(schema.names):
        return schema.names.index(name)
    if not schema.has_header and name != schema.label:
        return _text_place(table)
    return table.place_of(name)


def _columns(table: Table, text: Name, label: Name) -> tuple[int, int]:
    if len(table.names) < 2:
        raise table.error("it has one column, and no label beside it: set separator")
    if not table.has_header:
        table.warn("it has no header, so its columns go by their numbers, from 1")
    named = labels.named_as_labels(table)
    known = table.place_of(label) if label is not None else named[0] if len(named) == 1 else None
    text_place = _text_place(table, known) if text is None else table.place_of(text)
    if label is not None and known == text_place:
        raise table.error(f"{table.names[text_place]!r} is both the text and the label")
    if known not in (None, text_place):
        return text_place, known
    others = [x for x in _plain_columns(table) if x != text_place]
    recurring = [x for x in others if 1 < len(table.spellings(x)[0]) <= len(table) / 2]
    return text_place, _the_one(table, "label", recurring or others)


def _text_place(table: Table, label: int | None = None) -> int:
    if (place := table.find("text")) not in (None, label):
        return place
    words = [x for x in _plain_columns(table) if x != label and not holds_numbers(table, x)]
    varied = [x for x in words if 2 * len({*table.head(x)}) > len(table.head(x))] or words
    prose = [x for x in varied if np.mean([" " in cell for cell in table.head(x)]) > _LEAST_PROSE]
    return _the_one(table, "text", prose or varied)


def _plain_columns(table: Table) -> list[int]:
    kinds = enumerate(column.type for column in table.columns)
    return [x for x, kind in kinds if not arrow.types.is_nested(kind) and any(table.head(x))]


def _the_one(table: Table, role: str, places: list[int]) -> int:
    if not places:
        raise table.error(f"none of {listed(table.names)} looks like the {role}: set {role}")
    if len(places) > 1:
        names = " or ".join(repr(table.names[place]) for place in places)
        raise table.error(f"the {role} may be {names}: set {role}, or name that column {role!r}")
    return places[0]


def _cells(table: Table, place: int, rows: NDArray[Any] | None = None) -> list[str]:
    """With their spaces. A gap is an empty text."""
    column = table.columns[place]
    if arrow.types.is_nested(column.type):
        raise table.error(f"{table.names[place]!r} holds {column.type}, and no texts")
    cells = (column.fill_null("") if column.type == "string" else table.texts(place)).to_pylist()
    if table.separator is not None and place not in table.bare:  # R's NA among quoted texts
        cells = ["" if cell == "<NA>" else cell for cell in cells]
    rows = np.arange(len(cells)) if rows is None else rows
    if lines := [table.lines[row] for row in rows if not cells[row].strip()]:
        table.warn(f"it has {counted(len(lines), 'empty text')} ({table.unit} {listed(lines)})")
    return [cells[row] for row in rows]
