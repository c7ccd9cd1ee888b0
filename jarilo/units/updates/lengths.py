"""Lengths on the host, which neither overflow nor underflow on the way."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

# A length from 1 / _MODERATE to _MODERATE comes out right from plain squares, as in trust.cl.
_MODERATE = {np.float32: 1e12, np.float64: 1e120}
# Runs of this many squares are summed in the values' own type, and those sums in float64.
_RUN = 256


def norm(values: Values) -> float:
    return math.prod(_factors(values.astype(np.promote_types(values.dtype, "f4"), copy=False)))


def log_norm(values: Values) -> float:
    """Minus infinity if all are zero."""
    peak, rest = _factors(values)
    return math.log(peak) + math.log(rest) if rest else -math.inf


def scaled_to(values: Values, length: float) -> Values:
    """Give `values` this length, in place, unless all are zero."""
    for factor in _factors(values):
        if factor not in (0, 1):
            values /= factor
    values *= length
    return values


def _factors(values: Values) -> tuple[float, float]:
    """Two whose product is the length, which itself might not fit the type."""
    length, limit = _plain_norm(values), _MODERATE[values.dtype.type]
    if 1 / limit < length < limit or not (peak := np.abs(values).max(initial=0)):
        return 1.0, length
    return float(peak), _plain_norm(values / peak)


def _plain_norm(values: Values) -> float:
    flat = values.reshape(-1)
    whole = flat.size - flat.size % _RUN
    with np.errstate(over="ignore", under="ignore"):
        if not whole:
            return math.sqrt(flat @ flat)
        runs, rest = flat[:whole].reshape(-1, _RUN), flat[whole:]
        return math.sqrt(np.einsum("ij,ij->i", runs, runs).sum(dtype=np.float64) + rest @ rest)
