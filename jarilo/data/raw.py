"""The values that follow an IDX or NPY header. Only those that are really there get memory."""

import gzip
import math
from io import SEEK_CUR, SEEK_END
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import host_memory
from jarilo.errors import JariloValueError

_MOST_COUNTED = 1 << 24  # of the bytes that are unpacked only for a refusal to tell their number
_CHUNK_BYTES = 1 << 19


def read_values(
    name: object, stream: Any, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> NDArray[Any]:
    """All the rest of `stream`."""
    nbytes, data = math.prod(shape) * dtype.itemsize, bytearray()
    expected, memory = stream.tell() + nbytes, host_memory.installed() or nbytes
    refusal = f"cannot hold the {dtype.name} values of shape {shape} in {name}"
    most = nbytes + 1 if nbytes <= memory else 0  # One more shows a file that is too long.
    while chunk := stream.read(min(most - len(data), _CHUNK_BYTES)):
        data += chunk
    length = told_length(stream)
    if nbytes > memory and (length == f"{expected:,}" or length.startswith("over")):
        raise JariloValueError(
            f"{refusal}: they take {nbytes:,} bytes, and this machine has {memory:,}; "
            "only a plain NPY file can stay on the disk"
        )
    if len(data) != nbytes:
        raise JariloValueError(
            f"{name} should have {expected:,} bytes, for {dtype.name} values of shape {shape}, "
            f"but has {length}" + " when unpacked" * isinstance(stream, gzip.GzipFile)
        )
    try:
        return np.ndarray(shape, dtype, data)
    except ValueError as error:
        raise JariloValueError(f"{refusal}: {error}") from error


def told_length(stream: Any) -> str:
    """For a refusal. A small file may unpack to very much, so that is not followed to its end."""
    if not isinstance(stream, gzip.GzipFile):
        return f"{stream.seek(0, SEEK_END):,}"
    length = stream.seek(_MOST_COUNTED, SEEK_CUR)
    return f"over {length:,}" if stream.read(1) else f"{length:,}"
