"""A table's text, two megabytes at a time, so that it is never all in memory."""

import codecs
import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from jarilo.data.files import unpacked
from jarilo.data.lazy import memory_budget
from jarilo.errors import JariloValueError

MAX_LINE = 1 << 25
# Among all code pages, a detector often picks a wrong one for a table's few words.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")

Parts = Iterator[tuple[int, bytes]]  # whole lines, each run of them with the number of its first

logger = logging.getLogger("jarilo")


def fault(path: Path, line: int, cause: str) -> JariloValueError:
    return JariloValueError(f"{path}, line {line}: {cause}")


def chunks_of(path: Path) -> Iterator[bytes]:
    with unpacked(path) as file:
        while chunk := file.read(MAX_LINE // 16):
            if file.tell() > 3 * memory_budget():  # A small gzip file may unpack to any length.
                raise JariloValueError(f"{path} is too large for the memory: save it as NPY")
            yield chunk + file.read(4) if chunk[-1] > 127 else chunk  # with its last character


def parts_of(path: Path, encoding: str | None, code_page: str = "cp1252") -> Parts:
    """In UTF-8, with line feeds. Text that is not Unicode is in `code_page`."""
    line, rest = 1, b""
    try:
        for chunk in in_utf8(path, encoding, code_page):
            if len(rest) > MAX_LINE:
                raise JariloValueError(f"{path} has a line of over {MAX_LINE:,} bytes")
            if not (end := chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1):
                rest += chunk
                continue
            part, rest = rest + memoryview(chunk)[:end], chunk[end:]
            yield line, (part := _plain(path, line, part))
            line += int(np.count_nonzero(np.frombuffer(part, np.uint8) == ord("\n")))
    except UnicodeDecodeError as error:
        cause = f"this is not {encoding or f'Unicode or {code_page}'} text: set encoding"
        cause += ", or save the table as CSV in UTF-8"
        raise fault(path, line + error.object.count(b"\n", 0, error.start), cause) from None
    if rest:
        yield line, _plain(path, line, rest + b"\n")


def _plain(path: Path, line: int, part: bytes) -> bytes:
    part = part.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in part else part
    if (place := part.find(0)) >= 0:
        raise fault(path, line + part.count(b"\n", 0, place), "there is a NUL, so this is not text")
    return part


def in_utf8(path: Path, encoding: str | None, code_page: str) -> Iterator[bytes]:
    """Without the byte order marks that joined files have. ASCII shows no encoding."""
    chunks = chunks_of(path)
    for chunk in chunks:
        if not encoding and chunk.isascii() and 0 not in chunk[:4096]:
            yield chunk
            continue
        import chardet  # It takes long to import.

        among: Any = {"include_encodings": [*_UNICODE, code_page], "no_match_encoding": code_page}
        try:
            found = encoding or chardet.detect(chunk, max_bytes=len(chunk), **among)["encoding"]
            texts = codecs.iterdecode(chain([chunk], chunks), found or "utf-8")
            yield from (text.replace("\ufeff", "").encode() for text in texts)
        except (LookupError, TypeError):
            raise JariloValueError(f"there is no text encoding {encoding or code_page!r}") from None
        if not encoding and found and found.lower() not in _UNICODE:
            logger.warning("%s is read as %s: set encoding if names look wrong", path, found)
