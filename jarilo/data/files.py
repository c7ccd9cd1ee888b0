"""Opening a user's file, which may be gzipped under any name."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from jarilo.errors import JariloTypeError, JariloValueError

_GZIP_MAGIC = b"\x1f\x8b"


def is_frame(value: object) -> bool:
    """Whether it is a table in memory: of pandas, of Arrow, or one that Arrow takes."""
    return hasattr(value, "columns") and any(hasattr(value, x) for x in ("iloc", "schema"))


def as_path(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not value:
        raise JariloTypeError(f"the data must be named by a path, not {value!r}")
    return Path(os.path.expanduser(value))  # noqa: PTH111 (Path.expanduser may raise)


@contextmanager
def unpacked(path: Path) -> Iterator[BufferedIOBase]:
    """The file's contents. A failure to read them, also within the block, names the file."""
    try:
        if path.is_fifo():
            raise JariloValueError(f"{path} is a pipe, which cannot be read twice: use a file")
        with path.open("rb") as file:
            if not file.peek().startswith(_GZIP_MAGIC):
                yield file
                return
            with gzip.GzipFile(fileobj=file) as contents:
                yield contents
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        size = path.stat().st_size
        raise JariloValueError(
            f"{path} is a damaged gzip file of {size:,} bytes: {error}"
        ) from error
    except OSError as error:
        raise JariloValueError(f"cannot read {path}: {error.strerror or error}") from error


def first_bytes(path: Path, count: int = 16) -> bytes:
    with unpacked(path) as contents:
        return contents.read(count)
