"""Arithmetic on numpy that neither overflows nor underflows, whatever the scale of its input."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def as_floats(values: ArrayLike) -> NDArray[Any]:
    """float16 becomes float32, and integers a type that holds them."""
    given = np.asarray(values)
    return given.astype(np.promote_types(given.dtype, np.float32), copy=False)


def peak_of(x: NDArray[Any]) -> float:
    """The largest magnitude, or 0 for no values."""
    return float(np.abs(x).max(initial=0))


def by_peak(x: NDArray[Any]) -> tuple[float, NDArray[np.float64]]:
    """The peak, and the values as shares of that, whose powers stay in range."""
    peak = peak_of(x)
    return peak, x.astype(np.float64) / (peak or 1)


def unit_scales(rows: NDArray[Any]) -> NDArray[Any]:
    """A column of factors that bring each row's peak near 1, as `unit_scale` in lengths.inc."""
    limits, peaks = np.finfo(rows.dtype), np.abs(rows).max(axis=1, keepdims=True, initial=0)
    scales: NDArray[Any] = 1 / np.clip(peaks, 16 * limits.tiny, limits.max / 16)
    return scales


def norms(rows: NDArray[Any]) -> NDArray[Any]:
    """A column of the lengths of rows whose squares stay in range."""
    lengths: NDArray[Any] = np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
    return lengths


def ratio(dividends: Any, divisors: NDArray[Any]) -> NDArray[Any]:
    """0 where the divisor is 0."""
    quotients: NDArray[Any] = dividends / np.where(divisors == 0, np.inf, divisors)
    return quotients


def saturated(values: NDArray[Any], factor: Any) -> NDArray[Any]:
    """The products, held within the finite range. What was not finite before becomes NaN."""
    largest = np.finfo(values.dtype).max
    with np.errstate(over="ignore", invalid="ignore"):
        products: NDArray[Any] = np.clip(values * factor, -largest, largest) + values * 0
    return products


def scaled(x: NDArray[Any], factors: ArrayLike) -> NDArray[Any]:
    """As `saturated`, but in the type of `x`, and what was not finite stays as it was."""
    largest = np.finfo(x.dtype).max
    with np.errstate(over="ignore"):
        products = x * np.asarray(factors, np.promote_types(x.dtype, np.float32))
    return np.where(np.isfinite(x), products.clip(-largest, largest), x).astype(x.dtype, copy=False)
