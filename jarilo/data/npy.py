"""NPY and NPZ files. Numpy parses their headers, and no pickle is ever loaded."""

import gzip
import io
import math
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from jarilo.data.files import unpacked
from jarilo.data.lazy import memory_budget
from jarilo.data.raw import read_values, wrong_length
from jarilo.errors import JariloError, JariloValueError

MAX_HEADER_BYTES = 10_000  # as numpy has it
_PREFIX_BYTES = 12  # the magic, the version and the header's length


def read_npy(path: Path) -> NDArray[Any]:
    """A plain file that is too large for memory stays on the disk."""
    with unpacked(path) as contents, _blaming(path):
        size = path.stat().st_size
        if isinstance(contents, gzip.GzipFile) or size <= memory_budget():
            return _read(path, contents)
        shape, order, dtype = _read_header(path, contents)
        if size != (expected := contents.tell() + math.prod(shape) * dtype.itemsize):
            raise wrong_length(path, contents, dtype, shape, expected)
        return np.memmap(path, dtype, "r", contents.tell(), shape, order)


class Npz:
    """An open NPZ file, whose arrays are read one by one."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        if not all(name.endswith(".npy") for name in archive.namelist()):
            raise JariloValueError(
                f"{path}: this zip archive is no NPZ file; save a workbook as CSV"
            )
        self._path, self._archive = path, archive
        self.names = [name.removesuffix(".npy") for name in archive.namelist()]

    def read(self, name: str) -> NDArray[Any]:
        member = self._archive.getinfo(f"{name}.npy")
        with self._archive.open(member) as contents:
            stream = cast(io.BufferedIOBase, contents)
            return _read(f"{name} in {self._path}", stream, most_bytes=member.file_size)


@contextmanager
def open_npz(path: Path) -> Iterator[Npz]:
    with unpacked(path) as contents, _blaming(path), zipfile.ZipFile(contents) as archive:
        yield Npz(path, archive)


def _read(name: object, stream: io.BufferedIOBase, most_bytes: int | None = None) -> NDArray[Any]:
    shape, order, dtype = _read_header(name, stream)
    values = read_values(name, stream, dtype, shape, most_bytes=most_bytes)
    return values.reshape(-1).reshape(shape, order=order)


def _read_header(
    name: object, stream: io.BufferedIOBase
) -> tuple[tuple[int, ...], Literal["C", "F"], np.dtype[Any]]:
    # Given the stream, numpy would first read as long a header as the file claims.
    start = io.BytesIO(stream.read(_PREFIX_BYTES + MAX_HEADER_BYTES))
    is_first_version = npy_format.read_magic(start) == (1, 0)
    read = (
        npy_format.read_array_header_1_0 if is_first_version else npy_format.read_array_header_2_0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of Python 2's headers and of old names for types
        shape, is_transposed, dtype = read(start)
    if dtype.hasobject:
        raise JariloValueError(
            f"{name} is not loaded, as it holds pickled objects, which could run code: "
            "save numbers or text"
        )
    stream.seek(start.tell())
    return shape, "F" if is_transposed else "C", dtype


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except JariloError:
        raise
    except Exception as error:  # Zip, its codecs and Python's parser each have many ways to refuse.
        raise JariloValueError(f"{path} cannot be read as arrays: {error}") from error
