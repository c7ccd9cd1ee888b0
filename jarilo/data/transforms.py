"""How one column, as its file holds it, becomes what a net sees: scaled values, ids or labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jarilo.data.lazy import Samples, in_blocks
from jarilo.errors import JariloValueError

_ENOUGH_VALUES = 1 << 22  # for a median


@dataclass(frozen=True)
class Normalizer:
    """(x - mean) / deviation, with a pair for each channel or feature: the last axis."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def dividing(cls, divisor: float = 1.0) -> "Normalizer":
        return cls(np.zeros(1), np.full(1, float(divisor)))

    @classmethod
    def standardizing(cls, samples: Samples) -> "Normalizer":
        """The one that gives `samples` mean 0 and variance 1. A constant feature becomes 0."""
        mean, deviation = (_byte_moments if samples.dtype == np.uint8 else _moments)(samples)
        return cls(mean, np.where(deviation > 0, deviation, 1.0))

    @classmethod
    def robust(cls, samples: Samples) -> "Normalizer":
        """By the median and the median distance from it, which outliers do not move."""
        some = samples[:: math.ceil(samples.size / _ENOUGH_VALUES)].reshape(-1, _channels(samples))
        middle = np.median(some.astype(np.float64), 0)
        spread = 1.4826 * np.median(np.abs(some - middle), 0)  # a normal distribution's deviation
        usual = cls.standardizing(samples).deviation
        return cls(middle, np.where(spread > 1e-9 * usual, spread, usual))

    def apply(self, samples: Samples, dtype: DTypeLike) -> NDArray[Any]:
        result = np.empty(samples.shape, dtype)
        for rows, raw in in_blocks(samples):
            with np.errstate(over="ignore"):
                block = (raw - self.mean) / self.deviation
            if (largest := np.abs(block).max()) > np.finfo(result.dtype).max:
                raise JariloValueError(f"data hold {largest:g}, too large for {result.dtype}")
            result[rows] = block
        return result

    def invert(self, values: NDArray[Any]) -> NDArray[Any]:
        restored = values * self.deviation + self.mean
        largest = np.abs(restored).max(initial=0, where=np.isfinite(restored))
        if largest > np.finfo(values.dtype).max:
            raise JariloValueError(
                f"a prediction is {largest:g}, too large for {values.dtype}: train in float64"
            )
        # In float32, large values that vary little would lose the digits that tell them apart.
        is_coarse = (np.abs(self.mean) > 2**12 * self.deviation).any()
        return restored if is_coarse else restored.astype(values.dtype)


@dataclass(frozen=True)
class Ids(Normalizer):
    """Whole numbers that name things, such as tokens. They reach the net as they are, in int32."""

    mean: NDArray[np.float64] = field(default_factory=lambda: np.zeros(1))
    deviation: NDArray[np.float64] = field(default_factory=lambda: np.ones(1))

    def apply(self, samples: Samples, dtype: DTypeLike = np.int32) -> NDArray[Any]:
        values = np.asarray(samples)
        with np.errstate(invalid="ignore"):
            ids = values.astype(np.int32)
        if (others := values[ids != values]).size:
            raise JariloValueError(f"ids must be whole numbers of 32 bits, not {others[0]}")
        return ids


@dataclass(frozen=True)
class Labels:
    """A label becomes its place among the `classes`, and `ignore` becomes -1."""

    classes: NDArray[Any]
    ignore: int | None = None

    def apply(self, samples: Samples, dtype: DTypeLike = np.int32) -> NDArray[Any]:
        labels = np.asarray(samples)
        found = np.unique(labels)
        index = {label: place for place, label in enumerate(self.classes.tolist())}
        index[self.ignore] = -1
        if unknown := [label for label in found.tolist() if label not in index]:
            known = np.array2string(self.classes, separator=", ", threshold=20)
            raise JariloValueError(f"label {unknown[0]!r} is none of the classes {known}")
        places = np.array([index[label] for label in found.tolist()], np.int32)
        return places[np.searchsorted(found, labels)]


Transform = Normalizer | Labels
AS_THEY_ARE = Normalizer.dividing(1)


def is_constant(low: float, high: float) -> bool:
    """Whether values from `low` to `high` differ only by the rounding of float64 or float32."""
    span, peak = high - low, max(abs(low), abs(high))
    if span <= min(1e-12 * peak, 0.5) or 1e-17 < peak < 2**-50:
        return True
    if 1e-30 < span <= min(2**-21 * peak, 0.01):  # as a float32 is, or as a file spells one
        return all(x in (float(np.float32(x)), float(str(np.float32(x)))) for x in (low, high))
    return 1e-18 < peak < 1e-6 and low <= 0 <= high and _is_last_bits(-low) and _is_last_bits(high)


def _is_last_bits(value: float) -> bool:
    """Terms that should cancel leave a small multiple of a power of two, which a file may round."""
    fraction, exponent = math.frexp(value)
    rounded = [float(f"{2.0 ** (exponent - n):.{digits}e}") for n in (0, 1) for digits in (1, 2, 3)]
    return abs(32 * fraction - round(32 * fraction)) < 1e-4 or (value < 1e-12 and value in rounded)


def _channels(samples: Samples) -> int:
    return samples.shape[-1] if samples.ndim > 1 else 1


def _blocks(samples: Samples) -> Iterator[NDArray[Any]]:
    """With a column for each channel. One layout makes the order of the sums the same for all."""
    for _, block in in_blocks(samples):
        yield np.ascontiguousarray(block).reshape(-1, _channels(samples))


def _moments(samples: Samples) -> tuple[NDArray[Any], NDArray[Any]]:
    count = samples.size // _channels(samples)
    # A power of two scales exactly, and keeps the squares of huge and tiny values in range.
    ends = np.array([(block.min(0), block.max(0)) for block in _blocks(samples)], np.float64)
    unit = np.ldexp(0.5, np.frexp(np.abs(ends).max((0, 1)))[1])
    mean = sum((block / unit).sum(0, dtype=np.float64) for block in _blocks(samples)) / count
    squares = sum(np.square(x / unit - mean).sum(0, dtype=np.float64) for x in _blocks(samples))
    low, high = ends.min((0, 1)), ends.max((0, 1))
    are_constant = list(map(is_constant, low.tolist(), high.tolist()))
    deviation = np.where(are_constant, 0, np.sqrt(squares / count) * unit)
    return np.clip(mean * unit, low, high), deviation


def _byte_moments(samples: Samples) -> tuple[NDArray[Any], NDArray[Any]]:
    """Sums of integers are exact, and for a set of pictures several times as fast."""
    count = samples.size // _channels(samples)
    sums, squares = np.zeros((2, _channels(samples)), np.int64)
    for block in _blocks(samples):
        sums += block.sum(0, dtype=np.int64)
        squares += np.square(block, dtype=np.uint16).sum(0, dtype=np.int64)
    spread = count * squares.astype(object) - sums.astype(object) ** 2  # It may pass 64 bits.
    return sums / count, np.sqrt(spread.astype(np.float64)) / count
