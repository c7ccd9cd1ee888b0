"""The values that follow an IDX or NPY header, whose claims are checked before they get memory."""

import gzip
import math
from io import SEEK_CUR, SEEK_END, BufferedIOBase
from os import fstat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo import host_memory
from jarilo.errors import JariloValueError

BEST_GZIP_RATIO = 1032  # Deflate spends at least two bits on a run of 258 bytes.
_MOST_COUNTED = 1 << 24  # of the bytes that are unpacked only for a refusal to tell their number
_CHUNK_BYTES = 1 << 20


def read_values(
    name: object,
    stream: BufferedIOBase,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    *,
    most_bytes: int | None = None,
) -> NDArray[Any]:
    """All the rest of `stream`. Unless that is an open file, it has at most `most_bytes`."""
    nbytes = math.prod(shape) * dtype.itemsize
    expected = stream.tell() + nbytes
    if expected <= (_most_bytes(stream) if most_bytes is None else most_bytes):
        refusal = f"cannot hold the {dtype.name} values of shape {shape} in {name}"
        if nbytes > (memory := host_memory.installed() or nbytes):
            raise JariloValueError(
                f"{refusal}: they take {nbytes:,} bytes, and this machine has {memory:,}; "
                "only a plain NPY file can stay on the disk"
            )
        try:
            values = np.empty(shape, dtype)
        except (MemoryError, ValueError) as error:
            raise JariloValueError(f"{refusal}: {error}") from error
        _fill(values.reshape(-1).view(np.uint8), stream)
        if stream.tell() == expected and not stream.read(1):  # At its end, gzip checks its sum.
            return values
    raise wrong_length(name, stream, dtype, shape, expected)


def wrong_length(
    name: object,
    stream: BufferedIOBase,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    expected: int,
) -> JariloValueError:
    return JariloValueError(
        f"{name} should have {expected:,} bytes, for {dtype.name} values of shape {shape}, "
        f"but has {told_length(stream)}" + " when unpacked" * isinstance(stream, gzip.GzipFile)
    )


def told_length(stream: BufferedIOBase) -> str:
    """For a refusal. A small file may unpack to very much, so that is not followed to its end."""
    if not isinstance(stream, gzip.GzipFile):
        return f"{stream.seek(0, SEEK_END):,}"
    length = stream.seek(_MOST_COUNTED, SEEK_CUR)
    return f"over {length:,}" if stream.read(1) else f"{length:,}"


def _most_bytes(stream: BufferedIOBase) -> int:
    ratio = BEST_GZIP_RATIO if isinstance(stream, gzip.GzipFile) else 1
    return fstat(stream.fileno()).st_size * ratio


def _fill(target: NDArray[np.uint8], stream: BufferedIOBase) -> None:
    # In chunks, because gzip makes a copy of all that it is asked for.
    for start in range(0, len(target), _CHUNK_BYTES):
        if not stream.readinto(target[start : start + _CHUNK_BYTES].data):
            break
