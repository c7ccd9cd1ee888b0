"""The quantizer of least squared error for the standard normal distribution (Lloyd, Max)."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_NEWTON_STEPS = 8  # Five reach float64's precision. Lloyd's own iteration would take thousands.


class Codebook(NamedTuple):
    centroids: NDArray[np.float64]  # rising
    edges: NDArray[np.float64]  # halfway between them
    error: float  # the mean of its square


@cache
def normal_codebook(bits: int) -> Codebook:
    """Solves for 2^bits centroids, each the mean of the values that are nearest to it."""
    count = 2 ** (bits - 1)
    # For many levels, the centroids' density tends to that of a normal with thrice the variance.
    quantile = NormalDist(sigma=math.sqrt(3)).inv_cdf
    positive = np.array([quantile(0.5 + (index + 0.5) / (2 * count)) for index in range(count)])
    for _ in range(_NEWTON_STEPS):
        lows = np.append(0, _midpoints(positive))
        densities = np.exp(-(lows**2) / 2) / math.sqrt(2 * math.pi)
        masses = -np.diff([math.erfc(low / math.sqrt(2)) / 2 for low in lows], append=0)
        means = -np.diff(densities, append=0) / masses
        # How a cell's mean follows the centroids, through its lower edge and through its upper.
        by_low = densities[1:] * (means[1:] - lows[1:]) / masses[1:] / 2
        by_high = densities[1:] * (lows[1:] - means[:-1]) / masses[:-1] / 2
        slopes = np.diag(np.append(0, by_low) + np.append(by_high, 0))
        slopes += np.diag(by_low, -1) + np.diag(by_high, 1)
        positive += np.linalg.solve(np.eye(count) - slopes, means - positive)
    centroids = np.concatenate([-positive[::-1], positive])
    return Codebook(centroids, _midpoints(centroids), float(1 - 2 * masses @ positive**2))


def _midpoints(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return (values[:-1] + values[1:]) / 2
