"""Lengths on the host, which neither overflow nor underflow on the way."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

# A length from 1 / _MODERATE to _MODERATE comes out right from plain squares, as in trust.cl.
_MODERATE = {"float32": 1e12, "float64": 1e120}
# Runs of this many squares are summed in the values' own type, and those sums in float64.
_RUN = 256


def norm(values: Values) -> float:
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if (length := _moderate_norm(values)) is not None:
        return length
    peak = np.abs(values).max(initial=0)
    return float(peak) * _plain_norm(values / peak) if peak else 0.0


def log_norm(values: Values) -> float:
    """Minus infinity if all are zero."""
    if (length := _moderate_norm(values)) is not None:
        return math.log(length)
    peak = np.abs(values).max(initial=0)
    return math.log(peak) + math.log(_plain_norm(values / peak)) if peak else -math.inf


def scaled_to(values: Values, length: float) -> Values:
    """Give `values` this length, in place, unless all are zero."""
    if (own := _moderate_norm(values)) is None:
        if (peak := np.abs(values).max(initial=0)) == 0:
            return values
        values /= peak
        own = _plain_norm(values)
    values /= own
    values *= length
    return values


def _moderate_norm(values: Values) -> float | None:
    length, limit = _plain_norm(values), _MODERATE[values.dtype.name]
    return length if 1 / limit < length < limit else None


def _plain_norm(values: Values) -> float:
    flat = values.reshape(-1)
    whole = flat.size - flat.size % _RUN
    runs, rest = flat[:whole].reshape(-1, _RUN), flat[whole:]
    with np.errstate(over="ignore", under="ignore"):
        return math.sqrt(np.einsum("ij,ij->i", runs, runs).sum(dtype=np.float64) + rest @ rest)
