"""IDX, the format of MNIST's files.

A file holds two zero bytes, a type code, the number of dimensions, each dimension in 32 bits,
and then the values in C order. All numbers are big-endian.
"""

import struct
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.data.files import unpacked
from jarilo.data.raw import read_values, told_length
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAGIC_BYTES = 4


def read_idx(path: PathLike) -> NDArray[Any]:
    """The array in an IDX file, in native byte order. The file may be gzipped, under any name."""
    path = Path(path)
    with unpacked(path) as contents:
        values = read_values(path, contents, *_read_header(path, contents))
    native = values.dtype.newbyteorder("=")
    return values if values.dtype.isnative else values.byteswap(inplace=True).view(native)


def is_idx(start: bytes) -> bool:
    """UTF-32 text starts with two zero bytes too, but has no type code next."""
    return len(start) >= _MAGIC_BYTES and start[:2] == b"\0\0" and start[2] in _TYPES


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
            f"but these {told_length(stream)} bytes start with {start!r}"
        )
    return np.dtype(_TYPES[code]), struct.unpack(f">{rank}I", take(4 * rank))
