"""natural: each value is rounded at random to a power of two (Horváth et al., 2019)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jarilo.compression.params import Params
from jarilo.compression.slots.slot import Slot
from jarilo.compression.stage import Tensors
from jarilo.compression.stage_parts.draws import own_draws, uniforms_like
from jarilo.compression.stage_parts.quantizer import (
    CODES,
    Grid,
    Quantizer,
    Scheme,
    as_real,
    as_whole,
    signed_codes,
    with_signs,
)
from jarilo.compression.wire.outputs import Codes, Output
from jarilo.devices import Shape
from jarilo.random import Stream


class Natural(Quantizer):
    """It sends the sign and the exponent. Subnormal values round to 0 or the least normal one."""

    name, legend = "natural", "Natural compression"
    is_biased = False

    def error_bound(self, size: int) -> float:
        return 1 / 8

    def outputs(self, shape: Shape) -> dict[str, Output]:
        return {CODES: Codes(shape, 9, double_bits=12)}

    def encode(self, x: NDArray[Any], params: Params) -> Tensors:
        x = as_real(x)
        levels = power_levels(np.abs(x), np.finfo(x.dtype).minexp, own_draws(params))
        return {CODES: signed_codes(levels, x)}

    def decode(
        self,
        encoded: Tensors,
        params: Params,
        num_summands: int | None = None,
        shape: Shape | None = None,
    ) -> NDArray[Any]:
        codes, limits = as_whole(encoded[CODES]), np.finfo(as_real(encoded[CODES]).dtype)
        with np.errstate(over="ignore"):  # The largest float stands for the power just above it.
            sizes = np.minimum(powers_of(codes >> 1, limits.minexp, limits.dtype), limits.max)
        return with_signs(sizes, codes)

    def _grid(self, slot: Slot) -> Grid:
        return Grid(Scheme.NATURAL, 0, 1 + np.finfo(slot.dtype).nexp)


def power_levels(sizes: NDArray[Any], lowest: int, draws: Stream) -> NDArray[Any]:
    """Round with no bias to level 0, which is zero, or to 2^lowest, which is level 1, and so on."""
    limits, one = np.finfo(sizes.dtype), sizes.dtype.type(1)
    exponents = np.frexp(np.maximum(sizes, np.ldexp(one, max(lowest, limits.minexp))))[1] - 1
    shares = np.ldexp(sizes, -exponents)  # from 1 to 2, but below 1 in the first cell
    is_above_zero = shares >= 1
    rounded = is_above_zero.astype(int) + (uniforms_like(sizes, draws) < shares - is_above_zero)
    return np.where(rounded, exponents - lowest + rounded, 0)


def powers_of(levels: NDArray[Any], lowest: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    exponents = levels + (lowest - 1)
    is_normal = (levels > 0) & (exponents >= np.finfo(dtype).minexp)
    return np.asarray(np.ldexp(is_normal.astype(dtype), exponents))
