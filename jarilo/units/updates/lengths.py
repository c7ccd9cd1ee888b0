"""Lengths on the host, which neither overflow nor underflow on the way."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


def norm(values: Values) -> float:
    peak = np.abs(values).max(initial=0)
    return float(peak) * _plain_norm(np.divide(values, peak, dtype=np.float64)) if peak else 0.0


def normalized(values: Values) -> Values:
    """Length 1, or all zeros."""
    peak = np.abs(values).max(initial=0)
    if peak == 0:
        return values
    scaled = values / peak
    return scaled / values.dtype.type(_plain_norm(scaled))


def _plain_norm(scaled: Values) -> float:
    """For values that have been divided by their peak, which keeps their squares in range."""
    return math.sqrt(np.square(scaled, dtype=np.float64).sum())
