"""A table's file as lines of text, and as rows of cells."""

import codecs
import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

from jarilo.data.files import first_bytes, unpacked
from jarilo.errors import JariloValueError

SPACES = " "  # As a separator, this stands for any run of them.
MAX_LINE = 1 << 25

# UTF-32's little-endian mark starts as UTF-16's does.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"BZh9": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
}
_WINDOWS = "cp1252"
_CHUNK = 1 << 20

logger = logging.getLogger("jarilo")


class Row(NamedTuple):
    line: int
    cells: list[str]


def fault(path: Path, line: int, cause: str) -> JariloValueError:
    return JariloValueError(f"{path}, line {line}: {cause}")


def find_encoding(path: Path, given: str | None, fallback: str | None = None) -> str:
    """That of the byte order mark, the `given` one, UTF-8 or the `fallback`: the first to apply."""
    start = first_bytes(path, 4096)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise JariloValueError(f"{path} is {kind}: save the table as CSV")
    encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), given)
    if encoding is None and b"\0" in start and not (encoding := _unmarked_utf16(start)):
        lines_before = start.partition(b"\0")[0].count(b"\n")
        raise fault(path, lines_before + 1, "there is a NUL byte, so this is not a table of text")
    if encoding is None:
        if _is_ascii(path) or (line := _first_undecodable(path, "utf-8")) is None:
            return "utf-8"
        encoding = fallback or _WINDOWS
        logger.warning(
            "%s, line %d is not UTF-8, so it is read as %s: set encoding if names look wrong",
            *(path, line, encoding),
        )
    if (line := _first_undecodable(path, encoding)) is not None:
        raise fault(path, line, f"this is not {encoding} text: set encoding, or save it as UTF-8")
    return encoding


def _unmarked_utf16(start: bytes) -> str | None:
    even, odd = (start[place::2].count(0) / len(start) for place in (0, 1))
    if max(even, odd) < 0.25 or min(even, odd) > 0.05:
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def _is_ascii(path: Path) -> bool:
    with unpacked(path) as contents:
        return all(map(bytes.isascii, iter(lambda: contents.read(_CHUNK), b"")))


def _first_undecodable(path: Path, encoding: str) -> int | None:
    try:
        b"\n".decode(encoding, "ignore")
    except (LookupError, TypeError):
        raise JariloValueError(f"there is no text encoding {encoding!r}") from None
    try:
        with opened(path, encoding) as text:
            while text.read(_CHUNK):
                pass
    except UnicodeDecodeError:
        with opened(path, encoding, errors="replace") as text:
            return next((n for n, line in enumerate(text, 1) if "\ufffd" in line), 1)
    except UnicodeError:  # UTF-16 without its mark
        return 1
    return None


class _Lines(io.TextIOWrapper):
    """A line is held whole, and a small gzip file may hold one of any length."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        if len(line := super().readline(MAX_LINE + 1 if size < 0 else size)) > MAX_LINE:
            raise JariloValueError(
                f"{self.name} has a line of over {MAX_LINE:,} characters, which no table has"
            )
        return line


@contextmanager
def opened(path: Path, encoding: str, errors: str = "strict") -> Iterator[TextIO]:
    with unpacked(path) as contents, _Lines(contents, encoding, errors) as text:  # type: ignore[arg-type]
        yield text


def rows_in(
    path: Path, lines: Iterable[str], separator: str, *, first_line: int = 1, strict: bool = True
) -> Iterator[tuple[Row, int]]:
    """Each row, blank ones too, with the number of the line that follows it."""
    if separator == SPACES:
        lines = (f"{line.strip()}\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            row, line = Row(line, cells), first_line + reader.line_num
            yield row, line
    except csv.Error as error:
        advice = (
            "" if "NUL" in str(error) else '; a quote must be closed, and doubled inside: "5"""'
        )
        raise fault(path, line, f"this row cannot be read: {error}{advice}") from None


def single_spaced(text: str) -> str:
    """Lines without quotes, with one space between cells and none around them."""
    text = re.sub("  +", " ", text) if "  " in text else text
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def used_width(cells: list[str]) -> int:
    """How many cells there are, without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width
