"""IDX, the format of MNIST's files.

A file holds two zero bytes, a type code, the number of dimensions, each dimension in 32 bits,
and then the values in C order. All numbers are big-endian.
"""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import host_memory
from jarilo.data.files import unpacked
from jarilo.errors import JariloValueError
from jarilo.storage import PathLike

_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK_BYTES = 1 << 19


def read_idx(path: PathLike) -> NDArray[Any]:
    """The array in an IDX file, in native byte order. The file may be gzipped, under any name."""
    with unpacked(Path(path)) as stream:
        try:
            if not is_idx(magic := stream.read(4)):
                raise ValueError(f"it starts with {magic!r}, not two zero bytes and a type code")
            shape = struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))
            dtype, data = np.dtype(_TYPES[magic[2]]), bytearray()
            nbytes = math.prod(shape) * dtype.itemsize
            need = f"its {dtype.name} values of shape {shape} take {nbytes:,} bytes"
            if nbytes > (memory := host_memory.installed()):
                raise ValueError(f"{need}, and this machine has {memory:,}")
            # In chunks, so that only the values that are really there get memory.
            while len(data) <= nbytes and (chunk := stream.read(_CHUNK_BYTES)):
                data += chunk
            if len(data) != nbytes:
                raise ValueError(
                    f"{need}, but it has {len(data) if len(data) < nbytes else 'more'}"
                )
            values = np.frombuffer(data, dtype).reshape(shape)
        except (ValueError, struct.error) as error:
            raise JariloValueError(f"{path} cannot be read as an IDX file: {error}") from error
    native = dtype.newbyteorder("=")
    return values if dtype.isnative else values.byteswap(inplace=True).view(native)


def is_idx(start: bytes) -> bool:
    """UTF-32 text starts with two zero bytes too, but has no type code next."""
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _TYPES
