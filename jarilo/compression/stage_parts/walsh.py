"""The Walsh-Hadamard transform on numpy, and what the stages that rotate with it share."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jarilo.compression.arithmetic import as_floats, peak_of, saturated
from jarilo.compression.params import Params
from jarilo.devices import Shape
from jarilo.errors import JariloValueError
from jarilo.random import Stream

PAGE = 4096  # the values that kernels transform in local memory, as in walsh.inc
_CACHED_VALUES = 2**15


def walsh_hadamard(matrix: ArrayLike) -> NDArray[Any]:
    """Each row times H / sqrt(n), with H in Sylvester's order. It is its own inverse.

    A result beyond the type's range becomes the largest finite value.
    """
    rows = as_floats(matrix)
    if rows.ndim != 2 or rows.shape[1] != power_of_two(rows.shape[1]):
        raise JariloValueError(
            "the Walsh-Hadamard transform takes a matrix whose rows have a power of two values, "
            f"not shape {rows.shape}"
        )
    length, peak = rows.shape[1], peak_of(rows)
    # Sums of subnormal values are exact, so only values that might overflow are scaled first.
    headroom = length if peak * length > float(np.finfo(rows.dtype).max) else 1
    return saturated(butterflies(rows / headroom), headroom / math.sqrt(length))


def butterflies(rows: NDArray[Any]) -> NDArray[Any]:
    """Each row times H, unscaled. Neighbours are added first, as in the kernels."""
    result, half = np.empty_like(rows, order="C"), rows.shape[1] // 2
    step = max(_CACHED_VALUES // rows.shape[1], 1)
    for first in range(0, len(rows), step):
        given = rows[first : first + step].copy()
        made = np.empty_like(given)
        # Pease's form: all passes pair neighbours, which spares numpy short inner loops.
        for _ in range(half.bit_length()):
            np.add(given[:, ::2], given[:, 1::2], out=made[:, :half])
            np.subtract(given[:, ::2], given[:, 1::2], out=made[:, half:])
            given, made = made, given
        result[first : first + step] = given
    return result


def draw_signs(stream: Stream, count: int) -> NDArray[np.int8]:
    """Sign i is -1 if bit i mod 32 of word i div 32 is set, and otherwise 1."""
    octets = stream.words(-(-count // 32)).astype("<u4").view(np.uint8)
    return 1 - 2 * np.unpackbits(octets, count=count, bitorder="little").view(np.int8)


def shared_signs(params: Params, count: int) -> NDArray[np.int8]:
    """Those that `params` carry under "signs", or else the ones that all senders draw."""
    if "signs" not in params:
        return draw_signs(params.shared, count)
    signs = np.asarray(params["signs"])
    if signs.shape != (count,) or not np.isin(signs, (-1, 1)).all():
        raise JariloValueError(f"the param signs must hold {count:,} values, each 1 or -1")
    return signs.astype(np.int8)


def in_range(rotated: NDArray[Any], params: Params) -> NDArray[Any]:
    """Outside a message, no header can say that values were shrunk to fit."""
    if "step" not in params and peak_of(rotated) == np.finfo(rotated.dtype).max:
        raise JariloValueError(
            f"the rotated values are too large for {rotated.dtype}: "
            "scale the tensor down, or encode it with a Codec"
        )
    return rotated


def power_of_two(size: int) -> int:
    """The least one that holds `size` values."""
    return 1 << max(size - 1, 0).bit_length()


def rows_and_length(name: str, shape: Shape | None) -> tuple[int, int]:
    """A vector counts as a matrix of one row."""
    if shape is None or len(shape) not in (1, 2):
        raise JariloValueError(f"{name} needs the shape of a vector or a matrix, not {shape}")
    return math.prod(shape[:-1]), shape[-1]


def padded(rows: NDArray[Any], length: int) -> NDArray[Any]:
    """A copy with zeros after each row's values."""
    result = np.zeros((len(rows), length), rows.dtype)
    result[:, : rows.shape[1]] = rows
    return result
