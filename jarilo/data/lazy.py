"""Samples that are read only when they are asked for, and how much may be held in memory."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jarilo import host_memory

# A large set passes through in blocks of about this many values.
_BLOCK = 1 << 18


class LazySamples:
    """Stands for an array with a row for each sample. Indexing it reads those rows, as an array.

    `read` gives the samples at some places of the source, and `places` are those that belong here.
    """

    def __init__(
        self,
        read: Callable[[NDArray[Any]], NDArray[Any]],
        places: NDArray[Any],
        sample_shape: tuple[int, ...],
        dtype: DTypeLike,
    ) -> None:
        self._read, self._places = read, places
        self.shape, self.dtype = (len(places), *sample_shape), np.dtype(dtype)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice | NDArray[Any]) -> NDArray[Any]:
        places = np.asarray(self._places[rows])
        return self._read(places.ravel()).reshape(*places.shape, *self.shape[1:])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        whole = np.empty(self.shape, dtype or self.dtype)
        for rows, block in in_blocks(self):
            whole[rows] = block
        return whole

    def __repr__(self) -> str:
        return f"LazySamples({self.shape}, {self.dtype})"

    def reshape(self, count: int, *sample_shape: int) -> "LazySamples":
        assert (count, count * math.prod(sample_shape)) == (len(self), self.size)
        return LazySamples(self._read, self._places, sample_shape, self.dtype)

    def subset(self, rows: NDArray[Any]) -> "LazySamples":
        return LazySamples(self._read, self._places[rows], self.shape[1:], self.dtype)


Samples = NDArray[Any] | LazySamples


def subset(samples: Samples, rows: NDArray[Any]) -> Samples:
    return samples.subset(rows) if isinstance(samples, LazySamples) else samples[rows]


def in_blocks(samples: Samples) -> Iterator[tuple[slice, NDArray[Any]]]:
    """All the samples, a few at a time, each block with its rows."""
    count = max(_BLOCK * len(samples) // max(samples.size, 1), 8)
    for start in range(0, len(samples), count):
        rows = slice(start, min(start + count, len(samples)))
        yield rows, samples[rows]


def memory_budget() -> int:
    """The most bytes of samples to hold at once: a set is copied a few times on its way."""
    return host_memory.installed() // 8
