"""What quantizers measure before they round, on numpy and as kernels (measures.inc).

Each planner fills `results` for all segments, end to end, with zeros for an empty one.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.arithmetic import by_peak, peak_of
from jarilo.compression.slots.segments import Segments
from jarilo.compression.wire.sizes import spans
from jarilo.devices import Array, Launch, Program

_RANGE, _NORM, _MEAN = range(3)
_BAND_ROWS, _BAND_COLUMNS = 16, 1024


def norm_of(x: NDArray[Any], p: float) -> NDArray[Any]:
    """It stops at the type's largest value, which is still no less than any magnitude."""
    peak, total = _peak_and_sum(x, p)
    return np.array([min(peak * max(total, 1) ** (1 / p), float(np.finfo(x.dtype).max))], x.dtype)


def mean_magnitude_of(x: NDArray[Any]) -> NDArray[Any]:
    peak, total = _peak_and_sum(x, 1)
    return np.array([total / max(x.size, 1) * peak], x.dtype)


def _peak_and_sum(x: NDArray[Any], p: float) -> tuple[float, float]:
    if p == math.inf:
        return peak_of(x), 0.0
    peak, shares = by_peak(np.abs(x))
    return peak, float(np.sum(shares**p))


def plan_ranges(program: Program, source: Segments, results: Array) -> list[Launch]:
    return _plan_measure(program, source, _RANGE, 0, results)


def plan_norms(program: Program, source: Segments, p: float, results: Array) -> list[Launch]:
    # Beyond this p, the norm rounds to the peak.
    return _plan_measure(program, source, _NORM, p if p < 1e18 else 0, results)


def plan_mean_magnitudes(program: Program, source: Segments, results: Array) -> list[Launch]:
    return _plan_measure(program, source, _MEAN, 1, results)


def _plan_measure(
    program: Program, source: Segments, wanted: int, power: float, results: Array
) -> list[Launch]:
    measures = Array.zeros((source.chunk_count, 3), source.dtype)
    measuring = source.buffer, source.chunks, power, measures
    joining = source.table, measures, wanted, power, results
    return [
        program.plan("measure_chunks", *measuring, groups=source.chunk_count),
        program.plan("join_measures", *joining, groups=len(source.sizes)),
    ]


class _Matrix(NamedTuple):
    place: int
    rows: int
    channels: int
    first_result: int


def plan_channel_ranges(
    program: Program, source: Segments, channels: Sequence[int], results: Array
) -> list[Launch]:
    """Each pass turns bands of rows into two rows each, their minima and maxima, until one is left.

    An empty segment has no channels.
    """
    places = {segment: place for _, _, place, segment in source.chunks.numpy()[::-1].tolist()}
    ranges = spans([2 * count for count in channels])
    matrices = [
        _Matrix(places[index], size // count, count, ranges[index].start)
        for index, (size, count) in enumerate(zip(source.sizes, channels, strict=True))
        if size
    ]
    values, launches = source.buffer, list[Launch]()
    while matrices:
        bands, matrices, size = _fold(matrices)
        folded, table = Array.zeros(max(size, 1), source.dtype), Array(np.array(bands, np.int32))
        launches.append(
            program.plan("fold_bands", values, table, folded, results, groups=len(bands))
        )
        values = folded
    return launches


def _fold(matrices: Sequence[_Matrix]) -> tuple[list[tuple[int, ...]], list[_Matrix], int]:
    """One pass's bands, and the matrices that it leaves, with their size."""
    bands: list[tuple[int, ...]] = []
    left, size = [], 0
    for place, rows, channels, first_result in matrices:
        if rows <= 2 * _BAND_ROWS:
            bands += _bands(place, rows, channels, first_result, is_final=True)
            continue
        # Short rows are taken several at a time, to fill the vectors and the lanes.
        abreast = max(min(_BAND_COLUMNS // channels, rows // _BAND_ROWS), 1)
        height, first = abreast * _BAND_ROWS, size
        for row in range(0, rows, height):
            start = place + min(row, rows - height) * channels  # An overlap changes no extreme.
            bands += _bands(start, _BAND_ROWS, abreast * channels, size, is_final=False)
            size += 2 * abreast * channels
        left.append(_Matrix(first, (size - first) // channels, channels, first_result))
    return bands, left, size


def _bands(
    place: int, rows: int, pitch: int, to: int, *, is_final: bool
) -> Iterator[tuple[int, ...]]:
    for column in range(0, pitch, _BAND_COLUMNS):
        yield place + column, rows, min(pitch - column, _BAND_COLUMNS), pitch, to + column, is_final
