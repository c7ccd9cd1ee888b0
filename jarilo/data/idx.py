"""IDX, the format of MNIST's files.

A file holds two zero bytes, a type code, the number of dimensions, each dimension in 32 bits,
and then the values in C order. All numbers are big-endian.
"""

import gzip
import math
import struct
from io import SEEK_END, BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.files import unpacked
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAGIC_BYTES = 4
_BEST_GZIP_RATIO = 1032  # Deflate spends at least two bits on a run of 258 bytes.
_CHUNK_BYTES = 1 << 20


def read_idx(path: PathLike) -> NDArray[Any]:
    """The array in an IDX file, in native byte order. The file may be gzipped, under any name."""
    path = Path(path)
    with unpacked(path) as contents:
        ratio = _BEST_GZIP_RATIO if isinstance(contents, gzip.GzipFile) else 1
        return _read_array(path, contents, most_bytes=path.stat().st_size * ratio)


def is_idx(start: bytes) -> bool:
    """UTF-32 text starts with two zero bytes too, but has no type code next."""
    return len(start) >= _MAGIC_BYTES and start[:2] == b"\0\0" and start[2] in _TYPES


def _read_array(path: Path, stream: BufferedIOBase, *, most_bytes: int) -> NDArray[Any]:
    """A header that claims more than the `most_bytes` that the stream can hold gets no memory."""
    dtype, shape = _read_header(path, stream)
    described = f"{dtype.name} values of shape {shape}"
    expected = stream.tell() + math.prod(shape) * dtype.itemsize
    if expected <= most_bytes:
        try:
            values = np.empty(shape, dtype)
        except (MemoryError, ValueError) as error:
            raise JariloValueError(f"cannot hold the {described} in {path}: {error}") from error
        _fill(values.reshape(-1).view(np.uint8), stream)
    if (actual := _length(stream)) != expected:
        raise JariloValueError(
            f"{path} should have {expected:,} bytes, for {described}, but has {actual:,}"
            + (" when unpacked" if isinstance(stream, gzip.GzipFile) else "")
        )
    return values if dtype.isnative else values.byteswap(inplace=True).view(dtype.newbyteorder("="))


def _read_header(path: Path, stream: BufferedIOBase) -> tuple[np.dtype[Any], tuple[int, ...]]:
    def take(count: int) -> bytes:
        expected = stream.tell() + count
        if len(taken := stream.read(count)) < count:
            raise JariloValueError(
                f"{path} should have an IDX header of at least {expected} bytes, "
                f"but has {stream.tell()} in all"
            )
        return taken

    magic = take(_MAGIC_BYTES)
    zeros, code, rank = struct.unpack(">HBB", magic)
    if zeros or code not in _TYPES:
        start = magic + stream.read(12)
        raise JariloValueError(
            f"{path} is not an IDX file: that starts with two zero bytes and a type code, "
            f"but these {_length(stream):,} bytes start with {start!r}"
        )
    return np.dtype(_TYPES[code]), struct.unpack(f">{rank}I", take(4 * rank))


def _fill(target: NDArray[np.uint8], stream: BufferedIOBase) -> None:
    # In chunks, because gzip makes a copy of all that it is asked for.
    for start in range(0, len(target), _CHUNK_BYTES):
        if not stream.readinto(target[start : start + _CHUNK_BYTES].data):
            break


def _length(stream: BufferedIOBase) -> int:
    """For gzip, this unpacks the rest without keeping it, and so verifies the checksum."""
    return stream.seek(0, SEEK_END)
