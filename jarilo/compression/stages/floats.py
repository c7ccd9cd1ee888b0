"""fp16 and bf16: each value is rounded to the nearest float of 16 bits.

A tensor is first multiplied by a power of two, which brings its peak near the top of that format.
So nothing overflows, and only values far below the peak can underflow.
"""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.compression.slots.segments import Segments
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Tensors
from jarilo.compression.stage_parts import measures
from jarilo.compression.stage_parts.quantizer import (
    CODES,
    Grid,
    Quantizer,
    Scheme,
    as_real,
    as_whole,
    with_signs,
)
from jarilo.compression.wire.outputs import Codes, Output, Values
from jarilo.devices import Launch, Program, Shape

PEAK = "peak"
_SIGN_BIT = 15


class _ShortFloat(Quantizer):
    contracts_unaided, inspected_output = True, PEAK
    _mantissa: ClassVar[int]  # bits

    @property
    def _bias(self) -> int:
        return (1 << (_SIGN_BIT - 1 - self._mantissa)) - 1

    def error_bound(self, size: int) -> float:
        """Half a step for each value, and for each that underflows, half the least step."""
        return (1 + size * 4.0 ** (2 - 2 * self._bias)) / 4.0 ** (self._mantissa + 1)

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {PEAK: Values(1), CODES: Codes(shape, 16)}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        x = as_real(x)
        peak = measures.norm_of(x, math.inf)
        scaled = np.ldexp(x, self._shift(peak))
        sizes, least_normal = np.abs(scaled), x.dtype.type(2.0 ** (1 - self._bias))
        exponents = np.frexp(np.maximum(sizes, least_normal))[1] - 1
        steps = np.rint(np.ldexp(sizes, self._mantissa - exponents))
        codes = (
            ((exponents + self._bias - 1) << self._mantissa) + steps + (scaled < 0) * 2**_SIGN_BIT
        )
        return {PEAK: peak, CODES: np.asarray(codes, x.dtype)}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        peak = as_real(encoded[PEAK])
        signs, codes = np.divmod(as_whole(encoded[CODES]), 1 << _SIGN_BIT)
        binades = np.maximum(codes >> self._mantissa, 1) - 1
        steps = (codes - (binades << self._mantissa)).astype(peak.dtype)
        with np.errstate(over="ignore"):
            sizes = np.ldexp(steps, binades + (1 - self._bias - self._mantissa - self._shift(peak)))
        return with_signs(np.minimum(sizes, np.finfo(peak.dtype).max), signs)

    def _shift(self, peak: NDArray[Any]) -> int:
        """Kernels apply 2^shift as two factors, each of which the type must hold."""
        return min(self._bias - math.frexp(peak.item())[1], -2 * np.finfo(peak.dtype).minexp)

    def _grid(self, slot: Slot) -> Grid:
        return Grid(Scheme.SHORT_FLOAT, self._mantissa, 16, slot.values(PEAK).buffer)

    def _plan_measure(self, program: Program, slot: Slot, source: Segments) -> list[Launch]:
        return measures.plan_norms(program, source, math.inf, slot.values(PEAK).buffer)


class FP16(_ShortFloat):
    """IEEE 754's binary16."""

    name, legend = "fp16", "FP16"
    _mantissa = 10


class BF16(_ShortFloat):
    """bfloat16: the upper half of a float32."""

    name, legend = "bf16", "BF16"
    _mantissa = 7
