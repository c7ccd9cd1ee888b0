"""PowerSGD's steps on numpy, and the tables by which powersgd.cl takes them.

A factor is kept transposed, with a row for each of its `rank` columns.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.arithmetic import norms, ratio, saturated, unit_scales
from jarilo.devices import Array, Shape
from jarilo.random import Stream

# A column is rounding noise if projection leaves less of it than this many epsilons.
NOISE = 64

_TILE_VALUES = 16384
_LEAST_SLAB, _MOST_SLABS = 64, 256


class Matrix(NamedTuple):
    """A tensor as (its first axis, the rest). One that stays dense is a single row of rank 0."""

    rows: int
    columns: int
    rank: int

    @classmethod
    def of(cls, shape: Shape, rank: int) -> "Matrix":
        rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
        shrinks = (rows + columns) * rank < rows * columns
        return cls(rows, columns, rank) if shrinks else cls(1, rows * columns, 0)

    @property
    def left_size(self) -> int:
        """P, or the values themselves."""
        return self.rank * self.rows if self.rank else self.columns

    @property
    def right_size(self) -> int:
        return self.rank * self.columns

    @property
    def slab(self) -> int:
        """The rows that one group sums over. The slabs' sums take at most an eighth more memory."""
        return max(_LEAST_SLAB, 8 * self.rank, -(-self.rows // _MOST_SLABS))

    @property
    def slabs(self) -> int:
        return -(-self.rows // self.slab)


def guess(factor: NDArray[Any], stream: Stream) -> NDArray[Any]:
    """R, with lost columns drawn anew, and so small that M R is no larger than M."""
    is_lost = ~(np.isfinite(factor).all(axis=1) & factor.any(axis=1))[:, None]
    if is_lost.any():
        draws = 2 * stream.uniform(4 * factor.size)[::4].reshape(factor.shape) - 1
        factor = np.where(is_lost, draws, factor)
    factor = factor * unit_scales(factor)
    small: NDArray[Any] = factor * ratio(_damping(factor.shape[1]), norms(factor))
    return small


def orthonormal(left: NDArray[Any]) -> NDArray[Any]:
    """Gram-Schmidt, twice over. A column that those before it span becomes zero."""
    basis: NDArray[Any] = left * unit_scales(left)
    for index, column in enumerate(basis):
        before = math.sqrt(column @ column)
        for earlier in [*basis[:index]] * 2:
            column -= (earlier @ column) * earlier
        after = math.sqrt(column @ column)
        column *= 1 / after if after > NOISE * np.finfo(left.dtype).eps * before else 0
    return basis


def project(basis: NDArray[Any], matrix: NDArray[Any]) -> NDArray[Any]:
    """M^T P, damped so that it is no larger than M."""
    right: NDArray[Any] = (basis * _damping(len(matrix))) @ matrix
    return right


def balanced(basis: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Both factors end to end, with one mean square in each pair of columns, for a quantizer."""
    rows, columns, scales = basis.shape[1], right.shape[1], unit_scales(right)
    right = right * scales
    gains = np.sqrt(norms(right) * (2 * rows / math.sqrt(columns)))
    roots = np.sqrt(scales)
    right = right * (ratio(1 / _damping(rows), gains) / roots)
    return np.concatenate([(basis * (gains / roots)).ravel(), right.ravel()])


def product(factors: NDArray[Any], matrix: Matrix) -> NDArray[Any]:
    """P R^T, held within the finite range."""
    left, right = (part.reshape(matrix.rank, -1) for part in np.split(factors, [matrix.left_size]))
    headroom = 2.0**20 if np.abs(left).max() > 1e9 else 1.0
    return saturated((left.T / headroom) @ right, headroom)


def _damping(count: int) -> float:
    """It takes the 1-norm of a unit vector of `count` values to at most a half."""
    return 0.5 / math.sqrt(count)


class Tables:
    """The rows of the structs in powersgd.cl."""

    def __init__(self, matrices: Sequence[Matrix]) -> None:
        self._matrices = matrices
        sizes = [(m.left_size, m.right_size, m.slabs * m.right_size) for m in matrices]
        lefts, rights, sums = ([*accumulate(own, initial=0)] for own in zip(*sizes, strict=True))
        self.sums_size = sums[-1]
        rows = zip(matrices, lefts, rights, sums, strict=False)
        self.matrices = _table([(*matrix, matrix.slab, *starts) for matrix, *starts in rows])

    def columns(self) -> Array:
        """A segment and a column, for each column of a factor."""
        return _table([(i, k) for i, m in enumerate(self._matrices) for k in range(m.rank)])

    def bands(self) -> Array:
        """Tiles of whole rows."""
        return self._tiles(
            [
                (max(_TILE_VALUES // m.columns, 1), m.columns) if m.rank else (1, _TILE_VALUES)
                for m in self._matrices
            ]
        )

    def slabs(self, width: int) -> Array:
        """Tiles of a slab's rows, and of `width` columns."""
        return self._tiles([(m.slab, width if m.rank else _TILE_VALUES) for m in self._matrices])

    def _tiles(self, extents: Sequence[tuple[int, int]]) -> Array:
        return _table(
            [
                (segment, row, min(row + height, m.rows), column, min(column + width, m.columns))
                for segment, (m, (height, width)) in enumerate(
                    zip(self._matrices, extents, strict=True)
                )
                for row in range(0, m.rows, height)
                for column in range(0, m.columns, width)
            ]
        )


def _table(rows: Sequence[tuple[int, ...]]) -> Array:
    return Array(np.array(rows, np.int32))
