"""A column of numbers that grows while its table is read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Rounding to float32 then moves a value by less than a hundred-thousandth of the column's range.
_MOST_PEAK_PER_RANGE = 128
_SAFE_PEAKS = (1e-30, 1e30)


class GrowingColumn:
    """It grows in place, where joining blocks would take twice the memory."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._dtype: np.dtype[Any] = np.dtype(np.float64)

    @property
    def values(self) -> NDArray[Any]:
        return np.frombuffer(self._bytes, self._dtype)

    def extend(self, values: NDArray[Any]) -> None:
        if self._dtype == np.float32 and not _bears_rounding(values):
            self._convert(np.float64)
        self._bytes += values.astype(self._dtype).tobytes()

    def shrink(self) -> None:
        """Hold float32 for as long as that blurs nothing, as it would a date in seconds."""
        if _bears_rounding(self.values):
            self._convert(np.float32)

    def _convert(self, dtype: type[np.floating[Any]]) -> None:
        self._bytes, self._dtype = bytearray(self.values.astype(dtype).tobytes()), np.dtype(dtype)


def _bears_rounding(values: NDArray[Any]) -> bool:
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    peak = max(abs(low), abs(high))
    if peak > _SAFE_PEAKS[1]:
        return False
    if _SAFE_PEAKS[0] < peak <= _MOST_PEAK_PER_RANGE * (high - low):
        return True
    return np.array_equal(values.astype(np.float32), values, equal_nan=True)
